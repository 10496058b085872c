// Ops between tensors and the fields of any protobuf message. They work on the wire format itself.

#include <algorithm>
#include <cstring>
#include <numeric>
#include <protozero/types.hpp>
#include <protozero/varint.hpp>

#include "runnel/base/file.h"
#include "runnel/formats/message_schema.h"
#include "runnel/formats/raw_bytes.h"
#include "runnel/graph/file_access.h"
#include "runnel/ops/array/moving.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {
namespace {

using Encoding = SchemaField::Encoding;
using VarintTypes = Types<bool, int32_t, int64_t, uint32_t, uint64_t>;

enum class Wire : uint8_t { varint, fixed64, delimited, group_start, group_end, fixed32 };

DType dtype_of_field(const SchemaField& field) { return field.default_value.dtype(); }

/// How one value of the field is written.
Wire wire_of(const SchemaField& field) {
  if (field.encoding == Encoding::bytes) return Wire::delimited;
  if (field.encoding == Encoding::group) return Wire::group_start;
  if (field.encoding != Encoding::fixed) return Wire::varint;
  return size_of(dtype_of_field(field)) == sizeof(uint32_t) ? Wire::fixed32 : Wire::fixed64;
}

/// A tensor may hold a 32-bit field as 64 bits.
DType widened(DType dtype) {
  if (dtype == DType::float32) return DType::float64;
  if (dtype == DType::int32) return DType::int64;
  return dtype == DType::uint32 ? DType::uint64 : dtype;
}

/// From a type to its `widened` one, or back.
Tensor converted(const Tensor& values, DType dtype) {
  if (values.dtype() == dtype) return values;
  Tensor result(dtype, values.shape());
  const auto try_pair = [&]<class From, class To>(From, To) {
    if (dtype != dtype_of<To>) return;
    std::ranges::transform(values.values<From>(), result.values<To>().begin(),
                           [](From x) { return static_cast<To>(x); });
  };
  const auto try_both = [&](auto narrow, auto wide) {
    try_pair(narrow, wide);
    try_pair(wide, narrow);
  };
  try_both(float{}, double{});
  try_both(int32_t{}, int64_t{});
  try_both(uint32_t{}, uint64_t{});
  return result;
}

MessageSchema load_schema(const Attrs& attrs, Resources& resources) {
  constexpr std::string_view inline_prefix = "bytes://";
  const auto& source = attrs.get<std::string>("descriptor_source");
  const auto& type = attrs.get<std::string>("message_type");
  if (source.empty() || source == "local://") return MessageSchema(type);
  if (source.starts_with(inline_prefix)) return {type, std::string_view(source).substr(inline_prefix.size())};
  PathGuard(resources).check_read(source);
  return {type, read_file(source)};
}

/// The fields that an op names, in its order.
struct NamedFields {
  NamedFields(const Attrs& attrs, std::string_view types_attr, Resources& resources)
      : schema(load_schema(attrs, resources)), names(attrs.get<std::vector<std::string>>("field_names")) {
    const auto& dtypes = attrs.get<std::vector<DType>>(types_attr);
    for (size_t i = 0; i < names.size(); ++i) {
      const DType own = dtype_of_field(fields.emplace_back(schema.field(names[i])));
      if (dtypes[i] != own && dtypes[i] != widened(own)) {
        throw InvalidArgument("field {:?} holds {}, which does not go with {}", names[i], own, dtypes[i]);
      }
      by_number.push_back({fields[i].number, wire_of(fields[i]), i});
    }
    std::ranges::stable_sort(by_number, {}, &Place::number);
  }

  struct Place {
    uint32_t number;
    Wire wire;
    size_t index;
  };

  MessageSchema schema;
  std::vector<std::string> names;
  std::vector<SchemaField> fields;
  std::vector<Place> by_number;
};

std::shared_ptr<NamedFields> named_fields(const KernelContext& c, const Attrs& attrs, std::string_view types_attr) {
  return c.state<NamedFields>([&] { return std::make_shared<NamedFields>(attrs, types_attr, c.resources()); });
}

int64_t checked_field_count(const ShapeContext& c, int tensors) {
  const int64_t count = std::ssize(c.attr<std::vector<std::string>>("field_names"));
  if (count != tensors) throw InvalidArgument("there are {} field_names for {} tensors of values", count, tensors);
  return count;
}

/// Takes fields from the front of a message. Protozero's reader would do, but for groups.
class WireReader {
 public:
  explicit WireReader(std::string_view bytes) : at_(bytes.data()), end_(at_ + bytes.size()) {}

