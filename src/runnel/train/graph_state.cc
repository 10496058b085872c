#include "runnel/train/graph_state.h"

#include <algorithm>

#include "runnel/variables/store_state.h"

namespace runnel::train {
namespace {

AnyOperand handle_of(const Node& node) { return AnyOperand(Endpoint{&node, 0}); }

Saveable table_saveable(const Node& node, std::string name) {
  const AnyOperand handle = handle_of(node);
  const std::string version = handle.dtype() == DType::resource ? "V2" : "";
  const Attrs types{{"Tkeys", node.attrs.at("key_dtype")}, {"Tvalues", node.attrs.at("value_dtype")}};
  return {.name = std::move(name),
          .save = [=] { return apply_op("LookupTableExport" + version, {handle}, types).outputs; },
          .restore =
              [=](const std::vector<AnyOperand>& values) {
                return apply_op("LookupTableImport" + version, {handle, values.at(0), values.at(1)}).operation;
              },
          .suffixes = {"-keys", "-values"}};
}

Saveable ref_saveable(const Node& node, std::string name) {
  const AnyOperand ref = handle_of(node);
  return {.name = std::move(name),
          .save = [=] { return std::vector{ref}; },
          .restore =
              [=](const std::vector<AnyOperand>& values) {
                return apply_op("Assign", {ref, values.at(0)}, {{"validate_shape", false}}).operation;
              }};
}

/// What `save` gives for a node's state. Its op is added to the graph once, however often the state is read.
std::vector<Endpoint> reads_of(const Node& node) {
  if (node.outputs[0].is_ref && !is_table(node)) return {{&node, 0}};
  const std::string name = node.name + "/_saved_state";
  if (!node.graph->find(name)) {
    const AtTopLevel top(*node.graph);
    const ExactName exactly(*node.graph, name);
    saveable_of(node, node.name).save();
  }
  const Node* read = node.graph->find(name);
  std::vector<Endpoint> outputs(read->outputs.size());
  for (int i = 0; i < std::ssize(outputs); ++i) outputs[i] = {read, i};
  return outputs;
}

std::string shared_name_of(const Node& node) {
  const std::string name = node.attrs.get_or<std::string>("shared_name", "");
  return name.empty() && node.attrs.get_or("use_node_name_sharing", false) ? node.name : name;
}

}  // namespace

bool is_variable(const Node& node) {
  const std::string& op = node.op->name();
  return op == "VarHandleOp" || op == "VariableV2" || op == "Variable";
}

bool is_table(const Node& node) {
  return node.op->name().find("HashTable") != std::string::npos && !node.op->name().starts_with("Anonymous");
}

bool is_constant_table(const Node& node) { return node.op->name().starts_with("HashTable"); }

bool is_same_state(const Node& a, const Node& b) {
  return &a == &b || (a.op == b.op && !shared_name_of(a).empty() && shared_name_of(a) == shared_name_of(b) &&
                      a.attrs.at("container") == b.attrs.at("container"));
}

std::vector<const Node*> state_among(std::span<const Node* const> nodes, Graph& graph) {
  std::vector<const Node*> state;
  for (const Node* node : nodes) {
    if (!is_variable(*node) && !is_table(*node)) continue;
    if (node->graph == &graph) {
      state.push_back(node);
    } else if (!shared_name_of(*node).empty() &&
               std::ranges::none_of(state, [&](const Node* known) { return is_same_state(*known, *node); })) {
      NodeSpec twin{.name = graph.unique_name(node->name), .op = node->op, .attrs = node->attrs};
      twin.attrs.set("shared_name", shared_name_of(*node));
      state.push_back(&graph.add(std::move(twin)));
    }
  }
  return state;
}

Saveable saveable_of(const Node& node, std::string name) {
  if (is_table(node)) return table_saveable(node, std::move(name));
  if (node.outputs[0].is_ref) return ref_saveable(node, std::move(name));
  return AnyVariable::from_handle(handle_of(node), std::move(name)).saveable();
}

std::vector<std::vector<Tensor>> read_state(Session& session, std::span<const Node* const> nodes) try {
  if (nodes.empty()) return {};
  std::vector<Endpoint> fetches;
  std::vector<std::vector<Tensor>> state;
  for (const Node* node : nodes) {
    const std::vector<Endpoint> reads = reads_of(*node);
    fetches.insert(fetches.end(), reads.begin(), reads.end());
    state.emplace_back(reads.size());
  }
  std::vector<Tensor> values = session.run({}, fetches);
  auto next = values.begin();
  for (std::vector<Tensor>& tensors : state) {
    for (Tensor& tensor : tensors) tensor = std::move(*next++);
  }
  return state;
} catch (const FailedPrecondition&) {
  rethrow_with_context("the session must have initialized or restored the model's variables and tables");
}

Graph& graph_of(const AnyOperand& operand) {
  if (!operand.valid() || operand.is_eager()) {
    throw InvalidArgument("only a graph's operands can be exported, and one is {}. Build the model in a Graph.",
                          operand.valid() ? "eager" : "empty");
  }
  return *operand.endpoint().node->graph;
}

void check_portable(std::span<const Node* const> nodes) {
  for (const Node* node : nodes) {
    const std::string& op = node->op->name();
    if (!op.ends_with("Callback") && op.find("PyFunc") == std::string::npos) continue;
    throw InvalidArgument("{} calls a function of a host program, which no file can hold",
                          describe_node(node->name, *node->op));
  }
}

}  // namespace runnel::train
