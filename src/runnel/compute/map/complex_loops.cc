// Complex arithmetic, on a vector of real parts and one of imaginary parts. Each formula is either accurate or not
// finite, and the scalar loop does the elements that come out so: infinities, poles, and squares that do not fit.

#include <algorithm>
#include <complex>

#include "runnel/compute/map/loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runnel/compute/map/complex_loops.cc"
#include <hwy/foreach_target.h>

#include "runnel/compute/map/argument-inl.h"
#include "runnel/compute/vector_functions-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runnel::map::HWY_NAMESPACE {

// Without fused multiply-add, the sine and cosine go one at a time anyway.
#if HWY_NATIVE_FMA
namespace {

using enum ScalarOp;

template <class T>
class ComplexLoops {
 public:
  static Loop find(ScalarOp op) {
    // clang-format off
    switch (op) {
      case add: return loop<add, sum>;
      case sub: return loop<sub, difference>;
      case mul: return loop<mul, product>;
      case div: return loop<div, quotient>;
      case pow: return loop<pow, power>;
      case neg: return loop<neg, negation>;
      case conj: return loop<conj, conjugate>;
      case real_part: return loop<real_part, unchanged>;
      case imaginary_part: return loop<imaginary_part, swapped>;
      case abs: return loop<abs, modulus>;
      case sqrt: return loop<sqrt, root>;
      case exp: return loop<exp, exponential>;
      case log: return loop<log, logarithm>;
      case sin: return loop<sin, sine>;
      case cos: return loop<cos, cosine>;
      case tan: return loop<tan, tangent>;
      case asin: return loop<asin, arcsine>;
      case acos: return loop<acos, arccosine>;
      case atan: return loop<atan, arctangent>;
      default: return nullptr;
    }
    // clang-format on
  }

  static void join(void* out, const void* a, const void* b, const void*, int64_t count, unsigned uniform) {
    const Argument<D> real(a, uniform, 0);
    const Argument<D> imaginary(b, uniform, 1);
    T* to = static_cast<T*>(out);
    int64_t i = 0;
    for (; i + width <= count; i += width) {
      hn::StoreInterleaved2(real.at(i, AllLanes()), imaginary.at(i, AllLanes()), d, to + 2 * i);
    }
    for (; i < count; ++i) static_cast<Element*>(out)[i] = {*real.address(i), *imaginary.address(i)};
  }

 private:
  using D = hn::ScalableTag<T>;
  using V = hn::Vec<D>;
  using Element = std::complex<T>;
  struct Parts {
    V re;
    V im;
  };
  static constexpr D d{};
  static constexpr int64_t width = lanes_of<D>;
  static constexpr DType dtype = dtype_of<Element>;

  static HWY_INLINE V number(T x) { return hn::Set(d, x); }

  // The real functions are called and not inlined, to keep the build short. They work in place.

  static HWY_NOINLINE void take_exp(V& x) { x = vector_math::exp(d, x); }
  static HWY_NOINLINE void take_expm1(V& x) { x = vector_math::expm1(d, x); }
  static HWY_NOINLINE void take_log(V& x) { x = vector_math::log(d, x); }
  static HWY_NOINLINE void take_log1p(V& x) { x = vector_math::log1p(d, x); }
  static HWY_NOINLINE void take_atan2(V& y, const V& x) { y = vector_math::atan2(d, y, x); }

  /// Sets `z` to the cosine and sine of its imaginary part.
  static HWY_NOINLINE void take_turn(Parts& z) {
    using enum vector_math::Circular;
    const V angle = hn::IfThenElse(vector_math::is_many_turns(d, z.im), hn::NaN(d), z.im);
    z = {vector_math::circular_near<cosine>(d, angle), vector_math::circular_near<sine>(d, angle)};
  }

  static HWY_INLINE Parts turn(V angle) {
    Parts z{angle, angle};
    take_turn(z);
    return z;
  }

  /// The hyperbolic cosine and sine.
  static HWY_INLINE Parts hyperbolic(V x) {
    V less_one = hn::Abs(x);
    take_expm1(less_one);
    const V rising = less_one + number(1);
    const V falling = number(1) / rising;
    return {(rising + falling) * number(0.5), hn::CopySign(hn::MulAdd(less_one, falling, less_one) * number(0.5), x)};
  }

  /// `x`, or NaN unless it is finite.
  static HWY_INLINE V if_finite(V x) { return hn::MulAdd(x, hn::Zero(d), x); }

  /// The square of the modulus, or NaN if that is too large or too small to be precise.
  static HWY_INLINE V norm(Parts z) {
    using Limits = std::numeric_limits<T>;
    const V total = hn::MulAdd(z.re, z.re, z.im * z.im);
    const auto is_zero = hn::Eq(hn::Abs(z.re) + hn::Abs(z.im), hn::Zero(d));
    const auto is_precise = hn::Or(is_zero, hn::Gt(total, number(Limits::min() / Limits::epsilon())));
    return hn::IfThenElse(is_precise, if_finite(total), hn::NaN(d));
  }

