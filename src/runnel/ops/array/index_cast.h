#pragma once

#include "runnel/base/thread_pool.h"
#include "runnel/tensor/tensor.h"

namespace runnel {

/// Integers as another type of integer. Unlike `converted` it prepares nothing, which short lists would not repay.
Tensor cast_indices(const Tensor& indices, DType dtype, ThreadPool& pool);

}  // namespace runnel
