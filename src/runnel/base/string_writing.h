#pragma once

// Most strings in a tensor are a few bytes long, and the general paths of `std::string` then cost more than the copy.

#include <cstddef>
#include <cstring>
#include <memory>
#include <string>
#include <string_view>

namespace runnel {

/// As many bytes as libstdc++ holds without allocating.
inline constexpr size_t short_string_bytes = 15;

/// For a short string whose first `short_string_bytes` bytes can be read, however few it has. With a constant size the
/// copy is a few stores and no branch, and shortening is two more.
[[gnu::flatten]] inline void assign_short_text(std::string& to, const char* from, size_t size) {
  std::destroy_at(&to);
  std::construct_at(&to, from, short_string_bytes)->erase(size);
}

/// Gives `text` that size, and returns its bytes for the caller to overwrite.
inline char* resize_to_overwrite(std::string& text, size_t size) {
  if (size <= short_string_bytes) {
    constexpr char zeros[short_string_bytes] = {};
    assign_short_text(text, zeros, size);
  } else {
    text.resize(size);
  }
  return text.data();
}

/// Copies `text`, and returns the end of the copy.
inline char* put_text(char* to, std::string_view text) {
  const size_t size = text.size();
  const auto copy_ends = [&](size_t piece) __attribute__((always_inline)) {
    std::memcpy(to, text.data(), piece);
    std::memcpy(to + size - piece, text.data() + size - piece, piece);
  };
  if (size > 16) {
    std::memcpy(to, text.data(), size);
  } else if (size > 8) {
    copy_ends(8);
  } else if (size >= 4) {
    copy_ends(4);
  } else if (size > 0) {
    copy_ends(1);
    to[size / 2] = text[size / 2];
  }
  return to + size;
}

/// `from` must not be a part of `to`.
inline void assign_text(std::string& to, std::string_view from) {
  if (from.size() <= short_string_bytes) {
    put_text(resize_to_overwrite(to, from.size()), from);
  } else {
    to.assign(from);
  }
}

}  // namespace runnel
