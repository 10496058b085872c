#pragma once

#include <memory>

#include "runnel/compute/device_link.h"

namespace runnel::cuda {

/// Whether RUNNEL_NCCL asks for NCCL, and its library is there. The first call loads it.
bool uses_nccl();

/// Only if `uses_nccl`.
std::unique_ptr<DeviceLink> open_nccl_link(int gpu_index);

}  // namespace runnel::cuda
