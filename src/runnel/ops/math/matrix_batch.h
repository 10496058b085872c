#pragma once

#include "runnel/tensor/shape.h"

namespace runnel {

/// The axes before the last two, for a stack of matrices whose rank is at least 2 or unknown.
inline Shape batch_of(const Shape& stack) { return stack.has_rank() ? stack.slice(0, stack.rank() - 2) : stack; }

}  // namespace runnel
