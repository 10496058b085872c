#pragma once

// What the ops on strings have in common.

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "runnel/base/string_writing.h"
#include "runnel/graph/op_spec.h"
#include "runnel/tensor/spare_strings.h"

namespace runnel {

inline bool is_ascii_space(char byte) { return byte == ' ' || (byte >= '\t' && byte <= '\r'); }

inline std::string_view without_outer_spaces(std::string_view text) {
  while (!text.empty() && is_ascii_space(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_ascii_space(text.back())) text.remove_suffix(1);
  return text;
}

// For loops that take text eight bytes at a time.
inline constexpr size_t word_bytes = sizeof(uint64_t);
inline constexpr uint64_t low_bits = 0x0101010101010101;
inline constexpr uint64_t high_bits = low_bits << 7;

inline uint64_t word_at(const char* bytes) {
  uint64_t word = 0;
  std::memcpy(&word, bytes, word_bytes);
  return word;
}

inline bool is_ascii(std::string_view text) {
  uint64_t bits = 0;
  for (; text.size() >= word_bytes; text.remove_prefix(word_bytes)) bits |= word_at(text.data());
  for (const unsigned char byte : text) bits |= byte;
  return (bits & high_bits) == 0;
}

/// An op with no gradient.
inline OpSpec string_op(std::string_view name, void (*rule)(ShapeContext&),
                        std::function<Kernel(const Attrs&)> kernel) {
  return {.name = name, .shape = rule, .kernel = std::move(kernel), .gradient = no_gradient};
}

inline void keep_first_shape(ShapeContext& c) { c.set_output(0, c.shape(0)); }

/// Roughly how many cycles some work on a string takes.
struct TextCost {
  /// For one of these, going by a few of them.
  int64_t typical(std::span<const std::string> texts) const {
    if (texts.empty()) return each;
    const size_t bytes = texts.front().size() + texts[texts.size() / 2].size() + texts.back().size();
    return each + static_cast<int64_t>(per_byte * static_cast<double>(bytes) / 3);
  }

  int64_t each = 0;
  double per_byte = 0;
};

/// Makes an output of strings, each of which the kernel must overwrite, and gives them.
inline std::span<std::string> output_to_overwrite(KernelContext& c, int output, Shape shape) {
  c.set_output(output, strings_to_overwrite(c.node_name(), std::move(shape)));
  return c.output(output).values<std::string>();
}

inline std::span<std::string> output_to_overwrite(KernelContext& c) {
  return output_to_overwrite(c, 0, c.output_shape(0));
}

/// Calls `write` with each element of input 0 and that of output 0, which it must overwrite.
template <class Result, class Write>
void write_for_strings(KernelContext& c, TextCost cost, const Write& write) {
  const std::span<const std::string> input = c.input(0).values<std::string>();
  if constexpr (std::is_same_v<Result, std::string>) output_to_overwrite(c);
  const std::span<Result> output = c.output(0).values<Result>();
  c.pool().for_ranges(std::ssize(input), cost.typical(input), [&](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) write(input[i], output[i]);
  });
}

/// Sets each element of output 0 to `convert` of that of input 0.
template <class Result, class Convert>
void map_strings(KernelContext& c, TextCost cost, const Convert& convert) {
  write_for_strings<Result>(c, cost, [&](const std::string& text, Result& result) { result = convert(text); });
}

/// Sets `joined` to `count` parts with `separator` between them. `part` is asked twice for each.
template <class Part>
void join_parts(int64_t count, const Part& part, const std::string& separator, std::string& joined) {
  if (count == 0) return assign_text(joined, {});
  size_t size = separator.size() * (count - 1);
  for (int64_t i = 0; i < count; ++i) size += part(i).size();
  std::array<char, 2 * short_string_room> brief{};
  // Where short and long results are mixed, one that has a little spare memory keeps it for the next call's sake.
  const bool has_room = joined.capacity() >= 2 * short_string_room && joined.capacity() <= 4 * short_string_room;
  const bool is_short = !has_room && size <= short_string_bytes;
  char* next = put_string(is_short ? brief.data() : resize_to_overwrite(joined, size + short_string_room), part(0));
  for (int64_t i = 1; i < count; ++i) next = put_string(put_string(next, separator), part(i));
  if (is_short) {
    assign_short_text(joined, brief.data(), size);
  } else {
    joined.erase(size);
  }
}

}  // namespace runnel
