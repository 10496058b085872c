#pragma once

// Most strings in a tensor are a few bytes long, and the general paths of `std::string` then cost more than the copy.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>
#include <memory>
#include <string>
#include <string_view>

namespace runnel {

/// As many bytes as libstdc++ holds without allocating.
inline constexpr size_t short_string_bytes = 15;
/// With its terminator. This much of any string can be read.
inline constexpr size_t short_string_room = short_string_bytes + 1;

/// For a short string whose first `short_string_bytes` bytes can be read, however few it has. With a constant size the
/// copy is a few stores and no branch, and shortening is two more.
[[gnu::flatten]] inline void assign_short_text(std::string& to, const char* from, size_t size) {
  std::destroy_at(&to);
  std::construct_at(&to, from, short_string_bytes)->erase(size);
}

/// Frees the memory of a string that is about to be overwritten with `size` bytes, if those would use little of it.
inline void drop_if_wasteful(std::string& text, size_t size) {
  if (text.capacity() / 4 > size) std::string().swap(text);
}

[[gnu::noinline]] inline void resize_long_text(std::string& text, size_t size) {
  drop_if_wasteful(text, size);
  text.resize(size);
}

/// Gives `text` that size, and returns its bytes for the caller to overwrite.
[[gnu::always_inline]] inline char* resize_to_overwrite(std::string& text, size_t size) {
  if (size <= short_string_bytes) {
    // On the stack it would be written and read in pieces that overlap differently, which stalls the processor.
    static constexpr char zeros[short_string_bytes] = {};
    assign_short_text(text, zeros, size);
  } else {
    resize_long_text(text, size);
  }
  return text.data();
}

/// Copies `text`, and returns the end of the copy.
///
/// Nothing can predict the length of the next word, so no branch depends on it. Three single bytes cover a length under
/// 4, and four overlapping pieces any other up to 16. Those go from and to a dummy if the text is too short for them.
[[gnu::always_inline]] inline char* put_text(char* to, std::string_view text) {
  constexpr size_t piece = 4;
  const size_t size = text.size();
  if (size > 4 * piece) return static_cast<char*>(std::memcpy(to, text.data(), size)) + size;
  if (size == 0) return to;
  to[0] = text[0];
  to[size / 2] = text[size / 2];
  to[size - 1] = text[size - 1];
  static constexpr char nothing[piece] = {};
  char nowhere[piece];
  const size_t has_pieces = size >= piece ? 1 : 0;
  const char* const source = std::array{+nothing, text.data()}[has_pieces];
  char* const target = std::array{+nowhere, to}[has_pieces];
  const size_t last = (size - piece) * has_pieces;
  const auto copy_at = [&](size_t at) { std::memcpy(target + at, source + at, piece); };
  const size_t second = std::min(last, piece);
  copy_at(0);
  copy_at(second);
  copy_at(last - second);
  copy_at(last);
  return to + size;
}

/// The same, but it may write `short_string_room` bytes however short `text` is, which makes that one move.
[[gnu::always_inline]] inline char* put_string(char* to, const std::string& text) {
  const size_t size = text.size();
  size < short_string_room ? std::memcpy(to, text.data(), short_string_room) : std::memcpy(to, text.data(), size);
  return to + size;
}

[[gnu::noinline]] inline void assign_long_text(std::string& to, std::string_view from) {
  drop_if_wasteful(to, from.size());
  to.assign(from);
}

/// `from` must not be a part of `to`.
[[gnu::always_inline]] inline void assign_text(std::string& to, std::string_view from) {
  if (from.size() <= short_string_bytes) {
    put_text(resize_to_overwrite(to, from.size()), from);
  } else {
    assign_long_text(to, from);
  }
}

/// The same for a part of `whole`, which is faster where `whole` has room to read on past it.
[[gnu::always_inline]] inline void assign_part(std::string& to, std::string_view part, const std::string& whole) {
  const auto start = static_cast<size_t>(part.data() - whole.data());
  if (part.size() <= short_string_bytes && start + short_string_bytes <= whole.capacity()) {
    assign_short_text(to, part.data(), part.size());
  } else {
    assign_text(to, part);
  }
}

}  // namespace runnel
