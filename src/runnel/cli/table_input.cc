// A CSV file feeds inputs by the names of its columns, or else one input as a whole.

#include <algorithm>

#include "runnel/cli/convert.h"
#include "runnel/cli/input_files.h"
#include "runnel/data/data_files.h"
#include "runnel/data/text_table.h"

namespace runnel::cli {
namespace {

using data::TextTable;

struct Feed {
  const ModelTensor* input;
  std::vector<size_t> columns;
};

/// The number of values in each row of an input, if the model says.
int64_t row_size(const Shape& shape) {
  return shape.has_rank() ? (shape.rank() == 0 ? 1 : row_shape(shape).size()) : unknown;
}

/// Whether `names` are 0, 1, 2 and so on, which is what pandas calls columns that have no names.
bool counts_up(std::span<const std::string> names) {
  for (size_t i = 0; i < names.size(); ++i) {
    if (names[i] != std::to_string(i)) return false;
  }
  return !names.empty();
}

bool has_names(const TextTable& table) {
  const std::span<const std::string> first = table.first_row();
  if (first[0].empty() && counts_up(first.subspan(1))) return true;
  return std::ranges::none_of(first,
                              [](const std::string& field) { return data::is_number(field) || parse_bool(field); });
}

std::vector<std::string> names_of(const TextTable& table, std::span<const size_t> columns) {
  std::vector<std::string> names;
  for (const size_t column : columns) names.push_back(table.first_row()[column]);
  return names;
}

std::vector<Feed> feeds_by_name(const InputRequest& request, const TextTable& table) {
  std::vector<Feed> feeds;
  std::vector<size_t> unused = table.filled_columns();
  for (const ModelTensor* input : request.candidates) {
    const std::optional<size_t> column = table.find_column(input->key);
    if (!column) continue;
    if (row_size(input->shape) > 1) {
      throw InvalidArgument(
          "the column '{0}' of '{1}' has one value in each row, and its input takes {2}. Give that "
          "input a table of its own, as --input {0}=FILE.",
          input->key, request.path, input->shape);
    }
    feeds.push_back({input, {*column}});
    std::erase(unused, *column);
  }
  request.report_unused(!feeds.empty(), "columns", names_of(table, unused),
                        " The names must be in the first line, with no title above it.");
  return feeds;
}

Feed feed_of_all(const ModelTensor& input, const TextTable& table, bool has_header) {
  Feed feed{&input, table.filled_columns()};
  if (has_header) return feed;
  // With no header, an empty field is a missing value and not a column without a name.
  feed.columns.resize(feed.columns.empty() ? 1 : feed.columns.back() + 1);
  for (size_t column = 0; column < feed.columns.size(); ++column) feed.columns[column] = column;
  return feed;
}

/// Rows of a table cannot have axes, so they are given those of the input, in row-major order.
Shape shape_for(const Feed& feed, int64_t rows, const std::string& path) {
  const Shape& wanted = feed.input->shape;
  const int64_t width = std::ssize(feed.columns);
  const int64_t size = row_size(wanted);
  if (wanted.is_scalar() && rows * width == 1) return {};
  if (wanted.rank() > 0 && size == width) return concatenate({rows}, row_shape(wanted));
  if (wanted.rank() == 1 && rows == 1) return {width};
  const bool is_one_example = wanted.rank() > 2 && size == rows * width;
  if (size == unknown || is_one_example || wanted.compatible_with({rows, width})) return {rows, width};
  throw InvalidArgument(
      "'{}' has {} rows of {} columns, and input '{}' takes {}, which is {} in each row. Keep just "
      "the columns that the model takes, in its order, with no title above them.",
      path, rows, width, feed.input->key, wanted, size);
}

std::vector<FileValue> read_feeds(TextTable& table, std::span<const Feed> feeds, bool has_header,
                                  const std::string& path) {
  std::vector<TensorBuilder> builders;
  for (const Feed& feed : feeds) builders.emplace_back(*feed.input);
  const int64_t rows = table.read_rows(has_header, [&](TextTable::Row row) {
    for (size_t i = 0; i < feeds.size(); ++i) {
      for (const size_t column : feeds[i].columns) {
        try {
          builders[i].add_text(row[column]);
        } catch (const Error&) {
          rethrow_with_context(has_header ? fmt::format("column '{}'", table.first_row()[column])
                                          : fmt::format("column {}", column + 1));
        }
      }
    }
  });
  std::vector<FileValue> values;
  for (size_t i = 0; i < feeds.size(); ++i) {
    values.push_back({feeds[i].input, builders[i].finish(shape_for(feeds[i], rows, path)), path});
  }
  return values;
}

/// An input "x" of three values takes the columns x, y and z, and not the first alone. A column of text needs its name,
/// since nothing else tells a header from a row.
bool takes_whole_table(const ModelTensor& input, const TextTable& table) {
  if (input.dtype == DType::string) return row_size(input.shape) > 1;
  return row_size(input.shape) != 1 || !table.find_column(input.key);
}

}  // namespace

std::vector<FileValue> read_table(const InputRequest& request) {
  TextTable table(request.path);
  if (!request.sole || !takes_whole_table(*request.sole, table)) {
    return read_feeds(table, feeds_by_name(request, table), true, request.path);
  }
  const ModelTensor& input = *request.sole;
  const bool has_header = input.dtype != DType::string && has_names(table);
  const Feed feed = feed_of_all(input, table, has_header);
  std::vector<FileValue> values = read_feeds(table, {&feed, 1}, has_header, request.path);
  const std::string first = short_list(names_of(table, feed.columns));
  if (has_header) {
    print_note("these columns of '{}' feed input '{}', in this order: {}", request.path, input.key, first);
  } else if (input.dtype == DType::string || counts_up(table.first_row())) {
    print_note("the first line of '{}' is read as values. Remove it if it is a header: {}", request.path, first);
  }
  return values;
}

}  // namespace runnel::cli
