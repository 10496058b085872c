#include "runnel/ops/ragged/row_splits.h"

#include <algorithm>
#include <numeric>

#include "runnel/ops/array/moving.h"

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

std::vector<int64_t> even_splits(int64_t rows, int64_t length) {
  checked_byte_size(DType::int64, {rows});
  multiply_sizes(rows, length);
  std::vector<int64_t> splits(rows + 1);
  for (int64_t row = 0; row <= rows; ++row) splits[row] = row * length;
  return splits;
}

std::vector<int64_t> row_ids_of(std::span<const int64_t> splits) {
  std::vector<int64_t> ids(splits.back());
  for (int64_t row = 0; row + 1 < std::ssize(splits); ++row) {
    std::fill(ids.begin() + splits[row], ids.begin() + splits[row + 1], row);
  }
  return ids;
}

Dims splits_of_row_ids(std::span<const int64_t> ids, int64_t rows) {
  if (!std::ranges::is_sorted(ids) || (!ids.empty() && (ids[0] < 0 || ids.back() >= rows))) {
    throw InvalidArgument("row ids must be sorted and in [0, {}), but they are {}", rows,
                          Tensor::wrap(ids, {std::ssize(ids)}));
  }
  checked_byte_size(DType::int64, {rows});
  Dims splits(rows + 1, 0);
  for (int64_t* const ends = splits.data() + 1; const int64_t& id : ids) ends[id] = &id - ids.data() + 1;
  std::partial_sum(splits.begin(), splits.end(), splits.begin(), std::ranges::max);
  return splits;
}

Dims splits_from_zero(std::span<const int64_t> splits) {
  Dims own = splits;
  for (int64_t& split : own) split -= splits.front();
  return own;
}

Tensor first_indices(const Dims& sizes, int64_t count) {
  Tensor indices(DType::int64, {count, std::ssize(sizes)});
  int64_t* next = indices.values<int64_t>().data();
  Dims index(sizes.size(), 0);
  for (int64_t i = 0; i < count; ++i) {
    for (const int64_t place : index) *next++ = place;
    for (size_t axis = sizes.size(); axis-- > 0 && ++index[axis] == sizes[axis];) index[axis] = 0;
  }
  return indices;
}

Tensor indices_within_rows(const Tensor& row_indices, std::span<const int64_t> splits) {
  const int64_t rank = row_indices.shape()[1];
  Tensor indices(DType::int64, {splits.back(), rank + 1});
  const int64_t* row_index = row_indices.values<int64_t>().data();
  int64_t* next = indices.values<int64_t>().data();
  for (size_t row = 1; row < splits.size(); ++row, row_index += rank) {
    for (int64_t column = 0, length = splits[row] - splits[row - 1]; column < length; ++column) {
      for (int64_t axis = 0; axis < rank; ++axis) *next++ = row_index[axis];
      *next++ = column;
    }
  }
  return indices;
}

Tensor sparse_indices_of(std::span<const int64_t> splits) {
  const int64_t rows = std::ssize(splits) - 1;
  return indices_within_rows(first_indices({rows}, rows), splits);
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
