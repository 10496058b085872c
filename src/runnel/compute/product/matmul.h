#pragma once

#include <cstdint>

#include "runnel/compute/product/kernels.h"
#include "runnel/compute/step.h"

namespace runnel {

/// Where the operands of product number `index` of a batch start, given the strides of one side.
inline int64_t batch_offset(const Shape& batch, const Dims& strides, int64_t index) {
  int64_t offset = 0;
  for (int axis = batch.rank() - 1; axis >= 0 && index > 0; --axis) {
    offset += index % batch[axis] * strides[axis];
    index /= batch[axis];
  }
  return offset;
}

/// The elements that each side of a batch spans.
int64_t left_size(const MatMul& product);
int64_t right_size(const MatMul& product);

/// The product's spacing, which is that of dense matrices if it has none.
MatMul::Spacing spacing_of(const MatMul& product);

/// A batch that shares its right side is one taller matrix.
MatMul with_batch_as_rows(MatMul product);

/// For float or double, and an output that is not empty.
template <class T>
Step prepare_real_matmul(const MatMul& product, const StepOptions& options,
                         const ProductKernels<T>& kernels = product_kernels<T>());

}  // namespace runnel
