#pragma once

#include "runnel/graph/operand.h"

namespace runnel {

/// Null unless the elements are known now.
inline const Tensor* known_value(const AnyOperand& operand) {
  if (operand.is_eager()) return &operand.tensor();
  const ValueInfo& info = operand.endpoint().info();
  return info.value.valid() && !info.value_is_partial ? &info.value : nullptr;
}

}  // namespace runnel
