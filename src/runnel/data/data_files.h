#pragma once

// Finding a data set's files, and reading those that are text.

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runnel/base/function_ref.h"
#include "runnel/formats/byte_stream.h"

namespace runnel::data {

/// Where a data set comes from.
struct Origin {
  std::string_view name;
  /// The folder that its archive unpacks into, if any.
  std::string_view subfolder;
  /// A sentence on how to get it.
  std::string_view advice;
  /// What each file's name may also end with.
  std::string_view optional_suffix;
};

/// The path of `name` in `folder` or in the origin's subfolder of it. It is empty if there is no such file.
std::string find_file(const Origin& origin, const std::string& folder, std::string_view name);
/// The same for files that must be there. Throws `NotFound`, naming all that are not.
std::vector<std::string> find_files(const Origin& origin, const std::string& folder,
                                    const std::vector<std::string>& names);

/// Passes over a byte-order mark. Throws `DataLoss` if the file starts as UTF-16 and binary files do.
void start_text(ByteStream& stream);
/// Throws `DataLoss` unless `text` is UTF-8.
void check_utf8(std::string_view text);

/// The words between spaces and tabs.
void split_words(std::string_view line, std::vector<std::string_view>& words);
/// Calls `visit` with the words of each line of a UTF-8 file that has any. An error gains the path and the line.
void for_each_line_of_words(const std::string& path, FunctionRef<void(std::span<const std::string_view>)> visit);

/// The number that all of `text` spells, whatever the locale.
std::optional<double> parse_double(std::string_view text);
/// The same, unless it is too large for a float. One that is too small is zero.
std::optional<float> parse_float(std::string_view text);
inline bool is_number(std::string_view text) { return parse_double(text).has_value(); }

}  // namespace runnel::data
