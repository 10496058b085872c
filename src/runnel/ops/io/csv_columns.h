#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runnel/tensor/tensor.h"

namespace runnel {

/// Turns the fields of CSV records into values, for `DecodeCSV` and `CSVDataset`.
class CsvColumns {
 public:
  /// Each default gives its column's type, and the value of a field that is empty or `na_value`. A column whose default
  /// has no element is required. Throws `InvalidArgument` if one has several.
  CsvColumns(std::vector<Tensor> defaults, std::string na_value);

  /// That check alone, on a shape that may be partial.
  static void check_default(const Shape& shape, size_t column);

  size_t size() const { return defaults_.size(); }
  DType dtype(size_t column) const { return defaults_[column].dtype(); }

  /// Sets element `row` of each of `columns`, which have those types. Throws `InvalidArgument`.
  void store(std::span<const std::string_view> fields, std::span<Tensor> columns, int64_t row) const;

 private:
  template <class T>
  void store_field(std::string_view field, size_t column, Tensor& values, int64_t row) const;

  std::vector<Tensor> defaults_;
  std::string na_value_;
};

}  // namespace runnel
