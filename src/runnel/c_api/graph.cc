#include <algorithm>
#include <utility>

#include "runnel/c_api/handles.h"
#include "runnel/formats/graph_def.h"

struct TF_ImportGraphDefOptions {};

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

}  // namespace runnel

using namespace runnel;

TF_Graph* TF_NewGraph() { return new_handle<TF_Graph>(); }
void TF_DeleteGraph(TF_Graph* graph) { delete graph; }

TF_ImportGraphDefOptions* TF_NewImportGraphDefOptions() { return new_handle<TF_ImportGraphDefOptions>(); }
void TF_DeleteImportGraphDefOptions(TF_ImportGraphDefOptions* options) { delete options; }

void TF_GraphImportGraphDef(TF_Graph* graph, const TF_Buffer* graph_def, const TF_ImportGraphDefOptions*,
                            TF_Status* status) {
  with_status(status, [&] { import_graph_def(graph_of(graph), bytes_of(not_null(graph_def, "the GraphDef"))); });
}

void TF_GraphToGraphDef(TF_Graph* graph, TF_Buffer* graph_def, TF_Status* status) {
  with_status(status, [&] { fill_buffer(not_null(graph_def, "the buffer"), export_graph_def(graph_of(graph))); });
}

TF_Operation* TF_GraphOperationByName(TF_Graph* graph, const char* name) {
  return with_status(nullptr, [&] { return to_operation(graph_of(graph).find(&not_null(name, "the name"))); });
}

TF_Operation* TF_GraphNextOperation(TF_Graph* graph, size_t* position) {
  if (std::cmp_greater_equal(*position, graph->graph->node_count())) return nullptr;
  return to_operation(&graph->graph->node(static_cast<int>((*position)++)));
}

int TF_GraphGetTensorNumDims(TF_Graph* graph, TF_Output output, TF_Status* status) {
  int rank = unknown;
  with_status(status, [&] { rank = checked_endpoint(graph_of(graph), output).info().shape.rank(); });
  return rank;
}

void TF_GraphGetTensorShape(TF_Graph* graph, TF_Output output, int64_t* dims, int num_dims, TF_Status* status) {
  with_status(status, [&] {
    const Endpoint endpoint = checked_endpoint(graph_of(graph), output);
    const Shape& shape = endpoint.info().shape;
    if (num_dims != shape.rank()) throw InvalidArgument("{} has rank {}, not {}", endpoint, shape.rank(), num_dims);
    if (shape.has_rank()) std::ranges::copy(shape, checked_span(dims, num_dims, "dims").begin());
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
