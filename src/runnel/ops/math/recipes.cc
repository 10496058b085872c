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
  const double origin = fit.low == 0 ? 0 : std::midpoint(fit.low, fit.high);
  std::vector<double> nodes(fit.terms);
  std::vector<double> coefficients(fit.terms);
  for (int i = 0; i < fit.terms; ++i) {
    const double node = std::lerp(fit.low, fit.high, (1 - std::cos(std::numbers::pi * (i + 0.5) / fit.terms)) / 2);
    nodes[i] = node - origin;
    coefficients[i] = function(node);
  }
  // Newton's divided differences, and then his nested products multiplied out.
  for (int order = 1; order < fit.terms; ++order) {
    for (int i = fit.terms - 1; i >= order; --i) {
      coefficients[i] = (coefficients[i] - coefficients[i - 1]) / (nodes[i] - nodes[i - order]);
    }
  }
  for (int node = fit.terms - 2; node >= 0; --node) {
    for (int i = node; i < fit.terms - 1; ++i) coefficients[i] -= nodes[node] * coefficients[i + 1];
  }
  return polynomial(origin == 0 ? x : x - origin, coefficients);
}

// The quotient undoes the rounding of 1 + x. Only infinity is its own logarithm.
Expr log1p_of(const Expr& x) {
  const Expr sum = x + 1;
  const Expr logarithm = log(sum);
  return select(sum == 1 || sum == logarithm, x, logarithm * (x / (sum - 1)));
}

}  // namespace runnel
