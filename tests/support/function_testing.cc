#include "support/function_testing.h"

#include "runnel/graph/function_builder.h"
#include "runnel/graph/sources.h"

namespace runnel {

FunctionName define_function(Graph& graph, const std::string& name, const std::vector<DType>& types,
                             const std::function<FunctionOutputs(Graph&, const std::vector<AnyOperand>&)>& build) {
  auto function = std::make_shared<Function>();
  function->name = name;
  std::vector<AnyOperand> arguments;
  for (const DType type : types) {
    arguments.push_back(placeholder(function->body, fmt::format("argument_{}", arguments.size()), type));
    function->arguments.push_back(arguments.back().endpoint().node);
  }
  const FunctionOutputs outputs = build(function->body, arguments);
  for (const AnyOperand& result : outputs.results) function->results.push_back(result.endpoint());
  for (const Operation operation : outputs.control_results) function->control_results.push_back(operation.node());
  add_to_library(graph, std::move(function));
  return {name};
}

}  // namespace runnel
