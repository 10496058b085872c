#pragma once

#include <set>
#include <span>
#include <string>
#include <vector>

#include "runnel/formats/meta_graph.h"
#include "runnel/runtime/session.h"

namespace runnel {

/// Files sometimes name a node by its first output. Throws `NotFound`.
const Node& node_named(const Graph& graph, std::string_view name);

/// The nodes that make resource variables and ref variables.
std::vector<const Node*> variable_nodes(const Graph& graph);

/// Loads a model's files into a graph and a session that someone else owns.
class ModelFolder {
 public:
  /// Imports the graph that has these tags. If `serialized` is given, it receives the `MetaGraphDef`.
  ModelFolder(std::string path, std::span<const std::string> tags, Graph& graph, std::string* serialized = nullptr);
  /// Imports a `MetaGraphDef`, whose variables are in the checkpoint with this prefix. Its folder is the file's.
  static ModelFolder of_checkpoint(const std::string& meta_graph_path, const std::string& prefix, Graph& graph);
  /// For a graph that has nothing to restore or initialize.
  explicit ModelFolder(std::string path) : path_(std::move(path)) {}

  const std::string& path() const { return path_; }
  const MetaGraph& meta_graph() const { return meta_graph_; }

  /// Confines a session on that graph, restores its variables, and then runs the model's initializer.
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
    /// The model chooses the names of its assets, so feeding those must allow nothing.
    bool is_fed_callers_paths = false;
  };

  void plan_stages(Graph& graph);
  Stage restoring(Graph& graph, const std::string& checkpoint, std::vector<Feed> feeds) const;

  std::string path_;
  MetaGraph meta_graph_;
  std::vector<Stage> stages_;
};

}  // namespace runnel
