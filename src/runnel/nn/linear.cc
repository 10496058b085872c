#include "runnel/nn/linear.h"

#include "runnel/api/nn.h"
#include "runnel/functions/composing.h"
#include "runnel/graph/operators.h"

namespace runnel {
namespace {

AnyOperand affine(const AnyOperand& rows, const AnyOperand& weights, const AnyOperand& bias) {
  const AnyOperand product = linalg::matmul(rows, weights);
  return bias.valid() ? nn::bias_add(product, bias) : product;
}

}  // namespace

AnyOperand detail::linear(const AnyOperand& x, const Literal& weights, const Literal& bias) {
  return composite(x.scope(), "linear", [&] {
    const AnyOperand w = operand_like(weights, x);
    const AnyOperand b = operand_like(bias, x);
    if (x.shape().is_scalar() || !w.shape().compatible_with({x.shape()[-1], unknown})) {
      throw InvalidArgument("linear cannot apply weights {} to {}. They must be [in, out] and [..., in].", w.shape(),
                            x.shape());
    }
    if (x.shape().rank() == 2) return affine(x, w, b);
    const Operand<int32_t> leading = shape(x)[Slice{.stop = -1}];
    const AnyOperand rows = affine(reshape(x, {math::prod(leading, 0), size_along(x, -1)}), w, b);
    const AnyOperand y = reshape(rows, concat({leading, expand_dims(size_along(w, 1), 0)}, 0));
    if (!x.shape().has_rank()) return y;
    return with_shape(y, concatenate(x.shape().slice(0, x.shape().rank() - 1), {w.shape()[1]}));
  });
}

}  // namespace runnel
