// The cumulative distributions of gamma and beta variables, and the quantiles of normal ones.

#include <cfloat>
#include <cmath>
#include <numbers>

#include "runnel/graph/operators.h"
#include "runnel/ops/math/gamma.h"
#include "runnel/ops/math/recipes.h"
#include "runnel/ops/math/special_functions.h"

namespace runnel {
namespace {

/// erfinv(x) / x, for the `x` whose -log(1 - x^2) is `w`.
double erfinv_ratio(double w) {
  const double x = std::sqrt(-std::expm1(-w));
  const double y = -special::ndtri(std::exp(-w) / (2 + 2 * x)) / std::numbers::sqrt2;
  // Near zero the probability has rounded away the low bits of `x`, and a step of Newton's method brings them back.
  return (x < 0.5 ? y - (std::erf(y) - x) * std::exp(y * y) / erf_slope : y) / x;
}

/// To a relative error of 5e-7 for floats and 5e-15 for doubles. The caller can find 1 - x^2 with less rounding than
/// this could, and knows the `least` that it can be, short of zero.
Expr erfinv_of(const Expr& x, const Expr& one_less_square, double least) {
  constexpr double border = 5;
  const Expr w = -log(one_less_square);
  const Expr root = sqrt(w);
  const auto tail_between = [&](double from, double to) {
    return fitted(1 / root, {1 / std::sqrt(to), 1 / std::sqrt(from), 12, 28},
                  [](double u) { return erfinv_ratio(1 / (u * u)) * u; });
  };
  // One polynomial reaches beyond the least float, but for doubles only as far as 1 - x does.
  const double reach = x.dtype() == DType::float64 ? 37 : 104;
  Expr tail = tail_between(border, reach);
  if (-std::log(least) > reach) tail = select(w < reach, tail, tail_between(reach, -std::log(least)));
  return x * select(w < border, fitted(w, {0, border, 9, 22}, &erfinv_ratio), abs(tail) * root);
}

Expr ndtri_of(Expr p) {
  const double least = p.dtype() == DType::float64 ? DBL_MIN : FLT_MIN;
  return erfinv_of(2 * p - 1, 4 * p * (1 - p), 4 * least) * std::numbers::sqrt2;
}

/// The smaller tail of a gamma distribution is x^a e^-x / gamma(`shifted`) times a continued fraction.
class GammaTail {
 public:
  GammaTail(const Expr& a, const Expr& x)
      : narrow_x_(at_least_float(x)),
        dtype_(x.dtype()),
        a_(as_double(a)),
        x_(as_double(x)),
        is_upper_(x_ > a_ && x_ >= 1),
        shifted_(select(is_upper_, a_, a_ + 1)),
        factor_(exp(a_ * log(x_) - x_ - positive_lgamma(shifted_))) {}

  Expr below() const { return finish(select(is_upper_, 1 - tail(), tail())); }
  Expr above() const {
    const Expr far = select(is_upper_ || x_ == infinity, tail(), 1 - tail());
    return in_domain(select(a_ < 1 && x_ < 1, above_near_zero(), far));
  }

  /// The derivative of `below` in `a`.
  Expr slope() const { return finish(unless_vanishing(factor_ * slope_over_factor())); }
  /// The derivative in `a` of a sample `x` whose quantile stays the same: minus the slope over the density.
  Expr sample_slope() const { return finish(unless_vanishing(slope_over_factor() * -x_ / select(is_upper_, 1, a_))); }

 private:
  Expr tail() const {
    const Expr fraction = gamma_fraction(a_, narrow_x_);
    return unless_vanishing(min(factor_ * select(is_upper_, fraction, 1 + x_ * fraction), 1));
  }

