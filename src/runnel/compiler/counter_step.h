#pragma once

#include "runnel/graph/registry.h"

namespace runnel {

/// What a `For` loop counts with. From the index, the limit and the step, it gives whether there is a pass for that
/// index, and the next index. No graph can name it.
const Op& counter_step_op();

}  // namespace runnel
