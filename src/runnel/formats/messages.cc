#include "runnel/formats/messages.h"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "runnel/base/string_writing.h"
#include "runnel/formats/encoded_variant.h"
#include "runnel/formats/raw_bytes.h"
#include "runnel/formats/tensor_bytes.h"
#include "runnel/formats/wire_fields.h"

namespace runnel {
namespace {

constexpr int ref_type_offset = 100;

/// A message of a few bytes can ask for any size, and filling it would get the process killed.
void check_fits_in_memory(DType dtype, const Shape& shape) {
  static const size_t memory_bytes = static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  if (checked_byte_size(dtype, shape) > memory_bytes) {
    throw ResourceExhausted("a {} constant of shape {} does not fit in memory", dtype, shape);
  }
}

/// The last string that a message lists is copied to all the elements that remain.
void check_repeated_text(const Repeated<std::string>& listed, const Shape& shape) {
  constexpr int64_t max_bytes = int64_t{256} << 20;
  const int64_t length = listed.empty() ? 0 : std::ssize(*listed.rbegin());
  const int64_t copies = shape.size() - listed.size();
  if (length > 0 && copies > max_bytes / length) {
    throw ResourceExhausted("a constant repeats a string of {} bytes {} times, and the copies may take {} bytes",
                            length, copies, max_bytes);
  }
}

/// Counts the variants that this thread is inside. Each can be a message of its own, which protobuf does not count.
class VariantLevel {
 public:
  VariantLevel() {
    constexpr int max_depth = 32;
    if (depth_ == max_depth) throw InvalidArgument("variants are nested more than {} deep", max_depth);
    ++depth_;
  }
  ~VariantLevel() { --depth_; }
  VariantLevel(const VariantLevel&) = delete;
  VariantLevel& operator=(const VariantLevel&) = delete;

