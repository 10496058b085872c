#include <cmath>
#include <span>

#include "runnel/compute/map/loops.h"
#include "runnel/tensor/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runnel/compute/map/vector_loops.cc"
#include <hwy/foreach_target.h>

#include "runnel/compute/map/argument-inl.h"
#include "runnel/compute/map/narrow_floats-inl.h"
#include "runnel/compute/vector_functions-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runnel::map::HWY_NAMESPACE {
namespace {

using enum ScalarOp;
using vector_math::Circular;

template <ScalarOp Op, class D, class V>
HWY_INLINE V apply(D d, V x) {
  // clang-format off
  if constexpr (Op == neg) return hn::Neg(x);
  else if constexpr (Op == abs) return hn::Abs(x);
  else if constexpr (Op == floor) return floor_lanes(d, x);
  else if constexpr (Op == round) return round_lanes(d, x);
  else if constexpr (Op == sqrt) return hn::Sqrt(x);
  else if constexpr (Op == rsqrt) return vector_math::rsqrt(d, x);
  else if constexpr (Op == exp) return vector_math::exp(d, x);
  else if constexpr (Op == log) return vector_math::log(d, x);
  else if constexpr (Op == tanh) return vector_math::tanh(d, x);
  else if constexpr (Op == sigmoid) return vector_math::sigmoid(d, x);
  else if constexpr (Op == erfc) return vector_math::erfc(d, x);
  else if constexpr (Op == erf) return vector_math::erf(d, x);
  else if constexpr (Op == log1p) return vector_math::log1p(d, x);
  else if constexpr (Op == asin) return vector_math::asin(d, x);
  else if constexpr (Op == acos) return vector_math::acos(d, x);
  else if constexpr (Op == atan) return vector_math::atan(d, x);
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
  else if constexpr (Op == copy_sign) return hn::CopySign(a, b);
  else if constexpr (Op == atan2) return vector_math::atan2(hn::DFromV<V>(), a, b);
  // clang-format on
}

/// Whether four vectors of `width` floats are worth doing at once. These functions are long chains of dependent
/// operations, and the processor looks too little ahead to overlap them itself. The rarer ones would lengthen the build
/// too much for the narrower vectors.
constexpr bool is_interleaved(ScalarOp op, int64_t width) {
  if (op == exp || op == log || op == tanh || op == sigmoid) return width > 4;
  return width > 8 && (op == erf || op == log1p || op == expm1 || op == atan || op == asin || op == acos);
}

template <ScalarOp Op, class T>
void unary_loop(void* out, const void* a, const void*, const void*, int64_t count, unsigned) {
  const hn::ScalableTag<T> d;
  const T* from = static_cast<const T*>(a);
  T* to = static_cast<T*>(out);
  constexpr int64_t width = lanes_of<hn::ScalableTag<T>>;
  if constexpr (std::is_same_v<T, float> && is_interleaved(Op, width)) {
    const auto interleaved = [&](auto... i) RUNNEL_VECTOR_LAMBDA {
      const hn::Vec<decltype(d)> results[] = {apply<Op>(d, hn::LoadU(d, from + i * width))...};
      (hn::StoreU(results[i], d, to + i * width), ...);
    };
    for (; count >= 4 * width; count -= 4 * width, from += 4 * width, to += 4 * width) interleaved(0, 1, 2, 3);
  }
  for (int64_t i = 0; i < count; i += width) {
    const SomeLanes lanes{count - i};
    lanes.store(apply<Op>(d, lanes.load(d, from + i)), d, to + i);
  }
}

template <ScalarOp Op, class D>
HWY_INLINE void binary_vectors(D d, void* out, const void* a, const void* b, int64_t count, unsigned uniform) {
  const Argument<D> left(a, uniform, 0);
  const Argument<D> right(b, uniform, 1);
  for_each_vector(d, count, [&](int64_t i, auto lanes) RUNNEL_VECTOR_LAMBDA {
    lanes.store(combine<Op>(left.at(i, lanes), right.at(i, lanes)), d, static_cast<hn::TFromD<D>*>(out) + i);
  });
}

template <ScalarOp Op, class T>
void binary_loop(void* out, const void* a, const void* b, const void*, int64_t count, unsigned uniform) {
  // A load cannot take its value straight from a masked store, which would stall scalar arithmetic at every step.
  if (count == 1) return binary_vectors<Op>(hn::CappedTag<T, 1>(), out, a, b, 1, 0);
  binary_vectors<Op>(hn::ScalableTag<T>(), out, a, b, count, uniform);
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
  for (int64_t i = 0; i < count; i += lanes_of<D>) {
    const SomeLanes lanes{count - i};
    lanes.store(function(to, widen(d, left.at(i, lanes)), widen(d, right.at(i, lanes))), to,
                static_cast<Out*>(out) + i);
  }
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

/// For the rarer operations, which have no special case for one element.
template <ScalarOp Op, class T>
void plain_binary_loop(void* out, const void* a, const void* b, const void*, int64_t count, unsigned uniform) {
  widened_vectors<T, T>(hn::ScalableTag<T>(), out, a, b, count, uniform,
                        [](auto, auto x, auto y) RUNNEL_VECTOR_LAMBDA { return combine<Op>(x, y); });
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

// Without fused multiply-add, the scalar loops do these.
#if HWY_NATIVE_FMA
/// Gives `function(x, y)` of two arrays of `T`, computed as doubles.
template <class T, class Function>
HWY_INLINE void in_doubles(void* out, const void* a, const void* b, int64_t count, unsigned uniform,
                           const Function& function) {
  widened_vectors<T, T>(hn::ScalableTag<double>(), out, a, b, count, uniform,
                        [&](auto to, auto x, auto y) RUNNEL_VECTOR_LAMBDA {
                          // clang-format off
    if constexpr (std::is_same_v<T, float>) return hn::DemoteTo(to, function(x, y));
    else return function(x, y);
                          // clang-format on
                        });
}

/// Most powers have one exponent for all, and a plain one. Products of doubles keep within the error of `pow`: any
/// number of them for a float, and two for a double.
template <class T>
void pow_loop(void* out, const void* a, const void* b, const void*, int64_t count, unsigned uniform) {
  using D = hn::ScalableTag<double>;
  constexpr bool is_float = std::is_same_v<T, float>;
  const T exponent = (uniform & 2) != 0 ? *static_cast<const T*>(b) : 0;
  if (exponent == 2) return binary_loop<mul, T>(out, a, a, nullptr, count, (uniform & 1) * 3);
  if (exponent == 0.5) {
    // Unlike square roots, the powers of -0 and of minus infinity are positive.
    const hn::ScalableTag<T> d;
    const Argument<hn::ScalableTag<T>> bases(a, uniform, 0);
    return for_each_vector(d, count, [&](int64_t i, auto lanes) RUNNEL_VECTOR_LAMBDA {
      const auto x = bases.at(i, lanes);
      lanes.store(hn::Abs(hn::IfThenElse(hn::IsInf(x), x, hn::Sqrt(x))), d, static_cast<T*>(out) + i);
    });
  }
  const bool is_small = is_float ? std::abs(exponent) <= 64 : exponent >= -1 && exponent <= 3;
  if (const int n = is_small ? static_cast<int>(exponent) : 0; n != 0 && static_cast<T>(n) == exponent) {
    return in_doubles<T>(out, a, b, count, uniform,
                         [n](auto x, auto) RUNNEL_VECTOR_LAMBDA { return vector_math::whole_power(D(), x, n); });
  }
  in_doubles<T>(out, a, b, count, uniform, [](auto x, auto y) RUNNEL_VECTOR_LAMBDA {
    // clang-format off
    if constexpr (is_float) return vector_math::pow_of_floats(D(), x, y);
    else return vector_math::pow(D(), x, y);
    // clang-format on
  });
}

/// The remainder is exact while the quotient fits the mantissa. The rounded quotient may be one too many.
template <class T>
void floor_mod_loop(void* out, const void* a, const void* b, const void*, int64_t count, unsigned uniform) {
  using D = hn::ScalableTag<T>;
  const D d;
  const Argument<D> dividends(a, uniform, 0);
  const Argument<D> divisors(b, uniform, 1);
  const auto zero = hn::Zero(d);
  for_each_vector(d, count, [&](int64_t i, auto lanes) RUNNEL_VECTOR_LAMBDA {
    T* to = static_cast<T*>(out) + i;
    const auto x = dividends.at(i, lanes);
    const auto y = lanes.pad(d, divisors.at(i, lanes), hn::Set(d, 1));
    const auto quotient = hn::Floor(hn::Abs(x / y));
    if (!hn::AllTrue(d,
                     hn::And(hn::Lt(quotient, hn::Set(d, 1 / std::numeric_limits<T>::epsilon())), hn::IsFinite(y)))) {
      return scalar_loop(floor_mod, dtype_of<T>)(to, dividends.address(i), divisors.address(i), nullptr,
                                                 std::min(count - i, lanes_of<D>), uniform);
    }
    const auto rest = hn::NegMulAdd(quotient, hn::Abs(y), hn::Abs(x));
    const auto remainder = hn::CopySign(hn::IfThenElse(hn::Lt(rest, zero), rest + hn::Abs(y), rest), x);
    const auto is_opposite = hn::Lt(hn::Xor(remainder, hn::And(y, hn::SignBit(d))), zero);
    lanes.store(hn::IfThenElse(is_opposite, remainder + y, remainder), d, to);
  });
}
#endif

template <class Word>
void copy_loop(void* out, const void* a, const void*, const void*, int64_t count, unsigned uniform) {
  using D = hn::ScalableTag<Word>;
  const Argument<D> from(a, uniform, 0);
  for_each_vector(D(), count, [&](int64_t i, auto lanes) RUNNEL_VECTOR_LAMBDA {
    lanes.store(from.at(i, lanes), D(), static_cast<Word*>(out) + i);
  });
}

/// The integer type that carries the bits of a 16-bit float.
template <class T>
using Stored = std::conditional_t<std::is_class_v<T>, uint16_t, T>;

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

template <class T>
Loop float_loop(ScalarOp op) {
  // clang-format off
  switch (op) {
    case add: return binary_loop<add, T>;
    case sub: return binary_loop<sub, T>;
    case mul: return binary_loop<mul, T>;
    case div: return binary_loop<div, T>;
    case max: return binary_loop<max, T>;
    case min: return binary_loop<min, T>;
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
    case log1p: return unary_loop<log1p, T>;
    case asin: return unary_loop<asin, T>;
    case acos: return unary_loop<acos, T>;
    case atan: return unary_loop<atan, T>;
#if HWY_NATIVE_FMA
    case pow: return pow_loop<T>;
    case floor_mod: return floor_mod_loop<T>;
#endif
    default: return nullptr;
  }
  // clang-format on
}

template <class T>
Loop bit_loop(ScalarOp op) {
  using Word = hwy::MakeUnsigned<T>;
  // clang-format off
  switch (op) {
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
  if (dtype == DType::float32 && op == rsqrt) return unary_loop<rsqrt, float>;
  if (dtype == DType::float32) return op == erf ? unary_loop<erf, float> : float_loop<float>(op);
  if (dtype == DType::float64) return float_loop<double>(op);
  return dtype == DType::boolean && op == logical_not ? unary_loop<logical_not, uint8_t> : nullptr;
}

Loop cast_for([[maybe_unused]] DType from, [[maybe_unused]] DType to) {
#if RUNNEL_CONVERTS_NARROW_FLOATS
  if (from == DType::float16 && to == DType::float32) return cast_loop<Half, float>;
  if (from == DType::bfloat16 && to == DType::float32) return cast_loop<BFloat16, float>;
  if (from == DType::float32 && to == DType::float16) return cast_loop<float, Half>;
  if (from == DType::float32 && to == DType::bfloat16) return cast_loop<float, BFloat16>;
#endif
  return nullptr;
}

Loop copy_for(size_t width) {
  if (width <= 2) return width == 1 ? copy_loop<uint8_t> : copy_loop<uint16_t>;
  return width == 4 ? copy_loop<uint32_t> : width == 8 ? copy_loop<uint64_t> : nullptr;
}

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
