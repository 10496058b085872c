#include "support/function_testing.h"

#include "runnel/graph/sources.h"

namespace runnel {
namespace {

class BuiltFunction : public FunctionSource {
 public:
  explicit BuiltFunction(std::shared_ptr<const Function> function) : function_(std::move(function)) {}
  std::shared_ptr<const Function> instantiate(const Attrs& /*attrs*/) const override { return function_; }

 private:
  std::shared_ptr<const Function> function_;
};

}  // namespace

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
  graph.add_function(name, std::make_shared<BuiltFunction>(std::move(function)));
  return {name};
}

}  // namespace runnel
