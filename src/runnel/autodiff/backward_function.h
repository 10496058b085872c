#pragma once

#include <map>
#include <vector>

#include "runnel/autodiff/reverse_sweep.h"
#include "runnel/autodiff/structure.h"

namespace runnel {

/// Code whose values the graph around it cannot see: a function's body, or one pass of a frame.
struct ForwardCode {
  /// For a copy of `original`, of which `results` are differentiated.
  static ForwardCode of(Function& copy, const Function& original, std::span<const AnyOperand> results);

  Graph* graph = nullptr;  // It is added to.
  std::vector<ForwardOp> ops;
  /// The values that equal one of the graph around.
  std::map<Endpoint, AnyOperand> outside;
  const Function* function = nullptr;
  Frame frame = nullptr;
  Endpoint predicate;  // Whether a frame goes on.

  /// Whether the node is the `Switch` that lets a frame's variable into a pass.
  bool starts_pass(const Node& node) const;
  /// What a value is a plain copy of, within the code.
  Endpoint origin_of(Endpoint value) const;
};

/// A value of forward code, and the gradient that it starts with.
struct Seed {
  AnyOperand value;
  AnyOperand gradient;  // Only its type matters.
};

/// The gradient of forward code, as a function of the seeds' gradients and of the forward values that it uses. The
/// caller has the forward code keep those, so nothing is computed twice and stateful ops are no different from others.
class BackwardFunction final : private FunctionBuilder {
 public:
  enum class Form {
    as_computed,
    dense,  // And zeros in place of none.
  };

  BackwardFunction(const ForwardCode& forward, Graph& library, std::span<const Seed> seeds,
                   std::span<const AnyOperand> xs, Form form);

  /// The forward values that it needs. Each is live whenever the forward code runs.
  const std::vector<Endpoint>& kept() const { return kept_; }
  /// Calls it in the current environment, and gives a gradient for each x.
  std::vector<Gradient> call(Operands seeds, std::span<const AnyOperand> kept) const;

 private:
  Results apply(const Op& op, std::span<const AnyOperand> inputs, Attrs attrs) override;
  AnyOperand capture(const AnyOperand& operand) override;
  bool is_within(const Environment& environment) const override { return !environment.is_eager(); }

  bool is_forward(const AnyOperand& operand);
  Operands flatten(const std::vector<Gradient>& gradients, std::span<const AnyOperand> xs, Form form);
  AnyOperand stand_in(Endpoint value);
  AnyOperand add_backward(std::string_view op, const Operands& inputs, Attrs attrs = {}, int output = 0);
  AnyOperand add_constant(const Tensor& value);
  AnyOperand keep_guarded(Endpoint value, const std::vector<Guard>& guards);

  const ForwardCode& forward_;
  Frames frames_;
  std::map<Endpoint, AnyOperand> stand_ins_;
  std::vector<int> result_counts_;  // Of each gradient.
  FunctionName name_;
  Operands arguments_;  // After the seeds. Invalid where the next kept value goes.
  std::vector<Endpoint> kept_;
};

}  // namespace runnel
