#pragma once

#include <set>
#include <span>
#include <string>
#include <vector>

#include "runnel/formats/meta_graph.h"
#include "runnel/runtime/session.h"

namespace runnel {

/// The nodes that make resource variables and ref variables.
std::vector<const Node*> variable_nodes(const Graph& graph);

/// Loads a SavedModel's folder into a graph and a session that someone else owns.
class ModelFolder {
 public:
  /// Imports the graph that has these tags. If `serialized` is given, it receives the `MetaGraphDef`.
  ModelFolder(std::string path, std::span<const std::string> tags, Graph& graph, std::string* serialized = nullptr);

  const MetaGraph& meta_graph() const { return meta_graph_; }

  /// Restores the variables of a session on that graph, and then runs the model's initializer.
  void initialize(Session& session, const RunOptions& options = {}) const;
  /// The nodes that `initialize` runs.
  std::vector<const Node*> targets() const;
  /// The ops without a kernel that `initialize` reaches.
  std::set<std::string> missing_ops(const Session& session) const;

 private:
  /// One run of the session.
  struct Stage {
    std::string purpose;
    std::vector<Feed> feeds;
    const Node* target;
  };

  void plan_stages(Graph& graph);

  std::string path_;
  MetaGraph meta_graph_;
  std::vector<Stage> stages_;
};

}  // namespace runnel
