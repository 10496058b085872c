#include "runnel/formats/example.h"

#include "runnel/formats/raw_bytes.h"
#include "runnel/formats/wire_fields.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {
namespace {

using Strings = std::vector<std::string>;
using Floats32 = std::vector<float>;
using Integers64 = std::vector<int64_t>;

// A feature's field has the number of its list's place in `FeatureValues`. Every list, and every map, is field 1.
constexpr uint32_t items_field = 1;
constexpr uint32_t key_field = 1;
constexpr uint32_t value_field = 2;
constexpr uint32_t features_field = 1;
constexpr uint32_t sequences_field = 2;

/// Makes the list one that can hold elements of `dtype`.
void admit(FeatureValues& list, DType dtype) {
  if (dtype == DType::invalid) return;
  if (list.index() != 0 && (dtype == DType::string) != std::holds_alternative<Strings>(list)) {
    throw InvalidArgument("a feature cannot hold both strings and numbers");
  }
  if (dtype == DType::string) {
    if (list.index() == 0) list = Strings();
  } else if (!floats.contains(dtype)) {
    if (list.index() == 0) list = Integers64();
  } else if (!std::holds_alternative<Floats32>(list)) {
    const Integers64* earlier = std::get_if<Integers64>(&list);
    list = earlier ? Floats32(earlier->begin(), earlier->end()) : Floats32();
  }
}

template <class T>
void append_numbers(FeatureValues& list, std::span<const T> numbers) {
  if (Floats32* reals = std::get_if<Floats32>(&list)) {
    for (const T number : numbers) reals->push_back(static_cast<float>(number));
  } else if constexpr (std::is_integral_v<T>) {
    for (const T number : numbers) std::get<Integers64>(list).push_back(static_cast<int64_t>(+number));
  }
}

void append_tensor(FeatureValues& list, const Tensor& tensor) {
  admit(list, tensor.dtype());
  if (tensor.dtype() == DType::string) {
    std::ranges::copy(tensor.values<std::string>(), std::back_inserter(std::get<Strings>(list)));
  } else {
    dispatch<Join<Reals, Types<bool>>>(tensor.dtype(), [&]<class T>() { append_numbers(list, tensor.values<T>()); });
  }
}

void append(FeatureValues& list, const Literal& values) {
  if (complexes.contains(values.dtype())) throw InvalidArgument("a feature cannot hold complex numbers");
  admit(list, values.dtype());
  switch (values.kind()) {
    case Literal::Kind::operand:
      return append_tensor(list, values.operand().tensor());
    case Literal::Kind::readable:
      return append_tensor(list, values.read().tensor());
    case Literal::Kind::tensor:
      return append_tensor(list, values.tensor());
    case Literal::Kind::integer:
      return append_numbers<int64_t>(list, std::array{values.integer()});
    case Literal::Kind::real:
      return append_numbers<double>(list, std::array{values.real().real()});
    case Literal::Kind::text:
      return std::get<Strings>(list).push_back(std::string(values.text()));
    case Literal::Kind::list:
      for (size_t i = 0; i < values.length(); ++i) append(list, values.item(i));
  }
}

FeatureValues feature_of(std::string_view name, const Literal& values) {
  FeatureValues list;
  try {
    append(list, values);
  } catch (...) {
    rethrow_with_context(fmt::format("feature {:?}", name));
  }
  return list;
}

std::string serialize_feature(const FeatureValues& feature) {
  if (feature.index() == 0) return "";
  FieldWriter list;
  if (const Strings* strings = std::get_if<Strings>(&feature)) {
    for (const std::string& text : *strings) list.message(items_field, text);
  } else if (const Floats32* reals = std::get_if<Floats32>(&feature)) {
    list.text(items_field, as_text(std::as_bytes(std::span(*reals))));
  } else {
    std::string packed;
    for (const int64_t number : std::get<Integers64>(feature)) append_varint(packed, number);
    list.text(items_field, packed);
  }
  return FieldWriter().message(feature.index(), list.take()).take();
}

std::string serialize_sequence(const std::vector<FeatureValues>& steps) {
  FieldWriter list;
  for (const FeatureValues& step : steps) list.message(items_field, serialize_feature(step));
  return list.take();
}

template <class Value>
std::string serialize_map(const std::map<std::string, Value>& map, std::string (*serialize)(const Value&)) {
  FieldWriter entries;
  for (const auto& [key, value] : map) {
    entries.message(items_field, FieldWriter().message(key_field, key).message(value_field, serialize(value)).take());
  }
  return entries.take();
}

void for_each_field(std::string_view bytes, FunctionRef<bool(FieldReader&)> visit) {
  FieldReader::for_each(bytes, "part of a tf.Example", visit);
}

void for_each_item(std::string_view list, FunctionRef<void(std::string_view)> use) {
  for_each_field(list, [&](FieldReader& field) { return field.message(items_field, use); });
}

/// Each number is a field of its own, or in a packed run that `take` reads from.
template <class T>
std::vector<T> parse_numbers(std::string_view list, bool (FieldReader::*read_one)(uint32_t, T&),
                             T (*take)(ByteReader&)) {
  std::vector<T> numbers;
  const auto read_run = [&](std::string_view run) {
    for (ByteReader reader(run); !reader.rest().empty();) numbers.push_back(take(reader));
  };
  for_each_field(list, [&](FieldReader& field) {
    T number{};
    if (!(field.*read_one)(items_field, number)) return field.message(items_field, read_run);
    numbers.push_back(number);
    return true;
  });
  return numbers;
}

FeatureValues parse_list(uint32_t kind, std::string_view list) {
  if (kind == FeatureValues(Floats32()).index()) {
    return parse_numbers<float>(list, &FieldReader::single, [](ByteReader& run) { return run.little_endian<float>(); });
  }
  if (kind == FeatureValues(Integers64()).index()) {
    return parse_numbers<int64_t>(list, &FieldReader::integer,
                                  [](ByteReader& run) { return static_cast<int64_t>(run.varint()); });
  }
  Strings strings;
  for_each_item(list, [&](std::string_view text) { strings.emplace_back(text); });
  return strings;
}

FeatureValues parse_feature(std::string_view bytes) {
  FeatureValues feature;
  for_each_field(bytes, [&](FieldReader& field) {
    const uint32_t kind = field.number();
    return kind < std::variant_size_v<FeatureValues> &&
           field.message(kind, [&](std::string_view list) { feature = parse_list(kind, list); });
  });
  return feature;
}

std::vector<FeatureValues> parse_sequence(std::string_view bytes) {
  std::vector<FeatureValues> steps;
  for_each_item(bytes, [&](std::string_view step) { steps.push_back(parse_feature(step)); });
  return steps;
}

template <class Value>
void parse_map(std::string_view bytes, Value (*parse)(std::string_view), std::map<std::string, Value>& map) {
  for_each_item(bytes, [&](std::string_view entry) {
    std::string key;
    std::string_view value;
    for_each_field(entry,
                   [&](FieldReader& field) { return field.text(key_field, key) || field.text(value_field, value); });
    map[key] = parse(value);
  });
}

}  // namespace