  /// For a small `a` nearly all lies below `x`, and the difference from one would lose the rest. What lies below is
  /// x^a / gamma(1 + a) times 1 + a * sum((-x)^n / (n! (a + n))), so the one can be taken out first.
  Expr above_near_zero() const {
    Expr sum = Expr::constant(0, DType::float64);
    for (int n = dtype_ == DType::float64 ? 17 : 10; n > 0; --n) {
      sum = (sum + std::pow(-1, n) / std::tgamma(n + 1) / (a_ + n)) * x_;
    }
    const Expr less_one = expm1(a_ * log(x_) - lgamma_1p(a_));
    return -less_one - (less_one + 1) * a_ * sum;
  }

  Expr slope_over_factor() const {
    const Expr log_slope = log(x_) - positive_digamma(shifted_);
    const Expr fraction = gamma_fraction_slope(a_, log_slope, narrow_x_);
    return select(is_upper_, -fraction, log_slope + x_ * fraction);
  }

  /// Far out, where the factor is zero or a quotient of infinities, the fraction may overflow.
  Expr unless_vanishing(const Expr& value) const { return select(factor_ > 0, value, 0); }
  Expr in_domain(const Expr& value) const { return cast(select(a_ > 0 && x_ >= 0, value, not_a_number), dtype_); }
  /// TensorFlow gives zero at x = 0 whatever `a` is.
  Expr finish(const Expr& value) const { return select(narrow_x_ == 0, 0, in_domain(value)); }

  Expr narrow_x_;
  DType dtype_;
  Expr a_;
  Expr x_;
  Expr is_upper_;
  Expr shifted_;
  Expr factor_;
};

Work betainc_work(const ShapeContext& c) {
  return elementwise(c, c.output(0), {0, 1, 2}, [](std::span<const Expr> in) {
    const Expr a = as_double(in[0]);
    const Expr b = as_double(in[1]);
    const Expr x = as_double(in[2]);
    const Expr log_beta = positive_lgamma(a) + positive_lgamma(b) - positive_lgamma(a + b);
    const Expr fraction = beta_fraction(a, b, at_least_float(in[2]));
    const Expr part = exp(a * log(x) + b * log1p(-x) - log_beta) * fraction;
    const Expr value = select(x == 0 || x == 1, x, select(fraction < 0, max(1 + part, 0), part));
    return std::vector{cast(select(a <= 0 || b <= 0, not_a_number, value), in[2].dtype())};
  });
}

/// As in TensorFlow, asking for its gradient is an error.
OpSpec slope_op(std::string_view name, BinaryRecipe recipe) {
  OpSpec op = binary_op(name, recipe);
  op.gradient = nullptr;
  return op;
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
      widened_op("Erfinv", [](auto x) { return erfinv_of(x, (1 - x) * (1 + x), DBL_EPSILON); },
                 [](auto, auto y, auto dy) { return dy * math::exp(math::square(y)) / erf_slope; }),
      widened_op("Ndtri", ndtri_of,
                 [](auto, auto y, auto dy) {
                   return dy * std::sqrt(2 * std::numbers::pi) * math::exp(math::square(y) / 2);
                 }),
      binary_op("Igamma", [](auto a, auto x) { return GammaTail(a, x).below(); },
                [](auto a, auto x, auto, auto dz) { return dz * math::igamma_grad_a(a, x); },
                [](auto a, auto x, auto, auto dz) { return dz * gamma_density(a, x); }),
      binary_op("Igammac", [](auto a, auto x) { return GammaTail(a, x).above(); },
                [](auto a, auto x, auto, auto dz) { return -dz * math::igamma_grad_a(a, x); },
                [](auto a, auto x, auto, auto dz) { return -dz * gamma_density(a, x); }),
      slope_op("IgammaGradA", [](auto a, auto x) { return GammaTail(a, x).slope(); }),
      slope_op("RandomGammaGrad", [](auto a, auto x) { return GammaTail(a, x).sample_slope(); }),
      {.name = "Betainc", .shape = betainc_shape, .work = betainc_work, .gradient = betainc_gradient},
  };
}
// clang-format on

}  // namespace runnel
