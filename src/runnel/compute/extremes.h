#pragma once

// Where in each line of a matrix the largest or the smallest element lies.

#include <cstdint>

#include "runnel/tensor/dtype.h"

namespace runnel {

/// `count` neighbouring lines of `length` elements. They are consecutive rows if `stride` is 1, and otherwise columns,
/// whose elements are that far apart.
struct Lines {
  const void* elements;
  int64_t count;
  int64_t length;
  int64_t stride;
};

/// The most columns that one call takes.
inline constexpr int64_t max_searched_columns = 512;

/// Writes one place for each line. `dtype` is float32, float64 or an integer of 32 or 64 bits, and a signed integer of
/// its width must hold the length of a column. As in TensorFlow the first of equals wins and a NaN never does, so a
/// line with nothing better than the worst finite value gives zero.
void find_extremes(DType dtype, bool largest, const Lines& lines, int64_t* places);

}  // namespace runnel
