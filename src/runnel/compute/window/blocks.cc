#include "runnel/compute/window/blocks.h"

#include <algorithm>
#include <cstring>

namespace runnel {
namespace {

/// Copies `size` bytes of a row of `row_bytes`, starting at `first`, with zeros for those that lie outside it.
void copy_padded_row(const std::byte* row, int64_t row_bytes, int64_t first, int64_t size, std::byte* to) {
  const int64_t begin = std::clamp<int64_t>(-first, 0, size);
  const int64_t end = std::clamp(row_bytes - first, begin, size);
  if (begin > 0) std::memset(to, 0, begin);
  if (end > begin) std::memcpy(to + begin, row + (first + begin), end - begin);
  if (end < size) std::memset(to + end, 0, size - end);
}

}  // namespace

PixelIndex pixel_strides(const PixelIndex& sizes, int64_t channels) {
  return {sizes[1] * sizes[2] * sizes[3] * channels, sizes[2] * sizes[3] * channels, sizes[3] * channels, channels};
}

std::vector<int64_t> box_offsets(const PixelIndex& sizes, const PixelIndex& strides) {
  std::vector<int64_t> offsets(sizes[0] * sizes[1] * sizes[2] * sizes[3]);
  if (offsets.empty()) return offsets;
  int64_t filled = 1;
  for (int axis = 3; axis >= 0; --axis) {
    for (int64_t i = filled; i < filled * sizes[axis]; ++i) offsets[i] = offsets[i - filled] + strides[axis];
    filled *= sizes[axis];
  }
  return offsets;
}

WindowBlocks::WindowBlocks(int64_t batch, const Window& window, int64_t channels, int64_t wanted)
    : axes_{WindowAxis{.input = batch, .output = batch}, window[0], window[1], window[2]} {
  // An outer axis is cut only if it is long enough to give blocks of nearly equal size.
  int64_t outer = 1;
  for (; cut_axis_ < 3; ++cut_axis_) {
    const int64_t indices = outer * axes_[cut_axis_].output;
    if (indices >= 3 * wanted || indices % wanted == 0) break;
    if (cut_axis_ == 2 && indices >= wanted) break;
    outer = indices;
  }
  cut_ = Partition(axes_[cut_axis_].output, 1, ceil_div(wanted, outer));
  count_ = outer * cut_.parts();

  const PixelIndex read = reach({batch, window[0].output, window[1].output, window[2].output});
  for (int axis = 1; axis < 4; ++axis) {
    padded_ |= axes_[axis].pad_before > 0 || read[axis] - axes_[axis].pad_before > axes_[axis].input;
  }
  image_strides_ = pixel_strides({batch, window[0].input, window[1].input, window[2].input}, channels);
  staged_strides_ = padded_ ? pixel_strides(reach(largest()), channels) : image_strides_;
}

WindowBlocks::Block WindowBlocks::operator[](int64_t index) const {
  Block block{.first = {}, .sizes = {1, 1, 1, 1}};
  for (int axis = 3; axis > cut_axis_; --axis) block.sizes[axis] = axes_[axis].output;
  const Range part = cut_[index % cut_.parts()];
  block.first[cut_axis_] = part.begin;
  block.sizes[cut_axis_] = part.size();
  index /= cut_.parts();
  for (int axis = cut_axis_ - 1; axis >= 0; --axis) {
    block.first[axis] = index % axes_[axis].output;
    index /= axes_[axis].output;
  }
  return block;
}

PixelIndex WindowBlocks::patch_strides() const {
  PixelIndex strides;
  for (int axis = 0; axis < 4; ++axis) strides[axis] = staged_strides_[axis] * axes_[axis].stride;
  return strides;
}

PixelIndex WindowBlocks::tap_strides() const {
  PixelIndex strides;
  for (int axis = 0; axis < 4; ++axis) strides[axis] = staged_strides_[axis] * axes_[axis].dilation;
  return strides;
}

PixelIndex WindowBlocks::reach(const PixelIndex& outputs) const {
  PixelIndex sizes;
  for (int axis = 0; axis < 4; ++axis) {
    sizes[axis] = (outputs[axis] - 1) * axes_[axis].stride + (axes_[axis].size - 1) * axes_[axis].dilation + 1;
  }
  return sizes;
}

const void* WindowBlocks::stage(const Block& block, const void* images, int64_t element_bytes) const {
  const auto* bytes = static_cast<const std::byte*>(images);
  Block read{.sizes = reach(block.sizes)};
  for (int axis = 0; axis < 4; ++axis) {
    read.first[axis] = block.first[axis] * axes_[axis].stride - axes_[axis].pad_before;
  }
  if (!padded_) return bytes + read.offset(image_strides_) * element_bytes;

  std::byte* staged = workspace_bytes(Workspace::left, read.sizes[0] * staged_strides_[0] * element_bytes);
  const int64_t pixel_bytes = image_strides_[3] * element_bytes;
  for (int64_t image = 0; image < read.sizes[0]; ++image) {
    for (int64_t z = 0; z < read.sizes[1]; ++z) {
      for (int64_t y = 0; y < read.sizes[2]; ++y) {
        const Block row{.first = {read.first[0] + image, read.first[1] + z, read.first[2] + y, 0}};
        const bool is_inside =
            row.first[1] >= 0 && row.first[1] < axes_[1].input && row.first[2] >= 0 && row.first[2] < axes_[2].input;
        copy_padded_row(is_inside ? bytes + row.offset(image_strides_) * element_bytes : bytes,
                        is_inside ? axes_[3].input * pixel_bytes : 0, read.first[3] * pixel_bytes,
                        read.sizes[3] * pixel_bytes,
                        staged + Block{.first = {image, z, y, 0}}.offset(staged_strides_) * element_bytes);
      }
    }
  }
  return staged;
}

}  // namespace runnel
