#include "runnel/train/node_copier.h"

#include <algorithm>

#include "runnel/graph/function_builder.h"
#include "runnel/graph/named_functions.h"
#include "runnel/variables/store_state.h"

namespace runnel::train {
namespace {

std::vector<const Node*> nodes_of(const Function& function) {
  std::vector<const Node*> roots = function.control_results;
  for (const Endpoint& result : function.results) roots.push_back(result.node);
  return needed_nodes(std::move(roots));
}

/// Hints under other names that start with an underscore may name what is not there.
bool may_call(const std::string& attr) { return !attr.starts_with('_') || attr == "_given_gradient"; }

const Node& add_constant(Graph& graph, const std::string& name, const NodeSpec& user, Tensor value) {
  // The edge puts it in its user's frame.
  return graph.add({.name = graph.unique_name(name),
                    .op = &op_named("Const"),
                    .control_inputs = {user.inputs[1].node},
                    .attrs = {{"dtype", value.dtype()}, {"value", value}}});
}

void become(NodeSpec& spec, std::string_view op, Attrs attrs = {}) {
  spec.op = &op_named(op);
  spec.attrs = std::move(attrs);
}

/// Makes a node that looks at a variable look at its value instead. Gives false for any other node.
bool read_value_instead(Graph& graph, NodeSpec& spec) {
  const std::string& op = spec.op->name();
  if (op == "ReadVariableOp") {
    become(spec, "Identity");
  } else if (op == "ResourceGatherNd") {
    become(spec, "GatherNd");
  } else if (op == "ResourceGather") {
    const int64_t batch_dims = spec.attrs.get<int64_t>("batch_dims");
    spec.inputs.push_back({&add_constant(graph, spec.name + "/axis", spec, scalar(batch_dims))});
    become(spec, "GatherV2", {{"batch_dims", batch_dims}});
  } else if (op == "VariableShape") {
    become(spec, "Shape", {{"out_type", spec.attrs.at("out_type")}});
  } else if (op == "VarIsInitializedOp" || op == "IsVariableInitialized" || op == "DisableCopyOnRead") {
    spec.control_inputs.push_back(spec.inputs[0].node);
    spec.inputs.clear();
    become(spec, "Const", {{"dtype", DType::boolean}, {"value", scalar(true)}});
  } else {
    return false;
  }
  return true;
}

/// Lets a node that hands on whatever it is given take values. Throws if it needs the variable itself.
void take_values(NodeSpec& spec, const std::vector<bool>& is_value) {
  const std::string op = spec.op->name();
  if (op.starts_with("Ref") && op != "RefSelect") spec.op = &op_named(op.substr(3));
  const Attrs before = spec.attrs;
  size_t next = 0;
  for (const ArgDef& arg : spec.op->signature.inputs) {
    std::vector<DType> dtypes;
    for (const ArgType& type : expand_args(std::span(&arg, 1), before)) {
      if (is_value[next] && (arg.is_ref || arg.dtype == DType::resource)) {
        throw InvalidArgument("{} changes a variable, so it cannot be frozen. Choose outputs that only read variables.",
                              describe_node(spec.name, *spec.op));
      }
      dtypes.push_back(is_value[next] ? spec.inputs[next].info().dtype : type.dtype);
      if (is_value[next++] && !arg.type_attr.empty()) spec.attrs.set(arg.type_attr, dtypes.back());
    }
    if (!arg.type_list_attr.empty()) spec.attrs.set(arg.type_list_attr, std::move(dtypes));
  }
}

/// Gives a call or a branch the result types of a function that it calls.
void take_results(NodeSpec& spec, const Function& function) {
  std::vector<DType> dtypes = spec.attrs.get<std::vector<DType>>("Tout");
  if (dtypes.size() != function.results.size()) return;  // It calls itself, and is not finished.
  std::vector<Shape> shapes = spec.attrs.get_or<std::vector<Shape>>("output_shapes", {});
  for (size_t i = 0; i < dtypes.size(); ++i) {
    const DType before = std::exchange(dtypes[i], function.results[i].info().dtype);
    if (i < shapes.size() && before != dtypes[i]) shapes[i] = Shape::unknown_rank();
  }
  spec.attrs.set("Tout", std::move(dtypes));
  if (!shapes.empty()) spec.attrs.set("output_shapes", std::move(shapes));
}

}  // namespace

std::vector<const Node*> needed_nodes(std::vector<const Node*> roots, const std::set<Endpoint>& cuts) {
  std::map<int, const Node*> by_id;
  while (!roots.empty()) {
    const Node* node = roots.back();
    roots.pop_back();
    if (!by_id.emplace(node->id, node).second) continue;
    for (const Endpoint& input : node->inputs) {
      if (input.node && !cuts.contains(input)) roots.push_back(input.node);
    }
    for (const Node* control : node->control_inputs) {
      if (control->outputs.size() != 1 || !cuts.contains({control, 0})) roots.push_back(control);
    }
  }
  for (const auto& [id, node] : by_id) roots.push_back(node);
  return roots;
}

std::vector<const Node*> needed_for(std::span<const Endpoint> results, const std::set<Endpoint>& cuts) {
  std::vector<const Node*> roots;
  for (const Endpoint& result : results) {
    if (!cuts.contains(result)) roots.push_back(result.node);
  }
  return needed_nodes(std::move(roots), cuts);
}

std::vector<const Node*> with_function_nodes(std::vector<const Node*> nodes, const Graph& library) {
  std::set<const Function*> seen;
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const auto& [attr, value] : nodes[i]->attrs) {
      if (!may_call(attr)) continue;
      for (const FunctionName& name : functions_in(value)) {
        const std::shared_ptr<const Function> function = library.function(name);
        if (seen.insert(function.get()).second) std::ranges::copy(nodes_of(*function), std::back_inserter(nodes));
      }
    }
  }
  return nodes;
}

