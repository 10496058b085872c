#pragma once

// Rows of different lengths, given as the place where each starts and then the place where the last ends.

#include <cstdint>
#include <span>

#include "runnel/graph/shape_context.h"

namespace runnel {

/// Throws `InvalidArgument` unless the splits rise from 0 to `value_count`.
void check_row_splits(std::span<const int64_t> splits, int64_t value_count);

int64_t longest_row(std::span<const int64_t> splits);

/// The indices and the shape of the sparse matrix that has these rows, each starting in column 0.
Tensor sparse_indices_of(std::span<const int64_t> splits);
Tensor sparse_shape_of(std::span<const int64_t> splits);

/// For the rule of an op whose outputs are the indices, values and shape of such a matrix.
void set_sparse_matrix_shapes(ShapeContext& c);
/// While a graph is built, also gives a small matrix's indices and shape as values, since later shapes depend on them.
void set_sparse_matrix_layout(ShapeContext& c, std::span<const int64_t> splits);
inline constexpr int64_t max_inferred_entries = 256;

}  // namespace runnel
