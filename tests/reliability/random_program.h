#pragma once

// Seeded programs over matrices, with loops, branches, calls, lists, variables and values that alias each other.

#include <vector>

#include "runnel/variables/variable.h"

namespace runnel {

/// The same seed gives the same computation, eagerly or in a graph. Its decisions are all made by integers, so rounding
/// cannot send two runs different ways.
class RandomProgram {
 public:
  /// Makes its variables.
  RandomProgram(Scope scope, uint64_t seed);

  /// A matrix, another of the same shape, and an int32 scalar.
  std::vector<Tensor> inputs(int run) const;
  /// Some values that it computed, perhaps a gradient, and then the variables.
  std::vector<AnyOperand> run(const std::vector<AnyOperand>& inputs) const;

 private:
  uint64_t seed_;
  Shape input_shape_;
  /// Only then is it differentiated, since a kink would turn a difference of rounding into a large one.
  bool is_smooth_;
  std::vector<AnyVariable> variables_;
};

/// A program's graph, whose placeholders are "input_N" and whose results are "output_N". "initialize" is run first.
struct RandomGraph {
  explicit RandomGraph(uint64_t seed);

  Graph graph;
  RandomProgram program;
  std::vector<AnyOperand> inputs;
  std::vector<Endpoint> outputs;
  Operation initialize;
};

}  // namespace runnel
