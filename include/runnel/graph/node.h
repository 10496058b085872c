#pragma once

#include <string>
#include <vector>

#include "runnel/graph/registry.h"
#include "runnel/graph/value_info.h"

namespace runnel {

class Graph;
struct Node;

/// One output of a node.
struct Endpoint {
  const Node* node = nullptr;
  int index = 0;

  const ValueInfo& info() const;
  friend auto operator<=>(const Endpoint&, const Endpoint&) = default;
};

/// "name:index".
std::string to_string(const Endpoint& endpoint);

/// What a node is made from.
struct NodeSpec {
  std::string name;
  const Op* op = nullptr;
  std::vector<Endpoint> inputs;
  std::vector<const Node*> control_inputs;
  Attrs attrs;
  std::string device;
};

/// A node of a graph, with every attribute resolved.
struct Node : NodeSpec {
  Graph* graph = nullptr;
  /// Its place in the graph. Inputs come earlier, except the `NextIteration` that closes a loop.
  int id = 0;
  std::vector<ValueInfo> outputs;
};

inline const ValueInfo& Endpoint::info() const { return node->outputs[index]; }

/// "node 'block/Conv2D' (Conv2D)", which starts the message of an error in it.
std::string describe_node(std::string_view name, const Op& op);

}  // namespace runnel

template <>
struct fmt::formatter<runnel::Endpoint> : runnel::ToStringFormatter {};
