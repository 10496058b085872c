#pragma once

#include <compare>
#include <set>
#include <span>
#include <vector>

#include "runnel/graph/operand.h"

namespace runnel {

/// The same for copies of one operand, and different otherwise, for as long as the operand lives.
struct OperandId {
  explicit OperandId(const AnyOperand& operand);

  friend auto operator<=>(const OperandId&, const OperandId&) = default;

  const void* source;
  int index;
};

/// One use of an op: a node of a graph, or an entry on a tape.
struct ForwardOp {
  const Op* op;
  const Attrs* attrs;
  const Node* node;  // Null on a tape.
  std::vector<AnyOperand> inputs;
  std::vector<AnyOperand> outputs;
};

/// The nodes that a graph's `ys` are computed from, in order, leaving out those before `first_node`.
std::vector<ForwardOp> forward_ops(std::span<const AnyOperand> ys, int first_node = 0);

/// `xs` and what can pass a gradient back to them.
std::set<OperandId> dependents(std::span<const ForwardOp> ops, std::span<const AnyOperand> xs);

[[noreturn]] void throw_frames_unimplemented();

/// Whether tensors of this type have gradients. A variable's handle has that of its value.
bool carries_gradient(DType dtype);

/// Whether the op declares that no gradient flows through it.
bool stops_gradient(const Op& op);

/// Throws `InvalidArgument` unless there are `ys`, the operands share one environment, and each dy fits its y.
void check_sweep_arguments(std::span<const AnyOperand> ys, std::span<const AnyOperand> xs,
                           std::span<const AnyOperand> dys);

/// Reverse-mode differentiation, with the results of `gradients`, for arguments that have passed that check. `ops` are
/// in the order in which they run, and include all that lie between `xs` and `ys`.
std::vector<AnyOperand> reverse_sweep(std::span<const ForwardOp> ops, std::span<const AnyOperand> ys,
                                      std::span<const AnyOperand> xs, std::span<const AnyOperand> dys);

}  // namespace runnel
