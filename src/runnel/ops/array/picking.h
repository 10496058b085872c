#pragma once

// Picking rows by their numbers.

#include <cstdint>
#include <span>
#include <string_view>

#include "runnel/base/thread_pool.h"
#include "runnel/tensor/tensor.h"

namespace runnel {

struct AroundAxis;

/// Throws `InvalidArgument` unless each of `rows` is from 0 up to `count`. `what` is the message's word for one of
/// them.
void check_rows(std::span<const int64_t> rows, int64_t count, std::string_view what = "index");

/// Of integers, or zero if there are none.
int64_t lowest_index(const Tensor& indices);
int64_t highest_index(const Tensor& indices);

/// `indices`, of any integer type, as int64. They are not copied if they are that already.
Tensor wide_indices(const Tensor& indices, ThreadPool& pool);

/// For work that lands on any of `count` rows of `width` elements, and touches `elements` in all. Each thread is given
/// rows of its own by `serve(first, last)`, and reads the whole list of places, which pays only for much work in long
/// rows.
void share_rows(int64_t count, int64_t width, int64_t elements, ThreadPool& pool,
                FunctionRef<void(int64_t, int64_t)> serve);

/// `gather_rows` for int32 or int64 `indices`, of which each of `batches` equal parts of the outer axis has its own. It
/// gives false, and an unfinished `to`, if one is out of range.
bool gather_rows_in_batches(const Tensor& from, const AroundAxis& layout, const Tensor& indices, int64_t batches,
                            Tensor& to, ThreadPool& pool);

/// A new tensor of the slices of `from` at these `rows` of one axis, which must be in range.
Tensor gathered(const Tensor& from, int axis, std::span<const int64_t> rows, ThreadPool& pool);

}  // namespace runnel
