// Arithmetic on vectors of float or double, right for every input: NaN, infinities, overflow and denormals.
// Errors are in units in the last place (ULP), with or without fused multiply-add, and hold over that whole range.
// docs/elementwise.md has them in one table.
// Include this after <hwy/foreach_target.h>: it is compiled once for each instruction set.

#if defined(RUNNEL_COMPUTE_VECTOR_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RUNNEL_COMPUTE_VECTOR_MATH_INL_H
#undef RUNNEL_COMPUTE_VECTOR_MATH_INL_H
#else
#define RUNNEL_COMPUTE_VECTOR_MATH_INL_H
#endif

#include <hwy/highway.h>

#include <array>
#include <limits>
#include <numbers>
#include <type_traits>

HWY_BEFORE_NAMESPACE();
namespace runnel::HWY_NAMESPACE::vector_math {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
struct Format {
  using Bits = hwy::MakeUnsigned<T>;
  static constexpr bool is_float = sizeof(T) == 4;
  static constexpr int mantissa_bits = std::numeric_limits<T>::digits - 1;
  static constexpr int bias = std::numeric_limits<T>::max_exponent - 1;
  static constexpr T infinity = std::numeric_limits<T>::infinity();
  /// Adding this rounds a small number to an integer, which is then the sum's low bits.
  static constexpr T rounder = T{1.5} * (Bits{1} << mantissa_bits);
  /// Beyond this in either direction, e^x is zero or infinite.
  static constexpr T exp_limit = is_float ? 105 : 746;
  /// The first part of ln 2 is short enough that its product with any exponent is exact.
  static constexpr T ln2_high = is_float ? 0x1.62e4p-1 : 0x1.62e42feep-1;
  static constexpr T ln2_low = is_float ? 1.4286068203094172e-6 : 1.9082149292705877e-10;
};

/// Whether Highway's `Max` and `Min` give their second operand if either is NaN, as x86's instructions do.
inline constexpr bool extremes_prefer_second =
    HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_SSE4;

/// The larger and the smaller, or NaN if either is.
template <class V>
HWY_INLINE V max(V a, V b) {
  // clang-format off
  if constexpr (!hwy::IsFloat<hn::TFromV<V>>()) return hn::Max(a, b);
  else if constexpr (extremes_prefer_second) return hn::IfThenElse(hn::Eq(a, a), hn::Max(a, b), a);
  else return hn::IfThenElse(hn::Or(hn::Gt(a, b), hn::IsNaN(a)), a, b);
  // clang-format on
}
template <class V>
HWY_INLINE V min(V a, V b) {
  // clang-format off
  if constexpr (!hwy::IsFloat<hn::TFromV<V>>()) return hn::Min(a, b);
  else if constexpr (extremes_prefer_second) return hn::IfThenElse(hn::Eq(a, a), hn::Min(a, b), a);
  else return hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::IsNaN(a)), a, b);
  // clang-format on
}

/// Keeps a NaN.
template <class V>
HWY_INLINE V at_most(V x, V limit) {
  return extremes_prefer_second ? hn::Min(limit, x) : hn::IfThenElse(hn::Gt(x, limit), limit, x);
}

/// The sum of `Coefficient(i)` times x^(i - First), for `i` from `First` to `Last`.
template <double (*Coefficient)(int), int First, int Last, class D, class V>
HWY_INLINE V polynomial(D d, V x) {
  constexpr auto lowest = static_cast<hn::TFromD<D>>(Coefficient(First));
  if constexpr (First == Last) {
    return hn::Set(d, lowest);
  } else {
    return hn::MulAdd(polynomial<Coefficient, First + 1, Last>(d, x), x, hn::Set(d, lowest));
  }
}

constexpr double inverse_factorial(int i) { return i == 0 ? 1 : inverse_factorial(i - 1) / i; }
constexpr double atanh_coefficient(int i) { return 2.0 / (2 * i + 1); }

/// The integer nearest to `x * factor`. The product must be under 2^22.
template <class D, class V>
HWY_INLINE V nearest_product(D d, V x, hn::TFromD<D> factor) {
  const V rounder = hn::Set(d, Format<hn::TFromD<D>>::rounder);
  return hn::Sub(hn::MulAdd(x, hn::Set(d, factor), rounder), rounder);
}

