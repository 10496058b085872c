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
#define RUNNEL_UNROLL _Pragma("GCC unroll 32")

HWY_BEFORE_NAMESPACE();
namespace runnel::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using map::HWY_NAMESPACE::AllLanes;
using map::HWY_NAMESPACE::FirstLanes;
using map::HWY_NAMESPACE::for_each_vector;
using map::HWY_NAMESPACE::lanes_of;

/// Loads a vector that has several uses. On x86 the compiler would otherwise load it again for each.
template <class D>
HWY_INLINE hn::Vec<D> load_once(D d, const hn::TFromD<D>* from) {
  hn::Vec<D> values = hn::LoadU(d, from);
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  asm("" : "+v"(values.raw));
#endif
  return values;
}

/// The larger of the two, and NaN if `value` is. Only x86's instruction does that, by taking its second operand.
template <class Vector>
HWY_INLINE Vector at_least(Vector limit, Vector value) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_SSE4
  return hn::Max(limit, value);
#else
  return hn::IfThenElse(value < limit, limit, value);
#endif
}

/// The smaller of the two, and NaN if `value` is.
template <class Vector>
HWY_INLINE Vector at_most(Vector limit, Vector value) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_SSE4
  return hn::Min(limit, value);
#else
  return hn::IfThenElse(value > limit, limit, value);
#endif
}

/// Finishes and stores a tile of sums that starts at `column` of the rows at `offsets`.
template <class T, class Access, class Vector, int Rows, int Vectors>
HWY_INLINE void store_sums(Vector (&sums)[Rows][Vectors], const Target<T>& target, const int64_t (&offsets)[Rows],
                           int64_t column, Access access) {
  using Tag = hn::ScalableTag<T>;
  // Calls `body(sum, element)` with the matching element of `array`, in which `row_step` is 0 if all rows are one.
  const auto each = [&](auto* array, int64_t row_step, const auto& body) RUNNEL_VECTOR_LAMBDA {
    RUNNEL_UNROLL
    for (int row = 0; row < Rows; ++row) {
      auto* start = array + (row_step * offsets[row] + column);
      RUNNEL_UNROLL
      for (int i = 0; i < Vectors; ++i) body(sums[row][i], start + i * lanes_of<Tag>);
    }
  };
  const auto add = [&](Vector& sum, const T* at) RUNNEL_VECTOR_LAMBDA { sum += access.load(Tag(), at); };
  T* const data = target.data;
  if (target.accumulate) each(data, 1, add);
  if constexpr (std::is_same_v<T, float>) {
    const Vector zero = hn::Zero(Tag());
    if (target.scale) {
      RUNNEL_UNROLL
      for (int i = 0; i < Vectors; ++i) {
        const int64_t at = column + i * lanes_of<Tag>;
        const Vector scale = access.load(Tag(), target.scale + at);
        // Adding -0 changes nothing, not even the sign of a zero.
        const Vector bias = target.bias ? access.load(Tag(), target.bias + at) : hn::Set(Tag(), -0.0F);
        RUNNEL_UNROLL
        for (int row = 0; row < Rows; ++row) sums[row][i] = hn::MulAdd(sums[row][i], scale, bias);
      }
    } else if (target.bias) {
      each(target.bias, 0, add);
    }
    if (target.residual) each(target.residual, 1, add);

    if (target.activation != Epilogue::Activation::none) {
      each(data, 0, [&](Vector& sum, T*) RUNNEL_VECTOR_LAMBDA { sum = at_least(zero, sum); });
    }
    if (target.activation == Epilogue::Activation::relu6) {
      const Vector six = hn::Set(Tag(), 6);
      each(data, 0, [&](Vector& sum, T*) RUNNEL_VECTOR_LAMBDA { sum = at_most(six, sum); });
    }
    if (target.gate) {
      each(target.gate, 1, [&](Vector& sum, const T* at) RUNNEL_VECTOR_LAMBDA {
        sum = hn::IfThenElseZero(access.load(Tag(), at) > zero, sum);
      });
    }
  }
  each(data, 1, [&](Vector& sum, T* at) RUNNEL_VECTOR_LAMBDA { access.store(sum, Tag(), at); });
}

}  // namespace runnel::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
