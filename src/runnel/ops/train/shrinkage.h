#pragma once

// What an L1 penalty does to a weight: moves it towards zero by some amount, but not past zero.

#include <algorithm>
#include <cmath>

#include "runnel/compute/expr_functions.h"

namespace runnel {

inline Expr shrunk(const Expr& weight, const Expr& amount) { return copy_sign(max(abs(weight) - amount, 0), weight); }

inline float shrunk(float weight, float amount) {
  return std::copysign(std::max(std::abs(weight) - amount, 0.0F), weight);
}

}  // namespace runnel
