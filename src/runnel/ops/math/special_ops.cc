// Elementwise functions that are built out of several scalar operations.

#include <array>

#include "runnel/api/nn.h"
#include "runnel/graph/operators.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/math/recipes.h"

namespace runnel {
namespace {

// Least-squares fits of exp(z^2) erfc(z) / t in powers of 2t - 1, where t = 3 / (3 + z), up to where erfc underflows.
constexpr std::array float_tail{0.358002334,   0.294465018,     0.196740415,    0.103483698,   0.0398722551,
                                0.00897060292, -0.000536310145, -0.00102427061, 2.61625358e-05};
constexpr std::array double_tail{0.35800230236278013,     0.29446481772329469,     0.19674278570133616,
                                 0.10348908730036735,     0.03984258709735361,     0.0089424115350442996,
                                 -0.00040413890477281403, -0.0010113539100055054,  -0.00018276963484943081,
                                 9.2258626913296147e-05,  3.5852494054318474e-05,  -1.0129923528859672e-05,
                                 -5.8194639432064263e-06, 1.5755796333783985e-06,  9.1430265693181361e-07,
                                 -3.2010336101090775e-07, -1.278486456119577e-07,  6.3953456666920447e-08,
                                 1.07845193361066e-08,    -8.0443794900678531e-09, 3.7207495876143471e-10};

/// erfc(|x|).
Expr upper_tail(const Expr& x) {
  const Expr t = 3 / (abs(x) + 3);
  const auto fit = x.dtype() == DType::float64 ? std::span<const double>(double_tail) : float_tail;
  return polynomial(t * 2 - 1, fit) * t * exp(-square(x));
}

Expr erfc_of(const Expr& x) {
  const Expr tail = upper_tail(x);
  return select(x < 0, 2 - tail, tail);
}

/// Near zero, 1 - erfc cancels, so Taylor's series takes over.
Expr erf_of(const Expr& x) {
  std::vector<double> series;
  double term = erf_slope;
  for (int n = 0; n < (x.dtype() == DType::float64 ? 12 : 6); ++n) {
    series.push_back(term / (2 * n + 1));
    term /= -(n + 1);
  }
  const Expr far = 1 - upper_tail(x);
  return select(abs(x) < 0.5, polynomial(square(x), series) * x, select(x < 0, -far, far));
}

/// The remainder that has the sign of `x`.
Expr truncated_mod(Expr x, Expr y) {
  if (integers.contains(x.dtype())) return x - x / y * y;
  const Expr remainder = floor_mod(abs(x), abs(y));
  return select(x < 0, -remainder, remainder);
}

/// Both LeakyRelu and its gradient scale their first input wherever their last is not above zero.
OpSpec leaky_op(std::string_view name) {
  return {.name = name,
          .shape = common_shape_of_inputs,
          .work = [](const ShapeContext& c) -> std::optional<Work> {
            return elementwise(c, c.output(0), c.input_count() == 1 ? std::vector{0} : std::vector{0, 1},
                               [&](std::span<const Expr> in) {
                                 return std::vector{select(in.back() > 0, in[0], in[0] * c.attr<float>("alpha"))};
                               });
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
      unary_op("Erfc", [](auto x) { return widened(x, erfc_of); },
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
