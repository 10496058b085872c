#pragma once

// Pieces that the recipes of several functions are made of.

#include <span>

#include "runnel/compute/expr_functions.h"
#include "runnel/ops/math/constants.h"
#include "runnel/ops/math/elementwise.h"

namespace runnel {

/// Evaluates `recipe` in float for the 16-bit floats, whose constants would be too coarse.
template <class Recipe>
Expr widened(const Expr& x, const Recipe& recipe) {
  if (size_of(x.dtype()) > 2) return recipe(x);
  return cast(recipe(cast(x, DType::float32)), x.dtype());
}

/// A `unary_op` whose recipe is `widened`.
OpSpec widened_op(std::string_view name, UnaryRecipe recipe, UnaryGradient gradient);

/// The constant term comes first.
Expr polynomial(const Expr& x, std::span<const double> coefficients);

struct Fit {
  double low;
  double high;
  int terms;
};
/// The polynomial that meets `function` at the Chebyshev nodes of a range, which is nearly the best one there. It is
/// expanded about zero if the range starts there, and otherwise about its middle.
Expr fitted(const Expr& x, const Fit& fit, FunctionRef<double(double)> function);

/// log(1 + x).
Expr log1p_of(const Expr& x);

}  // namespace runnel
