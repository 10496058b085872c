#pragma once

// Products and convolutions of integers, in the narrowest words that hold them. The sums are int32, and wrap.

#include "runnel/graph/op_spec.h"

namespace runnel {

/// Integers, less their zero points.
struct Centered {
  Tensor codes;
  /// Of int32: a scalar, or for the second operand one for each index of its last axis.
  Tensor zero_points;
  /// No difference of the two has a larger magnitude.
  double reach;
};

/// `codes` are of a quantized type.
Centered centered(const Tensor& codes, const Tensor& zero_points = scalar<int32_t>(0));

/// The sizes of the product of two matrices, which may be unknown. Throws if they do not fit together.
MatMul describe_product(const Shape& a, const Shape& b, bool transpose_a = false, bool transpose_b = false);

/// These ignore the primitive's type, and give int32 sums.
Tensor integer_product(const MatMul& product, const Centered& a, const Centered& b, ThreadPool& pool);
Tensor integer_convolution(const Conv& conv, const Centered& images, const Centered& filter, const Shape& result,
                           ThreadPool& pool);

}  // namespace runnel
