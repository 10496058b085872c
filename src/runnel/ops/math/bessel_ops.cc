// Bessel functions. The recipes are fitted to Eigen's: a series in x^2 near zero, and one in 1 / x beyond. Floats are
// within 2e-6 of the result and doubles within 2e-14, or for J and Y, of the height of their waves.

#include <cmath>
#include <complex>
#include <numbers>

#include "runnel/graph/operators.h"
#include "runnel/ops/math/recipes.h"
#include "runnel/ops/math/special_functions.h"

namespace runnel {
namespace {

using Bessel = double (*)(int order, double x);

double bessel_i(int order, double x) { return special::scaled_bessel_i(order, x) * std::exp(std::abs(x)); }
double bessel_k(int order, double x) { return x <= 0 ? infinity : special::scaled_bessel_k(order, x) * std::exp(-x); }

/// I or J near zero: x^order times a function of x^2. A fit would spread the roundings of its largest values over its
/// smallest, so doubles take Taylor's series.
Expr regular_near(const Expr& x, int order, const Fit& squares, Bessel function) {
  const auto even = [&] {
    if (x.dtype() != DType::float64) {
      return fitted(square(x), squares,
                    [&](double s) { return function(order, std::sqrt(s)) / std::pow(s, 0.5 * order); });
    }
    const double ratio = function == bessel_i ? 0.25 : -0.25;
    std::vector<double> series{order == 0 ? 1 : 0.5};
    for (int k = 1; k < squares.double_terms; ++k) series.push_back(series.back() * ratio / (k * (k + order)));
    return polynomial(square(x), series);
  };
  return order == 0 ? even() : even() * x;
}

/// K or Y near zero: `factor` log(x / 2) times I or J, and a function of x^2 over x^order.
Expr singular_near(const Expr& x, int order, const Fit& squares, Bessel function, double factor, Bessel regular) {
  const Expr even = fitted(square(x), squares, [&](double s) {
    const double at = std::sqrt(s);
    return (function(order, at) - factor * std::log(at / 2) * regular(order, at)) * std::pow(at, order);
  });
  // Half of the least number is flushed to zero, and near 2 a difference of logarithms would cancel.
  const Expr log_of_half =
      log(select(x < 1, x, x * 0.5)) - select(x < 1, Expr::constant(std::numbers::ln2, x.dtype()), 0);
  return (order == 0 ? even : even / x) + factor * log_of_half * regular_near(x, order, squares, regular);
}

/// A function that falls as 1 / sqrt(x). The root comes first, since 1 / x is flushed to zero for the largest numbers.
Expr falling(const Expr& x, const Fit& inverses, FunctionRef<double(double)> function) {
  const Expr root = rsqrt(x);
  return root * fitted(square(root), inverses, [&](double u) { return function(1 / u) / std::sqrt(u); });
}

/// A function of order one is odd.
Expr with_parity(const Expr& value, int order, const Expr& x) {
  return order == 0 ? value : select(x < 0, -value, value);
}

Expr bessel_i_of(const Expr& x, int order, bool scaled) {
  constexpr double border = 8;
  const Expr size = abs(x);
  const Expr near = regular_near(size, order, {0, border * border, 11, 22}, bessel_i);
  const Expr far =
      falling(size, {0, 1 / border, 6, 25}, [&](double at) { return special::scaled_bessel_i(order, at); });
  const Expr value =
      scaled ? select(size < border, near * exp(-size), far) : select(size < border, near, far * exp(size));
  return with_parity(value, order, x);
}

Expr bessel_k_of(const Expr& x, int order, bool scaled) {
  constexpr double border = 2;
  const Expr near = singular_near(x, order, {0, border * border, 6, 12}, bessel_k, order == 0 ? -1 : 1, bessel_i);
  const Expr far = falling(x, {0, 1 / border, 8, 24}, [&](double at) { return special::scaled_bessel_k(order, at); });
  return select(x <= 0, infinity,
                scaled ? select(x < border, near * exp(x), far) : select(x < border, near, far * exp(-x)));
}

constexpr double wave_border = 3;
constexpr Fit before_waves{0, wave_border* wave_border, 7, 14};

/// (J + iY) e^-ix, which does not oscillate.
std::complex<double> envelope(int order, double x) {
  // Further out the phase of J and Y is rounded too coarsely, and Hankel's expansion is precise.
  if (x < 20) return std::complex(special::bessel_j(order, x), special::bessel_y(order, x)) * std::polar(1.0, -x);
  std::complex<double> sum = 0;
  std::complex<double> term = 1;
  for (int k = 1; std::norm(term) > negligible * negligible; ++k) {
    sum += term;
    term *= std::complex<double>(0, (4 * order - (2 * k - 1) * (2 * k - 1)) / (8 * k * x));
  }
  return sum * std::polar(std::sqrt(2 * std::numbers::inv_pi / x), -(2 * order + 1) * std::numbers::pi / 4);
}

/// J, or Y, far out.
Expr waves(const Expr& x, int order, bool second_kind) {
  constexpr Fit inverses{0, 1 / wave_border, 7, 20};
  const Expr real = falling(x, inverses, [&](double at) { return envelope(order, at).real(); });
  const Expr imaginary = falling(x, inverses, [&](double at) { return envelope(order, at).imag(); });
  return second_kind ? real * sin(x) + imaginary * cos(x) : real * cos(x) - imaginary * sin(x);
}

Expr bessel_j_of(const Expr& x, int order) {
  const Expr size = abs(x);
  const Expr near = regular_near(size, order, before_waves, special::bessel_j);
  return with_parity(select(size < wave_border, near, waves(size, order, false)), order, x);
}

Expr bessel_y_of(const Expr& x, int order) {
  const Expr near =
      singular_near(x, order, before_waves, special::bessel_y, 2 * std::numbers::inv_pi, special::bessel_j);
  return select(x <= 0, -infinity, select(x < wave_border, near, waves(x, order, true)));
}

/// I1(x) / x, or the same of its scaled form or of J1. All tend to a half at zero.
AnyOperand over_argument(const AnyOperand& y, const AnyOperand& x) { return math::select(x == 0, 0.5, y / x); }

}  // namespace

// clang-format off
OpTable bessel_ops() {
  return {
      widened_op("BesselI0", [](auto x) { return bessel_i_of(x, 0, false); },
          [](auto x, auto, auto dy) { return dy * math::bessel_i1(x); }),
      widened_op("BesselI1", [](auto x) { return bessel_i_of(x, 1, false); },
          [](auto x, auto y, auto dy) { return dy * (math::bessel_i0(x) - over_argument(y, x)); }),
      widened_op("BesselI0e", [](auto x) { return bessel_i_of(x, 0, true); },
          [](auto x, auto y, auto dy) { return dy * (math::bessel_i1e(x) - math::sign(x) * y); }),
      widened_op("BesselI1e", [](auto x) { return bessel_i_of(x, 1, true); },
          [](auto x, auto y, auto dy) { return dy * (math::bessel_i0e(x) - over_argument(y, x) - math::sign(x) * y); }),
      widened_op("BesselK0", [](auto x) { return bessel_k_of(x, 0, false); },
          [](auto x, auto, auto dy) { return -dy * math::bessel_k1(x); }),
      widened_op("BesselK1", [](auto x) { return bessel_k_of(x, 1, false); },
          [](auto x, auto y, auto dy) { return -dy * (math::bessel_k0(x) + y / x); }),
      widened_op("BesselK0e", [](auto x) { return bessel_k_of(x, 0, true); },
          [](auto x, auto y, auto dy) { return dy * (y - math::bessel_k1e(x)); }),
      widened_op("BesselK1e", [](auto x) { return bessel_k_of(x, 1, true); },
          [](auto x, auto y, auto dy) { return dy * (y - y / x - math::bessel_k0e(x)); }),
      widened_op("BesselJ0", [](auto x) { return bessel_j_of(x, 0); },
          [](auto x, auto, auto dy) { return -dy * math::bessel_j1(x); }),
      widened_op("BesselJ1", [](auto x) { return bessel_j_of(x, 1); },
          [](auto x, auto y, auto dy) { return dy * (math::bessel_j0(x) - over_argument(y, x)); }),
      widened_op("BesselY0", [](auto x) { return bessel_y_of(x, 0); },
          [](auto x, auto, auto dy) { return -dy * math::bessel_y1(x); }),
      widened_op("BesselY1", [](auto x) { return bessel_y_of(x, 1); },
          [](auto x, auto y, auto dy) { return dy * (math::bessel_y0(x) - y / x); }),
  };
}
// clang-format on

}  // namespace runnel
