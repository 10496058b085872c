#pragma once

// Hashing and comparing short strings with no branch on their lengths, which nothing could predict.

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <string>

#include "runnel/base/string_writing.h"

namespace runnel {

/// A string of up to `short_string_bytes` as two numbers: its bytes, then zeros, and last its size.
struct ShortText {
  explicit ShortText(const std::string& text) {
    static constexpr std::array<uint64_t, 4> ones_then_zeros{UINT64_MAX, UINT64_MAX, 0, 0};
    std::array<uint64_t, 2> mask{};
    std::memcpy(mask.data(), reinterpret_cast<const char*>(&ones_then_zeros) + sizeof mask - text.size(), sizeof mask);
    std::memcpy(&low, text.data(), sizeof low);
    std::memcpy(&high, text.data() + sizeof low, sizeof high);
    low &= mask[0];
    high = (high & mask[1]) | uint64_t{text.size()} << 56;
  }

  uint64_t low = 0;
  uint64_t high = 0;
};
static_assert(sizeof(ShortText) == short_string_room);

[[gnu::always_inline]] inline bool same_text(const std::string& a, const std::string& b) {
  if (std::max(a.size(), b.size()) > short_string_bytes) return a == b;
  const ShortText left(a);
  const ShortText right(b);
  return ((left.low ^ right.low) | (left.high ^ right.high)) == 0;
}

}  // namespace runnel
