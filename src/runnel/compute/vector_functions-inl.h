// Trigonometry, powers and error functions, on the terms of vector_math-inl.h.
// Include this after <hwy/foreach_target.h>.

#if defined(RUNNEL_COMPUTE_VECTOR_FUNCTIONS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RUNNEL_COMPUTE_VECTOR_FUNCTIONS_INL_H
#undef RUNNEL_COMPUTE_VECTOR_FUNCTIONS_INL_H
#else
#define RUNNEL_COMPUTE_VECTOR_FUNCTIONS_INL_H
#endif

#include <bit>
#include <cmath>

#include "runnel/compute/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runnel::HWY_NAMESPACE::vector_math {

constexpr double alternating(int i) { return i % 2 == 0 ? 1 : -1; }
constexpr double sine_coefficient(int i) { return alternating(i) * inverse_factorial(2 * i + 1); }
constexpr double cosine_coefficient(int i) { return alternating(i) * inverse_factorial(2 * i); }

template <const auto& Coefficients>
constexpr double element_of(int i) {
  return Coefficients[i];
}

/// The polynomial for the type of the lanes. Its constant term comes first.
template <const auto& ForFloats, const auto& ForDoubles = ForFloats, class D, class V>
HWY_INLINE V listed_polynomial(D d, V x) {
  if constexpr (Format<hn::TFromD<D>>::is_float) {
    return polynomial<element_of<ForFloats>, 0, ForFloats.size() - 1>(d, x);
  } else {
    return polynomial<element_of<ForDoubles>, 0, ForDoubles.size() - 1>(d, x);
  }
}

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

/// Within 2 ULP.
template <class D, class V>
HWY_INLINE V log1p(D d, V x) {
  const V sum = hn::Add(x, hn::Set(d, 1));
  V k;
  const V f = split_log(d, sum, k);
  // What the sum lost in rounding goes back in. Beside a huge sum it is nothing.
  const V lost = hn::Sub(x, hn::Sub(sum, hn::Set(d, 1)));
  const V restored = hn::MulAdd(lost, power_of_two(d, hn::Neg(at_most(k, hn::Set(d, 100)))), f);
  return hn::CopySign(log_at_limits(d, sum, join_log(d, restored, k)), x);
}

/// For floats. Within 1.5 ULP. A root and a quotient would both wait for the divider.
template <class D, class V>
HWY_INLINE V rsqrt(D d, V x) {
#if HWY_TARGET == HWY_AVX3
  // One step of Newton's method from 14 bits. It gives NaN at zero and infinity, where the guess is exact.
  const V guess{_mm512_maskz_rsqrt14_ps(0xffff, x.raw)};
  const V error = hn::NegMulAdd(hn::Mul(x, guess), guess, hn::Set(d, 1));
  return hn::IfThenElse(hn::Eq(error, error), hn::MulAdd(hn::Mul(guess, hn::Set(d, 0.5)), error, guess), guess);
#else
  return hn::Div(hn::Set(d, 1), hn::Sqrt(x));
#endif
}

// A minimax fit of erf(x) / x, as a quotient of polynomials in x^2, up to where a float rounds to one.
inline constexpr std::array erf_top{1.12837915,    0.190568866,    0.0527666097,
                                    0.00377164125, 0.000284851217, 2.04659597e-06};
inline constexpr std::array erf_bottom{1.0, 0.502219992, 0.114172981, 0.0149813631, 0.00116368917, 3.80540436e-05};

