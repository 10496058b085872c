// The cumulative distributions of gamma and beta variables, and the quantiles of normal ones.

#include <cmath>
#include <numbers>

#include "runnel/graph/operators.h"
#include "runnel/ops/math/function_kernel.h"
#include "runnel/ops/math/recipes.h"
#include "runnel/ops/math/special_functions.h"

namespace runnel {
namespace {

/// erfinv(x) / x, for the `x` whose -log(1 - x^2) is `w`.
double erfinv_ratio(double w) {
  const double x = std::sqrt(-std::expm1(-w));
  return -special::ndtri(std::exp(-w) / (2 + 2 * x)) / std::numbers::sqrt2 / x;
}

/// For floats, to a relative error of 5e-7. The caller can find 1 - x^2 with less rounding than this could.
Expr erfinv_of(const Expr& x, const Expr& one_less_square) {
  constexpr double border = 5;
  constexpr double furthest = 104;  // Beyond the logarithm of the least float.
  const Expr w = -log(one_less_square);
  const Expr root = sqrt(w);
  const Expr tail = fitted(1 / root, {1 / std::sqrt(furthest), 1 / std::sqrt(border), 12},
                           [](double u) { return erfinv_ratio(1 / (u * u)) * u; });
  return x * select(w < border, fitted(w, {0, border, 9}, &erfinv_ratio), tail * root);
}

AnyOperand gamma_density(const AnyOperand& a, const AnyOperand& x) {
  return math::exp(math::xlogy(a - 1, x) - x - math::lgamma(a));
}

void betainc_shape(ShapeContext& c) {
  Shape shape = Shape::unknown_rank();
  int scalars = 0;
  for (int input = 0; input < c.input_count(); ++input) {
    if (c.shape(input).is_scalar()) {
      ++scalars;
    } else if (shape.compatible_with(c.shape(input))) {
      shape = merge(shape, c.shape(input));
    } else {
      throw InvalidArgument("those of a, b and x that are not scalars must have one shape, but they have {}, {} and {}",
                            c.shape(0), c.shape(1), c.shape(2));
    }
  }
  c.set_output(0, scalars == c.input_count() ? Shape() : shape);
}

void betainc_gradient(GradientContext& g) {
  const AnyOperand& a = g.input(0);
  const AnyOperand& b = g.input(1);
  const AnyOperand& x = g.input(2);
  const AnyOperand log_beta = math::lgamma(a) + math::lgamma(b) - math::lgamma(a + b);
  const AnyOperand density = math::exp(math::xlogy(a - 1, x) + math::xlog1py(b - 1, -x) - log_beta);
  g.set(2, sum_to_shape_of(g.upstream() * density, x));
}

}  // namespace

// clang-format off
OpTable probability_ops() {
  return {
      fitted_op("Erfinv", special::erfinv, [](auto x) { return erfinv_of(x, (1 - x) * (1 + x)); },
                [](auto, auto y, auto dy) { return dy * math::exp(math::square(y)) / erf_slope; }),
      fitted_op("Ndtri", special::ndtri,
                [](auto p) { return erfinv_of(2 * p - 1, 4 * p * (1 - p)) * std::numbers::sqrt2; },
                [](auto, auto y, auto dy) {
                  return dy * std::sqrt(2 * std::numbers::pi) * math::exp(math::square(y) / 2);
                }),
      kernel_op(binary_op("Igamma", nullptr,
                          [](auto a, auto x, auto, auto dz) { return dz * math::igamma_grad_a(a, x); },
                          [](auto a, auto x, auto, auto dz) { return dz * gamma_density(a, x); }),
                function_kernel(special::igamma)),
      kernel_op(binary_op("Igammac", nullptr,
                          [](auto a, auto x, auto, auto dz) { return -dz * math::igamma_grad_a(a, x); },
                          [](auto a, auto x, auto, auto dz) { return -dz * gamma_density(a, x); }),
                function_kernel(special::igammac)),
      {.name = "IgammaGradA", .shape = broadcast_shape_of_inputs, .kernel = function_kernel(special::igamma_slope)},
      {.name = "RandomGammaGrad",
       .shape = broadcast_shape_of_inputs,
       .kernel = function_kernel(special::gamma_sample_slope)},
      {.name = "Betainc", .shape = betainc_shape, .kernel = function_kernel(special::betainc),
       .gradient = betainc_gradient},
  };
}
// clang-format on

}  // namespace runnel
