#pragma once

// What the ops on segments have in common.

#include <cstdint>
#include <span>
#include <vector>

#include "runnel/base/thread_pool.h"
#include "runnel/compute/scalar_op.h"
#include "runnel/graph/shape_context.h"

namespace runnel {

/// For the inputs data, segment_ids and num_segments.
void unsorted_segment_rule(ShapeContext& c);

/// One more than the last of `ids`, which are those of `input`. Throws unless they are sorted and not negative.
int64_t count_sorted_segments(std::span<const int64_t> ids, const Tensor& input);

/// How often each number from `first` up to but not including `last` comes among `ids`, which are sorted.
std::vector<int64_t> count_ids(std::span<const int64_t> ids, int64_t first, int64_t last);

/// What a segment's sum is divided by.
enum class Divisor : uint8_t { one, count, root_of_count };

/// Divides a row of `sums`, from `first` on, for each of `counts`. They are float32 or float64.
void divide_rows(Tensor& sums, int64_t first, std::span<const int64_t> counts, Divisor divisor);

/// Has `total(first, last, part)` set `part` to the totals of a range of `count` items. Where the items are much more
/// work than `totals` are to combine, several ranges run side by side. They depend on the sizes alone.
void total_in_parts(Tensor& totals, ScalarOp combiner, int64_t count, int64_t item_cycles, ThreadPool& pool,
                    FunctionRef<void(int64_t, int64_t, Tensor&)> total);

}  // namespace runnel
