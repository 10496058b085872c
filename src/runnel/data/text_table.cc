#include "runnel/data/text_table.h"

#include <algorithm>
#include <cctype>
#include <tuple>

#include "runnel/base/error.h"
#include "runnel/data/data_files.h"
#include "runnel/formats/line_ends.h"

namespace runnel::data {
namespace {

constexpr std::string_view usual_delimiters = "\t;,|";  // Names and numbers often have commas in them.

/// Removes the next line that has more than blanks. Gives it without what it has in quotes, or tabs after commas.
std::string take_line(std::string_view& text) {
  const size_t first_text = std::min(text.find_first_not_of(" \t\r\n"), text.size());
  text.remove_prefix(text.find_last_of("\r\n", first_text) + 1);
  std::string line;
  bool is_quoted = false;
  char last = ',';  // Outside quotes, and not a space.
  for (; !text.empty() && (is_quoted || !is_line_end(text[0])); text.remove_prefix(1)) {
    const char letter = text[0];
    if (letter == '"' && usual_delimiters.find(last) != text.npos) {
      is_quoted = !is_quoted;
    } else if (!is_quoted && (letter != '\t' || !line.ends_with(','))) {
      line += letter;
      if (letter != ' ') last = letter;
    }
  }
  return line;
}

/// Tabs at the end of a line may be padding.
int64_t count_in(std::string_view line, char delimiter) {
  return std::ranges::count(line.substr(0, line.find_last_not_of(" \t") + 1), delimiter);
}

char find_delimiter(std::string_view first, std::string_view second, std::optional<char> expected) {
  if (expected && first.find(*expected) != first.npos) return *expected;
  const auto merit = [&](char delimiter) {
    const int64_t in_first = count_in(first, delimiter);
    const int64_t in_second = count_in(second, delimiter);
    return std::tuple(in_first > 0, in_second > 0, in_first == in_second);
  };
  const char best = std::ranges::max(usual_delimiters, {}, merit);
  if (count_in(first, best) > 0) return best;
  std::vector<std::string_view> words;
  split_words(first, words);
  return words.size() > 1 && std::ranges::all_of(words, is_number) ? ' ' : expected.value_or(',');
}

bool all_empty(TextTable::Row fields) { return std::ranges::all_of(fields, &std::string_view::empty); }

/// A record has more than one line if a quoted field does.
int64_t count_lines(std::string_view record) {
  int64_t lines = 1;
  for (size_t at = record.find('\n'); at < record.size() - 1; at = record.find('\n', at + 1)) ++lines;
  return lines;
}

}  // namespace

TextTable::TextTable(const std::string& path, std::optional<char> delimiter) : stream_(path, Compression::none) {
  start_text(stream_);
  std::string_view text = stream_.buffered();
  const std::string line = take_line(text);
  constexpr std::string_view excel_hint = "sep=";
  const bool has_hint = line.starts_with(excel_hint) && line.size() == excel_hint.size() + 1;
  format_.delimiter = has_hint ? line.back() : find_delimiter(line, take_line(text), delimiter);
  if ((has_hint && !next_row()) || !next_row()) throw DataLoss("'{}' is empty", path);
  for (const std::string_view field : scanner_.fields()) {
    first_row_.emplace_back(without_blanks(field));
    if (!first_row_.back().empty()) width_ = first_row_.size();
  }
  if (first_row_[0].starts_with("```")) throw DataLoss("{}: remove the code fence around the table", place());
}

std::vector<size_t> TextTable::filled_columns() const {
  std::vector<size_t> columns;
  for (size_t column = 0; column < width_; ++column) {
    if (!first_row_[column].empty()) columns.push_back(column);
  }
  return columns;
}

std::optional<size_t> TextTable::find_column(std::string_view name) const {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  const bool has_exact = std::ranges::count(first_row_, name) > 0;
  const auto matches = [&](std::string_view field) {
    return has_exact ? field == name : std::ranges::equal(field, name, {}, lower, lower);
  };
  const int64_t count = std::ranges::count_if(first_row_, matches);
  if (count > 1) throw InvalidArgument("'{}' has more than one column '{}'", stream_.file().path(), name);
  if (count == 0 || name.empty()) return std::nullopt;
  return std::ranges::find_if(first_row_, matches) - first_row_.begin();
}

std::string TextTable::place() const { return fmt::format("'{}', line {}", stream_.file().path(), line_); }

bool TextTable::next_row() {
  while (true) {
    line_ = next_line_;
    try {
      if (!scanner_.next(stream_)) return false;
    } catch (const InvalidArgument&) {
      throw DataLoss("{}: {}", place(), scanner_.problem());
    }
    next_line_ += count_lines(scanner_.record());
    // In a table of one column, only its quotes tell an empty value from a blank line.
    if (!all_empty(scanner_.fields()) || (first_row_.size() == 1 && scanner_.record().starts_with('"'))) return true;
  }
}

void TextTable::check_width(Row row, bool has_header) const {
  if (has_header && row.size() == first_row_.size()) return;
  if (row.size() >= width_ && all_empty(row.subspan(width_))) return;
  throw DataLoss("it has {} fields, but the {} has {}, with {:?} between them", row.size(),
                 has_header ? "header" : "first row", has_header ? first_row_.size() : width_, format_.delimiter);
}

int64_t TextTable::read_rows(bool has_header, FunctionRef<void(Row)> visit) {
  if (has_header && !next_row()) throw DataLoss("'{}' has no rows below its header", stream_.file().path());
  int64_t rows = 0;
  do {
    const Row row = scanner_.fields();
    try {
      check_width(row, has_header);
      visit(row);
    } catch (const Error& error) {
      const bool may_be_heading = has_header && rows == 0 && std::ranges::none_of(row, is_number);
      throw_error(
          error.code(),
          fmt::format("{}: {}{}", place(), error.message(),
                      may_be_heading ? ". Remove any title, notes or units: a table has one line of names" : ""));
    }
    ++rows;
  } while (next_row());
  return rows;
}

}  // namespace runnel::data
