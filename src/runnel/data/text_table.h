#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runnel/base/function_ref.h"
#include "runnel/formats/byte_stream.h"
#include "runnel/formats/csv.h"

namespace runnel::data {

/// A CSV file as people and spreadsheets save it, read a row at a time. Rows with no text are passed over.
class TextTable {
 public:
  using Row = std::span<const std::string_view>;

  /// Reads the first row, and throws `DataLoss` if there is none. Fields are separated by `delimiter` if that row has
  /// one, and otherwise by the usual separator that it and the next row agree on.
  explicit TextTable(const std::string& path, std::optional<char> delimiter = std::nullopt);

  const std::vector<std::string>& first_row() const { return first_row_; }
  /// The columns whose first field is not empty.
  std::vector<size_t> filled_columns() const;
  /// The column whose first field is `name`, or else is that in another letter case. Throws if there are two.
  std::optional<size_t> find_column(std::string_view name) const;

  /// Calls `visit` with each row of values, and gives their number, which is not zero. A row has a field for each of
  /// the `filled_columns`. An error gains the path and the line.
  int64_t read_rows(bool has_header, FunctionRef<void(Row)> visit);

 private:
  bool next_row();
  void check_width(Row row, bool has_header) const;
  std::string place() const;

  ByteStream stream_;
  CsvFormat format_{.is_lenient = true};
  CsvScanner scanner_{format_};
  std::vector<std::string> first_row_;
  size_t width_ = 0;  // Up to the last of the filled columns.
  int64_t line_ = 0;
  int64_t next_line_ = 1;
};

}  // namespace runnel::data
