#include <algorithm>

#include "runnel/base/text.h"
#include "runnel/data/data_files.h"
#include "runnel/data/loaders.h"
#include "runnel/data/text_table.h"

namespace runnel::data {
namespace {

size_t column_named(const TextTable& table, const std::string& name, const std::string& path) {
  if (const std::optional<size_t> column = table.find_column(name)) return *column;
  throw InvalidArgument("'{}' has no column '{}'. The header has {}. It must be the first line, with no title above it",
                        path, name, comma_list(table.first_row()));
}

float number_in(std::string_view field, const std::string& column, std::optional<float> missing) {
  const std::string_view text = without_blanks(field);
  if (const std::optional<float> value = text.empty() ? missing : parse_float(text)) return *value;
  if (text.empty()) throw DataLoss("the column '{}' is empty. To allow that, set `missing`", column);
  if (is_number(text)) throw DataLoss("{} in the column '{}' is too large for float32", text, column);
  throw DataLoss("'{:.60}' in the column '{}' is not a number such as -1234.5. To leave a column out, set `columns`",
                 text, column);
}

}  // namespace

CsvTable load_csv(const std::string& path, const TableOptions& options) {
  TextTable table(path, options.delimiter);
  const std::vector<std::string>& header = table.first_row();
  std::vector<size_t> columns = table.filled_columns();
  // A first name that is empty stands over the index that pandas writes, and then the others may be numbers.
  if (!header[0].empty() && std::ranges::all_of(columns, [&](size_t column) { return is_number(header[column]); })) {
    throw DataLoss("the first line of '{}' has only numbers, but should name the columns", path);
  }
  std::optional<size_t> label;
  if (!options.label.empty()) label = column_named(table, options.label, path);
  std::erase(columns, label);
  if (!options.columns.empty()) columns.clear();
  for (const std::string& name : options.columns) columns.push_back(column_named(table, name, path));

  std::vector<float> inputs;
  std::vector<float> labels;
  const int64_t rows = table.read_rows(true, [&](TextTable::Row row) {
    for (const size_t column : columns) inputs.push_back(number_in(row[column], header[column], options.missing));
    if (label) labels.push_back(number_in(row[*label], header[*label], options.missing));
  });
  CsvTable result{{Tensor::from<float>(inputs, {rows, std::ssize(columns)})}, options.columns};
  if (label) result.samples.labels = Tensor::from<float>(labels, {rows});
  if (options.columns.empty()) {
    for (const size_t column : columns) result.columns.push_back(header[column]);
  }
  return result;
}

}  // namespace runnel::data
