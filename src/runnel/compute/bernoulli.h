#pragma once

#include <array>

namespace runnel {

/// Bernoulli's numbers B(2), B(4) and so on.
inline constexpr std::array bernoulli{1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                      5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};

}  // namespace runnel
