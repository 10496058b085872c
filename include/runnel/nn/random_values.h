#pragma once

// Random operands that are pure functions of a `random_key`, so a restored checkpoint draws the same numbers again.
// A shape is a `Shape`, a list or a vector operand. The other arguments are numbers, or operands that broadcast.

#include "runnel/graph/literal.h"

namespace runnel {
namespace detail {

enum class Bell : bool { whole, truncated };

AnyOperand uniform_values(Scope scope, const Literal& shape, DType dtype, const Literal& low, const Literal& high);
AnyOperand normal_values(Scope scope, const Literal& shape, DType dtype, const Literal& mean, const Literal& stddev,
                         Bell bell);

}  // namespace detail

namespace random {

/// Drawn evenly from `low` up to but not including `high`. For integers those are scalars.
template <Element T = float>
Operand<T> uniform(Scope scope, const Literal& shape, const Literal& low = 0, const Literal& high = 1) {
  return Operand<T>(detail::uniform_values(scope, shape, dtype_of<T>, low, high));
}

/// Drawn from a normal distribution.
template <Element T = float>
Operand<T> normal(Scope scope, const Literal& shape, const Literal& mean = 0, const Literal& stddev = 1) {
  return Operand<T>(detail::normal_values(scope, shape, dtype_of<T>, mean, stddev, detail::Bell::whole));
}

/// The same, but drawn again wherever it is more than two deviations from the mean.
template <Element T = float>
Operand<T> truncated_normal(Scope scope, const Literal& shape, const Literal& mean = 0, const Literal& stddev = 1) {
  return Operand<T>(detail::normal_values(scope, shape, dtype_of<T>, mean, stddev, detail::Bell::truncated));
}

}  // namespace random
}  // namespace runnel
