#pragma once

// How a `Map`'s shape is cut into blocks that fit the first-level cache.

#include <cstdint>
#include <vector>

#include "runnel/compute/primitive.h"

namespace runnel::map {

struct Block {
  Dims start;     // Its first index along each axis up to the split one, or nothing for the first block.
  int64_t steps;  // Its size along the split axis.
  int64_t count;  // Its elements.

  int64_t offset(const Dims& strides) const {
    int64_t sum = 0;
    for (size_t axis = 0; axis < start.size(); ++axis) sum += start[axis] * strides[axis];
    return sum;
  }
};

/// Axes that every input walks as one are merged. A block then has one index along each axis before the *split* axis, a
/// range along that one, and all of those after it, so that it is a dense piece of an output.
///
/// Under a reduction a block is a matrix, with reduced axes along one side and kept ones along the other. A *tile* is
/// all the blocks that feed the same totals, and they are numbered consecutively.
class Tiling {
 public:
  /// The shape must not be empty.
  Tiling(const Map& map, int64_t max_block_size);

  int64_t block_count() const { return block_count_; }
  int64_t block_size() const { return steps_ * inner_size_; }
  Block block(int64_t number) const { return number == 0 ? Block{{}, steps_, block_size()} : later_block(number); }

  const Dims& sizes() const { return sizes_; }
  int split_axis() const { return split_axis_; }
  const Dims& input_strides(int input) const { return input_strides_[input]; }
  const Dims& output_strides() const { return output_strides_; }

  /// Whether an array with these strides has one element for each block, a dense run, or the same ones for all blocks.
  bool is_uniform(const Dims& strides) const;
  bool is_dense(const Dims& strides) const;
  bool is_steady(const Dims& strides) const;

  int64_t blocks_per_tile() const { return blocks_per_tile_; }
  bool reduces_rows() const { return reduced_.back(); }
  /// The width of the matrix that a block of `count` elements is.
  int64_t columns(int64_t count) const { return std::min(count, last_run_size_); }
  /// Where the totals lie in the reduced output.
  Dims total_strides() const;

 private:
  Block later_block(int64_t number) const;
  void collapse(const Map& map, bool reduced_first);
  void append_axis(const Map& map, int axis);
  /// The first axis of the run of reduced, or of kept, axes that `axis` ends.
  int run_start(int axis) const;
  int first_block_axis() const;
  int64_t size_from(int axis) const;
  bool has_long_scattered_rows() const;
  void split(int64_t max_block_size);
  int64_t blocks_along(int axis) const { return axis == split_axis_ ? blocks_along_split_ : sizes_[axis]; }
  int64_t block_size_along(int axis) const { return axis == split_axis_ ? steps_ : sizes_[axis]; }
  int rank() const { return static_cast<int>(sizes_.size()); }

  Dims sizes_;
  SmallVector<bool, 8> reduced_;
  std::vector<Dims> input_strides_;
  Dims output_strides_;
  int split_axis_ = 0;
  int64_t steps_ = 1;
  int64_t inner_size_ = 1;
  int64_t last_run_size_ = 1;
  int64_t blocks_along_split_ = 1;
  int64_t block_count_ = 1;
  int64_t blocks_per_tile_ = 1;
  SmallVector<int, 8> loop_axes_;  // Those that have more than one block, fastest first.
};

}  // namespace runnel::map
