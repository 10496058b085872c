#pragma once

#include <initializer_list>
#include <string_view>
#include <utility>

#include "runnel/graph/call.h"

namespace runnel {

/// The first output of an op that is applied by name.
inline AnyOperand applied(std::string_view op, std::initializer_list<AnyOperand> inputs, Attrs attrs = {}) {
  return apply_op(op, inputs, std::move(attrs)).outputs[0];
}

}  // namespace runnel
