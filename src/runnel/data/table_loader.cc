#include <algorithm>

#include "runnel/base/text.h"
#include "runnel/data/data_files.h"
#include "runnel/data/loaders.h"
#include "runnel/formats/csv.h"

namespace runnel::data {
namespace {

std::string_view trimmed(std::string_view field) {
  const size_t start = field.find_first_not_of(" \t");
  return start == field.npos ? std::string_view() : field.substr(start, field.find_last_not_of(" \t") + 1 - start);
}

/// Takes a table a row at a time.
class TableParser {
 public:
  explicit TableParser(const TableOptions& options) : options_(options) {}

  void add_row(std::span<const std::string_view> fields) {
    if (std::ranges::all_of(fields, &std::string_view::empty, trimmed)) return;
    if (header_.empty()) return read_header(fields);
    if (fields.size() != header_.size()) {
      throw DataLoss("it has {} fields, but the header has {}", fields.size(), header_.size());
    }
    for (const size_t column : input_columns_) inputs_.push_back(number(fields, column));
    if (label_column_) labels_.push_back(number(fields, *label_column_));
    ++rows_;
  }

  CsvTable finish(const std::string& path) const {
    if (rows_ == 0) throw DataLoss("'{}' has no rows of numbers", path);
    CsvTable table{{Tensor::from<float>(inputs_, {rows_, std::ssize(input_columns_)})}};
    if (label_column_) table.samples.labels = Tensor::from<float>(labels_, {rows_});
    for (const size_t column : input_columns_) table.columns.push_back(header_[column]);
    return table;
  }

 private:
  void read_header(std::span<const std::string_view> fields) {
    for (const std::string_view field : fields) header_.emplace_back(trimmed(field));
    if (header_.size() == 1 && header_[0].find_first_of(",;\t|") != std::string::npos) {
      throw InvalidArgument("'{}' has no '{}' between its names, so set `delimiter`", header_[0], options_.delimiter);
    }
    if (std::ranges::all_of(header_, [](const std::string& name) { return parse_float(name).has_value(); })) {
      throw DataLoss("it has only numbers, but should name the columns");
    }
    if (!options_.label.empty()) label_column_ = column_named(options_.label);
    for (const std::string& name : options_.columns) input_columns_.push_back(column_named(name));
    if (!options_.columns.empty()) return;
    for (size_t column = 0; column < header_.size(); ++column) {
      if (column != label_column_ && !header_[column].empty()) input_columns_.push_back(column);
    }
  }

  size_t column_named(const std::string& name) const {
    const int64_t count = std::ranges::count(header_, name);
    if (count == 1) return std::ranges::find(header_, name) - header_.begin();
    throw InvalidArgument("there is {} column '{}'. The header has {}", count == 0 ? "no" : "more than one", name,
                          comma_list(header_));
  }

  float number(std::span<const std::string_view> fields, size_t column) const {
    const std::string_view text = trimmed(fields[column]);
    if (const std::optional<float> value = text.empty() ? options_.missing : parse_float(text)) return *value;
    if (text.empty()) throw DataLoss("the column '{}' is empty. To allow that, set `missing`", header_[column]);
    throw DataLoss("'{}' in the column '{}' is not a number such as -1234.5. To leave a column out, set `columns`",
                   text, header_[column]);
  }

  const TableOptions& options_;
  std::vector<std::string> header_;
  std::vector<size_t> input_columns_;
  std::optional<size_t> label_column_;
  int64_t rows_ = 0;
  std::vector<float> inputs_;
  std::vector<float> labels_;
};

}  // namespace

CsvTable load_csv(const std::string& path, const TableOptions& options) {
  const CsvFormat format{.delimiter = options.delimiter};
  CsvScanner scanner(format);
  TableParser parser(options);
  for_each_line(path, [&](std::string_view line) {
    scanner.split(line);
    parser.add_row(scanner.fields());
  });
  return parser.finish(path);
}

}  // namespace runnel::data
