#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "runnel/graph/literal.h"

namespace runnel {

/// The values of one feature. A feature may also have no list at all.
using FeatureValues = std::variant<std::monostate, std::vector<std::string>, std::vector<float>, std::vector<int64_t>>;

/// A `tf.Example` or, if it has sequences, a `tf.SequenceExample`.
///
///     writer.write(Example{{"label", 3}, {"tags", {"red", "round"}}, {"image", pixels}}.serialize());
///
/// Values are a number, a string, a tensor or a list of those, and are flattened. Integers and booleans are stored as
/// int64. If any is a floating-point number, all are stored as float32.
class Example {
 public:
  /// A feature, as it is written in braces.
  struct Entry {
    std::string_view name;
    Literal values;
  };

  Example() = default;
  Example(std::initializer_list<Entry> entries);
  /// Reads either kind of message. Throws `InvalidArgument` if it is damaged.
  static Example parse(std::string_view bytes);

  /// Adds or replaces a feature. Throws `InvalidArgument` for a mix of strings and numbers.
  Example& set(std::string_view name, const Literal& values);
  /// Adds a step to the end of a sequence, which `SequenceExample` calls a feature list.
  Example& add_step(std::string_view name, const Literal& values);

  /// The features, or a `SequenceExample`'s context.
  const std::map<std::string, FeatureValues>& features() const { return features_; }
  /// The steps of each sequence.
  const std::map<std::string, std::vector<FeatureValues>>& sequences() const { return sequences_; }

  /// The binary message, with its features in order of name.
  std::string serialize() const;

  friend bool operator==(const Example&, const Example&) = default;

 private:
  std::map<std::string, FeatureValues> features_;
  std::map<std::string, std::vector<FeatureValues>> sequences_;
};

}  // namespace runnel
