#pragma once

#include <cstdint>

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

/// For float or double, and an output that is not empty.
template <class T>
Step prepare_real_matmul(const MatMul& product, const StepOptions& options);

}  // namespace runnel
