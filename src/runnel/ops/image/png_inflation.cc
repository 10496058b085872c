#include "runnel/ops/image/png_inflation.h"

#include <isa-l/crc.h>

#include <algorithm>
#include <cstdint>
#include <utility>

#include "runnel/formats/deflate.h"

namespace runnel {
namespace {

constexpr size_t signature_bytes = 8;
/// A chunk is its length, its type, its data, and the checksum of the last two. All but the data are this long.
constexpr size_t field_bytes = 4;
constexpr size_t max_block_bytes = 0xffff;

uint32_t big_endian(std::string_view bytes) {
  uint32_t value = 0;
  for (const char byte : bytes.substr(0, field_bytes)) value = value << 8 | static_cast<uint8_t>(byte);
  return value;
}

/// Takes the first chunk off `rest`, whole, or nothing if it is damaged.
std::string_view take_chunk(std::string_view& rest) {
  const size_t size = 3 * field_bytes + big_endian(rest);
  if (size > rest.size()) return {};
  const std::string_view chunk = rest.substr(0, size);
  rest.remove_prefix(size);
  const auto* checked = reinterpret_cast<const unsigned char*>(chunk.data()) + field_bytes;
  const bool is_sound =
      crc32_gzip_refl(0, checked, size - 2 * field_bytes) == big_endian(chunk.substr(size - field_bytes));
  return is_sound ? chunk : std::string_view();
}

void append_pixel_chunk(std::string& file, std::string_view head, std::string_view body = {}) {
  for (int shift = 24; shift >= 0; shift -= 8) file += static_cast<char>((head.size() + body.size()) >> shift);
  file.append("IDAT").append(head).append(body).append(field_bytes, '\0');
}

/// One of deflate's stored blocks: whether it is the last, then its length and the complement of that.
void append_stored_block(std::string& file, std::string_view bytes, bool is_last) {
  const auto low = static_cast<char>(bytes.size());
  const auto high = static_cast<char>(bytes.size() >> 8);
  append_pixel_chunk(
      file, std::string{static_cast<char>(is_last), low, high, static_cast<char>(~low), static_cast<char>(~high)},
      bytes);
}

}  // namespace

std::optional<std::string> inflated_png(std::string_view file, size_t max_bytes) {
  std::string result(file.substr(0, signature_bytes));
  result.reserve(std::min(max_bytes, 4 * file.size()));
  std::string_view rest = file.substr(result.size());
  Inflater inflater(Compression::zlib);
  std::string block(max_block_bytes, '\0');
  for (bool has_started = false; !has_started || !inflater.is_between_streams();) {
    const std::string_view chunk = take_chunk(rest);
    if (chunk.empty()) return std::nullopt;
    if (chunk.substr(field_bytes, field_bytes) != "IDAT") {
      if (has_started) return std::nullopt;
      result += chunk;
      continue;
    }
    std::string_view data = chunk.substr(2 * field_bytes, chunk.size() - 3 * field_bytes);
    if (!std::exchange(has_started, true)) {
      constexpr size_t zlib_header_bytes = 2;
      if (data.size() < zlib_header_bytes) return std::nullopt;
      append_pixel_chunk(result, data.substr(0, zlib_header_bytes));
    }
    for (size_t size = block.size(); size == block.size();) {
      size = inflater.inflate(data, block);
      if (inflater.is_damaged() || result.size() + size > max_bytes) return std::nullopt;
      append_stored_block(result, {block.data(), size}, false);
    }
  }
  append_stored_block(result, {}, true);
  append_pixel_chunk(result, std::string(field_bytes, '\0'));  // The place of zlib's own checksum.
  return result.append(rest);
}

}  // namespace runnel
