// Loops over vectors that touch nothing past the end of an array. Include this after <hwy/foreach_target.h>.

#if defined(RUNNEL_COMPUTE_MAP_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RUNNEL_COMPUTE_MAP_LANES_INL_H
#undef RUNNEL_COMPUTE_MAP_LANES_INL_H
#else
#define RUNNEL_COMPUTE_MAP_LANES_INL_H
#endif

#include <hwy/highway.h>

#include <cmath>
#include <cstdint>
#include <cstring>

#include "runnel/compute/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runnel::map::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
namespace vector_math = runnel::HWY_NAMESPACE::vector_math;

template <class D>
constexpr int64_t lanes_of = hn::MaxLanes(D());

template <class D>
HWY_INLINE hn::Vec<D> floor_lanes(D d, hn::Vec<D> x) {
  return lanes_of<D> == 1 ? hn::Set(d, std::floor(hn::GetLane(x))) : hn::Floor(x);
}

template <class D>
HWY_INLINE hn::Vec<D> round_lanes(D d, hn::Vec<D> x) {
  return lanes_of<D> == 1 ? hn::Set(d, std::nearbyint(hn::GetLane(x))) : hn::Round(x);
}

/// Moves whole vectors.
struct AllLanes {
  template <class D>
  HWY_INLINE auto load(D d, const hn::TFromD<D>* from) const {
    return hn::LoadU(d, from);
  }
  template <class D>
  HWY_INLINE void store(hn::Vec<D> values, D d, hn::TFromD<D>* to) const {
    hn::StoreU(values, d, to);
  }
  template <class D>
  HWY_INLINE auto pad(D, hn::Vec<D> values, hn::Vec<D>) const {
    return values;
  }
};

/// Moves the first `count` lanes of a vector. A load leaves zeros in the others.
struct FirstLanes {
  int64_t count;

  template <class D>
  HWY_INLINE hn::Vec<D> load(D d, const hn::TFromD<D>* from) const {
#if HWY_TARGET == HWY_AVX3
    return hn::MaskedLoad(hn::FirstN(d, count), d, from);
#else
#if HWY_TARGET == HWY_AVX2
    // Highway's masked load reads the whole vector here.
    if constexpr (sizeof(*from) >= 4 && sizeof(hn::Vec<D>) == 32) {
      const hn::Repartition<int32_t, D> di;
      const auto mask = hn::BitCast(di, hn::VecFromMask(d, hn::FirstN(d, count)));
      return hn::BitCast(d, hn::Vec<decltype(di)>{_mm256_maskload_epi32(reinterpret_cast<const int*>(from), mask.raw)});
    }
#endif
    hn::TFromD<D> padded[lanes_of<D>] = {};
    std::memcpy(padded, from, count * sizeof(*from));
    return hn::LoadU(d, padded);
#endif
  }

  template <class D>
  HWY_INLINE void store(hn::Vec<D> values, D d, hn::TFromD<D>* to) const {
#if HWY_TARGET == HWY_AVX3
    hn::BlendedStore(values, hn::FirstN(d, count), d, to);
#else
    hn::TFromD<D> padded[lanes_of<D>];
    hn::StoreU(values, d, padded);
    for (int64_t i = 0; i < lanes_of<D>; ++i) {
      if (i < count) std::memcpy(to + i, padded + i, sizeof(*to));
    }
#endif
  }

  /// `values`, with `filler` in the other lanes.
  template <class D>
  HWY_INLINE auto pad(D d, hn::Vec<D> values, hn::Vec<D> filler) const {
    return hn::IfThenElse(hn::FirstN(d, count), values, filler);
  }
};

/// Calls `body(index, lanes)` for each vector of `count` elements, with `AllLanes` or, for the rest, `FirstLanes`.
template <class D, class Body>
HWY_INLINE void for_each_vector(D, int64_t count, const Body& body) {
  int64_t i = 0;
  for (; i + lanes_of<D> <= count; i += lanes_of<D>) body(i, AllLanes());
  if constexpr ((lanes_of<D>) > 1) {
    if (i < count) body(i, FirstLanes{count - i});
  }
}

/// The largest lane, or NaN if any is.
template <class D>
HWY_INLINE hn::TFromD<D> largest_lane(D d, hn::Vec<D> values) {
  if (!hn::AllFalse(d, hn::IsNaN(values))) return std::numeric_limits<hn::TFromD<D>>::quiet_NaN();
  return hn::GetLane(hn::MaxOfLanes(d, values));
}

}  // namespace runnel::map::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

// A lambda takes neither the instruction set nor the inlining of the function around it.
#undef RUNNEL_VECTOR_LAMBDA
#define RUNNEL_VECTOR_LAMBDA HWY_ATTR __attribute__((always_inline))

#endif
