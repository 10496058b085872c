#pragma once

// Dropout, as a pure function of a random key.

#include "runnel/graph/literal.h"

namespace runnel {
namespace nn {

/// Options of `dropout`.
struct DropoutOptions {
  /// The shape of the mask, which broadcasts against `x`. A -1 stands for the size that `x` has there, so
  /// `{-1, 1, -1}` drops the same features at each step of a sequence. By default it is the shape of `x`.
  Shape noise_shape = Shape::unknown_rank();
  /// Two integers that decide the mask. By default they come from `random_key`.
  AnyOperand key;
};

}  // namespace nn

namespace detail {

AnyOperand dropout(const AnyOperand& x, const Literal& rate, const nn::DropoutOptions& options);

}  // namespace detail

namespace nn {

/// Zeroes each element with probability `rate`, and divides the rest by `1 - rate`. The rate is a number from 0 to 1,
/// or a scalar operand. The probability is rounded to a multiple of 1/65536.
template <class T>
Operand<T> dropout(const Operand<T>& x, const Literal& rate, const DropoutOptions& options = {}) {
  return Operand<T>(detail::dropout(x, rate, options));
}

}  // namespace nn
}  // namespace runnel
