#include "runnel/ops/math/recipes.h"

#include <cmath>
#include <numbers>
#include <numeric>
#include <vector>

namespace runnel {

OpSpec widened_op(std::string_view name, UnaryRecipe recipe, UnaryGradient gradient) {
  OpSpec op = unary_op(name, recipe, gradient);
  op.work = [recipe](const ShapeContext& c) {
    return elementwise(c, c.shape(0), {0},
                       [&](std::span<const Expr> in) { return std::vector{widened(in[0], recipe)}; });
  };
  return op;
}

Expr polynomial(const Expr& x, std::span<const double> coefficients) {
  Expr sum = Expr::constant(coefficients.back(), x.dtype());
  for (size_t i = coefficients.size() - 1; i-- > 0;) sum = sum * x + coefficients[i];
  return sum;
}

Expr fitted(const Expr& x, const Fit& fit, FunctionRef<double(double)> function) {
  const bool is_double = x.dtype() == DType::float64;
  const int terms = is_double ? fit.double_terms : fit.float_terms;
  // About an end of the range, the terms of a long polynomial would be large and cancel.
  const double origin = fit.low == 0 && !is_double ? 0 : std::midpoint(fit.low, fit.high);
  std::vector<long double> nodes(terms);
  std::vector<long double> coefficients(terms);
  for (int i = 0; i < terms; ++i) {
    const double node = std::lerp(fit.low, fit.high, (1 - std::cos(std::numbers::pi * (i + 0.5) / terms)) / 2);
    nodes[i] = static_cast<long double>(node) - origin;
    coefficients[i] = function(node);
  }
  // Newton's divided differences, and then his nested products multiplied out.
  for (int order = 1; order < terms; ++order) {
    for (int i = terms - 1; i >= order; --i) {
      coefficients[i] = (coefficients[i] - coefficients[i - 1]) / (nodes[i] - nodes[i - order]);
    }
  }
  for (int node = terms - 2; node >= 0; --node) {
    for (int i = node; i < terms - 1; ++i) coefficients[i] -= nodes[node] * coefficients[i + 1];
  }
  return polynomial(origin == 0 ? x : x - origin, std::vector<double>(coefficients.begin(), coefficients.end()));
}

// The quotient undoes the rounding of 1 + x. Only infinity is its own logarithm. The imaginary part is kept out of the
// sum, since the sign of its zero picks the side of the branch cut.
Expr log1p_of(const Expr& x) {
  if (!complexes.contains(x.dtype())) return log1p(x);
  const Expr sum = make_complex(real_part(x) + 1, imaginary_part(x));
  const Expr logarithm = log(sum);
  return select(sum == 1 || sum == logarithm, x, logarithm * (x / (sum - 1)));
}

}  // namespace runnel
