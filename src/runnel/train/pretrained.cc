#include "runnel/train/pretrained.h"

#include <algorithm>

#include "runnel/base/file.h"
#include "runnel/base/text.h"
#include "runnel/formats/trainable_model.h"
#include "runnel/graph/op_spec.h"
#include "runnel/runtime/model_tensors.h"
#include "runnel/train/graph_state.h"
#include "runnel/train/node_copier.h"
#include "runnel/variables/store_state.h"

namespace runnel::train {
namespace {

/// The calls that lead to a node, and then the node.
using NodePath = std::vector<const Node*>;

std::set<Endpoint> inputs_of(Graph& graph, const ModelSignature& signature) {
  const std::vector<Endpoint> inputs = endpoints_of(graph, signature.inputs);
  return {inputs.begin(), inputs.end()};
}

std::vector<const Node*> nodes_of(Graph& graph, const ModelSignature& signature) {
  return needed_for(endpoints_of(graph, signature.outputs), inputs_of(graph, signature));
}

std::shared_ptr<const Function> callee_of(const Graph& library, const Node& node) {
  return node.op->name().ends_with("PartitionedCall") ? library.function(node.attrs.get<FunctionName>("f")) : nullptr;
}

void add_paths(const Graph& library, std::span<const Node* const> nodes, const NodePath& calls,
               std::vector<NodePath>& paths) {
  for (const Node* node : nodes) {
    NodePath path = calls;
    path.push_back(node);
    const std::shared_ptr<const Function> callee = callee_of(library, *node);
    if (callee && std::ranges::count(calls, node) == 0) add_paths(library, needed_for(callee->results), path, paths);
    const bool is_source = node->inputs.empty() || node->op->name() == "ReadVariableOp";
    if (!node->outputs.empty() && !is_source) paths.push_back(std::move(path));
  }
}

std::vector<NodePath> paths_of(Graph& graph, const ModelSignature& signature) {
  std::vector<NodePath> paths;
  add_paths(graph, nodes_of(graph, signature), {}, paths);
  return paths;
}

/// Keras 2 gives each layer a function, in which names such as "Relu" say little without those of the calls.
std::string name_of(const NodePath& path) {
  std::string name;
  for (const Node* call : std::span(path).first(path.size() - 1))
    name += call->name.substr(0, call->name.rfind('/') + 1);
  return name + path.back()->name;
}

/// The item with that name, or else the only one whose name ends with it after a slash.
template <class Item, class NameOf>
const Item& find_by_ending(const std::vector<Item>& items, const NameOf& name_of_item, std::string_view name,
                           std::string_view kind, std::string_view hint) {
  std::vector<const Item*> found;
  for (const Item& item : items) {
    const std::string full = std::invoke(name_of_item, item);
    if (full == name) return item;
    if (full.ends_with(fmt::format("/{}", name))) found.push_back(&item);
  }
  if (found.size() == 1) return *found[0];
  if (found.empty()) throw NotFound("the model has no {} '{}'. {}", kind, name, hint);
  throw NotFound("the model has no {} '{}', but several end so: {}", kind, name,
                 comma_list(found, [&](const Item* item) { return std::invoke(name_of_item, *item); }));
}

/// Keras 3 saves each weight twice, and its signatures may use the one called "NAME_1". This gives the other, if no
/// signature uses that, or else the node itself.
const Node& unused_twin_of(const Node& handle, const std::map<int, const Node*>& used) {
  constexpr std::string_view suffix = "_1";
  const std::string_view name = handle.name;
  const Node* twin = name.ends_with(suffix) ? handle.graph->find(name.substr(0, name.size() - suffix.size())) : nullptr;
  return twin && !used.contains(twin->id) && twin->op == handle.op &&
                 twin->outputs[0].contents == handle.outputs[0].contents
             ? *twin
             : handle;
}

/// Copies the nodes of a signature, or of a function in it, into the model's graph. State is shared.
class Replay {
 public:
  explicit Replay(Graph& graph) : graph_(graph), copier_(graph, nullptr, graph.unique_name("pretrained") + "/") {}

  Replay(Graph& graph, const ModelSignature& signature, const NamedOperands& inputs) : Replay(graph) {
    if (FunctionBuilder::tracing(graph))
      throw FailedPrecondition("a loaded model cannot be called in a traced function");
    for (const auto& [key, operand] : inputs) {
      if (std::ranges::count(signature.inputs, key, &ModelTensor::key) > 0) continue;
      throw InvalidArgument("there is no input '{}'. {}", key, describe_inputs(signature));
    }
    for (const ModelTensor& wanted : signature.inputs) {
      const auto given = inputs.find(wanted.key);
      const Endpoint original = graph.operand(wanted.tensor_name).endpoint();
      if (given == inputs.end() || &given->second.environment() != &graph ||
          given->second.dtype() != original.info().dtype || !given->second.shape().compatible_with(wanted.shape)) {
        throw InvalidArgument("input '{}' is missing, is not in the model's graph, or has another type or shape. {}",
                              wanted.key, describe_inputs(signature));
      }
      bind(original, given->second.endpoint());
    }
  }

  void bind(Endpoint original, Endpoint given) {
    bound_.insert(original);
    copier_.replace(original, given);
  }

