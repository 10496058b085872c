#pragma once

#include <cstdint>
#include <string>

#include "runnel/tensor/tensor.h"

namespace runnel {

/// A tensor as `tf.print` shows it, with `ends` entries at each end of each axis, or all if that is negative.
std::string summarize(const Tensor& tensor, int64_t ends);

}  // namespace runnel
