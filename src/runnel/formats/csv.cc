#include "runnel/formats/csv.h"

#include <algorithm>

#include "runnel/base/error.h"
#include "runnel/formats/byte_stream.h"
#include "runnel/formats/line_ends.h"

namespace runnel {
namespace {

constexpr char quote = '"';

void check_columns(const std::vector<int64_t>& columns, std::string_view name) {
  if (const auto pair = std::ranges::adjacent_find(columns, std::greater_equal()); pair != columns.end()) {
    throw InvalidArgument("{} must be strictly increasing, but {} comes before {}", name, pair[0], pair[1]);
  }
  if (!columns.empty() && columns[0] < 0) throw InvalidArgument("{} has the negative column {}", name, columns[0]);
}

}  // namespace

void CsvFormat::check() const {
  check_columns(selected, "select_cols");
  check_columns(excluded, "exclude_cols");
  if (!selected.empty() && !excluded.empty()) throw InvalidArgument("give select_cols or exclude_cols, but not both");
}

char csv_delimiter(std::string_view field_delim) {
  if (field_delim.size() != 1) throw InvalidArgument("field_delim must be one byte, but it is {:?}", field_delim);
  return field_delim[0];
}

void CsvScanner::start_record() {
  fields_.clear();
  with_doubled_quotes_.clear();
  column_ = 0;
  listed_ = 0;
  problem_ = nullptr;
}

void CsvScanner::note(const char* problem) {
  if (!problem_) problem_ = problem;
}

inline bool CsvScanner::keeps_next_column() {
  const bool selects = !format_.selected.empty();
  const std::vector<int64_t>& list = selects ? format_.selected : format_.excluded;
  const bool is_listed = listed_ < list.size() && list[listed_] == column_;
  listed_ += is_listed;
  ++column_;
  return is_listed == selects;
}

inline size_t CsvScanner::scan_plain(std::string_view text, size_t start) {
  const char banned = format_.uses_quotes ? quote : format_.delimiter;
  size_t end = find_stop(text, start, format_.delimiter, banned);
  if (end < text.size() && text[end] == banned && banned != format_.delimiter) {
    note("an unquoted field has a quote in it");
    end = find_stop(text, end, format_.delimiter, format_.delimiter);
  }
  if (keeps_next_column()) fields_.emplace_back(text.data() + start, end - start);
  return end;
}

size_t CsvScanner::scan_quoted(std::string_view text, size_t start) {
  bool has_doubled = false;
  size_t close = text.find(quote, start + 1);
  for (; close < text.size() - 1; close = text.find(quote, close + 2)) {
    const char after = text[close + 1];
    if (after == format_.delimiter || is_line_end(after)) break;
    if (after != quote) note("a quote inside a quoted field must be doubled");
    has_doubled = true;
  }
  if (close == std::string_view::npos) {
    note("a quoted field has no closing quote");
    return text.size();
  }
  if (keeps_next_column()) {
    if (has_doubled) with_doubled_quotes_.push_back(fields_.size());
    fields_.push_back(text.substr(start + 1, close - start - 1));
  }
  return close + 1;
}

size_t CsvScanner::scan_leniently(std::string_view text, size_t start) {
  while (start < text.size() && text[start] == ' ') ++start;
  if (format_.uses_quotes && start < text.size() && text[start] == quote) return scan_quoted(text, start);
  const size_t end = find_stop(text, start, format_.delimiter, format_.delimiter);
  if (keeps_next_column()) fields_.push_back(without_blanks({text.data() + start, end - start}));
  return end;
}

/// Gives the position of what ends the field: a delimiter, a line end, or the end of the text.
inline size_t CsvScanner::scan_field(std::string_view text, size_t start) {
  if (format_.is_lenient) return scan_leniently(text, start);
  const bool is_quoted = format_.uses_quotes && start < text.size() && text[start] == quote;
  return is_quoted ? scan_quoted(text, start) : scan_plain(text, start);
}

void CsvScanner::undouble_quotes() {
  size_t total = 0;
  for (const size_t index : with_doubled_quotes_) total += fields_[index].size();
  undoubled_.resize(total);
  char* next = undoubled_.data();
  for (const size_t index : with_doubled_quotes_) {
    const std::string_view field = fields_[index];
    const char* const start = next;
    for (size_t at = 0; at < field.size(); at += field[at] == quote ? 2 : 1) *next++ = field[at];
    fields_[index] = {start, next};
  }
}

void CsvScanner::split(std::string_view line) {
  start_record();
  // As in TensorFlow, nothing after the last selected column is looked at, and line ends before a field are skipped.
  const auto wants_more = [&] { return format_.selected.empty() || listed_ < format_.selected.size(); };
  for (size_t at = 0; at < line.size() && wants_more(); ++at) {
    if (is_line_end(line[at])) continue;
    at = scan_field(line, at);
    if (at < line.size() && line[at] != format_.delimiter) note("there is a line end outside quotes");
  }
  if (problem_) throw InvalidArgument("{}", problem_);
  if (line.ends_with(format_.delimiter) && keeps_next_column()) fields_.emplace_back();
  if (!with_doubled_quotes_.empty()) undouble_quotes();
}

/// Gives the size of the first record with its line end, unless that depends on what follows the text.
std::optional<size_t> CsvScanner::scan_record(std::string_view text, bool is_last) {
  start_record();
  size_t end = scan_field(text, 0);
  while (end < text.size() && text[end] == format_.delimiter) end = scan_field(text, end + 1);
  if (end < text.size() && text[end] == '\n') return end + 1;
  if (end + 1 < text.size()) return end + (text[end + 1] == '\n' ? 2 : 1);
  return is_last ? std::optional(text.size()) : std::nullopt;
}

bool CsvScanner::next(ByteStream& stream) {
  if (stream.peek(1).empty()) return false;
  std::optional<size_t> size = scan_record(stream.buffered(), false);
  while (!size) {
    const bool is_last = !stream.fill();
    size = scan_record(stream.buffered(), is_last);
  }
  record_ = stream.buffered().substr(0, *size);
  stream.consume(*size);
  if (problem_) {
    throw InvalidArgument("the record at offset {} of '{}': {}", stream.offset() - *size, stream.file().path(),
                          problem_);
  }
  if (!with_doubled_quotes_.empty()) undouble_quotes();
  return true;
}

}  // namespace runnel
