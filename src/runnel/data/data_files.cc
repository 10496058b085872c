#include "runnel/data/data_files.h"

#include <unicode/utf8.h>

#include <algorithm>
#include <cmath>

#include "runnel/base/error.h"
#include "runnel/base/file.h"
#include "runnel/base/text.h"
#include "runnel/formats/line_ends.h"

namespace runnel::data {
namespace {

/// The next line, without its "\n", "\r\n" or "\r". It is valid until the stream is used again.
std::string_view take_line(ByteStream& stream) {
  size_t end = 0;
  do {
    end = find_stop(stream.buffered(), end, '\n', '\n');
  } while (end + 1 >= stream.buffered().size() && stream.fill());
  const std::string_view text = stream.buffered();
  stream.consume(text.substr(end).starts_with("\r\n") ? end + 2 : std::min(end + 1, text.size()));
  return text.substr(0, end);
}

/// Text that was pasted from a page has them between words.
void blank_out_no_break_spaces(std::string& text) {
  constexpr std::string_view no_break_space = "\xC2\xA0";
  for (size_t at = text.find(no_break_space); at != text.npos; at = text.find(no_break_space, at)) {
    text[at] = text[at + 1] = ' ';
  }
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

void start_text(ByteStream& stream) {
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  const std::string_view start = stream.peek(byte_order_mark.size());
  if (start.find('\0') != std::string_view::npos) {
    throw DataLoss("'{}' is not UTF-8 text. Unpack it if it is compressed, or else save it as UTF-8",
                   stream.file().path());
  }
  if (start.starts_with(byte_order_mark)) stream.consume(byte_order_mark.size());
}

void check_utf8(std::string_view text) {
  for (size_t at = 0; at < text.size();) {
    UChar32 character = 0;
    U8_NEXT(text, at, text.size(), character);
    if (character <= 0) throw DataLoss("its text is not UTF-8. Save the file as UTF-8");
  }
}

void split_words(std::string_view line, std::vector<std::string_view>& words) {
  words.clear();
  for (size_t start = 0; start < line.size(); ++start) {
    const size_t end = find_stop(line, start, ' ', '\t');
    if (end > start) words.push_back(line.substr(start, end - start));
    start = end;
  }
}

void for_each_line_of_words(const std::string& path, FunctionRef<void(std::span<const std::string_view>)> visit) {
  ByteStream stream(path, Compression::none);
  start_text(stream);
  std::vector<std::string_view> words;
  std::string text;
  for (int64_t line = 1; !stream.peek(1).empty(); ++line) {
    try {
      text = take_line(stream);
      check_utf8(text);
      blank_out_no_break_spaces(text);
      split_words(text, words);
      if (!words.empty()) visit(words);
    } catch (const Error&) {
      rethrow_with_context(fmt::format("'{}', line {}", path, line));
    }
  }
}

std::optional<double> parse_double(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  double value = 0;
  const auto [end, problem] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (problem != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

std::optional<float> parse_float(std::string_view text) {
  const std::optional<double> value = parse_double(text);
  if (!value || std::isinf(static_cast<float>(*value)) != std::isinf(*value)) return std::nullopt;
  return static_cast<float>(*value);
}

}  // namespace runnel::data
