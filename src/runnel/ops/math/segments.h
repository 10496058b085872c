#pragma once

// What the ops on segments have in common.

#include <cstdint>
#include <type_traits>

#include "runnel/graph/shape_context.h"

namespace runnel {

/// For the inputs data, segment_ids and num_segments.
void unsorted_segment_rule(ShapeContext& c);

/// One more than the last of `ids`, which are those of `input`. Throws unless they are sorted and not negative.
int64_t count_sorted_segments(const Dims& ids, const Tensor& input);

template <class T>
T wrapping_sum(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
  } else {
    return static_cast<T>(a + b);
  }
}

template <class T>
void add_row(const T* __restrict row, T* __restrict sum, int64_t width) {
  constexpr int64_t block = 8;  // The compiler vectorizes only loops whose length it knows.
  int64_t at = 0;
  for (; at + block <= width; at += block) {
    for (int64_t i = 0; i < block; ++i) sum[at + i] = wrapping_sum(sum[at + i], row[at + i]);
  }
  for (; at < width; ++at) sum[at] = wrapping_sum(sum[at], row[at]);
}

}  // namespace runnel
