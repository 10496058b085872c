#pragma once

#include <optional>

#include "runnel/cuda/kernel.h"

namespace runnel::cuda {

/// A float32 3 x 3 convolution with stride 1, or its input's gradient, by Winograd's F(4, 3). Nothing if that does not
/// apply, or would take more than `microseconds_to_beat`.
std::optional<Step> generate_winograd(const Conv& conv, double microseconds_to_beat, const Queue& queue);

}  // namespace runnel::cuda
