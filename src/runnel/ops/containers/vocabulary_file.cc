#include "runnel/ops/containers/vocabulary_file.h"

#include <span>
#include <vector>

#include "runnel/base/file.h"
#include "runnel/base/text.h"
#include "runnel/ops/strings/numbers.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {
namespace {

std::string_view field_of(std::string_view line, int64_t column, char delimiter) {
  if (column == VocabularyFormat::whole_line) return line;
  for (int64_t skipped = 0; skipped < column; ++skipped) {
    const size_t end = line.find(delimiter);
    if (end == std::string_view::npos) throw InvalidArgument("it has no column {}, counting from 0", column);
    line.remove_prefix(end + 1);
  }
  return line.substr(0, line.find(delimiter));
}

template <class T>
T parse_field(std::string_view field, int64_t offset) {
  if constexpr (std::is_same_v<T, std::string>) {
    return std::string(field);
  } else {
    const T value = parse_number<T>(field);
    // TensorFlow adds the offset to this one type of column too.
    if constexpr (std::is_same_v<T, int32_t>) return static_cast<T>(static_cast<uint64_t>(offset) + value);
    return value;
  }
}

Tensor read_column(std::span<const std::string_view> lines, int64_t column, DType dtype,
                   const VocabularyFormat& format) {
  using Readable = Types<std::string, int64_t, int32_t, float, double>;
  const DTypeSet possible = column == VocabularyFormat::line_number  ? DType::int64
                            : column == VocabularyFormat::whole_line ? Indices::dtypes | DType::string
                                                                     : Readable::dtypes;
  if (!possible.contains(dtype)) throw InvalidArgument("index {} gives {}, not {}", column, possible, dtype);
  Tensor result(dtype, {std::ssize(lines)});
  if (column == VocabularyFormat::line_number) {
    auto number = static_cast<uint64_t>(format.offset);
    for (int64_t& value : result.values<int64_t>()) value = static_cast<int64_t>(number++);
    return result;
  }
  size_t line = 0;
  try {
    dispatch<Readable>(dtype, [&]<class T>() {
      for (T& value : result.values<T>()) {
        value = parse_field<T>(field_of(lines[line++], column, format.delimiter), format.offset);
      }
    });
  } catch (...) {
    rethrow_with_context(fmt::format("line {}", line));
  }
  return result;
}

std::vector<std::string_view> wanted_lines(std::string_view text, int64_t count) {
  std::vector<std::string_view> lines = split_text(text, '\n');
  if (lines.back().empty()) lines.pop_back();
  if (count > std::ssize(lines)) throw InvalidArgument("it has {} lines, but vocab_size is {}", lines.size(), count);
  if (count >= 0) lines.resize(count);
  if (lines.empty()) throw OutOfRange("there is no line to read");
  for (size_t i = 0; i < lines.size(); ++i) {
    if (lines[i].empty()) throw InvalidArgument("line {} is empty", i + 1);
  }
  return lines;
}

}  // namespace

std::pair<Tensor, Tensor> read_vocabulary(const std::string& path, const VocabularyFormat& format, DType key_dtype,
                                          DType value_dtype) {
  std::string text = read_file(path);
  std::erase(text, '\r');
  try {
    const std::vector<std::string_view> lines = wanted_lines(text, format.line_count);
    return {read_column(lines, format.key_column, key_dtype, format),
            read_column(lines, format.value_column, value_dtype, format)};
  } catch (...) {
    rethrow_with_context(fmt::format("vocabulary '{}'", path));
  }
}

}  // namespace runnel
