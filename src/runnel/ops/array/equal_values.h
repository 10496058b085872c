#pragma once

#include <cstdint>
#include <vector>

#include "runnel/base/thread_pool.h"
#include "runnel/tensor/tensor.h"

namespace runnel {

/// Takes the elements of `a` and then those of `b` as one list, and numbers its distinct values from 0 in order of
/// first appearance. It lets code that only compares values be written once for all types.
std::vector<int64_t> number_values(const Tensor& a, const Tensor& b, ThreadPool& pool);

}  // namespace runnel
