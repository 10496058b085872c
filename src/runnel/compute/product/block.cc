#include "runnel/compute/product/block.h"

#include <array>
#include <bit>

namespace runnel {
namespace {

// A slice of a panel this deep is at most 128 KB. It stays in L2 beside the next one and the rows that pass over it.
constexpr int64_t max_slice_depth = 512;
// Rows that are read in place lie far apart, and the hardware prefetches only so many streams.
constexpr int64_t max_strided_slice_depth = 32;

/// Calls `body(slice, first)` for slices of about `max_depth` of `left`, where `first` is the depth before the slice.
template <class T, class Body>
void for_each_slice(const LeftRows<T>& left, int64_t max_depth, const Body& body) {
  if (left.depth() <= max_depth) return body(left, 0);
  const Partition runs(std::ssize(left.runs), 1, ceil_div(left.depth(), max_depth));
  const Partition pieces(left.run_length, 16, ceil_div(left.run_length, max_depth));
  const int64_t run_parts = pieces.parts() > 1 ? std::ssize(left.runs) : runs.parts();
  LeftRows<T> slice = left;
  for (int64_t part = 0; part < run_parts; ++part) {
    const Range some = pieces.parts() > 1 ? Range{part, part + 1} : runs[part];
    slice.runs = left.runs.subspan(some.begin, some.size());
    for (int64_t piece = 0; piece < pieces.parts(); ++piece) {
      slice.data = left.data + pieces[piece].begin * left.step;
      slice.run_length = pieces[piece].size();
      body(slice, some.begin * left.run_length + pieces[piece].begin);
    }
  }
}

/// Only the last slice finishes the sums. The others leave them in the target.
template <class T>
Target<T> slice_target(const Target<T>& target, bool is_first, bool is_last) {
  Target<T> result = is_last ? target : Target<T>{.data = target.data, .rows = target.rows};
  result.accumulate = target.accumulate || !is_first;
  return result;
}

}  // namespace

int64_t task_count(double cycles, int threads) {
  // Handing a task over costs a few thousand cycles. More tasks than threads only even out delays, so they are longer.
  constexpr double min_task_cycles = 6'000;
  constexpr double spare_task_cycles = 100'000;
  constexpr double max_tasks_each = 8;
  if (threads == 1 || cycles < 2 * min_task_cycles) return 1;
  if (cycles < threads * min_task_cycles) return static_cast<int64_t>(cycles / min_task_cycles);
  return threads * static_cast<int64_t>(std::clamp(cycles / threads / spare_task_cycles, 1.0, max_tasks_each));
}

int64_t partial_sum_count(double cycles, int64_t vectors) {
  constexpr double min_part_cycles = 20'000;
  constexpr double part_cycles_per_vector = 400;
  constexpr double max_parts = 32;
  const double part_cycles = std::max(min_part_cycles, part_cycles_per_vector * static_cast<double>(vectors));
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::clamp(cycles / part_cycles, 1.0, max_parts))));
}

double product_cycles(int64_t rows, int64_t columns, int64_t depth, int64_t lanes) {
  constexpr double load_cycles = 2;
  constexpr double store_cycles = 4;
  const auto vectors = static_cast<double>(ceil_div(columns, lanes));
  return vectors * (static_cast<double>(depth) * std::max(static_cast<double>(rows), load_cycles) +
                    static_cast<double>(rows) * store_cycles);
}

std::byte* workspace_bytes(Workspace use, size_t bytes) {
  // Together these fill one huge page. Small pages would land unevenly on the sets of L2, and waste much of it.
  constexpr size_t uses = 3;
  constexpr size_t page_bytes = 2 << 20;
  constexpr size_t share_bytes = page_bytes / uses / cache_line_bytes * cache_line_bytes;
  thread_local ScratchBuffer page;
  thread_local std::array<ScratchBuffer, uses> overflow;
  const auto index = static_cast<size_t>(use);
  return bytes <= share_bytes ? page.reserve(page_bytes) + index * share_bytes : overflow[index].reserve(bytes);
}

template <class T>
void multiply_block(const ProductKernels<T>& kernels, const LeftRows<T>& left, const RightColumns<T>& right,
                    const Target<T>& target, int64_t rows, Range columns) {
  const int64_t depth = left.depth();
  const auto multiply_slice = [&](const LeftRows<T>& slice, int64_t first, int64_t column, int64_t count,
                                  const T* panel, int64_t panel_stride) {
    const int64_t packed_size = right.packed ? slice.depth() * panel_stride : 0;
    kernels.multiply({.left = slice,
                      .panel = panel,
                      .panel_stride = panel_stride,
                      .target = slice_target(target.at(0, column), first == 0, first + slice.depth() == depth),
                      .rows = rows,
                      .columns = count,
                      .upcoming = upcoming_elements(panel, packed_size, packed_size),
                      .prefetch_target = depth >= 32});
  };

  if (right.packed) {
    return for_each_panel(kernels, columns, [&](int64_t column, int64_t count, int64_t width) {
      for_each_slice(left, max_slice_depth, [&](const LeftRows<T>& slice, int64_t first) {
        multiply_slice(slice, first, column, count, right.matrix.data + column * depth + first * width, width);
      });
    });
  }

  const bool is_one_panel = right.matrix.row_stride <= kernels.panel_columns;
  const bool in_place = right.matrix.column_stride == 1 && (is_one_panel || right.uses <= 4 * tile_rows);
  const int64_t max_depth = in_place && !is_one_panel ? max_strided_slice_depth : max_slice_depth;
  for_each_slice(left, max_depth, [&](const LeftRows<T>& slice, int64_t first) {
    for_each_panel(kernels, columns, [&](int64_t column, int64_t count, int64_t width) {
      const MatrixView<T> part = right.matrix.at(first, column);
      if (in_place && count == width) return multiply_slice(slice, first, column, count, part.data, part.row_stride);
      T* panel = workspace<T>(Workspace::right, slice.depth() * width);
      kernels.pack(part, slice.depth(), count, panel, width);
      multiply_slice(slice, first, column, count, panel, width);
    });
  });
}

template void multiply_block(const ProductKernels<float>&, const LeftRows<float>&, const RightColumns<float>&,
                             const Target<float>&, int64_t, Range);
template void multiply_block(const ProductKernels<double>&, const LeftRows<double>&, const RightColumns<double>&,
                             const Target<double>&, int64_t, Range);

}  // namespace runnel
