#pragma once

// Numbers that several special functions use.

#include <limits>
#include <numbers>

namespace runnel {

inline constexpr double infinity = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();
/// A term that is this much of a sum does not change it.
inline constexpr double negligible = 0x1p-54;
/// At zero.
inline constexpr double erf_slope = 2 * std::numbers::inv_sqrtpi;

}  // namespace runnel
