#pragma once

// Numbers that several special functions use.

#include <array>
#include <limits>
#include <numbers>

namespace runnel {

inline constexpr double infinity = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();
/// A term that is this much of a sum does not change it.
inline constexpr double negligible = 0x1p-54;
/// At zero.
inline constexpr double erf_slope = 2 * std::numbers::inv_sqrtpi;

/// Bernoulli's numbers B(2), B(4) and so on.
inline constexpr std::array bernoulli{1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                      5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};

}  // namespace runnel
