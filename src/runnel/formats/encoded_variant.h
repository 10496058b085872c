#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runnel/tensor/tensor.h"

namespace runnel {

/// A variant in the form in which files hold one. An iterator's state and a compressed element have no other.
struct EncodedVariant final : Object {
  static constexpr std::string_view iterator_type = "runnel::Iterator";
  static constexpr std::string_view compressed_type = "tensorflow.data.CompressedElement";

  /// Whether any op takes one of this type.
  static bool is_usable(std::string_view type) { return type == iterator_type || type == compressed_type; }

  std::string kind() const override { return type_name; }

  std::string type_name;
  std::string metadata;
  std::vector<Tensor> tensors;
};

}  // namespace runnel
