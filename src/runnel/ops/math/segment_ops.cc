// Reductions over the rows that share a segment id.

#include <algorithm>

#include "runnel/api/core.h"
#include "runnel/api/math.h"
#include "runnel/graph/gradient_context.h"
#include "runnel/graph/operators.h"
#include "runnel/ops/array/moving.h"
#include "runnel/ops/math/segments.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {
namespace {

/// Adds the rows whose ids are from `first` up to but not including `last`.
template <class T>
void add_segments(const T* data, const Dims& ids, int64_t width, int64_t first, int64_t last, T* sums) {
  for (const int64_t id : ids) {
    if (id >= first && id < last) add_row(data, sums + id * width, width);
    data += width;
  }
}

// Rows with a negative id are dropped.
void unsorted_segment_sum_kernel(KernelContext& c) {
  const Tensor& data = c.input(0);
  Tensor& sums = c.output(0);
  const int64_t count = sums.shape()[0];
  fill_with(sums, Tensor::zeros(sums.dtype(), {}), c.pool());
  if (data.size() == 0) return;
  const Dims ids = c.input(1).as_indices();
  if (const int64_t highest = std::ranges::max(ids); highest >= count) {
    throw InvalidArgument("segment id {} is out of range, since num_segments is {}", highest, count);
  }
  const int64_t width = data.size() / std::ssize(ids);
  // Each thread owns some segments and reads all the ids, which pays only for much work in long rows.
  const int64_t shares = width >= 16 && data.size() >= 1 << 16 ? c.pool().threads() : 1;
  c.pool().run(shares, [&](int64_t share) {
    dispatch<Numbers>(unquantized(data.dtype()), [&]<class T>() {
      add_segments(data.values<T>().data(), ids, width, count * share / shares, count * (share + 1) / shares,
                   sums.values<T>().data());
    });
  });
}

// Dropped rows read from a row of zeros, which is put before the others.
void unsorted_segment_sum_gradient(GradientContext& g) {
  const AnyOperand first_axis = one_hot(0, rank(g.output()), 1, 0);
  const AnyOperand padded = pad(g.upstream(), pack({first_axis, zeros_like(first_axis)}, {.axis = 1}));
  g.set(0, gather(padded, math::maximum(cast<int64_t>(g.input(1)) + 1, 0), 0));
}

}  // namespace

void unsorted_segment_rule(ShapeContext& c) {
  const Shape& data = c.shape(0);
  const Shape& ids = c.shape(1);
  c.with_rank(2, 0, "num_segments");
  const std::optional<int64_t> count = c.index(2);
  if (count.value_or(0) < 0) throw InvalidArgument("num_segments {} must not be negative", count.value_or(0));
  if (!data.has_rank() || !ids.has_rank()) return;
  if (ids.rank() > data.rank() || !ids.compatible_with(data.slice(0, ids.rank()))) {
    throw InvalidArgument("the shape {} of the data must start with the shape {} of the segment ids", data, ids);
  }
  c.set_output(0, concatenate({count.value_or(unknown)}, data.slice(ids.rank(), data.rank())));
}

OpTable segment_ops() {
  return {{.name = "UnsortedSegmentSum",
           .shape = unsorted_segment_rule,
           .kernel = plain_kernel(unsorted_segment_sum_kernel),
           .gradient = unsorted_segment_sum_gradient}};
}

}  // namespace runnel
