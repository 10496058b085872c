// The logarithm of the gamma function, its derivatives, zeta and Spence's function.

#include <array>
#include <cmath>
#include <numbers>

#include "runnel/compute/bernoulli.h"
#include "runnel/graph/operators.h"
#include "runnel/ops/math/gamma.h"
#include "runnel/ops/math/recipes.h"

namespace runnel {
namespace {

using std::numbers::pi;

/// The sum of B(n) / divisor(n) * x^(n - 2) for n = 2, 4 and so on.
Expr bernoulli_series(const Expr& x, double (*divisor)(double n)) {
  std::array coefficients = bernoulli;
  for (size_t i = 0; i < coefficients.size(); ++i) coefficients[i] /= divisor(2 * static_cast<double>(i + 1));
  return polynomial(square(x), coefficients);
}

/// `lgammal` itself writes the sign to a global.
long double long_lgamma(long double x) {
  int sign = 0;
  return lgammal_r(x, &sign);
}

/// log(gamma(z)), less the terms of Stirling's series that do not vanish, and times z. It takes 1 / z^2.
double stirling_rest(double inverse_square) {
  const long double z = 1 / std::sqrt(static_cast<long double>(inverse_square));
  // Far out the difference cancels, but the series is quick.
  if (z < 12) {
    const long double leading = (z - 0.5) * std::log(z) - z + std::log(2 * std::numbers::pi_v<long double>) / 2;
    return static_cast<double>((long_lgamma(z) - leading) * z);
  }
  double sum = 0;
  for (int n = 2 * bernoulli.size(); n > 0; n -= 2) sum = sum * inverse_square + bernoulli[n / 2 - 1] / (n * (n - 1));
  return sum;
}

constexpr double stirling_border = 3;

/// log(gamma(z)) / ((z - 1) (z - 2)), from 1 to the border. Taking out the roots keeps the error small beside the
/// result.
Expr lgamma_without_roots(const Expr& z) {
  return fitted(z, {.low = 1, .high = stirling_border, .double_terms = 28},
                [](double at) { return static_cast<double>(long_lgamma(at) / ((at - 1.0L) * (at - 2))); });
}

/// Near the roots below zero it is a difference of large terms. Doubles make that precise enough for a float, and a
/// double is left to the C library there.
Expr lgamma_of(Expr x) {
  if (x.dtype() == DType::float64) return lgamma_unless_positive(x, positive_lgamma(x));
  const Expr z = abs(as_double(x));
  // gamma(-z) gamma(z) is -pi / (z sin(pi z)).
  const Expr reflected = -log(z * abs(sin(pi * (z - round(z)))) * std::numbers::inv_pi);
  const Expr value = positive_lgamma(z);
  return select(abs(x) == infinity, infinity, cast(select(x < 0, reflected - value, value), x.dtype()));
}

/// It passes through zero as a difference of large terms, so it is computed as a double.
Expr digamma_of(const Expr& argument) {
  const Expr x = as_double(argument);
  const Expr value = positive_digamma(select(x > 0, x, 1 - x));
  const Expr fraction = x - round(x);
  return select(x > 0, value, select(fraction == 0, not_a_number, value - pi / tan(pi * fraction)));
}

Expr is_whole(const Expr& x) { return floor(x) == x; }

/// A double, from a double `x`.
Expr zeta_of(const Expr& x, const Expr& q) {
  const Expr sum = zeta(x, at_least_float(q));
  const Expr at_pole = select(is_whole(x * 0.5), Expr::constant(infinity, x.dtype()), not_a_number);
  const Expr below_zero = select(is_whole(x), select(is_whole(q), at_pole, sum), not_a_number);
  return select(x > 1, select(q > 0, sum, below_zero),
                select(x == 1, Expr::constant(infinity, x.dtype()), not_a_number));
}

Expr polygamma_of(Expr order, Expr x) {
  const Expr n = as_double(order);
  const Expr factorial = round(exp(positive_lgamma(n + 1)));
  const Expr value =
      select(n == 0, digamma_of(x), select(is_whole(n * 0.5), -factorial, factorial) * zeta_of(n + 1, x));
  return cast(select(n >= 0 && is_whole(n), value, not_a_number), x.dtype());
}

/// The series in u = -log(x) is quick from 1/2 to 1. The rest is reached by going to 1 / x, and then to 1 - x.
Expr spence_of(Expr x) {
  const Expr folded = select(x > 1, 1 / x, x);
  const Expr log_folded = -abs(log(x));
  const Expr low = folded < 0.5;
  const Expr u = -select(low, log1p(-folded), log_folded);
  const Expr series = u * (1 + u * (u * bernoulli_series(u, [](double n) { return std::tgamma(n + 2); }) - 0.25));
  const Expr value = select(low, pi * pi / 6 + select(x == 0, 0, log_folded * u) - series, series);
  return select(x > 1, -value - 0.5 * square(log_folded), value);
}

}  // namespace

Expr lgamma_1p(const Expr& a) { return lgamma_without_roots(a + 1) * a * (a - 1); }

Expr positive_lgamma(const Expr& z) {
  const Expr logarithm = log(z);
  const Expr is_low = z < 1;
  const Expr smooth = lgamma_without_roots(select(is_low, z + 1, z));
  const Expr near = smooth * (z - 1) * select(is_low, z, z - 2) - select(is_low, logarithm, 0);
  const Expr inverse = 1 / z;
  const Expr rest =
      fitted(square(inverse), {.high = 1 / (stirling_border * stirling_border), .double_terms = 12}, &stirling_rest);
  const Expr far = rest * inverse + (std::log(2 * pi) - 1) / 2 + (z - 0.5) * (logarithm - 1);
  // Adding zero takes the sign off the root at 1.
  return select(z < stirling_border, near + 0, far);
}

Expr positive_digamma(const Expr& z) {
  // From here on, what Stirling's series leaves out is under 1e-15. Smaller arguments are moved up by as much.
  constexpr int stirling_start = 8;
  // The sum of 1 / (z + i) is the slope of the product of z + i, over that product. Paired from both ends, its factors
  // are t, t + 6, t + 10 and t + 12.
  const Expr t = z * (z + 7);
  const Expr numerator = polynomial(t, std::array{720.0, 504.0, 84.0, 4.0}) * (2 * z + 7);
  const Expr denominator = polynomial(t, std::array{720.0, 252.0, 28.0, 1.0}) * t;
  const Expr small = z < stirling_start;
  const Expr moved = select(small, z + stirling_start, z);
  const Expr inverse = 1 / moved;
  return log(moved) - inverse * (0.5 + inverse * bernoulli_series(inverse, [](double n) { return n; })) -
         select(small, numerator / denominator, 0);
}

// clang-format off
OpTable gamma_ops() {
  return {
      unary_op("Lgamma", lgamma_of,
               [](auto x, auto, auto dy) { return dy * math::digamma(x); }),
      unary_op("Digamma", [](auto x) { return cast(digamma_of(x), x.dtype()); },
               [](auto x, auto, auto dy) { return dy * math::polygamma(1, x); }),
      binary_op("Polygamma", polygamma_of, nullptr,
                [](auto order, auto x, auto, auto dz) { return dz * math::polygamma(order + 1, x); }),
      binary_op("Zeta", [](auto x, auto q) { return cast(zeta_of(as_double(x), q), x.dtype()); }, nullptr,
                [](auto x, auto q, auto, auto dz) { return -dz * x * math::zeta(x + 1, q); }),
      widened_op("Spence", spence_of,
                 [](auto x, auto, auto dy) { return dy * math::select(x == 1, -1, math::log(x) / (1 - x)); }),
  };
}
// clang-format on

}  // namespace runnel
