#include "runnel/ops/containers/padding.h"

#include <algorithm>

#include "runnel/ops/array/moving.h"

namespace runnel {
namespace {

void grow_to_hold(const Tensor& part, const BatchPadding& padding, Dims& sizes) {
  if (part.dtype() != padding.value.dtype() || part.rank() != padding.shape.rank()) {
    throw InvalidArgument("a component is {}{}, which cannot be padded to {}{}", part.dtype(), part.shape(),
                          padding.value.dtype(), padding.shape);
  }
  for (int axis = 0; axis < part.rank(); ++axis) {
    if (part.shape()[axis] <= sizes[axis]) continue;
    if (padding.shape[axis] != unknown) {
      throw DataLoss("a component is {}, which is larger than its padded shape {}", part.shape(), padding.shape);
    }
    sizes[axis] = part.shape()[axis];
  }
}

/// Copies `part` into the corner of `row`, whose shape is `sizes`, in the longest runs that both hold contiguously.
void copy_to_corner(const Tensor& part, const Dims& sizes, const Dims& strides, std::byte* row) {
  int outer_rank = part.rank();
  int64_t run = 1;
  for (bool is_whole = true; is_whole && outer_rank > 0;) {
    --outer_rank;
    run *= part.shape()[outer_rank];
    is_whole = part.shape()[outer_rank] == sizes[outer_rank];
  }
  const size_t width = size_of(part.dtype());
  for (int64_t first = 0; first < part.size(); first += run) {
    int64_t offset = 0;
    int64_t rest = first / run;
    for (int axis = outer_rank - 1; axis >= 0; rest /= part.shape()[axis--]) {
      offset += rest % part.shape()[axis] * strides[axis];
    }
    copy_elements(part.dtype(), part.bytes().data() + first * width, row + offset * width, run);
  }
}

}  // namespace

Tensor padded_stack(int64_t count, FunctionRef<const Tensor&(int64_t)> part, const BatchPadding& padding,
                    ThreadPool& pool) {
  Dims sizes = padding.shape.dims();
  for (int64_t& size : sizes) size = std::max<int64_t>(size, 0);
  int64_t given = 0;
  for (int64_t i = 0; i < count; ++i) {
    grow_to_hold(part(i), padding, sizes);
    given += part(i).size();
  }
  Tensor batch(padding.value.dtype(), concatenate({count}, sizes));
  if (batch.size() == 0) return batch;
  if (given < batch.size()) fill_with(batch, padding.value, pool);
  const Dims strides = dense_strides(sizes);
  const size_t row_bytes = batch.byte_size() / count;
  std::byte* rows = batch.bytes().data();
  pool.for_ranges(count, batch.size() / count, [&](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) copy_to_corner(part(i), sizes, strides, rows + i * row_bytes);
  });
  return batch;
}

}  // namespace runnel
