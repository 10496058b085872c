#pragma once

#include <iosfwd>
#include <string>
#include <vector>

#include "runnel/learn/layer.h"

namespace runnel::learn {

/// A model's named layers, in the order in which they run.
struct Description {
  /// One call of a layer.
  struct Row {
    std::string name;
    std::vector<TensorSpec> outputs;
    /// The elements of the variables that this call made. A second call makes none.
    int64_t parameters = 0;
  };

  std::vector<Row> rows;
  /// The elements of all variables of each kind.
  int64_t trainable = 0;
  int64_t not_trainable = 0;
};

/// Follows `layer` through a graph of its own, so nothing is computed: `describe(net, {DType::float32, {-1, 784}})`.
Description describe(const Layer& layer, const TensorSpec& input);
/// The same for a layer with several inputs.
Description describe(const Layer& layer, const std::vector<TensorSpec>& inputs);

/// A table with totals, whose lines all end in a newline.
std::string to_string(const Description& description);
std::ostream& operator<<(std::ostream& stream, const Description& description);

}  // namespace runnel::learn

template <>
struct fmt::formatter<runnel::learn::Description> : runnel::ToStringFormatter {};
