#include "runnel/autodiff/gradients.h"

#include "runnel/autodiff/reverse_sweep.h"
#include "runnel/autodiff/structure.h"
#include "runnel/graph/scope.h"

namespace runnel {
namespace {

ForwardOp forward_op(const Node& node) {
  ForwardOp op{.op = node.op, .attrs = &node.attrs, .node = &node};
  for (const Endpoint& input : node.inputs) {
    if (!input.node) throw InvalidArgument("{} is in a loop that is not closed", describe_node(node.name, *node.op));
    op.inputs.emplace_back(input);
  }
  for (int output = 0; output < std::ssize(node.outputs); ++output) op.outputs.emplace_back(Endpoint{&node, output});
  return op;
}

/// In a function that is being traced, a source may be something that the function captures.
Operands captured(std::span<const AnyOperand> operands) {
  Operands inner;
  for (const AnyOperand& operand : operands) inner.push_back(in_current_environment(operand));
  return inner;
}

}  // namespace

std::vector<ForwardOp> forward_ops(std::span<const AnyOperand> ys, int first_node) {
  std::vector<Endpoint> roots;
  for (const AnyOperand& y : ys) roots.push_back(y.endpoint());
  std::vector<ForwardOp> ops;
  for (const Node* node : ancestors(roots, first_node)) ops.push_back(forward_op(*node));
  return ops;
}

std::vector<AnyOperand> gradients(std::span<const AnyOperand> ys, std::span<const AnyOperand> xs,
                                  std::span<const AnyOperand> dys) {
  for (const AnyOperand& y : ys) {
    if (&current_environment(y.environment()) != &y.environment()) {
      throw InvalidArgument("{} was computed outside the function that is being traced. Take its gradient there.", y);
    }
  }
  const Operands sources = captured(xs);
  const Operands seeds = captured(dys);
  check_sweep_arguments(ys, sources, seeds);
  if (ys[0].is_eager()) throw InvalidArgument("gradients() is for graphs. Record eager ops on a Tape instead.");
  const NameScope name(ys[0].scope(), "gradients");
  return reverse_sweep(forward_ops(ys), ys, sources, seeds);
}

}  // namespace runnel
