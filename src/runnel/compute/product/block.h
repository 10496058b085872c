#pragma once

// What one task of a matrix product or a convolution does, and how the work is cut into tasks.

#include <algorithm>
#include <cstdint>

#include "runnel/compute/product/kernels.h"
#include "runnel/compute/product/partition.h"
#include "runnel/compute/step.h"

namespace runnel {

/// How many tasks to make of work that takes `cycles`: one, or a multiple of `threads`.
int64_t task_count(double cycles, int threads);

/// Into how many partial sums, of `vectors` each, to cut work that takes `cycles`, so that adding them up costs little.
/// It ignores the number of threads, which therefore never changes a result.
int64_t partial_sum_count(double cycles, int64_t vectors);

/// The cycles of a product on one core: a multiply-add of vectors in each, or the time to load the right side.
double product_cycles(int64_t rows, int64_t columns, int64_t depth, int64_t lanes);

/// Memory that belongs to the calling thread, and so stays in its cache from task to task.
enum class Workspace : uint8_t { left, right, sums };
std::byte* workspace_bytes(Workspace use, size_t bytes);

template <class T>
T* workspace(Workspace use, int64_t count) {
  return reinterpret_cast<T*>(workspace_bytes(use, count * sizeof(T)));
}

/// A step's output, with the arrays that its epilogue reads.
template <class T>
Target<T> output_target(const StepArgs& args, const Epilogue& epilogue, int64_t row_stride) {
  size_t next = 2;
  const auto input_if = [&](bool used) { return used ? static_cast<const T*>(args.inputs[next++]) : nullptr; };
  return {.data = static_cast<T*>(args.outputs[0]),
          .rows = {.stride = row_stride},
          .activation = epilogue.activation,
          .scale = input_if(epilogue.scale),
          .bias = input_if(epilogue.bias),
          .residual = input_if(epilogue.residual),
          .gate = input_if(epilogue.gate)};
}

/// The right side of a product. Packed, it is one panel after another, each with all its rows padded to whole vectors.
template <class T>
struct RightColumns {
  MatrixView<T> matrix;  // If packed, only `data` counts.
  bool packed = false;
  /// The rows of the whole product, which decide whether packing pays. A task's own would make rounding depend on the
  /// number of threads.
  int64_t uses = 0;
  /// If not null, all up to here may be read, so that rows which end within a vector need no padded copy.
  const T* end = nullptr;
};

/// Calls `body(first_column, columns, padded_columns)` for each panel in `columns`, which starts at a panel's edge.
template <class T, class Body>
void for_each_panel(const ProductKernels<T>& kernels, Range columns, const Body& body) {
  for (int64_t first = columns.begin; first < columns.end; first += kernels.panel_columns) {
    const int64_t count = std::min(kernels.panel_columns, columns.end - first);
    body(first, count, (count + kernels.lanes - 1) & -kernels.lanes);
  }
}

/// Computes `columns` of the first `rows` rows of a product. It leaves only `Workspace::left` alone.
template <class T>
void multiply_block(const ProductKernels<T>& kernels, const LeftRows<T>& left, const RightColumns<T>& right,
                    const Target<T>& target, int64_t rows, Range columns);

}  // namespace runnel
