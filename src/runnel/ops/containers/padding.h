#pragma once

#include "runnel/base/function_ref.h"
#include "runnel/base/thread_pool.h"
#include "runnel/tensor/tensor.h"

namespace runnel {

/// How tensors of one type and rank are brought to one shape.
struct BatchPadding {
  /// A size that is unknown becomes the largest in the batch.
  Shape shape;
  /// A scalar.
  Tensor value;
};

/// Stacks `count` tensors, each at the front of every axis of its row. Throws `InvalidArgument` for one of another type
/// or rank, and `DataLoss` for one that is too large.
Tensor padded_stack(int64_t count, FunctionRef<const Tensor&(int64_t)> part, const BatchPadding& padding,
                    ThreadPool& pool);

}  // namespace runnel
