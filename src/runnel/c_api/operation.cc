// Reading operations: their edges and their attributes.

#include <algorithm>
#include <array>

#include "runnel/c_api/consumers.h"
#include "runnel/c_api/description.h"
#include "runnel/formats/definitions.h"
#include "runnel/graph/signature_lookup.h"

namespace runnel {
namespace {

/// Writes as many as there is room for, and gives how many there are.
template <class Items, class Out, class Convert = std::identity>
int copy_out(const Items& items, Out* out, int room, const Convert& convert = {}) {
  const int count = static_cast<int>(items.size());
  for (int i = 0; i < std::min(count, room); ++i) out[i] = convert(items[i]);
  return count;
}

const Attrs& attrs_of(const TF_Operation* operation) { return not_null(to_node(operation), "the operation").attrs; }

/// Calls `use` with the attribute, if it is a `T`.
template <class T, class Use>
void read_attr(const TF_Operation* operation, const char* name, TF_Status* status, const Use& use) {
  with_status(status, [&] { use(attrs_of(operation).get<T>(text_at(name, "the attribute's name"))); });
}

template <class T, class Out, class Convert = std::identity>
void read_one(const TF_Operation* operation, const char* name, Out* out, TF_Status* status,
              const Convert& convert = {}) {
  read_attr<T>(operation, name, status, [&](const T& value) { not_null(out, "the result") = convert(value); });
}

template <class T, class Out, class Convert = std::identity>
void read_list(const TF_Operation* operation, const char* name, Out* out, int room, TF_Status* status,
               const Convert& convert = {}) {
  read_attr<std::vector<T>>(operation, name, status, [&](const auto& list) { copy_out(list, out, room, convert); });
}

/// Copies `items` to the front of `storage`, which then starts after them.
template <class T, class Items>
T* store(const Items& items, std::span<T>& storage) {
  const auto count = static_cast<size_t>(items.end() - items.begin());
  if (count > storage.size()) {
    throw InvalidArgument("the storage is too small. TF_OperationGetAttrMetadata gives the size that it needs.");
  }
  std::ranges::copy(items, storage.begin());
  return std::exchange(storage, storage.subspan(count)).data();
}

/// The bytes of strings, or the axes of shapes.
int64_t total_size(const AttrValue& value) {
  if (const auto* text = value.as<std::string>()) return std::ssize(*text);
  if (const auto* shape = value.as<Shape>()) return shape->rank();
  int64_t total = 0;
  if (const auto* texts = value.as<std::vector<std::string>>()) {
    for (const std::string& text : *texts) total += std::ssize(text);
  } else if (const auto* shapes = value.as<std::vector<Shape>>()) {
    for (const Shape& shape : *shapes) total += std::ssize(shape.dims());
  } else {
    return unknown;
  }
  return total;
}

template <class T>
int64_t list_size(const T&) {
  return unknown;
}

template <class T>
int64_t list_size(const std::vector<T>& list) {
  return std::ssize(list);
}

/// The caller may write to the tensor that it is given.
TF_Tensor* handle_to_copy(const Tensor& tensor) { return new_tensor_handle(tensor.copy()); }

int list_length(const TF_Operation* operation, std::vector<ArgDef> Signature::* args, const char* name,
                TF_Status* status) {
  return size_with_status(status, [&] {
    const Attrs& attrs = attrs_of(operation);
    return arg_length(to_node(operation)->op->signature.*args, attrs, name);
  });
}

}  // namespace

int arg_length(std::span<const ArgDef> args, const Attrs& attrs, const char* name) {
  const auto arg = std::ranges::find(args, text_at(name, "the argument's name"), &ArgDef::name);
  if (arg == args.end()) throw InvalidArgument("the op has no such argument as '{}'", name);
  return static_cast<int>(length_of(*arg, attrs));
}

TF_AttrType attr_type(std::string_view kind) {
  // In the order of `TF_AttrType`. What is none of them is a function.
  constexpr std::array kinds{"string", "int", "float", "bool", "type", "shape", "tensor", "placeholder"};
  if (kind.starts_with("list(")) kind = kind.substr(5, kind.size() - 6);
  return static_cast<TF_AttrType>(std::ranges::find(kinds, kind) - kinds.begin());
}

}  // namespace runnel

using namespace runnel;

TF_DataType TF_OperationInputType(TF_Input input) {
  const TF_Output source = TF_OperationInput(input);
  if (!source.oper) return {};
  const Node& node = *to_node(input.oper);
  return with_status(nullptr, [&] {
    const ArgType type = expand_args(node.op->signature.inputs, node.attrs)[input.index];
    return type.is_ref ? TF_OperationOutputType(source) : to_data_type(type.dtype);
  });
}

int TF_OperationInputListLength(TF_Operation* operation, const char* name, TF_Status* status) {
  return list_length(operation, &Signature::inputs, name, status);
}

int TF_OperationOutputListLength(TF_Operation* operation, const char* name, TF_Status* status) {
  return list_length(operation, &Signature::outputs, name, status);
}

void TF_OperationAllInputs(TF_Operation* operation, TF_Output* inputs, int room) {
  copy_out(to_node(operation)->inputs, inputs, room, to_output);
}

int TF_OperationOutputNumConsumers(TF_Output output) { return TF_OperationOutputConsumers(output, nullptr, 0); }
int TF_OperationOutputConsumers(TF_Output output, TF_Input* consumers, int room) {
  if (output.index < 0) return 0;
  return with_status(nullptr, [&] { return copy_out(consumers_of(output), consumers, room); });
}

