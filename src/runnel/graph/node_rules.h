#pragma once

// What `Graph::add` asks of a node, for code that checks many nodes before it adds any.

#include <string_view>
#include <vector>

#include "runnel/graph/node.h"

namespace runnel {

/// Throws `InvalidArgument` unless a node of a GraphDef may have this name. `Graph::add` allows more.
void check_node_name(std::string_view name);

/// Only such a node may be added with an input that is not connected yet.
bool is_merge(const Op& op);

/// Keeps the first of each. `Graph::add` does this to control inputs.
void remove_repeats(std::vector<const Node*>& nodes);

}  // namespace runnel
