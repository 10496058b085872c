// How a graph turns a call of the typed API into a node, under the thread's scope guards.

#include "runnel/graph/function_builder.h"
#include "runnel/graph/graph.h"
#include "runnel/graph/scope_settings.h"

namespace runnel {

Results add_guarded_node(Graph& graph, const Op& op, std::span<const AnyOperand> inputs, Attrs attrs,
                         std::span<const Node* const> after) {
  const ScopeSettings unguarded;
  const ScopeSettings* guarded = scope_settings(graph);
  const ScopeSettings& settings = guarded ? *guarded : unguarded;
  const bool is_named = settings.exact_name && !settings.exact_name->empty();

  NodeSpec spec{.name = is_named ? *settings.exact_name : graph.unique_name(settings.name_prefix + op.name()),
                .op = &op,
                .control_inputs = settings.control_inputs,
                .attrs = std::move(attrs),
                .device = settings.device};
  spec.inputs.reserve(inputs.size());
  for (const AnyOperand& input : inputs) {
    if (&input.environment() != &graph) {
      throw InvalidArgument("{}: its input {} is not in this graph", describe_node(spec.name, op), input);
    }
    spec.inputs.push_back(input.endpoint());
  }
  spec.control_inputs.insert(spec.control_inputs.end(), after.begin(), after.end());
  if (!settings.colocation_groups.empty()) spec.attrs.set("_class", settings.colocation_groups);
  // Left without a name, it would share its variable with every other such node.
  if (op.name() == "VarHandleOp" && spec.attrs.get_or<std::string>("shared_name", "").empty()) {
    spec.attrs.set("shared_name", spec.name);
  }
  settings.complete(spec);

  const Node& added = graph.add(std::move(spec));
  if (is_named) settings.exact_name->clear();
  Results results{.operation = Operation(added)};
  results.outputs.reserve(added.outputs.size());
  for (int i = 0; i < std::ssize(added.outputs); ++i) results.outputs.emplace_back(Endpoint{&added, i});
  return results;
}

Results Graph::apply(const Op& op, std::span<const AnyOperand> inputs, Attrs attrs) {
  if (FunctionBuilder* builder = FunctionBuilder::tracing(*this)) return builder->apply(op, inputs, std::move(attrs));
  return add_guarded_node(*this, op, inputs, std::move(attrs));
}

AnyOperand Graph::constant(Tensor value) {
  const DType dtype = value.dtype();
  if (!value.is_unique()) value = value.copy();  // The caller may go on to change its tensor.
  return apply(op_named("Const"), {}, {{"dtype", dtype}, {"value", std::move(value)}}).outputs[0];
}

}  // namespace runnel
