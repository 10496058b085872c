#pragma once

// Numbers and tensor elements as files hold them.

#include <bit>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

#include "runnel/tensor/tensor.h"

namespace runnel {

static_assert(std::endian::native == std::endian::little, "the readers copy little-endian numbers as they are");

/// Takes values from the front of some bytes. Throws `DataLoss` if they run out.
class ByteReader {
 public:
  explicit ByteReader(std::string_view bytes) : rest_(bytes) {}

  std::string_view rest() const { return rest_; }
  std::string_view take(uint64_t count);
  uint64_t varint();
  template <class T>
  T little_endian() {
    T value;
    std::memcpy(&value, take(sizeof(T)).data(), sizeof(T));
    return value;
  }

 private:
  std::string_view rest_;
};

void append_varint(std::string& bytes, uint64_t value);
template <class T>
void append_little_endian(std::string& bytes, T value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof(T));
}

inline std::string_view as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// Makes plain elements that were copied from a file fit for use: little-endian, and each bool 0 or 1.
void normalize_elements(Tensor& tensor, std::endian order);

/// The CRC-32C of `bytes`, after earlier ones whose CRC was `before`.
uint32_t crc32c(std::string_view bytes, uint32_t before = 0);
/// The same for the length of a string in a checkpoint, which counts as a number of 4 bytes, or 8 if it needs them.
uint32_t crc32c_of_length(uint64_t length, uint32_t before);
/// The form in which TensorFlow's files store a CRC.
uint32_t masked_crc(uint32_t crc);

}  // namespace runnel
