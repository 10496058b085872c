#include "runnel/train/export.h"

#include <fcntl.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <optional>

#include "runnel/base/file.h"
#include "runnel/base/folders.h"
#include "runnel/base/path_handle.h"
#include "runnel/formats/checkpoint_files.h"
#include "runnel/formats/checkpoint_writer.h"
#include "runnel/formats/trainable_model.h"
#include "runnel/train/checkpoint_folder.h"
#include "runnel/train/graph_state.h"
#include "runnel/train/node_copier.h"
#include "runnel/train/saving_ops.h"
#include "runnel/variables/store_state.h"

namespace runnel {
namespace {

using namespace train;
namespace fs = std::filesystem;

/// A folder beside a model's, which takes its place in one step or else is removed.
class StagedFolder {
 public:
  explicit StagedFolder(const std::string& folder) : target_(canonical_path(folder)) {
    if (target_.size() > 1 && target_.ends_with('/')) target_.pop_back();
    if (folder.empty() || file_exists(target_)) throw FailedPrecondition("'{}' is not a folder to export to", folder);
    constexpr std::string_view parts_of_models[] = {
        "saved_model.pb", "saved_model.pbtxt", "variables", "assets", "fingerprint.pb", "debug", "keras_metadata.pb"};
    const bool is_model = file_exists(target_ + "/saved_model.pb") || file_exists(target_ + "/saved_model.pbtxt");
    for (const std::string& name : list_folder(target_)) {
      if (is_model && std::ranges::count(parts_of_models, name) > 0) continue;
      throw FailedPrecondition(
          "exporting would replace all of '{}', and '{}' in it is no part of a model. Choose "
          "another folder.",
          folder, name);
    }
    path_ = scratch_path(target_);
    create_folders(path_);
    lock_.emplace(path_).try_lock();
  }
  ~StagedFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }
  StagedFolder(const StagedFolder&) = delete;
  StagedFolder& operator=(const StagedFolder&) = delete;

  const std::string& path() const { return path_; }

  void publish() {
    take_place();
    remove_leftovers();
  }

 private:
  void take_place() {
    if (std::rename(path_.c_str(), target_.c_str()) == 0) return;
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(path_)) flush_to_disk(entry.path());
    if (renameat2(AT_FDCWD, path_.c_str(), AT_FDCWD, target_.c_str(), RENAME_EXCHANGE) == 0) return;
    // Not every file system can exchange two names.
    const std::string old = scratch_path(target_);
    if (std::rename(target_.c_str(), old.c_str()) == 0 && std::rename(path_.c_str(), target_.c_str()) == 0) {
      path_ = old;
      return;
    }
    const int problem = errno;
    std::rename(old.c_str(), target_.c_str());
    throw Unknown("cannot replace '{}': {}", target_, std::generic_category().message(problem));
  }

  /// An export that is killed leaves a folder as large as the model.
  void remove_leftovers() const {
    const std::string parent = folder_of(target_);
    for (const std::string& name : list_folder(parent)) {
      const std::string path = parent + name;
      if (!is_scratch_path(target_, path)) continue;
      std::error_code ignored;
      if (const PathHandle lock(path); lock.try_lock()) fs::remove_all(path, ignored);
    }
  }

  std::string target_;
  std::string path_;
  std::optional<PathHandle> lock_;
};

/// The path that a node holds, or null.
const std::string* path_in(const Node& node) {
  if (node.op->name() != "Const") return nullptr;
  const auto& value = node.attrs.get<Tensor>("value");
  return value.dtype() == DType::string && value.rank() == 0 ? &value.item<std::string>() : nullptr;
}

class Exporter {
 public:
  Exporter(Graph& graph, const std::vector<ExportedSignature>& signatures, const ExportOptions& options)
      : graph_(graph), store_(VariableStore::current(graph)), functions_(graph, copy_), copier_(copy_, &functions_) {
    for (const ExportedSignature& signature : signatures) need(signature);
    for (const AnyVariable& variable : options.variables) need(needed_nodes({endpoint_of(variable.handle()).node}));
    for (const std::string& path : options.assets) add_asset(path);
    for (const Operation& initializer : options.initializers) need_initializer(initializer);
    if (store_) need_table_initializers();
    const std::vector<const Node*> all = with_function_nodes(needed(), graph_);
    check_portable(all);
    if (store_) check_no_shards();
    state_ = state_among(all, graph_);
    need(state_);
    std::erase_if(state_, [&](const Node* node) { return is_constant_table(*node) && initialized_.contains(node); });

    copy_nodes();
    meta_graph_.tags = options.tags;
    for (const ExportedSignature& signature : signatures) {
      meta_graph_.signatures.push_back({signature.key, describe(signature.inputs), describe(signature.outputs)});
    }
  }

