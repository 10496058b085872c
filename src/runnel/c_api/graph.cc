#include <algorithm>
#include <cstring>
#include <utility>

#include "runnel/base/text.h"
#include "runnel/c_api/consumers.h"
#include "runnel/c_api/handles.h"
#include "runnel/formats/graph_def.h"

namespace runnel {

const Node& checked_node(const Graph& graph, const TF_Operation* operation) {
  const Node* node = to_node(operation);
  if (!node) throw InvalidArgument("an operation is null. TF_GraphOperationByName gives null for an unknown name.");
  if (node->graph != &graph) throw InvalidArgument("node '{}' belongs to another graph", node->name);
  return *node;
}

Endpoint checked_endpoint(const Graph& graph, TF_Output output) {
  const Node& node = checked_node(graph, output.oper);
  if (output.index < 0 || output.index >= std::ssize(node.outputs)) {
    throw OutOfRange("{} has {} outputs, and so none with index {}", describe_node(node.name, *node.op),
                     node.outputs.size(), output.index);
  }
  return {&node, output.index};
}

std::vector<const Node*> checked_nodes(const Graph& graph, const TF_Operation* const* operations, int count) {
  std::vector<const Node*> nodes;
  for (const TF_Operation* operation : checked_span(operations, count, "a list of operations")) {
    nodes.push_back(&checked_node(graph, operation));
  }
  return nodes;
}

std::vector<Endpoint> checked_endpoints(const Graph& graph, const TF_Output* outputs, int count) {
  std::vector<Endpoint> endpoints;
  for (const TF_Output output : checked_span(outputs, count, "a list of tensors")) {
    endpoints.push_back(checked_endpoint(graph, output));
  }
  return endpoints;
}

SmallVector<ArgType, 8> types_of(std::span<const Endpoint> endpoints) {
  SmallVector<ArgType, 8> types;
  for (const Endpoint endpoint : endpoints) types.push_back({endpoint.info().dtype, endpoint.info().is_ref});
  return types;
}

std::vector<const Node*> nodes_of(const Graph& graph) {
  std::vector<const Node*> nodes(graph.node_count());
  for (int id = 0; id < std::ssize(nodes); ++id) nodes[id] = &graph.node(id);
  return nodes;
}

const Node& add_placeholder(Graph& graph, std::string name, DType dtype) {
  return graph.add({.name = std::move(name), .op = &op_named("Placeholder"), .attrs = {{"dtype", dtype}}});
}

NameSet names_and_scopes(const Graph& graph) {
  NameSet names;
  for (const Node* node : nodes_of(graph)) {
    std::string name = node->name;
    while (names.insert(name).second && name.find('/') != std::string::npos) name.erase(name.rfind('/'));
  }
  return names;
}

std::string free_name(const std::string& name, const NameSet& taken) {
  std::string candidate = name;
  for (int suffix = 1; taken.contains(candidate); ++suffix) candidate = fmt::format("{}_{}", name, suffix);
  return candidate;
}

void copy_shape(const Shape& shape, int64_t* dims, int rank) {
  if (rank != shape.rank()) throw InvalidArgument("shape {} has rank {}, not {}", shape, shape.rank(), rank);
  if (shape.has_rank()) std::ranges::copy(shape, checked_span(dims, rank, "dims").begin());
}

}  // namespace runnel

using namespace runnel;

TF_Graph::TF_Graph()
    : graph(new Graph, [](const Graph* owned) {
        forget_consumers(*owned);
        delete owned;
      }) {}

TF_Graph* TF_NewGraph() { return new_handle<TF_Graph>(); }
void TF_DeleteGraph(TF_Graph* graph) { delete graph; }

void TF_GraphToGraphDef(TF_Graph* graph, TF_Buffer* graph_def, TF_Status* status) {
  give_bytes(graph_def, status, [&] { return export_graph_def(graph_of(graph)); });
}

void TF_GraphVersions(TF_Graph* graph, TF_Buffer* version_def, TF_Status* status) {
  give_bytes(version_def, status, [&] { return serialize_versions(graph_of(graph)); });
}

