#pragma once

#include <string>
#include <string_view>

#include "runnel/graph/graph.h"

namespace runnel {

/// Adds the nodes and functions of a binary or text `GraphDef` to `graph`, under their own names. A function's body is
/// read only when something calls it, and an error in a node's shapes is thrown only if that node runs.
///
/// Throws `NotFound` for an unknown op, `Unimplemented` for one that the graph's version no longer has, and otherwise
/// `InvalidArgument`. The graph is then as it was.
void import_graph_def(Graph& graph, std::string_view bytes);

/// The graph and its functions as a binary `GraphDef`.
std::string export_graph_def(const Graph& graph);

}  // namespace runnel
