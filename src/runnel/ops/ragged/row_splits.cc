#include "runnel/ops/ragged/row_splits.h"

#include <algorithm>

namespace runnel {

void check_row_splits(std::span<const int64_t> splits, int64_t value_count) {
  if (splits.empty() || splits.front() != 0 || splits.back() != value_count || !std::ranges::is_sorted(splits)) {
    throw InvalidArgument("the row splits must rise from 0 to {}, the number of values, but they are {}", value_count,
                          Tensor::wrap(splits, {std::ssize(splits)}));
  }
}

int64_t longest_row(std::span<const int64_t> splits) {
  int64_t longest = 0;
  for (size_t row = 1; row < splits.size(); ++row) longest = std::max(longest, splits[row] - splits[row - 1]);
  return longest;
}

Tensor sparse_indices_of(std::span<const int64_t> splits) {
  Tensor indices(DType::int64, {splits.back(), 2});
  int64_t* next = indices.values<int64_t>().data();
  for (int64_t row = 0; row + 1 < std::ssize(splits); ++row) {
    for (int64_t column = 0, length = splits[row + 1] - splits[row]; column < length; ++column) {
      *next++ = row;
      *next++ = column;
    }
  }
  return indices;
}

Tensor sparse_shape_of(std::span<const int64_t> splits) {
  return Tensor::from_indices(DType::int64, Dims{std::ssize(splits) - 1, longest_row(splits)}, {2});
}

void set_sparse_matrix_shapes(ShapeContext& c) {
  c.set_output(0, {unknown, 2});
  c.set_output(1, {unknown});
  c.set_output(2, {2});
}

void set_sparse_matrix_layout(ShapeContext& c, std::span<const int64_t> splits) {
  if (splits.back() > max_inferred_entries) return;
  c.set_value(0, sparse_indices_of(splits));
  c.set_output(1, {splits.back()});
  c.set_value(2, sparse_shape_of(splits));
}

}  // namespace runnel
