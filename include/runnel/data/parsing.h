#pragma once

// Tensors from `tf.Example` messages and lines of CSV. See docs/files.md.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "runnel/functions/sparse_operand.h"

namespace runnel::data {

/// What a `tf.Example` can hold.
template <class T>
concept FeatureElement = std::is_same_v<T, float> || std::is_same_v<T, int64_t> || std::is_same_v<T, std::string>;

/// A feature that comes out dense.
template <FeatureElement T>
struct FixedLength {
  /// If its first size is unknown, the examples of a batch are padded to the longest.
  Shape shape = {};
  /// For an example that lacks the feature: all the elements, or one that fills them. Without it the feature is
  /// required. Padding is this one value, or else zero.
  std::vector<T> default_value = {};
  /// For a sequence: one that is missing has no steps.
  bool allow_missing = false;
};

/// A feature of any length, which comes out sparse.
template <FeatureElement T>
struct VariableLength {};

/// A feature of any length, which comes out as values and row splits.
template <FeatureElement T>
struct RaggedLength {};

/// A sparse tensor that is stored as several features of one length: a coordinate for each axis, and the values.
template <FeatureElement T>
struct SparseFeature {
  std::vector<std::string> index_keys;
  std::string value_key;
  Shape shape;
};

/// A feature's name, and how to parse it.
struct FeatureSpec {
  enum class Form : uint8_t { dense, sparse, ragged, coordinates };

  template <class T>
  FeatureSpec(std::string name, const FixedLength<T>& feature)
      : name(std::move(name)),
        form(Form::dense),
        dtype(dtype_of<T>),
        shape(feature.shape),
        default_value(Tensor::from<T>(feature.default_value, {std::ssize(feature.default_value)})),
        allow_missing(feature.allow_missing) {}
  template <class T>
  FeatureSpec(std::string name, VariableLength<T> /*feature*/)
      : name(std::move(name)), form(Form::sparse), dtype(dtype_of<T>) {}
  template <class T>
  FeatureSpec(std::string name, RaggedLength<T> /*feature*/)
      : name(std::move(name)), form(Form::ragged), dtype(dtype_of<T>) {}
  template <class T>
  FeatureSpec(std::string name, const SparseFeature<T>& feature)
      : name(std::move(name)),
        form(Form::coordinates),
        dtype(dtype_of<T>),
        shape(feature.shape),
        index_keys(feature.index_keys),
        value_key(feature.value_key) {}

  std::string name;
  Form form;
  DType dtype;
  Shape shape;
  Tensor default_value;
  bool allow_missing = false;
  std::vector<std::string> index_keys;
  std::string value_key;
};

/// Rows of any length. Row `i` runs from `row_splits[0][i]` up to `row_splits[0][i + 1]`, of the values or of the rows
/// of the next splits. One example's feature has no splits.
template <class T>
struct RaggedValues {
  Operand<T> values;
  std::vector<Operand<int64_t>> row_splits;
};

/// Parsed features by name. Each function throws `NotFound` for a name that was not asked for, and `InvalidArgument`
/// for a feature of another form or type.
class ParsedFeatures {
 public:
  /// The operands of one feature, in the order of the parsing op's outputs.
  struct Parts {
    FeatureSpec::Form form;
    std::vector<AnyOperand> operands;
  };

  explicit ParsedFeatures(std::map<std::string, Parts> features) : features_(std::move(features)) {}

  /// A `FixedLength` feature.
  template <class T = Any>
  Operand<T> dense(const std::string& name) const {
    return Operand<T>(find(name, FeatureSpec::Form::dense)[0]);
  }
  /// A `VariableLength` feature or a `SparseFeature`.
  template <class T = Any>
  SparseOperand<T> sparse(const std::string& name) const {
    const std::vector<AnyOperand>& parts = find(name, FeatureSpec::Form::sparse);
    return {parts[0].as<int64_t>(), Operand<T>(parts[1]), parts[2].as<int64_t>()};
  }
  /// A `RaggedLength` feature.
  template <class T = Any>
  RaggedValues<T> ragged(const std::string& name) const {
    const std::vector<AnyOperand>& parts = find(name, FeatureSpec::Form::ragged);
    return {Operand<T>(parts[0]), std::vector<Operand<int64_t>>(parts.begin() + 1, parts.end())};
  }
  /// How many steps each example has in a `FixedLength` sequence, before padding.
  Operand<int64_t> lengths(const std::string& name) const;

 private:
  const std::vector<AnyOperand>& find(const std::string& name, FeatureSpec::Form form) const;

  std::map<std::string, Parts> features_;
};

/// Parses a vector of serialized `Example`s. Each result has the batch as its first axis.
///
///     auto parsed = parse_example(records, {{"label", FixedLength<int64_t>{}}, {"tags",
///     VariableLength<std::string>{}}}); Operand<int64_t> labels = parsed.dense<int64_t>("label");
ParsedFeatures parse_example(const Operand<std::string>& serialized, const std::vector<FeatureSpec>& features);
/// The same for one `Example`, a scalar, with no batch axis. Parsing a batch at once is several times as fast.
ParsedFeatures parse_single_example(const Operand<std::string>& serialized, const std::vector<FeatureSpec>& features);

/// The two parts of `SequenceExample`s. A sequence has an axis of steps after that of the batch.
struct ParsedSequences {
  ParsedFeatures context;
  ParsedFeatures sequences;
};

/// Parses one serialized `SequenceExample`, or a vector of them. Sequences are padded with zeros or empty strings.
ParsedSequences parse_sequence_example(const Operand<std::string>& serialized, const std::vector<FeatureSpec>& context,
                                       const std::vector<FeatureSpec>& sequences);

/// How the fields of a line of CSV are written.
struct CsvSyntax {
  char delimiter = ',';
  bool uses_quotes = true;
  /// A field that is this counts as empty.
  std::string na_value = {};
  /// The columns to keep, in rising order. All are kept if it is empty.
  std::vector<int64_t> select_columns = {};
};

/// A tensor for each column, with the shape of `lines`. Each of `defaults` gives its column's type and the value of an
/// empty field, or has no element if the column is required.
std::vector<AnyOperand> decode_csv(const Operand<std::string>& lines, const std::vector<Tensor>& defaults,
                                   const CsvSyntax& syntax = {});

/// The same, with types that the compiler knows: float, double, int32_t, int64_t or std::string.
///
///     auto [name, age] = decode_csv<std::string, float>(lines, {std::nullopt, -1.0F}, {.delimiter = ';'});
template <Element First, Element... Rest>
std::tuple<Operand<First>, Operand<Rest>...> decode_csv(
    const Operand<std::string>& lines,
    const std::type_identity_t<std::tuple<std::optional<First>, std::optional<Rest>...>>& defaults = {},
    const CsvSyntax& syntax = {}) {
  const auto as_tensor = []<class T>(const std::optional<T>& value) { return value ? scalar(*value) : zeros<T>({0}); };
  const auto as_tensors = [&](const auto&... values) { return std::vector<Tensor>{as_tensor(values)...}; };
  const std::vector<AnyOperand> columns = decode_csv(lines, std::apply(as_tensors, defaults), syntax);
  auto next = columns.begin();
  return {Operand<First>(*next++), Operand<Rest>(*next++)...};
}

}  // namespace runnel::data
