#include "runnel/runtime/saved_model.h"

#include <algorithm>
#include <set>

#include "runnel/base/file.h"
#include "runnel/base/memory_folder.h"
#include "runnel/base/text.h"
#include "runnel/formats/graph_def.h"
#include "runnel/graph/build_only.h"
#include "runnel/graph/resources.h"
#include "runnel/graph/variable_state.h"
#include "runnel/runtime/model_folder.h"
#include "runnel/runtime/model_tensors.h"

namespace runnel {
namespace {

/// A signature's tensors, found in the graph once.
struct BoundSignature {
  const ModelSignature* signature;
  std::vector<Endpoint> feeds;
  std::vector<Endpoint> fetches;
};

[[noreturn]] void throw_bad_call(const ModelSignature& signature, std::string_view problem) {
  throw InvalidArgument("{}. {}", problem, describe_inputs(signature));
}

/// Says why the keys of a call are not exactly the signature's.
[[noreturn]] void throw_wrong_keys(const ModelSignature& signature, std::span<const ModelInput> inputs) {
  for (const ModelInput& input : inputs) {
    if (std::ranges::count(signature.inputs, input.key, &ModelTensor::key) == 0) {
      throw_bad_call(signature, fmt::format("there is no input '{}'", input.key));
    }
    if (std::ranges::count(inputs, input.key, &ModelInput::key) > 1) {
      throw_bad_call(signature, fmt::format("input '{}' is given twice", input.key));
    }
  }
  std::vector<std::string_view> absent;
  for (const ModelTensor& wanted : signature.inputs) {
    if (std::ranges::count(inputs, wanted.key, &ModelInput::key) == 0) absent.push_back(wanted.key);
  }
  throw_bad_call(signature, fmt::format("no value is given for {}", comma_list(absent)));
}

std::vector<Feed> checked_feeds(const BoundSignature& bound, std::span<const ModelInput> inputs) {
  const ModelSignature& signature = *bound.signature;
  if (inputs.size() != signature.inputs.size()) throw_wrong_keys(signature, inputs);
  std::vector<Feed> feeds;
  feeds.reserve(inputs.size());
  for (const ModelTensor& wanted : signature.inputs) {
    const auto input = std::ranges::find(inputs, wanted.key, &ModelInput::key);
    if (input == inputs.end()) throw_wrong_keys(signature, inputs);
    const Endpoint target = bound.feeds[feeds.size()];
    const Tensor& value = input->value;
    if (value.dtype() != target.info().dtype) {
      throw_bad_call(signature,
                     fmt::format("input '{}' is {}, not {}", wanted.key, value.dtype(), target.info().dtype));
    }
    if (!value.shape().compatible_with(wanted.shape)) {
      throw_bad_call(signature,
                     fmt::format("input '{}' has shape {}, not {}", wanted.key, value.shape(), wanted.shape));
    }
    feeds.emplace_back(target, value);
  }
  return feeds;
}

/// For each node's id, whether it is one of `pending` or one of those depends on it.
std::vector<bool> reached_from(const Graph& graph, std::vector<const Node*> pending) {
  std::vector<bool> reached(graph.node_count());
  while (!pending.empty()) {
    const Node* node = pending.back();
    pending.pop_back();
    if (reached[node->id]) continue;
    reached[node->id] = true;
    for (const Endpoint& input : node->inputs) pending.push_back(input.node);
    pending.insert(pending.end(), node->control_inputs.begin(), node->control_inputs.end());
  }
  return reached;
}

/// Files that are only for loading are borrowed. A call may read any other, so it is copied.
std::unique_ptr<MemoryFolder> mount(const ModelFiles& files, FunctionRef<bool(std::string_view)> is_only_for_loading) {
  auto memory = std::make_unique<MemoryFolder>();
  for (const ModelFiles::value_type& file : files) {
    if (is_only_for_loading(file.first)) {
      memory->add_borrowed(file.first, file.second);
    } else {
      memory->add_copy(file.first, file.second);
    }
  }
  return memory;
}

}  // namespace

const Tensor& ModelOutputs::operator[](std::string_view key) const {
  const auto output = std::ranges::find(signature_->outputs, key, &ModelTensor::key);
  if (output == signature_->outputs.end()) {
    throw NotFound("there is no output '{}'. Signature '{}' gives {}.", key, signature_->key,
                   comma_list(signature_->outputs, &ModelTensor::key));
  }
  return values_[output - signature_->outputs.begin()];
}

struct SavedModel::State {
  /// `import` fills the graph. `files` is null if the model's are on a disk.
  State(std::unique_ptr<MemoryFolder> files, FunctionRef<ModelFolder(Graph&)> import, const ModelOptions& options)
      : memory(std::move(files)), folder(import(graph)), session(graph, options.session) {
    const std::string& path = folder.path();
    for (const ModelSignature& signature : folder.meta_graph().signatures) {
      try {
        signatures.push_back(
            {&signature, endpoints_of(graph, signature.inputs), endpoints_of(graph, signature.outputs)});
      } catch (...) {
        rethrow_with_context(fmt::format("signature '{}' of model '{}'", signature.key, path));
      }
    }
    for (const std::string& open : options.open_folders) session.open_folder(open);
    for (const std::string& open : options.open_addresses) session.open_address(open);
    if (options.initialize) {
      initialize(path);
    } else {
      session.confine_files(path);
    }
    if (memory) memory->remove_borrowed();
  }