  bool at_end() const { return at_ == end_; }
  uint64_t varint() { return protozero::decode_varint(&at_, end_); }

  /// The bytes of the value that follows `key`, without any length or group marks.
  std::string_view value(uint64_t key, int depth = 0) {
    const char* const start = at_;
    switch (static_cast<Wire>(key & 7)) {
      case Wire::varint:
        varint();
        return {start, at_};
      case Wire::fixed64:
        return take(sizeof(uint64_t));
      case Wire::fixed32:
        return take(sizeof(uint32_t));
      case Wire::delimited:
        return take(varint());
      case Wire::group_start:
        return group(key + 1, depth + 1);
      default:
        throw DataLoss("field {} has the wire type {}, which cannot start a value", key >> 3, key & 7);
    }
  }

 private:
  static constexpr int deepest_group = 100;  // Protobuf's own limit.

  std::string_view take(uint64_t count) {
    if (count > static_cast<uint64_t>(end_ - at_)) throw DataLoss("a field is cut off");
    return {std::exchange(at_, at_ + count), count};
  }

  std::string_view group(uint64_t closing_key, int depth) {
    if (depth > deepest_group) throw DataLoss("groups are nested more than {} deep", deepest_group);
    for (const char* const start = at_;;) {
      const char* const end = at_;
      const uint64_t key = varint();
      if (key == closing_key) return {start, end};
      value(key, depth);
    }
  }

