#pragma once

#include "runnel/base/thread_pool.h"
#include "runnel/tensor/tensor.h"

namespace runnel {

/// The sum of two tensors of one type and shape, which may hold variants. An invalid tensor, such as an element of a
/// list that was never set, counts as zeros.
Tensor add_tensors(const Tensor& a, const Tensor& b, ThreadPool& pool);

}  // namespace runnel