int TF_OperationNumControlInputs(TF_Operation* operation) {
  return TF_OperationGetControlInputs(operation, nullptr, 0);
}
int TF_OperationGetControlInputs(TF_Operation* operation, TF_Operation** inputs, int room) {
  return copy_out(to_node(operation)->control_inputs, inputs, room, to_operation);
}

int TF_OperationNumControlOutputs(TF_Operation* operation) {
  return TF_OperationGetControlOutputs(operation, nullptr, 0);
}
int TF_OperationGetControlOutputs(TF_Operation* operation, TF_Operation** outputs, int room) {
  return with_status(nullptr, [&] {
    return copy_out(consumers_of({operation, control_slot}), outputs, room, [](TF_Input input) { return input.oper; });
  });
}

void TF_OperationToNodeDef(TF_Operation* operation, TF_Buffer* node_def, TF_Status* status) {
  give_bytes(node_def, status, [&] { return serialize_node(not_null(to_node(operation), "the operation")); });
}

TF_AttrMetadata TF_OperationGetAttrMetadata(TF_Operation* operation, const char* name, TF_Status* status) {
  return with_status(status, [&] {
    const AttrValue& value = attrs_of(operation).at(text_at(name, "the attribute's name"));
    const int64_t size = std::visit([](const auto& held) { return list_size(held); }, value.storage());
    return TF_AttrMetadata{size != unknown, size, attr_type(value.kind()), total_size(value)};
  });
}

void TF_OperationGetAttrValueProto(TF_Operation* operation, const char* name, TF_Buffer* value, TF_Status* status) {
  give_bytes(value, status,
             [&] { return serialize_attr_value(attrs_of(operation).at(text_at(name, "the attribute's name"))); });
}

void TF_OperationGetAttrString(TF_Operation* operation, const char* name, void* value, size_t room, TF_Status* status) {
  read_attr<std::string>(operation, name, status,
                         [&](const std::string& text) { text.copy(static_cast<char*>(value), room); });
}

void TF_OperationGetAttrStringList(TF_Operation* operation, const char* name, void** values, size_t* lengths, int room,
                                   void* storage, size_t storage_size, TF_Status* status) {
  std::span<char> rest(static_cast<char*>(storage), storage_size);
  read_list<std::string>(operation, name, values, room, status, [&](const std::string& text) {
    *lengths++ = text.size();
    return store(text, rest);
  });
}

void TF_OperationGetAttrInt(TF_Operation* operation, const char* name, int64_t* value, TF_Status* status) {
  read_one<int64_t>(operation, name, value, status);
}

void TF_OperationGetAttrIntList(TF_Operation* operation, const char* name, int64_t* values, int room,
                                TF_Status* status) {
  read_list<int64_t>(operation, name, values, room, status);
}

void TF_OperationGetAttrFloat(TF_Operation* operation, const char* name, float* value, TF_Status* status) {
  read_one<float>(operation, name, value, status);
}

void TF_OperationGetAttrFloatList(TF_Operation* operation, const char* name, float* values, int room,
                                  TF_Status* status) {
  read_list<float>(operation, name, values, room, status);
}

void TF_OperationGetAttrBool(TF_Operation* operation, const char* name, unsigned char* value, TF_Status* status) {
  read_one<bool>(operation, name, value, status);
}

void TF_OperationGetAttrBoolList(TF_Operation* operation, const char* name, unsigned char* values, int room,
                                 TF_Status* status) {
  read_list<bool>(operation, name, values, room, status);
}

void TF_OperationGetAttrType(TF_Operation* operation, const char* name, TF_DataType* value, TF_Status* status) {
  read_one<DType>(operation, name, value, status, to_data_type);
}

void TF_OperationGetAttrTypeList(TF_Operation* operation, const char* name, TF_DataType* values, int room,
                                 TF_Status* status) {
  read_list<DType>(operation, name, values, room, status, to_data_type);
}

void TF_OperationGetAttrShape(TF_Operation* operation, const char* name, int64_t* dims, int room, TF_Status* status) {
  read_attr<Shape>(operation, name, status, [&](const Shape& shape) { copy_out(shape.dims(), dims, room); });
}

void TF_OperationGetAttrShapeList(TF_Operation* operation, const char* name, int64_t** dims, int* ranks, int room,
                                  int64_t* storage, int storage_size, TF_Status* status) {
  std::span<int64_t> rest(storage, std::max(storage_size, 0));
  read_list<Shape>(operation, name, dims, room, status, [&](const Shape& shape) {
    *ranks++ = shape.rank();
    return store(shape, rest);
  });
}

void TF_OperationGetAttrTensorShapeProto(TF_Operation* operation, const char* name, TF_Buffer* value,
                                         TF_Status* status) {
  read_attr<Shape>(operation, name, status,
                   [&](const Shape& shape) { fill_buffer(not_null(value, "the buffer"), serialize_shape(shape)); });
}

void TF_OperationGetAttrTensorShapeProtoList(TF_Operation* operation, const char* name, TF_Buffer** values, int room,
                                             TF_Status* status) {
  read_list<Shape>(operation, name, values, room, status,
                   [](const Shape& shape) { return new_buffer(serialize_shape(shape)); });
}

void TF_OperationGetAttrTensor(TF_Operation* operation, const char* name, TF_Tensor** value, TF_Status* status) {
  if (value) *value = nullptr;
  read_one<Tensor>(operation, name, value, status, handle_to_copy);
}

void TF_OperationGetAttrTensorList(TF_Operation* operation, const char* name, TF_Tensor** values, int room,
                                   TF_Status* status) {
  read_list<Tensor>(operation, name, values, room, status, handle_to_copy);
}
