// The arguments of a `Loop`, as vectors. Include this after <hwy/foreach_target.h>.

#if defined(RUNNEL_COMPUTE_MAP_ARGUMENT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RUNNEL_COMPUTE_MAP_ARGUMENT_INL_H
#undef RUNNEL_COMPUTE_MAP_ARGUMENT_INL_H
#else
#define RUNNEL_COMPUTE_MAP_ARGUMENT_INL_H
#endif

#include "runnel/compute/map/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runnel::map::HWY_NAMESPACE {

/// An array or one element.
template <class D>
class Argument {
 public:
  using T = hn::TFromD<D>;

  HWY_INLINE Argument(const void* data, unsigned uniform, int position)
      : data_(static_cast<const T*>(data)), uniform_((uniform >> position & 1) != 0) {
    T first{};
    if (uniform_) std::memcpy(&first, data, sizeof(T));
    repeated_ = hn::Set(D(), first);
  }

  template <class Lanes>
  HWY_INLINE hn::Vec<D> at(int64_t index, Lanes lanes) const {
    return uniform_ ? repeated_ : lanes.load(D(), data_ + index);
  }
  HWY_INLINE const T* address(int64_t index) const { return uniform_ ? data_ : data_ + index; }

 private:
  const T* data_;
  bool uniform_;
  hn::Vec<D> repeated_;
};

/// Moves up to `count` lanes. A loop that uses it tests for its end at each move, but is compiled once and not twice,
/// which suits a long body.
struct SomeLanes {
  int64_t count;

  template <class D>
  HWY_INLINE hn::Vec<D> load(D d, const hn::TFromD<D>* from) const {
    return HWY_LIKELY(count >= lanes_of<D>) ? hn::LoadU(d, from) : FirstLanes{count}.load(d, from);
  }
  template <class D>
  HWY_INLINE void store(hn::Vec<D> values, D d, hn::TFromD<D>* to) const {
    if (HWY_LIKELY(count >= lanes_of<D>)) return hn::StoreU(values, d, to);
    FirstLanes{count}.store(values, d, to);
  }
};

/// `x` in the lanes of `d`, which are as wide or wider.
template <class D, class V>
HWY_INLINE hn::Vec<D> widen(D d, V x) {
  // clang-format off
  if constexpr (std::is_same_v<hn::TFromD<D>, hn::TFromV<V>>) return x;
  else return hn::PromoteTo(d, x);
  // clang-format on
}

}  // namespace runnel::map::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
