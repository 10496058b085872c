#pragma once

#include <cstdint>

#include "runnel/tensor/shape.h"

namespace runnel {

/// Turns the number of an element into its index along each axis of a shape.
class Unravel {
 public:
  /// The shape must have an axis, and must not be empty.
  explicit Unravel(const Shape& shape) {
    for (int axis = 1; axis < shape.rank(); ++axis) {
      const auto size = static_cast<uint64_t>(shape[axis]);
      inner_axes_.push_back({size, UINT64_MAX / size + 1, size > 1 && size <= UINT32_MAX ? UINT32_MAX : 0});
    }
  }

  /// Writes the index, and gives its end. What is too much for the shape goes to the first axis.
  int64_t* operator()(uint64_t number, int64_t* index) const {
    const Axis* const axes = inner_axes_.data();
    for (size_t i = inner_axes_.size(); i > 0; --i) {
      const auto [size, inverse, fast_below] = axes[i - 1];
      const uint64_t rest =
          number < fast_below ? static_cast<uint64_t>(__uint128_t{number} * inverse >> 64) : number / size;
      index[i] = static_cast<int64_t>(number - rest * size);
      number = rest;
    }
    index[0] = static_cast<int64_t>(number);
    return index + inner_axes_.size() + 1;
  }

 private:
  /// Where both sides fit 32 bits, a product with the rounded-up inverse is exact, and much faster than a division.
  struct Axis {
    uint64_t size;
    uint64_t inverse;
    uint64_t fast_below;
  };

  SmallVector<Axis, 4> inner_axes_;
};

}  // namespace runnel
