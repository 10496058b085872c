#pragma once

#include "runnel/graph/operand.h"

namespace runnel {

/// Zeros like `value`, or like the variable that it names.
AnyOperand zero_gradient(AnyOperand value);

}  // namespace runnel
