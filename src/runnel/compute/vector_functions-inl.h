// Trigonometry, powers, expm1 and erfc, on the terms of vector_math-inl.h. Include this after <hwy/foreach_target.h>.

#if defined(RUNNEL_COMPUTE_VECTOR_FUNCTIONS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RUNNEL_COMPUTE_VECTOR_FUNCTIONS_INL_H
#undef RUNNEL_COMPUTE_VECTOR_FUNCTIONS_INL_H
#else
#define RUNNEL_COMPUTE_VECTOR_FUNCTIONS_INL_H
#endif

#include <cmath>

#include "runnel/compute/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runnel::HWY_NAMESPACE::vector_math {

constexpr double alternating(int i) { return i % 2 == 0 ? 1 : -1; }
constexpr double sine_coefficient(int i) { return alternating(i) * inverse_factorial(2 * i + 1); }
constexpr double cosine_coefficient(int i) { return alternating(i) * inverse_factorial(2 * i); }
constexpr double atan_coefficient(int i) { return alternating(i) / (2 * i + 1); }

/// Within 2.5 ULP.
template <class D, class V>
HWY_INLINE V expm1(D d, V x) {
  // Beyond this, one of e^x and 1 is lost beside the other.
  const V far = hn::Set(d, 40);
  V n;
  const V p = split_exp(d, at_most(max(x, hn::Neg(far)), hn::Set(d, Format<hn::TFromD<D>>::is_float ? 90 : 711)), n);
  const V scale = power_of_two(d, n);
  const V near = hn::MulAdd(p, scale, hn::Sub(scale, hn::Set(d, 1)));
  return hn::CopySign(hn::IfThenElse(hn::Gt(x, far), join_exp(d, p, n), near), x);
}

// Least-squares fits of exp(z^2) erfc(z) / t in powers of 2t - 1, where t = 3 / (3 + z), up to where erfc underflows.
inline constexpr std::array float_tail{0.358002334,   0.294465018,     0.196740415,    0.103483698,   0.0398722551,
                                       0.00897060292, -0.000536310145, -0.00102427061, 2.61625358e-05};
inline constexpr std::array double_tail{0.35800230236278013,     0.29446481772329469,     0.19674278570133616,
                                        0.10348908730036735,     0.03984258709735361,     0.0089424115350442996,
                                        -0.00040413890477281403, -0.0010113539100055054,  -0.00018276963484943081,
                                        9.2258626913296147e-05,  3.5852494054318474e-05,  -1.0129923528859672e-05,
                                        -5.8194639432064263e-06, 1.5755796333783985e-06,  9.1430265693181361e-07,
                                        -3.2010336101090775e-07, -1.278486456119577e-07,  6.3953456666920447e-08,
                                        1.07845193361066e-08,    -8.0443794900678531e-09, 3.7207495876143471e-10};

constexpr double float_tail_coefficient(int i) { return float_tail[i]; }
constexpr double double_tail_coefficient(int i) { return double_tail[i]; }

/// Within 8 + x^2 ULP for floats and 24 + x^2 for doubles: the rounding of x^2 shows in its exponential.
template <class D, class V>
HWY_INLINE V erfc(D d, V x) {
  constexpr bool is_float = Format<hn::TFromD<D>>::is_float;
  const V t = hn::Div(hn::Set(d, 3), hn::Add(hn::Abs(x), hn::Set(d, 3)));
  const V fit = polynomial<(is_float ? float_tail_coefficient : double_tail_coefficient), 0,
                           (is_float ? float_tail.size() : double_tail.size()) - 1>(
      d, hn::MulAdd(t, hn::Set(d, 2), hn::Set(d, -1)));
  const V tail = hn::Mul(hn::Mul(fit, t), exp(d, hn::Neg(hn::Mul(x, x))));
  return hn::IfThenElse(hn::Lt(x, hn::Zero(d)), hn::Sub(hn::Set(d, 2), tail), tail);
}

enum class Circular { sine, cosine, tangent };

template <Circular Function, class T>
HWY_NOINLINE void circular_by_library(T* lanes, size_t count) {
  for (T* x = lanes; x != lanes + count; ++x) {
    *x = Function == Circular::sine ? std::sin(*x) : Function == Circular::cosine ? std::cos(*x) : std::tan(*x);
  }
}