  /// A model that cannot load is never called, so the error also lists what its signatures lack.
  void initialize(const std::string& path) try { folder.initialize(session); } catch (const Unimplemented&) {
    std::set<std::string> missing = folder.missing_ops(session);
    if (missing.empty()) throw;
    for (const BoundSignature& bound : signatures) add_missing_ops(bound, missing);
    throw Unimplemented("loading and calling model '{}' reaches ops that have no kernel: {}", path,
                        describe_missing_ops(std::vector(missing.begin(), missing.end())));
  }

  void add_missing_ops(const BoundSignature& bound, std::set<std::string>& missing) const {
    for (std::string& op : session.missing_ops(bound.feeds, bound.fetches)) missing.insert(std::move(op));
  }

  const BoundSignature& find(std::string_view key) const {
    if (key.empty() && signatures.size() == 1) return signatures[0];
    if (key.empty()) key = "serving_default";
    for (const BoundSignature& bound : signatures) {
      if (bound.signature->key == key) return bound;
    }
    throw NotFound("the model has no signature '{}'. It has: {}.", key,
                   comma_list(folder.meta_graph().signatures, &ModelSignature::key));
  }

  /// By name. Keras also leaves handles in the graph that nothing restores or reads, and those are left out.
  std::vector<const Node*> used_variables() const {
    std::vector<const Node*> roots = folder.targets();
    for (const BoundSignature& bound : signatures) {
      for (const Endpoint& fetch : bound.fetches) roots.push_back(fetch.node);
    }
    const std::vector<bool> used = reached_from(graph, std::move(roots));
    std::vector<const Node*> nodes = variable_nodes(graph);
    std::erase_if(nodes, [&](const Node* node) { return node->id >= std::ssize(used) || !used[node->id]; });
    std::ranges::sort(nodes, {}, &Node::name);
    return nodes;
  }

