#pragma once

#include "runnel/graph/call.h"

namespace runnel {

/// Applies an op by its name. Numbers, lists and tensors among the inputs become constants of their own C++ type.
inline Results op(Scope scope, std::string_view name, std::initializer_list<Literal> inputs, Attrs attrs = {}) {
  std::vector<AnyOperand> operands;
  for (const Literal& input : inputs)
    operands.push_back(detail::to_operand(input, DType::invalid, &scope.environment()));
  return apply_op(scope, name, operands, std::move(attrs));
}

}  // namespace runnel
