#include "runnel/ops/strings/numbers.h"

#include <charconv>
#include <clocale>
#include <cstdlib>
#include <optional>

#include "runnel/ops/strings/string_maps.h"

namespace runnel {
namespace {

/// The C library is slower than `from_chars`, but reads hexadecimal and rounds what is out of range.
template <class T>
std::optional<T> parse_rare_float(const std::string& text) {
  static const locale_t plain_locale = newlocale(LC_ALL_MASK, "C", nullptr);
  char* end = nullptr;
  T value{};
  if constexpr (std::is_same_v<T, float>) {
    value = strtof_l(text.c_str(), &end, plain_locale);
  } else {
    value = strtod_l(text.c_str(), &end, plain_locale);
  }
  return !text.empty() && end == text.c_str() + text.size() ? std::optional(value) : std::nullopt;
}

}  // namespace

template <class T>
T parse_number(std::string_view text) {
  const std::string_view trimmed = without_outer_spaces(text);
  const std::string_view digits = trimmed.substr(trimmed.starts_with('+') && !trimmed.starts_with("+-") ? 1 : 0);
  T value{};
  const auto [end, problem] = std::from_chars(digits.begin(), digits.end(), value);
  if (problem == std::errc() && end == digits.end()) return value;
  if constexpr (std::is_floating_point_v<T>) {
    if (const std::optional<T> rare = parse_rare_float<T>(std::string(trimmed))) return *rare;
  }
  throw InvalidArgument("{:?} is not a {}", text, dtype_of<T>);
}

template float parse_number(std::string_view);
template double parse_number(std::string_view);
template int32_t parse_number(std::string_view);
template int64_t parse_number(std::string_view);
template uint32_t parse_number(std::string_view);
template uint64_t parse_number(std::string_view);

}  // namespace runnel
