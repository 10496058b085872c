#pragma once

#include <vector>

#include "runnel/tensor/tensor.h"

namespace runnel {

/// A type and a shape, which may be partial.
struct TensorSpec {
  DType dtype = DType::invalid;
  Shape shape = Shape::unknown_rank();

  friend bool operator==(const TensorSpec&, const TensorSpec&) = default;
};

/// What is known about a tensor before it is computed.
struct ValueInfo {
  DType dtype = DType::invalid;
  /// It names a variable. The type and shape are those of the variable's contents.
  bool is_ref = false;
  Shape shape = Shape::unknown_rank();
  /// Valid if the elements are known.
  Tensor value;
  /// `value` holds integers, and each -1 among them is unknown.
  bool value_is_partial = false;
  /// What a resource or variant holds: a variable's value, a list's elements, a queue's components.
  std::vector<TensorSpec> contents;
};

}  // namespace runnel
