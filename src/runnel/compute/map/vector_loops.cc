#include <cmath>
#include <span>

#include "runnel/compute/map/loops.h"
#include "runnel/tensor/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runnel/compute/map/vector_loops.cc"
#include <hwy/foreach_target.h>

#include "runnel/compute/map/lanes-inl.h"
#include "runnel/compute/vector_functions-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runnel::map::HWY_NAMESPACE {
namespace {

using enum ScalarOp;
using vector_math::Circular;

/// An argument of a `Loop`, which is an array or one element.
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

 private:
  const T* data_;
  bool uniform_;
  hn::Vec<D> repeated_;
};

template <ScalarOp Op, class D, class V>
HWY_INLINE V apply(D d, V x) {
  // clang-format off
  if constexpr (Op == neg) return hn::Neg(x);
  else if constexpr (Op == abs) return hn::Abs(x);
  else if constexpr (Op == floor) return floor_lanes(d, x);
  else if constexpr (Op == round) return round_lanes(d, x);
  else if constexpr (Op == sqrt) return hn::Sqrt(x);
  else if constexpr (Op == exp) return vector_math::exp(d, x);
  else if constexpr (Op == log) return vector_math::log(d, x);
  else if constexpr (Op == tanh) return vector_math::tanh(d, x);
  else if constexpr (Op == sigmoid) return vector_math::sigmoid(d, x);
  else if constexpr (Op == erfc) return vector_math::erfc(d, x);
  else if constexpr (Op == expm1) return vector_math::expm1(d, x);
  else if constexpr (Op == sin) return vector_math::circular<Circular::sine>(d, x);
  else if constexpr (Op == cos) return vector_math::circular<Circular::cosine>(d, x);
  else if constexpr (Op == tan) return vector_math::circular<Circular::tangent>(d, x);
  else if constexpr (Op == logical_not) return hn::Xor(x, hn::Set(d, 1));
  // clang-format on
}

template <ScalarOp Op, class V>
HWY_INLINE auto combine(V a, V b) {
  // clang-format off
  if constexpr (Op == add) return hn::Add(a, b);
  else if constexpr (Op == sub) return hn::Sub(a, b);
  else if constexpr (Op == mul) return hn::Mul(a, b);
  else if constexpr (Op == div) return hn::Div(a, b);
  else if constexpr (Op == max) return vector_math::max(a, b);
  else if constexpr (Op == min) return vector_math::min(a, b);
  else if constexpr (Op == bit_and) return hn::And(a, b);
  else if constexpr (Op == bit_or) return hn::Or(a, b);
  else if constexpr (Op == bit_xor) return hn::Xor(a, b);
  else if constexpr (Op == copy_sign) return hn::CopySign(a, b);
  else if constexpr (Op == atan2) return vector_math::atan2(hn::DFromV<V>(), a, b);
  else if constexpr (Op == equal) return hn::Eq(a, b);
  else if constexpr (Op == less) return hn::Lt(a, b);
  else if constexpr (Op == less_equal && hwy::IsFloat<hn::TFromV<V>>()) return hn::Le(a, b);
  else if constexpr (Op == less_equal) return hn::Not(hn::Lt(b, a));
  // clang-format on
}

template <ScalarOp Op, class T>
void unary_loop(void* out, const void* a, const void*, const void*, int64_t count, unsigned) {
  const hn::ScalableTag<T> d;
  const T* from = static_cast<const T*>(a);
  T* to = static_cast<T*>(out);
  // These are long chains of dependent operations, and the processor looks too little ahead to overlap them itself.
  if constexpr (std::is_same_v<T, float> && (Op == exp || Op == log || Op == tanh || Op == sigmoid)) {
    constexpr int64_t width = lanes_of<hn::ScalableTag<T>>;
    const auto interleaved = [&](auto... i) RUNNEL_VECTOR_LAMBDA {
      const hn::Vec<decltype(d)> results[] = {apply<Op>(d, hn::LoadU(d, from + i * width))...};
      (hn::StoreU(results[i], d, to + i * width), ...);
    };
    for (; width > 4 && count >= 4 * width; count -= 4 * width, from += 4 * width, to += 4 * width)
      interleaved(0, 1, 2, 3);
  }
  for_each_vector(d, count, [&](int64_t i, auto lanes) RUNNEL_VECTOR_LAMBDA {
    lanes.store(apply<Op>(d, lanes.load(d, from + i)), d, to + i);
  });
}

