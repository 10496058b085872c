#pragma once

// What differentiation needs to know about calls, branches and loops, and how it adds to them.

#include <memory>
#include <string>
#include <vector>

#include "runnel/graph/structure_nodes.h"

namespace runnel {

/// A node that calls functions, taken apart.
struct Structure {
  enum class Kind { call, branch, loop };

  /// Throws `InvalidArgument` if the functions do not fit the node.
  Structure(const Node& node, const Graph& library);

  /// The node's inputs from this one on are the functions' arguments.
  int first_argument() const { return kind == Kind::branch ? 1 : 0; }
  Selector selector() const { return node.attrs.find("branches") ? Selector::index : Selector::truth; }
  /// What is known of the arguments that the node passes.
  std::vector<ValueInfo> arguments() const;

  const Node& node;
  Kind kind = Kind::call;
  std::vector<std::shared_ptr<const Function>> functions;  // A loop's are its test and its body.
};

/// Adds the node's extension, which calls `functions` instead. Their further arguments are `more_inputs`.
const Node& extend(const Structure& structure, std::span<const std::shared_ptr<Function>> functions,
                   std::span<const Endpoint> more_inputs, Graph& library);

/// A copy that may be added to, with the shapes that follow from these of its arguments.
std::shared_ptr<Function> copy_function(const Function& function, std::span<const ValueInfo> arguments,
                                        const Graph& library);

/// Adds a node to forward code, whatever guards are in force and whatever is being traced. If the graph has that very
/// node from an earlier gradient, gives it instead.
const Node& add_forward(Graph& graph, const std::string& name, std::string_view op, std::vector<Endpoint> inputs,
                        Attrs attrs = {}, std::vector<const Node*> after = {});
/// The name of a node that is added for the sake of `value`.
std::string name_beside(Endpoint value, std::string_view purpose);
/// Some value of `dtype`, for where one is needed and will not be looked at.
Endpoint add_filler(Graph& graph, const std::string& name, DType dtype, const std::vector<const Node*>& after = {});
Endpoint add_empty_list(Graph& graph, const std::string& name, DType element, const std::vector<const Node*>& after);

/// The nodes whose values `roots` are computed from, in their graph's order.
std::vector<const Node*> ancestors(std::span<const Endpoint> roots);

/// What a value is a plain copy of.
Endpoint origin(Endpoint value);

}  // namespace runnel
