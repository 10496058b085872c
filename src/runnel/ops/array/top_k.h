#pragma once

#include <cstdint>

#include "runnel/base/thread_pool.h"
#include "runnel/tensor/dispatch.h"
#include "runnel/tensor/tensor.h"

namespace runnel {

/// One of these holds the values of any real type exactly.
using SortKeys = Types<float, double, int32_t, int64_t, uint64_t>;

/// `tensor` as one of the `SortKeys`.
Tensor sort_keys(const Tensor& tensor, ThreadPool& pool);

/// Fills each row of `values` with the largest of that row of `input`, in order, and gives their int64 columns.
Tensor take_top_k(const Tensor& input, Tensor& values, ThreadPool& pool);

}  // namespace runnel
