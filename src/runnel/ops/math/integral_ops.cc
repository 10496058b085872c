// Functions that are defined by an integral. Each is a power series near zero, and an expansion at infinity beyond.
// The recipes are fitted to those. Floats are within 2e-6, and doubles within 1e-13, short of Expint's root
// and while the Fresnel integrals' argument is under 1,000.

#include <cmath>
#include <complex>
#include <numbers>

#include "runnel/graph/operators.h"
#include "runnel/ops/math/recipes.h"

namespace runnel {
namespace {

using Complex = std::complex<double>;
using std::numbers::pi;

/// From here on, the terms of an asymptotic series in 1 / t become negligible before they grow again.
constexpr double asymptotic_start = 42;

/// TensorFlow takes the Fresnel integrals for exactly a half beyond this.
constexpr double ripple_end = 36974;

/// The sum of t^n / (n! (step n + offset)), leaving out the first term if `offset` is zero.
template <class T>
T integrated_exponential(T t, double step, double offset) {
  T sum = offset == 0 ? 0 : 1 / offset;
  T term = t;
  // The imaginary part of a sum is only as large as `t`.
  const double least = negligible * negligible * std::min(std::norm(t), 1.0);
  for (double n = 1; n == 1 || std::norm(term) > least * std::norm(sum); ++n) {
    sum += term / (step * n + offset);
    term *= t / (n + 1);
  }
  return sum;
}

/// The sum of first (first + 1) ... (first + n - 1) / t^n, cut off at its first negligible term.
double asymptotic_series(double t, double first) {
  double sum = 0;
  for (double term = 1; term > negligible; term *= first++ / t) sum += term;
  return sum;
}

/// The integral of exp(t u^2) for u from 0 to 1.
template <class T>
T gaussian_integral(T t) {
  return integrated_exponential(t, 2, 1);
}

double dawson(double x) {
  const double t = x * x;
  return t < asymptotic_start ? x * std::exp(-t) * gaussian_integral(t) : asymptotic_series(t, 0.5) * 0.5 / x;
}

double exponential_integral(double x) {
  if (x < asymptotic_start) return std::numbers::egamma + std::log(x) + integrated_exponential(x, 1, 0);
  return std::exp(x) / x * asymptotic_series(x, 1);
}

/// The integral of exp(i pi u^2 / 2) from 0 to `x`, which is at most 2. Further out, the terms cancel too much.
Complex fresnel(double x) { return x * gaussian_integral(Complex(0, pi / 2 * x * x)); }

/// That integral less its limit, times x e^(-i pi x^2 / 2), for `x` above 1. This does not oscillate.
Complex fresnel_envelope(double x) {
  const double t = x * x;
  // The continued fraction of erfc, whose error after n levels is about exp(-3.5 x sqrt(n)).
  Complex tail = 0;
  for (int n = 4 + static_cast<int>(130 / t); n > 0; --n) {
    const Complex level = Complex(4 * n + 1, -pi * t) - tail;
    tail = std::conj(level) * (2 * n * (2 * n - 1) / std::norm(level));
  }
  return -t / (Complex(1, -pi * t) - tail);
}

Expr dawson_of(Expr x) {
  constexpr double near = 1.25;
  constexpr double far = 4;
  const Expr size = abs(x);
  const Expr inverse = 1 / x;
  const Expr inner =
      x * fitted(square(x), {0, near * near, 8, 16}, [](double s) { return dawson(std::sqrt(s)) / std::sqrt(s); });
  const Expr middle = copy_sign(fitted(size, {near, far, 14, 28}, &dawson), x);
  const Expr outer = inverse * fitted(square(inverse), {0, 1 / (far * far), 7, 30},
                                      [](double s) { return dawson(1 / std::sqrt(s)) / std::sqrt(s); });
  return select(size < near, inner, select(size < far, middle, outer));
}

/// As in TensorFlow, it is NaN below zero.
Expr exponential_integral_of(Expr x) {
  constexpr double near = 4;
  constexpr double far = 16;
  const auto scaled = [](double u) {
    return u * asymptotic_start < 1 ? asymptotic_series(1 / u, 1) : exponential_integral(1 / u) * std::exp(-1 / u) / u;
  };
  const Expr inverse = 1 / x;
  const Expr inner =
      log(x) + fitted(x, {0, near, 12, 20}, [](double at) { return exponential_integral(at) - std::log(at); });
  const Expr outer = select(x < far, fitted(inverse, {1 / far, 1 / near, 12, 30}, scaled),
                            fitted(inverse, {0, 1 / far, 7, 28}, scaled));
  return select(x < near, inner, exp(x) / x * outer);
}

/// Far out, the integral circles its limit: the rest is e^(i pi x^2 / 2) times a function that does not oscillate.
Expr fresnel_of(const Expr& x, bool is_sine) {
  constexpr double border = 1.25;
  const Expr size = abs(x);
  const Expr series = fitted(square(square(x)), {0, std::pow(border, 4), 6, 11}, [&](double fourth) {
    const double at = std::pow(fourth, 0.25);
    return is_sine ? fresnel(at).imag() / (at * at * at) : fresnel(at).real() / at;
  });
  const Expr inverse = 1 / size;
  const Expr real = fitted(inverse, {0, 1 / border, 10, 32}, [](double u) { return fresnel_envelope(1 / u).real(); });
  const Expr imaginary =
      fitted(inverse, {0, 1 / border, 10, 32}, [](double u) { return fresnel_envelope(1 / u).imag(); });
  const Expr phase = pi / 2 * square(x);
  const Expr ripple = is_sine ? real * sin(phase) + imaginary * cos(phase) : real * cos(phase) - imaginary * sin(phase);
  const Expr outer = select(size > ripple_end, 0.5, 0.5 + ripple * inverse);
  return copy_sign(select(size < border, series * (is_sine ? size * square(x) : size), outer), x);
}

}  // namespace

// clang-format off
OpTable integral_ops() {
  return {
      widened_op("Dawsn", dawson_of,
                 [](auto x, auto y, auto dy) { return dy * (1 - 2 * x * y); }),
      widened_op("Expint", exponential_integral_of,
                 [](auto x, auto, auto dy) { return dy * math::exp(x) / x; }),
      widened_op("FresnelCos", [](auto x) { return fresnel_of(x, false); },
                 [](auto x, auto, auto dy) { return dy * math::cos(pi / 2 * math::square(x)); }),
      widened_op("FresnelSin", [](auto x) { return fresnel_of(x, true); },
                 [](auto x, auto, auto dy) { return dy * math::sin(pi / 2 * math::square(x)); }),
  };
}
// clang-format on

}  // namespace runnel