template <ScalarOp Op, class D>
HWY_INLINE void binary_vectors(D d, void* out, const void* a, const void* b, int64_t count, unsigned uniform) {
  const Argument<D> left(a, uniform, 0);
  const Argument<D> right(b, uniform, 1);
  for_each_vector(d, count, [&](int64_t i, auto lanes) RUNNEL_VECTOR_LAMBDA {
    const auto result = combine<Op>(left.at(i, lanes), right.at(i, lanes));
    if constexpr (Op == equal || Op == less || Op == less_equal) {
      const hn::RebindToUnsigned<D> du;
      const hn::Rebind<uint8_t, D> bytes;
      const auto ones = hn::IfThenElseZero(hn::RebindMask(du, result), hn::Set(du, 1));
      lanes.store(hn::TruncateTo(bytes, ones), bytes, static_cast<uint8_t*>(out) + i);
    } else {
      lanes.store(result, d, static_cast<hn::TFromD<D>*>(out) + i);
    }
  });
}

template <ScalarOp Op, class T>
void binary_loop(void* out, const void* a, const void* b, const void*, int64_t count, unsigned uniform) {
  // A load cannot take its value straight from a masked store, which would stall scalar arithmetic at every step.
  if (count == 1) return binary_vectors<Op>(hn::CappedTag<T, 1>(), out, a, b, 1, 0);
  binary_vectors<Op>(hn::ScalableTag<T>(), out, a, b, count, uniform);
}

/// For the rarer operations, which have no special case for one element.
template <ScalarOp Op, class T>
void plain_binary_loop(void* out, const void* a, const void* b, const void*, int64_t count, unsigned uniform) {
  binary_vectors<Op>(hn::ScalableTag<T>(), out, a, b, count, uniform);
}

/// `x` in the lanes of `d`, which are as wide or wider.
template <class D, class V>
HWY_INLINE hn::Vec<D> widen(D d, V x) {
  // clang-format off
  if constexpr (std::is_same_v<hn::TFromD<D>, hn::TFromV<V>>) return x;
  else return hn::PromoteTo(d, x);
  // clang-format on
}

/// The low bits of each lane of an unsigned `x`.
template <class D, class V>
HWY_INLINE hn::Vec<D> low_bits(D d, V x) {
  // clang-format off
  if constexpr (std::is_same_v<hn::TFromD<D>, hn::TFromV<V>>) return x;
  else return hn::TruncateTo(d, x);
  // clang-format on
}

/// Gives `function(d, a, b)` of two arrays of `In`, widened to the lanes of `d`. It gives a vector of `Out`.
template <class In, class Out, class D, class Function>
HWY_INLINE void widened_vectors(D d, void* out, const void* a, const void* b, int64_t count, unsigned uniform,
                                const Function& function) {
  const Argument<hn::Rebind<In, D>> left(a, uniform, 0);
  const Argument<hn::Rebind<In, D>> right(b, uniform, 1);
  const hn::Rebind<Out, D> to;
  for_each_vector(d, count, [&](int64_t i, auto lanes) RUNNEL_VECTOR_LAMBDA {
    lanes.store(function(to, widen(d, left.at(i, lanes)), widen(d, right.at(i, lanes))), to,
                static_cast<Out*>(out) + i);
  });
}

/// Only lanes of 32 bits and more have shifts that differ from lane to lane.
template <ScalarOp Op, class T>
void shift_loop(void* out, const void* a, const void* b, const void*, int64_t count, unsigned uniform) {
  using D = hn::ScalableTag<std::conditional_t<(sizeof(T) < 4), int32_t, T>>;
  const auto shift = [](auto to, auto x, auto by) RUNNEL_VECTOR_LAMBDA {
    const hn::RebindToUnsigned<D> du;
    by = hn::Min(hn::Max(by, hn::Zero(D())), hn::Set(D(), 8 * sizeof(T) - 1));
    return low_bits(to, Op == shift_left ? hn::BitCast(du, x) << hn::BitCast(du, by) : hn::BitCast(du, x >> by));
  };
  widened_vectors<T, hwy::MakeUnsigned<T>>(D(), out, a, b, count, uniform, shift);
}

