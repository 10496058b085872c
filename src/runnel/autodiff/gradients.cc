#include "runnel/autodiff/gradients.h"

#include <algorithm>
#include <unordered_set>

#include "runnel/autodiff/reverse_sweep.h"
#include "runnel/graph/scope.h"

namespace runnel {
namespace {

/// The nodes whose values `ys` are computed from, in the graph's order.
std::vector<const Node*> ancestors(std::span<const AnyOperand> ys) {
  std::vector<const Node*> nodes;
  std::unordered_set<const Node*> seen;
  const auto visit = [&](const Node* node) {
    if (node && seen.insert(node).second) nodes.push_back(node);
  };
  for (const AnyOperand& y : ys) visit(y.endpoint().node);
  for (size_t next = 0; next < nodes.size();) {
    for (const Endpoint& input : nodes[next++]->inputs) visit(input.node);
  }
  std::ranges::sort(nodes, {}, &Node::id);
  return nodes;
}

ForwardOp forward_op(const Node& node) {
  ForwardOp op{.op = node.op, .attrs = &node.attrs, .node = &node};
  for (const Endpoint& input : node.inputs) {
    if (!input.node) throw InvalidArgument("{} is in a loop that is not closed", describe_node(node.name, *node.op));
    op.inputs.emplace_back(input);
  }
  for (int output = 0; output < std::ssize(node.outputs); ++output) op.outputs.emplace_back(Endpoint{&node, output});
  return op;
}

}  // namespace

std::vector<AnyOperand> gradients(std::span<const AnyOperand> ys, std::span<const AnyOperand> xs,
                                  std::span<const AnyOperand> dys) {
  check_sweep_arguments(ys, xs, dys);
  if (ys[0].is_eager()) throw InvalidArgument("gradients() is for graphs. Record eager ops on a Tape instead.");
  std::vector<ForwardOp> ops;
  for (const Node* node : ancestors(ys)) ops.push_back(forward_op(*node));
  const NameScope name(ys[0].scope(), "gradients");
  return reverse_sweep(ops, ys, xs, dys);
}

}  // namespace runnel
