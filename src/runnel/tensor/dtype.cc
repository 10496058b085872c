#include "runnel/tensor/dtype.h"

#include <array>

namespace runnel {
namespace {

struct DTypeFacts {
  std::string_view name;
  size_t bytes = 0;
};

// Indexed by number. TensorFlow reserves 26 to 28.
constexpr std::array<DTypeFacts, 31> facts{{
    {"invalid", 0},
    {"float32", 4},
    {"float64", 8},
    {"int32", 4},
    {"uint8", 1},
    {"int16", 2},
    {"int8", 1},
    {"string", sizeof(std::string)},
    {"complex64", 8},
    {"int64", 8},
    {"bool", 1},
    {"qint8", 1},
    {"quint8", 1},
    {"qint32", 4},
    {"bfloat16", 2},
    {"qint16", 2},
    {"quint16", 2},
    {"uint16", 2},
    {"complex128", 16},
    {"float16", 2},
    {"resource", sizeof(Resource)},
    {"variant", sizeof(Variant)},
    {"uint32", 4},
    {"uint64", 8},
    {"float8_e5m2", 1},
    {"float8_e4m3fn", 1},
    {},
    {},
    {},
    {"int4", 1},
    {"uint4", 1},
}};

}  // namespace

std::string to_string(DType dtype) { return std::string(facts[static_cast<size_t>(dtype)].name); }

std::optional<DType> parse_dtype(std::string_view name) {
  for (size_t i = 0; i < facts.size(); ++i) {
    if (facts[i].bytes > 0 && facts[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

DType dtype_from_number(int number) {
  if (number < 0 || number >= std::ssize(facts) || facts[number].bytes == 0) {
    throw InvalidArgument("{} is not the number of an element type", number);
  }
  return static_cast<DType>(number);
}

size_t size_of(DType dtype) { return facts[static_cast<size_t>(dtype)].bytes; }

DType unquantized(DType dtype) {
  switch (dtype) {
    case DType::qint8:
      return DType::int8;
    case DType::quint8:
      return DType::uint8;
    case DType::qint16:
      return DType::int16;
    case DType::quint16:
      return DType::uint16;
    case DType::qint32:
      return DType::int32;
    default:
      return dtype;
  }
}

std::string to_string(DTypeSet dtypes) {
  std::string text;
  for (size_t i = 0; i < facts.size(); ++i) {
    if (dtypes.contains(static_cast<DType>(i))) text.append(text.empty() ? "" : ", ").append(facts[i].name);
  }
  return text;
}

}  // namespace runnel
