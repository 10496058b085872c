#include "runnel/variables/variable.h"

#include <vector>

#include "runnel/graph/function_builder.h"
#include "runnel/graph/resources.h"
#include "runnel/graph/scope.h"

namespace runnel {
namespace {

// Marking the node spares the graph a list of its variables.
constexpr const char* initializer_mark = "_is_initializer";

}  // namespace

AnyVariable::AnyVariable(const AnyOperand& initial_value, std::string_view name)
    : name_(name), contents_{initial_value.dtype(), initial_value.shape()} {
  if (FunctionBuilder::tracing(initial_value.environment())) {
    throw InvalidArgument("variable '{}' would be made anew by each call of a traced function. Make it outside.", name);
  }
  const Scope home = initial_value.scope();
  const NameScope name_scope(home, name);
  const NoControlDependencies unordered(home);
  Attrs attrs{{"dtype", dtype()}, {"shape", shape()}, {"debug_name", name_}};
  if (initial_value.is_eager()) attrs.set("shared_name", std::string(anonymous_name));
  handle_ = apply_op(home, "VarHandleOp", {}, std::move(attrs)).outputs[0].as<Resource>();
  initializer_ = update("AssignVariableOp", initial_value, {{initializer_mark, true}});
}

AnyOperand AnyVariable::read() const { return apply_op("ReadVariableOp", {handle_}, {{"dtype", dtype()}}).outputs[0]; }

Operation AnyVariable::assign(const Literal& value) const {
  return update("AssignVariableOp", value, {{"validate_shape", shape().is_known()}});
}

Operation AnyVariable::assign_add(const Literal& value) const { return update("AssignAddVariableOp", value); }

Operation AnyVariable::assign_sub(const Literal& value) const { return update("AssignSubVariableOp", value); }

Operation AnyVariable::update(std::string_view op, const Literal& value, Attrs attrs) const {
  const AnyOperand operand = [&] {
    const HoldExactName hold(scope());
    return detail::to_operand(value, dtype(), &handle_.environment());
  }();
  return apply_op(op, {handle_, operand}, std::move(attrs)).operation;
}

Operation initialize_variables(Graph& graph) {
  std::vector<NodeRef> initializers;
  for (int id = 0; id < graph.node_count(); ++id) {
    if (const Node& node = graph.node(id); node.attrs.find(initializer_mark))
      initializers.emplace_back(Operation(node));
  }
  const ControlDependencies after(graph, initializers);
  return apply_op(graph, "NoOp").operation;
}

}  // namespace runnel
