#pragma once

#include <string>

#include "runnel/tensor/tensor.h"

namespace runnel {

/// A tensor held by a variant, as each part of a serialized sparse tensor is. It is not borrowed.
struct BoxedTensor final : Object {
  explicit BoxedTensor(Tensor tensor) : tensor(std::move(tensor)) {}
  std::string kind() const override { return "tensor"; }

  Tensor tensor;
};

}  // namespace runnel