  void write(const std::string& folder, Session& session) {
    const std::vector<Saveable> saveables = write_variables(folder, session);
    for (const auto& [path, name] : assets_) {
      create_folders(folder + "/assets");
      write_file(join_path(folder, "assets/" + name), {read_file(path)});
    }
    const std::string saver_def = saveables.empty() ? "" : Saver(copy_, saveables).to_saver_def();
    const std::vector<std::string> variable_defs = describe_variables(saveables);
    write_file(folder + "/saved_model.pb", {serialize_saved_model(copy_, meta_graph_, saver_def, variable_defs)});
  }

 private:
  Endpoint endpoint_of(const AnyOperand& operand) const {
    if (&graph_of(operand) != &graph_) throw InvalidArgument("{} is in another graph than the first output", operand);
    return operand.endpoint();
  }

  std::vector<const Node*> needed() const {
    std::vector<const Node*> nodes;
    for (const auto& [id, node] : needed_) nodes.push_back(node);
    return nodes;
  }

  void need(std::span<const Node* const> nodes) {
    for (const Node* node : nodes) needed_.emplace(node->id, node);
  }

  void need(const ExportedSignature& signature) {
    if (signature.key.empty() || !keys_.insert(signature.key).second || signature.outputs.empty()) {
      throw InvalidArgument("signature '{}' needs a key of its own, and at least one output", signature.key);
    }
    std::set<Endpoint> inputs;
    std::vector<Endpoint> outputs;
    for (const auto& [key, input] : signature.inputs) {
      if (inputs.insert(endpoint_of(input)).second) continue;
      throw InvalidArgument("signature '{}' has {} as two of its inputs", signature.key, input);
    }
    for (const auto& [key, output] : signature.outputs) outputs.push_back(endpoint_of(output));
    const std::vector<const Node*> nodes = needed_for(outputs, inputs);
    for (const Node* node : nodes) {
      if (node->op->name() != "Placeholder") continue;
      throw InvalidArgument("signature '{}' depends on placeholder '{}'. Add it to the inputs.", signature.key,
                            node->name);
    }
    need(nodes);
    inputs_.merge(inputs);
  }

  void check_no_shards() const {
    for (const AnyVariable& variable : store_->all()) {
      if (!is_shard(variable) || !needed_.contains(variable.handle().endpoint().node->id)) continue;
      throw FailedPrecondition(
          "table '{}' is sharded over ranks. To export it, load its checkpoint in a single process.", variable.name());
    }
  }

  void add_asset(const std::string& path) {
    if (assets_.contains(path)) return;
    const fs::path file(path);
    const std::string extension = file.extension();
    const auto is_taken = [&](const std::string& stem) { return !asset_names_.insert(stem + extension).second; };
    assets_[path] = first_free_name(file.stem().string(), is_taken) + extension;
  }

  void need_initializer(Operation initializer) {
    if (!initializer.node() || initializer.node()->graph != &graph_) {
      throw InvalidArgument("an initializer is empty, or in another graph than the first output");
    }
    initializers_.push_back(initializer.node());
    const std::vector<const Node*> nodes = needed_nodes({initializer.node()});
    need(nodes);
    initialized_.insert(nodes.begin(), nodes.end());
    const std::vector<AnyOperand> listed = store_ ? store_->operands(collections::asset_paths) : Operands();
    for (const Node* node : nodes) {
      const bool reads_file = node->op->name().starts_with("InitializeTableFromTextFile");
      const bool is_listed = std::ranges::count(listed, Endpoint{node, 0}, &AnyOperand::endpoint) > 0;
      if (const std::string* path = path_in(reads_file ? *node->inputs[1].node : *node);
          path && (reads_file || is_listed)) {
        add_asset(*path);
      }
    }
  }

  /// Those that fill only constant tables which the signatures use, and need no feed.
  void need_table_initializers() {
    for (const Operation& initializer : store_->operations(collections::table_initializers)) {
      bool is_needed = false;
      bool is_fit = true;
      for (const Node* node : needed_nodes({initializer.node()})) {
        is_needed |= is_table(*node) && needed_.contains(node->id) && !initialized_.contains(node);
        is_fit &= node->op->name() != "Placeholder" && (!is_table(*node) || is_constant_table(*node));
      }
      if (is_needed && is_fit) need_initializer(initializer);
    }
  }

