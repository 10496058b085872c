#include "runnel/formats/graph_export.h"

#include <algorithm>

#include "runnel/base/function_ref.h"
#include "runnel/formats/graph_def.h"
#include "runnel/formats/graph_import.h"
#include "runnel/graph/extension.h"
#include "runnel/graph/signature_lookup.h"

namespace runnel {
namespace {

using NameEndpoint = FunctionRef<std::string(const Endpoint&)>;

void export_node(const Node& node, NameEndpoint name_of, proto::NodeDef& def) {
  def.set_name(node.name);
  def.set_op(node.op->name());
  def.set_device(node.device);
  for (const Endpoint& input : node.inputs) {
    if (!input.node) throw FailedPrecondition("{} is in a loop that is not closed", describe_node(node.name, *node.op));
    def.add_input(name_of(input));
  }
  for (const Node* control : node.control_inputs) def.add_input("^" + control->name);
  attrs_to_proto(node.attrs, *def.mutable_attr());
}

/// Other readers would run both a node and its extension. If that would show, the node only hands on the other's
/// results.
void export_node_to_run(const Node& node, NameEndpoint name_of, proto::NodeDef& def) {
  const Node* extension = node.op->signature.is_stateful ? extension_of(node) : nullptr;
  if (!extension) return export_node(node, name_of, def);
  Node relay{{.name = node.name, .op = &op_named("IdentityN"), .device = node.device}};
  std::vector<DType> dtypes;
  for (const ValueInfo& output : node.outputs) {
    relay.inputs.push_back({extension, static_cast<int>(dtypes.size())});
    dtypes.push_back(output.dtype);
  }
  relay.attrs.set("T", std::move(dtypes));
  export_node(relay, name_of, def);
}

std::string name_in_graph(const Endpoint& endpoint) {
  return endpoint.index == 0 ? endpoint.node->name : to_string(endpoint);
}

/// "node:output:index", where the index counts within one output of the op's signature.
std::string name_in_function(const Endpoint& endpoint) {
  int64_t index = endpoint.index;
  for (const ArgDef& output : endpoint.node->op->signature.outputs) {
    const int64_t count = length_of(output, endpoint.node->attrs);
    if (index < count) return fmt::format("{}:{}:{}", endpoint.node->name, output.name, index);
    index -= count;
  }
  throw Internal("there is no tensor {}", endpoint);
}

void add_arg(Repeated<proto::OpDef::ArgDef>& args, const std::string& name, const Endpoint& value) {
  proto::OpDef::ArgDef& arg = *args.Add();
  arg.set_name(name);
  arg.set_type(dtype_to_proto(value.info().dtype));
}

void add_entry(Repeated<proto::FunctionDef::NameEntry>& entries, const std::string& key, const std::string& value) {
  proto::FunctionDef::NameEntry& entry = *entries.Add();
  entry.set_key(key);
  entry.set_value(value);
}

}  // namespace

void export_node(const Node& node, proto::NodeDef& def) { export_node(node, &name_in_graph, def); }

void export_function(const std::string& name, const Function& function, proto::FunctionDef& def) {
  std::vector<bool> is_argument(function.body.node_count());
  const auto name_of = [&](const Endpoint& endpoint) {
    return is_argument[endpoint.node->id] ? endpoint.node->name : name_in_function(endpoint);
  };
  proto::OpDef& signature = *def.mutable_signature();
  signature.set_name(name);
  for (const Node* argument : function.arguments) {
    is_argument[argument->id] = true;
    add_arg(*signature.mutable_input_arg(), argument->name, {argument, 0});
  }
  for (int id = 0; id < function.body.node_count(); ++id) {
    if (is_argument[id]) continue;
    const Node& node = function.body.node(id);
    export_node_to_run(node, name_of, *def.add_node_def());
    if (node.op->signature.is_stateful) signature.set_is_stateful(true);
  }
  for (const Endpoint& result : function.results) {
    const std::string key = fmt::format("result_{}", def.ret_size());
    add_arg(*signature.mutable_output_arg(), key, result);
    add_entry(*def.mutable_ret(), key, name_of(result));
  }
  for (const Node* node : function.control_results) {
    signature.add_control_output(node->name);
    add_entry(*def.mutable_control_ret(), node->name, node->name);
  }
}

void export_function(const std::string& name, const Graph& library, proto::FunctionDef& def) {
  if (const auto* imported = dynamic_cast<const ImportedFunction*>(library.find_function(name).get())) {
    def = imported->def();
  } else {
    export_function(name, *library.function({.name = name}), def);
  }
}

void export_versions(const Graph& graph, proto::VersionDef& versions) {
  int producer = graph_def_version;
  for (int id = 0, count = graph.node_count(); id < count; ++id) {
    // A reader accepts a removed op only from a version that still had it.
    const int removed_at = graph.node(id).op->signature.deprecated_at;
    if (removed_at > 0) producer = std::min(producer, removed_at - 1);
  }
  versions.set_producer(producer);
}

std::string export_graph_def(const Graph& graph) {
  // Messages that follow one another read as one, so a single node's memory serves for them all.
  std::string bytes;
  proto::GraphDef message;
  for (int id = 0, count = graph.node_count(); id < count; ++id) {
    export_node_to_run(graph.node(id), &name_in_graph, *message.add_node());
    append_message(message, bytes);
    message.Clear();
  }
  export_versions(graph, *message.mutable_versions());
  for (const std::string& name : graph.function_names()) {
    export_function(name, graph, *message.mutable_library()->add_function());
    const auto* imported = dynamic_cast<const ImportedFunction*>(graph.find_function(name).get());
    if (!imported || imported->gradient().empty()) continue;
    proto::GradientDef& gradient = *message.mutable_library()->add_gradient();
    gradient.set_function_name(name);
    gradient.set_gradient_func(imported->gradient());
  }
  append_message(message, bytes);
  return bytes;
}

}  // namespace runnel
