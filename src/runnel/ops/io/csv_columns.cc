#include "runnel/ops/io/csv_columns.h"

#include <array>
#include <charconv>
#include <cmath>
#include <limits>

#include "runnel/base/string_writing.h"
#include "runnel/ops/strings/numbers.h"

namespace runnel {
namespace {

/// Reads such as "-12.345" if its digits and its power of ten are both exact in a `T`, so that their quotient is
/// correctly rounded. Most fields are so, and this is faster than `from_chars`.
template <class T>
bool parse_short_decimal(std::string_view field, T& value) {
  static constexpr std::array<T, 11> powers{1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10};
  const bool is_negative = field.starts_with('-');
  field.remove_prefix(is_negative ? 1 : 0);
  if (field.empty() || field.size() > powers.size()) return false;
  int64_t digits = 0;
  size_t decimals = 0;
  for (size_t at = 0; at < field.size(); ++at) {
    if (field[at] >= '0' && field[at] <= '9') {
      digits = 10 * digits + (field[at] - '0');
    } else if (field[at] == '.' && decimals == 0 && at + 1 < field.size()) {
      decimals = field.size() - at - 1;
    } else {
      return false;
    }
  }
  if (digits > int64_t{1} << std::numeric_limits<T>::digits) return false;
  value = std::copysign(static_cast<T>(digits) / powers[decimals], is_negative ? T{-1} : T{1});
  return true;
}

template <class T>
void parse_field(std::string_view field, size_t column, T& value) {
  if constexpr (std::is_floating_point_v<T>) {
    if (parse_short_decimal(field, value)) return;
  }
  const auto [end, problem] = std::from_chars(field.begin(), field.end(), value);
  if (problem == std::errc() && end == field.end()) return;
  try {
    value = parse_number<T>(field);
  } catch (...) {
    rethrow_with_context(fmt::format("field {}", column));
  }
}

void parse_field(std::string_view field, size_t /*column*/, std::string& value) { assign_text(value, field); }

}  // namespace

CsvColumns::CsvColumns(std::vector<Tensor> defaults, std::string na_value)
    : defaults_(std::move(defaults)), na_value_(std::move(na_value)) {
  for (size_t column = 0; column < size(); ++column) {
    check_default(defaults_[column].shape(), column);
    defaults_[column] = std::move(defaults_[column]).retained();
  }
}

void CsvColumns::check_default(const Shape& shape, size_t column) {
  if (shape.rank() <= 1 && shape.size() <= 1) return;
  throw InvalidArgument(
      "the default of field {} must be a scalar or a vector of at most one value, but its shape is {}", column, shape);
}

template <class T>
void CsvColumns::store_field(std::string_view field, size_t column, Tensor& values, int64_t row) const {
  T& value = values.values<T>()[row];
  if (!field.empty() && field != na_value_) return parse_field(field, column, value);
  if (defaults_[column].size() == 0) throw InvalidArgument("field {} is missing, and it has no default", column);
  value = defaults_[column].values<T>()[0];
}

void CsvColumns::store(std::span<const std::string_view> fields, std::span<Tensor> columns, int64_t row) const {
  if (fields.size() != size())
    throw InvalidArgument("there are {} fields where {} are expected", fields.size(), size());
  for (size_t i = 0; i < fields.size(); ++i) {
    switch (dtype(i)) {
      case DType::float32:
        store_field<float>(fields[i], i, columns[i], row);
        break;
      case DType::float64:
        store_field<double>(fields[i], i, columns[i], row);
        break;
      case DType::int32:
        store_field<int32_t>(fields[i], i, columns[i], row);
        break;
      case DType::int64:
        store_field<int64_t>(fields[i], i, columns[i], row);
        break;
      default:
        store_field<std::string>(fields[i], i, columns[i], row);
    }
  }
}

}  // namespace runnel
