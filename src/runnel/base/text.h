#pragma once

#include <charconv>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace runnel {

/// The number that all of `text` spells in decimal, if it fits in a `T`.
template <class T>
std::optional<T> parse_integer(std::string_view text) {
  T value{};
  const auto [end, problem] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (problem != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

/// The pieces between separators, empty ones too.
inline std::vector<std::string_view> split_text(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  for (size_t end = text.find(separator); end != std::string_view::npos; end = text.find(separator)) {
    pieces.push_back(text.substr(0, end));
    text.remove_prefix(end + 1);
  }
  pieces.push_back(text);
  return pieces;
}

/// "a, b, c" for a message, or "none".
template <class Items, class Describe = std::identity>
std::string comma_list(const Items& items, const Describe& describe = {}) {
  std::string text;
  for (const auto& item : items) text.append(", ").append(std::invoke(describe, item));
  return text.empty() ? "none" : text.substr(2);
}

}  // namespace runnel
