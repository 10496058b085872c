#pragma once

// For ops that work out where each element or row goes, one at a time.

#include <cstdint>
#include <cstring>

#include "runnel/tensor/tensor.h"

namespace runnel {

/// `memcpy` without the call, which for a row of a few words costs more than the copy. Pieces may overlap each other.
inline void copy_row_bytes(const std::byte* from, std::byte* to, size_t bytes) {
  const auto copy_ends = [&](size_t piece) {
    std::memcpy(to, from, piece);
    std::memcpy(to + bytes - piece, from + bytes - piece, piece);
  };
  if (bytes > 32) {
    std::memcpy(to, from, bytes);
  } else if (bytes >= 16) {
    copy_ends(16);
  } else if (bytes >= 8) {
    copy_ends(8);
  } else if (bytes >= 4) {
    copy_ends(4);
  } else if (bytes >= 2) {
    copy_ends(2);
  } else if (bytes == 1) {
    *to = *from;
  }
}

/// Copies rows of `width` elements, one at a time, between two tensors of one type, which must outlive it.
class RowCopier {
 public:
  RowCopier(const Tensor& from, Tensor& to, int64_t width)
      : from_(from.bytes().data()),
        to_(to.bytes().data()),
        dtype_(to.dtype()),
        width_(width),
        row_bytes_(width * size_of(dtype_)) {}

  void operator()(int64_t from_row, int64_t to_row) const {
    const std::byte* from = from_ + from_row * row_bytes_;
    std::byte* to = to_ + to_row * row_bytes_;
    if (is_plain(dtype_)) {
      copy_row_bytes(from, to, row_bytes_);
    } else {
      copy_elements(dtype_, from, to, width_);
    }
  }

 private:
  const std::byte* from_;
  std::byte* to_;
  DType dtype_;
  int64_t width_;
  size_t row_bytes_;
};

/// The element of a tensor of shape `source` that is broadcast to element `at` of one of shape `target`.
inline int64_t broadcast_source(const Shape& source, const Shape& target, int64_t at) {
  int64_t offset = 0;
  int64_t stride = 1;
  for (int axis = -1; axis >= -source.rank(); --axis) {
    offset += at % source[axis] * stride;
    stride *= source[axis];
    at /= target[axis];
  }
  return offset;
}

}  // namespace runnel
