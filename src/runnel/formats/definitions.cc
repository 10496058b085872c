#include "runnel/formats/definitions.h"

#include <algorithm>
#include <set>

#include "runnel/base/text.h"
#include "runnel/formats/graph_export.h"
#include "runnel/formats/graph_import.h"
#include "runnel/formats/text_format.h"
#include "runnel/graph/op_spec.h"
#include "runnel/proto/definitions.pb.h"

namespace runnel {
namespace {

using OpMessage = proto::OpList::Op;

template <class Message>
Message parsed(std::string_view bytes, std::string_view what) {
  Message message;
  if (!parse_message(bytes, message)) throw InvalidArgument("the {} bytes are not a binary {}", bytes.size(), what);
  return message;
}

proto::AttrValue attr_to_proto(const AttrValue& value) {
  Repeated<proto::AttrEntry> entries;
  attrs_to_proto({{"", value}}, entries);
  return std::move(*entries[0].mutable_value());
}

void describe_args(const std::vector<ArgDef>& args, Repeated<OpMessage::Arg>& messages) {
  for (const ArgDef& arg : args) {
    OpMessage::Arg& message = *messages.Add();
    message.set_name(arg.name);
    message.set_type(dtype_to_proto(arg.dtype));
    message.set_type_attr(arg.type_attr);
    message.set_number_attr(arg.count_attr);
    message.set_type_list_attr(arg.type_list_attr);
    message.set_is_ref(arg.is_ref);
  }
}

void describe_attr(const AttrDef& attr, OpMessage::Attr& message) {
  message.set_name(attr.name);
  message.set_type(attr.kind);
  if (attr.default_value) *message.mutable_default_value() = attr_to_proto(*attr.default_value);
  message.set_has_minimum(attr.minimum.has_value());
  message.set_minimum(attr.minimum.value_or(0));
  for (const std::string& text : attr.allowed_strings) message.mutable_allowed_values()->mutable_list()->add_s(text);
  for (int number = 1; number <= proto::DataType_MAX; ++number) {
    const auto dtype = static_cast<DType>(number);
    if (!attr.allowed_types.contains(dtype)) continue;
    message.mutable_allowed_values()->mutable_list()->add_type(dtype_to_proto(dtype));
  }
}

OpMessage describe_op(const Signature& signature) {
  OpMessage message;
  message.set_name(signature.name);
  message.set_summary(signature.description);
  describe_args(signature.inputs, *message.mutable_input_arg());
  describe_args(signature.outputs, *message.mutable_output_arg());
  for (const AttrDef& attr : signature.attrs) describe_attr(attr, *message.add_attr());
  if (signature.deprecated_at > 0) message.mutable_deprecation()->set_version(signature.deprecated_at);
  message.set_is_aggregate(signature.is_aggregate);
  message.set_is_stateful(signature.is_stateful);
  message.set_is_commutative(signature.is_commutative);
  message.set_allows_uninitialized_input(signature.allows_uninitialized_input);
  return message;
}

/// Each part is named as the op names it, until something renames it.
template <class From, class To>
void name_parts(const Repeated<From>& from, Repeated<To>& to) {
  for (const From& part : from) {
    To& named = *to.Add();
    named.set_name(part.name());
    named.set_rename_to(part.name());
    if constexpr (requires { part.default_value(); }) {
      if (part.has_default_value()) *named.mutable_default_value() = part.default_value();
    }
  }
}

proto::ApiDef default_api(const OpMessage& op) {
  proto::ApiDef api;
  api.set_graph_op_name(op.name());
  api.set_visibility(proto::ApiDef::VISIBLE);
  api.add_endpoint()->set_name(op.name());
  api.set_summary(op.summary());
  api.set_description(op.description());
  name_parts(op.input_arg(), *api.mutable_in_arg());
  name_parts(op.output_arg(), *api.mutable_out_arg());
  name_parts(op.attr(), *api.mutable_attr());
  for (const OpMessage::Arg& input : op.input_arg()) api.add_arg_order(input.name());
  return api;
}

/// Moves what `changes` say into the parts of the same names.
template <class Part>
void merge_parts(Repeated<Part>& changes, Repeated<Part>& parts, const std::string& op_name) {
  for (const Part& change : changes) {
    const auto part =
        std::find_if(parts.begin(), parts.end(), [&](const Part& p) { return p.name() == change.name(); });
    if (part == parts.end()) throw FailedPrecondition("op {} has nothing called '{}'", op_name, change.name());
    if constexpr (requires { change.default_value(); }) {
      if (change.has_default_value()) part->clear_default_value();
    }
    part->MergeFrom(change);
  }
  changes.Clear();
}

void merge_api(proto::ApiDef change, proto::ApiDef& api) {
  merge_parts(*change.mutable_in_arg(), *api.mutable_in_arg(), api.graph_op_name());
  merge_parts(*change.mutable_out_arg(), *api.mutable_out_arg(), api.graph_op_name());
  merge_parts(*change.mutable_attr(), *api.mutable_attr(), api.graph_op_name());
  if (!change.endpoint().empty()) api.clear_endpoint();
  if (!change.arg_order().empty()) {
    if (!std::ranges::is_permutation(change.arg_order(), api.arg_order())) {
      throw FailedPrecondition("arg_order must name each input of {} once", api.graph_op_name());
    }
    api.clear_arg_order();
  }
  api.MergeFrom(change);
  if (!api.description_prefix().empty()) api.set_description(api.description_prefix() + "\n" + api.description());
  if (!api.description_suffix().empty()) api.set_description(api.description() + "\n" + api.description_suffix());
  api.clear_description_prefix();
  api.clear_description_suffix();
}

/// Files of `ApiDef`s write a long string as `field: <<END`, its lines, and `END`. This puts those in quotes.
std::string with_long_strings_quoted(std::string_view text) {
  std::string result;
  std::string_view closer;
  std::string_view separator;
  for (const std::string_view line : split_text(text, '\n')) {
    if (closer.empty()) {
      const size_t colon = line.find(':');
      const size_t value = colon == std::string_view::npos ? colon : line.find_first_not_of(' ', colon + 1);
      if (value != std::string_view::npos && line.substr(value).starts_with("<<")) closer = line.substr(value + 2);
      result.append(closer.empty() ? line : line.substr(0, value)).append(closer.empty() ? "\n" : "\"");
      separator = "";
    } else if (line.starts_with(closer)) {
      result.append("\"").append(line.substr(std::exchange(closer, {}).size())).append("\n");
    } else {
      result += std::exchange(separator, "\\n");
      for (const char c : line) result.append(c == '"' || c == '\\' ? "\\" : "").push_back(c);
    }
  }
  return result;
}

void name_gradient(const Graph& library, const std::string& function, const std::string& gradient,
                   proto::GradientDef& message) {
  if (library.find_function(function) &&
      custom_gradient(library, {function}).value_or(FunctionName()).name != gradient) {
    throw InvalidArgument("the graph already has function '{}', without '{}' as its gradient", function, gradient);
  }
  message.set_function_name(function);
  message.set_gradient_func(gradient);
}

}  // namespace

AttrValue parse_attr_value(std::string_view bytes) {
  return attr_from_proto(parsed<proto::AttrValue>(bytes, "AttrValue"), {});
}

std::string serialize_attr_value(const AttrValue& value) { return serialize_message(attr_to_proto(value)); }

Shape parse_shape(std::string_view bytes) {
  return shape_from_proto(parsed<proto::TensorShapeProto>(bytes, "TensorShapeProto"));
}

std::string serialize_shape(const Shape& shape) { return serialize_message(attr_to_proto(shape).shape()); }

std::string serialize_node(const Node& node) {
  proto::NodeDef message;
  export_node(node, message);
  return serialize_message(message);
}

std::string serialize_versions(const Graph& graph) {
  proto::VersionDef message;
  export_versions(graph, message);
  return serialize_message(message);
}

std::vector<TensorSpec> parse_handle_data(std::string_view bytes) {
  const auto message = parsed<proto::HandleData>(bytes, "HandleData");
  std::vector<TensorSpec> contents;
  for (const proto::HandleData::Content& content : message.shape_and_type()) {
    contents.push_back({dtype_from_proto(content.dtype()), shape_from_proto(content.shape())});
  }
  return contents;
}

std::string serialize_handle_data(std::span<const TensorSpec> contents) {
  proto::HandleData message;
  message.set_is_set(!contents.empty());
  for (const TensorSpec& spec : contents) {
    proto::HandleData::Content& content = *message.add_shape_and_type();
    shape_to_proto(spec.shape, *content.mutable_shape());
    content.set_dtype(dtype_to_proto(spec.dtype));
  }
  return serialize_message(message);
}

Signature signature_named(const Graph& library, const std::string& name) {
  const std::shared_ptr<const FunctionSource> source = library.find_function(name);
  if (!source) return op_named(name).signature;
  if (const auto* imported = dynamic_cast<const ImportedFunction*>(source.get())) {
    return function_signature(imported->def());
  }
  proto::FunctionDef def;
  export_function(name, library, def);
  return function_signature(def);
}

std::string serialize_op_def(const Graph& library, const std::string& name) {
  return serialize_message(describe_op(signature_named(library, name)));
}

std::string serialize_all_ops() {
  proto::OpList list;
  for (int index = 0; index < op_count(); ++index) *list.add_op() = describe_op(op_at(index).signature);
  return serialize_message(list);
}

std::string serialize_kernels(std::optional<std::string_view> op_name) {
  proto::KernelList list;
  const auto add = [&](const Op* op) {
    if (!op || !has_kernel(*op)) return;
    proto::KernelList::Kernel& kernel = *list.add_kernel();
    kernel.set_op(op->name());
    kernel.set_device_type("CPU");
  };
  if (op_name) add(find_op(*op_name));
  for (int index = 0; !op_name && index < op_count(); ++index) add(&op_at(index));
  return serialize_message(list);
}

SerializedFunction parse_function(std::string_view bytes) {
  const auto def = parsed<proto::FunctionDef>(bytes, "FunctionDef");
  if (def.signature().name().empty()) throw InvalidArgument("the FunctionDef has no name");
  return {def.signature().name(), std::string(bytes)};
}

SerializedFunction serialize_function(const Function& function, std::span<const std::string> result_names,
                                      const std::string& description) {
  proto::FunctionDef def;
  export_function(function.name, function, def);
  for (int i = 0; i < std::ssize(result_names); ++i) {
    def.mutable_signature()->mutable_output_arg(i)->set_name(result_names[i]);
    def.mutable_ret(i)->set_key(result_names[i]);
  }
  OpMessage documentation;
  documentation.set_description(description);
  def.mutable_signature()->MergeFromString(serialize_message(documentation));
  return {function.name, serialize_message(def)};
}

SerializedFunction serialize_function(const Graph& library, const std::string& name) {
  proto::FunctionDef def;
  export_function(name, library, def);
  return {name, serialize_message(def)};
}

void add_function(Graph& library, const SerializedFunction& function, const SerializedFunction* gradient) {
  proto::GraphDef message;
  Repeated<proto::FunctionDef>& defs = *message.mutable_library()->mutable_function();
  std::set<std::string> included;
  for (const SerializedFunction* given : {&function, gradient}) {
    if (!given) continue;
    if (find_op(given->name)) throw InvalidArgument("function '{}' has the name of an op", given->name);
    *defs.Add() = parsed<proto::FunctionDef>(given->bytes, "FunctionDef");
    included.insert(given->name);
  }
  if (gradient) name_gradient(library, function.name, gradient->name, *message.mutable_library()->add_gradient());
  // A body can use as an op only the functions that are imported with it.
  for (int i = 0; i < defs.size(); ++i) {
    for (const proto::NodeDef& node : defs[i].node_def()) {
      const bool is_imported = dynamic_cast<const ImportedFunction*>(library.find_function(node.op()).get());
      if (is_imported && included.insert(node.op()).second) export_function(node.op(), library, *defs.Add());
    }
  }
  import_graph_def(library, message);
}

std::string function_attr(const SerializedFunction& function, const std::string& name) {
  const auto def = parsed<proto::FunctionAttrs>(function.bytes, "FunctionDef");
  const auto entry = std::ranges::find(def.attr(), name, &proto::AttrEntry::key);
  if (entry == def.attr().end()) throw InvalidArgument("function '{}' has no attribute '{}'", function.name, name);
  return serialize_message(entry->value());
}

void set_function_attr(SerializedFunction& function, const std::string& name, std::string_view value) {
  auto def = parsed<proto::FunctionAttrs>(function.bytes, "FunctionDef");
  const auto found = std::ranges::find(*def.mutable_attr(), name, &proto::AttrEntry::key);
  proto::AttrEntry& entry = found == def.mutable_attr()->end() ? *def.add_attr() : *found;
  entry.set_key(name);
  *entry.mutable_value() = parsed<proto::AttrValue>(value, "AttrValue");
  function.bytes = serialize_message(def);
}

ApiDefMap::ApiDefMap(std::string_view op_list) {
  const auto list = parsed<proto::OpList>(op_list, "OpList");
  for (const OpMessage& op : list.op()) definitions_[op.name()] = serialize_message(default_api(op));
}

void ApiDefMap::merge(std::string_view text) {
  proto::ApiDefs changes;
  if (!parse_text(with_long_strings_quoted(text), changes)) throw InvalidArgument("the text is not a list of ApiDefs");
  for (const proto::ApiDef& change : changes.op()) {
    const auto entry = definitions_.find(change.graph_op_name());
    if (entry == definitions_.end()) continue;
    auto api = parsed<proto::ApiDef>(entry->second, "ApiDef");
    merge_api(change, api);
    entry->second = serialize_message(api);
  }
}

const std::string& ApiDefMap::at(const std::string& op_name) const {
  const auto entry = definitions_.find(op_name);
  if (entry == definitions_.end()) throw NotFound("the map has no op called '{}'", op_name);
  return entry->second;
}

}  // namespace runnel
