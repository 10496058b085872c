// Activation functions that are curved, and the ops that compute their gradients in one step.

#include "runnel/api/nn.h"
#include "runnel/graph/operators.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/math/recipes.h"

namespace runnel {
namespace {

// From Klambauer et al., "Self-Normalizing Neural Networks".
constexpr double selu_scale = 1.0507009873554805;
constexpr double selu_depth = selu_scale * 1.6732632423543772;

/// Splitting off max(x, 0) keeps the exponential from overflowing, and log1p keeps the small tail.
Expr softplus_of(Expr x) { return max(x, 0) + log1p_of(exp(-abs(x))); }

}  // namespace

// clang-format off
OpTable smooth_activation_ops() {
  return {
      widened_op("Selu", [](auto x) { return select(x < 0, selu_depth * expm1(x), selu_scale * x); },
                 [](auto, auto y, auto dy) { return nn::selu_grad(dy, y); }),
      paired_op("SeluGrad", [](auto dy, auto y) { return dy * select(y < 0, y + selu_depth, selu_scale); },
                [](auto, auto y, auto, auto dz) { return nn::selu_grad(dz, y); },
                [](auto dy, auto y, auto, auto dz) { return math::select(y < 0, dz * dy, 0); }),
      widened_op("Softplus", softplus_of,
                 [](auto x, auto, auto dy) { return math::softplus_grad(dy, x); }),
      paired_op("SoftplusGrad", [](auto dy, auto x) { return dy * sigmoid(x); },
                [](auto, auto x, auto, auto dz) { return math::softplus_grad(dz, x); },
                [](auto, auto x, auto z, auto dz) { return dz * z * math::sigmoid(-x); }),
      unary_op("Softsign", [](auto x) { return x / (abs(x) + 1); },
               [](auto x, auto, auto dy) { return nn::softsign_grad(dy, x); }),
      paired_op("SoftsignGrad", [](auto dy, auto x) { return dy / square(abs(x) + 1); },
                [](auto, auto x, auto, auto dz) { return nn::softsign_grad(dz, x); },
                [](auto, auto x, auto z, auto dz) { return -2 * dz * z * math::sign(x) / (math::abs(x) + 1); }),
  };
}
// clang-format on

}  // namespace runnel
