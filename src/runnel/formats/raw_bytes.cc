#include "runnel/formats/raw_bytes.h"

#include <isa-l/crc.h>

#include <algorithm>
#include <limits>

namespace runnel {

std::string_view ByteReader::take(uint64_t count) {
  if (count > rest_.size()) throw DataLoss("{} bytes are needed where {} are left", count, rest_.size());
  const std::string_view front = rest_.substr(0, count);
  rest_.remove_prefix(count);
  return front;
}

uint64_t ByteReader::varint() {
  uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const auto byte = little_endian<uint8_t>();
    value |= uint64_t{byte & 0x7fu} << shift;
    if (byte < 0x80) return value;
  }
  throw DataLoss("a number is longer than 64 bits");
}

void append_varint(std::string& bytes, uint64_t value) {
  for (; value >= 0x80; value >>= 7) bytes.push_back(static_cast<char>(value | 0x80));
  bytes.push_back(static_cast<char>(value));
}

void normalize_elements(Tensor& tensor, std::endian order) {
  const std::span<std::byte> bytes = tensor.bytes();
  if (tensor.dtype() == DType::boolean) {
    for (std::byte& byte : bytes) byte = std::min(byte, std::byte{1});
  }
  if (order == std::endian::native) return;
  const size_t width = size_of(tensor.dtype()) / (complexes.contains(tensor.dtype()) ? 2 : 1);
  const auto swap_each = [&]<class Word>(Word word, const auto& swapped) {
    for (size_t at = 0; at < bytes.size(); at += sizeof(Word)) {
      std::memcpy(&word, &bytes[at], sizeof(Word));
      word = swapped(word);
      std::memcpy(&bytes[at], &word, sizeof(Word));
    }
  };
  if (width == 2) swap_each(uint16_t{}, [](uint16_t word) { return __builtin_bswap16(word); });
  if (width == 4) swap_each(uint32_t{}, [](uint32_t word) { return __builtin_bswap32(word); });
  if (width == 8) swap_each(uint64_t{}, [](uint64_t word) { return __builtin_bswap64(word); });
}

uint32_t crc32c(std::string_view bytes, uint32_t before) {
  uint32_t state = ~before;
  while (!bytes.empty()) {
    const size_t count = std::min<size_t>(bytes.size(), std::numeric_limits<int>::max());
    // ISA-L only reads the bytes, though it is not declared so.
    auto* data = reinterpret_cast<unsigned char*>(const_cast<char*>(bytes.data()));
    state = crc32_iscsi(data, static_cast<int>(count), state);
    bytes.remove_prefix(count);
  }
  return ~state;
}

uint32_t crc32c_of_length(uint64_t length, uint32_t before) {
  const size_t width = length <= UINT32_MAX ? sizeof(uint32_t) : sizeof(uint64_t);
  return crc32c(as_text(std::as_bytes(std::span(&length, 1)).first(width)), before);
}

uint32_t masked_crc(uint32_t crc) { return std::rotr(crc, 15) + 0xa282ead8u; }

}  // namespace runnel
