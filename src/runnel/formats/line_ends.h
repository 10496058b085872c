#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace runnel {

inline bool is_line_end(char letter) { return letter == '\n' || letter == '\r'; }

/// Sets the top bit of the first byte of `word` that is `letter`, and of no earlier byte.
inline uint64_t mark_first(uint64_t word, char letter) {
  constexpr uint64_t ones = 0x0101010101010101;
  const uint64_t differences = word ^ (ones * static_cast<uint8_t>(letter));
  return (differences - ones) & ~differences & (ones << 7);
}

/// The position of the first line end, `one` or `other` from `at` on, or the size. Most fields are shorter than a word,
/// so a word at a time leaves no branch to mispredict.
inline size_t find_stop(std::string_view text, size_t at, char one, char other) {
  for (; at + sizeof(uint64_t) <= text.size(); at += sizeof(uint64_t)) {
    uint64_t word = 0;
    std::memcpy(&word, &text[at], sizeof(word));
    const uint64_t marks =
        mark_first(word, one) | mark_first(word, other) | mark_first(word, '\n') | mark_first(word, '\r');
    if (marks != 0) return at + std::countr_zero(marks) / 8;
  }
  while (at < text.size() && text[at] != one && text[at] != other && !is_line_end(text[at])) ++at;
  return at;
}

}  // namespace runnel
