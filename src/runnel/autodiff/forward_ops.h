#pragma once

#include <compare>
#include <set>
#include <span>
#include <vector>

#include "runnel/autodiff/frames.h"

namespace runnel {

/// The same for copies of one operand, and different otherwise, for as long as the operand lives.
struct OperandId {
  explicit OperandId(const AnyOperand& operand);

  friend auto operator<=>(const OperandId&, const OperandId&) = default;

  const void* source;
  int index;
};

/// One use of an op: a node of a graph, or an entry on a tape.
///
/// A whole frame counts as one too, between its `Enter`s and its `Exit`s. Its `node` is then the first `Enter`.
struct ForwardOp {
  const Op* op;
  const Attrs* attrs;
  const Node* node;  // Null on a tape.
  std::vector<AnyOperand> inputs;
  std::vector<AnyOperand> outputs;
  std::vector<const Node*> frame_nodes;  // Those inside a frame, in order.
};

/// The ops that a graph's `ys` are computed from, in order. Throws `InvalidArgument` for a y inside a frame.
std::vector<ForwardOp> forward_ops(std::span<const AnyOperand> ys);
/// The ops of one pass of a frame, without the `Merge`s that start it.
std::vector<ForwardOp> ops_of_pass(const ForwardOp& frame);

/// `xs` and what can pass a gradient back to them.
std::set<OperandId> dependents(std::span<const ForwardOp> ops, std::span<const AnyOperand> xs);
/// `ys` and what they can pass a gradient back to.
std::set<OperandId> influences(std::span<const ForwardOp> ops, std::span<const AnyOperand> ys);

/// Whether tensors of this type have gradients. A variable's handle has that of its value.
bool carries_gradient(DType dtype);

}  // namespace runnel
