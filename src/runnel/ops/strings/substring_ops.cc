// Ops that measure, cut and re-encode the bytes of each string.

#include <google/protobuf/stubs/strutil.h>

#include <algorithm>

#include "runnel/ops/array/row_copier.h"
#include "runnel/ops/strings/string_maps.h"

namespace runnel {
namespace {

bool starts_character(char byte) { return (byte & 0xc0) != 0x80; }

bool counts_characters(const Attrs& attrs) { return attrs.get<std::string>("unit") == "UTF8_CHAR"; }

/// How many of eight bytes start a character.
int64_t starts_in(uint64_t word) {
  const uint64_t starts = (~word >> 7 | word >> 6) & low_bits;
  return static_cast<int64_t>(starts * low_bits >> 56);  // The product's top byte is the sum of all eight.
}

int32_t count_characters(std::string_view text) {
  int64_t count = 0;
  for (; text.size() >= word_bytes; text.remove_prefix(word_bytes)) count += starts_in(word_at(text.data()));
  return static_cast<int32_t>(count + std::ranges::count_if(text, starts_character));
}

Kernel length_kernel(const Attrs& attrs) {
  return [characters = counts_characters(attrs)](KernelContext& c) {
    if (characters) return map_strings<int32_t>(c, {.each = 20, .per_byte = 0.5}, count_characters);
    map_strings<int32_t>(c, {.each = 2}, [](std::string_view text) { return static_cast<int32_t>(text.size()); });
  };
}

void strip_kernel(KernelContext& c) {
  write_for_strings<std::string>(c, {.each = 30, .per_byte = 0.5}, [](const std::string& text, std::string& stripped) {
    assign_part(stripped, without_outer_spaces(text), text);
  });
}

[[noreturn]] void throw_bad_position(std::string_view text, int64_t position) {
  throw InvalidArgument("pos {} is out of range for string {:?}", position, text);
}

/// A negative length takes all that is left.
std::string_view cut_bytes(std::string_view text, int64_t position, int64_t length) {
  if (position < -std::ssize(text) || position > std::ssize(text)) throw_bad_position(text, position);
  return text.substr(position < 0 ? std::ssize(text) + position : position, static_cast<size_t>(length));
}

/// Moves `at` on by up to `count` characters, and gives the number that the text lacked. Whatever byte is at `at`
/// counts as the start of one.
int64_t skip_characters(std::string_view text, size_t& at, int64_t count) {
  if (count <= 0 || at == text.size()) return std::max<int64_t>(count, 0);
  --count;
  for (++at; text.size() - at >= word_bytes && starts_in(word_at(&text[at])) <= count; at += word_bytes) {
    count -= starts_in(word_at(&text[at]));
  }
  for (; at < text.size(); ++at) {
    if (!starts_character(text[at])) continue;
    if (count == 0) break;
    --count;
  }
  return count;
}

/// A negative length takes nothing.
std::string_view cut_characters(std::string_view text, int64_t position, int64_t length) {
  size_t start = position < 0 ? text.size() : 0;
  if (skip_characters(text, start, position) > 0) throw_bad_position(text, position);
  for (int64_t moved = 0; moved > position; --moved) {
    if (start == 0) throw_bad_position(text, position);
    --start;
    while (start > 0 && !starts_character(text[start])) --start;
  }
  size_t end = start;
  skip_characters(text, end, length);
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
    const std::span<std::string> parts = output_to_overwrite(c);
    const Tensor& output = c.output(0);
    const std::span<const std::string> texts = input.values<std::string>();
    const auto source = [&](const Tensor& given, int64_t i) {
      if (given.size() == output.size()) return i;
      return given.size() == 1 ? 0 : broadcast_source(given.shape(), output.shape(), i);
    };
    c.pool().for_ranges(output.size(), cut == cut_bytes ? 30 : 200, [&](int64_t first, int64_t last) {
      for (int64_t i = first; i < last; ++i) {
        const int64_t range = source(c.input(1), i);
        const std::string& text = texts[source(input, i)];
        assign_part(parts[i], cut(text, positions[range], lengths[range]), text);
      }
    });
  };
}

// Three bytes make four digits. Protobuf counts in `int`, so it is given long strings a piece at a time.
constexpr size_t piece_groups = size_t{1} << 16;

void encode_base64(std::string_view bytes, bool pad, std::string& text) {
  const size_t digit_count = (4 * bytes.size() + 2) / 3;
  char* next = resize_to_overwrite(text, pad ? (digit_count + 3) / 4 * 4 : digit_count);
  for (size_t at = 0; at < bytes.size(); at += 3 * piece_groups) {
    const std::string_view piece = bytes.substr(at, 3 * piece_groups);
    const auto room = std::min<size_t>(text.data() + text.size() - next, 4 * piece_groups);
    next += google::protobuf::WebSafeBase64Escape(reinterpret_cast<const unsigned char*>(piece.data()),
                                                  static_cast<int>(piece.size()), next, static_cast<int>(room), pad);
  }
}

void decode_base64(std::string_view text, std::string& bytes) {
  if (text.size() % 4 == 0) text.remove_suffix(text.ends_with("==") ? 2 : text.ends_with('=') ? 1 : 0);
  if (text.size() % 4 == 1) throw InvalidArgument("base64 text cannot have {} digits. Is it cut off?", text.size());
  char* next = resize_to_overwrite(bytes, 3 * text.size() / 4);
  for (size_t at = 0; at < text.size(); at += 4 * piece_groups) {
    const std::string_view piece = text.substr(at, 4 * piece_groups);
    const int size = static_cast<int>(3 * piece.size() / 4);
    // Protobuf passes over spaces and padding where TensorFlow rejects them, and then gives too few bytes.
    if (google::protobuf::WebSafeBase64Unescape(piece.data(), static_cast<int>(piece.size()), next, size) != size) {
      constexpr std::string_view digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
      throw InvalidArgument("{:?} is not a digit of URL-safe base64, which has - and _ for + and /",
                            piece.at(piece.find_first_not_of(digits)));
    }
    next += size;
  }
}

constexpr TextCost base64_cost{.each = 50, .per_byte = 2};

Kernel encode_base64_kernel(const Attrs& attrs) {
  return [pad = attrs.get<bool>("pad")](KernelContext& c) {
    write_for_strings<std::string>(c, base64_cost,
                                   [&](std::string_view bytes, std::string& text) { encode_base64(bytes, pad, text); });
  };
}

void decode_base64_kernel(KernelContext& c) { write_for_strings<std::string>(c, base64_cost, decode_base64); }

}  // namespace

OpTable substring_ops() {
  return {string_op("StringLength", keep_first_shape, length_kernel),
          string_op("StringStrip", keep_first_shape, plain_kernel(strip_kernel)),
          string_op("Substr", substr_rule, substr_kernel),
          string_op("EncodeBase64", keep_first_shape, encode_base64_kernel),
          string_op("DecodeBase64", keep_first_shape, plain_kernel(decode_base64_kernel))};
}

}  // namespace runnel
