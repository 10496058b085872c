// Building operations.

#include "runnel/c_api/description.h"

#include <algorithm>

#include "runnel/base/function_ref.h"
#include "runnel/formats/definitions.h"
#include "runnel/formats/function_call.h"

namespace runnel {
namespace {

/// The flat inputs cannot say where one list ends and the next begins, but the calls that added them can.
void set_list_lengths(const Signature& signature, std::span<const std::optional<int>> lengths,
                      std::span<const ArgType> types, Attrs& attrs) {
  if (lengths.size() != signature.inputs.size()) return;
  for (size_t i = 0; i < lengths.size(); ++i) {
    const ArgDef& arg = signature.inputs[i];
    const int length = lengths[i].value_or(1);
    if (!arg.count_attr.empty()) {
      if (lengths[i] && !attrs.find(arg.count_attr)) attrs.set(arg.count_attr, length);
    } else if (!arg.type_list_attr.empty()) {
      std::vector<DType> dtypes;
      for (const ArgType& type : types.first(length)) dtypes.push_back(type.dtype);
      if (lengths[i] && !attrs.find(arg.type_list_attr)) attrs.set(arg.type_list_attr, std::move(dtypes));
    } else if (lengths[i]) {
      throw InvalidArgument("input '{}' of {} is one tensor, and was given a list", arg.name, signature.name);
    }
    types = types.subspan(length);
  }
}

void set_attr(TF_OperationDescription* description, const char* name, FunctionRef<AttrValue()> make) {
  description->change([&] { description->spec.attrs.set(text_at(name, "an attribute's name"), make()); });
}

/// For the setters that do take a status.
void set_attr(TF_OperationDescription* description, const char* name, TF_Status* status,
              FunctionRef<AttrValue()> make) {
  with_status(status, [&] { description->spec.attrs.set(text_at(name, "an attribute's name"), make()); });
}

template <class Item, class Convert>
AttrValue list_of(const Item* items, int count, const Convert& convert) {
  std::vector<decltype(convert(*items))> list;
  for (const Item& item : checked_span(items, count, "the list")) list.push_back(convert(item));
  return list;
}

/// From an array of pointers and one of their sizes.
template <class Pointer, class Size, class Convert>
AttrValue list_of(const Pointer* items, const Size* sizes, int count, const Convert& convert) {
  const Size* size = checked_span(sizes, count, "the list of sizes").data();
  return list_of(items, count, [&](Pointer item) { return convert(item, *size++); });
}

/// As in TensorFlow, an operation that is well formed but has no implementation can be built, and fails if it runs.
const Node& add_operation(Graph& graph, NodeSpec spec) try { return graph.add(spec); } catch (const Unimplemented&) {
  return graph.add(std::move(spec), Graph::Checks::at_run);
}

std::string string_from(const void* bytes, size_t length) { return std::string(bytes_of(bytes, length)); }
Shape shape_from_message(const void* bytes, size_t length) { return parse_shape(bytes_of(bytes, length)); }
/// The caller may go on to change its tensor.
Tensor copy_of(const TF_Tensor* tensor) { return to_tensor(not_null(tensor, "the tensor")).copy(); }

}  // namespace

Shape shape_from(const int64_t* dims, int rank) {
  return rank < 0 ? Shape::unknown_rank() : Shape(checked_span(dims, rank, "dims"));
}

}  // namespace runnel

using namespace runnel;

std::pair<const Op*, Attrs> TF_OperationDescription::resolve(const Graph* library, std::span<const ArgType> input_types,
                                                             Attrs attrs) const {
  if (error) std::rethrow_exception(error);
  if (spec.op) {
    set_list_lengths(spec.op->signature, list_lengths, input_types, attrs);
    return {spec.op, std::move(attrs)};
  }
  const Signature callee = signature_named(*library, op_name);
  set_list_lengths(callee, list_lengths, input_types, attrs);
  return {&call_op(callee), call_attrs(callee, input_types, std::move(attrs))};
}

TF_OperationDescription* TF_NewOperation(TF_Graph* graph, const char* op_type, const char* name) {
  return with_status(nullptr, [&] {
    return new TF_OperationDescription{.graph = not_null(graph, "the graph").graph,
                                       .op_name = text_at(op_type, "the op's type"),
                                       .spec = {.name = text_at(name, "the name"), .op = find_op(op_type)}};
  });
}

TF_Operation* TF_FinishOperation(TF_OperationDescription* description, TF_Status* status) {
  const std::unique_ptr<TF_OperationDescription> owned(description);
  return with_status(status, [&] {
    NodeSpec& spec = not_null(description, "the description").spec;
    std::tie(spec.op, spec.attrs) =
        description->resolve(description->graph.get(), types_of(spec.inputs), std::move(spec.attrs));
    return to_operation(&add_operation(*description->graph, std::move(spec)));
  });
}

void TF_SetDevice(TF_OperationDescription* description, const char* device) {
  description->change([&] { description->spec.device = text_at(device, "the device"); });
}

