#pragma once

// What an L1 penalty does to a weight: moves it towards zero by some amount, but not past zero.

#include <algorithm>
#include <cmath>
#include <concepts>

#include "runnel/compute/expr_functions.h"

namespace runnel {

inline Expr shrunk(const Expr& weight, const Expr& amount) { return copy_sign(max(abs(weight) - amount, 0), weight); }

template <std::floating_point T>
T shrunk(T weight, std::type_identity_t<T> amount) {
  return std::copysign(std::max(std::abs(weight) - amount, T{0}), weight);
}

}  // namespace runnel