/// For an integer `n` that is the exponent of a normal number.
template <class D, class V>
HWY_INLINE V power_of_two(D d, V n) {
  using F = Format<hn::TFromD<D>>;
  const auto biased = hn::BitCast(hn::RebindToUnsigned<D>(), hn::Add(n, hn::Set(d, F::rounder + F::bias)));
  return hn::BitCast(d, hn::ShiftLeft<F::mantissa_bits>(biased));
}

/// Gives `p`, and sets the integer `n`, so that e^x is 2^n (1 + p).
template <class D, class V>
HWY_INLINE V split_exp(D d, V x, V& n) {
  using T = hn::TFromD<D>;
  using F = Format<T>;
  n = nearest_product(d, x, std::numbers::log2e_v<T>);
  const V r = hn::NegMulAdd(n, hn::Set(d, F::ln2_low), hn::NegMulAdd(n, hn::Set(d, F::ln2_high), x));
  // |r| is at most ln(2) / 2, where the terms that Taylor's series leaves out come to under 0.1 ULP.
  return hn::MulAdd(hn::Mul(r, r), polynomial<inverse_factorial, 2, F::is_float ? 7 : 13>(d, r), r);
}

/// 2^n `x`, for an integer `n` that may be too large or too small for 2^n itself.
template <class D, class V>
HWY_INLINE V times_power_of_two(D d, V x, V n) {
#if HWY_TARGET == HWY_AVX3
  // The forms without a mask make GCC 12 warn of an uninitialized value.
  if constexpr (std::is_same_v<V, hn::Vec512<float>>) return V{_mm512_maskz_scalef_ps(0xffff, x.raw, n.raw)};
  if constexpr (std::is_same_v<V, hn::Vec512<double>>) return V{_mm512_maskz_scalef_pd(0xff, x.raw, n.raw)};
#endif
  const V half = nearest_product(d, n, 0.5);
  return hn::Mul(hn::Mul(x, power_of_two(d, half)), power_of_two(d, hn::Sub(n, half)));
}

/// 2^n (1 + p).
template <class D, class V>
HWY_INLINE V join_exp(D d, V p, V n) {
  return times_power_of_two(d, hn::Add(p, hn::Set(d, 1)), n);
}

/// `x`, brought within `limit` of zero. Keeps a NaN.
template <class V>
HWY_INLINE V within(V x, V limit) {
  if constexpr (extremes_prefer_second) return hn::Max(hn::Neg(limit), hn::Min(limit, x));
  return hn::CopySignToAbs(at_most(hn::Abs(x), limit), x);
}

/// Within 1.5 ULP.
template <class D, class V>
HWY_INLINE V exp(D d, V x) {
  const V limit = hn::Set(d, Format<hn::TFromD<D>>::exp_limit);
  V n;
  const V p = split_exp(d, within(x, limit), n);
  return join_exp(d, p, n);
}

/// Gives `f`, and sets the integer `k`, so that a finite `x` above zero is 2^k (1 + f), with 1 + f between the square
/// roots of 1/2 and 2.
template <class D, class V>
HWY_INLINE V split_log(D d, V x, V& k) {
  using T = hn::TFromD<D>;
  using F = Format<T>;
  const V one = hn::Set(d, 1);
#if HWY_TARGET == HWY_AVX3
  if constexpr (sizeof(V) == 64) {
    // Halved first, lest the product overflow. A denormal is shifted up instead, lest it lose bits.
    const auto small = hn::Lt(x, one);
    const V moved = hn::Mul(x, hn::IfThenElse(small, hn::Set(d, std::numbers::sqrt2_v<T> * 0x1p60),
                                              hn::Set(d, std::numbers::sqrt2_v<T> / 2)));
    // clang-format off
    if constexpr (F::is_float) k = V{_mm512_maskz_getexp_ps(0xffff, moved.raw)};
    else k = V{_mm512_maskz_getexp_pd(0xff, moved.raw)};
    // clang-format on
    k = hn::Add(k, hn::IfThenElse(small, hn::Set(d, -60), one));
    return hn::Sub(times_power_of_two(d, x, hn::Neg(k)), one);
  }
#endif
  const hn::RebindToUnsigned<D> du;
  const auto denormal = hn::Lt(x, hn::Set(d, std::numeric_limits<T>::min()));
  const V normal = hn::IfThenElse(denormal, hn::Mul(x, hn::Set(d, typename F::Bits{1} << F::mantissa_bits)), x);
  const auto one_bits = hn::BitCast(du, one);
  const auto carry = hn::Sub(one_bits, hn::BitCast(du, hn::Set(d, std::numbers::sqrt2_v<T> / 2)));
  const auto biased = hn::ShiftRight<F::mantissa_bits>(hn::Add(hn::BitCast(du, normal), carry));
  const auto mantissa = hn::Add(hn::Sub(hn::BitCast(du, normal), hn::ShiftLeft<F::mantissa_bits>(biased)), one_bits);
  const V offset =
      hn::Add(hn::Set(d, F::rounder + F::bias), hn::IfThenElseZero(denormal, hn::Set(d, F::mantissa_bits)));
  k = hn::Sub(hn::Or(hn::BitCast(d, biased), hn::Set(d, F::rounder)), offset);
  return hn::Sub(hn::BitCast(d, mantissa), one);
}

