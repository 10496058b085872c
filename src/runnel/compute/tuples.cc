#include "runnel/compute/tuples.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runnel/compute/tuples.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace runnel::HWY_NAMESPACE {
namespace {

/// Gives the bitwise or of the places, which is negative if any of them is.
template <class Index>
HWY_INLINE int64_t flatten_some(const Index* __restrict indices, const int64_t* __restrict sizes, size_t depth,
                                int64_t* __restrict places, size_t count) {
  int64_t all = 0;
  for (size_t i = 0; i < count; ++i) {
    uint64_t flat = 0;
    uint64_t outside = 0;
#pragma GCC unroll 4
    for (size_t axis = 0; axis < depth; ++axis) {
      const auto at = static_cast<uint64_t>(indices[i * depth + axis]);
      const auto size = static_cast<uint64_t>(sizes[axis]);
      outside |= at < size ? 0 : ~uint64_t{0};
      flat = flat * size + at;
    }
    places[i] = static_cast<int64_t>(flat | outside);
    all |= places[i];
  }
  return all;
}

template <class Index, size_t Depth>
bool flatten(const Index* indices, std::span<const int64_t, Depth> sizes, std::span<int64_t> places) {
  constexpr size_t block = 64;  // The compiler vectorizes only loops whose length it knows.
  const size_t depth = sizes.size();
  int64_t all = 0;
  size_t first = 0;
  for (; first + block <= places.size(); first += block) {
    all |= flatten_some(indices + first * depth, sizes.data(), depth, places.data() + first, block);
  }
  all |= flatten_some(indices + first * depth, sizes.data(), depth, places.data() + first, places.size() - first);
  return all >= 0;
}

template <class Index>
bool flatten_any(const Index* indices, std::span<const int64_t> sizes, std::span<int64_t> places) {
  switch (sizes.size()) {
    case 1:
      return flatten(indices, sizes.first<1>(), places);
    case 2:
      return flatten(indices, sizes.first<2>(), places);
    case 3:
      return flatten(indices, sizes.first<3>(), places);
    case 4:
      return flatten(indices, sizes.first<4>(), places);
    default:
      return flatten(indices, sizes, places);
  }
}

}  // namespace

bool flatten_narrow(const int32_t* indices, std::span<const int64_t> sizes, std::span<int64_t> places) {
  return flatten_any(indices, sizes, places);
}
bool flatten_wide(const int64_t* indices, std::span<const int64_t> sizes, std::span<int64_t> places) {
  return flatten_any(indices, sizes, places);
}

}  // namespace runnel::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel {

HWY_EXPORT(flatten_narrow);
HWY_EXPORT(flatten_wide);

bool flatten_tuples(const int32_t* indices, std::span<const int64_t> sizes, std::span<int64_t> places) {
  return HWY_DYNAMIC_DISPATCH(flatten_narrow)(indices, sizes, places);
}

bool flatten_tuples(const int64_t* indices, std::span<const int64_t> sizes, std::span<int64_t> places) {
  return HWY_DYNAMIC_DISPATCH(flatten_wide)(indices, sizes, places);
}

}  // namespace runnel
#endif
