#include "runnel/compute/window/plane_products.h"

#include <algorithm>
#include <tuple>

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runnel/compute/window/plane_products.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include "runnel/compute/product/store-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace runnel::HWY_NAMESPACE {
namespace {

// Five planes by two are enough sums to hide the latency of two multiply-add units, and fit in 16 registers.
constexpr int64_t left_planes = 5;

/// A tile that reaches past the last left plane repeats it.
template <int Rights, class T>
void add_tile(const PlaneProducts<T>& p, int64_t first_left, int64_t first_right) {
  const hn::ScalableTag<T> tag;
  const int64_t lefts = std::min(left_planes, std::ssize(p.left_starts) - first_left);
  const T* left[left_planes];
  const T* const right = p.right + first_right * p.right_stride;
  hn::Vec<decltype(tag)> sums[left_planes][Rights];
  RUNNEL_UNROLL
  for (int64_t i = 0; i < left_planes; ++i) {
    left[i] = p.left + p.left_starts[first_left + std::min(i, lefts - 1)];
    RUNNEL_UNROLL
    for (int j = 0; j < Rights; ++j) sums[i][j] = hn::Zero(tag);
  }
  for (const int64_t line : p.lines) {
    for_each_vector(tag, p.line_length, [&](int64_t at, auto access) RUNNEL_VECTOR_LAMBDA {
      RUNNEL_UNROLL
      for (int i = 0; i < left_planes; ++i) {
        const auto values = access.load(tag, left[i] + line + at);
        RUNNEL_UNROLL
        for (int j = 0; j < Rights; ++j) {
          sums[i][j] = hn::MulAdd(values, access.load(tag, right + j * p.right_stride + line + at), sums[i][j]);
        }
      }
    });
  }
  RUNNEL_UNROLL
  for (int i = 0; i < left_planes; ++i) {
    RUNNEL_UNROLL
    for (int j = 0; j < Rights; ++j) {
      const T sum = hn::GetLane(hn::SumOfLanes(tag, sums[i][j]));
      if (i < lefts) p.sums[(first_left + i) * p.sums_stride + first_right + j] += sum;
    }
  }
}

template <class T>
void add_plane_products(const PlaneProducts<T>& products) {
  for (int64_t left = 0; left < std::ssize(products.left_starts); left += left_planes) {
    int64_t right = 0;
    for (; right + 2 <= products.right_count; right += 2) add_tile<2>(products, left, right);
    if (right < products.right_count) add_tile<1>(products, left, right);
  }
}

}  // namespace

std::tuple<PlaneProductsKernel<float>, PlaneProductsKernel<double>> plane_products_kernels() {
  return {add_plane_products<float>, add_plane_products<double>};
}

}  // namespace runnel::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel {

HWY_EXPORT(plane_products_kernels);

template <class T>
PlaneProductsKernel<T> plane_products_kernel() {
  return std::get<PlaneProductsKernel<T>>(HWY_DYNAMIC_DISPATCH(plane_products_kernels)());
}

template PlaneProductsKernel<float> plane_products_kernel();
template PlaneProductsKernel<double> plane_products_kernel();

}  // namespace runnel
#endif
