#include <algorithm>

#include "runnel/formats/graph_def.h"
#include "runnel/functions/composing.h"
#include "runnel/runtime/model_tensors.h"
#include "runnel/train/export.h"
#include "runnel/train/graph_state.h"
#include "runnel/train/node_copier.h"
#include "runnel/variables/store_state.h"

namespace runnel {
namespace {

using namespace train;

void add_table_initializer(Graph& frozen, const NodeCopier& copier, std::span<const Node* const> state,
                           std::span<const std::vector<Tensor>> values) {
  std::vector<NodeRef> imports;
  for (size_t i = 0; i < state.size(); ++i) {
    if (!is_table(*state[i])) continue;
    const NameScope name(frozen, copier[*state[i]].name);
    const std::vector<AnyOperand> contents{constant(frozen, values[i][0]), constant(frozen, values[i][1])};
    imports.emplace_back(saveable_of(copier[*state[i]], {}).restore(contents));
  }
  if (imports.empty()) return;
  const ExactName name(frozen, frozen_table_initializer);
  run_after(frozen, imports);
}

std::string freeze_between(Session& session, Graph& graph, const std::set<Endpoint>& inputs,
                           std::span<const Endpoint> outputs) {
  const std::vector<const Node*> nodes = needed_for(outputs, inputs);
  const std::vector<const Node*> all = with_function_nodes(nodes, graph);
  check_portable(all);
  const std::vector<const Node*> state = state_among(all, graph);
  const std::vector<std::vector<Tensor>> values = read_state(session, state);

  Graph frozen;
  FunctionCopier functions(graph, frozen);
  functions.adjust = [&](const Node& node, NodeSpec& copy) {
    if (!is_variable(node)) return;
    const auto found = std::ranges::find_if(state, [&](const Node* known) { return is_same_state(*known, node); });
    if (found == state.end()) return;  // It lives only while its function runs.
    const Tensor& value = values[found - state.begin()][0];
    copy.op = &op_named("Const");
    copy.attrs = {{"dtype", value.dtype()}, {"value", value}};
  };
  NodeCopier copier(frozen, &functions);
  copier.stand_in_for(inputs, nodes);
  copier.copy(nodes);
  copier.copy(state);
  add_table_initializer(frozen, copier, state, values);
  return export_graph_def(frozen);
}

}  // namespace

std::string freeze(Session& session, const std::vector<AnyOperand>& outputs) {
  if (outputs.empty()) throw InvalidArgument("freezing needs at least one output");
  Graph& graph = graph_of(outputs[0]);
  std::vector<Endpoint> endpoints;
  for (const AnyOperand& output : outputs) {
    if (&graph_of(output) != &graph) throw InvalidArgument("{} is in another graph than the first output", output);
    endpoints.push_back(output.endpoint());
  }
  return freeze_between(session, graph, {}, endpoints);
}

std::string freeze(SavedModel& model, std::string_view signature_key) {
  const ModelSignature& signature = model.signature(signature_key);
  Graph& graph = model.graph();
  std::set<Endpoint> inputs;
  for (const Endpoint& fed : endpoints_of(graph, signature.inputs)) {
    // One output of several cannot become a placeholder under its name.
    if (fed.node->outputs.size() == 1) inputs.insert(fed);
  }
  return freeze_between(model.session(), graph, inputs, endpoints_of(graph, signature.outputs));
}

}  // namespace runnel