 private:
  static inline thread_local int depth_ = 0;
};

Variant variant_from_proto(const proto::VariantTensorDataProto& message) {
  const VariantLevel level;
  EncodedVariant encoded;
  encoded.type_name = message.type_name();
  encoded.metadata = message.metadata();
  for (const proto::TensorProto& part : message.tensors()) encoded.tensors.push_back(tensor_from_proto(part));
  return decode_variant(std::move(encoded));
}

void variant_to_proto(const Variant& variant, proto::VariantTensorDataProto& message) {
  const VariantLevel level;
  EncodedVariant encoded = encode_variant(variant);
  message.set_type_name(std::move(encoded.type_name));
  message.set_metadata(std::move(encoded.metadata));
  for (const Tensor& part : encoded.tensors) tensor_to_proto(part, *message.add_tensors());
}

/// In the content of a tensor of strings or variants, all the lengths come first, and then all the bytes.
std::vector<std::string_view> split_content(DType dtype, const Shape& shape, std::string_view content) {
  try {
    ByteReader reader(content);
    std::vector<uint64_t> lengths;
    while (std::ssize(lengths) < shape.size()) lengths.push_back(reader.varint());
    std::vector<std::string_view> items(lengths.size());
    std::ranges::transform(lengths, items.begin(), [&](uint64_t length) { return reader.take(length); });
    return items;
  } catch (const DataLoss&) {
    throw InvalidArgument("{} bytes do not hold the {}s of a tensor of shape {}", content.size(), dtype, shape);
  }
}

template <class Items>
void join_content(const Items& items, proto::TensorProto& message) {
  for (const std::string& item : items) append_varint(*message.mutable_tensor_content(), item.size());
  for (const std::string& item : items) message.mutable_tensor_content()->append(item);
}

Tensor items_from_content(DType dtype, const Shape& shape, std::string_view content) {
  const std::vector<std::string_view> items = split_content(dtype, shape, content);
  Tensor tensor(dtype, shape);
  if (dtype == DType::string) {
    std::ranges::copy(items, tensor.values<std::string>().begin());
  } else {
    std::ranges::transform(items, tensor.values<Variant>().begin(), parse_variant);
  }
  return tensor;
}

Tensor tensor_from_content(DType dtype, const Shape& shape, std::string_view content) {
  if (dtype == DType::string || dtype == DType::variant) return items_from_content(dtype, shape, content);
  if (!is_plain(dtype) || content.size() != checked_byte_size(dtype, shape)) {
    throw InvalidArgument("{} bytes do not make a {} tensor of shape {}", content.size(), dtype, shape);
  }
  Tensor tensor(dtype, shape);
  std::memcpy(tensor.data(), content.data(), content.size());
  normalize_elements(tensor, std::endian::little);
  return tensor;
}

/// Fills a tensor whose elements are each `parts` values of type `T`. The last element listed stands for all the rest,
/// and with none listed they are all zero.
template <class T, class List>
void fill_from_list(Tensor& tensor, const List& list, int64_t parts = 1) {
  T* values = static_cast<T*>(tensor.data());
  const int64_t wanted = tensor.size() * parts;
  const int64_t listed = std::min(wanted, static_cast<int64_t>(list.size()) / parts * parts);
  std::transform(list.begin(), list.begin() + listed, values, [](const auto& value) { return static_cast<T>(value); });
  for (int64_t i = listed; i < wanted; ++i) values[i] = listed == 0 ? T() : values[i - parts];
}

void fill_variants(Tensor& tensor, const proto::TensorProto& message) {
  const std::span<Variant> variants = tensor.values<Variant>();
  for (int i = 0; i < std::min<int64_t>(message.variant_val_size(), tensor.size()); ++i) {
    variants[i] = variant_from_proto(message.variant_val(i));
  }
}

void fill_from_lists(Tensor& tensor, const proto::TensorProto& message) {
  switch (unquantized(tensor.dtype())) {
    case DType::float32:
      return fill_from_list<float>(tensor, message.float_val());
    case DType::float64:
      return fill_from_list<double>(tensor, message.double_val());
    case DType::complex64:
      return fill_from_list<float>(tensor, message.scomplex_val(), 2);
    case DType::complex128:
      return fill_from_list<double>(tensor, message.dcomplex_val(), 2);
    case DType::float16:
    case DType::bfloat16:
      return fill_from_list<uint16_t>(tensor, message.half_val());
    case DType::float8_e5m2:
    case DType::float8_e4m3fn:
      return fill_from_list<uint8_t>(tensor, message.float8_val());
    case DType::int4:
    case DType::uint4:
    case DType::int8:
    case DType::uint8:
      return fill_from_list<uint8_t>(tensor, message.int_val());
    case DType::int16:
    case DType::uint16:
      return fill_from_list<uint16_t>(tensor, message.int_val());
    case DType::int32:
      return fill_from_list<int32_t>(tensor, message.int_val());
    case DType::uint32:
      return fill_from_list<uint32_t>(tensor, message.uint32_val());
    case DType::int64:
      return fill_from_list<int64_t>(tensor, message.int64_val());
    case DType::uint64:
      return fill_from_list<uint64_t>(tensor, message.uint64_val());
    case DType::boolean:
      return fill_from_list<bool>(tensor, message.bool_val());
    case DType::string:
      return fill_from_list<std::string>(tensor, message.string_val());
    case DType::variant:
      return fill_variants(tensor, message);
    default:  // Handles stay empty.
      return;
  }
}

FunctionName function_from_proto(const proto::NameAttrList& message, const Attrs& bindings) {
  if (message.attr().empty()) return {.name = message.name()};
  auto attrs = std::make_shared<Attrs>();
  for (const proto::AttrEntry& entry : message.attr())
    attrs->set(entry.key(), attr_from_proto(entry.value(), bindings));
  return {.name = message.name(), .attrs = std::move(attrs)};
}

void function_to_proto(const FunctionName& function, proto::NameAttrList& message) {
  message.set_name(function.name);
  if (function.attrs) attrs_to_proto(*function.attrs, *message.mutable_attr());
}

template <class List, class Convert>
AttrValue converted_list(const List& list, const Convert& convert) {
  std::vector<decltype(convert(list[0]))> values;
  values.reserve(list.size());
  for (const auto& item : list) values.push_back(convert(item));
  return values;
}

AttrValue list_from_proto(const proto::AttrValue::ListValue& list, const Attrs& bindings) {
  if (!list.s().empty()) return std::vector<std::string>(list.s().begin(), list.s().end());
  if (!list.f().empty()) return std::vector<float>(list.f().begin(), list.f().end());
  if (!list.b().empty()) return std::vector<bool>(list.b().begin(), list.b().end());
  if (!list.type().empty()) return converted_list(list.type(), dtype_from_proto);
  if (!list.shape().empty()) return converted_list(list.shape(), shape_from_proto);
  if (!list.tensor().empty()) return converted_list(list.tensor(), tensor_from_proto);
  if (!list.func().empty()) {
    return converted_list(list.func(), [&](const auto& function) { return function_from_proto(function, bindings); });
  }
  return std::vector<int64_t>(list.i().begin(), list.i().end());
}

struct AttrWriter {
  void operator()(int64_t value) const { message.set_i(value); }
  void operator()(float value) const { message.set_f(value); }
  void operator()(bool value) const { message.set_b(value); }
  void operator()(const std::string& value) const { message.set_s(value); }
  void operator()(DType value) const { message.set_type(dtype_to_proto(value)); }
  void operator()(const Shape& value) const { shape_to_proto(value, *message.mutable_shape()); }
  void operator()(const Tensor& value) const { tensor_to_proto(value, *message.mutable_tensor()); }
  void operator()(const FunctionName& value) const { function_to_proto(value, *message.mutable_func()); }
  template <class T>
  void operator()(const std::vector<T>& values) const {
    List& list = *message.mutable_list();
    for (const T& value : values) append(value, list);
  }