/// For floats. Within 7 ULP.
template <class D, class V>
HWY_INLINE V erf(D d, V x) {
  const V one = hn::Set(d, 1);
  const V x2 = hn::Mul(x, x);
  const V fit = hn::Div(hn::Mul(x, listed_polynomial<erf_top>(d, x2)), listed_polynomial<erf_bottom>(d, x2));
  return within(hn::IfThenElse(hn::Gt(x2, hn::Set(d, 15.4)), x, fit), one);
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

/// Within 8 + x^2 ULP for floats and 24 + x^2 for doubles: the rounding of x^2 shows in its exponential.
template <class D, class V>
HWY_INLINE V erfc(D d, V x) {
  const V t = hn::Div(hn::Set(d, 3), hn::Add(hn::Abs(x), hn::Set(d, 3)));
  const V fit = listed_polynomial<float_tail, double_tail>(d, hn::MulAdd(t, hn::Set(d, 2), hn::Set(d, -1)));
  const V tail = hn::Mul(hn::Mul(fit, t), exp(d, hn::Neg(hn::Mul(x, x))));
  return hn::IfThenElse(hn::Lt(x, hn::Zero(d)), hn::Sub(hn::Set(d, 2), tail), tail);
}

enum class Circular { sine, cosine, tangent };

/// Passes over zeros, which stand for the lanes that are not wanted.
template <Circular Function, class T>
HWY_NOINLINE void circular_by_library(T* lanes, size_t count) {
  for (T* x = lanes; x != lanes + count; ++x) {
    if (*x == 0) continue;
    *x = Function == Circular::sine ? std::sin(*x) : Function == Circular::cosine ? std::cos(*x) : std::tan(*x);
  }
}

/// Short of this, three parts of pi / 2 take away the quarter turns, if their products are not rounded.
template <class D, class V>
HWY_INLINE auto is_many_turns(D d, V x) {
  return hn::Gt(hn::Abs(x), hn::Set(d, Format<hn::TFromD<D>>::is_float ? 0x1p18 : 0x1p40));
}

/// `circular`, where there is fused multiply-add and `x` is not many turns.
template <Circular Function, class D, class V>
HWY_INLINE V circular_near(D d, V x) {
  using T = hn::TFromD<D>;
  using F = Format<T>;
  const V magnitude = hn::Abs(x);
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

/// The sine and cosine are within 2 ULP, and the tangent within 4.
template <Circular Function, class D, class V>
HWY_INLINE V circular(D d, V x) {
  const auto is_far = HWY_NATIVE_FMA ? is_many_turns(d, x) : hn::Not(hn::Eq(x, hn::Zero(d)));
  const V near = circular_near<Function>(d, x);
  if (HWY_LIKELY(hn::AllFalse(d, is_far))) return near;
  std::array<hn::TFromD<D>, hn::MaxLanes(D())> lanes;
  hn::StoreU(hn::IfThenElseZero(is_far, x), d, lanes.data());
  circular_by_library<Function>(lanes.data(), lanes.size());
  return hn::IfThenElse(is_far, hn::LoadU(d, lanes.data()), near);
}

/// Holds for -0 too.
template <class D, class V>
HWY_INLINE auto has_sign_bit(D d, V x) {
  return hn::Lt(hn::CopySignToAbs(hn::Set(d, 1), x), hn::Zero(d));
}

// Minimax fits of (f(x) - x) / x^3 in powers of x^2: for the arctangent up to 1, and for the arcsine up to 1/2.
inline constexpr std::array float_atan{-0.333331527,  0.199937731,  -0.142110576,  0.106660137,
                                       -0.0755223376, 0.0432120913, -0.0163680698, 0.00292072769};
inline constexpr std::array double_atan{
    -0.33333333333333071,   0.1999999999995147,     -0.14285714282575665,    0.11111111007041134,
    -0.090909070032366007,  0.07692279841967431,    -0.066664040781814315,   0.058805279311847224,
    -0.052535190501491268,  0.047223238446193951,   -0.042191830901683547,   0.036641992861788798,
    -0.029903985338659914,  0.021985006006903968,   -0.013900701369245268,   0.0071966017409227827,
    -0.0028849685544594457, 0.00083133935278836639, -0.00015216462270524906, 1.3225448915220175e-05};
inline constexpr std::array float_asin{0.166667525, 0.0749529762, 0.0454703775, 0.0241795136, 0.0421663022};
inline constexpr std::array double_asin{0.16666666666665408,  0.075000000003369954, 0.044642856828342625,
                                        0.030381959136387759, 0.022371758064253823, 0.017359704555766946,
                                        0.013885237510344936, 0.012169198248833994, 0.0065280329627915318,
                                        0.019528108314112849, -0.01622400857502063, 0.031912103868408641};

/// The angle of a line whose `slope` is from 0 to 1, or where it is `steep`, of its mirror image in the diagonal.
template <class D, class V, class Mask>
HWY_INLINE V angle_of_slope(D d, V slope, Mask steep) {
  const V square = hn::Mul(slope, slope);
  const V angle = hn::MulAdd(hn::Mul(slope, square), listed_polynomial<float_atan, double_atan>(d, square), slope);
  return hn::IfThenElse(steep, hn::Sub(hn::Set(d, std::numbers::pi / 2), angle), angle);
}

/// Within 2.5 ULP.
template <class D, class V>
HWY_INLINE V atan(D d, V x) {
  const V one = hn::Set(d, 1);
  const V rise = hn::Abs(x);
  const auto steep = hn::Gt(rise, one);
  return hn::CopySignToAbs(angle_of_slope(d, hn::IfThenElse(steep, hn::Div(one, rise), rise), steep), x);
}

/// Within 3 ULP.
template <class D, class V>
HWY_INLINE V atan2(D d, V y, V x) {
  const V run = hn::Abs(x);
  const V rise = hn::Abs(y);
  // Fold the plane into the first eighth of a turn. Two zeros lie on its axis, and two infinities on its diagonal.
  const auto steep = hn::Gt(rise, run);
  const V quotient = hn::Div(hn::IfThenElse(steep, run, rise), hn::IfThenElse(steep, rise, run));
  const V diagonal = hn::IfThenZeroElse(hn::Eq(run, hn::Zero(d)), hn::Set(d, 1));
  const V angle = angle_of_slope(d, hn::IfThenElse(hn::Eq(rise, run), diagonal, quotient), steep);
  return hn::CopySign(hn::IfThenElse(has_sign_bit(d, x), hn::Sub(hn::Set(d, std::numbers::pi), angle), angle), y);
}

/// The arcsine of |x| up to a half. Beyond, where the arcsine grows steep, it is the arccosine of |x|.
template <class D, class V, class Mask>
HWY_INLINE V nearer_angle(D d, V x, Mask beyond) {
  const V half = hn::Set(d, 0.5);
  const V square = hn::IfThenElse(beyond, hn::NegMulAdd(hn::Abs(x), half, half), hn::Mul(x, x));
  const V sine = hn::IfThenElse(beyond, hn::Sqrt(square), hn::Abs(x));
  const V angle = hn::MulAdd(hn::Mul(sine, square), listed_polynomial<float_asin, double_asin>(d, square), sine);
  return hn::IfThenElse(beyond, hn::Add(angle, angle), angle);
}

/// Within 2.5 ULP.
template <class D, class V>
HWY_INLINE V asin(D d, V x) {
  const auto beyond = hn::Gt(hn::Abs(x), hn::Set(d, 0.5));
  const V angle = nearer_angle(d, x, beyond);
  return hn::CopySignToAbs(hn::IfThenElse(beyond, hn::Sub(hn::Set(d, std::numbers::pi / 2), angle), angle), x);
}

/// Within 1.5 ULP.
template <class D, class V>
HWY_INLINE V acos(D d, V x) {
  const auto beyond = hn::Gt(hn::Abs(x), hn::Set(d, 0.5));
  const V angle = hn::CopySignToAbs(nearer_angle(d, x, beyond), x);
  const V start = hn::IfThenElseZero(hn::Lt(x, hn::Zero(d)), hn::Set(d, std::numbers::pi));
  return hn::IfThenElse(beyond, hn::Add(start, angle), hn::Sub(hn::Set(d, std::numbers::pi / 2), angle));
}

/// By repeated squaring. `n` is not zero.
template <class D, class V>
HWY_INLINE V whole_power(D d, V x, int n) {
  const auto bits = static_cast<unsigned>(std::abs(n));
  V power = x;
  for (unsigned bit = std::bit_floor(bits) / 2; bit != 0; bit /= 2) {
    power = hn::Mul(power, power);
    if ((bits & bit) != 0) power = hn::Mul(power, x);
  }
  return n < 0 ? hn::Div(hn::Set(d, 1), power) : power;
}

/// x^y, given what e^(y log |x|) is.
template <class D, class V>
HWY_INLINE V finish_power(D d, V x, V y, V exponential) {
  const V one = hn::Set(d, 1);
  // These two give one even beside an infinity.
  const V magnitude = hn::IfThenElse(hn::Or(hn::Eq(y, hn::Zero(d)), hn::Eq(hn::Abs(x), one)), one, exponential);
  const auto negative = has_sign_bit(d, x);
  if (hn::AllFalse(d, negative)) return magnitude;

  const V half = hn::Mul(y, hn::Set(d, 0.5));
  const auto whole = hn::Eq(hn::Floor(y), y);
  const auto odd = hn::AndNot(hn::Eq(hn::Floor(half), half), whole);
  const auto has_no_root = hn::AndNot(whole, hn::And(hn::Lt(x, hn::Zero(d)), hn::IsFinite(x)));
  return hn::IfThenElse(has_no_root, hn::NaN(d), hn::IfThenElse(hn::And(negative, odd), hn::Neg(magnitude), magnitude));
}

/// For floats that have been widened to doubles, so its series stop early. Narrowed again, it is within 0.51 ULP.
template <class D, class V>
HWY_INLINE V pow_of_floats(D d, V x, V y) {
  const V ln2 = hn::Set(d, std::numbers::ln2);
  V k;
  const V f = split_log(d, hn::Abs(x), k);
  const V s = hn::Div(f, hn::Add(f, hn::Set(d, 2)));
  const V logarithm = hn::MulAdd(s, polynomial<atanh_coefficient, 0, 6>(d, hn::Mul(s, s)), hn::Mul(k, ln2));
  const V exponent = within(hn::Mul(y, log_at_limits(d, hn::Abs(x), logarithm)), hn::Set(d, Format<float>::exp_limit));
  const V n = nearest_product(d, exponent, std::numbers::log2e);
  const V mantissa = polynomial<inverse_factorial, 0, 8>(d, hn::NegMulAdd(n, ln2, exponent));
  return finish_power(d, x, y, hn::Mul(mantissa, power_of_two(d, n)));
}

/// `a` + `b`, where `a` is zero or the larger. What is lost in rounding is added to `lost`.
template <class V>
HWY_INLINE V add_keeping_error(V a, V b, V& lost) {
  const V sum = a + b;
  lost += (a - sum) + b;
  return sum;
}

/// The logarithm of a finite double above zero, to about 64 bits: the result and `low`. It needs fused multiply-add.
template <class D, class V>
HWY_INLINE V long_log(D d, V x, V& low) {
  using F = Format<double>;
  const V two = hn::Set(d, 2);
  const V two_thirds = hn::Set(d, 2.0 / 3);
  const V two_thirds_low = hn::Set(d, 0x1p-53 / 3);
  V k;
  const V f = split_log(d, x, k);
  // As in `join_log`, it is 2s + 2/3 s^3 + ..., and here the first two terms keep their rounding errors.
  V divisor_low = hn::Zero(d);
  const V divisor = add_keeping_error(two, f, divisor_low);
  const V inverse = hn::Set(d, 1) / divisor;
  const V s = f * inverse;
  const V s_low = hn::NegMulAdd(s, divisor_low, hn::NegMulAdd(s, divisor, f)) * inverse;
  const V s2 = s * s;
  const V s3 = s2 * s;
  const V s3_low = hn::MulAdd(hn::MulSub(s, s, s2), s, hn::MulSub(s2, s, s3));
  const V cubic = s3 * two_thirds;
  V rest = hn::MulAdd(s3_low, two_thirds, hn::MulAdd(s3, two_thirds_low, hn::MulSub(s3, two_thirds, cubic)));
  rest = hn::MulAdd(s_low, hn::MulAdd(s2, hn::MulAdd(s2, two, two), two), rest);
  const V leading = add_keeping_error(add_keeping_error(k * hn::Set(d, F::ln2_high), s + s, rest), cubic, rest);
  rest = hn::MulAdd(s3 * s2, polynomial<atanh_coefficient, 2, 12>(d, s2), hn::MulAdd(k, hn::Set(d, F::ln2_low), rest));
  low = hn::Zero(d);
  return add_keeping_error(leading, rest, low);
}

/// For doubles, with fused multiply-add. Within 1.5 ULP.
template <class D, class V>
HWY_INLINE V pow(D d, V x, V y) {
  using F = Format<double>;
  V low;
  const V logarithm = log_at_limits(d, hn::Abs(x), long_log(d, hn::Abs(x), low));
  const V product = y * logarithm;
  const V exponent = within(product, hn::Set(d, F::exp_limit));
  low = hn::IfThenElseZero(hn::Eq(exponent, product), hn::MulAdd(y, low, hn::MulSub(y, logarithm, product)));

  const V n = nearest_product(d, exponent, std::numbers::log2e);
  const V high = hn::NegMulAdd(n, hn::Set(d, F::ln2_high), exponent);
  low = hn::NegMulAdd(n, hn::Set(d, F::ln2_low), low);
  const V r = high + low;
  const V leading = add_keeping_error(hn::Set(d, 1), high, low);
  const V mantissa = leading + hn::MulAdd(r * r, polynomial<inverse_factorial, 2, 13>(d, r), low);
  return finish_power(d, x, y, times_power_of_two(d, mantissa, n));
}

}  // namespace runnel::HWY_NAMESPACE::vector_math
HWY_AFTER_NAMESPACE();

#endif
