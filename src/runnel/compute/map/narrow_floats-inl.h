// Vectors of 16-bit floats, to and from float32. Include this after <hwy/foreach_target.h>.

#if defined(RUNNEL_COMPUTE_MAP_NARROW_FLOATS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RUNNEL_COMPUTE_MAP_NARROW_FLOATS_INL_H
#undef RUNNEL_COMPUTE_MAP_NARROW_FLOATS_INL_H
#else
#define RUNNEL_COMPUTE_MAP_NARROW_FLOATS_INL_H
#endif

#include "runnel/compute/map/lanes-inl.h"
#include "runnel/tensor/dtype.h"

// Highway's emulated conversions saturate, and mishandle the infinities of float16.
#undef RUNNEL_CONVERTS_NARROW_FLOATS
#define RUNNEL_CONVERTS_NARROW_FLOATS (HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON)

HWY_BEFORE_NAMESPACE();
namespace runnel::map::HWY_NAMESPACE {

/// Agrees with `scalar_cast`. `d` has the lanes of the result.
template <class From, class To, class D, class V>
HWY_INLINE hn::Vec<D> convert(D d, V x) {
  const hn::Rebind<uint32_t, D> du;
  const hn::Rebind<hwy::float16_t, D> dh;
  if constexpr (std::is_same_v<From, Half>) {
    return hn::PromoteTo(d, hn::BitCast(dh, x));
  } else if constexpr (std::is_same_v<To, Half>) {
    return hn::BitCast(d, hn::DemoteTo(dh, x));
  } else if constexpr (std::is_same_v<From, BFloat16>) {
    return hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(du, x)));
  } else {
    const auto bits = hn::BitCast(du, x);
    const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(du, 1));
    const auto rounded = hn::Add(hn::Add(bits, odd), hn::Set(du, 0x7fff));
    const auto quiet = hn::Or(bits, hn::Set(du, 0x400000));
    return hn::TruncateTo(d, hn::ShiftRight<16>(hn::IfThenElse(hn::RebindMask(du, hn::IsNaN(x)), quiet, rounded)));
  }
}

}  // namespace runnel::map::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
