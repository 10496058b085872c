#pragma once

// Finding a data set's files, and reading those that are text.

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runnel/base/function_ref.h"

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

/// Calls `visit` with each line of a UTF-8 file, without its ending. An error from it gains the path and the line.
void for_each_line(const std::string& path, FunctionRef<void(std::string_view)> visit);
/// The same with the words of each line that has any.
void for_each_line_of_words(const std::string& path, FunctionRef<void(std::span<const std::string_view>)> visit);

/// The number that all of `text` spells, whatever the locale.
std::optional<float> parse_float(std::string_view text);

}  // namespace runnel::data
