#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runnel/formats/meta_graph.h"
#include "runnel/tensor/tensor.h"

namespace runnel::cli {

/// The same numbers as another type. Floats may be rounded to narrower floats. Any other change of a value, such as
/// losing a fraction or overflowing, throws `InvalidArgument`.
Tensor convert_numbers(const Tensor& tensor, DType dtype);

/// "true" or "false", as JSON, Python and spreadsheets spell them.
std::optional<bool> parse_bool(std::string_view text);

/// Collects the values that a text file has for an input, in the input's own type. Any number may be rounded to a
/// float. Each method throws if the type cannot hold its value.
class TensorBuilder {
 public:
  explicit TensorBuilder(const ModelTensor& input);

  /// A number that has not been rounded. A `long double` holds every integer of 64 bits.
  void add_exact(long double value);
  void add_rounded(double value);
  /// A string, or else the number or truth value that it spells.
  void add_text(std::string_view text);

  /// Gives away the values, which must fill `shape`.
  Tensor finish(const Shape& shape);

 private:
  DType dtype_;
  size_t element_bytes_ = 0;
  void (*store_)(long double, std::byte*) = nullptr;
  std::vector<std::byte> bytes_;
  size_t used_bytes_ = 0;
  std::vector<std::string> strings_;
};

}  // namespace runnel::cli
