#pragma once

#include <memory>

#include "runnel/graph/graph.h"

namespace runnel {

/// A function that does what a `SymbolicGradient` node does.
struct SymbolicGradient {
  /// The functions of the node's library, and the new ones, which that library is spared.
  std::unique_ptr<Graph> library;
  FunctionName function;
};

SymbolicGradient expand_symbolic_gradient(const Node& node, const Graph& library);

}  // namespace runnel