  std::unique_ptr<MemoryFolder> memory;
  Graph graph;
  ModelFolder folder;
  Session session;
  std::vector<BoundSignature> signatures;
};

SavedModel::SavedModel(const std::string& folder, const ModelOptions& options)
    : state_(std::make_unique<State>(
          nullptr, [&](Graph& graph) { return ModelFolder(folder, options.tags, graph); }, options)) {}

SavedModel SavedModel::from_bytes(const ModelFiles& files, const ModelOptions& options) {
  if (!files.contains("saved_model.pb") && !files.contains("saved_model.pbtxt")) {
    throw NotFound("there is no saved_model.pb among the files: {}", comma_list(files, &ModelFiles::value_type::first));
  }
  std::unique_ptr<MemoryFolder> memory = mount(files, [](std::string_view name) {
    return name.starts_with("saved_model.pb") || name.starts_with("variables/");
  });
  const std::string path = memory->path();
  const auto import = [&](Graph& graph) { return ModelFolder(path, options.tags, graph); };
  return SavedModel(std::make_unique<State>(std::move(memory), import, options));
}

SavedModel SavedModel::from_checkpoint(const std::string& meta_graph_path, const std::string& prefix,
                                       const ModelOptions& options) {
  const auto import = [&](Graph& graph) { return ModelFolder::of_checkpoint(meta_graph_path, prefix, graph); };
  return SavedModel(std::make_unique<State>(nullptr, import, options));
}

SavedModel SavedModel::from_checkpoint(const ModelFiles& files, const std::string& meta_graph_path,
                                       const std::string& prefix, const ModelOptions& options) {
  std::unique_ptr<MemoryFolder> memory = mount(files, [&](std::string_view name) {
    return name == meta_graph_path || name == prefix || name == prefix + ".index" ||
           name.starts_with(prefix + ".data-");
  });
  const std::string path = memory->path();
  const auto import = [&](Graph& graph) {
    return ModelFolder::of_checkpoint(join_path(path, meta_graph_path), join_path(path, prefix), graph);
  };
  return SavedModel(std::make_unique<State>(std::move(memory), import, options));
}

SavedModel SavedModel::from_graph_def(std::string_view bytes, const ModelOptions& options) {
  auto no_files = std::make_unique<MemoryFolder>();
  const std::string path = no_files->path();
  const auto import = [&](Graph& graph) {
    import_graph_def(graph, bytes);
    if (graph.node_count() == 0) throw InvalidArgument("the {} bytes hold no nodes. Is the file empty?", bytes.size());
    return ModelFolder(path);
  };
  return SavedModel(std::make_unique<State>(std::move(no_files), import, options));
}

SavedModel::SavedModel(std::unique_ptr<State> state) : state_(std::move(state)) {}
SavedModel::SavedModel(SavedModel&& other) noexcept = default;
SavedModel& SavedModel::operator=(SavedModel&& other) noexcept = default;
SavedModel::~SavedModel() = default;

const MetaGraph& SavedModel::meta_graph() const { return state_->folder.meta_graph(); }
const ModelSignature& SavedModel::signature(std::string_view key) const { return *state_->find(key).signature; }
Graph& SavedModel::graph() { return state_->graph; }
Session& SavedModel::session() { return state_->session; }

ModelOutputs SavedModel::run(std::string_view signature_key, std::span<const ModelInput> inputs,
                             const RunOptions& options) {
  const BoundSignature& bound = state_->find(signature_key);
  return {*bound.signature, state_->session.run(checked_feeds(bound, inputs), bound.fetches, {}, options)};
}

std::vector<Tensor> SavedModel::fetch(const std::vector<ModelInput>& feeds, const std::vector<std::string>& fetches,
                                      const std::vector<std::string>& targets, const RunOptions& options) {
  std::vector<Feed> values;
  std::vector<Endpoint> endpoints;
  std::vector<const Node*> nodes;
  for (const ModelInput& feed : feeds) values.emplace_back(graph().operand(feed.key), feed.value);
  for (const std::string& name : fetches) endpoints.push_back(graph().operand(name).endpoint());
  for (const std::string& name : targets) nodes.push_back(&node_named(graph(), name));
  return session().run(values, endpoints, nodes, options);
}

std::vector<std::string> SavedModel::missing_ops(std::string_view signature_key) const {
  const BoundSignature& bound = state_->find(signature_key);
  std::set<std::string> missing = state_->folder.missing_ops(state_->session);
  state_->add_missing_ops(bound, missing);
  return {missing.begin(), missing.end()};
}

std::vector<ModelVariable> SavedModel::variables() const {
  std::vector<ModelVariable> variables;
  for (const Node* node : state_->used_variables()) {
    variables.push_back({node->name, node->attrs.get<DType>("dtype"), node->attrs.get<Shape>("shape")});
  }
  return variables;
}

Tensor SavedModel::read_variable(std::string_view name) {
  const std::vector<const Node*> nodes = state_->used_variables();
  const auto found = std::ranges::find(nodes, name, &Node::name);
  if (found == nodes.end()) {
    throw NotFound("the model has no variable '{}'. It has: {}.", name, comma_list(nodes, &Node::name));
  }
  const Node* node = *found;
  const Tensor fetched = state_->session.run({}, AnyOperand(Endpoint{node, 0}));
  return node->outputs[0].is_ref ? fetched : object_of<VariableState>(fetched).read().copy();
}

}  // namespace runnel
