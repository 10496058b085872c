#pragma once

#include "runnel/graph/graph.h"

namespace runnel::data {

/// Tells a graph the shape of what came out of a table or queue. It cannot see into one that it captured from eager
/// code.
inline AnyOperand with_known_shape(AnyOperand operand, const Shape& shape) {
  if (!operand.is_eager()) operand.endpoint().node->graph->refine_shape(operand.endpoint(), shape);
  return operand;
}

}  // namespace runnel::data
