#include "runnel/compute/weighted_rows.h"

#include <type_traits>

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runnel/compute/weighted_rows.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include "runnel/compute/map/lanes-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace runnel::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
void sum_rows(const T* rows, std::span<const float> weights, std::span<float> sums) {
  const hn::ScalableTag<float> tag;
  const int64_t width = std::ssize(sums);
  map::HWY_NAMESPACE::for_each_vector(tag, width, [&](int64_t at, auto access) RUNNEL_VECTOR_LAMBDA {
    auto sum = hn::Zero(tag);
    for (int64_t row = 0; row < std::ssize(weights); ++row) {
      const auto values = access.load(hn::Rebind<T, decltype(tag)>(), rows + row * width + at);
      if constexpr (std::is_same_v<T, float>) {
        sum = hn::MulAdd(values, hn::Set(tag, weights[row]), sum);
      } else {
        const auto widened = hn::PromoteTo(hn::Rebind<int32_t, decltype(tag)>(), values);
        sum = hn::MulAdd(hn::ConvertTo(tag, widened), hn::Set(tag, weights[row]), sum);
      }
    }
    access.store(sum, tag, sums.data() + at);
  });
}

}  // namespace

void sum_float_rows(const float* rows, std::span<const float> weights, std::span<float> sums) {
  sum_rows(rows, weights, sums);
}
void sum_byte_rows(const uint8_t* rows, std::span<const float> weights, std::span<float> sums) {
  sum_rows(rows, weights, sums);
}

}  // namespace runnel::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel {

HWY_EXPORT(sum_float_rows);
HWY_EXPORT(sum_byte_rows);

void sum_weighted_rows(const float* rows, std::span<const float> weights, std::span<float> sums) {
  HWY_DYNAMIC_DISPATCH(sum_float_rows)(rows, weights, sums);
}

void sum_weighted_rows(const uint8_t* rows, std::span<const float> weights, std::span<float> sums) {
  HWY_DYNAMIC_DISPATCH(sum_byte_rows)(rows, weights, sums);
}

}  // namespace runnel
#endif
