#include <utility>

#include "runnel/compute/map/narrow_links.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runnel/compute/map/chain_loop.cc"
#include <hwy/foreach_target.h>

#include "runnel/compute/map/lanes-inl.h"
#include "runnel/compute/map/narrow_floats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runnel::map::HWY_NAMESPACE {
namespace {

/// Enough to hide the cost of decoding a link, and half of the registers that x86 has.
constexpr size_t accumulator_vectors = HWY_TARGET == HWY_AVX3 ? 16 : 8;

// Sets each vector `x` of the accumulator to `value`, in which `y` is the matching part of the link's operand.
#define RUNNEL_BINARY_LINK(name, value)                                \
  case Link::code_of(Link::Op::name, true):                            \
    y = hn::Set(d, *operand);                                          \
    ((x = (value)), ...);                                              \
    break;                                                             \
  case Link::code_of(Link::Op::name, false):                           \
    operand += index;                                                  \
    ((y = lanes.load(d, operand), x = (value), operand += step), ...); \
    break

/// Processors multiply and add on different units, so the two together take no longer than either. The product is
/// still rounded, as it is between two ops.
template <class T, class Lanes, class Factor, class... V>
HWY_INLINE void multiply_and_add(const Link& sum, void* const* slots, int64_t at, Lanes lanes, const Factor& factor,
                                 V&... x) {
  using D = hn::ScalableTag<T>;
  const T* term = static_cast<const T*>(slots[sum.slot]);
  if (sum.code == Link::code_of(Link::Op::add, true)) {
    const auto uniform = hn::Set(D(), *term);
    ((x = hn::Add(hn::Mul(x, factor(at)), uniform), at += lanes_of<D>), ...);
  } else {
    ((x = hn::Add(hn::Mul(x, factor(at)), lanes.load(D(), term + at)), at += lanes_of<D>), ...);
  }
}

template <class T, class Lanes, class... V>
HWY_INLINE void fuse_multiply_and_add(const Link* links, void* const* slots, int64_t at, Lanes lanes, V&... x) {
  using D = hn::ScalableTag<T>;
  const T* factor = static_cast<const T*>(slots[links[0].slot]);
  const T* term = static_cast<const T*>(slots[links[1].slot]);
  const bool one_factor = links[0].code == Link::code_of(Link::Op::fused_mul_add, true);
  const bool one_term = links[1].code == Link::code_of(Link::Op::add, true);
  const auto factors = hn::Set(D(), *factor);
  const auto terms = hn::Set(D(), *term);
  ((x = hn::MulAdd(x, one_factor ? factors : lanes.load(D(), factor + at),
                   one_term ? terms : lanes.load(D(), term + at)),
    at += lanes_of<D>),
   ...);
}

template <class Narrow, class T, class Lanes, class... V>
HWY_INLINE void load_narrow([[maybe_unused]] const void* operand, [[maybe_unused]] int64_t at,
                            [[maybe_unused]] Lanes lanes, [[maybe_unused]] V&... x) {
  if constexpr (RUNNEL_CONVERTS_NARROW_FLOATS && std::is_same_v<T, float>) {
    using D = hn::ScalableTag<T>;
    const auto* from = static_cast<const uint16_t*>(operand) + at;
    ((x = convert<Narrow, T>(D(), lanes.load(hn::Rebind<uint16_t, D>(), from)), from += lanes_of<D>), ...);
  }
}

template <class Narrow, class T, class Lanes, class... V>
HWY_INLINE void store_narrow([[maybe_unused]] void* operand, [[maybe_unused]] int64_t at, [[maybe_unused]] Lanes lanes,
                             [[maybe_unused]] V&... x) {
  if constexpr (RUNNEL_CONVERTS_NARROW_FLOATS && std::is_same_v<T, float>) {
    using D = hn::Rebind<uint16_t, hn::ScalableTag<T>>;
    auto* to = static_cast<uint16_t*>(operand) + at;
    ((lanes.store(convert<T, Narrow>(D(), x), D(), to), to += lanes_of<D>), ...);
  }
}

template <class T, class Lanes, class... V>
HWY_INLINE void run_links(const Link* link, void* const* slots, int64_t index, Lanes lanes, V... x) {
  using D = hn::ScalableTag<T>;
  const D d;
  constexpr int64_t step = sizeof...(V) > 1 ? lanes_of<D> : 0;
  for (hn::Vec<D> y;; ++link) {
    T* operand = static_cast<T*>(slots[link->slot]);
    switch (link->code) {
      RUNNEL_BINARY_LINK(load, y);
      RUNNEL_BINARY_LINK(add, hn::Add(x, y));
      RUNNEL_BINARY_LINK(sub, hn::Sub(x, y));
      RUNNEL_BINARY_LINK(sub_from, hn::Sub(y, x));
      RUNNEL_BINARY_LINK(mul, hn::Mul(x, y));
      RUNNEL_BINARY_LINK(div, hn::Div(x, y));
      RUNNEL_BINARY_LINK(div_into, hn::Div(y, x));
      RUNNEL_BINARY_LINK(max, vector_math::max(x, y));
      RUNNEL_BINARY_LINK(min, vector_math::min(x, y));
      RUNNEL_BINARY_LINK(take_sign, hn::CopySign(x, y));
      RUNNEL_BINARY_LINK(give_sign, hn::CopySign(y, x));
      case Link::code_of(Link::Op::mul_add, true):
        y = hn::Set(d, *operand);
        multiply_and_add<T>(*++link, slots, index, lanes, [&](int64_t) RUNNEL_VECTOR_LAMBDA { return y; }, x...);
        break;
      case Link::code_of(Link::Op::mul_add, false):
        multiply_and_add<T>(
            *++link, slots, index, lanes, [&](int64_t at) RUNNEL_VECTOR_LAMBDA { return lanes.load(d, operand + at); },
            x...);
        break;
      case Link::code_of(Link::Op::fused_mul_add, true):
      case Link::code_of(Link::Op::fused_mul_add, false):
        fuse_multiply_and_add<T>(link++, slots, index, lanes, x...);
        break;
      case Link::code_of(Link::Op::sqrt):
        ((x = hn::Sqrt(x)), ...);
        break;
      case Link::code_of(Link::Op::neg):
        ((x = hn::Neg(x)), ...);
        break;
      case Link::code_of(Link::Op::abs):
        ((x = hn::Abs(x)), ...);
        break;
      case Link::code_of(Link::Op::floor):
        ((x = floor_lanes(d, x)), ...);
        break;
      case Link::code_of(Link::Op::round):
        ((x = round_lanes(d, x)), ...);
        break;
      case Link::code_of(Link::Op::store):
        operand += index;
        ((lanes.store(x, d, operand), operand += step), ...);
        break;
      case NarrowLink::load_half:
        load_narrow<Half, T>(slots[link->slot], index, lanes, x...);
        break;
      case NarrowLink::load_bfloat:
        load_narrow<BFloat16, T>(slots[link->slot], index, lanes, x...);
        break;
      case NarrowLink::store_half:
        store_narrow<Half, T>(slots[link->slot], index, lanes, x...);
        break;
      case NarrowLink::store_bfloat:
        store_narrow<BFloat16, T>(slots[link->slot], index, lanes, x...);
        break;
      case Link::code_of(Link::Op::stop):
        return;
      default:
        __builtin_unreachable();
    }
  }
}

#undef RUNNEL_BINARY_LINK

/// Runs passes of `Vectors` vectors from `done` on. A pass over one vector takes nearly as long as one over many, so
/// what is left goes to passes of half as many.
template <class T, size_t Vectors>
HWY_INLINE void run_passes(const Link* links, void* const* slots, int64_t done, int64_t count) {
  using D = hn::ScalableTag<T>;
  constexpr int64_t stride = Vectors * lanes_of<D>;
  const auto pass = [&]<size_t... I>(std::index_sequence<I...>, auto lanes) RUNNEL_VECTOR_LAMBDA {
    run_links<T>(links, slots, done, lanes, (static_cast<void>(I), hn::Zero(D()))...);
  };
  for (; done + stride <= count; done += stride) pass(std::make_index_sequence<Vectors>(), AllLanes());
  if constexpr (Vectors > 1) {
    run_passes<T, Vectors / 2>(links, slots, done, count);
  } else if constexpr (stride > 1) {
    if (done < count) pass(std::make_index_sequence<1>(), FirstLanes{count - done});
  }
}

template <class T>
void chain_loop(const Link* links, void* const* slots, int64_t count) {
  run_passes<T, accumulator_vectors>(links, slots, 0, count);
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
