#pragma once

// What differentiation needs to know about calls, branches and loops.

#include <memory>
#include <vector>

#include "runnel/graph/structure_nodes.h"

namespace runnel {

/// A node that calls functions, taken apart.
struct Structure {
  enum class Kind { none, call, branch, loop };

  /// The kind is `none` for any other node. Throws `InvalidArgument` if the functions do not fit the node.
  Structure(const Node& node, const Graph& library);

  /// The node's inputs from this one on are the functions' arguments.
  int first_argument() const { return kind == Kind::branch ? 1 : 0; }
  Selector selector() const { return node.attrs.find("branches") ? Selector::index : Selector::truth; }
  const Function& test() const { return *functions[0]; }
  const Function& body() const { return *functions[1]; }
  /// Whether a loop's body hands this part of the state on unchanged.
  bool is_invariant(size_t index) const;

  const Node& node;
  Kind kind = Kind::none;
  std::vector<std::shared_ptr<const Function>> functions;  // A loop's are its test and its body.
};

/// The nodes whose values `roots` are computed from, in their graph's order, leaving out those before `first_node`.
std::vector<const Node*> ancestors(std::span<const Endpoint> roots, int first_node = 0);

/// Whether a structure reads variables. If so, throws `Unimplemented` unless it would read the same values were it to
/// run again at the present end of its graph.
bool check_variables_are_unchanged(const Structure& structure, const Graph& library);

}  // namespace runnel
