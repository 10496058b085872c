#include "runnel/compute/product/block.h"

#include <array>
#include <bit>

namespace runnel {
namespace {

// A slice of a panel this deep is at most 128 KB. It stays in L2 beside the next one and the rows that pass over it.
constexpr int64_t max_slice_depth = 512;
// Rows that are read in place lie far apart, and the hardware prefetches only so many streams.
constexpr int64_t max_strided_slice_depth = 32;
// A shallower tile is over before its target could arrive, and its stores do not wait for that.
constexpr int64_t min_depth_to_prefetch = 16;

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

template <class T>
struct Block {
  const ProductKernels<T>& kernels;
  const LeftRows<T>& left;
  const RightColumns<T>& right;
  const Target<T>& target;
  int64_t rows;
  Range columns;

  /// A slice of the left side, with `first` of the depth before it, times `count` columns from `column` on.
  void multiply_slice(const LeftRows<T>& slice, int64_t first, int64_t column, int64_t count, MatrixView<T> panel,
                      Upcoming upcoming) const {
    // Only the last slice finishes the sums. The others leave them in the target.
    const bool is_last = first + slice.depth() == left.depth();
    PanelProduct<T> product{
        .left = slice,
        .panel = panel.data,
        .panel_stride = panel.row_stride,
        .target = is_last ? target.at(0, column) : Target<T>{.data = target.data + column, .rows = target.rows},
        .rows = rows,
        .columns = count,
        .upcoming = upcoming,
        .prefetch_target = slice.depth() >= min_depth_to_prefetch || target.residual || target.gate};
    product.target.accumulate = target.accumulate || first > 0;
    kernels.multiply(product);
  }

  void multiply_packed() const {
    for_each_panel(kernels, columns, [&](int64_t column, int64_t count, int64_t width) {
      for_each_slice(left, max_slice_depth, [&](const LeftRows<T>& slice, int64_t first) {
        const T* panel = right.matrix.data + column * left.depth() + first * width;
        const int64_t size = slice.depth() * width;
        multiply_slice(slice, first, column, count, {panel, width}, upcoming_elements(panel, size, size));
      });
    });
  }

  void multiply_unpacked() const {
    const bool is_one_panel = right.matrix.row_stride <= kernels.panel_columns;
    const bool in_place = right.matrix.column_stride == 1 && (is_one_panel || right.uses <= 4 * tile_rows);
    // With few rows, packing is a large part of the time, and shallower slices let more of it be fetched ahead.
    const int64_t copied_depth = right.uses > 32 * tile_rows ? max_slice_depth : max_slice_depth / 2;
    const int64_t max_depth = in_place && !is_one_panel ? max_strided_slice_depth : copied_depth;
    for_each_slice(left, max_depth, [&](const LeftRows<T>& given, int64_t first) {
      const LeftRows<T> slice = with_close_steps(given);
      for_each_panel(kernels, columns, [&](int64_t column, int64_t count, int64_t width) {
        MatrixView<T> panel = right.matrix.at(first, column);
        if (!in_place || (count < width && !may_read_past(panel, slice.depth(), width))) {
          T* copy = workspace<T>(Workspace::right, slice.depth() * width);
          kernels.pack(panel, slice.depth(), count, copy, width);
          panel = {copy, width};
        }
        const bool wraps = column + count == columns.end && first + slice.depth() < left.depth();
        const int64_t next_first = wraps ? first + slice.depth() : column + count < columns.end ? first : 0;
        multiply_slice(slice, first, column, count, panel,
                       part_of_right(next_first, wraps ? columns.begin : column + count, slice.depth()));
      });
    });
  }

  /// Whether to leave whatever follows each row in the spare lanes. A copy is aligned, which pays if many rows use it.
  bool may_read_past(MatrixView<T> panel, int64_t depth, int64_t width) const {
    return right.end && right.uses <= 4 * tile_rows && right.end - panel.data >= (depth - 1) * panel.row_stride + width;
  }

  /// `depth` rows of a panel of the unpacked right side, if they are laid out in a way that can be fetched ahead.
  Upcoming part_of_right(int64_t row, int64_t column, int64_t depth) const {
    const MatrixView<T>& matrix = right.matrix;
    const int64_t offset = row * matrix.row_stride + column * matrix.column_stride;
    if (matrix.column_stride == depth) return upcoming_elements(matrix.data, offset, depth * kernels.panel_columns);
    if (matrix.column_stride != 1) return {};
    Upcoming part = upcoming_elements(matrix.data, offset, std::min(kernels.panel_columns, matrix.row_stride));
    part.stride = matrix.row_stride * sizeof(T);
    return part;
  }

  /// Each step through a large transposed matrix misses the cache, so it is turned over if enough panels will use it.
  LeftRows<T> with_close_steps(const LeftRows<T>& slice) const {
    const bool is_transposed = !slice.rows.table && slice.rows.stride == 1 && slice.runs.size() == 1;
    if (!is_transposed || slice.step * sizeof(T) < 2048 || columns.size() < 2 * kernels.panel_columns) return slice;
    const int64_t stride = round_up(slice.run_length, kernels.lanes) + kernels.lanes;
    T* copy = workspace<T>(Workspace::sums, rows * stride);
    kernels.pack({slice.data + slice.runs[0], 1, slice.step}, rows, slice.run_length, copy, stride);
    return {.data = copy, .rows = {.stride = stride}, .run_length = slice.run_length};
  }
};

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
  const Block<T> block{kernels, left, right, target, rows, columns};
  right.packed ? block.multiply_packed() : block.multiply_unpacked();
}

template void multiply_block(const ProductKernels<float>&, const LeftRows<float>&, const RightColumns<float>&,
                             const Target<float>&, int64_t, Range);
template void multiply_block(const ProductKernels<double>&, const LeftRows<double>&, const RightColumns<double>&,
                             const Target<double>&, int64_t, Range);

}  // namespace runnel
