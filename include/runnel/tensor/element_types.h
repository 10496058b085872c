#pragma once

// The C++ types of tensor elements that the language lacks.

#include <bit>
#include <cstdint>
#include <memory>
#include <string>

namespace runnel {

/// IEEE binary16. Arithmetic goes through float.
struct Half {
  uint16_t bits = 0;

  Half() = default;
  explicit Half(float value) : bits(std::bit_cast<uint16_t>(static_cast<_Float16>(value))) {}
  operator float() const { return static_cast<float>(std::bit_cast<_Float16>(bits)); }
};

/// The upper half of a float. Arithmetic goes through float.
struct BFloat16 {
  uint16_t bits = 0;

  BFloat16() = default;
  /// Rounds to nearest, ties to even.
  explicit BFloat16(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    const bool is_nan = (wide & 0x7fffffff) > 0x7f800000;
    bits = static_cast<uint16_t>(is_nan ? (wide >> 16) | 0x40 : (wide + 0x7fff + ((wide >> 16) & 1)) >> 16);
  }
  operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

/// An integer that stands for a real number in a range that is kept elsewhere.
template <class Storage>
struct Quantized {
  Storage value = 0;

  friend auto operator<=>(Quantized, Quantized) = default;
};

/// TensorFlow's quantized element types.
using QInt8 = Quantized<int8_t>;
using QUInt8 = Quantized<uint8_t>;
using QInt16 = Quantized<int16_t>;
using QUInt16 = Quantized<uint16_t>;
using QInt32 = Quantized<int32_t>;

/// What a resource or variant element points to.
class Object {
 public:
  virtual ~Object() = default;
  /// For messages: "variable", "queue", "tensor list".
  virtual std::string kind() const = 0;
};

/// A handle to mutable state, such as a variable or a queue. Copies name the same state.
struct Resource {
  std::shared_ptr<Object> object;
};

/// A value of any class, such as a tensor list. It is changed in place only by its sole holder.
struct Variant {
  std::shared_ptr<Object> object;
};

}  // namespace runnel
