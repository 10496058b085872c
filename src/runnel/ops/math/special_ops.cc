// Elementwise functions that are built out of several scalar operations.

#include "runnel/api/nn.h"
#include "runnel/compute/expr_functions.h"
#include "runnel/graph/operators.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/math/recipes.h"

namespace runnel {
namespace {

/// Near zero, 1 - erfc cancels, so Taylor's series takes over.
Expr erf_of(const Expr& x) {
  if (x.dtype() == DType::float32) return erf(x);
  std::vector<double> series;
  double term = erf_slope;
  for (int n = 0; n < 12; ++n) {
    series.push_back(term / (2 * n + 1));
    term /= -(n + 1);
  }
  const Expr far = 1 - erfc(abs(x));
  return select(abs(x) < 0.5, polynomial(square(x), series) * x, copy_sign(far, x));
}

/// The remainder that has the sign of `x`.
Expr truncated_mod(Expr x, Expr y) {
  if (integers.contains(x.dtype())) return x - x / y * y;
  const Expr remainder = floor_mod(abs(x), abs(y));
  return select(x < 0, -remainder, remainder);
}

/// `value`, times `alpha` wherever `x` is not above zero. Taking the larger is quicker, where it is the same.
Expr leaky(const Expr& value, const Expr& x, float alpha) {
  constexpr float least_half = 0x1p-14F;  // A smaller one may round to zero, whose product with infinity is NaN.
  if (value.identity() == x.identity() && alpha >= least_half && alpha <= 1) return max(x * alpha, x);
  return select(x > 0, value, value * alpha);
}

/// Both LeakyRelu and its gradient scale their first input wherever their last is not above zero.
OpSpec leaky_op(std::string_view name) {
  return {.name = name,
          .shape = common_shape_of_inputs,
          .work = [](const ShapeContext& c) -> std::optional<Work> {
            return elementwise(
                c, c.output(0), c.input_count() == 1 ? std::vector{0} : std::vector{0, 1},
                [&](std::span<const Expr> in) { return std::vector{leaky(in[0], in.back(), c.attr<float>("alpha"))}; });
          },
          .gradient =
              [](GradientContext& g) {
                const AnyOperand& x = g.input(g.input_count() - 1);
                g.set(0, apply_op("LeakyReluGrad", {g.upstream(), x}, {{"alpha", g.attr<float>("alpha")}}).outputs[0]);
                if (g.input_count() > 1) g.set(1, zeros_like(x));
              }};
}

}  // namespace

// clang-format off
OpTable special_ops() {
  return {
      binary_op("Mod", truncated_mod),
      binary_op("TruncateMod", truncated_mod),
      unary_op("IsNan", [](auto x) { return x != Expr(x); }),
      unary_op("IsInf", [](auto x) { return abs(x) == infinity; }),
      unary_op("IsFinite", [](auto x) { return abs(x) < infinity; }),
      unary_op("Erf", [](auto x) { return widened(x, erf_of); },
               [](auto x, auto, auto dy) { return dy * erf_slope * math::exp(-math::square(x)); }),
      unary_op("Erfc", [](auto x) { return erfc(x); },
               [](auto x, auto, auto dy) { return dy * -erf_slope * math::exp(-math::square(x)); }),
      unary_op("Log1p", [](auto x) { return widened(x, log1p_of); },
               [](auto x, auto, auto dy) { return dy / (conjugate(x) + 1); }),
      unary_op("Elu", [](auto x) { return widened(x, [](const Expr& v) { return select(v < 0, exp(v) - 1, v); }); },
               [](auto, auto y, auto dy) { return nn::elu_grad(dy, y); }),
      paired_op("EluGrad", [](auto dy, auto y) { return select(y < 0, (y + 1) * dy, dy); },
                [](auto, auto y, auto, auto dz) { return nn::elu_grad(dz, y); },
                [](auto dy, auto y, auto, auto dz) { return math::select(y < 0, dz * dy, 0); }),
      leaky_op("LeakyRelu"),
      leaky_op("LeakyReluGrad"),
  };
}
// clang-format on

}  // namespace runnel
