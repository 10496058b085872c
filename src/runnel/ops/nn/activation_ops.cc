// Activation functions, and the ops that compute their gradients in one step.

#include "runnel/api/nn.h"
#include "runnel/graph/operators.h"
#include "runnel/ops/math/elementwise.h"

namespace runnel {

// The gradients look at the output, which says as much as the input and can be all that a fused product keeps.
// clang-format off
OpTable activation_ops() {
  const BinaryGradient flat = [](auto, auto x, auto, auto) { return zeros_like(x); };
  return {
      unary_op("Relu", [](auto x) { return max(x, 0); },
               [](auto, auto y, auto dy) { return nn::relu_grad(dy, y); }),
      unary_op("Relu6", [](auto x) { return min(max(x, 0), 6); },
               [](auto, auto y, auto dy) { return nn::relu6_grad(dy, y); }),
      paired_op("ReluGrad", [](auto dy, auto x) { return select(x > 0, dy, 0); },
                [](auto, auto x, auto, auto dz) { return nn::relu_grad(dz, x); },
                flat),
      paired_op("Relu6Grad", [](auto dy, auto x) { return select(x > 0 && x < 6, dy, 0); },
                [](auto, auto x, auto, auto dz) { return nn::relu6_grad(dz, x); },
                flat),
  };
}
// clang-format on

}  // namespace runnel
