#include "runnel/compute/window/winograd_tiling.h"

namespace runnel {
namespace {

WindowAxis correlated(const WindowAxis& axis, bool is_reversed) {
  if (!is_reversed) return axis;
  return {.input = axis.output, .output = axis.input, .size = axis.size, .pad_before = axis.size - 1 - axis.pad_before};
}

/// Where there is room, tiles hang over both edges, so that more of them do without a point.
int64_t first_tile(int64_t results, int64_t tile) { return round_up(results, tile) - results >= 2 ? -1 : 0; }

}  // namespace

Tiling::Tiling(const Conv& conv, int64_t tile)
    : products(product_kernels<float>()),
      transforms(winograd_kernels(tile)),
      is_reversed(conv.pass == Conv::Pass::input_gradient),
      depth(correlated(conv.window[0], is_reversed)),
      height(correlated(conv.window[1], is_reversed)),
      width(correlated(conv.window[2], is_reversed)),
      sources(is_reversed ? conv.output_channels : conv.input_channels),
      results(is_reversed ? conv.input_channels : conv.output_channels),
      down(ceil_div(height.output, tile)),
      across(ceil_div(width.output, tile)),
      count(conv.batch * depth.output * down * across),
      top(first_tile(height.output, tile)),
      left(first_tile(width.output, tile)) {}

Tiling::Place Tiling::place(int64_t index) const {
  const int64_t plane = index / across / down;
  return {plane / depth.output, plane % depth.output, index / across % down * transforms.tile + top,
          index % across * transforms.tile + left};
}

void Tiling::transform_sources(const float* images, Range tiles, float* to, int64_t point_stride) const {
  for_each_tile(tiles, [&](int64_t, const Place& at) {
    for (int64_t plane = 0; plane < depth.size; ++plane, to += padded(sources)) {
      transforms.input(images, source_patch(at, plane), sources, to, point_stride);
    }
  });
}

PointUsers::PointUsers(const Tiling& tiling, Range tiles, int64_t result_row) : side_(tiling.transforms.tile + 2) {
  const int64_t tile = tiling.transforms.tile;
  if (tiling.height.output % tile == 0 && tiling.width.output % tile == 0) return;
  tiles_ = tiles.size();
  const auto needs = [&](int side, int64_t start, int64_t results) {
    return side == middle || (side == first ? start >= 0 : start + tile <= results);
  };
  auto* table = workspace<int64_t>(Workspace::right, 2 * tiles_ * sides * sides);
  for (int row = first; row < sides; ++row) {
    for (int column = first; column < sides; ++column, table += 2 * tiles_) {
      size_t users = 0;
      tiling.for_each_tile(tiles, [&](int64_t i, const Tiling::Place& at) {
        table[users] = i * tiling.source_row();
        table[tiles_ + users] = i * result_row;
        users += needs(row, at.y, tiling.height.output) && needs(column, at.x, tiling.width.output);
      });
      rows_[row][column] = {{table, users}, {table + tiles_, users}};
    }
  }
}

}  // namespace runnel
