#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "runnel/compute/product/block.h"

namespace runnel {

/// One number each for the image, depth, height and width.
using PixelIndex = std::array<int64_t, 4>;

/// The strides of a dense array of pixels.
PixelIndex pixel_strides(const PixelIndex& sizes, int64_t channels);

/// The offset of each point of a box, in row-major order.
std::vector<int64_t> box_offsets(const PixelIndex& sizes, const PixelIndex& strides);

/// Cuts the output of a sliding window into boxes of consecutive pixels, and supplies the input that each one reads.
///
/// Where there is padding, that input is a copy with the zeros written out, in `Workspace::left`. Every patch is then
/// the same pattern from its own corner, which is what `LeftRows` describes. A window may have negative padding.
class WindowBlocks {
 public:
  struct Block {
    PixelIndex first;
    PixelIndex sizes;

    int64_t pixels() const { return sizes[0] * sizes[1] * sizes[2] * sizes[3]; }
    int64_t offset(const PixelIndex& strides) const {
      return first[0] * strides[0] + first[1] * strides[1] + first[2] * strides[2] + first[3] * strides[3];
    }
  };

  /// Makes about `wanted` blocks, out of an output that is not empty.
  WindowBlocks(int64_t batch, const Window& window, int64_t channels, int64_t wanted);

  int64_t count() const { return count_; }
  Block operator[](int64_t index) const;
  /// The pixels of any other block are the first few of a box of these sizes.
  PixelIndex largest() const { return (*this)[0].sizes; }

  /// Within what `input` gives: the distances between neighbouring patches, and between neighbouring taps of a patch.
  PixelIndex patch_strides() const;
  PixelIndex tap_strides() const;

  /// The corner of the block's first patch.
  template <class T>
  const T* input(const Block& block, const T* images) const {
    return static_cast<const T*>(stage(block, images, sizeof(T)));
  }

 private:
  const void* stage(const Block& block, const void* images, int64_t element_bytes) const;
  PixelIndex reach(const PixelIndex& outputs) const;

  std::array<WindowAxis, 4> axes_;
  int cut_axis_ = 0;  // A block has one index of the axes before this one, and all of those after it.
  Partition cut_;
  int64_t count_ = 0;
  bool padded_ = false;
  PixelIndex image_strides_;
  PixelIndex staged_strides_;
};

}  // namespace runnel
