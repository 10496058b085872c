#pragma once

// Pooling of one row of windows, vectorized over channels and compiled for each instruction set.

#include <cstdint>
#include <span>

#include "runnel/compute/primitive.h"

namespace runnel {

template <class T>
struct PoolRow {
  /// The offsets in `x` and `dx` of the input rows that the windows cover. There is at least one.
  std::span<const int64_t> input_rows;
  WindowAxis width;
  int64_t channels = 0;
  const T* x = nullptr;
  T* dx = nullptr;
  T* y = nullptr;  // This and `dy` point to the row itself.
  const T* dy = nullptr;
  T lowest = 0;  // Where a maximum starts.
  bool gate_by_input = false;
  /// Gradients are added to `dx`. Otherwise no two windows share a pixel, and they overwrite it.
  bool accumulate = false;
};

template <class T>
using PoolKernel = void (*)(const PoolRow<T>& row);

/// For the instruction set that is in force. `T` is float or double, or for maxima int64_t or uint64_t.
template <class T>
PoolKernel<T> pool_kernel(Pool::Pass pass);

}  // namespace runnel
