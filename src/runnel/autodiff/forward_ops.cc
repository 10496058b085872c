#include "runnel/autodiff/forward_ops.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "runnel/autodiff/op_gradients.h"
#include "runnel/autodiff/structure.h"

namespace runnel {
namespace {

ForwardOp forward_op(const Node& node) {
  ForwardOp op{.op = node.op, .attrs = &node.attrs, .node = &node};
  for (const Endpoint& input : node.inputs) op.inputs.emplace_back(input);
  for (int output = 0; output < std::ssize(node.outputs); ++output) op.outputs.emplace_back(Endpoint{&node, output});
  return op;
}

/// Puts each op after those that it depends on. A frame's `Enter`s and `Exit`s may have been added in any order.
std::vector<ForwardOp> in_order(std::vector<ForwardOp> ops) {
  std::map<OperandId, size_t> producers;
  for (size_t i = 0; i < ops.size(); ++i) {
    for (const AnyOperand& output : ops[i].outputs) producers.emplace(OperandId(output), i);
  }
  enum class State : uint8_t { unseen, waiting, placed };
  std::vector<State> states(ops.size());
  std::vector<size_t> stack;
  for (size_t i = ops.size(); i-- > 0;) stack.push_back(i);
  std::vector<ForwardOp> ordered;
  while (!stack.empty()) {
    const size_t top = stack.back();
    if (states[top] != State::unseen) {
      if (std::exchange(states[top], State::placed) == State::waiting) ordered.push_back(std::move(ops[top]));
      stack.pop_back();
      continue;
    }
    states[top] = State::waiting;
    for (const AnyOperand& input : ops[top].inputs) {
      const auto found = producers.find(OperandId(input));
      if (found != producers.end() && states[found->second] == State::unseen) stack.push_back(found->second);
    }
  }
  return ordered;
}

/// Gathers the nodes of the frames directly inside `level` into one op each.
std::vector<ForwardOp> ops_at_level(std::span<const Node* const> nodes, Frame level, Frames& frames) {
  std::vector<ForwardOp> ops;
  std::map<Frame, size_t> places;
  const auto op_of = [&](Frame child) -> ForwardOp& {
    const auto [entry, is_new] = places.try_emplace(child, ops.size());
    if (is_new) ops.push_back({.op = child->op, .attrs = &child->attrs, .node = child});
    return ops[entry->second];
  };
  for (const Node* node : nodes) {
    const Frame frame = frames.frame_of(*node);
    Frame child = frame;
    while (child != level && child != nullptr && frames.parent_of(child) != level) child = frames.parent_of(child);
    const bool is_exit = is_op_or_ref(*node, "Exit");
    const bool is_stray =
        (is_exit && frames.frame_of(*node->inputs[0].node) == frame) || (closes_loop(*node) && !frame);
    if (is_stray || (child == nullptr && level != nullptr)) {
      throw InvalidArgument("{} is not in the loop frame of its neighbours", describe_node(node->name, *node->op));
    }
    if (frame == level) {
      if (is_exit) op_of(frames.frame_of(*node->inputs[0].node)).outputs.emplace_back(node->inputs[0]);
      if (!closes_loop(*node)) ops.push_back(forward_op(*node));
    } else if (frame == child && is_op_or_ref(*node, "Enter")) {
      ops.push_back(forward_op(*node));
      op_of(child).inputs.emplace_back(Endpoint{node, 0});
    } else {
      op_of(child).frame_nodes.push_back(node);
    }
  }
  return in_order(std::move(ops));
}

}  // namespace

OperandId::OperandId(const AnyOperand& operand)
    : source(operand.is_eager() ? operand.identity() : operand.endpoint().node),
      index(operand.is_eager() ? 0 : operand.endpoint().index) {}

std::vector<ForwardOp> forward_ops(std::span<const AnyOperand> ys) {
  std::vector<Endpoint> roots;
  for (const AnyOperand& y : ys) roots.push_back(y.endpoint());
  const std::vector<const Node*> nodes = ancestors(roots);
  bool has_frames = false;
  for (const Node* node : nodes) {
    if (std::ranges::count(node->inputs, nullptr, &Endpoint::node) > 0) {
      throw InvalidArgument("{} is in a loop that is not closed", describe_node(node->name, *node->op));
    }
    has_frames |= is_op_or_ref(*node, "Enter") || closes_loop(*node);
  }
  if (!has_frames) {
    std::vector<ForwardOp> ops;
    for (const Node* node : nodes) ops.push_back(forward_op(*node));
    return ops;
  }
  Frames frames(*nodes[0]->graph);
  for (const Endpoint y : roots) {
    if (frames.frame_of(*y.node)) throw InvalidArgument("'{}' is inside a loop. Differentiate what its Exit gives.", y);
  }
  return ops_at_level(nodes, nullptr, frames);
}

std::vector<ForwardOp> ops_of_pass(const ForwardOp& frame) {
  Frames frames(*frame.node->graph);
  return ops_at_level(frame.frame_nodes, frame.node, frames);
}

std::set<OperandId> dependents(std::span<const ForwardOp> ops, std::span<const AnyOperand> xs) {
  std::set<OperandId> found;
  const auto reach = [&](std::span<const AnyOperand> operands) {
    for (const AnyOperand& operand : operands) {
      if (carries_gradient(operand.dtype())) found.emplace(operand);
    }
  };
  const auto is_found = [&](const AnyOperand& operand) { return found.contains(OperandId(operand)); };
  reach(xs);
  for (const ForwardOp& op : ops) {
    if (std::ranges::any_of(op.inputs, is_found) && !stops_gradient(*op.op)) reach(op.outputs);
  }
  return found;
}

std::set<OperandId> influences(std::span<const ForwardOp> ops, std::span<const AnyOperand> ys) {
  std::vector<ForwardOp> mirrored;
  for (const ForwardOp& op : std::views::reverse(ops)) {
    mirrored.push_back({.op = op.op, .inputs = op.outputs, .outputs = op.inputs});
  }
  return dependents(mirrored, ys);
}

bool carries_gradient(DType dtype) { return (floats | complexes | DType::resource | DType::variant).contains(dtype); }

}  // namespace runnel