  using List = proto::AttrValue::ListValue;
  static void append(int64_t value, List& list) { list.add_i(value); }
  static void append(float value, List& list) { list.add_f(value); }
  static void append(bool value, List& list) { list.add_b(value); }
  static void append(const std::string& value, List& list) { list.add_s(value); }
  static void append(DType value, List& list) { list.add_type(dtype_to_proto(value)); }
  static void append(const Shape& value, List& list) { shape_to_proto(value, *list.add_shape()); }
  static void append(const Tensor& value, List& list) { tensor_to_proto(value, *list.add_tensor()); }
  static void append(const FunctionName& value, List& list) { function_to_proto(value, *list.add_func()); }

  proto::AttrValue& message;
};

// A message object would hold one more copy of all the elements, so the two usual forms of a tensor do without.

std::string serialize_directly(const Tensor& tensor) {
  constexpr size_t max_field_header = 6;
  proto::TensorProto header;
  header.set_dtype(dtype_to_proto(tensor.dtype()));
  shape_to_proto(tensor.shape(), *header.mutable_tensor_shape());
  std::string bytes = serialize_message(header);
  const auto for_each_field = [&](const auto& visit) {
    if (tensor.dtype() == DType::string) {
      for (const std::string& text : tensor.values<std::string>())
        visit(proto::TensorProto::kStringValFieldNumber, text);
    } else if (tensor.size() > 0) {
      visit(proto::TensorProto::kTensorContentFieldNumber, as_text(tensor.bytes()));
    }
  };
  size_t size = bytes.size();
  for_each_field([&](int, std::string_view value) { size += max_field_header + value.size(); });
  if (!std::in_range<int>(size)) throw InvalidArgument("the tensor takes {} bytes, and the format allows 2 GB", size);
  bytes.reserve(size);
  protozero::pbf_writer writer(bytes);
  for_each_field([&](int field, std::string_view value) { writer.add_bytes(field, value.data(), value.size()); });
  return bytes;
}

/// Invalid if the message is in any other form, or is damaged.
Tensor parse_directly(std::string_view bytes) {
  using Message = proto::TensorProto;
  int dtype_number = proto::DT_INVALID;
  std::optional<std::string_view> shape_bytes;
  std::string_view content;
  std::vector<std::string_view> strings;
  bool is_usual = true;
  try {
    FieldReader::for_each(bytes, "TensorProto", [&](FieldReader& field) {
      const bool is_read =
          field.message(Message::kStringValFieldNumber, [&](std::string_view text) { strings.push_back(text); }) ||
          field.integer(Message::kDtypeFieldNumber, dtype_number) ||
          field.text(Message::kTensorContentFieldNumber, content) ||
          (!shape_bytes && field.text(Message::kTensorShapeFieldNumber, shape_bytes.emplace()));
      is_usual &= is_read;
      return is_read;
    });
  } catch (const InvalidArgument&) {
    return {};
  }
  proto::TensorShapeProto sizes;
  if (!is_usual || dtype_number == proto::DT_INVALID || !shape_bytes || !parse_message(*shape_bytes, sizes)) return {};
  const DType dtype = dtype_from_proto(dtype_number);
  const Shape shape = shape_from_proto(sizes);
  if (!content.empty() && shape.size() != 0) return tensor_from_content(dtype, shape, content);
  if (dtype != DType::string || std::ssize(strings) != shape.size()) return {};
  Tensor tensor(dtype, shape);
  std::string* next = tensor.values<std::string>().data();
  for (const std::string_view text : strings) assign_text(*next++, text);
  return tensor;
}

}  // namespace

bool parse_message(std::string_view bytes, google::protobuf::MessageLite& message) {
  return std::in_range<int>(bytes.size()) && message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()));
}

void append_message(const google::protobuf::MessageLite& message, std::string& bytes) {
  const size_t start = bytes.size();
  const size_t size = start + message.ByteSizeLong();
  if (!std::in_range<int>(size)) {
    throw InvalidArgument("the message takes {} bytes, and the format allows 2 GB. Keep weights in variables.", size);
  }
  bytes.resize(size);
  message.SerializeWithCachedSizesToArray(reinterpret_cast<uint8_t*>(bytes.data() + start));
}

std::string serialize_message(const google::protobuf::MessageLite& message) {
  std::string bytes;
  append_message(message, bytes);
  return bytes;
}

DType dtype_from_proto(int number) {
  if (number == proto::DT_INVALID) return DType::invalid;
  return dtype_from_number(number > ref_type_offset ? number - ref_type_offset : number);
}

proto::DataType dtype_to_proto(DType dtype) { return static_cast<proto::DataType>(dtype); }

