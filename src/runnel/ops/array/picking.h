#pragma once

// Picking rows by their numbers.

#include <cstdint>
#include <span>
#include <string_view>

#include "runnel/base/thread_pool.h"
#include "runnel/tensor/tensor.h"

namespace runnel {

/// Throws `InvalidArgument` unless each of `rows` is from 0 up to `count`. `what` is the message's word for one of
/// them.
void check_rows(std::span<const int64_t> rows, int64_t count, std::string_view what = "index");

/// A new tensor of the slices of `from` at these `rows` of one axis, which must be in range.
Tensor gathered(const Tensor& from, int axis, std::span<const int64_t> rows, ThreadPool& pool);

}  // namespace runnel
