#pragma once

#include <array>
#include <string>
#include <vector>

#include "support/op_testing.h"

namespace runnel::op_testing {

struct GraphMode {
  bool knows_shapes;
  bool optimize;
};

inline constexpr std::array<GraphMode, 4> graph_modes{{{true, false}, {true, true}, {false, false}, {false, true}}};

std::string to_string(GraphMode mode);
/// Names a case in a failure's trace, since the failure's own line is the harness's.
std::string to_string(const Case& test);

/// A case's function, built over one placeholder for each input.
struct FedGraph {
  FedGraph(const Case& test, bool knows_shapes);

  std::vector<Tensor> run(Session& session, std::span<const Tensor> values, std::span<const AnyOperand> fetches) const;

  Graph graph;
  std::vector<AnyOperand> inputs;
  Outputs outputs;
};

}  // namespace runnel::op_testing
