#include "runnel/data/data_files.h"

#include <algorithm>

#include "runnel/base/error.h"
#include "runnel/base/file.h"
#include "runnel/base/text.h"

namespace runnel::data {
namespace {

void split_words(std::string_view line, std::vector<std::string_view>& words) {
  constexpr std::string_view blanks = " \t";
  words.clear();
  for (size_t start = line.find_first_not_of(blanks); start != std::string_view::npos;) {
    const size_t end = line.find_first_of(blanks, start);
    words.push_back(line.substr(start, end - start));
    start = line.find_first_not_of(blanks, end);
  }
}

/// Removes a line from the front of `text`, with its "\n", "\r\n" or "\r".
std::string_view take_line(std::string_view& text) {
  const std::string_view line(text.begin(), std::ranges::find_if(text, [](char c) { return c == '\n' || c == '\r'; }));
  text.remove_prefix(line.size());
  if (text.starts_with('\r')) text.remove_prefix(1);
  if (text.starts_with('\n')) text.remove_prefix(1);
  return line;
}

}  // namespace

std::string find_file(const Origin& origin, const std::string& folder, std::string_view name) {
  for (const std::string& place : {folder, join_path(folder, origin.subfolder)}) {
    const std::string plain = join_path(place, name);
    for (const std::string& path : {plain, plain + std::string(origin.optional_suffix)}) {
      if (file_exists(path)) return path;
    }
  }
  return {};
}

std::vector<std::string> find_files(const Origin& origin, const std::string& folder,
                                    const std::vector<std::string>& names) {
  std::vector<std::string> paths;
  std::vector<std::string> missing;
  for (const std::string& name : names) {
    paths.push_back(find_file(origin, folder, name));
    if (paths.back().empty()) missing.push_back(name + std::string(origin.optional_suffix));
  }
  if (missing.empty()) return paths;
  throw NotFound("the folder '{}' {} these files of {}: {}. {}", folder,
                 folder_exists(folder) ? "lacks" : "does not exist. It should hold", origin.name, comma_list(missing),
                 origin.advice);
}

void for_each_line(const std::string& path, FunctionRef<void(std::string_view)> visit) {
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  const std::string contents = read_file(path);
  if (contents.find('\0') != std::string::npos) {
    throw DataLoss("'{}' is not UTF-8 text. Unpack it if it is compressed, or else save it as UTF-8", path);
  }
  std::string_view text = contents;
  if (text.starts_with(byte_order_mark)) text.remove_prefix(byte_order_mark.size());
  for (int64_t line = 1; !text.empty(); ++line) {
    try {
      visit(take_line(text));
    } catch (const Error&) {
      rethrow_with_context(fmt::format("'{}', line {}", path, line));
    }
  }
}

void for_each_line_of_words(const std::string& path, FunctionRef<void(std::span<const std::string_view>)> visit) {
  std::vector<std::string_view> words;
  for_each_line(path, [&](std::string_view line) {
    split_words(line, words);
    if (!words.empty()) visit(words);
  });
}

std::optional<float> parse_float(std::string_view text) {
  if (text.starts_with('+')) text.remove_prefix(1);
  double value = 0;  // A number too small for a float is zero, and not an error.
  const auto [end, problem] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (problem != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return static_cast<float>(value);
}

}  // namespace runnel::data
