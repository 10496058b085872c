#pragma once

// Copies the part of a graph that some tensors need: for export, for freezing, and to call a loaded model anew.

#include <functional>
#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "runnel/graph/graph.h"

namespace runnel::train {

/// `roots` and what they depend on other than through `cuts`, in their graph's order.
std::vector<const Node*> needed_nodes(std::vector<const Node*> roots, const std::set<Endpoint>& cuts = {});
/// The same for the nodes of `results`.
std::vector<const Node*> needed_for(std::span<const Endpoint> results, const std::set<Endpoint>& cuts = {});

/// `nodes`, and then those that the functions which they call need, to any depth.
std::vector<const Node*> with_function_nodes(std::vector<const Node*> nodes, const Graph& library);

class FunctionCopier;

/// Copies nodes of one graph or function into another, without their devices.
///
/// A variable's handle or ref may be replaced by a value. The nodes that read it or hand it on are then changed to
/// suit, and one that writes it throws `InvalidArgument`.
class NodeCopier {
 public:
  /// With no `functions`, the copies call the same ones as the originals.
  explicit NodeCopier(Graph& to, FunctionCopier* functions = nullptr, std::string prefix = {});

  /// Has the copies use `replacement`.
  void replace(Endpoint original, Endpoint replacement) { endpoints_[original] = replacement; }
  void replace(const Node& original, const Node& replacement) { nodes_[&original] = &replacement; }
  /// Makes placeholders of those `inputs` whose nodes are not among the `needed`, which are in their graph's order.
  void stand_in_for(const std::set<Endpoint>& inputs, std::span<const Node* const> needed);
  /// Gives the node's copy another name.
  void rename(const Node& node, std::string name) { names_[&node] = std::move(name); }
  /// Those that it has copied or replaced already are left out.
  void copy(std::span<const Node* const> nodes);

  bool has(const Node& node) const { return nodes_.contains(&node); }
  Endpoint operator[](Endpoint original) const;
  const Node& operator[](const Node& original) const { return *nodes_.at(&original); }

 private:
  std::string name_for(const Node& node) const;
  NodeSpec spec_for(const Node& node) const;

  Graph& to_;
  FunctionCopier* functions_;
  std::string prefix_;
  std::map<const Node*, const Node*> nodes_;
  std::map<Endpoint, Endpoint> endpoints_;
  std::map<const Node*, std::string> names_;
};

/// Copies functions from one library to another, once for each set of argument types.
class FunctionCopier {
 public:
  FunctionCopier(const Graph& from, Graph& to) : from_(from), to_(to) {}

  /// Copies the functions of a node, and points its attributes at the copies. `is_value[i]` says that input i was a
  /// variable's handle, and now is its value.
  void copy_functions(NodeSpec& spec, const std::vector<bool>& is_value);

  /// If set, it sees each node before that is copied, here and in functions, and may make it another.
  std::function<void(const Node& original, NodeSpec& copy)> adjust;

 private:
  struct Copy {
    std::shared_ptr<const Function> original;
    std::vector<DType> arguments;
    std::shared_ptr<Function> function;
  };

  /// An `invalid` argument keeps its type.
  const Function& copy(const FunctionName& name, std::vector<DType> arguments);

  const Graph& from_;
  Graph& to_;
  std::multimap<const Function*, Copy> copies_;
  std::set<std::string> names_;
};

}  // namespace runnel::train
