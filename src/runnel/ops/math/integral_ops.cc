// Functions that are defined by an integral. Each is a power series near zero, and an expansion at infinity beyond.

#include <cmath>
#include <complex>
#include <numbers>

#include "runnel/graph/operators.h"
#include "runnel/ops/math/function_kernel.h"
#include "runnel/ops/math/recipes.h"

namespace runnel {
namespace {

using Complex = std::complex<double>;
using std::numbers::pi;

constexpr double negligible = 0x1p-54;
/// From here on, the terms of an asymptotic series in 1 / t become negligible before they grow again.
constexpr double asymptotic_start = 42;

/// The sum of t^n / (n! (step n + offset)), leaving out the first term if `offset` is zero.
template <class T>
T integrated_exponential(T t, double step, double offset) {
  T sum = offset == 0 ? 0 : 1 / offset;
  T term = t;
  for (double n = 1; std::norm(term) > negligible * negligible * std::norm(sum); ++n) {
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

/// As in TensorFlow, it is NaN below zero.
double exponential_integral(double x) {
  if (x < 0) return not_a_number;
  if (x < asymptotic_start) return std::numbers::egamma + std::log(x) + integrated_exponential(x, 1, 0);
  return std::exp(x) / x * asymptotic_series(x, 1);
}

/// The integral of exp(i pi u^2 / 2) from 0 to `x`.
Complex fresnel(double x) {
  const double t = x * x;
  // Further out, the terms of the series cancel too much.
  if (!(t > 4)) return std::isnan(x) ? Complex(x, x) : x * gaussian_integral(Complex(0, pi / 2 * t));
  const double half = std::copysign(0.5, x);
  // TensorFlow leaves out the ripple from here on.
  if (std::abs(x) > 36974) return {half, half};
  // The continued fraction of erfc, whose error after n levels is about exp(-3.5 |x| sqrt(n)).
  Complex tail = 0;
  for (int n = 4 + static_cast<int>(130 / t); n > 0; --n) {
    const Complex level = Complex(4 * n + 1, -pi * t) - tail;
    tail = std::conj(level) * (2 * n * (2 * n - 1) / std::norm(level));
  }
  return Complex(half, half) - x * std::polar(1.0, pi / 2 * std::fmod(t, 4)) / (Complex(1, -pi * t) - tail);
}

double fresnel_cosine(double x) { return fresnel(x).real(); }
double fresnel_sine(double x) { return fresnel(x).imag(); }

OpSpec integral_op(std::string_view name, double (*function)(double), UnaryGradient gradient) {
  return kernel_op(unary_op(name, nullptr, gradient), function_kernel(function));
}

}  // namespace

// clang-format off
OpTable integral_ops() {
  return {
      integral_op("Dawsn", dawson,
                  [](auto x, auto y, auto dy) { return dy * (1 - 2 * x * y); }),
      integral_op("Expint", exponential_integral,
                  [](auto x, auto, auto dy) { return dy * math::exp(x) / x; }),
      integral_op("FresnelCos", fresnel_cosine,
                  [](auto x, auto, auto dy) { return dy * math::cos(pi / 2 * math::square(x)); }),
      integral_op("FresnelSin", fresnel_sine,
                  [](auto x, auto, auto dy) { return dy * math::sin(pi / 2 * math::square(x)); }),
  };
}
// clang-format on

}  // namespace runnel