NodeCopier::NodeCopier(Graph& to, FunctionCopier* functions, std::string prefix)
    : to_(to), functions_(functions), prefix_(std::move(prefix)) {}

Endpoint NodeCopier::operator[](Endpoint original) const {
  if (const auto replaced = endpoints_.find(original); replaced != endpoints_.end()) return replaced->second;
  const auto copied = nodes_.find(original.node);
  return copied == nodes_.end() ? Endpoint() : Endpoint{copied->second, original.index};
}

std::string NodeCopier::name_for(const Node& node) const {
  const auto renamed = names_.find(&node);
  const std::string name = prefix_ + (renamed == names_.end() ? node.name : renamed->second);
  return first_free_name(name, [&](const std::string& candidate) { return to_.find(candidate) != nullptr; });
}

void NodeCopier::stand_in_for(const std::set<Endpoint>& inputs, std::span<const Node* const> needed) {
  std::vector<Endpoint> in_order(inputs.begin(), inputs.end());
  std::ranges::stable_sort(in_order, {}, [](const Endpoint& input) { return input.node->id; });
  for (const Endpoint& input : in_order) {
    if (std::ranges::binary_search(needed, input.node->id, {}, &Node::id)) continue;
    const Attrs attrs{{"dtype", input.info().dtype}, {"shape", input.info().shape}};
    replace(input, {&to_.add({.name = name_for(*input.node), .op = &op_named("Placeholder"), .attrs = attrs})});
  }
}

NodeSpec NodeCopier::spec_for(const Node& node) const {
  NodeSpec spec{.name = name_for(node), .op = node.op, .attrs = node.attrs};
  spec.attrs.erase("_class");
  if (!prefix_.empty() && node.attrs.find("frame_name")) {
    spec.attrs.set("frame_name", prefix_ + node.attrs.get<std::string>("frame_name"));
  }
  for (const Node* control : node.control_inputs) {
    spec.control_inputs.push_back(has(*control) ? &(*this)[*control] : (*this)[Endpoint{control, 0}].node);
  }
  std::vector<bool> is_value;
  for (const Endpoint& input : node.inputs) {
    const Endpoint& copy = spec.inputs.emplace_back((*this)[input]);
    is_value.push_back(copy.node &&
                       (copy.info().dtype != input.info().dtype || copy.info().is_ref != input.info().is_ref));
  }
  if (std::ranges::count(is_value, true) > 0) {
    if (read_value_instead(to_, spec)) return spec;
    take_values(spec, is_value);
  }
  if (!functions_) return spec;
  functions_->copy_functions(spec, is_value);
  if (functions_->adjust) functions_->adjust(node, spec);
  return spec;
}

