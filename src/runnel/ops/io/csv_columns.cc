#include "runnel/ops/io/csv_columns.h"

#include <charconv>

#include "runnel/ops/strings/numbers.h"

namespace runnel {
namespace {

template <class T>
void parse_field(std::string_view field, size_t column, T& value) {
  const auto [end, problem] = std::from_chars(field.begin(), field.end(), value);
  if (problem == std::errc() && end == field.end()) return;
  try {
    value = parse_number<T>(field);
  } catch (...) {
    rethrow_with_context(fmt::format("field {}", column));
  }
}

void parse_field(std::string_view field, size_t /*column*/, std::string& value) { value = field; }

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
