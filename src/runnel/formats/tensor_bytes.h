#pragma once

// A tensor as a serialized `TensorProto`, for code that needs no protobuf header.

#include <string>
#include <string_view>

#include "runnel/tensor/tensor.h"

namespace runnel {

/// Throws `Unimplemented` for a resource that holds something, or a variant that `encode_variant` refuses.
std::string serialize_tensor(const Tensor& tensor);
/// The same, but strings too go in `tensor_content`: all their lengths, and then all their bytes.
std::string serialize_tensor_as_content(const Tensor& tensor);
/// Throws `InvalidArgument` if the message is damaged.
Tensor parse_tensor(std::string_view bytes);

/// The same for a `VariantTensorDataProto`.
std::string serialize_variant(const Variant& variant);
Variant parse_variant(std::string_view bytes);

}  // namespace runnel