/// The logarithm of 2^k (1 + f).
template <class D, class V>
HWY_INLINE V join_log(D d, V f, V k) {
  using F = Format<hn::TFromD<D>>;
  // log(1 + f) is 2 atanh(s) = 2s + s * tail, and 2s = f - s * f. Adding the exact f last hides the rounding of s.
  const V s = hn::Div(f, hn::Add(f, hn::Set(d, 2)));
  const V s2 = hn::Mul(s, s);
  const V f_less_tail = hn::NegMulAdd(s2, polynomial<atanh_coefficient, 1, F::is_float ? 4 : 10>(d, s2), f);
  const V small = hn::NegMulAdd(s, f_less_tail, hn::Mul(k, hn::Set(d, F::ln2_low)));
  return hn::MulAdd(k, hn::Set(d, F::ln2_high), hn::Add(small, f));
}

/// `logarithm` where `x` is finite and above zero, and elsewhere what the logarithm of `x` is.
template <class D, class V>
HWY_INLINE V log_at_limits(D d, V x, V logarithm) {
  const V infinity = hn::Set(d, Format<hn::TFromD<D>>::infinity);
  const V not_positive = hn::IfThenElse(hn::Eq(x, hn::Zero(d)), hn::Neg(infinity), hn::NaN(d));
  return hn::IfThenElse(hn::Gt(x, hn::Zero(d)), hn::IfThenElse(hn::Eq(x, infinity), x, logarithm), not_positive);
}

/// Within 1.5 ULP.
template <class D, class V>
HWY_INLINE V log(D d, V x) {
  V k;
  const V f = split_log(d, x, k);
  return log_at_limits(d, x, join_log(d, f, k));
}

/// Within 3 ULP.
template <class D, class V>
HWY_INLINE V tanh(D d, V x) {
  // With e = e^(2|x|) - 1 it is e / (e + 2), which loses nothing near zero. It rounds to one well before |x| = 20.
  const V magnitude = at_most(hn::Abs(x), hn::Set(d, 20));
  V n;
  const V p = split_exp(d, hn::Add(magnitude, magnitude), n);
  const V scale = power_of_two(d, n);
  const V e = hn::MulAdd(p, scale, hn::Sub(scale, hn::Set(d, 1)));
  return hn::CopySign(hn::Div(e, hn::Add(e, hn::Set(d, 2))), x);
}

/// Within 3 ULP.
template <class D, class V>
HWY_INLINE V sigmoid(D d, V x) {
  // An exponent at or below zero cannot overflow, so the far negative tail keeps its precision.
  const V one = hn::Set(d, 1);
  V n;
  const V p = split_exp(d, hn::Neg(at_most(hn::Abs(x), hn::Set(d, Format<hn::TFromD<D>>::exp_limit))), n);
  const V e = join_exp(d, p, n);
  return hn::Div(hn::IfThenElse(hn::Lt(x, hn::Zero(d)), e, one), hn::Add(one, e));
}

}  // namespace runnel::HWY_NAMESPACE::vector_math
HWY_AFTER_NAMESPACE();

#endif