void NodeCopier::copy(std::span<const Node* const> nodes) {
  std::vector<const Node*> copied;
  for (const Node* node : nodes) {
    if (has(*node)) continue;
    nodes_[node] = &to_.add(spec_for(*node), Graph::Checks::at_run);
    copied.push_back(node);
  }
  for (const Node* node : copied) {
    const Node& copy = (*this)[*node];
    for (int i = 0; i < std::ssize(copy.inputs); ++i) {
      if (!copy.inputs[i].node) to_.close_loop(copy, i, (*this)[node->inputs[i]]);
    }
  }
}

void FunctionCopier::copy_functions(NodeSpec& spec, const std::vector<bool>& is_value) {
  const bool is_branch = spec.attrs.find("then_branch") || spec.attrs.find("branches");
  const bool is_loop = spec.attrs.find("cond") && spec.attrs.find("body");
  const bool passes_inputs = is_branch || is_loop || spec.op->name().ends_with("PartitionedCall");
  const bool has_values = std::ranges::count(is_value, true) > 0;
  std::vector<DType> arguments;
  std::vector<Shape> shapes =
      is_loop ? spec.attrs.get_or<std::vector<Shape>>("output_shapes", {}) : std::vector<Shape>();
  for (size_t i = is_branch ? 1 : 0; passes_inputs && i < is_value.size(); ++i) {
    arguments.push_back(is_value[i] ? spec.inputs[i].info().dtype : DType::invalid);
    if (is_value[i] && i < shapes.size()) shapes[i] = spec.inputs[i].info().shape;
  }
  if (!shapes.empty()) spec.attrs.set("output_shapes", std::move(shapes));

  for (const auto& [attr, value] : Attrs(spec.attrs)) {
    std::vector<FunctionName> names(functions_in(value).begin(), functions_in(value).end());
    if (names.empty()) continue;
    if (attr.starts_with('_') && (has_values || !may_call(attr))) {
      spec.attrs.erase(attr);
      continue;
    }
    if (has_values && !passes_inputs) {
      throw Unimplemented("{} hands a variable to a function, and cannot be frozen",
                          describe_node(spec.name, *spec.op));
    }
    for (FunctionName& name : names) {
      const Function& function = copy(name, arguments);
      name = {function.name};
      if (passes_inputs && !is_loop) take_results(spec, function);
    }
    spec.attrs.set(attr, value.as<FunctionName>() ? AttrValue(names[0]) : AttrValue(names));
  }
}

const Function& FunctionCopier::copy(const FunctionName& name, std::vector<DType> arguments) {
  const std::shared_ptr<const Function> original = from_.function(name);
  arguments.resize(original->arguments.size(), DType::invalid);
  for (auto [known, end] = copies_.equal_range(original.get()); known != end; ++known) {
    if (known->second.arguments == arguments) return *known->second.function;
  }
  const auto function = std::make_shared<Function>();
  function->name =
      first_free_name(name.name, [&](const std::string& candidate) { return !names_.insert(candidate).second; });
  copies_.emplace(original.get(), Copy{original, arguments, function});

  NodeCopier copier(function->body, this);
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Node& argument = *original->arguments[i];
    // TensorFlow wants plainer names for arguments than for nodes.
    const std::string plain = first_free_name(fmt::format("argument{}", i), [&](const std::string& candidate) {
      return original->body.find(candidate) != nullptr;
    });
    const DType dtype = arguments[i] == DType::invalid ? argument.outputs[0].dtype : arguments[i];
    function->arguments.push_back(
        &function->body.add({.name = plain, .op = &op_named("Placeholder"), .attrs = {{"dtype", dtype}}}));
    copier.replace(argument, *function->arguments.back());
  }
  copier.copy(nodes_of(*original));
  for (const Endpoint& result : original->results) function->results.push_back(copier[result]);
  for (const Node* node : original->control_results) function->control_results.push_back(&copier[*node]);
  add_to_library(to_, function);
  return *function;
}

}  // namespace runnel::train
