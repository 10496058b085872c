#include "runnel/autodiff/structure.h"

#include <algorithm>
#include <unordered_set>

#include "runnel/graph/extension.h"
#include "runnel/graph/inference.h"

namespace runnel {
namespace {

void check_fits(const Function& function, std::span<const Endpoint> arguments, size_t results) {
  if (function.arguments.size() != arguments.size() || function.results.size() != results) {
    throw InvalidArgument("function '{}' takes {} tensors and gives {}, not {} and {}", function.name,
                          function.arguments.size(), function.results.size(), arguments.size(), results);
  }
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (const DType taken = function.arguments[i]->outputs[0].dtype; taken != arguments[i].info().dtype) {
      throw InvalidArgument("argument {} of function '{}' is {}, not {}", i, function.name, taken,
                            arguments[i].info().dtype);
    }
  }
}

void refine_outputs(const Node& node, std::span<const ValueInfo> known) {
  for (int i = 0; i < std::ssize(known); ++i) {
    if (known[i].shape.compatible_with(node.outputs[i].shape)) node.graph->refine_shape({&node, i}, known[i].shape);
  }
}

/// A body has no library in which to look up the functions that it calls.
void infer_call(const Node& call, const Graph& library) {
  std::vector<const ValueInfo*> inputs;
  inputs.reserve(call.inputs.size());
  for (const Endpoint input : call.inputs) inputs.push_back(&input.info());
  refine_outputs(call, infer_outputs(*call.op, call.attrs, inputs, library));
}

/// Each node keeps its id. With no `arguments`, they stay as they are declared.
std::shared_ptr<Function> copy_nodes(const Function& function, std::span<const ValueInfo> arguments,
                                     const Graph& library, Graph::Checks checks) {
  auto copy = std::make_shared<Function>();
  Graph& body = copy->body;
  const auto copied = [&](const Node* node) {
    return node && node->id < body.node_count() ? &body.node(node->id) : nullptr;
  };
  std::vector<const ValueInfo*> given(function.body.node_count());
  for (size_t i = 0; i < arguments.size(); ++i) given[function.arguments[i]->id] = &arguments[i];
  std::vector<Endpoint> back_edges;  // A Merge, and the number of an input.
  for (int id = 0; id < std::ssize(given); ++id) {
    const Node& node = function.body.node(id);
    NodeSpec spec = static_cast<const NodeSpec&>(node);
    for (int input = 0; input < std::ssize(spec.inputs); ++input) {
      spec.inputs[input].node = copied(node.inputs[input].node);
      if (spec.inputs[input].node == nullptr) back_edges.push_back({&node, input});
    }
    for (const Node*& control : spec.control_inputs) control = copied(control);
    if (given[id] != nullptr) describe_in_placeholder(*given[id], spec.attrs);
    const Node& added = body.add(std::move(spec), checks);
    refine_outputs(added, node.outputs);
    if (node.op->name().ends_with("PartitionedCall")) infer_call(added, library);
  }
  for (const auto [merge, input] : back_edges) {
    body.close_loop(*copied(merge), input, {copied(merge->inputs[input].node), merge->inputs[input].index});
  }
  copy->name = function.name;
  for (const Node* argument : function.arguments) copy->arguments.push_back(copied(argument));
  for (const Endpoint result : function.results) copy->results.push_back({copied(result.node), result.index});
  for (const Node* node : function.control_results) copy->control_results.push_back(copied(node));
  return copy;
}

}  // namespace

Structure::Structure(const Node& node, const Graph& library) : node(node) {
  const auto add = [&](const FunctionName& name, size_t results) {
    check_fits(*functions.emplace_back(library.function(name)), std::span(node.inputs).subspan(first_argument()),
               results);
  };
  const auto named = [&](std::string_view attr) { return node.attrs.get<FunctionName>(attr); };
  const std::string& op = node.op->name();
  if (op.ends_with("PartitionedCall")) {
    add(named("f"), node.outputs.size());
  } else if (op.ends_with("While")) {
    kind = Kind::loop;
    add(named("cond"), 1);
    add(named("body"), node.outputs.size());
  } else {
    kind = Kind::branch;
    const std::vector<FunctionName> branches = selector() == Selector::index
                                                   ? node.attrs.get<std::vector<FunctionName>>("branches")
                                                   : std::vector{named("then_branch"), named("else_branch")};
    for (const FunctionName& branch : branches) add(branch, node.outputs.size());
  }
}

std::vector<ValueInfo> Structure::arguments() const {
  std::vector<ValueInfo> infos;
  for (const Endpoint input : std::span(node.inputs).subspan(first_argument())) infos.push_back(input.info());
  if (kind != Kind::loop) return infos;
  const auto& declared = node.attrs.get<std::vector<Shape>>("output_shapes");
  const Function& body = *functions[1];
  for (size_t i = 0; i < infos.size(); ++i) {
    if (origin(body.results[i]).node == body.arguments[i]) continue;
    infos[i].shape = i < declared.size() ? declared[i] : Shape::unknown_rank();
  }
  return infos;
}

