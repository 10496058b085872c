#pragma once

#include <vector>

#include "runnel/graph/graph.h"
#include "tensorflow/c/c_api.h"

namespace runnel {

/// The index under which control edges are listed.
inline constexpr int control_slot = -1;

/// The inputs that read an output, in the order of their nodes. A graph keeps no such edges, so the first call indexes
/// it, and later ones the nodes that have been added since.
std::vector<TF_Input> consumers_of(TF_Output output);

/// Drops the index of a graph that is about to be destroyed.
void forget_consumers(const Graph& graph);

}  // namespace runnel
