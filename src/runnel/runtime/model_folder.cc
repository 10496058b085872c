#include "runnel/runtime/model_folder.h"

#include "runnel/base/file.h"
#include "runnel/base/folders.h"

namespace runnel {
namespace {

std::string find_graph_file(const std::string& folder) {
  std::string path = join_path(folder, "saved_model.pb");
  if (file_exists(path)) return path;
  if (file_exists(path + "txt")) return path + "txt";
  if (folder.ends_with(".keras") || folder.ends_with(".h5")) {
    throw NotFound("'{}' is not a SavedModel. In Keras, load it and call model.export(folder).", folder);
  }
  if (file_exists(folder)) {
    throw NotFound(
        "'{}' is a file. Give the folder that holds saved_model.pb. A frozen graph is imported as a GraphDef.", folder);
  }
  // Programs that were written for TensorFlow look for the first words.
  const char* problem = folder_exists(folder) ? "there is no saved_model.pb in" : "there is no folder";
  throw NotFound("Could not find SavedModel: {} '{}'. Give the folder that holds saved_model.pb.", problem, folder);
}

}  // namespace

const Node& node_named(const Graph& graph, std::string_view name) {
  const Node* node = graph.find(name.substr(0, name.find(':')));
  if (!node) throw NotFound("the graph has no node '{}'", name);
  return *node;
}

std::vector<const Node*> variable_nodes(const Graph& graph) {
  std::vector<const Node*> nodes;
  for (int id = 0; id < graph.node_count(); ++id) {
    const std::string& op = graph.node(id).op->name();
    if (op == "VarHandleOp" || op == "VariableV2" || op == "Variable") nodes.push_back(&graph.node(id));
  }
  return nodes;
}

ModelFolder::ModelFolder(std::string path, std::span<const std::string> tags, Graph& graph, std::string* serialized)
    : path_(std::move(path)), meta_graph_(import_meta_graph(graph, find_graph_file(path_), tags, serialized)) {
  try {
    plan_stages(graph);
  } catch (...) {
    rethrow_with_context(fmt::format("model '{}'", path_));
  }
}

ModelFolder ModelFolder::of_checkpoint(const std::string& meta_graph_path, const std::string& prefix, Graph& graph) {
  ModelFolder model(folder_of(meta_graph_path));
  model.meta_graph_ = import_meta_graph(graph, meta_graph_path);
  if (model.meta_graph_.restore_op.empty()) {
    throw FailedPrecondition("'{}' has no saver to restore with. Export it with a tf.train.Saver.", meta_graph_path);
  }
  model.stages_.push_back(model.restoring(graph, prefix, {}));
  model.stages_.back().is_fed_callers_paths = true;
  return model;
}

ModelFolder::Stage ModelFolder::restoring(Graph& graph, const std::string& checkpoint, std::vector<Feed> feeds) const {
  feeds.emplace_back(graph.operand(meta_graph_.checkpoint_tensor), scalar(checkpoint));
  return {"restore the variables", std::move(feeds), &node_named(graph, meta_graph_.restore_op)};
}

void ModelFolder::plan_stages(Graph& graph) {
  std::vector<Feed> assets;
  for (const ModelAsset& asset : meta_graph_.assets) {
    assets.emplace_back(graph.operand(asset.tensor_name), scalar(join_path(path_, "assets/" + asset.file_name)));
  }
  const std::string checkpoint = join_path(path_, "variables/variables");
  // A model with no variables may have a saver and yet no checkpoint.
  if (!meta_graph_.restore_op.empty() && (file_exists(checkpoint + ".index") || !variable_nodes(graph).empty())) {
    stages_.push_back(restoring(graph, checkpoint, assets));
  }
  if (!meta_graph_.init_op.empty()) {
    stages_.push_back({"run the initializer", assets, &node_named(graph, meta_graph_.init_op)});
  }
}

void ModelFolder::initialize(Session& session, const RunOptions& options) const {
  for (const Stage& stage : stages_) {
    session.confine_files(path_, stage.is_fed_callers_paths);
    try {
      session.run(stage.feeds, {}, std::span(&stage.target, 1), options);
    } catch (...) {
      rethrow_with_context(fmt::format("cannot {} of model '{}'", stage.purpose, path_));
    }
  }
  session.confine_files(path_);
}

std::vector<const Node*> ModelFolder::targets() const {
  std::vector<const Node*> nodes;
  for (const Stage& stage : stages_) nodes.push_back(stage.target);
  return nodes;
}

std::set<std::string> ModelFolder::missing_ops(const Session& session) const {
  std::set<std::string> missing;
  for (const Stage& stage : stages_) {
    std::vector<Endpoint> feeds;
    for (const Feed& feed : stage.feeds) feeds.push_back(feed.target);
    for (std::string& op : session.missing_ops(feeds, {}, std::span(&stage.target, 1))) missing.insert(std::move(op));
  }
  return missing;
}

}  // namespace runnel
