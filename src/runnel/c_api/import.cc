// Importing a GraphDef with options. It is read into a graph of its own, checked against the target, and then copied.

#include <algorithm>

#include "runnel/c_api/consumers.h"
#include "runnel/c_api/handles.h"
#include "runnel/c_api/node_copier.h"
#include "runnel/formats/graph_def.h"
#include "runnel/graph/node_rules.h"

namespace {

/// A node's name, and the index of an output or `control_slot`.
using TensorName = std::pair<std::string, int>;

}  // namespace

struct TF_ImportGraphDefOptions {
  std::string prefix;
  std::string default_device;
  bool uniquify_names = false;
  bool uniquify_prefix = false;
  bool validate_colocation = false;
  std::map<TensorName, TF_Output> input_map;
  std::vector<TF_Operation*> control_dependencies;
  std::vector<TensorName> return_outputs;
  std::vector<std::string> return_operations;
};

struct TF_ImportGraphDefResults {
  std::vector<TF_Output> outputs;
  std::vector<TF_Operation*> operations;
  std::vector<std::string> missing_names;
  std::vector<const char*> missing_name_pointers;
  std::vector<int> missing_indices;
};

namespace runnel {
namespace {

constexpr std::string_view colocation_mark = "loc:@";

class Importer {
 public:
  /// Makes every check, and leaves `target` as it is.
  Importer(Graph& target, std::string_view bytes, const TF_ImportGraphDefOptions& options)
      : target_(target), options_(options), copier_(target) {
    import_graph_def(source_, bytes);
    choose_names();
    for (const auto& [name, replacement] : options.input_map) map_input(name, replacement);
    for (const TF_Operation* operation : options.control_dependencies) checked_node(target, operation);
    for (const TensorName& name : options.return_outputs) {
      if (!find_output(name) && !options.input_map.contains(name)) {
        throw InvalidArgument("the GraphDef has no tensor '{}:{}' to return", name.first, name.second);
      }
    }
    for (const std::string& name : options.return_operations) {
      if (!source_.find(name)) throw InvalidArgument("the GraphDef has no node '{}' to return", name);
    }
    for (const Node* node : nodes_of(source_)) check_node(*node);
    check_functions_fit(source_, target);
  }

  std::unique_ptr<TF_ImportGraphDefResults> import() {
    copy_functions(source_, target_);
    for (const Node* node : nodes_of(source_)) copy(*node);
    copier_.close_loops();
    for (const TensorName& name : options_.return_outputs) {
      const auto mapped = options_.input_map.find(name);
      const bool is_mapped = mapped != options_.input_map.end();
      results_->outputs.push_back(is_mapped ? mapped->second : to_output(copier_.copy_of(*find_output(name))));
    }
    for (const std::string& name : options_.return_operations) {
      results_->operations.push_back(to_operation(&copier_.copy_of(*source_.find(name))));
    }
    for (const std::string& name : results_->missing_names) results_->missing_name_pointers.push_back(name.c_str());
    return std::move(results_);
  }

 private:
  std::optional<Endpoint> find_output(const TensorName& name) const {
    const Node* node = source_.find(name.first);
    if (!node || name.second < 0 || name.second >= std::ssize(node->outputs)) return std::nullopt;
    return Endpoint{node, name.second};
  }

  void choose_names() {
    const NameSet taken = options_.uniquify_prefix || options_.uniquify_names ? names_and_scopes(target_) : NameSet();
    prefix_ = options_.prefix;
    if (prefix_.ends_with('/')) prefix_.pop_back();
    if (!prefix_.empty()) {
      if (options_.uniquify_prefix) prefix_ = free_name(prefix_, taken);
      check_node_name(prefix_);
      prefix_ += '/';
    }
    NameSet reserved = options_.uniquify_names ? names_and_scopes(source_) : NameSet();
    reserved.insert(taken.begin(), taken.end());
    for (const Node* node : nodes_of(source_)) {
      std::string name = prefix_ + node->name;
      if (options_.uniquify_names && taken.contains(name)) name = *reserved.insert(free_name(name, reserved)).first;
      if (target_.find(name)) throw InvalidArgument("the graph already has a node called '{}'", name);
      names_.push_back(std::move(name));
    }
  }

