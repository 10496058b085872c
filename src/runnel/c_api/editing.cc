// Changing finished operations. A plan copies what it needs of a node, so only later plans see the change.

#include <algorithm>

#include "runnel/c_api/handles.h"
#include "runnel/graph/bound_op.h"
#include "runnel/graph/inference.h"

namespace runnel {
namespace {

/// A graph hands out its nodes as const, since no C++ caller may change one. Clients of the C API may.
Node& editable(const Node& node) { return const_cast<Node&>(node); }

std::vector<ValueInfo> inferred_outputs(const Node& node) {
  const ValueInfo next_iteration;  // As when the node was added, nothing is known of an input that closes a loop.
  std::vector<const ValueInfo*> inputs;
  inputs.reserve(node.inputs.size());
  for (const Endpoint input : node.inputs) inputs.push_back(input.node->id < node.id ? &input.info() : &next_iteration);
  return infer_outputs(*node.op, node.attrs, inputs, *node.graph);
}

/// What was known of the outputs of `changed`, and of all that follows from them, may no longer hold.
void infer_again_from(const Node& changed) {
  std::set<const Node*> stale{&changed};
  const auto is_stale = [&](const Endpoint& input) { return stale.contains(input.node); };
  for (const Node* node : nodes_of(*changed.graph)) {
    if (node != &changed && std::ranges::none_of(node->inputs, is_stale)) continue;
    stale.insert(node);
    try {
      editable(*node).outputs = inferred_outputs(*node);
    } catch (const Error&) {
      // A later change may mend the node. If none does, it fails when it runs.
      editable(*node).outputs = unknown_values(expand_args(node->op->signature.outputs, node->attrs));
    }
  }
}

/// Consumers have been checked against the outputs that there are, so a change can only add more.
void check_outputs_stay(const Node& node, const Attrs& attrs) {
  const std::vector<ArgType> types = expand_args(node.op->signature.outputs, attrs);
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (i < types.size() && types[i].dtype == node.outputs[i].dtype) continue;
    throw InvalidArgument("output {} must stay {}. For another type, make a new operation.", i, node.outputs[i].dtype);
  }
}

void set_attr(const Node& node, const std::string& name, AttrValue value) try {
  Attrs attrs = node.attrs;
  attrs.set(name, std::move(value));
  attrs = resolve_attrs(node.op->signature, types_of(node.inputs), std::move(attrs));
  check_outputs_stay(node, attrs);
  editable(node).attrs = std::move(attrs);
  // Names that start with an underscore are notes, which no op reads.
  if (!name.starts_with('_')) infer_again_from(node);
} catch (...) {
  rethrow_with_context(describe_node(node.name, *node.op));
}

}  // namespace
}  // namespace runnel

using namespace runnel;

void TF_SetAttr(TF_Graph* graph, TF_Operation* operation, const char* name, TF_Buffer* value, TF_Status* status) {
  with_status(status, [&] {
    set_attr(checked_node(graph_of(graph), operation), text_at(name, "the attribute's name"),
             parse_attr_value(bytes_of(not_null(value, "the value"))));
  });
}

void TF_SetHandleShapeAndType(TF_Graph* graph, TF_Output output, const void* message, size_t length,
                              TF_Status* status) {
  with_status(status, [&] {
    const Endpoint handle = checked_endpoint(graph_of(graph), output);
    editable(*handle.node).outputs[handle.index].contents = parse_handle_data(bytes_of(message, length));
  });
}
