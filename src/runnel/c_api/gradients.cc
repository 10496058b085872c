#include "runnel/autodiff/gradients.h"

#include <optional>

#include "runnel/c_api/handles.h"
#include "runnel/graph/scope.h"

namespace runnel {
namespace {

std::vector<AnyOperand> checked_operands(const Graph& graph, std::span<const TF_Output> outputs) {
  std::vector<AnyOperand> operands;
  for (const TF_Output output : outputs) operands.emplace_back(checked_endpoint(graph, output));
  return operands;
}

void check_each_is_used(std::span<const AnyOperand> xs, std::span<const AnyOperand> ys) {
  std::vector<Endpoint> pending;
  for (const AnyOperand& y : ys) pending.push_back(y.endpoint());
  std::set<const Node*> used;
  while (!pending.empty()) {
    const Node* node = pending.back().node;
    pending.pop_back();
    if (used.insert(node).second) pending.insert(pending.end(), node->inputs.begin(), node->inputs.end());
  }
  for (const AnyOperand& x : xs) {
    if (used.contains(x.endpoint().node)) continue;
    throw InvalidArgument("there is no gradient for '{}', since no y depends on it", x.endpoint());
  }
}

/// Clients expect a null operation where the gradient was stopped, and an error if a y such as an index never had one.
TF_Output missing_gradient(std::span<const AnyOperand> ys) {
  for (const AnyOperand& y : ys) {
    const Node& node = *y.endpoint().node;
    if (!integers.contains(y.dtype()) || node.op->name() == "StopGradient") continue;
    throw NotFound("{} gives {}, and has no gradient", describe_node(node.name, *node.op), y.dtype());
  }
  return {nullptr, -1};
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
    check_each_is_used(xs, ys);
    std::optional<NameScope> scope;
    if (prefix) {
      if (names_and_scopes(target).contains(prefix))
        throw InvalidArgument("the graph already uses the prefix '{}'", prefix);
      scope.emplace(target, prefix);
    }
    const std::vector<AnyOperand> found = gradients(ys, xs, checked_operands(target, {dx, dx ? ys.size() : 0}));
    for (size_t i = 0; i < xs.size(); ++i) {
      results[i] = found[i].valid() ? to_output(found[i].endpoint()) : missing_gradient(ys);
    }
  });
}
