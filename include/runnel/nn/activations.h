#pragma once

// Activations that are made of several ops. `relu`, `leaky_relu`, `elu`, `softmax` and the like are ops.

#include "runnel/graph/operand.h"

namespace runnel {
namespace nn {

/// Options of `gelu`.
struct GeluOptions {
  /// Takes the normal distribution from a formula with `tanh`, as GPT-2 does.
  bool approximate = false;
};

}  // namespace nn

namespace detail {

AnyOperand gelu(const AnyOperand& x, nn::GeluOptions options);
AnyOperand swish(const AnyOperand& x);
AnyOperand log_sigmoid(const AnyOperand& x);
AnyOperand crelu(const AnyOperand& x, int64_t axis);

}  // namespace detail

namespace nn {

/// `x` times the probability that a standard normal sample is below it.
template <class T>
Operand<T> gelu(const Operand<T>& x, GeluOptions options = {}) {
  return Operand<T>(detail::gelu(x, options));
}

/// `x * sigmoid(x)`, also known as SiLU.
template <class T>
Operand<T> swish(const Operand<T>& x) {
  return Operand<T>(detail::swish(x));
}

/// `log(sigmoid(x))`, finite for any finite `x`.
template <class T>
Operand<T> log_sigmoid(const Operand<T>& x) {
  return Operand<T>(detail::log_sigmoid(x));
}

/// `relu(x)` and then `relu(-x)`, which doubles the size of `axis`.
template <class T>
Operand<T> crelu(const Operand<T>& x, int64_t axis = -1) {
  return Operand<T>(detail::crelu(x, axis));
}

}  // namespace nn
}  // namespace runnel
