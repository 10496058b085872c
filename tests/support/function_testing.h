#pragma once

#include <functional>
#include <string>
#include <vector>

#include "runnel/graph/graph.h"

namespace runnel {

struct FunctionOutputs {
  std::vector<AnyOperand> results;
  std::vector<Operation> control_results;
};

/// Adds a function to the graph's library. `build` is given its body and its arguments, whose shapes are unknown.
FunctionName define_function(Graph& graph, const std::string& name, const std::vector<DType>& types,
                             const std::function<FunctionOutputs(Graph&, const std::vector<AnyOperand>&)>& build);

}  // namespace runnel