  void copy_nodes() {
    // Loaders call a variable by its node's name.
    for (const Node* node : state_) {
      const std::string name = variable_name_of(*node);
      if (node->name.ends_with("/VarHandleOp") && !graph_.find(name)) copier_.rename(*node, name);
    }
    functions_.adjust = [&](const Node& node, NodeSpec& copy) {
      const std::string* path = initialized_.contains(&node) ? path_in(node) : nullptr;
      if (!path || !assets_.contains(*path)) return;
      copy.attrs.set("value", scalar(assets_[*path]));
      meta_graph_.assets.push_back({.file_name = assets_[*path], .tensor_name = copy.name + ":0"});
    };
    const std::vector<const Node*> nodes = needed();
    copier_.stand_in_for(inputs_, nodes);
    copier_.copy(nodes);
    if (initializers_.empty()) return;
    NodeSpec all{.name = copy_.unique_name("initialize"), .op = &op_named("NoOp")};
    for (const Node* initializer : initializers_) all.control_inputs.push_back(&copier_[*initializer]);
    meta_graph_.init_op = copy_.add(std::move(all)).name;
  }

  std::vector<ModelTensor> describe(const NamedOperands& operands) const {
    std::vector<ModelTensor> tensors;
    for (const auto& [key, operand] : operands) {
      tensors.push_back({key, to_string(copier_[operand.endpoint()]), operand.dtype(), operand.shape()});
    }
    return tensors;
  }

  /// Gives the copy's saveables, one for each node of `state_`.
  std::vector<Saveable> write_variables(const std::string& folder, Session& session) const {
    const std::vector<std::vector<Tensor>> values = read_state(session, state_);
    std::vector<Saveable> saveables;
    std::vector<SavedTensor> tensors;
    for (size_t i = 0; i < state_.size(); ++i) {
      const Node& copy = copier_[*state_[i]];
      const std::vector<std::string> keys = keys_of(saveables.emplace_back(saveable_of(copy, copy.name)));
      for (size_t part = 0; part < keys.size(); ++part) tensors.push_back({keys[part], values[i][part]});
    }
    create_folders(folder + "/variables");
    if (!tensors.empty()) write_checkpoint(folder + "/variables/variables", tensors);
    return saveables;
  }

  std::vector<std::string> describe_variables(std::span<const Saveable> saveables) {
    std::map<const Node*, bool> is_trainable;
    if (store_) {
      for (const auto& variable : store_->state().variables) {
        is_trainable[variable.handle().endpoint().node] = variable.role().trainable;
      }
    }
    // A `VariableDef` must name an initializer, though a loader runs none.
    const Operation nothing = apply_op(copy_, "NoOp").operation;
    std::vector<std::string> defs;
    for (size_t i = 0; i < state_.size(); ++i) {
      if (state_[i]->op->name() != "VarHandleOp") continue;
      const VariableRole role{.trainable = is_trainable.try_emplace(state_[i], true).first->second};
      const AnyOperand handle(Endpoint{&copier_[*state_[i]], 0});
      defs.push_back(AnyVariable::from_handle(handle, saveables[i].name, role, nothing).to_proto());
    }
    return defs;
  }

  Graph& graph_;
  const VariableStore* store_;
  std::set<std::string> keys_;
  std::set<Endpoint> inputs_;
  std::map<int, const Node*> needed_;
  std::vector<const Node*> initializers_;
  std::set<const Node*> initialized_;          // What those depend on.
  std::vector<const Node*> state_;             // What the checkpoint holds.
  std::map<std::string, std::string> assets_;  // Names in the model, by their paths here.
  std::set<std::string> asset_names_;

  Graph copy_;
  FunctionCopier functions_;
  NodeCopier copier_;
  MetaGraph meta_graph_;
};

}  // namespace

void export_saved_model(const std::string& folder, Session& session, const std::vector<ExportedSignature>& signatures,
                        const ExportOptions& options) {
  if (signatures.empty() || signatures[0].outputs.empty() || options.tags.empty()) {
    throw InvalidArgument("a SavedModel needs a tag, and a signature with an output");
  }
  Exporter exporter(graph_of(signatures[0].outputs.begin()->second), signatures, options);
  StagedFolder staged(folder);
  exporter.write(staged.path(), session);
  staged.publish();
}

}  // namespace runnel
