#pragma once

// A tensor as a serialized `TensorProto`, for code that needs no protobuf header.

#include <string>
#include <string_view>

#include "runnel/tensor/tensor.h"

namespace runnel {

/// Throws `Unimplemented` for a resource or variant that holds something.
std::string serialize_tensor(const Tensor& tensor);
/// Throws `InvalidArgument` if the message is damaged.
Tensor parse_tensor(std::string_view bytes);

}  // namespace runnel
