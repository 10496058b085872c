// The epilogue, for every kernel that stores sums. Highway includes this once for each instruction set.

#if defined(RUNNEL_COMPUTE_PRODUCT_STORE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RUNNEL_COMPUTE_PRODUCT_STORE_INL_H
#undef RUNNEL_COMPUTE_PRODUCT_STORE_INL_H
#else
#define RUNNEL_COMPUTE_PRODUCT_STORE_INL_H
#endif

#include <hwy/highway.h>

#include <type_traits>

#include "runnel/compute/map/lanes-inl.h"
#include "runnel/compute/product/kernels.h"

// An array of vectors stays in registers only if every loop over it is unrolled and every function inlined.
#define RUNNEL_UNROLL _Pragma("GCC unroll 16")

HWY_BEFORE_NAMESPACE();
namespace runnel::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using map::HWY_NAMESPACE::AllLanes;
using map::HWY_NAMESPACE::for_each_vector;
using map::HWY_NAMESPACE::lanes_of;

/// Finishes and stores a tile of sums that starts at `column` of the rows at `offsets`.
template <class T, class Access, class Vector, int Rows, int Vectors>
HWY_INLINE void store_sums(Vector (&sums)[Rows][Vectors], const Target<T>& target, const int64_t (&offsets)[Rows],
                           int64_t column, Access access) {
  using Tag = hn::ScalableTag<T>;
  const auto each = [&](const auto& body) RUNNEL_VECTOR_LAMBDA {
    RUNNEL_UNROLL
    for (int row = 0; row < Rows; ++row) {
      RUNNEL_UNROLL
      for (int i = 0; i < Vectors; ++i) body(sums[row][i], offsets[row], column + i * lanes_of<Tag>);
    }
  };
  const auto add = [&](const T* array) RUNNEL_VECTOR_LAMBDA {
    each([&](Vector& sum, int64_t row, int64_t at)
             RUNNEL_VECTOR_LAMBDA { sum += access.load(Tag(), array + row + at); });
  };
  T* const data = target.data;
  if (target.accumulate) add(data);
  if constexpr (std::is_same_v<T, float>) {
    const Vector zero = hn::Zero(Tag());
    if (const T* scale = target.scale) {
      each([&](Vector& sum, int64_t, int64_t at) RUNNEL_VECTOR_LAMBDA { sum *= access.load(Tag(), scale + at); });
    }
    if (const T* bias = target.bias) {
      each([&](Vector& sum, int64_t, int64_t at) RUNNEL_VECTOR_LAMBDA { sum += access.load(Tag(), bias + at); });
    }
    if (target.residual) add(target.residual);
    // These compare and select, since `Max` and `Min` may drop a NaN.
    if (target.activation != Epilogue::Activation::none) {
      each([&](Vector& sum, int64_t, int64_t) RUNNEL_VECTOR_LAMBDA { sum = hn::IfThenZeroElse(sum < zero, sum); });
    }
    if (target.activation == Epilogue::Activation::relu6) {
      const Vector six = hn::Set(Tag(), 6);
      each([&](Vector& sum, int64_t, int64_t) RUNNEL_VECTOR_LAMBDA { sum = hn::IfThenElse(sum > six, six, sum); });
    }
    if (const T* gate = target.gate) {
      each([&](Vector& sum, int64_t row, int64_t at)
               RUNNEL_VECTOR_LAMBDA { sum = hn::IfThenElseZero(access.load(Tag(), gate + row + at) > zero, sum); });
    }
  }
  each([&](Vector& sum, int64_t row, int64_t at) RUNNEL_VECTOR_LAMBDA { access.store(sum, Tag(), data + row + at); });
}

}  // namespace runnel::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
