#include "runnel/autodiff/gradients.h"

#include "runnel/c_api/handles.h"

namespace runnel {
namespace {

std::vector<AnyOperand> checked_operands(const Graph& graph, std::span<const TF_Output> outputs) {
  std::vector<AnyOperand> operands;
  for (const TF_Output output : outputs) operands.emplace_back(checked_endpoint(graph, output));
  return operands;
}

AnyOperand apply_to(Graph& graph, std::string_view op, const AnyOperand& x, Attrs attrs = {}) {
  return graph.apply(op_named(op), std::span(&x, 1), std::move(attrs)).outputs[0];
}

/// C clients have no way to say that there is no gradient.
AnyOperand zero_gradient(Graph& graph, AnyOperand x) {
  const std::vector<TensorSpec>& contents = x.endpoint().info().contents;
  if (x.dtype() == DType::resource && !contents.empty()) {
    x = apply_to(graph, "ReadVariableOp", x, {{"dtype", contents[0].dtype}});
  }
  return apply_to(graph, "ZerosLike", x);
}

}  // namespace
}  // namespace runnel

using namespace runnel;

void TF_AddGradients(TF_Graph* graph, TF_Output* y, int ny, TF_Output* x, int nx, TF_Output* dx, TF_Status* status,
                     TF_Output* dy) {
  with_status(status, [&] {
    Graph& target = graph_of(graph);
    const std::span<TF_Output> results = checked_span(dy, nx, "dy");
    const std::vector<AnyOperand> ys = checked_operands(target, checked_span(y, ny, "y"));
    const std::vector<AnyOperand> xs = checked_operands(target, checked_span(x, nx, "x"));
    const std::vector<AnyOperand> found = gradients(ys, xs, checked_operands(target, {dx, dx ? ys.size() : 0}));
    for (size_t i = 0; i < xs.size(); ++i) {
      results[i] = to_output((found[i].valid() ? found[i] : zero_gradient(target, xs[i])).endpoint());
    }
  });
}
