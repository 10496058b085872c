#pragma once

#include "runnel/compute/step.h"

namespace runnel {

/// Whether each channel is convolved by itself into one output channel.
inline bool is_depthwise(const Conv& conv) {
  return conv.groups > 1 && conv.groups == conv.input_channels && conv.groups == conv.output_channels;
}

/// Any pass of such a convolution in float or double, with vectors along the channels. No array may be empty.
template <class T>
Step prepare_depthwise_conv(const Conv& conv);

}  // namespace runnel
