#pragma once

// For ops that work out where each element or row goes, one at a time.

#include <cstdint>
#include <cstring>

#include "runnel/tensor/tensor.h"

namespace runnel {

/// `memcpy` without the call, which for a row of a few words costs more than the copy. Pieces may overlap each other.
[[gnu::always_inline]] inline void copy_row_bytes(const std::byte* from, std::byte* to, size_t bytes) {
  const auto copy_ends = [&](size_t piece) {
    std::memcpy(to, from, piece);
    std::memcpy(to + bytes - piece, from + bytes - piece, piece);
  };
  if (bytes > 64) {
    std::memcpy(to, from, bytes);
  } else if (bytes > 32) {
    copy_ends(32);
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

  /// For rows that are far apart, where the hardware cannot guess the next one.
  void prefetch(int64_t from_row) const { __builtin_prefetch(from_ + from_row * row_bytes_); }

  [[gnu::always_inline]] void operator()(int64_t from_row, int64_t to_row) const { several(from_row, to_row, 1); }

  [[gnu::always_inline]] void several(int64_t from_row, int64_t to_row, int64_t count) const {
    const std::byte* from = from_ + from_row * row_bytes_;
    std::byte* to = to_ + to_row * row_bytes_;
    if (is_plain(dtype_)) {
      copy_row_bytes(from, to, count * row_bytes_);
    } else {
      copy_elements(dtype_, from, to, count * width_);
    }
  }

 private:
  const std::byte* from_;
  std::byte* to_;
  DType dtype_;
  int64_t width_;
  size_t row_bytes_;
};

/// The same for rows of one word, which are a single move each.
template <size_t Bytes>
struct WordCopier {
  const std::byte* from;
  std::byte* to;

  void operator()(int64_t from_row, int64_t to_row) const {
    std::memcpy(to + to_row * Bytes, from + from_row * Bytes, Bytes);
  }
};

/// Calls `loop` with the fastest copier for these rows. A copy of bytes could change anything that the loop reaches
/// through a pointer, so the loop should capture by value.
template <class Loop>
void with_row_copier(const Tensor& from, Tensor& to, int64_t width, Loop loop) {
  const size_t bytes = is_plain(to.dtype()) ? width * size_of(to.dtype()) : 0;
  if (bytes == 1) return loop(WordCopier<1>{from.bytes().data(), to.bytes().data()});
  if (bytes == 2) return loop(WordCopier<2>{from.bytes().data(), to.bytes().data()});
  if (bytes == 4) return loop(WordCopier<4>{from.bytes().data(), to.bytes().data()});
  if (bytes == 8) return loop(WordCopier<8>{from.bytes().data(), to.bytes().data()});
  loop(RowCopier(from, to, width));
}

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