Example::Example(std::initializer_list<Entry> entries) {
  for (const Entry& entry : entries) set(entry.name, entry.values);
}

Example Example::parse(std::string_view bytes) {
  Example example;
  const auto read_features = [&](std::string_view map) { parse_map(map, parse_feature, example.features_); };
  const auto read_sequences = [&](std::string_view map) { parse_map(map, parse_sequence, example.sequences_); };
  try {
    for_each_field(bytes, [&](FieldReader& field) {
      return field.message(features_field, read_features) || field.message(sequences_field, read_sequences);
    });
  } catch (const DataLoss& error) {
    throw InvalidArgument("a list of numbers in a tf.Example is cut off: {}", error.message());
  }
  return example;
}

Example& Example::set(std::string_view name, const Literal& values) {
  features_.insert_or_assign(std::string(name), feature_of(name, values));
  return *this;
}

Example& Example::add_step(std::string_view name, const Literal& values) {
  FeatureValues step = feature_of(name, values);
  sequences_[std::string(name)].push_back(std::move(step));
  return *this;
}

std::string Example::serialize() const {
  return FieldWriter()
      .text(features_field, serialize_map(features_, serialize_feature))
      .text(sequences_field, serialize_map(sequences_, serialize_sequence))
      .take();
}

}  // namespace runnel
