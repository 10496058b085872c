#include "runnel/ops/math/special_functions.h"

#include <cmath>
#include <numbers>
#include <unsupported/Eigen/SpecialFunctions>

#include "runnel/ops/math/constants.h"

namespace runnel::special {
namespace {

namespace eigen = Eigen::numext;

/// x^-n. Small whole exponents are the common ones, and need only a few products.
double inverse_power(double x, double n) {
  return n <= 16 && n == std::floor(n) ? __builtin_powi(1 / x, static_cast<int>(n)) : std::pow(x, -n);
}

/// Sums terms until Euler and Maclaurin's formula gives the rest to double precision.
double zeta_above_zero(double x, double q) {
  double sum = 0;
  for (; q < x + 9; ++q) {
    const double term = inverse_power(q, x);
    sum += term;
    if (term <= negligible * sum) return sum;
  }
  if (q == infinity) return 0;
  double rest = 1 / (x - 1) + 0.5 / q;
  double factor = x / (2 * q * q);
  double n = 2;
  for (const double number : bernoulli) {
    rest += number * factor;
    factor *= (x + n - 1) * (x + n) / ((n + 1) * (n + 2) * q * q);
    n += 2;
  }
  return sum + rest * inverse_power(q, x - 1);
}

}  // namespace

double bessel_j(int order, double x) { return order == 0 ? eigen::bessel_j0(x) : eigen::bessel_j1(x); }
double bessel_y(int order, double x) { return order == 0 ? eigen::bessel_y0(x) : eigen::bessel_y1(x); }
double scaled_bessel_i(int order, double x) { return order == 0 ? eigen::bessel_i0e(x) : eigen::bessel_i1e(x); }
double scaled_bessel_k(int order, double x) { return order == 0 ? eigen::bessel_k0e(x) : eigen::bessel_k1e(x); }

double zeta(double x, double q) {
  if (x == 1) return infinity;
  if (!(x > 1) || std::isnan(q)) return not_a_number;
  if (q > 0) return zeta_above_zero(x, q);
  if (x != std::floor(x)) return not_a_number;
  const bool is_even = x / 2 == std::floor(x / 2);
  if (q == std::floor(q)) return is_even ? infinity : not_a_number;
  // The terms below zero are summed as a difference, since there may be very many. For an odd `x` they cancel others.
  const double mirrored = zeta_above_zero(x, std::ceil(q) - q);
  const double beyond = zeta_above_zero(x, 1 - q);
  const double above = zeta_above_zero(x, q - std::floor(q));
  return is_even ? above + mirrored - beyond : above - mirrored + beyond;
}

double polygamma(double order, double x) {
  if (order < 0 || order != std::floor(order)) return not_a_number;
  if (order == 0) return eigen::digamma(x);
  return (std::fmod(order, 2) == 0 ? -1 : 1) * std::tgamma(order + 1) * zeta(order + 1, x);
}

// TensorFlow gives zero at x = 0 whatever `a` is.
double igamma(double a, double x) { return x == 0 ? 0 : eigen::igamma(a, x); }
double igamma_slope(double a, double x) { return x == 0 ? 0 : eigen::igamma_der_a(a, x); }
double gamma_sample_slope(double a, double x) { return x == 0 ? 0 : eigen::gamma_sample_der_alpha(a, x); }
double igammac(double a, double x) { return eigen::igammac(a, x); }
double betainc(double a, double b, double x) { return eigen::betainc(a, b, x); }

double ndtri(double p) { return p < 0 || p > 1 ? not_a_number : eigen::ndtri(p); }

double erfinv(double x) {
  const double y = std::copysign(ndtri((1 - std::abs(x)) / 2), x) / std::numbers::sqrt2;
  // Near zero the subtraction rounds away the low bits of `x`, and a step of Newton's method brings them back.
  return std::abs(x) < 0.5 ? y - (std::erf(y) - x) * std::exp(y * y) / erf_slope : y;
}

}  // namespace runnel::special
