#pragma once

// How the tiles of Winograd's method cover a convolution.

#include <array>
#include <cstdint>
#include <span>

#include "runnel/compute/window/winograd_kernels.h"

namespace runnel {

/// The distance between arrays of `size` floats that are used together. It is an odd number of cache lines, so that
/// they do not compete for the same sets.
inline int64_t staggered(int64_t size) {
  constexpr int64_t line = cache_line_bytes / sizeof(float);
  return (ceil_div(size, line) | 1) * line;
}

/// The tiles that cover the result of a correlation. The input's gradient is one, with the filter turned around.
///
/// Tiles are flat. The planes that a window spans along the depth are summed over, like further channels.
struct Tiling {
  static constexpr int64_t filter_side = 3;

  /// Where the first result of a tile is.
  struct Place {
    int64_t image;
    int64_t z;
    int64_t y;
    int64_t x;
  };

  Tiling(const Conv& conv, int64_t tile);

  Place place(int64_t index) const;

  /// Calls `body(number within the range, place)`.
  template <class Body>
  void for_each_tile(Range tiles, const Body& body) const {
    Place at = place(tiles.begin);
    for (int64_t i = 0; i < tiles.size(); ++i) {
      body(i, at);
      at.x += transforms.tile;
      if (at.x >= width.output) at = {at.image, at.z, at.y + transforms.tile, left};
      if (at.y >= height.output) at = {at.image, at.z + 1, top, left};
      if (at.z >= depth.output) at = {at.image + 1, 0, top, left};
    }
  }

  Patch source_patch(const Place& at, int64_t plane) const {
    const int64_t z = at.z + plane - depth.pad_before;
    Patch found = patch(at.image * depth.input + z, at.y - height.pad_before, at.x - width.pad_before, height.input,
                        width.input, sources);
    if (z < 0 || z >= depth.input) found.rows = {};
    return found;
  }

  Patch result_patch(const Place& at) const {
    return patch(at.image * depth.output + at.z, at.y, at.x, height.output, width.output, results);
  }

  /// Writes each point as a matrix with a row of `source_row()` for each tile.
  void transform_sources(const float* images, Range tiles, float* to, int64_t point_stride) const;

  int64_t points() const { return transforms.points(); }
  int64_t padded(int64_t channels) const { return (channels + products.lanes - 1) & -products.lanes; }
  /// The terms of each sum. In a row of transformed sources, those of each plane are padded to whole vectors.
  int64_t terms() const { return depth.size * sources; }
  int64_t source_row() const { return depth.size * padded(sources); }
  int64_t transformed_filter_size() const { return points() * terms() * padded(results); }
  double cycles() const {
    return static_cast<double>(points()) * product_cycles(count, results, terms(), products.lanes);
  }

  const ProductKernels<float>& products;
  const WinogradKernels& transforms;
  bool is_reversed;
  WindowAxis depth;
  WindowAxis height;
  WindowAxis width;
  int64_t sources;
  int64_t results;
  int64_t down;
  int64_t across;
  int64_t count;
  int64_t top;  // This and `left` are where the first tile starts: 0 or -1.
  int64_t left;

 private:
  static Patch patch(int64_t plane, int64_t y, int64_t x, int64_t rows, int64_t columns, int64_t channels) {
    const int64_t corner = ((plane * rows + y) * columns + x) * channels;
    return {corner, columns * channels, channels, {-y, rows - y}, {-x, columns - x}};
  }
};

/// Which tiles of a block need each point.
///
/// Along each axis, the first point counts only towards a tile's first result, and the last only towards its last. A
/// tile that hangs over the edge of the image does without them, which saves a sixth of the products at 14 x 14.
class PointUsers {
 public:
  /// The offsets of their rows in two matrices.
  struct Rows {
    std::span<const int64_t> sources;
    std::span<const int64_t> results;
  };

  /// Takes `Workspace::right`. The rows of the results are `result_row` apart.
  PointUsers(const Tiling& tiling, Range tiles, int64_t result_row);

  /// Null if all tiles need it.
  const Rows* of(int64_t point) const {
    if (tiles_ == 0) return nullptr;
    const auto side = [&](int64_t at) { return at == 0 ? first : at == side_ - 1 ? last : middle; };
    const Rows& rows = rows_[side(point % side_)][side(point / side_)];
    return std::ssize(rows.sources) < tiles_ ? &rows : nullptr;
  }

 private:
  enum Side : uint8_t { first, middle, last, sides };

  int64_t side_;
  int64_t tiles_ = 0;  // Zero if the tiles fit the image.
  std::array<std::array<Rows, sides>, sides> rows_;
};

}  // namespace runnel