/// The sine and cosine are within 2 ULP, and the tangent within 4.
template <Circular Function, class D, class V>
HWY_INLINE V circular(D d, V x) {
  using T = hn::TFromD<D>;
  using F = Format<T>;
  const V magnitude = hn::Abs(x);
  // Three parts of pi / 2 take away this many quarter turns, if their products are not rounded.
  if (!HWY_NATIVE_FMA || !hn::AllFalse(d, hn::Gt(magnitude, hn::Set(d, F::is_float ? 0x1p18 : 0x1p40)))) {
    std::array<T, hn::MaxLanes(D())> lanes;
    hn::StoreU(x, d, lanes.data());
    circular_by_library<Function>(lanes.data(), lanes.size());
    return hn::LoadU(d, lanes.data());
  }
  const V n = nearest_product(d, magnitude, 2 * std::numbers::inv_pi_v<T>);
  V r = hn::NegMulAdd(n, hn::Set(d, std::numbers::pi_v<T> / 2), magnitude);
  r = hn::NegMulAdd(n, hn::Set(d, F::is_float ? -0x1.777a5cp-25 : 0x1.1a62633145c07p-54), r);
  r = hn::NegMulAdd(n, hn::Set(d, F::is_float ? -0x1.ee59dap-50 : -0x1.f1976b7ed8fbcp-110), r);
  const V r2 = hn::Mul(r, r);
  const V sine = hn::MulAdd(hn::Mul(r, r2), polynomial<sine_coefficient, 1, F::is_float ? 4 : 8>(d, r2), r);
  const V cosine = polynomial<cosine_coefficient, 0, F::is_float ? 5 : 8>(d, r2);

  // The cosine is the sine of a quarter turn more. Bit 0 of the turns swaps the two, and bit 1 gives the sign.
  const hn::RebindToUnsigned<D> du;
  const auto turns = hn::BitCast(du, hn::Add(n, hn::Set(d, F::rounder + (Function == Circular::cosine ? 1 : 0))));
  const auto swapped = hn::RebindMask(d, hn::TestBit(turns, hn::Set(du, 1)));
  const V value = hn::IfThenElse(swapped, cosine, sine);
  const V sign = Function == Circular::cosine ? hn::Zero(d) : hn::And(x, hn::SignBit(d));
  if constexpr (Function == Circular::tangent) {
    return hn::Xor(hn::Div(value, hn::IfThenElse(swapped, hn::Neg(sine), cosine)), sign);
  }
  const V opposite = hn::BitCast(d, hn::ShiftLeft<8 * sizeof(T) - 1>(hn::ShiftRight<1>(turns)));
  return hn::Xor(value, hn::Xor(sign, opposite));
}

/// Holds for -0 too.
template <class D, class V>
HWY_INLINE auto has_sign_bit(D d, V x) {
  return hn::Lt(hn::CopySignToAbs(hn::Set(d, 1), x), hn::Zero(d));
}

/// Within 3 ULP.
template <class D, class V>
HWY_INLINE V atan2(D d, V y, V x) {
  using T = hn::TFromD<D>;
  constexpr T pi = std::numbers::pi_v<T>;
  const V one = hn::Set(d, 1);
  const V run = hn::Abs(x);
  const V rise = hn::Abs(y);
  // Fold the plane into the first eighth of a turn. Two zeros lie on its axis, and two infinities on its diagonal.
  const auto steep = hn::Gt(rise, run);
  const V quotient = hn::Div(hn::IfThenElse(steep, run, rise), hn::IfThenElse(steep, rise, run));
  const V slope = hn::IfThenElse(hn::Eq(rise, run), hn::IfThenZeroElse(hn::Eq(run, hn::Zero(d)), one), quotient);

  // Measuring the upper part from the diagonal keeps the series' argument at most one half.
  const auto upper = hn::Gt(slope, hn::Set(d, 0.5));
  const V t = hn::IfThenElse(upper, hn::Div(hn::Sub(slope, one), hn::Add(slope, one)), slope);
  const V t2 = hn::Mul(t, t);
  V angle = hn::MulAdd(hn::Mul(t, t2), polynomial<atan_coefficient, 1, Format<T>::is_float ? 10 : 24>(d, t2), t);
  angle = hn::Add(angle, hn::IfThenElseZero(upper, hn::Set(d, pi / 4)));
  angle = hn::IfThenElse(steep, hn::Sub(hn::Set(d, pi / 2), angle), angle);
  return hn::CopySign(hn::IfThenElse(has_sign_bit(d, x), hn::Sub(hn::Set(d, pi), angle), angle), y);
}

/// For floats that have been widened to doubles. Narrowed again, it is within 0.51 ULP.
template <class D, class V>
HWY_INLINE V pow_of_floats(D d, V x, V y) {
  const V one = hn::Set(d, 1);
  const V base = hn::Abs(x);
  // These two give one even beside an infinity.
  const auto is_one = hn::Or(hn::Eq(y, hn::Zero(d)), hn::Eq(base, one));
  const V magnitude = hn::IfThenElse(is_one, one, exp(d, hn::Mul(y, log(d, base))));
  const auto negative = has_sign_bit(d, x);
  if (hn::AllFalse(d, negative)) return magnitude;

  const V half = hn::Mul(y, hn::Set(d, 0.5));
  const auto whole = hn::Eq(hn::Floor(y), y);
  const auto odd = hn::AndNot(hn::Eq(hn::Floor(half), half), whole);
  const auto has_no_root = hn::AndNot(whole, hn::And(hn::Lt(x, hn::Zero(d)), hn::IsFinite(x)));
  return hn::IfThenElse(has_no_root, hn::NaN(d), hn::IfThenElse(hn::And(negative, odd), hn::Neg(magnitude), magnitude));
}

}  // namespace runnel::HWY_NAMESPACE::vector_math
HWY_AFTER_NAMESPACE();

#endif
