#include "runnel/compute/strided_copy.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "runnel/base/memory.h"
#include "runnel/base/string_writing.h"
#include "runnel/compute/interleaving.h"
#include "runnel/compute/step.h"
#include "runnel/tensor/dispatch.h"
#include "runnel/tensor/tensor.h"

namespace runnel {
namespace {

using Axis = StridedCopy::Axis;
using Tile = StridedCopy::Tile;
using TileLoop = StridedCopy::TileLoop;

// Every CPU that Runnel supports has vectors this wide. Copies wait on memory, so wider ones would gain little.
constexpr int64_t vector_bytes = 16;
// A contiguous run up to this long is one cell, which is cheaper to move inline than through a call of memcpy.
constexpr int64_t max_cell_bytes = 128;
constexpr int64_t tile_bytes = 16384;
constexpr int64_t transposed_run_bytes = 128;
constexpr int64_t bytes_per_cycle = 8;
constexpr int64_t tile_cycles = 40;

/// Calls `move(from, to)` for each cell.
template <class Move>
void for_each_cell(const std::byte* from, std::byte* to, Tile tile, Move move) {
  constexpr int64_t short_loop = 8;
  if (tile.columns.size < std::min(short_loop, tile.rows.size)) std::swap(tile.rows, tile.columns);
  for (int64_t row = 0; row < tile.rows.size; ++row) {
    const std::byte* source = from + row * tile.rows.from;
    std::byte* target = to + row * tile.rows.to;
#pragma GCC unroll 4
    for (int64_t column = 0; column < tile.columns.size; ++column) {
      move(source + column * tile.columns.from, target + column * tile.columns.to);
    }
  }
}

template <size_t Width>
void copy_cells(const std::byte* from, std::byte* to, Tile tile) {
  for_each_cell(from, to, tile, [](const std::byte* source, std::byte* target) { std::memcpy(target, source, Width); });
}

/// For cells wider than `Piece`, and unless they are `Long`, at most twice as wide. The last piece overlaps the one
/// before it.
template <int64_t Piece, bool Long = false>
void copy_cells_in_pieces(const std::byte* from, std::byte* to, Tile tile) {
  const int64_t last = tile.width - Piece;
  for_each_cell(from, to, tile, [last](const std::byte* source, std::byte* target) {
    std::memcpy(target, source, Piece);
    if constexpr (Long) {
      for (int64_t at = Piece; at < last; at += Piece) std::memcpy(target + at, source + at, Piece);
    }
    std::memcpy(target + last, source + last, Piece);
  });
}

template <class T>
void copy_owners(const std::byte* from, std::byte* to, Tile tile) {
  for_each_cell(from, to, tile, [](const std::byte* source, std::byte* target) {
    const T& value = *reinterpret_cast<const T*>(source);
    T& place = *reinterpret_cast<T*>(target);
    if constexpr (std::is_same_v<T, std::string>) {
      if (value.size() <= short_string_bytes && source != target)
        return assign_short_text(place, value.data(), value.size());
    }
    place = value;
  });
}

/// Going by a few along its diagonal.
bool has_short_strings(const std::byte* from, Tile tile) {
  constexpr int64_t samples = 8;
  size_t bytes = 0;
  for (int64_t i = 0; i < samples; ++i) {
    const int64_t offset =
        i * tile.rows.size / samples * tile.rows.from + i * tile.columns.size / samples * tile.columns.from;
    bytes += reinterpret_cast<const std::string*>(from + offset)->size();
  }
  return bytes <= samples * short_string_bytes;
}

void copy_runs(const std::byte* from, std::byte* to, Tile tile) {
  for (int64_t row = 0; row < tile.rows.size; ++row) {
    std::memcpy(to + row * tile.rows.to, from + row * tile.rows.from, tile.columns.size * tile.width);
  }
}

/// Each row is one element, repeated over at least a vector.
template <int64_t Width>
void fill_runs(const std::byte* from, std::byte* to, Tile tile) {
  constexpr int64_t long_run_bytes = 256;
  const int64_t bytes = tile.columns.size * Width;
  for (int64_t row = 0; row < tile.rows.size; ++row) {
    const std::byte* source = from + row * tile.rows.from;
    std::byte* target = to + row * tile.rows.to;
    if (bytes >= long_run_bytes && std::equal(source + 1, source + Width, source)) {
      std::memset(target, static_cast<int>(*source), bytes);
      continue;
    }
    std::array<std::byte, vector_bytes> pattern;
#pragma GCC unroll 16
    for (int64_t at = 0; at < vector_bytes; at += Width) std::memcpy(&pattern[at], source, Width);
#pragma GCC unroll 4
    for (int64_t at = 0; at < bytes - vector_bytes; at += vector_bytes) {
      std::memcpy(target + at, pattern.data(), vector_bytes);
    }
    std::memcpy(target + bytes - vector_bytes, pattern.data(), vector_bytes);
  }
}

template <class Vector, size_t... Lane>
Vector reversed(Vector values, std::index_sequence<Lane...> /*lanes*/) {
  return __builtin_shufflevector(values, values, (sizeof...(Lane) - 1 - Lane)...);
}

/// Each row is a run of at least a vector, read backwards. The last vector overlaps the one before it.
template <class T>
void reverse_runs(const std::byte* from, std::byte* to, Tile tile) {
  using Vector [[gnu::vector_size(vector_bytes)]] = T;
  const int64_t last = tile.columns.size * tile.width - vector_bytes;
  for (int64_t row = 0; row < tile.rows.size; ++row) {
    const auto move = [end = from + row * tile.rows.from + sizeof(T), target = to + row * tile.rows.to](int64_t at) {
      Vector values;
      std::memcpy(&values, end - at - vector_bytes, vector_bytes);
      values = reversed(values, std::make_index_sequence<vector_bytes / sizeof(T)>());
      std::memcpy(target + at, &values, vector_bytes);
    };
#pragma GCC unroll 4
    for (int64_t at = 0; at < last; at += vector_bytes) move(at);
    move(last);
  }
}

template <class T>
void reverse_tile(const std::byte* from, std::byte* to, Tile tile) {
  (tile.columns.size * tile.width < vector_bytes ? copy_cells<sizeof(T)> : reverse_runs<T>)(from, to, tile);
}

/// Interleaves the lanes of `a` and `b`, from lane `First` on.
template <size_t First, class Vector, size_t... Lane>
Vector interleave(Vector a, Vector b, std::index_sequence<Lane...> /*lanes*/) {
  return __builtin_shufflevector(a, b, (First + Lane / 2 + Lane % 2 * sizeof...(Lane))...);
}

/// Transposes a square whose side is one vector. Each round of interleaving moves one bit of the row number into the
/// lane number.
template <class T>
void transpose_square(const std::byte* from, int64_t from_stride, std::byte* to, int64_t to_stride) {
  using Vector [[gnu::vector_size(vector_bytes)]] = T;
  constexpr size_t side = vector_bytes / sizeof(T);
  constexpr auto lanes = std::make_index_sequence<side>();
  constexpr int rounds = std::countr_zero(side);
  struct Line {
    Vector values;
  };
  std::array<Line, side> lines;
#pragma GCC unroll 16
  for (int64_t i = 0; i < int64_t{side}; ++i) std::memcpy(&lines[i], from + i * from_stride, vector_bytes);
#pragma GCC unroll 4
  for (int round = 0; round < rounds; ++round) {
    const std::array<Line, side> before = lines;
#pragma GCC unroll 8
    for (size_t i = 0; i < side / 2; ++i) {
      lines[2 * i].values = interleave<0>(before[i].values, before[i + side / 2].values, lanes);
      lines[2 * i + 1].values = interleave<side / 2>(before[i].values, before[i + side / 2].values, lanes);
    }
  }
#pragma GCC unroll 16
  for (int64_t i = 0; i < int64_t{side}; ++i) std::memcpy(to + i * to_stride, &lines[i], vector_bytes);
}

/// The source is contiguous down the rows, and the destination along the columns. Squares at the edges overlap their
/// neighbours.
template <class T>
void transpose_tile(const std::byte* from, std::byte* to, Tile tile) {
  constexpr int64_t width = sizeof(T);
  constexpr int64_t side = vector_bytes / width;
  if (tile.rows.size < side || tile.columns.size < side) {
    copy_cells<width>(from, to, tile);
    return;
  }
  // Lines a large power of two apart evict each other from the cache before all of each has been read.
  constexpr int64_t conflicting_stride = 2048;
  alignas(cache_line_bytes) std::array<std::byte, tile_bytes> staged;
  if (tile.columns.from % conflicting_stride == 0) {
    const int64_t run = tile.rows.size * width;
    copy_cells_in_pieces<vector_bytes, true>(from, staged.data(),
                                             {.columns = {tile.columns.size, tile.columns.from, run}, .width = run});
    from = staged.data();
    tile.columns.from = run;
  }
  for (int64_t next_row = 0; next_row < tile.rows.size; next_row += side) {
    const int64_t row = std::min(next_row, tile.rows.size - side);
    for (int64_t next_column = 0; next_column < tile.columns.size; next_column += side) {
      const int64_t column = std::min(next_column, tile.columns.size - side);
      transpose_square<T>(from + row * width + column * tile.columns.from, tile.columns.from,
                          to + row * tile.rows.to + column * width, tile.rows.to);
    }
  }
}

TileLoop plain_loop(const Tile& plane, bool transposes) {
  // By the base-2 logarithm of the width.
  static constexpr std::array cells{copy_cells<1>, copy_cells<2>, copy_cells<4>, copy_cells<8>, copy_cells<16>};
  static constexpr std::array fills{fill_runs<1>, fill_runs<2>, fill_runs<4>, fill_runs<8>, fill_runs<16>};
  static constexpr std::array transposers{transpose_tile<uint8_t>, transpose_tile<uint16_t>, transpose_tile<uint32_t>,
                                          transpose_tile<uint64_t>, copy_cells<16>};
  static constexpr std::array reversers{copy_cells<1>, reverse_tile<uint16_t>, reverse_tile<uint32_t>,
                                        reverse_tile<uint64_t>, copy_cells<16>};
  static constexpr std::array pieces{copy_cells<1>, copy_cells_in_pieces<2>, copy_cells_in_pieces<4>,
                                     copy_cells_in_pieces<8>, copy_cells_in_pieces<16>};

  const bool writes_runs = plane.columns.to == plane.width;
  if (writes_runs && plane.columns.from == plane.width) return copy_runs;
  const int log_width = std::countr_zero(std::bit_floor<uint64_t>(std::min(plane.width, vector_bytes)));
  if (plane.width > 2 * vector_bytes) return copy_cells_in_pieces<vector_bytes, true>;
  if (plane.width != int64_t{1} << log_width) return pieces[log_width];
  const bool has_squares = transposes && std::min(plane.rows.size, plane.columns.size) * plane.width >= vector_bytes;
  if (const TileLoop shuffles = has_squares ? nullptr : interleaving_loop(plane)) return shuffles;
  if (transposes) return transposers[log_width];
  if (writes_runs && plane.columns.from == -plane.width) return reversers[log_width];
  const bool repeats = writes_runs && plane.columns.from == 0 && plane.columns.size * plane.width >= vector_bytes;
  return repeats ? fills[log_width] : cells[log_width];
}

/// Drops axes of size 1, and joins each pair of neighbours that both layouts step through as one.
SmallVector<Axis, 5> collapse(const Shape& shape, const Dims& from, const Dims& to, int64_t width) {
  SmallVector<Axis, 5> axes;
  for (int i = 0; i < shape.rank(); ++i) {
    if (shape[i] == 1) continue;
    Axis axis{shape[i], from[i] * width, to[i] * width};
    if (!axes.empty() && axes.back().from == axis.from * axis.size && axes.back().to == axis.to * axis.size) {
      axis.size *= axes.back().size;
      axes.pop_back();
    }
    axes.push_back(axis);
  }
  return axes;
}

}  // namespace

StridedCopy::StridedCopy(DType dtype, const Shape& shape, const Strided& from, const Strided& to) {
  if (checked_byte_size(dtype, shape) == 0) return;
  plane_.width = static_cast<int64_t>(size_of(dtype));
  from_offset_ = from.offset * plane_.width;
  to_offset_ = to.offset * plane_.width;
  outer_ = collapse(shape, from.strides, to.strides, plane_.width);
  plane_.columns = take_innermost();
  if (is_plain(dtype)) {
    choose_plain_loop();
  } else {
    plane_.rows = take_innermost();
    dispatch<Owners>(dtype, [&]<class T>() { loop_ = copy_owners<T>; });
    choose_tile_size(false);
  }
}

StridedCopy::Axis StridedCopy::take_innermost() {
  if (outer_.empty()) return {};
  const Axis axis = outer_.back();
  outer_.pop_back();
  return axis;
}

void StridedCopy::choose_plain_loop() {
  auto& [rows, columns, width] = plane_;
  if (columns.from == width && columns.to == width && columns.size * width <= max_cell_bytes) {
    width *= columns.size;
    columns = take_innermost();
  }
  // Pairing the axis that reads runs with the one that writes them uses all of each cache line on both sides.
  Axis* const reads_runs = std::ranges::find(outer_, width, &Axis::from);
  const bool transposes = reads_runs != outer_.end() && columns.to == width && std::abs(columns.from) > width;
  if (transposes) std::rotate(reads_runs, reads_runs + 1, outer_.end());
  rows = take_innermost();
  lengthen_rows();
  const bool moves_squares = transposes && layers_.empty();
  loop_ = plain_loop(plane_, moves_squares);
  choose_tile_size(moves_squares);
}

/// A plane of a few cells costs less than the call that copies it, so a long axis from further out becomes its rows.
void StridedCopy::lengthen_rows() {
  constexpr int64_t few_cells = 48;
  constexpr int64_t long_axis = 16;
  const auto& [rows, columns, width] = plane_;
  int64_t cells = rows.size * columns.size;
  size_t axis = outer_.size();
  while (axis > 0 && outer_[axis - 1].size < long_axis) cells *= outer_[--axis].size;
  if (axis == 0 || rows.size * columns.size > few_cells || rows.size >= long_axis ||
      cells * width * long_axis > tile_bytes)
    return;
  while (outer_.size() >= axis) layers_.insert(0, std::exchange(plane_.rows, take_innermost()));
}

void StridedCopy::choose_tile_size(bool transposes) {
  const auto& [rows, columns, width] = plane_;
  int64_t cells = tile_bytes / width;
  for (const Axis& axis : layers_) cells /= axis.size;
  tile_rows_ = rows.size;
  tile_columns_ = columns.size;
  tile_count_ = 1;
  if (rows.size * columns.size > cells) {
    const int64_t least_rows = transposes ? std::min(rows.size, ceil_div(transposed_run_bytes, width)) : 1;
    tile_columns_ = std::min(columns.size, cells / least_rows);
    tile_rows_ = std::min(rows.size, cells / tile_columns_);
    tile_count_ = ceil_div(rows.size, tile_rows_) * ceil_div(columns.size, tile_columns_);
  }
  for (const Axis& axis : outer_) tile_count_ *= axis.size;
  for (const Axis& axis : layers_) tile_count_ *= axis.size;
}

void StridedCopy::operator()(const void* from, void* to, ThreadPool& pool) const {
  if (tile_count_ == 0) return;
  const std::byte* source = static_cast<const std::byte*>(from) + from_offset_;
  std::byte* target = static_cast<std::byte*>(to) + to_offset_;
  if (tile_count_ == 1) {
    loop_(source, target, plane_);
    return;
  }
  // The caller makes and destroys the strings, and copying a short one costs less than moving it between cores.
  if (loop_ == copy_owners<std::string> && has_short_strings(source, plane_)) {
    return copy_tiles(source, target, 0, tile_count_);
  }
  const int64_t cells = tile_rows_ * tile_columns_;
  const bool moves_cells = plane_.columns.from != 0 && plane_.columns.from != plane_.width;
  const int64_t cycles = std::max(ceil_div(cells * plane_.width, bytes_per_cycle), moves_cells ? cells : 0);
  pool.for_ranges(tile_count_, cycles + tile_cycles,
                  [&](int64_t first, int64_t last) { copy_tiles(source, target, first, last); });
}

void StridedCopy::copy_tiles(const std::byte* from, std::byte* to, int64_t first, int64_t last) const {
  const auto& [rows, columns, width] = plane_;
  SmallVector<Axis, 7> loops(outer_);
  loops.push_back({ceil_div(rows.size, tile_rows_), rows.from * tile_rows_, rows.to * tile_rows_});
  loops.push_back({ceil_div(columns.size, tile_columns_), columns.from * tile_columns_, columns.to * tile_columns_});
  for (const Axis& axis : layers_) loops.push_back(axis);
  const int64_t innermost = std::ssize(loops) - 1;

  SmallVector<int64_t, 7> position(loops.size());
  int64_t source = 0;
  int64_t target = 0;
  const auto move_to = [&](int64_t axis, int64_t index) {
    source += (index - position[axis]) * loops[axis].from;
    target += (index - position[axis]) * loops[axis].to;
    position[axis] = index;
  };
  for (int64_t axis = innermost, rest = first; rest > 0; rest /= loops[axis--].size) {
    move_to(axis, rest % loops[axis].size);
  }

  Tile tile = plane_;
  for (int64_t done = first; done < last; ++done) {
    tile.rows.size = std::min(tile_rows_, rows.size - position[outer_.size()] * tile_rows_);
    tile.columns.size = std::min(tile_columns_, columns.size - position[outer_.size() + 1] * tile_columns_);
    loop_(from + source, to + target, tile);
    int64_t axis = innermost;
    for (; axis > 0 && position[axis] + 1 == loops[axis].size; --axis) move_to(axis, 0);
    move_to(axis, position[axis] + 1);
  }
}

PaddedCopy::PaddedCopy(const ZeroPad& pad) {
  const int rank = pad.input.rank();
  Dims region = pad.input.dims();
  for (int axis = 0; axis < rank; ++axis) region[axis] += pad.before[axis] + pad.after[axis];
  checked_byte_size(pad.dtype, region);  // Before any stride can overflow.
  Strided place = dense_layout(region);
  const Strided one_element{.strides = Dims(rank)};
  const auto add_border = [&](int axis, int64_t size) {
    region[axis] = size;
    if (size > 0) parts_.emplace_back(pad.dtype, region, one_element, place);
    place.offset += size * place.strides[axis];
  };
  // Each axis in turn peels its two borders off the region, which ends as the interior.
  for (int axis = 0; axis < rank; ++axis) {
    add_border(axis, pad.before[axis]);
    const int64_t interior = place.offset;
    place.offset += pad.input[axis] * place.strides[axis];
    add_border(axis, pad.after[axis]);
    place.offset = interior;
    region[axis] = pad.input[axis];
  }
  parts_.emplace_back(pad.dtype, pad.input, dense_layout(pad.input), place);
}

void PaddedCopy::operator()(const void* from, const void* element, void* to, ThreadPool& pool) const {
  for (const StridedCopy& part : parts_) part(&part == &parts_.back() ? from : element, to, pool);
}

Step prepare(const Copy& copy, const StepOptions& /*options*/) {
  checked_byte_size(copy.dtype, copy.shape);  // Before any stride can overflow.
  return {.run = [loop = StridedCopy(copy.dtype, copy.shape, copy.from, dense_layout(copy.shape))](
                     const StepArgs& args) { loop(args.inputs[0], args.outputs[0], args.pool); }};
}

Step prepare(const ZeroPad& pad, const StepOptions& /*options*/) {
  return {.run = [loop = PaddedCopy(pad), zero = Tensor::zeros(pad.dtype, {})](const StepArgs& args) {
    loop(args.inputs[0], zero.data(), args.outputs[0], args.pool);
  }};
}

}  // namespace runnel
