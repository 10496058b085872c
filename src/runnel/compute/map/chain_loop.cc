#include "runnel/compute/map/loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runnel/compute/map/chain_loop.cc"
#include <hwy/foreach_target.h>

#include "runnel/compute/map/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runnel::map::HWY_NAMESPACE {
namespace {

/// Enough to hide the cost of decoding a link, and half of the registers that AVX2 has.
constexpr size_t accumulator_vectors = 8;

/// Sets each vector of `accumulator` to `op` of itself and the link's operand at `index`.
template <class T, class Lanes, class Op, class... V>
HWY_INLINE void update(const Link& link, const T* operand, int64_t index, Lanes lanes, const Op& op,
                       V&... accumulator) {
  using D = hn::ScalableTag<T>;
  if (link.uniform) {
    const auto repeated = hn::Set(D(), *operand);
    ((accumulator = op(accumulator, repeated)), ...);
  } else {
    ((accumulator = op(accumulator, lanes.load(D(), operand + index)), index += lanes_of<D>), ...);
  }
}

template <class T, class Lanes, class... V>
HWY_INLINE void run_links(std::span<const Link> links, void* const* slots, int64_t index, Lanes lanes, V... x) {
  using D = hn::ScalableTag<T>;
  using Vector = hn::Vec<D>;
  for (const Link& link : links) {
    T* operand = static_cast<T*>(slots[link.slot]);
#define RUNNEL_LINK(name, value)                                                                                   \
  case Link::Op::name:                                                                                             \
    update(link, operand, index, lanes, []([[maybe_unused]] Vector a, Vector b) HWY_ATTR { return value; }, x...); \
    break;
    switch (link.op) {
      RUNNEL_LINK(load, b)
      RUNNEL_LINK(add, hn::Add(a, b))
      RUNNEL_LINK(sub, hn::Sub(a, b))
      RUNNEL_LINK(sub_from, hn::Sub(b, a))
      RUNNEL_LINK(mul, hn::Mul(a, b))
      RUNNEL_LINK(div, hn::Div(a, b))
      RUNNEL_LINK(div_into, hn::Div(b, a))
      RUNNEL_LINK(max, vector_math::max(a, b))
      RUNNEL_LINK(min, vector_math::min(a, b))
      case Link::Op::sqrt:
        ((x = hn::Sqrt(x)), ...);
        break;
      case Link::Op::neg:
        ((x = hn::Neg(x)), ...);
        break;
      case Link::Op::abs:
        ((x = hn::Abs(x)), ...);
        break;
      case Link::Op::store:
        operand += index;
        ((lanes.store(x, D(), operand), operand += sizeof...(V) > 1 ? lanes_of<D> : 0), ...);
        break;
    }
#undef RUNNEL_LINK
  }
}

template <class T>
void chain_loop(std::span<const Link> links, void* const* slots, int64_t count) {
  using D = hn::ScalableTag<T>;
  constexpr int64_t stride = accumulator_vectors * lanes_of<D>;
  const auto zero = hn::Zero(D());
  int64_t done = 0;
  for (; done + stride <= count; done += stride) {
    run_links<T>(links, slots, done, AllLanes(), zero, zero, zero, zero, zero, zero, zero, zero);
  }
  for_each_vector(D(), count - done, [&](int64_t i, auto lanes) RUNNEL_VECTOR_LAMBDA {
    run_links<T>(links, slots, done + i, lanes, zero);
  });
}

}  // namespace

Chain chain_for(DType dtype) {
  if (dtype == DType::float32) return chain_loop<float>;
  return dtype == DType::float64 ? chain_loop<double> : nullptr;
}

}  // namespace runnel::map::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel::map {

HWY_EXPORT(chain_for);

Chain find_chain(DType dtype) { return HWY_DYNAMIC_DISPATCH(chain_for)(dtype); }

}  // namespace runnel::map
#endif