const Node& extend(const Structure& structure, std::span<const std::shared_ptr<Function>> functions,
                   std::span<const Endpoint> more_inputs, Graph& library) {
  NodeSpec spec = start_extension(structure.node);
  spec.inputs.insert(spec.inputs.end(), more_inputs.begin(), more_inputs.end());
  std::vector<FunctionName> names;
  for (const std::shared_ptr<Function>& function : functions) {
    names.push_back(add_under_new_name(library, function->name + "_extended", function));
  }
  std::vector<DType> dtypes;
  for (const Endpoint result : functions.back()->results) dtypes.push_back(result.info().dtype);
  if (auto shapes = spec.attrs.get_or<std::vector<Shape>>("output_shapes", {}); !shapes.empty()) {
    shapes.resize(dtypes.size(), Shape::unknown_rank());
    spec.attrs.set("output_shapes", std::move(shapes));
  }
  const bool is_loop = structure.kind == Structure::Kind::loop;
  spec.attrs.set(is_loop ? "T" : "Tout", std::move(dtypes));
  if (structure.kind == Structure::Kind::call) {
    spec.attrs.set("f", names[0]);
  } else if (structure.selector() == Selector::index) {
    spec.attrs.set("branches", std::move(names));
  } else {
    spec.attrs.set(is_loop ? "cond" : "then_branch", names[0]);
    spec.attrs.set(is_loop ? "body" : "else_branch", names[1]);
  }
  return structure.node.graph->add(std::move(spec));
}

std::shared_ptr<Function> copy_function(const Function& function, std::span<const ValueInfo> arguments,
                                        const Graph& library) {
  try {
    return copy_nodes(function, arguments, library, Graph::Checks::now);
  } catch (const Error&) {
    // A branch need not suit the shapes for which it is not taken. If it is taken, the error comes in the run.
    return copy_nodes(function, {}, library, Graph::Checks::at_run);
  }
}

const Node& add_forward(Graph& graph, const std::string& name, std::string_view op, std::vector<Endpoint> inputs,
                        Attrs attrs, std::vector<const Node*> after) {
  const Node* found = graph.find(name);
  const auto has = [&](const Attrs::Entry& attr) { return found->attrs.at(attr.first) == attr.second; };
  const auto keeps_default = [&](const AttrDef& def) {
    return attrs.find(def.name) || !def.default_value || found->attrs.at(def.name) == *def.default_value;
  };
  if (found != nullptr && found->op->name() == op && found->inputs == inputs && std::ranges::all_of(attrs, has) &&
      std::ranges::all_of(found->op->signature.attrs, keeps_default)) {
    return *found;
  }
  return graph.add({.name = found != nullptr ? graph.unique_name(name) : name,
                    .op = &op_named(op),
                    .inputs = std::move(inputs),
                    .control_inputs = std::move(after),
                    .attrs = std::move(attrs)});
}

std::string name_beside(Endpoint value, std::string_view purpose) {
  return fmt::format("{}/{}_{}", value.node->name, purpose, value.index);
}

Endpoint add_filler(Graph& graph, const std::string& name, DType dtype, const std::vector<const Node*>& after) {
  // A second derivative may add such values, which it can do only for real lists.
  if (dtype == DType::variant) return add_empty_list(graph, name, DType::float32, after);
  return {&add_forward(graph, name, "FakeParam", {}, {{"dtype", dtype}, {"shape", Shape::unknown_rank()}}, after)};
}

Endpoint add_empty_list(Graph& graph, const std::string& name, DType element, const std::vector<const Node*>& after) {
  const Attrs minus_one{{"dtype", DType::int32}, {"value", scalar<int32_t>(unknown)}};
  const Endpoint open{&add_forward(graph, name + "/open", "Const", {}, minus_one, after)};
  return {&add_forward(graph, name, "EmptyTensorList", {open, open}, {{"element_dtype", element}})};
}

std::vector<const Node*> ancestors(std::span<const Endpoint> roots) {
  std::vector<const Node*> nodes;
  std::unordered_set<const Node*> seen;
  const auto visit = [&](const Node* node) {
    if (node && seen.insert(node).second) nodes.push_back(node);
  };
  for (const Endpoint root : roots) visit(root.node);
  for (size_t next = 0; next < nodes.size();) {
    for (const Endpoint& input : nodes[next++]->inputs) visit(input.node);
  }
  std::ranges::sort(nodes, {}, &Node::id);
  return nodes;
}

Endpoint origin(Endpoint value) {
  while (value.node->op->name() == "Identity") value = value.node->inputs[0];
  return value;
}

}  // namespace runnel
