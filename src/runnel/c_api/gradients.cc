#include "runnel/autodiff/gradients.h"

#include <optional>

#include "runnel/c_api/handles.h"
#include "runnel/graph/scope.h"
#include "runnel/graph/zero_gradient.h"

namespace runnel {
namespace {

std::vector<AnyOperand> checked_operands(const Graph& graph, std::span<const TF_Output> outputs) {
  std::vector<AnyOperand> operands;
  for (const TF_Output output : outputs) operands.emplace_back(checked_endpoint(graph, output));
  return operands;
}

}  // namespace
}  // namespace runnel

using namespace runnel;

void TF_AddGradients(TF_Graph* graph, TF_Output* y, int ny, TF_Output* x, int nx, TF_Output* dx, TF_Status* status,
                     TF_Output* dy) {
  TF_AddGradientsWithPrefix(graph, nullptr, y, ny, x, nx, dx, status, dy);
}

void TF_AddGradientsWithPrefix(TF_Graph* graph, const char* prefix, TF_Output* y, int ny, TF_Output* x, int nx,
                               TF_Output* dx, TF_Status* status, TF_Output* dy) {
  with_status(status, [&] {
    Graph& target = graph_of(graph);
    const std::span<TF_Output> results = checked_span(dy, nx, "dy");
    const std::vector<AnyOperand> ys = checked_operands(target, checked_span(y, ny, "y"));
    const std::vector<AnyOperand> xs = checked_operands(target, checked_span(x, nx, "x"));
    std::optional<NameScope> scope;
    if (prefix) {
      if (names_and_scopes(target).contains(prefix))
        throw InvalidArgument("the graph already uses the prefix '{}'", prefix);
      scope.emplace(target, prefix);
    }
    const std::vector<AnyOperand> found = gradients(ys, xs, checked_operands(target, {dx, dx ? ys.size() : 0}));
    // C clients have no way to say that there is no gradient.
    for (size_t i = 0; i < xs.size(); ++i) {
      results[i] = to_output((found[i].valid() ? found[i] : zero_gradient(xs[i])).endpoint());
    }
  });
}
