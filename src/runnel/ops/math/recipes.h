#pragma once

// Pieces that the recipes of several functions are made of.

#include <limits>
#include <span>

#include "runnel/compute/expr_functions.h"
#include "runnel/ops/math/elementwise.h"

namespace runnel {

inline constexpr double infinity = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

/// Evaluates `recipe` in float for the 16-bit floats, whose constants would be too coarse.
template <class Recipe>
Expr widened(const Expr& x, const Recipe& recipe) {
  if (size_of(x.dtype()) > 2) return recipe(x);
  return cast(recipe(cast(x, DType::float32)), x.dtype());
}

/// A `unary_op` whose recipe is `widened`.
inline OpSpec widened_op(std::string_view name, UnaryRecipe recipe, UnaryGradient gradient) {
  OpSpec op = unary_op(name, recipe, gradient);
  op.work = [recipe](const ShapeContext& c) {
    return elementwise(c, c.shape(0), {0}, [&](std::span<const Expr> in) { return std::vector{widened(in[0], recipe)}; });
  };
  return op;
}

/// The constant term comes first.
inline Expr polynomial(const Expr& x, std::span<const double> coefficients) {
  Expr sum = Expr::constant(coefficients.back(), x.dtype());
  for (size_t i = coefficients.size() - 1; i-- > 0;) sum = sum * x + coefficients[i];
  return sum;
}

/// The quotient undoes the rounding of 1 + x. Only infinity is its own logarithm.
inline Expr log1p_of(const Expr& x) {
  const Expr sum = x + 1;
  const Expr logarithm = log(sum);
  return select(sum == 1 || sum == logarithm, x, logarithm * (x / (sum - 1)));
}

}  // namespace runnel