Shape shape_from_proto(const proto::TensorShapeProto& message) {
  if (message.unknown_rank()) return Shape::unknown_rank();
  Dims dims;
  for (const auto& dim : message.dim()) dims.push_back(dim.size());
  return dims;
}

void shape_to_proto(const Shape& shape, proto::TensorShapeProto& message) {
  message.set_unknown_rank(!shape.has_rank());
  for (const int64_t size : shape) message.add_dim()->set_size(size);
}

Tensor tensor_from_proto(const proto::TensorProto& message) {
  const DType dtype = dtype_from_proto(message.dtype());
  const Shape shape = shape_from_proto(message.tensor_shape());
  if (!message.tensor_content().empty() && shape.size() != 0) {
    return tensor_from_content(dtype, shape, message.tensor_content());
  }
  check_fits_in_memory(dtype, shape);
  if (dtype == DType::string) check_repeated_text(message.string_val(), shape);
  Tensor tensor(dtype, shape);
  fill_from_lists(tensor, message);
  return tensor;
}

void tensor_to_proto(const Tensor& tensor, proto::TensorProto& message) {
  message.set_dtype(dtype_to_proto(tensor.dtype()));
  shape_to_proto(tensor.shape(), *message.mutable_tensor_shape());
  if (is_plain(tensor.dtype())) {
    message.set_tensor_content(std::string(as_text(tensor.bytes())));
  } else if (tensor.dtype() == DType::string) {
    for (const std::string& text : tensor.values<std::string>()) message.add_string_val(text);
  } else if (!identical(tensor, Tensor(tensor.dtype(), tensor.shape()))) {
    if (tensor.dtype() != DType::variant) throw Unimplemented("Runnel cannot write the constant {}", tensor);
    for (const Variant& variant : tensor.values<Variant>()) variant_to_proto(variant, *message.add_variant_val());
  }
}

std::string serialize_tensor(const Tensor& tensor) {
  if (is_plain(tensor.dtype()) || tensor.dtype() == DType::string) return serialize_directly(tensor);
  proto::TensorProto message;
  tensor_to_proto(tensor, message);
  std::vector<std::string> variants;
  for (const proto::VariantTensorDataProto& variant : message.variant_val()) {
    variants.push_back(serialize_message(variant));
  }
  join_content(variants, message);
  message.clear_variant_val();
  return serialize_message(message);
}

std::string serialize_tensor_as_content(const Tensor& tensor) {
  if (tensor.dtype() != DType::string) return serialize_tensor(tensor);
  proto::TensorProto message;
  message.set_dtype(proto::DT_STRING);
  shape_to_proto(tensor.shape(), *message.mutable_tensor_shape());
  join_content(tensor.values<std::string>(), message);
  return serialize_message(message);
}

Tensor parse_tensor(std::string_view bytes) {
  if (Tensor tensor = parse_directly(bytes); tensor.valid()) return tensor;
  proto::TensorProto message;
  if (!parse_message(bytes, message) || message.dtype() == proto::DT_INVALID) {
    throw InvalidArgument("the {} bytes are not a serialized tensor", bytes.size());
  }
  return tensor_from_proto(message);
}

std::string serialize_variant(const Variant& variant) {
  proto::VariantTensorDataProto message;
  variant_to_proto(variant, message);
  return serialize_message(message);
}

Variant parse_variant(std::string_view bytes) {
  proto::VariantTensorDataProto message;
  if (!parse_message(bytes, message)) throw InvalidArgument("the {} bytes are not a serialized variant", bytes.size());
  return variant_from_proto(message);
}

AttrValue attr_from_proto(const proto::AttrValue& message, const Attrs& bindings) {
  switch (message.value_case()) {
    case proto::AttrValue::kS:
      return message.s();
    case proto::AttrValue::kI:
      return message.i();
    case proto::AttrValue::kF:
      return message.f();
    case proto::AttrValue::kB:
      return message.b();
    case proto::AttrValue::kType:
      return dtype_from_proto(message.type());
    case proto::AttrValue::kShape:
      return shape_from_proto(message.shape());
    case proto::AttrValue::kTensor:
      return tensor_from_proto(message.tensor());
    case proto::AttrValue::kFunc:
      return function_from_proto(message.func(), bindings);
    case proto::AttrValue::kPlaceholder:
      return bindings.at(message.placeholder());
    default:  // Early versions of TensorFlow wrote an empty list as no value at all.
      return list_from_proto(message.list(), bindings);
  }
}

void attrs_to_proto(const Attrs& attrs, Repeated<proto::AttrEntry>& entries) {
  for (const auto& [name, value] : attrs) {
    proto::AttrEntry& entry = *entries.Add();
    entry.set_key(name);
    std::visit(AttrWriter{*entry.mutable_value()}, value.storage());
  }
}

}  // namespace runnel
