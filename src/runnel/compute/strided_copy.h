#pragma once

// The one loop behind slicing, transposition, tiling, concatenation, padding and filling.

#include <cstddef>
#include <cstdint>
#include <vector>

#include "runnel/base/thread_pool.h"
#include "runnel/compute/primitive.h"

namespace runnel {

/// The layout of a whole row-major array.
inline Strided dense_layout(const Shape& shape) { return {.strides = dense_strides(shape)}; }

/// Copies each point of a shape from one layout to another, for elements of any type. No two points may share a place
/// in the destination, whose strings, resources or variants must have been constructed.
class StridedCopy {
 public:
  /// One loop. Its strides are in bytes.
  struct Axis {
    int64_t size = 1;
    int64_t from = 0;
    int64_t to = 0;
  };
  /// The two innermost loops, over cells of `width` bytes.
  struct Tile {
    Axis rows;
    Axis columns;
    int64_t width = 0;
  };
  using TileLoop = void (*)(const std::byte* from, std::byte* to, Tile tile);

  StridedCopy(DType dtype, const Shape& shape, const Strided& from, const Strided& to);

  void operator()(const void* from, void* to, ThreadPool& pool) const;

 private:
  void choose_plain_loop();
  void lengthen_rows();
  void choose_tile_size(bool transposes);
  Axis take_innermost();
  void copy_tiles(const std::byte* from, std::byte* to, int64_t first, int64_t last) const;

  int64_t from_offset_ = 0;
  int64_t to_offset_ = 0;
  SmallVector<Axis, 5> outer_;
  Tile plane_;                   // The two axes that tiles are cut from, whole.
  SmallVector<Axis, 3> layers_;  // Short axes, which are gone through for each tile.
  int64_t tile_rows_ = 1;
  int64_t tile_columns_ = 1;
  int64_t tile_count_ = 0;
  TileLoop loop_ = nullptr;
};

/// Surrounds a dense array with copies of one element.
class PaddedCopy {
 public:
  explicit PaddedCopy(const ZeroPad& pad);

  void operator()(const void* from, const void* element, void* to, ThreadPool& pool) const;

 private:
  std::vector<StridedCopy> parts_;  // The borders, and last the interior.
};

}  // namespace runnel