  void map_input(const TensorName& name, TF_Output replacement) {
    const Node& node = checked_node(target_, replacement.oper);
    if ((name.second == control_slot) != (replacement.index == control_slot)) {
      throw InvalidArgument("the mapping of '{}' to '{}' joins a control edge and a tensor", name.first, node.name);
    }
    if (const Node* control = name.second == control_slot ? source_.find(name.first) : nullptr) {
      copier_.replace_control(*control, &node);
    } else if (const std::optional<Endpoint> original = find_output(name)) {
      const Endpoint endpoint = checked_endpoint(target_, replacement);
      if (endpoint.info().dtype != original->info().dtype) {
        throw InvalidArgument("'{}' is {}, and cannot be mapped to '{}', which is {}", *original,
                              original->info().dtype, endpoint, endpoint.info().dtype);
      }
      copier_.replace(*original, endpoint);
    } else {
      results_->missing_names.push_back(name.first);
      results_->missing_indices.push_back(name.second);
    }
  }

  void check_node(const Node& node) const try {
    for (const std::string& group : colocation_groups(node)) {
      if (options_.validate_colocation && !colocated_node(group)) {
        throw InvalidArgument("it is colocated with '{}', which the GraphDef lacks", group);
      }
    }
    if (options_.input_map.empty()) return;
    std::vector<Endpoint> inputs = node.inputs;
    for (Endpoint& input : inputs) {
      if (options_.input_map.contains({input.node->name, input.index})) input = copier_.copy_of(input);
    }
    resolve_attrs(node.op->signature, types_of(inputs), node.attrs);  // A ref may have been mapped to a plain value.
  } catch (...) {
    rethrow_with_context(describe_node(node.name, *node.op));
  }

  static std::vector<std::string> colocation_groups(const Node& node) {
    const AttrValue* value = node.attrs.find("_class");
    const auto* groups = value ? value->as<std::vector<std::string>>() : nullptr;
    return groups ? *groups : std::vector<std::string>();
  }

  const Node* colocated_node(std::string_view group) const {
    return group.starts_with(colocation_mark) ? source_.find(group.substr(colocation_mark.size())) : nullptr;
  }

  void rename(const Node& node, NodeSpec& spec) const {
    spec.name = names_[node.id];
    std::vector<std::string> groups = colocation_groups(node);
    for (std::string& group : groups) {
      if (const Node* other = colocated_node(group)) group = std::string(colocation_mark) + names_[other->id];
    }
    if (!groups.empty()) spec.attrs.set("_class", std::move(groups));
    if (node.op->name() == "Enter" || node.op->name() == "RefEnter") {
      spec.attrs.set("frame_name", prefix_ + node.attrs.get<std::string>("frame_name"));
    }
  }

  /// Whether it depends on another imported node, and so already waits for whatever the import must wait for.
  bool follows_an_imported_node(const NodeSpec& spec) const {
    const auto is_imported = [&](const Node* node) { return node && node->id >= first_id_; };
    return std::ranges::any_of(spec.inputs, is_imported, &Endpoint::node) ||
           std::ranges::any_of(spec.control_inputs, is_imported);
  }

  void copy(const Node& node) {
    NodeSpec spec = copier_.translate(node);
    rename(node, spec);
    if (spec.device.empty()) spec.device = options_.default_device;
    if (!follows_an_imported_node(spec)) {
      for (const TF_Operation* operation : options_.control_dependencies)
        spec.control_inputs.push_back(to_node(operation));
    }
    const Node& added = copier_.add(node, std::move(spec));
    // The shapes that the file records hold only for the inputs that it was written with.
    if (!options_.input_map.empty()) return;
    for (int i = 0; i < std::ssize(node.outputs); ++i) {
      const Shape& shape = node.outputs[i].shape;
      const Shape& inferred = added.outputs[i].shape;
      if (shape != inferred && shape.compatible_with(inferred)) target_.refine_shape({&added, i}, shape);
    }
  }

  Graph& target_;
  const TF_ImportGraphDefOptions& options_;
  const int first_id_ = target_.node_count();
  Graph source_;
  NodeCopier copier_;
  std::string prefix_;
  std::vector<std::string> names_;  // The new ones, by id in `source_`.
  std::unique_ptr<TF_ImportGraphDefResults> results_ = std::make_unique<TF_ImportGraphDefResults>();
};

bool asks_for_nothing(const TF_ImportGraphDefOptions& options) {
  return options.prefix.empty() && options.default_device.empty() && !options.uniquify_names &&
         !options.validate_colocation && options.input_map.empty() && options.control_dependencies.empty() &&
         options.return_outputs.empty() && options.return_operations.empty();
}

std::unique_ptr<TF_ImportGraphDefResults> import(TF_Graph* graph, const TF_Buffer* graph_def,
                                                 const TF_ImportGraphDefOptions* options) {
  const std::string_view bytes = bytes_of(not_null(graph_def, "the GraphDef"));
  if (options && !asks_for_nothing(*options)) return Importer(graph_of(graph), bytes, *options).import();
  import_graph_def(graph_of(graph), bytes);
  return std::make_unique<TF_ImportGraphDefResults>();
}

template <class T>
void show(std::vector<T>& items, int* count, T** first) {
  *count = static_cast<int>(items.size());
  *first = items.data();
}

}  // namespace
}  // namespace runnel

