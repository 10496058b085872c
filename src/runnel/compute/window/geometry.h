#pragma once

#include <algorithm>
#include <cstdint>

#include "runnel/compute/primitive.h"
#include "runnel/compute/product/partition.h"

namespace runnel {

inline int64_t input_pixels(const Window& w) { return w[0].input * w[1].input * w[2].input; }
inline int64_t output_pixels(const Window& w) { return w[0].output * w[1].output * w[2].output; }
inline int64_t tap_count(const Window& w) { return w[0].size * w[1].size * w[2].size; }

/// The inputs that window number `output` covers, if it has no dilation.
inline Range covered(const WindowAxis& axis, int64_t output) {
  const int64_t first = output * axis.stride - axis.pad_before;
  return {std::max<int64_t>(first, 0), std::min(first + axis.size, axis.input)};
}

/// Whether the windows neither overlap nor leave gaps.
inline bool covers_each_input_once(const WindowAxis& axis) {
  return axis.output > 0 && (axis.output == 1 || axis.stride == axis.size) &&
         (axis.output - 1) * axis.stride + axis.size - axis.pad_before >= axis.input;
}

/// Whether the output may be the same memory as input 0.
inline bool may_overwrite_input(const Pool& pool) {
  return pool.pass == Pool::Pass::max_gradient && std::ranges::all_of(pool.window, covers_each_input_once);
}

inline int64_t filter_size(const Conv& conv) {
  return tap_count(conv.window) * (conv.input_channels / conv.groups) * conv.output_channels;
}

}  // namespace runnel
