// Ops that measure, cut and re-encode the bytes of each string.

#include <algorithm>
#include <array>

#include "runnel/ops/array/row_copier.h"
#include "runnel/ops/strings/string_maps.h"

namespace runnel {
namespace {

bool starts_character(char byte) { return (byte & 0xc0) != 0x80; }

bool counts_characters(const Attrs& attrs) { return attrs.get<std::string>("unit") == "UTF8_CHAR"; }

Kernel length_kernel(const Attrs& attrs) {
  return [characters = counts_characters(attrs)](KernelContext& c) {
    map_strings<int32_t>(c, 10, [&](std::string_view text) {
      return static_cast<int32_t>(characters ? std::ranges::count_if(text, starts_character) : std::ssize(text));
    });
  };
}

void strip_kernel(KernelContext& c) { map_strings<std::string>(c, 50, without_outer_spaces); }

[[noreturn]] void throw_bad_position(std::string_view text, int64_t position) {
  throw InvalidArgument("pos {} is out of range for string {:?}", position, text);
}

/// A negative length takes all that is left.
std::string_view cut_bytes(std::string_view text, int64_t position, int64_t length) {
  if (position < -std::ssize(text) || position > std::ssize(text)) throw_bad_position(text, position);
  return text.substr(position < 0 ? std::ssize(text) + position : position, static_cast<size_t>(length));
}

size_t next_character(std::string_view text, size_t at) {
  return std::find_if(text.begin() + at + 1, text.end(), starts_character) - text.begin();
}

/// A negative length takes nothing.
std::string_view cut_characters(std::string_view text, int64_t position, int64_t length) {
  size_t start = position < 0 ? text.size() : 0;
  for (int64_t moved = 0; moved < position; ++moved) {
    if (start == text.size()) throw_bad_position(text, position);
    start = next_character(text, start);
  }
  for (int64_t moved = 0; moved > position; --moved) {
    if (start == 0) throw_bad_position(text, position);
    --start;
    while (start > 0 && !starts_character(text[start])) --start;
  }
  size_t end = start;
  for (int64_t taken = 0; taken < length && end < text.size(); ++taken) end = next_character(text, end);
  return text.substr(start, end - start);
}

void substr_rule(ShapeContext& c) {
  if (!c.shape(1).compatible_with(c.shape(2))) {
    throw InvalidArgument("pos has shape {} and len has shape {}, which must be the same", c.shape(1), c.shape(2));
  }
  c.set_output(0, broadcast(c.shape(0), merge(c.shape(1), c.shape(2))));
}

Kernel substr_kernel(const Attrs& attrs) {
  return [cut = counts_characters(attrs) ? cut_characters : cut_bytes](KernelContext& c) {
    const Tensor& input = c.input(0);
    const Dims positions = c.input(1).as_indices();
    const Dims lengths = c.input(2).as_indices();
    Tensor& output = c.output(0);
    for (int64_t i = 0; i < output.size(); ++i) {
      const int64_t text = input.size() == output.size() ? i : broadcast_source(input.shape(), output.shape(), i);
      const int64_t range = broadcast_source(c.input(1).shape(), output.shape(), i);
      output.values<std::string>()[i] = cut(input.values<std::string>()[text], positions[range], lengths[range]);
    }
  };
}

constexpr std::string_view base64_digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";

std::string encode_base64(std::string_view bytes, bool pad) {
  std::string text;
  text.reserve(bytes.size() / 3 * 4 + 4);
  uint32_t bits = 0;
  int held = 0;
  for (const unsigned char byte : bytes) {
    bits = bits << 8 | byte;
    for (held += 8; held >= 6; held -= 6) text += base64_digits[(bits >> (held - 6)) & 63];
  }
  if (held > 0) text += base64_digits[(bits << (6 - held)) & 63];
  while (pad && text.size() % 4 != 0) text += '=';
  return text;
}

std::string decode_base64(std::string_view text) {
  static constexpr auto digit_values = [] {
    std::array<int8_t, 256> values{};
    values.fill(-1);
    for (int8_t value = 0; value < 64; ++value) values[base64_digits[value]] = value;
    return values;
  }();
  if (text.size() % 4 == 0) text.remove_suffix(text.ends_with("==") ? 2 : text.ends_with('=') ? 1 : 0);
  if (text.size() % 4 == 1) throw InvalidArgument("base64 text cannot have {} digits. Is it cut off?", text.size());
  std::string bytes;
  bytes.reserve(text.size() / 4 * 3 + 2);
  uint32_t bits = 0;
  int held = 0;
  for (const char digit : text) {
    const int8_t value = digit_values[static_cast<unsigned char>(digit)];
    if (value < 0)
      throw InvalidArgument("{:?} is not a digit of URL-safe base64, which has - and _ for + and /", digit);
    bits = bits << 6 | value;
    for (held += 6; held >= 8; held -= 8) bytes += static_cast<char>(bits >> (held - 8));
  }
  return bytes;
}

Kernel encode_base64_kernel(const Attrs& attrs) {
  return [pad = attrs.get<bool>("pad")](KernelContext& c) {
    map_strings<std::string>(c, 500, [&](std::string_view bytes) { return encode_base64(bytes, pad); });
  };
}

void decode_base64_kernel(KernelContext& c) { map_strings<std::string>(c, 500, decode_base64); }

}  // namespace

OpTable substring_ops() {
  return {string_op("StringLength", keep_first_shape, length_kernel),
          string_op("StringStrip", keep_first_shape, plain_kernel(strip_kernel)),
          string_op("Substr", substr_rule, substr_kernel),
          string_op("EncodeBase64", keep_first_shape, encode_base64_kernel),
          string_op("DecodeBase64", keep_first_shape, plain_kernel(decode_base64_kernel))};
}

}  // namespace runnel
