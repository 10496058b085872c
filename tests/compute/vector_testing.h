#pragma once

#include <hwy/detect_targets.h>

#include "runnel/compute/instruction_set.h"

namespace runnel {

/// Whether this CPU runs any but the scalar kernels. Some algorithms are chosen only if it does.
inline bool has_vectors() { return available_instruction_sets().front().highway_target != HWY_SCALAR; }

}  // namespace runnel
