#pragma once

#include <cstdint>

#include "runnel/compute/primitive.h"

namespace runnel {

inline int64_t input_pixels(const Window& w) { return w[0].input * w[1].input * w[2].input; }
inline int64_t output_pixels(const Window& w) { return w[0].output * w[1].output * w[2].output; }
inline int64_t tap_count(const Window& w) { return w[0].size * w[1].size * w[2].size; }

inline int64_t filter_size(const Conv& conv) {
  return tap_count(conv.window) * (conv.input_channels / conv.groups) * conv.output_channels;
}

}  // namespace runnel