template <class Word>
void count_ones_loop(void* out, const void* a, const void*, const void*, int64_t count, unsigned) {
  const hn::ScalableTag<Word> d;
  const hn::Rebind<uint8_t, decltype(d)> bytes;
  for_each_vector(d, count, [&](int64_t i, auto lanes) RUNNEL_VECTOR_LAMBDA {
    const auto ones = hn::PopulationCount(lanes.load(d, static_cast<const Word*>(a) + i));
    lanes.store(low_bits(bytes, ones), bytes, static_cast<uint8_t*>(out) + i);
  });
}

// One lane at a time, the scalar loops do as well.
#if HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128
void float_pow_loop(void* out, const void* a, const void* b, const void*, int64_t count, unsigned uniform) {
  using D = hn::ScalableTag<double>;
  widened_vectors<float, float>(D(), out, a, b, count, uniform, [](auto to, auto x, auto y) RUNNEL_VECTOR_LAMBDA {
    return hn::DemoteTo(to, vector_math::pow_of_floats(D(), x, y));
  });
}

// A complex64 is moved as a word whose low half is its real part.

void make_complex_loop(void* out, const void* a, const void* b, const void*, int64_t count, unsigned uniform) {
  widened_vectors<uint32_t, uint64_t>(hn::ScalableTag<uint64_t>(), out, a, b, count, uniform,
                                      [](auto, auto x, auto y)
                                          RUNNEL_VECTOR_LAMBDA { return hn::Or(x, hn::ShiftLeft<32>(y)); });
}

template <int Shift>
void part_loop(void* out, const void* a, const void*, const void*, int64_t count, unsigned) {
  widened_vectors<uint64_t, uint32_t>(
      hn::ScalableTag<uint64_t>(), out, a, a, count, 0,
      [](auto to, auto z, auto) RUNNEL_VECTOR_LAMBDA { return hn::TruncateTo(to, hn::ShiftRight<Shift>(z)); });
}

Loop double_width_loop(ScalarOp op, DType dtype) {
  if (dtype == DType::float32) return op == pow ? float_pow_loop : op == make_complex ? make_complex_loop : nullptr;
  if (dtype != DType::complex64) return nullptr;
  return op == real_part ? part_loop<0> : op == imaginary_part ? part_loop<32> : nullptr;
}
#else
Loop double_width_loop(ScalarOp, DType) { return nullptr; }
#endif

template <class Word>
void copy_loop(void* out, const void* a, const void*, const void*, int64_t count, unsigned uniform) {
  using D = hn::ScalableTag<Word>;
  const Argument<D> from(a, uniform, 0);
  for_each_vector(D(), count, [&](int64_t i, auto lanes) RUNNEL_VECTOR_LAMBDA {
    lanes.store(from.at(i, lanes), D(), static_cast<Word*>(out) + i);
  });
}

template <class Word>
void select_loop(void* out, const void* a, const void* b, const void* c, int64_t count, unsigned uniform) {
  using D = hn::ScalableTag<Word>;
  const D d;
  const Argument<hn::Rebind<uint8_t, D>> condition(a, uniform, 0);
  const Argument<D> if_true(b, uniform, 1);
  const Argument<D> if_false(c, uniform, 2);
  for_each_vector(d, count, [&](int64_t i, auto lanes) RUNNEL_VECTOR_LAMBDA {
    const auto flags = widen(d, hn::PromoteTo(hn::Rebind<uint32_t, D>(), condition.at(i, lanes)));
    const auto chosen = hn::IfThenElse(hn::Eq(flags, hn::Zero(d)), if_false.at(i, lanes), if_true.at(i, lanes));
    lanes.store(chosen, d, static_cast<Word*>(out) + i);
  });
}

/// The integer type that carries the bits of a 16-bit float.
template <class T>
using Stored = std::conditional_t<std::is_class_v<T>, uint16_t, T>;

