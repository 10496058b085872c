#pragma once

#include <cstdint>
#include <span>

namespace runnel {

/// The product of each of some planes with each of some others, summed over the same lines of all.
template <class T>
struct PlaneProducts {
  const T* left;
  std::span<const int64_t> left_starts;
  const T* right;
  int64_t right_count;
  int64_t right_stride;
  std::span<const int64_t> lines;
  int64_t line_length;
  /// Added to. It has a row for each left plane.
  T* sums;
  int64_t sums_stride;
};

template <class T>
using PlaneProductsKernel = void (*)(const PlaneProducts<T>& products);

/// For the instruction set that is in force. `T` is float or double.
template <class T>
PlaneProductsKernel<T> plane_products_kernel();

}  // namespace runnel