void TF_AddInput(TF_OperationDescription* description, TF_Output input) {
  description->change([&] {
    description->spec.inputs.push_back(checked_endpoint(*description->graph, input));
    description->list_lengths.push_back(std::nullopt);
  });
}

void TF_AddInputList(TF_OperationDescription* description, const TF_Output* inputs, int count) {
  description->change([&] {
    for (const Endpoint input : checked_endpoints(*description->graph, inputs, count)) {
      description->spec.inputs.push_back(input);
    }
    description->list_lengths.push_back(count);
  });
}

void TF_AddControlInput(TF_OperationDescription* description, TF_Operation* input) {
  description->change([&] { description->spec.control_inputs.push_back(&checked_node(*description->graph, input)); });
}

void TF_ColocateWith(TF_OperationDescription* description, TF_Operation* operation) {
  set_attr(description, "_class", [&] {
    auto groups = description->spec.attrs.get_or<std::vector<std::string>>("_class", {});
    groups.push_back("loc:@" + checked_node(*description->graph, operation).name);
    return AttrValue(std::move(groups));
  });
}

void TF_SetAttrString(TF_OperationDescription* description, const char* name, const void* value, size_t length) {
  set_attr(description, name, [&] { return AttrValue(string_from(value, length)); });
}

void TF_SetAttrStringList(TF_OperationDescription* description, const char* name, const void* const* values,
                          const size_t* lengths, int count) {
  set_attr(description, name, [&] { return list_of(values, lengths, count, string_from); });
}

void TF_SetAttrInt(TF_OperationDescription* description, const char* name, int64_t value) {
  set_attr(description, name, [&] { return AttrValue(value); });
}

void TF_SetAttrIntList(TF_OperationDescription* description, const char* name, const int64_t* values, int count) {
  set_attr(description, name, [&] { return list_of(values, count, [](int64_t value) { return value; }); });
}

void TF_SetAttrFloat(TF_OperationDescription* description, const char* name, float value) {
  set_attr(description, name, [&] { return AttrValue(value); });
}

void TF_SetAttrFloatList(TF_OperationDescription* description, const char* name, const float* values, int count) {
  set_attr(description, name, [&] { return list_of(values, count, [](float value) { return value; }); });
}

void TF_SetAttrBool(TF_OperationDescription* description, const char* name, unsigned char value) {
  set_attr(description, name, [&] { return AttrValue(value != 0); });
}

void TF_SetAttrBoolList(TF_OperationDescription* description, const char* name, const unsigned char* values,
                        int count) {
  set_attr(description, name, [&] { return list_of(values, count, [](unsigned char value) { return value != 0; }); });
}

void TF_SetAttrType(TF_OperationDescription* description, const char* name, TF_DataType value) {
  set_attr(description, name, [&] { return AttrValue(dtype_from_number(value)); });
}

void TF_SetAttrTypeList(TF_OperationDescription* description, const char* name, const TF_DataType* values, int count) {
  set_attr(description, name, [&] { return list_of(values, count, dtype_from_number); });
}

void TF_SetAttrFuncName(TF_OperationDescription* description, const char* name, const char* value, size_t length) {
  set_attr(description, name, [&] { return AttrValue(FunctionName{.name = string_from(value, length)}); });
}

void TF_SetAttrShape(TF_OperationDescription* description, const char* name, const int64_t* dims, int rank) {
  set_attr(description, name, [&] { return AttrValue(shape_from(dims, rank)); });
}

void TF_SetAttrShapeList(TF_OperationDescription* description, const char* name, const int64_t* const* dims,
                         const int* ranks, int count) {
  set_attr(description, name, [&] { return list_of(dims, ranks, count, shape_from); });
}

void TF_SetAttrTensorShapeProto(TF_OperationDescription* description, const char* name, const void* message,
                                size_t length, TF_Status* status) {
  set_attr(description, name, status, [&] { return AttrValue(shape_from_message(message, length)); });
}

void TF_SetAttrTensorShapeProtoList(TF_OperationDescription* description, const char* name, const void* const* messages,
                                    const size_t* lengths, int count, TF_Status* status) {
  set_attr(description, name, status, [&] { return list_of(messages, lengths, count, shape_from_message); });
}

void TF_SetAttrTensor(TF_OperationDescription* description, const char* name, TF_Tensor* value, TF_Status* status) {
  set_attr(description, name, status, [&] { return AttrValue(copy_of(value)); });
}

void TF_SetAttrTensorList(TF_OperationDescription* description, const char* name, TF_Tensor* const* values, int count,
                          TF_Status* status) {
  set_attr(description, name, status, [&] { return list_of(values, count, copy_of); });
}

void TF_SetAttrValueProto(TF_OperationDescription* description, const char* name, const void* message, size_t length,
                          TF_Status* status) {
  set_attr(description, name, status, [&] { return parse_attr_value(bytes_of(message, length)); });
}
