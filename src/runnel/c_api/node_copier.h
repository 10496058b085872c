#pragma once

#include <map>
#include <utility>
#include <vector>

#include "runnel/base/hash_index.h"
#include "runnel/graph/graph.h"

namespace runnel {

/// Copies nodes from one graph to another, in an order in which each comes after its inputs.
class NodeCopier {
 public:
  explicit NodeCopier(Graph& target) : target_(target) {}

  /// Copies use `replacement` wherever the originals use `original`.
  void replace(Endpoint original, Endpoint replacement) { replaced_[original] = replacement; }
  /// A null `replacement` drops the control edge.
  void replace_control(const Node& original, const Node* replacement) { replaced_controls_[&original] = replacement; }

  /// `node` with its inputs in the target's terms. Throws if one was neither copied nor replaced.
  NodeSpec translate(const Node& node) const;
  const Node& add(const Node& original, NodeSpec spec);
  /// Gives each `Merge` the input that comes after it. Call it last.
  void close_loops() const;

  Endpoint copy_of(Endpoint original) const;
  const Node& copy_of(const Node& original) const;

 private:
  Graph& target_;
  std::map<Endpoint, Endpoint> replaced_;
  std::map<const Node*, const Node*> replaced_controls_;
  std::vector<std::pair<const Node*, const Node*>> copies_;  // Each after its original.
  HashIndex index_;
};

}  // namespace runnel
