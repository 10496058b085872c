#pragma once

#include <array>
#include <cstdint>
#include <utility>
#include <vector>

#include "runnel/compute/window/blocks.h"

namespace runnel {

/// Cuts a convolution into blocks, and lays out each channel of a block as a plane of its own.
///
/// A channel of x has a plane for each *phase*, which holds the pixels that are a stride apart. The planes of x and of
/// y then lie over one grid, where a tap joins each point of y with the point of one phase that is a fixed distance
/// away. All planes have the same strides, with room for what the taps reach beyond a block.
class Planes {
 public:
  using Block = WindowBlocks::Block;
  enum class Array : uint8_t { x, y };
  struct Tap {
    int64_t phase;
    int64_t distance;  // From a point of the block's own planes to that of the surrounding ones.
  };

  Planes(const Conv& conv, int64_t lanes, int64_t wanted_blocks);

  const WindowBlocks& blocks() const { return blocks_; }
  /// In the filter's order.
  std::vector<Tap> taps() const;
  int64_t phases() const { return axes_[1].stride * axes_[2].stride * axes_[3].stride; }
  /// An array's planes are in order of phase and then of channel.
  int64_t plane_count(Array array) const { return array == Array::x ? phases() * x_channels_ : y_channels_; }
  int64_t plane_size() const { return plane_size_; }
  const PixelIndex& strides() const { return strides_; }
  /// From the first point of a block to just after its last.
  int64_t span(const Block& block) const;

  /// A block with all that its taps reach: in y for the input's gradient, and otherwise in x.
  Block surroundings(const Block& block) const;

  /// These move what lies within the array. Reading leaves zeros for the rest.
  void read(Array array, const Block& box, const void* images, void* planes) const;
  void write(Array array, const Block& box, const void* planes, void* images) const;
  /// The offsets in the array of the rows of pixels that `write` fills, and their length.
  std::pair<std::vector<int64_t>, int64_t> lines(Array array, const Block& box) const;

 private:
  PixelIndex image_sizes(Array array) const;
  PixelIndex steps(Array array) const;
  int64_t channels(Array array) const { return array == Array::x ? x_channels_ : y_channels_; }
  void for_each_phase(Array array, const Block& box,
                      FunctionRef<void(const Shape&, const Strided& in_images, const Strided& in_planes)> body) const;

  DType dtype_;
  bool is_backward_;
  int64_t x_channels_;
  int64_t y_channels_;
  std::array<WindowAxis, 4> axes_;
  WindowBlocks blocks_;
  PixelIndex nearest_{};  // The least shift of a tap from y to x, and how much more the greatest is.
  PixelIndex spread_{};
  PixelIndex strides_{};
  int64_t plane_size_ = 0;
};

}  // namespace runnel
