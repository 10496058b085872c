#pragma once

// A graph keeps none of the values inside a function, so the function's gradient computes them again.

#include <vector>

#include "runnel/autodiff/structure.h"

namespace runnel {

/// Adds to the current environment the ops that a function's results are computed from, and none of its effects.
/// Throws `Unimplemented` for an op that would not give the same values twice.
class Replay {
 public:
  explicit Replay(Graph& graph) : graph_(graph), library_(library_of(graph)) {}

  /// The graph that ops go to at present: that of the constructor, or a body that is being traced within it.
  Graph& graph() const { return static_cast<Graph&>(current_environment(graph_)); }
  const Graph& library() const { return library_; }

  /// The values of `results`, which are tensors of `function`'s body.
  Operands run(const Function& function, std::span<const AnyOperand> arguments, std::span<const Endpoint> results);

 private:
  Operands run_node(const Node& node, const Operands& inputs);
  Operands run_branches(const Structure& structure, const Operands& inputs);
  Operands run_loop(const Structure& structure, const Operands& inputs);

  Graph& graph_;
  const Graph& library_;
  std::vector<const Function*> active_;
};

/// A loop, with the state that its body changes set apart from what only rides along.
class LoopReplay {
 public:
  LoopReplay(Replay& replay, const Structure& loop, Operands inputs);

  /// The places of the changing state among the loop's inputs.
  const std::vector<size_t>& changing() const { return changing_; }
  Operands first_state() const;
  /// All of the body's arguments. Anything in `state` beyond the changing state is ignored, here and below.
  Operands arguments(std::span<const AnyOperand> state) const;
  Operands test(std::span<const AnyOperand> state) const;
  Operands next_state(std::span<const AnyOperand> state) const;

 private:
  Replay& replay_;
  const Structure& loop_;
  Operands inputs_;
  std::vector<size_t> changing_;
};

/// The same value, of which nothing is known but its type.
AnyOperand hide_shape(const AnyOperand& value);

}  // namespace runnel