using namespace runnel;

TF_ImportGraphDefOptions* TF_NewImportGraphDefOptions() { return new_handle<TF_ImportGraphDefOptions>(); }
void TF_DeleteImportGraphDefOptions(TF_ImportGraphDefOptions* options) { delete options; }

void TF_ImportGraphDefOptionsSetPrefix(TF_ImportGraphDefOptions* options, const char* prefix) {
  options->prefix = prefix;
}

void TF_ImportGraphDefOptionsSetDefaultDevice(TF_ImportGraphDefOptions* options, const char* device) {
  options->default_device = device;
}

void TF_ImportGraphDefOptionsSetUniquifyNames(TF_ImportGraphDefOptions* options, unsigned char enable) {
  options->uniquify_names = enable != 0;
}

void TF_ImportGraphDefOptionsSetUniquifyPrefix(TF_ImportGraphDefOptions* options, unsigned char enable) {
  options->uniquify_prefix = enable != 0;
}

void TF_ImportGraphDefOptionsSetValidateColocationConstraints(TF_ImportGraphDefOptions* options, unsigned char enable) {
  options->validate_colocation = enable != 0;
}

void TF_ImportGraphDefOptionsAddInputMapping(TF_ImportGraphDefOptions* options, const char* name, int index,
                                             TF_Output replacement) {
  options->input_map[{name, index}] = replacement;
}

void TF_ImportGraphDefOptionsRemapControlDependency(TF_ImportGraphDefOptions* options, const char* name,
                                                    TF_Operation* replacement) {
  options->input_map[{name, control_slot}] = {replacement, control_slot};
}

void TF_ImportGraphDefOptionsAddControlDependency(TF_ImportGraphDefOptions* options, TF_Operation* operation) {
  options->control_dependencies.push_back(operation);
}

void TF_ImportGraphDefOptionsAddReturnOutput(TF_ImportGraphDefOptions* options, const char* name, int index) {
  options->return_outputs.emplace_back(name, index);
}

int TF_ImportGraphDefOptionsNumReturnOutputs(const TF_ImportGraphDefOptions* options) {
  return static_cast<int>(options->return_outputs.size());
}

void TF_ImportGraphDefOptionsAddReturnOperation(TF_ImportGraphDefOptions* options, const char* name) {
  options->return_operations.emplace_back(name);
}

int TF_ImportGraphDefOptionsNumReturnOperations(const TF_ImportGraphDefOptions* options) {
  return static_cast<int>(options->return_operations.size());
}

void TF_GraphImportGraphDef(TF_Graph* graph, const TF_Buffer* graph_def, const TF_ImportGraphDefOptions* options,
                            TF_Status* status) {
  with_status(status, [&] { import(graph, graph_def, options); });
}

TF_ImportGraphDefResults* TF_GraphImportGraphDefWithResults(TF_Graph* graph, const TF_Buffer* graph_def,
                                                            const TF_ImportGraphDefOptions* options,
                                                            TF_Status* status) {
  return with_status(status, [&] { return import(graph, graph_def, options).release(); });
}

void TF_GraphImportGraphDefWithReturnOutputs(TF_Graph* graph, const TF_Buffer* graph_def,
                                             const TF_ImportGraphDefOptions* options, TF_Output* outputs, int count,
                                             TF_Status* status) {
  with_status(status, [&] {
    const int wanted = TF_ImportGraphDefOptionsNumReturnOutputs(&not_null(options, "the options"));
    if (count != wanted)
      throw InvalidArgument("the options ask for {} outputs, and there is room for {}", wanted, count);
    const std::span<TF_Output> room = checked_span(outputs, count, "outputs");
    std::ranges::copy(import(graph, graph_def, options)->outputs, room.begin());
  });
}

void TF_ImportGraphDefResultsReturnOutputs(TF_ImportGraphDefResults* results, int* count, TF_Output** outputs) {
  show(results->outputs, count, outputs);
}

void TF_ImportGraphDefResultsReturnOperations(TF_ImportGraphDefResults* results, int* count,
                                              TF_Operation*** operations) {
  show(results->operations, count, operations);
}

void TF_ImportGraphDefResultsMissingUnusedInputMappings(TF_ImportGraphDefResults* results, int* count,
                                                        const char*** names, int** indices) {
  show(results->missing_name_pointers, count, names);
  show(results->missing_indices, count, indices);
}

void TF_DeleteImportGraphDefResults(TF_ImportGraphDefResults* results) { delete results; }
