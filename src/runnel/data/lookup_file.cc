#include "runnel/data/lookup_file.h"

#include "runnel/graph/call.h"
#include "runnel/graph/scope.h"

namespace runnel::data {
namespace {

/// The lines that are being read, and their numbers in the file for messages.
class Lines {
 public:
  explicit Lines(AnyOperand path) : path_(std::move(path)) {
    AnyOperand text = op("ReadFile", {path_});
    // The pattern takes only UTF-8, and no zero bytes, of which UTF-16 is full.
    text = checked(text, matches(text, R"([^\x00]*)"), "is not UTF-8 text. Save it as UTF-8.");
    text = replaced(replaced(text, R"(\r\n?)", "\n"), R"(\A\x{FEFF}|\n+\z)", "");
    text = checked(text, op("NotEqual", {text, ""}), "has no lines");
    text_ = apply_op("StringSplitV2", {op("Reshape", {text, {1}}), constant("\n")}).outputs[1];
    numbers_ = op("AddV2", {positions(), int64_t{1}});
  }

  void drop_or_refuse_blank(const TextFileFormat& format) {
    const bool is_numbered = format.key == line_number || format.value == line_number;
    const bool has_columns = format.key >= 0 || format.value >= 0;
    if (format.blanks == Blanks::keep && is_numbered) return limit(format.vocabulary_size);
    const std::string blank = fmt::format(R"([\s{}]*)", has_columns ? escaped(format.delimiter) : "");
    const auto has_text = [&] { return op("LogicalNot", {matches(text_, blank)}); };
    if (!is_numbered || format.blanks == Blanks::drop) {
      const AnyOperand kept = places_of(has_text());
      text_ = checked(gather(text_, kept), op("Greater", {op("Size", {kept}), 0}), "has no lines");
      numbers_ = gather(numbers_, kept);
      return limit(format.vocabulary_size);
    }
    limit(format.vocabulary_size);
    require(has_text(),
            "has blank lines. Set blanks to Blanks::drop to skip them, or Blanks::keep to number them. See line");
  }

  AnyOperand field(int column, DType dtype, const TextFileFormat& format) {
    if (column < whole_line)
      throw InvalidArgument("a column must be whole_line, line_number or from 0 up, not {}", column);
    if (column == line_number) {
      if (!integers.contains(dtype)) throw InvalidArgument("line numbers are integers, not {}", dtype);
      return op("Cast", {positions()}, {{"DstT", dtype}});
    }
    const AnyOperand text = column == whole_line ? text_ : column_text(column, format.delimiter);
    if (dtype != DType::string) return numbers_in(text, dtype);
    if (format.blanks == Blanks::keep) return text;
    const AnyOperand trimmed = op("StringStrip", {text});
    // Some tokens of a vocabulary may be in quotes. If all are, a spreadsheet put them there.
    text_ = checked(text_, op("LogicalNot", {op("All", {matches(trimmed, R"(".+")"), 0})}),
                    "has quotes around every field. Save it without them, or set blanks to Blanks::keep to keep them.");
    if (format.blanks == Blanks::drop) return after_checks(trimmed);
    require(op("Equal", {text, trimmed}),
            "has spaces around a field. Set blanks to Blanks::drop to trim them, or to Blanks::keep. See line");
    return after_checks(text);
  }

 private:
  static std::string escaped(char delimiter) { return fmt::format(R"(\x{:02x})", static_cast<uint8_t>(delimiter)); }