/// Agrees with `scalar_cast`. `d` has the lanes of the result.
template <class From, class To, class D, class V>
HWY_INLINE hn::Vec<D> convert(D d, V x) {
  const hn::Rebind<int32_t, D> di;
  const hn::Rebind<uint32_t, D> du;
  const hn::Rebind<hwy::float16_t, D> dh;
  if constexpr (std::is_same_v<From, Half>) {
    return hn::PromoteTo(d, hn::BitCast(dh, x));
  } else if constexpr (std::is_same_v<To, Half>) {
    return hn::BitCast(d, hn::DemoteTo(dh, x));
  } else if constexpr (std::is_same_v<From, BFloat16>) {
    return hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(du, x)));
  } else if constexpr (std::is_same_v<To, BFloat16>) {
    const auto bits = hn::BitCast(du, x);
    const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(du, 1));
    const auto rounded = hn::Add(hn::Add(bits, odd), hn::Set(du, 0x7fff));
    const auto quiet = hn::Or(bits, hn::Set(du, 0x400000));
    return hn::TruncateTo(d, hn::ShiftRight<16>(hn::IfThenElse(hn::RebindMask(du, hn::IsNaN(x)), quiet, rounded)));
  } else if constexpr (sizeof(From) == 1 && std::is_same_v<To, float>) {
    return hn::ConvertTo(d, hn::PromoteTo(di, x));
  } else if constexpr (sizeof(To) == 1) {
    return hn::TruncateTo(d, hn::BitCast(du, x));
  } else if constexpr (std::is_floating_point_v<From> && std::is_same_v<To, int32_t>) {
    const auto lowest = hn::Set(hn::Rebind<From, D>(), -0x1p31f);
    const auto fitting = hn::IfThenElse(hn::Lt(hn::Abs(x), hn::Neg(lowest)), x, lowest);
    if constexpr (std::is_same_v<From, double>) {
      return hn::DemoteTo(d, fitting);
    } else {
      return hn::ConvertTo(d, fitting);
    }
  } else if constexpr (sizeof(From) < sizeof(To)) {
    return hn::PromoteTo(d, x);
  } else if constexpr (sizeof(From) > sizeof(To)) {
    return hn::DemoteTo(d, x);
  } else {
    return hn::ConvertTo(d, x);
  }
}

template <class From, class To>
void cast_loop(void* out, const void* a, const void*, const void*, int64_t count, unsigned) {
  using Wider = hn::ScalableTag<std::conditional_t<(sizeof(From) > sizeof(To)), From, To>>;
  const hn::Rebind<Stored<From>, Wider> from;
  const hn::Rebind<Stored<To>, Wider> to;
  for_each_vector(to, count, [&](int64_t i, auto lanes) RUNNEL_VECTOR_LAMBDA {
    const auto x = lanes.load(from, static_cast<const Stored<From>*>(a) + i);
    lanes.store(convert<From, To>(to, x), to, static_cast<Stored<To>*>(out) + i);
  });
}

/// `Wrapping` is `T`, or for an integer its unsigned twin.
template <class T, class Wrapping = T>
Loop ordered_loop(ScalarOp op) {
  // clang-format off
  switch (op) {
    case add: return binary_loop<add, Wrapping>;
    case sub: return binary_loop<sub, Wrapping>;
    case mul: return binary_loop<mul, Wrapping>;
    case max: return binary_loop<max, T>;
    case min: return binary_loop<min, T>;
    case equal: return binary_loop<equal, T>;
    case less: return binary_loop<less, T>;
    case less_equal: return binary_loop<less_equal, T>;
    case select: return select_loop<hwy::MakeUnsigned<T>>;
    default: return nullptr;
  }
  // clang-format on
}

