#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace runnel {

class ByteStream;

struct CsvFormat {
  char delimiter = ',';
  bool uses_quotes = true;
  std::vector<int64_t> selected = {};  // The columns to keep. All are kept if it is empty.
  std::vector<int64_t> excluded = {};  // Or those to leave out.
  /// As people type: blanks outside quotes are no part of a field, and a quote inside an unquoted one is text.
  bool is_lenient = false;

  /// Throws `InvalidArgument` unless each list rises strictly from zero or more, and at most one is given.
  void check() const;
};

/// The one character of a `field_delim`. Throws `InvalidArgument` if it has any other number.
char csv_delimiter(std::string_view field_delim);

/// `text` without the spaces and tabs at its ends.
inline std::string_view without_blanks(std::string_view text) {
  while (!text.empty() && (text.front() == ' ' || text.front() == '\t')) text.remove_prefix(1);
  while (!text.empty() && (text.back() == ' ' || text.back() == '\t')) text.remove_suffix(1);
  return text;
}

/// Splits records into fields by RFC 4180. It copies only fields that have a doubled quote, and reuses its memory.
class CsvScanner {
 public:
  /// `format` must outlive the scanner.
  explicit CsvScanner(const CsvFormat& format) : format_(format) {}

  /// Splits a record that is all of `line`, as `DecodeCSV` does. Throws `InvalidArgument`.
  void split(std::string_view line);
  /// Splits the next record of a file, as `CSVDataset` does: it ends at LF, CR or CRLF outside quotes, and an empty
  /// line has one field. False at the end. A bad record is consumed, and then throws `InvalidArgument`.
  bool next(ByteStream& stream);

  /// The kept fields of the last record, without their quotes. They are valid while its text is, until the next call.
  std::span<const std::string_view> fields() const { return fields_; }
  /// All the text of the last record that `next` took, with its line end.
  std::string_view record() const { return record_; }
  /// What is wrong with the last record, or null.
  const char* problem() const { return problem_; }

 private:
  void start_record();
  size_t scan_field(std::string_view text, size_t start);
  size_t scan_plain(std::string_view text, size_t start);
  size_t scan_leniently(std::string_view text, size_t start);
  size_t scan_quoted(std::string_view text, size_t start);
  std::optional<size_t> scan_record(std::string_view text, bool is_last);
  bool keeps_next_column();
  void note(const char* problem);
  void undouble_quotes();

  const CsvFormat& format_;
  std::string_view record_;
  std::vector<std::string_view> fields_;
  std::vector<size_t> with_doubled_quotes_;  // Indices of fields.
  std::string undoubled_;
  int64_t column_ = 0;
  size_t listed_ = 0;  // How many of the selected or excluded columns have been passed.
  const char* problem_ = nullptr;
};

}  // namespace runnel
