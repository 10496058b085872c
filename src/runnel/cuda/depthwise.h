#pragma once

#include <optional>

#include "runnel/cuda/kernel.h"

namespace runnel::cuda {

/// Nothing unless it is a float32 convolution with one filter for each channel, or the gradient of its input.
std::optional<Step> generate_depthwise(const Conv& conv, const Queue& queue);

}  // namespace runnel::cuda