  std::vector<Endpoint> compute(std::span<const Endpoint> results) {
    const std::vector<const Node*> nodes = needed_for(results, bound_);
    for (const Node* node : nodes) {
      const bool is_state =
          node->inputs.empty() && (node->op->spec.traits.names_resource || is_variable(*node) || is_table(*node));
      if (is_state && node->graph == &graph_) copier_.replace(*node, *node);
    }
    copier_.copy(nodes);
    std::vector<Endpoint> copies;
    for (const Endpoint& result : results) copies.push_back(copier_[result]);
    return copies;
  }

  /// Spreads out the calls along `path`, as far as they are needed.
  Endpoint compute_inside(std::span<const Node* const> path, int output) {
    if (path.size() == 1) return compute(std::array{Endpoint{path[0], output}})[0];
    const std::shared_ptr<const Function> callee = callee_of(graph_, *path[0]);
    const std::vector<Endpoint> arguments = compute(path[0]->inputs);
    Replay inner(graph_);
    for (size_t i = 0; i < callee->arguments.size(); ++i) inner.bind({callee->arguments[i], 0}, arguments.at(i));
    return inner.compute_inside(path.subspan(1), output);
  }

 private:
  Graph& graph_;
  NodeCopier copier_;
  std::set<Endpoint> bound_;
};

}  // namespace

Pretrained::Pretrained(const std::string& folder, const ModelOptions& options, StoreOptions store)
    : model_(folder, options), store_(model_.graph(), store) {
  const std::string file = join_path(folder, "saved_model.pb");
  const std::set<std::string> fixed =
      file_exists(file) ? untrainable_variables(read_file(file)) : std::set<std::string>();
  std::map<int, const Node*> handles;
  for (const ModelSignature& signature : model_.signatures()) {
    for (const Node* node : nodes_of(graph(), signature)) {
      if (node->op->name() == "VarHandleOp") handles.emplace(node->id, node);
    }
  }
  for (const auto& [id, node] : handles) {
    const Node& twin = unused_twin_of(*node, handles);
    const std::string name = first_free_name(
        variable_name_of(twin), [&](const std::string& candidate) { return store_.find(candidate).has_value(); });
    const VariableRole role{.trainable = !fixed.contains(node->name) && !fixed.contains(twin.name)};
    store_.add(loaded_.emplace_back(AnyVariable::from_handle(AnyOperand(Endpoint{node, 0}), name, role)));
    // New layers must not take the names of the loaded ones.
    for (size_t end = name.find('/'); end != std::string::npos; end = name.find('/', end + 1)) {
      store_.state().scope_names.insert(name.substr(0, end));
    }
  }
}

AnyVariable Pretrained::variable(std::string_view name) const {
  return find_by_ending(loaded_, &AnyVariable::name, name, "variable",
                        fmt::format("It has: {}.", comma_list(loaded_, &AnyVariable::name)));
}

std::vector<AnyVariable> Pretrained::trainable(std::string_view part) const {
  std::vector<AnyVariable> found = loaded_;
  std::erase_if(found, [&](const AnyVariable& variable) {
    const bool has_part = fmt::format("/{}/", variable.name()).find(fmt::format("/{}/", part)) != std::string::npos;
    return !variable.role().trainable || !(part.empty() || has_part);
  });
  if (!found.empty()) return found;
  throw NotFound("no trainable resource variable of the model has '{}' in its name. It has: {}.", part,
                 comma_list(loaded_, &AnyVariable::name));
}

std::function<bool(const AnyVariable&)> Pretrained::new_variables_and(std::string_view part) const {
  std::set<std::string> fixed;
  for (const AnyVariable& variable : loaded_) fixed.insert(variable.name());
  for (const AnyVariable& variable : trainable(part)) fixed.erase(variable.name());
  return [fixed](const AnyVariable& variable) { return !fixed.contains(variable.name()); };
}

NamedOperands Pretrained::call(const NamedOperands& inputs, std::string_view signature_key) {
  const ModelSignature& signature = model_.signature(signature_key);
  const std::vector<Endpoint> results =
      Replay(graph(), signature, inputs).compute(endpoints_of(graph(), signature.outputs));
  NamedOperands outputs;
  for (size_t i = 0; i < results.size(); ++i) {
    const ModelTensor& declared = signature.outputs[i];
    if (declared.shape.compatible_with(results[i].info().shape)) graph().refine_shape(results[i], declared.shape);
    outputs.emplace(declared.key, AnyOperand(results[i]));
  }
  return outputs;
}

AnyOperand Pretrained::call_until(std::string_view tensor, const NamedOperands& inputs,
                                  std::string_view signature_key) {
  const ModelSignature& signature = model_.signature(signature_key);
  const size_t colon = tensor.find(':');
  const std::vector<NodePath> paths = paths_of(graph(), signature);
  const NodePath& path =
      find_by_ending(paths, name_of, tensor.substr(0, colon), "tensor", "tensor_names() lists them.");
  const int output = colon == std::string::npos ? 0 : parse_integer<int>(tensor.substr(colon + 1)).value_or(-1);
  if (output < 0 || output >= std::ssize(path.back()->outputs)) {
    throw NotFound("the model has no tensor '{}': that node has {} outputs", tensor, path.back()->outputs.size());
  }
  return AnyOperand(Replay(graph(), signature, inputs).compute_inside(path, output));
}

std::vector<std::string> Pretrained::tensor_names(std::string_view signature_key) {
  std::vector<std::string> names;
  for (const NodePath& path : paths_of(graph(), model_.signature(signature_key))) names.push_back(name_of(path));
  return names;
}

}  // namespace runnel::train
