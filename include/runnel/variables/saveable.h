#pragma once

#include <functional>
#include <string>
#include <vector>

#include "runnel/graph/operand.h"

namespace runnel {

/// State that a checkpoint holds: a variable, a table, an iterator. Both functions apply ops, so they act at once in
/// eager code and add nodes to a graph.
struct Saveable {
  std::string name;
  /// Gives the tensors to write.
  std::function<std::vector<AnyOperand>()> save;
  /// Takes them back.
  std::function<Operation(const std::vector<AnyOperand>&)> restore;
  /// For each tensor, what follows `name` in its key: a table has "-keys" and "-values".
  std::vector<std::string> suffixes = {""};
  /// If the tensor is a part of a larger one with this name, which part, as `SaveV2` spells it.
  std::string slice;
  /// The shape that a single tensor must have to be restored.
  Shape shape = Shape::unknown_rank();
  /// Whether the other parts are on other ranks, which must then all save together.
  bool is_shard = false;
};

}  // namespace runnel
