// Reading floats or bytes as floats. Include this after <hwy/foreach_target.h>.

#if defined(RUNNEL_COMPUTE_WIDENING_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RUNNEL_COMPUTE_WIDENING_INL_H
#undef RUNNEL_COMPUTE_WIDENING_INL_H
#else
#define RUNNEL_COMPUTE_WIDENING_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <type_traits>

HWY_BEFORE_NAMESPACE();
namespace runnel::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class Tag, class T, class Access>
HWY_INLINE hn::Vec<Tag> load_widened(Tag tag, const T* from, Access access) {
  const auto values = access.load(hn::Rebind<T, Tag>(), from);
  if constexpr (std::is_floating_point_v<T>) {
    return values;
  } else {
    return hn::ConvertTo(tag, hn::PromoteTo(hn::Rebind<int32_t, Tag>(), values));
  }
}

}  // namespace runnel::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
