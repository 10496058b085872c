#include "runnel/compute/window/planes.h"

#include <algorithm>
#include <cstring>

#include "runnel/compute/strided_copy.h"

namespace runnel {
namespace {

int64_t divide_down(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }

int64_t displacement(const WindowAxis& axis, int64_t tap) { return tap * axis.dilation - axis.pad_before; }
int64_t shift(const WindowAxis& axis, int64_t tap) { return divide_down(displacement(axis, tap), axis.stride); }

/// The points of the grid that have results, as windows of one pixel.
Window grid_of(const Conv& conv) {
  Window grid;
  std::ranges::transform(conv.window, grid.begin(), [&](const WindowAxis& axis) {
    const int64_t points = conv.pass == Conv::Pass::input_gradient ? ceil_div(axis.input, axis.stride) : axis.output;
    return WindowAxis{.input = points, .output = points};
  });
  return grid;
}

}  // namespace

Planes::Planes(const Conv& conv, int64_t lanes, int64_t wanted_blocks)
    : dtype_(conv.dtype),
      is_backward_(conv.pass == Conv::Pass::input_gradient),
      x_channels_(conv.input_channels),
      y_channels_(conv.output_channels),
      axes_{WindowAxis{.input = conv.batch, .output = conv.batch}, conv.window[0], conv.window[1], conv.window[2]},
      blocks_(conv.batch, grid_of(conv), 1, wanted_blocks) {
  for (int i = 0; i < 4; ++i) {
    nearest_[i] = shift(axes_[i], 0);
    spread_[i] = shift(axes_[i], axes_[i].size - 1) - nearest_[i];
  }
  const PixelIndex sizes = surroundings(blocks_[0]).sizes;
  strides_ = pixel_strides(sizes, 1);
  // A vector may start at any point. With an odd number of them, the planes fall into different sets of the cache.
  plane_size_ = ((ceil_div(sizes[0] * strides_[0], lanes) + 1) | 1) * lanes;
}

std::vector<Planes::Tap> Planes::taps() const {
  std::vector<Tap> taps{Tap{}};
  for (int i = 1; i < 4; ++i) {
    const WindowAxis& axis = axes_[i];
    for (const Tap& outer : std::exchange(taps, {})) {
      for (int64_t tap = 0; tap < axis.size; ++tap) {
        const int64_t ahead = shift(axis, tap) - nearest_[i];
        taps.push_back({.phase = (outer.phase - shift(axis, tap)) * axis.stride + displacement(axis, tap),
                        .distance = outer.distance + (is_backward_ ? spread_[i] - ahead : ahead) * strides_[i]});
      }
    }
  }
  return taps;
}

int64_t Planes::span(const Block& block) const {
  int64_t span = 1;
  for (int i = 0; i < 4; ++i) span += (block.sizes[i] - 1) * strides_[i];
  return span;
}

Planes::Block Planes::surroundings(const Block& block) const {
  Block box = block;
  for (int i = 0; i < 4; ++i) {
    box.first[i] += is_backward_ ? -nearest_[i] - spread_[i] : nearest_[i];
    box.sizes[i] += spread_[i];
  }
  return box;
}

void Planes::read(Array array, const Block& box, const void* images, void* planes) const {
  std::memset(planes, 0, plane_count(array) * plane_size_ * size_of(dtype_));
  for_each_phase(array, box, [&](const Shape& shape, const Strided& in_images, const Strided& in_planes) {
    StridedCopy(dtype_, shape, in_images, in_planes)(images, planes, ThreadPool::serial());
  });
}

void Planes::write(Array array, const Block& box, const void* planes, void* images) const {
  for_each_phase(array, box, [&](const Shape& shape, const Strided& in_images, const Strided& in_planes) {
    // A copy takes its order from the destination, whose channels are last.
    const auto channels_last = [](Dims dims) {
      std::rotate(dims.begin(), dims.begin() + 1, dims.end());
      return dims;
    };
    StridedCopy(dtype_, channels_last(shape.dims()), {in_planes.offset, channels_last(in_planes.strides)},
                {in_images.offset, channels_last(in_images.strides)})(planes, images, ThreadPool::serial());
  });
}

std::pair<std::vector<int64_t>, int64_t> Planes::lines(Array array, const Block& box) const {
  const PixelIndex sizes = image_sizes(array);
  const PixelIndex step = steps(array);
  Block pixels{};
  for (int i = 0; i < 4; ++i) {
    pixels.first[i] = box.first[i] * step[i];
    pixels.sizes[i] = std::min(box.sizes[i] * step[i], sizes[i] - pixels.first[i]);
  }
  const PixelIndex strides = pixel_strides(sizes, channels(array));
  const int64_t length = std::exchange(pixels.sizes[3], 1) * channels(array);
  std::vector<int64_t> offsets = box_offsets(pixels.sizes, strides);
  for (int64_t& offset : offsets) offset += pixels.offset(strides);
  return {std::move(offsets), length};
}

PixelIndex Planes::image_sizes(Array array) const {
  PixelIndex sizes;
  std::ranges::transform(axes_, sizes.begin(), array == Array::x ? &WindowAxis::input : &WindowAxis::output);
  return sizes;
}

PixelIndex Planes::steps(Array array) const {
  if (array == Array::y) return {1, 1, 1, 1};
  return {1, axes_[1].stride, axes_[2].stride, axes_[3].stride};
}

void Planes::for_each_phase(Array array, const Block& box,
                            FunctionRef<void(const Shape&, const Strided&, const Strided&)> body) const {
  const PixelIndex sizes = image_sizes(array);
  const PixelIndex step = steps(array);
  const PixelIndex dense = pixel_strides(sizes, channels(array));
  for (int64_t phase = 0; phase * channels(array) < plane_count(array); ++phase) {
    Dims shape(5, channels(array));
    Strided in_images{.strides = Dims(5, 1)};
    Strided in_planes{.offset = phase * channels(array) * plane_size_, .strides = Dims(5, plane_size_)};
    for (int64_t i = 3, rest = phase; i >= 0; rest /= step[i--]) {
      const int64_t pixel = rest % step[i];
      const int64_t begin = std::max<int64_t>(box.first[i], 0);
      const int64_t end = std::min(box.first[i] + box.sizes[i], divide_down(sizes[i] - 1 - pixel, step[i]) + 1);
      shape[i + 1] = std::max<int64_t>(end - begin, 0);
      in_images.offset += (begin * step[i] + pixel) * dense[i];
      in_images.strides[i + 1] = step[i] * dense[i];
      in_planes.offset += (begin - box.first[i]) * strides_[i];
      in_planes.strides[i + 1] = strides_[i];
    }
    body(shape, in_images, in_planes);
  }
}

}  // namespace runnel
