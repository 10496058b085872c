#pragma once

#include <cstddef>

#include "runnel/compute/step.h"

namespace runnel {

enum class NextReader : uint8_t { host, device };

/// A copy on the host, into or out of a device's staging memory, which starts on a cache line.
Step prepare_staging(size_t bytes, NextReader reader);

}  // namespace runnel
