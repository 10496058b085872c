#pragma once

// Rows of different lengths, given as the place where each starts and then the place where the last ends.

#include <cstdint>
#include <span>

#include "runnel/tensor/tensor.h"

namespace runnel {

/// Throws `InvalidArgument` unless the splits rise from 0 to `value_count`.
void check_row_splits(std::span<const int64_t> splits, int64_t value_count);

int64_t longest_row(std::span<const int64_t> splits);

/// The indices and the shape of the sparse matrix that has these rows, each starting in column 0.
Tensor sparse_indices_of(std::span<const int64_t> splits);
Tensor sparse_shape_of(std::span<const int64_t> splits);

}  // namespace runnel