  static HWY_INLINE V asinh(V x) {
    const V square = x * x;
    V excess = hn::Abs(x) + square / (number(1) + hn::Sqrt(number(1) + square));
    take_log1p(excess);
    return hn::CopySign(excess, x);
  }

  // A function of one number ignores its second argument, and one with a real result gives it as the real part.

  static HWY_INLINE Parts unchanged(Parts z, Parts) { return z; }
  static HWY_INLINE Parts swapped(Parts z, Parts) { return {z.im, z.re}; }
  static HWY_INLINE Parts negation(Parts z, Parts) { return {hn::Neg(z.re), hn::Neg(z.im)}; }
  static HWY_INLINE Parts conjugate(Parts z, Parts) { return {z.re, hn::Neg(z.im)}; }
  static HWY_INLINE Parts modulus(Parts z, Parts) { return {hn::Sqrt(norm(z)), hn::Zero(d)}; }
  static HWY_INLINE Parts sum(Parts a, Parts b) { return {a.re + b.re, a.im + b.im}; }
  static HWY_INLINE Parts difference(Parts a, Parts b) { return {a.re - b.re, a.im - b.im}; }
  static HWY_INLINE Parts product(Parts a, Parts b) { return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re}; }

  /// Smith's method: dividing through by the divisor's larger part keeps the products in range.
  static HWY_INLINE Parts quotient(Parts a, Parts b) {
    const auto is_flat = hn::Ge(hn::Abs(b.re), hn::Abs(b.im));
    const V ratio = hn::IfThenElse(is_flat, b.im, b.re) / hn::IfThenElse(is_flat, b.re, b.im);
    const Parts factor{hn::IfThenElse(is_flat, number(1), ratio), hn::Neg(hn::IfThenElse(is_flat, ratio, number(1)))};
    const Parts dividend = product(a, factor);
    const V divisor = if_finite(product(b, factor).re);
    return {dividend.re / divisor, dividend.im / divisor};
  }

  static HWY_INLINE Parts root(Parts z, Parts) {
    const V larger = hn::Sqrt((hn::Sqrt(norm(z)) + hn::Abs(z.re)) * number(0.5));
    const V smaller = hn::IfThenZeroElse(hn::Eq(larger, hn::Zero(d)), hn::Abs(z.im) / (larger + larger));
    const auto is_left = hn::Lt(z.re, hn::Zero(d));
    return {hn::IfThenElse(is_left, smaller, larger), hn::CopySign(hn::IfThenElse(is_left, larger, smaller), z.im)};
  }

  static HWY_INLINE Parts exponential(Parts z, Parts) {
    take_exp(z.re);
    const Parts direction = turn(z.im);
    return {z.re * direction.re, z.re * direction.im};
  }

  static HWY_INLINE Parts logarithm(Parts z, Parts) {
    const V total = norm(z);
    // Near the unit circle, what the norm lost in rounding is much of its logarithm.
    const V larger = hn::Max(hn::Abs(z.re), hn::Abs(z.im));
    const V smaller = hn::Min(hn::Abs(z.re), hn::Abs(z.im));
    const V lost = hn::MulAdd(smaller, smaller, hn::MulSub(larger, larger, number(1))) - (total - number(1));
    V twice = total;
    take_log(twice);
    take_atan2(z.im, z.re);
    return {(twice + hn::IfThenElseZero(hn::Lt(hn::Abs(twice), number(0.25)), lost)) * number(0.5), z.im};
  }

  static HWY_INLINE Parts power(Parts z, Parts exponent) {
    const Parts scaled = product(logarithm(z, z), exponent);
    return exponential({if_finite(scaled.re), scaled.im}, z);
  }

  static HWY_INLINE Parts sine(Parts z, Parts) {
    const auto [cos_x, sin_x] = turn(z.re);
    const auto [cosh_y, sinh_y] = hyperbolic(z.im);
    return {sin_x * cosh_y, cos_x * sinh_y};
  }

  static HWY_INLINE Parts cosine(Parts z, Parts) {
    const auto [cos_x, sin_x] = turn(z.re);
    const auto [cosh_y, sinh_y] = hyperbolic(z.im);
    return {cos_x * cosh_y, hn::Neg(sin_x * sinh_y)};
  }

  static HWY_INLINE Parts tangent(Parts z, Parts) {
    const auto [cos_x, sin_x] = turn(z.re);
    const auto [cosh_y, sinh_y] = hyperbolic(z.im);
    const V divisor = norm({cos_x, sinh_y});
    return {sin_x * cos_x / divisor, sinh_y * cosh_y / divisor};
  }

  // The inverses are from Kahan, "Branch Cuts for Complex Elementary Functions".

  static HWY_INLINE Parts arcsine(Parts z, Parts) {
    const Parts below = root({number(1) - z.re, hn::Neg(z.im)}, z);
    const Parts above = root({number(1) + z.re, z.im}, z);
    take_atan2(z.re, product(below, above).re);
    return {z.re, asinh(product(conjugate(below, z), above).im)};
  }

