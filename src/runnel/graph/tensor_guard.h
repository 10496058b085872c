#pragma once

#include "runnel/graph/value_info.h"

namespace runnel {

/// What work that was prepared ahead assumes about one tensor.
class TensorGuard {
 public:
  /// Assumes the type and shape of `tensor`, or that it is invalid.
  explicit TensorGuard(const Tensor& tensor) : dtype_(tensor.dtype()), shape_(tensor.shape()) {}

  /// Whether the elements are few and fixed enough to be assumed as well.
  static bool can_pin(const Tensor& tensor) {
    constexpr int64_t max_elements = 2 * int64_t{max_rank};  // The paddings of a tensor of the highest rank.
    return tensor.size() <= max_elements && (is_plain(tensor.dtype()) || tensor.dtype() == DType::string);
  }
  void pin(const Tensor& tensor) { value_ = tensor.copy(); }
  /// Invalid unless the elements are assumed.
  DType pinned_type() const { return value_.dtype(); }

  bool matches(const Tensor& tensor) const {
    if (tensor.dtype() != dtype_) return false;
    return value_.valid() ? identical(tensor, value_) : !tensor.valid() || tensor.shape() == shape_;
  }

 private:
  DType dtype_;
  Shape shape_;
  Tensor value_;
};

}  // namespace runnel
