// The logarithm of the gamma function, its derivatives, zeta and Spence's function: all series in Bernoulli numbers.

#include <array>
#include <cmath>
#include <numbers>

#include "runnel/graph/operators.h"
#include "runnel/ops/math/function_kernel.h"
#include "runnel/ops/math/recipes.h"
#include "runnel/ops/math/special_functions.h"

namespace runnel {
namespace {

using std::numbers::pi;

/// The sum of B(n) / divisor(n) * x^(n - 2) for n = 2, 4 and so on.
Expr bernoulli_series(const Expr& x, double (*divisor)(double n)) {
  std::array coefficients = bernoulli;
  for (size_t i = 0; i < coefficients.size(); ++i) coefficients[i] /= divisor(2 * static_cast<double>(i + 1));
  return polynomial(square(x), coefficients);
}

/// From here on, what Stirling's series leaves out is under 1e-15. Smaller arguments are moved up by as much.
constexpr int stirling_start = 8;

/// Both functions pass through zero as a difference of large terms, so they are computed as doubles.
template <Expr (*Recipe)(const Expr&)>
Expr in_doubles(Expr x) {
  return cast(Recipe(cast(x, DType::float64)), x.dtype());
}

/// Its error is about 1e-14 near the roots, which is enough for a float but not for a double.
Expr lgamma_of(const Expr& x) {
  const Expr z = abs(x);
  Expr rising = z;
  for (int i = 1; i < stirling_start; ++i) rising = rising * (z + i);
  const Expr small = z < stirling_start;
  const Expr moved = select(small, z + stirling_start, z);
  const Expr inverse = 1 / moved;
  const Expr stirling = (moved - 0.5) * (log(moved) - 1) + (std::log(2 * pi) - 1) / 2 +
                        inverse * bernoulli_series(inverse, [](double n) { return n * (n - 1); });
  // gamma(-z) gamma(z) is -pi / (z sin(pi z)).
  const Expr reflection = select(x < 0, pi / (z * abs(sin(pi * (z - round(z))))), 1);
  const Expr value = stirling - log(select(small, rising, 1) * reflection);
  return select(z == infinity, z, select(x == 1 || x == 2, 0, select(x < 0, -value, value)));
}

double scalar_lgamma(double x) {
  int sign = 0;
  return lgamma_r(x, &sign);  // `lgamma` writes the sign to a global.
}

Expr digamma_of(const Expr& x) {
  const Expr z = select(x > 0, x, 1 - x);
  // The sum of 1 / (z + i), as one fraction.
  Expr numerator = Expr::constant(1, x.dtype());
  Expr denominator = z;
  for (int i = 1; i < stirling_start; ++i) {
    numerator = numerator * (z + i) + denominator;
    denominator = denominator * (z + i);
  }
  const Expr small = z < stirling_start;
  const Expr moved = select(small, z + stirling_start, z);
  const Expr inverse = 1 / moved;
  const Expr value = log(moved) - inverse * (0.5 + inverse * bernoulli_series(inverse, [](double n) { return n; })) -
                     select(small, numerator / denominator, 0);
  const Expr fraction = x - round(x);
  return select(x > 0, value, select(fraction == 0, not_a_number, value - pi / tan(pi * fraction)));
}

/// The series in u = -log(x) is quick from 1/2 to 1. The rest is reached by going to 1 / x, and then to 1 - x.
Expr spence_of(Expr x) {
  const Expr folded = select(x > 1, 1 / x, x);
  const Expr log_folded = -abs(log(x));
  const Expr low = folded < 0.5;
  const Expr u = -select(low, log1p_of(-folded), log_folded);
  const Expr series = u * (1 + u * (u * bernoulli_series(u, [](double n) { return std::tgamma(n + 2); }) - 0.25));
  const Expr value = select(low, pi * pi / 6 + select(x == 0, 0, log_folded * u) - series, series);
  return select(x > 1, -value - 0.5 * square(log_folded), value);
}

}  // namespace

// clang-format off
OpTable gamma_ops() {
  return {
      fitted_op("Lgamma", scalar_lgamma, in_doubles<lgamma_of>,
                [](auto x, auto, auto dy) { return dy * math::digamma(x); }),
      unary_op("Digamma", in_doubles<digamma_of>,
               [](auto x, auto, auto dy) { return dy * math::polygamma(1, x); }),
      kernel_op(binary_op("Polygamma", nullptr, nullptr,
                          [](auto order, auto x, auto, auto dz) { return dz * math::polygamma(order + 1, x); }),
                function_kernel(special::polygamma)),
      kernel_op(binary_op("Zeta", nullptr, nullptr,
                          [](auto x, auto q, auto, auto dz) { return -dz * x * math::zeta(x + 1, q); }),
                function_kernel(special::zeta)),
      widened_op("Spence", spence_of,
                 [](auto x, auto, auto dy) { return dy * math::select(x == 1, -1, math::log(x) / (1 - x)); }),
  };
}
// clang-format on

}  // namespace runnel