  const char* at_;
  const char* end_;
};

/// Calls `found(i, piece)` with each string, number or packed run of numbers of field `i` of those that are named.
template <class Found>
void find_pieces(std::string_view message, const NamedFields& named, const Found& found) {
  for (WireReader reader(message); !reader.at_end();) {
    const uint64_t key = reader.varint();
    const uint64_t number = key >> 3;
    if (number == 0) throw DataLoss("a field has the number 0");
    const std::string_view piece = reader.value(key);
    const auto wire = static_cast<Wire>(key & 7);
    auto place = std::ranges::lower_bound(named.by_number, number, {}, &NamedFields::Place::number);
    for (; place != named.by_number.end() && place->number == number; ++place) {
      // As in protobuf, a value of another wire type counts as an unknown field.
      if (wire == place->wire || (wire == Wire::delimited && place->wire != Wire::group_start))
        found(place->index, piece);
    }
  }
}

size_t count_values(std::string_view piece, const SchemaField& field) {
  if (dtype_of_field(field) == DType::string) return 1;
  if (field.encoding == Encoding::fixed) {
    const size_t width = size_of(dtype_of_field(field));
    if (piece.size() % width != 0)
      throw DataLoss("field {} has {} bytes, which are no whole numbers", field.number, piece.size());
    return piece.size() / width;
  }
  if (!piece.empty() && (piece.back() & 0x80) != 0) throw DataLoss("a number of field {} is cut off", field.number);
  return std::ranges::count_if(piece, [](char byte) { return (byte & 0x80) == 0; });
}

template <class T>
T number_of_varint(uint64_t bits, bool is_zigzag) {
  if (!is_zigzag) return static_cast<T>(bits);
  return static_cast<T>(protozero::decode_zigzag64(sizeof(T) == sizeof(uint32_t) ? static_cast<uint32_t>(bits) : bits));
}

/// Writes a piece's values from element `next` on, and moves that on. A field that is not repeated keeps the last.
void read_values(std::string_view piece, const SchemaField& field, Tensor& values, int64_t& next) {
  const int64_t step = field.is_repeated ? 1 : 0;
  if (values.dtype() == DType::string) {
    values.values<std::string>()[std::exchange(next, next + step)] = piece;
  } else if (field.encoding == Encoding::fixed) {
    const size_t width = size_of(values.dtype());
    if (!field.is_repeated && !piece.empty()) piece.remove_prefix(piece.size() - width);
    std::memcpy(values.bytes().data() + next * width, piece.data(), piece.size());
    next += step * static_cast<int64_t>(piece.size() / width);
  } else {
    dispatch<VarintTypes>(values.dtype(), [&]<class T>() {
      T* const numbers = values.values<T>().data();
      for (WireReader reader(piece); !reader.at_end(); next += step) {
        numbers[next] = number_of_varint<T>(reader.varint(), field.encoding == Encoding::zigzag);
      }
    });
  }
}

/// Calls `body(i)` for each message on the threads, and says which one failed.
void for_each_message(KernelContext& c, int64_t cycles_per_byte, FunctionRef<void(int64_t)> body) {
  const std::span<const std::string> messages = c.input(0).values<std::string>();
  const int64_t cycles = messages.empty() ? 0 : 100 + cycles_per_byte * std::ssize(messages[0]);
  c.pool().for_ranges(std::ssize(messages), cycles, [&](int64_t i, int64_t last) {
    try {
      for (; i < last; ++i) body(i);
    } catch (const protozero::exception& problem) {
      throw DataLoss("message {} is damaged: {}", i, problem.what());
    } catch (...) {
      rethrow_with_context(fmt::format("message {}", i));
    }
  });
}

/// Sets output 0, and gives the most values that each field has in any message, or 1 to hold its default.
std::vector<int64_t> count_fields(KernelContext& c, std::span<const std::string> messages, const NamedFields& named) {
  const size_t count = named.fields.size();
  const std::span<int32_t> sizes = c.output(0).values<int32_t>();
  std::ranges::fill(sizes, 0);
  for_each_message(c, 4, [&](int64_t row) {
    if (messages[row].size() > INT32_MAX) throw DataLoss("it is larger than protobuf's limit of 2 GB");
    find_pieces(messages[row], named, [&](size_t i, std::string_view piece) {
      int32_t& size = sizes[row * count + i];
      size += static_cast<int32_t>(count_values(piece, named.fields[i]));
      if (!named.fields[i].is_repeated) size = std::min(size, 1);
    });
  });
  std::vector<int64_t> widths(count, 1);
  for (size_t row = 0; row < messages.size(); ++row) {
    for (size_t i = 0; i < count; ++i) widths[i] = std::max<int64_t>(widths[i], sizes[row * count + i]);
  }
  return widths;
}

void decode_fields(KernelContext& c, std::span<const std::string> messages, const NamedFields& named) {
  const std::vector<int64_t> widths = count_fields(c, messages, named);
  std::vector<Tensor> values;
  for (size_t i = 0; i < widths.size(); ++i) {
    const Tensor& padding = named.fields[i].default_value;
    fill_with(values.emplace_back(padding.dtype(), concatenate(c.input(0).shape(), {widths[i]})), padding, c.pool());
  }
  for_each_message(c, 6, [&](int64_t row) {
    SmallVector<int64_t, 32> next(widths.size());
    for (size_t i = 0; i < widths.size(); ++i) next[i] = row * widths[i];
    find_pieces(messages[row], named,
                [&](size_t i, std::string_view piece) { read_values(piece, named.fields[i], values[i], next[i]); });
  });
  for (int i = 1; i < c.output_count(); ++i) c.set_output(i, converted(values[i - 1], c.output_dtype(i)));
}

void decode_rule(ShapeContext& c) {
  c.set_output(0, concatenate(c.shape(0), {checked_field_count(c, c.output_count() - 1)}));
  for (int i = 1; i < c.output_count(); ++i) c.set_output(i, concatenate(c.shape(0), {unknown}));
}

Kernel decode_kernel(const Attrs& attrs) {
  const auto& format = attrs.get<std::string>("message_format");
  if (format != "binary" && format != "text") {
    throw InvalidArgument(R"(message_format must be "binary" or "text", but it is {:?})", format);
  }
  return [attrs, is_text = format == "text", sanitizes = attrs.get<bool>("sanitize")](KernelContext& c) {
    const std::shared_ptr<NamedFields> named = named_fields(c, attrs, "output_types");
    const std::span<const std::string> given = c.input(0).values<std::string>();
    if (!is_text && !sanitizes) return decode_fields(c, given, *named);
    std::vector<std::string> binary(given.size());
    for_each_message(c, 100, [&](int64_t i) {
      binary[i] = is_text ? named->schema.from_text(given[i]) : named->schema.sanitized(given[i]);
    });
    decode_fields(c, binary, *named);
  };
}

void append_key(std::string& message, const SchemaField& field, Wire wire) {
  append_varint(message, uint64_t{field.number} << 3 | static_cast<uint64_t>(wire));
}

void append_piece(std::string& message, const SchemaField& field, Wire wire, std::string_view piece) {
  append_key(message, field, wire);
  if (wire == Wire::delimited) append_varint(message, piece.size());
  message.append(piece);
  if (wire == Wire::group_start) append_key(message, field, Wire::group_end);
}

/// Elements `first` to `first + count` as one piece, which may be in `scratch`. There are several only of numbers.
std::string_view piece_of(const SchemaField& field, const Tensor& values, int64_t first, int64_t count,
                          std::string& scratch) {
  if (values.dtype() == DType::string) return values.values<std::string>()[first];
  const size_t width = size_of(values.dtype());
  if (field.encoding == Encoding::fixed) return as_text(values.bytes().subspan(first * width, count * width));
  const size_t most = count * protozero::max_varint_length;
  if (scratch.size() < most) scratch.resize(most);
  char* end = scratch.data();
  dispatch<VarintTypes>(values.dtype(), [&]<class T>() {
    for (const T number : values.values<T>().subspan(first, count)) {
      const auto wide = static_cast<int64_t>(number);
      end += protozero::add_varint_to_buffer(
          end, field.encoding == Encoding::zigzag ? protozero::encode_zigzag64(wide) : static_cast<uint64_t>(wide));
    }
  });
  return {scratch.data(), end};
}

void encode_message(const NamedFields& named, std::span<const Tensor> values, std::span<const int32_t> sizes,
                    int64_t row, std::string& scratch, std::string& message) {
  for (const NamedFields::Place& place : named.by_number) {
    const SchemaField& field = named.fields[place.index];
    const Tensor& tensor = values[place.index];
    const int64_t width = tensor.shape().dims().back();
    const int64_t size = sizes[row * values.size() + place.index];
    if (size < 0 || size > width) {
      throw InvalidArgument("message {} has size {} for field {:?}, whose values are {} wide", row, size,
                            named.names[place.index], width);
    }
    const Wire wire = field.is_packed ? Wire::delimited : place.wire;
    const int64_t step = field.is_packed ? size : 1;
    for (int64_t i = 0; i < size; i += step) {
      append_piece(message, field, wire, piece_of(field, tensor, row * width + i, step, scratch));
    }
  }
}

void encode_rule(ShapeContext& c) {
  const int64_t count = checked_field_count(c, c.input_count() - 1);
  Shape batch = Shape::unknown_rank();
  for (int i = 0; i < c.input_count(); ++i) {
    const Shape& shape = c.with_min_rank(i, 1, i == 0 ? "sizes" : "each tensor of values");
    if (!shape.has_rank()) continue;
    const Shape leading = shape.slice(0, shape.rank() - 1);
    if (!batch.compatible_with(leading)) {
      throw InvalidArgument(
          "sizes and values must agree in all but their last axis, but one starts with {} and input "
          "{} has shape {}",
          batch, i, shape);
    }
    batch = merge(batch, leading);
  }
  if (!c.shape(0).compatible_with(concatenate(batch, {count}))) {
    throw InvalidArgument("sizes must have a column for each of the {} fields, but its shape is {}", count, c.shape(0));
  }
  c.set_output(0, batch);
}

Kernel encode_kernel(const Attrs& attrs) {
  return [attrs](KernelContext& c) {
    const std::shared_ptr<NamedFields> named = named_fields(c, attrs, "Tinput_types");
    std::vector<Tensor> values;
    int64_t cycles = 100;
    for (int i = 1; i < c.input_count(); ++i) {
      values.push_back(converted(c.input(i), dtype_of_field(named->fields[i - 1])));
      cycles += 50 + 10 * c.input(i).shape()[-1];
    }
    const std::span<std::string> messages = c.output(0).values<std::string>();
    c.pool().for_ranges(std::ssize(messages), cycles, [&](int64_t first, int64_t last) {
      std::string scratch;
      std::string message;
      for (int64_t row = first; row < last; ++row) {
        message.clear();
        encode_message(*named, values, c.input(0).values<int32_t>(), row, scratch, message);
        messages[row] = message;
      }
    });
  };
}

}  // namespace

// They are impure since a descriptor source may be a file.
OpTable proto_ops() {
  return {{.name = "DecodeProtoV2",
           .shape = decode_rule,
           .kernel = decode_kernel,
           .gradient = no_gradient,
           .traits = {.impure = true}},
          {.name = "EncodeProto",
           .shape = encode_rule,
           .kernel = encode_kernel,
           .gradient = no_gradient,
           .traits = {.impure = true}}};
}

}  // namespace runnel
