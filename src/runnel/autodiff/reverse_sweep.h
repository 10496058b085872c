#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "runnel/autodiff/forward_ops.h"
#include "runnel/autodiff/gradient_sum.h"

namespace runnel {

/// Reverse-mode differentiation, for graphs and tapes alike.
class Sweep {
 public:
  /// `ops` are in the order in which they run, and include all that lie between `xs` and what will be seeded. The
  /// gradient's own ops go to the current environment.
  Sweep(std::span<const ForwardOp> ops, std::span<const AnyOperand> xs, Environment& environment);
  ~Sweep();
  Sweep(const Sweep&) = delete;
  Sweep& operator=(const Sweep&) = delete;

  /// The one that is calling gradient functions on this thread. Throws `FailedPrecondition` if there is none.
  static Sweep& current();

  /// Adds to the gradient of `y`. An invalid `dy` stands for ones.
  void seed(const AnyOperand& y, const AnyOperand& dy);
  /// One gradient for each x. Call it once.
  std::vector<Gradient> run();

  /// Takes out the dense gradient that an operand has so far, if any, for the caller to add to and give back. A loop or
  /// a branch that changes a few items of it then need not make another of the same size.
  AnyOperand take_dense(const AnyOperand& operand);
  /// Shared with the sweeps of the functions inside, and with no other sweep over the same graph or tape.
  const std::string& name() const { return name_; }
  /// Whether this sweep or one around it is differentiating the body of `function`.
  bool is_within(const Function& function) const;
  void set_function(const Function* function) { function_ = function; }

 private:
  bool is_needed(const AnyOperand& operand) const { return dependents_.contains(OperandId(operand)); }
  OperandId place_of_sum(AnyOperand operand) const;
  void pass_back(const ForwardOp& op);
  void differentiate(const ForwardOp& op);
  void add_term(const AnyOperand& operand, const Gradient& gradient);
  Gradient total(const AnyOperand& operand);
  void note_shape(const AnyOperand& operand, const AnyOperand& dense) const;

  std::span<const ForwardOp> ops_;
  std::span<const AnyOperand> xs_;
  std::set<OperandId> dependents_;
  std::set<OperandId> sources_;
  std::map<OperandId, GradientSum> sums_;
  Graph* graph_;  // Null for a tape.
  int first_new_node_;
  const Function* function_ = nullptr;
  Sweep* outer_;
  std::string name_;
};

/// Throws `InvalidArgument` unless there are `ys`, the operands share one environment, and each dy fits its y.
void check_sweep_arguments(std::span<const AnyOperand> ys, std::span<const AnyOperand> xs,
                           std::span<const AnyOperand> dys);

/// A whole sweep, with the results of `sparse_gradients`, for arguments that have passed that check.
std::vector<Gradient> reverse_sweep(std::span<const ForwardOp> ops, std::span<const AnyOperand> ys,
                                    std::span<const AnyOperand> xs, std::span<const AnyOperand> dys);

/// The gradients of `xs`, made dense.
std::vector<AnyOperand> made_dense(std::span<const Gradient> gradients, std::span<const AnyOperand> xs);

/// The type and shape of an operand's gradient. The type is invalid for a handle to who knows what.
ValueInfo describe_gradient(const AnyOperand& operand);

}  // namespace runnel