  AnyOperand constant(const Literal& value) const {
    return runnel::detail::to_operand(value, DType::invalid, &path_.environment());
  }
  AnyOperand op(std::string_view name, std::initializer_list<Literal> inputs, Attrs attrs = {}) const {
    std::vector<AnyOperand> operands;
    for (const Literal& input : inputs) operands.push_back(constant(input));
    return apply_op(name, operands, std::move(attrs)).outputs[0];
  }
  AnyOperand matches(const AnyOperand& text, std::string pattern) const {
    return op("StaticRegexFullMatch", {text}, {{"pattern", std::move(pattern)}});
  }
  AnyOperand replaced(const AnyOperand& text, std::string pattern, const char* rewrite) const {
    return op("StaticRegexReplace", {text}, {{"pattern", std::move(pattern)}, {"rewrite", rewrite}});
  }
  AnyOperand gather(const AnyOperand& values, const AnyOperand& places) const {
    return op("GatherV2", {values, places, 0});
  }
  AnyOperand places_of(const AnyOperand& flags) const { return op("Reshape", {op("Where", {flags}), {-1}}); }
  AnyOperand count() const { return op("Size", {text_}, {{"out_type", DType::int64}}); }
  AnyOperand positions() const { return op("Range", {int64_t{0}, count(), int64_t{1}}); }

  /// `value`, unless the condition fails.
  AnyOperand checked(const AnyOperand& value, const AnyOperand& condition, std::string_view problem,
                     const std::vector<AnyOperand>& evidence = {}) const {
    std::vector<AnyOperand> inputs{condition, path_, constant(problem)};
    inputs.insert(inputs.end(), evidence.begin(), evidence.end());
    const ControlDependencies after(path_.scope(), {apply_op("Assert", inputs).operation});
    return op("Identity", {value});
  }

  /// Fails with the first lines whose flags are false.
  void require(const AnyOperand& flags, std::string_view problem) {
    const AnyOperand bad = places_of(op("LogicalNot", {flags}));
    text_ = checked(text_, op("All", {flags, 0}), problem, {gather(numbers_, bad), gather(text_, bad)});
  }

  AnyOperand after_checks(const AnyOperand& value) const {
    const ControlDependencies after(path_.scope(), {text_});
    return op("Identity", {value});
  }

  /// `StringToNumber` would name neither the file nor the line of what it cannot read.
  AnyOperand numbers_in(const AnyOperand& text, DType dtype) {
    const bool is_whole = integers.contains(dtype);
    const char* digits = is_whole ? R"(\d+)" : R"((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity|nan|0x.+)";
    require(matches(text, fmt::format(R"((?i)\s*[-+]?({})\s*)", digits)),
            fmt::format("has a field that is not a number such as {}. Remove any header or quotes. See line",
                        is_whole ? "-1234" : "-1234.5"));
    return op("StringToNumber", {after_checks(text)}, {{"out_type", dtype}});
  }

  void limit(int64_t size) {
    if (size == unknown) return;
    if (size <= 0) throw InvalidArgument("vocabulary_size must be positive, not {}", size);
    const std::string problem = fmt::format("should have the vocabulary_size of {} lines, but has", size);
    text_ =
        op("Slice", {checked(text_, op("GreaterEqual", {count(), size}), problem, {count()}), {int64_t{0}}, {size}});
    numbers_ = op("Slice", {after_checks(numbers_), {int64_t{0}}, {size}});
  }

  AnyOperand column_text(int column, char delimiter) {
    const std::string pattern = fmt::format(R"(\A(?:[^{0}]*{0}){{{1}}}([^{0}]*).*)", escaped(delimiter), column);
    require(matches(text_, pattern),
            fmt::format("lacks column {}, counting from 0, with the delimiter {:?}. See line", column, delimiter));
    return replaced(text_, pattern, R"(\1)");
  }

  AnyOperand path_;
  AnyOperand text_;
  AnyOperand numbers_;
};

}  // namespace

std::pair<AnyOperand, AnyOperand> read_entries(const AnyOperand& path, const TextFileFormat& format, DType key_dtype,
                                               DType value_dtype) {
  Lines lines(path);
  lines.drop_or_refuse_blank(format);
  return {lines.field(format.key, key_dtype, format), lines.field(format.value, value_dtype, format)};
}

}  // namespace runnel::data