template <class T>
Loop float_loop(ScalarOp op) {
  // clang-format off
  switch (op) {
    case div: return binary_loop<div, T>;
    case neg: return unary_loop<neg, T>;
    case abs: return unary_loop<abs, T>;
    case floor: return unary_loop<floor, T>;
    case sqrt: return unary_loop<sqrt, T>;
    case exp: return unary_loop<exp, T>;
    case log: return unary_loop<log, T>;
    case tanh: return unary_loop<tanh, T>;
    case sigmoid: return unary_loop<sigmoid, T>;
    case round: return unary_loop<round, T>;
    case erfc: return unary_loop<erfc, T>;
    case expm1: return unary_loop<expm1, T>;
    case sin: return unary_loop<sin, T>;
    case cos: return unary_loop<cos, T>;
    case tan: return unary_loop<tan, T>;
    case atan2: return plain_binary_loop<atan2, T>;
    case copy_sign: return plain_binary_loop<copy_sign, T>;
    default: return ordered_loop<T>(op);
  }
  // clang-format on
}

template <class T>
Loop bit_loop(ScalarOp op) {
  using Word = hwy::MakeUnsigned<T>;
  // clang-format off
  switch (op) {
    case bit_and: return plain_binary_loop<bit_and, Word>;
    case bit_or: return plain_binary_loop<bit_or, Word>;
    case bit_xor: return plain_binary_loop<bit_xor, Word>;
    case shift_left: return shift_loop<shift_left, T>;
    case shift_right: return shift_loop<shift_right, T>;
    case count_ones: return count_ones_loop<Word>;
    default: return nullptr;
  }
  // clang-format on
}

template <class... T>
Loop bit_loop(ScalarOp op, DType dtype, Types<T...>) {
  Loop found = nullptr;
  ((found = dtype == dtype_of<T> ? bit_loop<T>(op) : found), ...);
  return found;
}

Loop loop_for(ScalarOp op, DType dtype) {
  if (const Loop loop = bit_loop(op, dtype, Integers())) return loop;
  if (const Loop loop = double_width_loop(op, dtype)) return loop;
  if (dtype == DType::float32) return float_loop<float>(op);
  if (dtype == DType::float64) return float_loop<double>(op);
  if (dtype == DType::int32) return ordered_loop<int32_t, uint32_t>(op);
  if (dtype != DType::boolean) return nullptr;
  if (op == logical_and) return binary_loop<bit_and, uint8_t>;
  if (op == logical_or) return binary_loop<bit_or, uint8_t>;
  return op == logical_not ? unary_loop<logical_not, uint8_t> : nullptr;
}

Loop cast_for([[maybe_unused]] DType from, [[maybe_unused]] DType to) {
  // Highway's emulated conversions saturate, and mishandle the infinities of float16.
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON
  if (to == DType::float32) {
    if (from == DType::uint8 || from == DType::boolean) return cast_loop<uint8_t, float>;
    if (from == DType::int8) return cast_loop<int8_t, float>;
    if (from == DType::int32) return cast_loop<int32_t, float>;
    if (from == DType::float64) return cast_loop<double, float>;
    if (from == DType::float16) return cast_loop<Half, float>;
    if (from == DType::bfloat16) return cast_loop<BFloat16, float>;
  } else if (from == DType::float32) {
    if (to == DType::int32) return cast_loop<float, int32_t>;
    if (to == DType::float64) return cast_loop<float, double>;
    if (to == DType::float16) return cast_loop<float, Half>;
    if (to == DType::bfloat16) return cast_loop<float, BFloat16>;
  } else if (to == DType::int32) {
    if (from == DType::uint8) return cast_loop<uint8_t, int32_t>;
    if (from == DType::int8) return cast_loop<int8_t, int32_t>;
    if (from == DType::float64) return cast_loop<double, int32_t>;
  } else if (from == DType::int32) {
    if (to == DType::uint8 || to == DType::int8) return cast_loop<int32_t, uint8_t>;
    if (to == DType::float64) return cast_loop<int32_t, double>;
  }
#endif
  return nullptr;
}

Loop copy_for(size_t width) { return width == 4 ? copy_loop<uint32_t> : width == 8 ? copy_loop<uint64_t> : nullptr; }

}  // namespace

const VectorLoops* loop_table() {
  static constexpr VectorLoops table{.loop = loop_for, .cast = cast_for, .copy = copy_for};
  return &table;
}

}  // namespace runnel::map::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel::map {

HWY_EXPORT(loop_table);

const VectorLoops& vector_loops() { return *HWY_DYNAMIC_DISPATCH(loop_table)(); }

}  // namespace runnel::map
#endif