void TF_GraphGetOpDef(TF_Graph* graph, const char* name, TF_Buffer* op_def, TF_Status* status) {
  give_bytes(op_def, status, [&] { return serialize_op_def(graph_of(graph), text_at(name, "the op's name")); });
}

const char* TF_GraphDebugString(TF_Graph* graph, size_t* length) {
  return with_status(nullptr, [&] {
    std::string text;
    for (const Node* node : nodes_of(graph_of(graph))) {
      const std::string inputs = comma_list(node->inputs, [](const Endpoint& input) { return to_string(input); });
      text += fmt::format("{} = {}({})\n", node->name, node->op->name(), node->inputs.empty() ? "" : inputs);
    }
    not_null(length, "the length") = text.size();
    return strdup(text.c_str());
  });
}

TF_Operation* TF_GraphOperationByName(TF_Graph* graph, const char* name) {
  return with_status(nullptr, [&] { return to_operation(graph_of(graph).find(&not_null(name, "the name"))); });
}

TF_Operation* TF_GraphNextOperation(TF_Graph* graph, size_t* position) {
  if (std::cmp_greater_equal(*position, graph->graph->node_count())) return nullptr;
  return to_operation(&graph->graph->node(static_cast<int>((*position)++)));
}

int TF_GraphGetTensorNumDims(TF_Graph* graph, TF_Output output, TF_Status* status) {
  return size_with_status(status, [&] { return checked_endpoint(graph_of(graph), output).info().shape.rank(); });
}

void TF_GraphGetTensorShape(TF_Graph* graph, TF_Output output, int64_t* dims, int num_dims, TF_Status* status) {
  with_status(status, [&] { copy_shape(checked_endpoint(graph_of(graph), output).info().shape, dims, num_dims); });
}

void TF_GraphSetTensorShape(TF_Graph* graph, TF_Output output, const int64_t* dims, int rank, TF_Status* status) {
  with_status(status,
              [&] { graph_of(graph).refine_shape(checked_endpoint(graph_of(graph), output), shape_from(dims, rank)); });
}

TF_Buffer* TF_GetHandleShapeAndType(TF_Graph* graph, TF_Output output) {
  return with_status(nullptr, [&] {
    return new_buffer(serialize_handle_data(checked_endpoint(graph_of(graph), output).info().contents));
  });
}

unsigned char TF_TryEvaluateConstant(TF_Graph* graph, TF_Output output, TF_Tensor** result, TF_Status* status) {
  return with_status(status, [&] {
    not_null(result, "the result") = nullptr;
    const Endpoint endpoint = checked_endpoint(graph_of(graph), output);
    const bool is_const = endpoint.node->op->name() == "Const";
    const Tensor& value = is_const ? endpoint.node->attrs.get<Tensor>("value") : endpoint.info().value;
    if (value.valid() && !endpoint.info().value_is_partial) *result = new_tensor_handle(value.copy());
    return *result != nullptr;
  });
}

const char* TF_OperationName(TF_Operation* operation) { return to_node(operation)->name.c_str(); }
const char* TF_OperationOpType(TF_Operation* operation) { return to_node(operation)->op->name().c_str(); }
const char* TF_OperationDevice(TF_Operation* operation) { return to_node(operation)->device.c_str(); }
int TF_OperationNumInputs(TF_Operation* operation) { return static_cast<int>(to_node(operation)->inputs.size()); }
int TF_OperationNumOutputs(TF_Operation* operation) { return static_cast<int>(to_node(operation)->outputs.size()); }

TF_Output TF_OperationInput(TF_Input input) {
  if (input.index < 0 || input.index >= TF_OperationNumInputs(input.oper)) return {nullptr, -1};
  return to_output(to_node(input.oper)->inputs[input.index]);
}

TF_DataType TF_OperationOutputType(TF_Output output) {
  constexpr int ref_offset = 100;
  if (output.index < 0 || output.index >= TF_OperationNumOutputs(output.oper)) return {};
  const ValueInfo& info = to_node(output.oper)->outputs[output.index];
  return static_cast<TF_DataType>(static_cast<int>(info.dtype) + (info.is_ref ? ref_offset : 0));
}
