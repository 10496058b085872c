#pragma once

// Pooling of one row of windows, vectorized over channels and compiled for each instruction set.

#include <array>
#include <cstdint>
#include <span>

#include "runnel/compute/primitive.h"
#include "runnel/compute/product/partition.h"

namespace runnel {

/// Where the channels are few, a vector of the input holds the same tap of several windows, a stride apart.
struct WindowLanes {
  static constexpr int max_lanes = 16;

  WindowLanes(int64_t channels, int64_t stride);

  std::array<int32_t, max_lanes> of_output;  // The lane of the input for each one of the output.
  std::array<int32_t, max_lanes> of_input;   // The reverse, or -1 for a lane between two windows.
};

template <class T>
struct PoolRow {
  /// The offsets in `x` and `dx` of the input rows that the windows cover. There is at least one.
  std::span<const int64_t> input_rows;
  WindowAxis width;
  /// If given, the inputs that each window covers along the width.
  std::span<const Range> cells;
  const WindowLanes* lanes = nullptr;
  int64_t channels = 0;
  const T* x = nullptr;
  T* dx = nullptr;
  T* y = nullptr;  // This and `dy` point to the row itself.
  const T* dy = nullptr;
  const T* maxima = nullptr;  // The row of y, for a gradient that goes to all the ties.
  T tie_distance = 0;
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
