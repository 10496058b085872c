// Pipelines written as graphs, and read from them.

#include <algorithm>
#include <map>

#include "runnel/base/log.h"
#include "runnel/formats/graph_export.h"
#include "runnel/formats/graph_import.h"
#include "runnel/graph/function_builder.h"
#include "runnel/graph/named_functions.h"
#include "runnel/ops/data/dataset_graph.h"
#include "runnel/ops/data/fingerprint.h"
#include "runnel/ops/data/lineage.h"
#include "runnel/ops/data/stages.h"

namespace runnel {
namespace datasets {
namespace {

/// The op of the node whose input is the dataset. Only TensorFlow's runtime has it.
constexpr const char* result_op = "_Retval";

enum StatePolicy : uint8_t { warn_of_state, ignore_state, fail_on_state };

/// A pipeline's functions may come from several libraries, so each gets a name that is free in the message.
class GraphWriter {
 public:
  GraphWriter(proto::GraphDef& message, bool strips_devices) : message_(message), strips_devices_(strips_devices) {}

  void write(const Node& node) {
    Node plain = node;
    plain.attrs.erase(FunctionLibrary::attr_name);
    proto::NodeDef& def = *message_.add_node();
    export_node(plain, def);
    tidy(def, takes_functions(*node.op) ? FunctionLibrary::in(node.attrs).get() : nullptr, 0);
  }

 private:
  void tidy(proto::NodeDef& def, const Graph* library, int depth) {
    if (strips_devices_) def.clear_device();
    Repeated<proto::AttrEntry>& attrs = *def.mutable_attr();
    const auto is_private = [](const proto::AttrEntry& entry) { return is_private_attr(entry.key()); };
    attrs.erase(std::remove_if(attrs.begin(), attrs.end(), is_private), attrs.end());
    if (!library) return;
    for (proto::AttrEntry& entry : attrs) {
      proto::AttrValue& value = *entry.mutable_value();
      if (value.has_func()) include(*value.mutable_func(), *library, depth);
      for (int i = 0; i < value.list().func_size(); ++i) {
        include(*value.mutable_list()->mutable_func(i), *library, depth);
      }
    }
  }

  /// Writes the function with its attributes filled in, and points the reference at that.
  void include(proto::NameAttrList& reference, const Graph& library, int depth) {
    proto::AttrValue value;
    *value.mutable_func() = reference;
    const auto function = reached_function(library, *attr_from_proto(value, {}).as<FunctionName>(), depth);
    if (!function) return;
    const auto [entry, is_new] = names_.emplace(function, fmt::format("{}_{}", reference.name(), names_.size()));
    reference.set_name(entry->second);
    reference.clear_attr();
    if (!is_new) return;
    proto::FunctionDef& def = *message_.mutable_library()->add_function();
    export_function(entry->second, *function, def);
    for (proto::NodeDef& node : *def.mutable_node_def()) tidy(node, &library, depth + 1);
  }

  proto::GraphDef& message_;
  bool strips_devices_;
  std::map<std::shared_ptr<const Function>, std::string> names_;
};

bool uses_outside_state(const Node& node) {
  return std::ranges::any_of(node.attrs, [&](const Attrs::Entry& attr) {
    return std::ranges::any_of(functions_in(attr.second), [&](const FunctionName& function) {
      return has_effects(*FunctionLibrary::in(node.attrs), function, /*counts_reads=*/true);
    });
  });
}

void check_state(const Graph& graph, int64_t policy) {
  for (int id = 0; policy != ignore_state && id < graph.node_count(); ++id) {
    if (!uses_outside_state(graph.node(id))) continue;
    const std::string problem =
        fmt::format("a function of a {} uses state, such as a variable or a random op's, that its graph will not share",
                    graph.node(id).op->name());
    if (policy == fail_on_state) throw FailedPrecondition("{}. Another external state policy allows that.", problem);
    log_text(LogLevel::warning, problem);
  }
}

int64_t state_policy_of(const Attrs& attrs) {
  if (attrs.find("allow_stateful")) return attrs.get<bool>("allow_stateful") ? warn_of_state : fail_on_state;
  return attrs.get<int64_t>("external_state_policy");
}

void to_graph(Arguments& a) {
  Graph graph;
  const Endpoint dataset = add_pipeline(graph, *a.dataset());
  check_state(graph, state_policy_of(a.attrs()));
  proto::GraphDef message;
  GraphWriter writer(message, a.attrs().get<bool>("strip_device_assignment"));
  for (int id = 0; id < graph.node_count(); ++id) writer.write(graph.node(id));
  proto::NodeDef& result = *message.add_node();
  result.set_name("dataset");
  result.set_op(result_op);
  result.add_input(dataset.node->name);
  attrs_to_proto({{"T", DType::variant}, {"index", 0}}, *result.mutable_attr());
  export_versions(graph, *message.mutable_versions());
  a.kernel().set_output(0, scalar(serialize_message(message)));
}

/// The graph as a function with no arguments that gives the dataset.
Callable read_graph(std::string_view bytes) {
  proto::GraphDef message;
  if (!parse_message(bytes, message)) throw InvalidArgument("the {} bytes are not a GraphDef", bytes.size());
  std::string result;
  for (proto::NodeDef& node : *message.mutable_node()) {
    if (node.op() != result_op) continue;
    node.set_op("Identity");
    node.clear_attr();
    attrs_to_proto({{"T", DType::variant}}, *node.mutable_attr());
    result = node.name();
  }
  if (result.empty()) throw NotFound("the graph has no {} node to say which is its dataset", result_op);
  const auto function = std::make_shared<Function>();
  import_graph_def(function->body, message);
  function->results = {{function->body.find(result), 0}};
  const Tensor handle = FunctionLibrary::copy_of(function->body);
  const FunctionName name = add_under_new_name(object_of<FunctionLibrary>(handle).graph, "dataset_graph", function);
  return {FunctionLibrary::in({{FunctionLibrary::attr_name, handle}}), name};
}

/// The graph runs as a function of this session, and so within its limits on files.
void from_graph(Arguments& a) {
  Context context = Context::start(a.kernel().resources());
  const BoundFunction make(context, read_graph(a.text("graph_def")));
  a.kernel().set_output(0, handle_to(dataset_from(context, make, {})));
}

void fingerprint(Arguments& a) { a.kernel().set_output(0, scalar(fingerprint_of(*a.dataset()))); }

}  // namespace
}  // namespace datasets

OpTable dataset_graph_ops() {
  using namespace datasets;
  return {data_op("DatasetToGraph", gives_scalars, to_graph), data_op("DatasetToGraphV2", gives_scalars, to_graph),
          data_op("DatasetFromGraph", gives_scalars, from_graph),
          data_op("DatasetFingerprint", gives_scalars, fingerprint)};
}

}  // namespace runnel
