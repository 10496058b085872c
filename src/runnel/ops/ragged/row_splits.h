#pragma once

// Rows of different lengths, given as the place where each starts and then the place where the last ends.

#include <cstdint>
#include <span>
#include <vector>

#include "runnel/graph/shape_context.h"

namespace runnel {

/// Throws `InvalidArgument` unless the splits rise from 0 to `value_count`.
void check_row_splits(std::span<const int64_t> splits, int64_t value_count);

int64_t longest_row(std::span<const int64_t> splits);
/// Roughly, and at least one: for sharing rows between threads.
inline int64_t mean_row_length(std::span<const int64_t> splits) { return 1 + splits.back() / std::ssize(splits); }

/// For `rows` rows of one length.
std::vector<int64_t> even_splits(int64_t rows, int64_t length);
/// The row that each value is in.
std::vector<int64_t> row_ids_of(std::span<const int64_t> splits);
/// The splits that give each of `rows` rows the values that have its id. Throws unless the ids are sorted and in range.
Dims splits_of_row_ids(std::span<const int64_t> ids, int64_t rows);
/// The splits of some consecutive rows, as if those were all.
Dims splits_from_zero(std::span<const int64_t> splits);

/// A matrix of the first `count` indices, in row-major order, of an array of these sizes.
Tensor first_indices(const Dims& sizes, int64_t count);
/// From a matrix of the index of each row, that of each value: its row's, and then its place in the row.
Tensor indices_within_rows(const Tensor& row_indices, std::span<const int64_t> splits);

/// The indices and the shape of the sparse matrix that has these rows, each starting in column 0.
Tensor sparse_indices_of(std::span<const int64_t> splits);
Tensor sparse_shape_of(std::span<const int64_t> splits);

/// For the rule of an op whose outputs are the indices, values and shape of such a matrix.
void set_sparse_matrix_shapes(ShapeContext& c);
/// While a graph is built, also gives a small matrix's indices and shape as values, since later shapes depend on them.
void set_sparse_matrix_layout(ShapeContext& c, std::span<const int64_t> splits);
inline constexpr int64_t max_inferred_entries = 256;

}  // namespace runnel
