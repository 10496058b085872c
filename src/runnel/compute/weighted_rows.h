#pragma once

#include <cstdint>
#include <span>

#include "runnel/compute/product/partition.h"

namespace runnel {

/// Sets some `parts` of `sums` to the weighted sum of as many consecutive `rows`, each as long as `sums`, as there are
/// `weights`.
void sum_weighted_rows(const float* rows, std::span<const float> weights, std::span<const Range> parts,
                       std::span<float> sums);
void sum_weighted_rows(const uint8_t* rows, std::span<const float> weights, std::span<const Range> parts,
                       std::span<float> sums);

/// Rows of a sparse matrix: row `i` has the entries from `splits[i]` up to but not including `splits[i + 1]`.
template <class T>
struct SparseRows {
  std::span<const int64_t> splits;
  const int32_t* columns;
  const T* weights;
};

/// Sets `product` to those rows times `table`. Both are dense, and have `width` columns.
void sum_weighted_rows(const SparseRows<float>& rows, const float* table, int64_t width, float* product);
void sum_weighted_rows(const SparseRows<double>& rows, const double* table, int64_t width, double* product);

}  // namespace runnel
