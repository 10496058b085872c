#include "runnel/formats/node_import.h"

#include <algorithm>

#include "runnel/base/text.h"
#include "runnel/formats/function_call.h"
#include "runnel/graph/node_rules.h"
#include "runnel/graph/signature_lookup.h"

namespace runnel {
namespace {

constexpr std::string_view output_shapes_attr = "_output_shapes";
/// Before this version a placeholder could not say that its rank was unknown, and wrote a scalar's shape instead.
constexpr int first_version_with_unknown_rank = 22;
constexpr int64_t max_listed_tensors = int64_t{1} << 20;

bool is_control_input(std::string_view input) { return input.starts_with('^'); }

/// The node or argument that "^name", "name:1" or "name:output:1" speaks of.
std::string_view name_in(std::string_view input) {
  if (is_control_input(input)) input.remove_prefix(1);
  return input.substr(0, input.find(':'));
}

int index_in(std::string_view input, std::string_view digits) {
  const std::optional<int> index = parse_integer<int>(digits);
  if (!index || *index < 0) throw InvalidArgument("input '{}' has '{}' where a number belongs", input, digits);
  return *index;
}

[[noreturn]] void rethrow_in(const proto::NodeDef& def) {
  rethrow_with_context(fmt::format("node '{}' ({})", def.name(), def.op()));
}

std::vector<ArgDef> args_from_proto(const Repeated<proto::OpDef::ArgDef>& messages) {
  std::vector<ArgDef> args;
  for (const proto::OpDef::ArgDef& message : messages) {
    if (!message.number_attr().empty() && !message.type_list_attr().empty()) {
      throw InvalidArgument("'{}' takes its length from both '{}' and '{}'", message.name(), message.number_attr(),
                            message.type_list_attr());
    }
    args.push_back({.name = message.name(),
                    .dtype = dtype_from_proto(message.type()),
                    .type_attr = message.type_attr(),
                    .count_attr = message.number_attr(),
                    .type_list_attr = message.type_list_attr()});
  }
  return args;
}

std::vector<DType> dtypes_of(std::span<const ArgType> types) {
  std::vector<DType> dtypes;
  for (const ArgType& type : types) dtypes.push_back(type.dtype);
  return dtypes;
}

/// The shapes are only hints, so one that is malformed or wrong is ignored.
void apply_output_shapes(Graph& graph, const Node& node, const proto::NodeDef& def) {
  const auto entry = std::ranges::find(def.attr(), output_shapes_attr, &proto::AttrEntry::key);
  if (entry == def.attr().end()) return;
  const Repeated<proto::TensorShapeProto>& shapes = entry->value().list().shape();
  for (int output = 0; output < shapes.size() && output < std::ssize(node.outputs); ++output) {
    try {
      graph.refine_shape({&node, output}, shape_from_proto(shapes[output]));
    } catch (const InvalidArgument&) {
      continue;
    }
  }
}

}  // namespace

const Op& call_op(const Signature& callee) {
  return op_named(callee.is_stateful ? "StatefulPartitionedCall" : "PartitionedCall");
}

Attrs call_attrs(const Signature& callee, std::span<const ArgType> inputs, Attrs attrs) {
  auto resolved = std::make_shared<const Attrs>(resolve_attrs(callee, inputs, std::move(attrs)));
  int64_t results = 0;
  for (const ArgDef& output : callee.outputs) results += length_of(output, *resolved);
  if (results > max_listed_tensors) {
    throw ResourceExhausted("function '{}' has {} results, of {} at most", callee.name, results, max_listed_tensors);
  }
  return {{"Tin", dtypes_of(inputs)},
          {"Tout", dtypes_of(expand_args(callee.outputs, *resolved))},
          {"f", FunctionName{.name = callee.name, .attrs = resolved}}};
}

Signature function_signature(const proto::FunctionDef& function) {
  const proto::OpDef& message = function.signature();
  Signature signature{.name = message.name(),
                      .inputs = args_from_proto(message.input_arg()),
                      .outputs = args_from_proto(message.output_arg()),
                      .is_stateful = message.is_stateful()};
  for (const proto::OpDef::AttrDef& attr : message.attr()) {
    AttrDef& def = signature.attrs.emplace_back(AttrDef{.name = attr.name(), .kind = attr.type()});
    if (attr.has_default_value()) def.default_value = attr_from_proto(attr.default_value(), {});
  }
  return signature;
}

NodeImporter::NodeImporter(const Repeated<proto::NodeDef>& nodes, const FunctionDefs& functions, int producer)
    : functions_(functions), producer_(producer) {
  plan(nodes);
}

NodeImporter::NodeImporter(const proto::FunctionDef& function, const FunctionDefs& functions,
                           const Signature& signature, Attrs bindings)
    : functions_(functions), bindings_(std::move(bindings)) {
  for (const ArgDef& argument : signature.inputs) add_argument(argument);
  plan(function.node_def());
  // A node may have the same name as an argument.
  for (int index = 0; index < argument_count_; ++index) {
    std::string& name = drafts_[index].spec.name;
    while (indices_.find(name)) name += "/argument";
  }
}

/// A few bytes make a list of any length. Short lists are free, since they cost no more than the node that has them.
void NodeImporter::count_list(int64_t length) {
  constexpr int64_t free_length = 16;
  if (length > free_length) listed_tensors_ += length;
  if (listed_tensors_ > max_listed_tensors) {
    throw ResourceExhausted("the long lists of a graph or function may have {} tensors in all", max_listed_tensors);
  }
}

void NodeImporter::add_argument(const ArgDef& argument) {
  count_list(length_of(argument, bindings_));
  const std::vector<ArgType> types = expand_args(std::span(&argument, 1), bindings_);
  const SourceRange placeholders{{argument_count_, 0}, static_cast<int>(types.size()), /*is_argument=*/true};
  if (!arguments_.emplace(argument.name, placeholders).second) {
    throw InvalidArgument("two arguments are called '{}'", argument.name);
  }
  for (size_t i = 0; i < types.size(); ++i) {
    NodeSpec spec{.name = i == 0 ? argument.name : fmt::format("{}/{}", argument.name, i),
                  .op = &op_named("Placeholder"),
                  .attrs = {{"dtype", types[i].dtype}}};
    drafts_.push_back({.stage = Stage::checked, .spec = std::move(spec), .outputs = {types[i]}});
    order_.push_back(argument_count_++);
  }
}

void NodeImporter::plan(const Repeated<proto::NodeDef>& nodes) {
  drafts_.reserve(drafts_.size() + nodes.size());
  for (const proto::NodeDef& def : nodes) declare(def);
  for (int index = 0; index < std::ssize(drafts_); ++index) check_with_inputs(index);
  for (const Draft& draft : drafts_) {
    if (draft.def && is_merge(*draft.spec.op)) check_back_edges(draft);
  }
}

void NodeImporter::declare(const proto::NodeDef& def) try {
  check_node_name(def.name());
  if (indices_.find(def.name())) throw InvalidArgument("another node has the same name");
  indices_.add(def.name(), static_cast<int>(drafts_.size()));
  Draft& draft = drafts_.emplace_back(Draft{.def = &def, .spec = {.name = def.name(), .device = def.device()}});
  draft.spec.op = find_op(def.op());
  if (!draft.spec.op) {
    const auto function = functions_.find(def.op());
    if (function == functions_.end()) {
      throw NotFound("Runnel knows no op called '{}', and the graph has no such function", def.op());
    }
    draft.callee = std::make_unique<Signature>(function_signature(function->second));
    draft.spec.op = &call_op(*draft.callee);
  }
  const int removed_at = draft.spec.op->signature.deprecated_at;
  if (removed_at > 0 && producer_ >= removed_at) {
    throw Unimplemented("the op was removed at graph version {}, and this graph's is {}", removed_at, *producer_);
  }
} catch (...) {
  rethrow_in(def);
}

/// Checks a node after all that it depends on, so a file that is already in order keeps it.
void NodeImporter::check_with_inputs(int root) {
  struct Visit {
    int node;
    int next_input;
  };
  if (drafts_[root].stage == Stage::checked) return;
  SmallVector<Visit, 16> path{{root, 0}};
  while (!path.empty()) {
    Draft& draft = drafts_[path.back().node];
    draft.stage = Stage::visiting;
    try {
      if (const std::optional<int> input = next_unchecked_input(draft, path.back().next_input)) {
        path.push_back({*input, 0});
      } else {
        check(draft);
        order_.push_back(path.back().node);
        path.pop_back();
      }
    } catch (...) {
      rethrow_in(*draft.def);
    }
  }
}

std::optional<int> NodeImporter::next_unchecked_input(const Draft& draft, int& position) const {
  while (position < draft.def->input_size()) {
    const std::string& input = draft.def->input(position++);
    const std::optional<int> source = node_behind(input);
    if (!source || drafts_[*source].stage == Stage::checked) continue;
    if (!is_control_input(input) && is_back_edge(draft, *source)) continue;
    if (drafts_[*source].stage == Stage::visiting) {
      throw InvalidArgument("input '{}' makes a cycle, which only a NextIteration that feeds a Merge may do", input);
    }
    return source;
  }
  return std::nullopt;
}

void NodeImporter::check(Draft& draft) {
  read_inputs(draft);
  SmallVector<ArgType, 8> types;
  for (const auto [node, output] : draft.inputs) {
    types.push_back(drafts_[node].stage == Stage::checked ? drafts_[node].outputs[output] : ArgType());
  }
  Attrs attrs = read_attrs(draft);
  if (draft.callee) attrs = call_attrs(*draft.callee, types, std::move(attrs));
  const Signature& signature = draft.spec.op->signature;
  draft.spec.attrs = resolve_attrs(signature, types, std::move(attrs));
  for (const ArgDef& output : signature.outputs) count_list(length_of(output, draft.spec.attrs));
  for (const ArgType type : expand_args(signature.outputs, draft.spec.attrs)) draft.outputs.push_back(type);
  if (producer_ && *producer_ < first_version_with_unknown_rank && signature.name == "Placeholder" &&
      draft.spec.attrs.get<Shape>("shape").is_scalar()) {
    draft.spec.attrs.set("shape", Shape::unknown_rank());
  }
  draft.stage = Stage::checked;
}

void NodeImporter::read_inputs(Draft& draft) {
  for (const std::string& input : draft.def->input()) {
    const std::optional<int> node = node_behind(input);
    if (is_control_input(input)) {
      // An argument has always been computed, so there is nothing to wait for.
      if (node) draft.control_inputs.push_back(*node);
    } else if (!draft.control_inputs.empty()) {
      throw InvalidArgument("input '{}' comes after a control input", input);
    } else if (node && drafts_[*node].stage != Stage::checked) {
      draft.inputs.push_back({*node, 0});  // A back edge.
    } else {
      const SourceRange found = sources(input, node);
      count_list(found.count);
      for (int i = 0; i < found.count; ++i) draft.inputs.push_back(found[i]);
    }
  }
}

Attrs NodeImporter::read_attrs(const Draft& draft) const {
  const Signature& signature = draft.callee ? *draft.callee : draft.spec.op->signature;
  Attrs attrs;
  for (const proto::AttrEntry& entry : draft.def->attr()) {
    if (entry.key() == output_shapes_attr) continue;
    try {
      attrs.set(entry.key(), attr_from_proto(entry.value(), bindings_));
    } catch (const Error&) {
      // An attribute that the op does not take, perhaps from a later TensorFlow, need not make sense.
      if (std::ranges::find(signature.attrs, entry.key(), &AttrDef::name) == signature.attrs.end()) continue;
      rethrow_with_context(fmt::format("attribute '{}'", entry.key()));
    }
  }
  return attrs;
}

void NodeImporter::check_back_edges(const Draft& draft) const try {
  for (const std::string& input : draft.def->input()) {
    const std::optional<int> node = node_behind(input);
    if (!node || is_control_input(input) || !is_back_edge(draft, *node)) continue;
    const ArgType given = drafts_[*node].outputs[0];
    if (sources(input, node).count != 1 || given.dtype != draft.outputs[0].dtype) {
      throw InvalidArgument("input '{}' is {}, and the loop began with {}", input, given.dtype, draft.outputs[0].dtype);
    }
  }
} catch (...) {
  rethrow_in(*draft.def);
}

bool NodeImporter::is_back_edge(const Draft& draft, int source) const {
  const std::string& from = drafts_[source].spec.op->name();
  return is_merge(*draft.spec.op) && (from == "NextIteration" || from == "RefNextIteration");
}

int NodeImporter::index_of(std::string_view name) const {
  const int* index = indices_.find(name);
  if (!index) throw InvalidArgument("there is no node called '{}'", name);
  return *index;
}

std::optional<int> NodeImporter::node_behind(std::string_view input) const {
  const std::string_view name = name_in(input);
  if (arguments_.contains(name)) {
    const std::vector<std::string_view> parts = split_text(input, ':');
    const bool names_output = parts.size() > 1 && !parse_integer<int>(parts[1]);
    if (!names_output && !(is_control_input(input) && indices_.find(name))) return std::nullopt;
  }
  return index_of(name);
}

NodeImporter::SourceRange NodeImporter::sources(std::string_view input, std::optional<int> node) const {
  const auto colons = std::ranges::count(input, ':');
  const bool names_output = node && !producer_;
  const std::string_view output = names_output && colons > 0 ? split_text(input, ':')[1] : "";
  const SourceRange all = node ? outputs_named(*node, output) : arguments_.find(name_in(input))->second;
  // In a graph a bare name is the node's first output. In a function, one without an index is a whole list.
  const int colons_with_index = names_output ? 2 : 1;
  if (colons > colons_with_index) throw InvalidArgument("input '{}' has too many colons", input);
  if (colons < colons_with_index && !producer_) return all;
  const int index = colons == colons_with_index ? index_in(input, input.substr(input.rfind(':') + 1)) : 0;
  if (index >= all.count) throw InvalidArgument("input '{}' is not among the {} that exist", input, all.count);
  return {all[index], 1};
}

NodeImporter::SourceRange NodeImporter::outputs_named(int node, std::string_view name) const {
  const Draft& draft = drafts_[node];
  if (name.empty()) return {{node, 0}, static_cast<int>(draft.outputs.size())};
  const NodeSpec& spec = draft.node ? *draft.node : draft.spec;
  const Signature& signature = draft.callee ? *draft.callee : spec.op->signature;
  const Attrs& attrs = draft.callee ? *spec.attrs.get<FunctionName>("f").attrs : spec.attrs;
  int first = 0;
  for (const ArgDef& output : signature.outputs) {
    const auto count = static_cast<int>(length_of(output, attrs));
    if (output.name == name) return {{node, first}, count};
    first += count;
  }
  throw InvalidArgument("node '{}' has no output called '{}'. It has: {}.", spec.name, name,
                        comma_list(signature.outputs, &ArgDef::name));
}

void NodeImporter::check_names_are_free(const Graph& graph) const {
  if (graph.node_count() == 0) return;
  for (const Draft& draft : drafts_) {
    if (graph.find(draft.spec.name)) throw InvalidArgument("the graph already has a node called '{}'", draft.spec.name);
  }
}

void NodeImporter::add_to(Graph& graph) {
  for (const int index : order_) add_node(graph, drafts_[index]);
  for (const Draft& draft : drafts_) {
    for (int i = 0; i < std::ssize(draft.inputs); ++i) {
      if (!draft.node->inputs[i].node) graph.close_loop(*draft.node, i, endpoint(draft.inputs[i]));
    }
  }
}

void NodeImporter::add_node(Graph& graph, Draft& draft) const {
  NodeSpec& spec = draft.spec;
  spec.inputs.reserve(draft.inputs.size());
  for (const Source source : draft.inputs) spec.inputs.push_back(endpoint(source));
  for (const int node : draft.control_inputs) spec.control_inputs.push_back(drafts_[node].node);
  draft.node = &graph.add(std::move(spec), Graph::Checks::at_run);
  if (producer_) apply_output_shapes(graph, *draft.node, *draft.def);
}

std::vector<const Node*> NodeImporter::arguments() const {
  std::vector<const Node*> nodes;
  for (int index = 0; index < argument_count_; ++index) nodes.push_back(drafts_[index].node);
  return nodes;
}

std::vector<Endpoint> NodeImporter::endpoints(std::string_view input) const {
  if (is_control_input(input)) throw InvalidArgument("'{}' is a control input, not a tensor", input);
  std::vector<Endpoint> found;
  const SourceRange range = sources(input, node_behind(input));
  found.reserve(range.count);
  for (int i = 0; i < range.count; ++i) found.push_back(endpoint(range[i]));
  return found;
}

}  // namespace runnel
