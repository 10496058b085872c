#include <numbers>

#include "gradients/table.h"

namespace runnel::gradient_table {
namespace {

// A rejection sampler does not keep a sample's quantile as its parameters change, so these gradients are not the
// derivatives of the ops themselves.

/// Differentiates `igamma(alpha, sample) = quantile` implicitly, with central differences.
Reference gamma_reference(int alpha_input) {
  return [alpha_input](const Operands& x, const Operands& y, const Operands& dy) {
    constexpr double step = 1e-6;
    const AnyOperand& alpha = x[alpha_input];
    const AnyOperand by_alpha = math::igamma(alpha + step, y[0]) - math::igamma(alpha - step, y[0]);
    const AnyOperand by_sample = math::igamma(alpha, y[0] * (1 + step)) - math::igamma(alpha, y[0] * (1 - step));
    return sum_to_shape_of(-dy[0] * y[0] * by_alpha / by_sample, alpha);
  };
}

/// A bound moves a sample by the ratio of their densities, times the share of the mass on the sample's far side.
Outputs bounded_normal_reference(const Operands& x, const Operands& y, const Operands& dy) {
  const auto standard = [&](const AnyOperand& value) { return (value - x[2]) / x[3]; };
  const auto mass = [&](const AnyOperand& value) { return math::erf(standard(value) / std::numbers::sqrt2); };
  const auto density = [&](const AnyOperand& value) { return math::exp(math::square(standard(value)) * -0.5); };
  const AnyOperand quantile = (mass(y[0]) - mass(x[4])) / (mass(x[5]) - mass(x[4]));
  return Operands{sum_to_shape_of(dy[0], x[2]), sum_to_shape_of(dy[0] * standard(y[0]), x[3]),
                  sum_to_shape_of(dy[0] * (1 - quantile) * density(x[4]) / density(y[0]), x[4]),
                  sum_to_shape_of(dy[0] * quantile * density(x[5]) / density(y[0]), x[5])};
}

}  // namespace

GRADIENT_ROWS(random) {
  row("RandomGamma", {ints({2}), positive({3})}, {{"seed", 1}}).reference(gamma_reference(1));
  row("StatelessRandomGammaV2", {ints({2, 3}), ints({1, 2}), positive({3})}).reference(gamma_reference(2));
  row("StatelessRandomGammaV3", {ints({2, 3}), tensor<uint64_t>({1}), tensor<uint64_t>({2, 3}), ints(1), positive({3})})
      .reference(gamma_reference(4));
  row("StatelessParameterizedTruncatedNormal",
      {ints({4, 2, 3}), ints({1, 2}), between(-1, 1, {3}), positive({2, 1}), doubles(-1.5), positive({2, 3})})
      .reference(bounded_normal_reference);
}

}  // namespace runnel::gradient_table
