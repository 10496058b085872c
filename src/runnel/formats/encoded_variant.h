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

  std::string kind() const override { return type_name; }

  /// Empty for a variant that holds nothing.
  std::string type_name;
  std::string metadata;
  std::vector<Tensor> tensors;
};

// These two are defined in ops/data/variant_coding.cc, where all the classes that variants hold can be seen. They use
// TensorFlow's type names and layouts, and throw `Unimplemented` for a class that has none here.

EncodedVariant encode_variant(const Variant& variant);
/// Throws `InvalidArgument` if the parts do not make a value of that type.
Variant decode_variant(EncodedVariant encoded);

}  // namespace runnel
