#include "runnel/nn/activations.h"

#include <cmath>
#include <numbers>

#include "runnel/api/nn.h"
#include "runnel/functions/composing.h"
#include "runnel/graph/operators.h"

namespace runnel::detail {

AnyOperand gelu(const AnyOperand& x, nn::GeluOptions options) {
  return composite(x.scope(), "gelu", [&]() -> AnyOperand {
    // Unlike 1 + erf, erfc keeps its precision in the lower tail, and it needs no series near zero.
    // Written in z alone, it leaves the gradient one array fewer to keep.
    if (!options.approximate) {
      const AnyOperand z = x * -std::sqrt(0.5);
      return z * math::erfc(z) * -std::sqrt(0.5);
    }
    // From Hendrycks and Gimpel, "Gaussian Error Linear Units", with (1 + tanh(u)) / 2 written as sigmoid(2 u).
    constexpr double cubic = 0.044715;
    const double slope = 2 * std::sqrt(2 * std::numbers::inv_pi);
    return x * math::sigmoid(x * (math::square(x) * (slope * cubic) + slope));
  });
}

AnyOperand swish(const AnyOperand& x) {
  return composite(x.scope(), "swish", [&] { return x * math::sigmoid(x); });
}

AnyOperand log_sigmoid(const AnyOperand& x) {
  return composite(x.scope(), "log_sigmoid", [&] { return -math::softplus(-x); });
}

AnyOperand crelu(const AnyOperand& x, int64_t axis) {
  return composite(x.scope(), "crelu", [&] { return nn::relu(concat({x, -x}, axis)); });
}

}  // namespace runnel::detail
