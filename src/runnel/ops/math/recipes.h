#pragma once

// Pieces that the recipes of several functions are made of.

#include <span>

#include "runnel/compute/expr_functions.h"
#include "runnel/ops/math/constants.h"
#include "runnel/ops/math/elementwise.h"

namespace runnel {

inline Expr at_least_float(const Expr& x) { return size_of(x.dtype()) > 2 ? x : cast(x, DType::float32); }

/// Evaluates `recipe` in float for the 16-bit floats, whose constants would be too coarse.
template <class Recipe>
Expr widened(const Expr& x, const Recipe& recipe) {
  return cast(recipe(at_least_float(x)), x.dtype());
}

/// A `unary_op` whose recipe is `widened`.
OpSpec widened_op(std::string_view name, UnaryRecipe recipe, UnaryGradient gradient);

/// The constant term comes first.
Expr polynomial(const Expr& x, std::span<const double> coefficients);

struct Fit {
  double low;
  double high;
  int float_terms;
  int double_terms;
};
/// The polynomial that meets `function` at the Chebyshev nodes of a range, which is nearly the best one there.
Expr fitted(const Expr& x, const Fit& fit, FunctionRef<double(double)> function);

/// log(1 + x), for complex numbers too.
Expr log1p_of(const Expr& x);

}  // namespace runnel
