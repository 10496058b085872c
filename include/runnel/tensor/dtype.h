#pragma once

#include <complex>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "runnel/base/error.h"
#include "runnel/tensor/element_types.h"

namespace runnel {

/// Element types, with the numbers of TensorFlow's `DataType`.
enum class DType : uint8_t {
  invalid = 0,
  float32 = 1,
  float64 = 2,
  int32 = 3,
  uint8 = 4,
  int16 = 5,
  int8 = 6,
  string = 7,
  complex64 = 8,
  int64 = 9,
  boolean = 10,
  qint8 = 11,
  quint8 = 12,
  qint32 = 13,
  bfloat16 = 14,
  qint16 = 15,
  quint16 = 16,
  uint16 = 17,
  complex128 = 18,
  float16 = 19,
  resource = 20,
  variant = 21,
  uint32 = 22,
  uint64 = 23,
  float8_e5m2 = 24,
  float8_e4m3fn = 25,
  int4 = 29,
  uint4 = 30,
};

/// The name of a type, or the names of those in a set.
std::string to_string(DType dtype);
/// The inverse of `to_string`: "float32", "bool" and so on.
std::optional<DType> parse_dtype(std::string_view name);
/// The type with this `DataType` number. Throws `InvalidArgument` if there is none.
DType dtype_from_number(int number);
/// Bytes for each element in memory.
size_t size_of(DType dtype);
/// The plain integer type under a quantized type. Any other type is returned as it is.
DType unquantized(DType dtype);

/// A set of element types, such as those that an op takes.
class DTypeSet {
 public:
  constexpr DTypeSet() = default;
  constexpr DTypeSet(DType dtype) : bits_(uint64_t{1} << static_cast<int>(dtype)) {}

  constexpr bool contains(DType dtype) const { return (bits_ & DTypeSet(dtype).bits_) != 0; }
  constexpr bool empty() const { return bits_ == 0; }
  constexpr DTypeSet with(DTypeSet other) const {
    other.bits_ |= bits_;
    return other;
  }
  friend constexpr bool operator==(DTypeSet, DTypeSet) = default;

 private:
  uint64_t bits_ = 0;
};

/// The union.
constexpr DTypeSet operator|(DTypeSet a, DTypeSet b) { return a.with(b); }
constexpr DTypeSet operator|(DType a, DType b) { return DTypeSet(a).with(b); }

std::string to_string(DTypeSet dtypes);

inline constexpr DTypeSet floats = DType::float32 | DType::float64 | DType::float16 | DType::bfloat16;
inline constexpr DTypeSet complexes = DType::complex64 | DType::complex128;
inline constexpr DTypeSet signed_integers = DType::int8 | DType::int16 | DType::int32 | DType::int64;
inline constexpr DTypeSet unsigned_integers = DType::uint8 | DType::uint16 | DType::uint32 | DType::uint64;
inline constexpr DTypeSet integers = signed_integers | unsigned_integers;
inline constexpr DTypeSet quantized = DType::qint8 | DType::quint8 | DType::qint16 | DType::quint16 | DType::qint32;

/// Whether elements can be copied as bytes. Strings, resources and variants own memory.
constexpr bool is_plain(DType dtype) { return !(DType::string | DType::resource | DType::variant).contains(dtype); }

/// The `DType` of a C++ type, or `invalid`.
template <class T>
inline constexpr DType dtype_of = DType::invalid;
// clang-format off
template <> inline constexpr DType dtype_of<float> = DType::float32;
template <> inline constexpr DType dtype_of<double> = DType::float64;
template <> inline constexpr DType dtype_of<Half> = DType::float16;
template <> inline constexpr DType dtype_of<BFloat16> = DType::bfloat16;
template <> inline constexpr DType dtype_of<std::complex<float>> = DType::complex64;
template <> inline constexpr DType dtype_of<std::complex<double>> = DType::complex128;
template <> inline constexpr DType dtype_of<int8_t> = DType::int8;
template <> inline constexpr DType dtype_of<int16_t> = DType::int16;
template <> inline constexpr DType dtype_of<int32_t> = DType::int32;
template <> inline constexpr DType dtype_of<int64_t> = DType::int64;
template <> inline constexpr DType dtype_of<uint8_t> = DType::uint8;
template <> inline constexpr DType dtype_of<uint16_t> = DType::uint16;
template <> inline constexpr DType dtype_of<uint32_t> = DType::uint32;
template <> inline constexpr DType dtype_of<uint64_t> = DType::uint64;
template <> inline constexpr DType dtype_of<bool> = DType::boolean;
template <> inline constexpr DType dtype_of<QInt8> = DType::qint8;
template <> inline constexpr DType dtype_of<QUInt8> = DType::quint8;
template <> inline constexpr DType dtype_of<QInt16> = DType::qint16;
template <> inline constexpr DType dtype_of<QUInt16> = DType::quint16;
template <> inline constexpr DType dtype_of<QInt32> = DType::qint32;
template <> inline constexpr DType dtype_of<std::string> = DType::string;
template <> inline constexpr DType dtype_of<Resource> = DType::resource;
template <> inline constexpr DType dtype_of<Variant> = DType::variant;
// clang-format on

/// A C++ type that tensors can hold.
template <class T>
concept Element = dtype_of<T> != DType::invalid;

}  // namespace runnel

template <>
struct fmt::formatter<runnel::DType> : runnel::ToStringFormatter {};
template <>
struct fmt::formatter<runnel::DTypeSet> : runnel::ToStringFormatter {};
