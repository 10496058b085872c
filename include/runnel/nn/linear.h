#pragma once

// The arithmetic of a dense layer.

#include "runnel/graph/literal.h"

namespace runnel {
namespace detail {

AnyOperand linear(const AnyOperand& x, const Literal& weights, const Literal& bias);

}  // namespace detail

namespace nn {

/// `x` of shape [..., in] times `weights` [in, out], plus `bias` [out] unless that is an empty operand.
/// However many leading axes there are, it is one matrix product.
template <class T>
Operand<T> linear(const Operand<T>& x, const Literal& weights, const Literal& bias = AnyOperand()) {
  return Operand<T>(detail::linear(x, weights, bias));
}

}  // namespace nn
}  // namespace runnel