  static HWY_INLINE Parts arccosine(Parts z, Parts) {
    const Parts below = root({number(1) - z.re, hn::Neg(z.im)}, z);
    const Parts above = root({number(1) + z.re, z.im}, z);
    V half_angle = below.re;
    take_atan2(half_angle, above.re);
    return {half_angle + half_angle, asinh(product(conjugate(above, z), below).im)};
  }

  static HWY_INLINE Parts arctangent(Parts z, Parts) {
    const V height = hn::Abs(z.im);
    V excess = number(4) * height / norm({z.re, number(1) - height});
    take_log1p(excess);
    V twice = z.re + z.re;
    take_atan2(twice, hn::NegMulAdd(z.re, z.re, (number(1) - height) * (number(1) + height)));
    return {twice * number(0.5), hn::CopySign(excess * number(0.25), z.im)};
  }

  static constexpr bool gives_reals(ScalarOp op) { return op == real_part || op == imaginary_part || op == abs; }
  /// Whether the formula is the definition, whatever the arguments.
  static constexpr bool is_whole(ScalarOp op) {
    return op == add || op == sub || op == mul || op == neg || op == conj || op == real_part || op == imaginary_part;
  }

  static HWY_INLINE Parts load(const Element* from) {
    Parts z;
    hn::LoadInterleaved2(d, reinterpret_cast<const T*>(from), z.re, z.im);
    return z;
  }

  /// Stores the first `count` lanes of `z`, but asks the scalar loop for those that it should not be trusted with.
  static HWY_NOINLINE void store_with_care(ScalarOp op, const Parts& z, T* to, const Element* a, const Element* b,
                                           int64_t count) {
    std::array<T, width> re;
    std::array<T, width> im;
    hn::StoreU(z.re, d, re.data());
    hn::StoreU(z.im, d, im.data());
    for (int64_t i = 0; i < count; ++i) {
      T* result = to + (gives_reals(op) ? i : 2 * i);
      if (is_whole(op) || (std::isfinite(re[i]) && std::isfinite(im[i]))) {
        result[0] = re[i];
        if (!gives_reals(op)) result[1] = im[i];
      } else {
        scalar_loop(op, dtype)(result, a + i, b + i, nullptr, 1, 0);
      }
    }
  }

  /// A vector's worth of elements: `count` of those at `from`, which are `step` apart, and then the last again.
  static HWY_NOINLINE const Element* padded(Element* room, const Element* from, int64_t step, int64_t count) {
    for (int64_t i = 0; i < width; ++i) room[i] = from[std::min(i, count - 1) * step];
    return room;
  }

  template <ScalarOp Op, auto Function>
  static void loop(void* out, const void* a, const void* b, const void*, int64_t count, unsigned uniform) {
    constexpr bool is_binary = Op == add || Op == sub || Op == mul || Op == div || Op == pow;
    std::array<std::array<Element, width>, 2> room;
    const auto* x = static_cast<const Element*>(a);
    const auto* y = is_binary ? static_cast<const Element*>(b) : x;
    const int64_t x_step = is_binary && (uniform & 1) != 0 ? 0 : width;
    const int64_t y_step = is_binary && (uniform & 2) != 0 ? 0 : width;
    if (x_step == 0) x = padded(room[0].data(), x, 0, 1);
    if (y_step == 0) y = padded(room[1].data(), y, 0, 1);
    for (int64_t i = 0; i < count; i += width) {
      if (i > 0) x += x_step, y += y_step;
      const int64_t lanes = std::min(width, count - i);
      if (lanes < width) x = padded(room[0].data(), x, 1, lanes), y = padded(room[1].data(), y, 1, lanes);
      const Parts z = Function(load(x), load(y));
      T* to = static_cast<T*>(out) + (gives_reals(Op) ? i : 2 * i);
      if (lanes < width || (!is_whole(Op) && !hn::AllTrue(d, hn::IsFinite(z.re + z.im)))) {
        store_with_care(Op, Parts(z), to, x, y, lanes);
      } else if constexpr (gives_reals(Op)) {
        hn::StoreU(z.re, d, to);
      } else {
        hn::StoreInterleaved2(z.re, z.im, d, to);
      }
    }
  }
};

}  // namespace

Loop find_complex_loop(ScalarOp op, DType dtype) {
  if (op == make_complex) return dtype == DType::float32 ? ComplexLoops<float>::join : ComplexLoops<double>::join;
  if (dtype == DType::complex64) return ComplexLoops<float>::find(op);
  return dtype == DType::complex128 ? ComplexLoops<double>::find(op) : nullptr;
}
#else
Loop find_complex_loop(ScalarOp, DType) { return nullptr; }
#endif

}  // namespace runnel::map::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel::map {

HWY_EXPORT(find_complex_loop);

Loop complex_loop(ScalarOp op, DType dtype) { return HWY_DYNAMIC_DISPATCH(find_complex_loop)(op, dtype); }

}  // namespace runnel::map
#endif
