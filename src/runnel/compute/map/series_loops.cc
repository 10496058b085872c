// Continued fractions and series whose length depends on their arguments, which no recipe can express. The results and
// all arguments but the last are doubles. The type of the last says how precise the result must be.

#include "runnel/compute/bernoulli.h"
#include "runnel/compute/map/loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runnel/compute/map/series_loops.cc"
#include <hwy/foreach_target.h>

#include "runnel/compute/map/argument-inl.h"
#include "runnel/compute/vector_functions-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runnel::map::HWY_NAMESPACE {
namespace {

using D = hn::ScalableTag<double>;
using V = hn::Vec<D>;
constexpr D d;

HWY_INLINE V number(double x) { return hn::Set(d, x); }

/// A value and its derivative.
struct Dual {
  V value;
  V slope;
};

HWY_INLINE V times(V a, V b) { return a * b; }
HWY_INLINE V plus(V a, V b) { return a + b; }
HWY_INLINE V inverse(V x) { return number(1) / x; }
HWY_INLINE V slowest_part(V x) { return x; }
HWY_INLINE V either(hn::Mask<D> mask, V a, V b) { return hn::IfThenElse(mask, a, b); }

HWY_INLINE Dual times(Dual a, Dual b) { return {a.value * b.value, hn::MulAdd(a.slope, b.value, a.value * b.slope)}; }
HWY_INLINE Dual plus(Dual a, Dual b) { return {a.value + b.value, a.slope + b.slope}; }
HWY_INLINE Dual inverse(Dual x) {
  const V value = inverse(x.value);
  return {value, hn::Neg(x.slope * value * value)};
}
HWY_INLINE V slowest_part(Dual x) { return x.slope; }
HWY_INLINE Dual either(hn::Mask<D> mask, Dual a, Dual b) {
  return {either(mask, a.value, b.value), either(mask, a.slope, b.slope)};
}

template <class Number>
struct Level {
  Number numerator;
  Number denominator;
};

/// 1 / (`first` + a1 / (b1 + a2 / (b2 + ...))), where `level(n)` gives an and bn. Each lane keeps the value at which
/// it settled, however long the others go on. The recurrences of the numerator and denominator need no division, but to
/// scale them back now and then. A lane that is still far from settling at the last level gets NaN.
template <class Number, class Levels>
HWY_INLINE Number continued_fraction(Number first, Number zero, Number one, bool for_floats, const Levels& level) {
  constexpr int max_levels = 4000;
  constexpr int levels_at_once = 4;
  const V tolerance = number(for_floats ? 0x1p-27 : 0x1p-48);
  Number earlier_top = zero;
  Number earlier_bottom = one;
  Number top = one;
  Number bottom = first;
  Number result = zero;
  auto unsettled = hn::FirstN(d, hn::Lanes(d));
  auto far_off = unsettled;
  for (int n = 1; n < max_levels && !hn::AllFalse(d, unsettled); n += levels_at_once) {
#pragma GCC unroll 4
    for (int i = 0; i < levels_at_once; ++i) {
      const Level<Number> next = level(number(n) + number(i), i % 2 == 0);
      const Number next_top = plus(times(next.denominator, top), times(next.numerator, earlier_top));
      const Number next_bottom = plus(times(next.denominator, bottom), times(next.numerator, earlier_bottom));
      earlier_top = top, earlier_bottom = bottom, top = next_top, bottom = next_bottom;
    }
    const Number scale = inverse(bottom);
    earlier_top = times(earlier_top, scale), earlier_bottom = times(earlier_bottom, scale), top = times(top, scale);
    const V before = slowest_part(result);
    result = either(unsettled, top, result);
    const V change = hn::Abs(slowest_part(top) - before);
    unsettled = hn::And(unsettled, hn::Gt(change, hn::Abs(before) * tolerance));
    far_off = hn::And(unsettled, hn::Gt(change, hn::Abs(before) * number(1e-7)));
    bottom = one;
  }
  return either(far_off, times(inverse(zero), zero), result);
}

/// Legendre's fraction for the upper incomplete gamma function of `a`, and the like for the lower one of `a` + 1.
class GammaLevels {
 public:
  HWY_INLINE GammaLevels(V a, V x)
      : upper_(hn::IfThenElseZero(hn::And(hn::Gt(x, a), hn::Ge(x, number(1))), number(1))),
        factor_(hn::IfThenElse(hn::Gt(upper_, number(0)), a, x)),
        first_(hn::IfThenElse(hn::Gt(upper_, number(0)), x - a, a - x) + number(1)) {}

  HWY_INLINE Level<V> at(V n) const {
    return {n * hn::NegMulAdd(n, upper_, factor_), hn::MulAdd(n, upper_ + number(1), first_)};
  }
  /// With their derivatives in `a`.
  HWY_INLINE Level<Dual> dual_at(V n) const {
    const Level<V> level = at(n);
    return {{level.numerator, n * upper_}, {level.denominator, number(1) - upper_ - upper_}};
  }

 private:
  V upper_;  // One or zero.
  V factor_;
  V first_;
};

HWY_INLINE V gamma_fraction(V a, V, V x, bool for_floats) {
  const GammaLevels levels(a, x);
  return continued_fraction(levels.at(number(0)).denominator, number(0), number(1), for_floats,
                            [&](V n, bool) RUNNEL_VECTOR_LAMBDA { return levels.at(n); });
}

HWY_INLINE V gamma_fraction_slope(V a, V weight, V x, bool for_floats) {
  const GammaLevels levels(a, x);
  const Dual fraction =
      continued_fraction(levels.dual_at(number(0)).denominator, Dual{number(0), number(0)}, Dual{number(1), number(0)},
                         for_floats, [&](V n, bool) RUNNEL_VECTOR_LAMBDA { return levels.dual_at(n); });
  return hn::MulAdd(weight, fraction.value, fraction.slope);
}

/// Abramowitz and Stegun's 26.5.8, with its levels scaled so that they hold no quotients.
HWY_INLINE V beta_fraction(V left, V right, V position, bool for_floats) {
  // A tiny `right` makes the result tiny too, and the difference from one would lose it.
  const auto is_tiny = hn::And(hn::Lt(right, number(0.01)), hn::Lt(position, number(0.99)));
  const auto mirrored = hn::AndNot(is_tiny, hn::Gt(position * (left + right + number(2)), left + number(1)));
  const V a = hn::IfThenElse(mirrored, right, left);
  const V b = hn::IfThenElse(mirrored, left, right);
  const V x = hn::IfThenElse(mirrored, number(1) - position, position);
  const V fraction = continued_fraction(a, number(0), number(1), for_floats, [&](V n, bool odd) RUNNEL_VECTOR_LAMBDA {
    const V m = (odd ? n - number(1) : n) * number(0.5);
    return Level<V>{odd ? hn::Neg((a + m) * (a + b + m) * x) : m * (b - m) * x, a + n};
  });
  return hn::IfThenElse(mirrored, hn::Neg(fraction), fraction);
}

/// Sets `base` to `base`^-`x`. Small whole exponents are the common ones, and need only a few products.
HWY_NOINLINE void take_inverse_power(V& base, const V& x) {
  const auto is_small = hn::And(hn::Ge(x, number(1)), hn::Le(x, number(16)));
  auto waiting = hn::And(is_small, hn::Eq(floor_lanes(d, x), x));
  V power = base;
  if (!hn::AllTrue(d, waiting)) {
    power = either(hn::Eq(base, number(1)), base, vector_math::exp(d, hn::Neg(x) * vector_math::log(d, base)));
  }
  while (!hn::AllFalse(d, waiting)) {
    std::array<double, lanes_of<D>> exponents;
    hn::StoreU(x, d, exponents.data());
    const double n = exponents[hn::FindFirstTrue(d, waiting)];
    const auto has_n = hn::Eq(x, number(n));
    power = either(has_n, vector_math::whole_power(d, base, -static_cast<int>(n)), power);
    waiting = hn::AndNot(has_n, waiting);
  }
  base = power;
}

/// Sets `q`, which is above zero, to zeta(`x`, `q`): a few terms, and Euler and Maclaurin's formula for the rest. Where
/// `x` is so large that the formula diverges, the rest is negligible.
HWY_NOINLINE void take_zeta(V& q, const V& x, bool for_floats) {
  V sum = number(0);
  for (int i = 0; i < (for_floats ? 4 : 9); ++i, q += number(1)) {
    V term = q;
    take_inverse_power(term, x);
    sum += term;
  }
  const V step = inverse(q);
  V rest = inverse(x - number(1)) + number(0.5) * step;
  V factor = x * step * step * number(0.5);
  double n = 2;
  for (const double coefficient : bernoulli) {
    rest = hn::MulAdd(factor, number(coefficient), rest);
    factor *= (x + number(n - 1)) * step * (x + number(n)) * step * number(1 / ((n + 1) * (n + 2)));
    n += 2;
  }
  take_inverse_power(q, x - number(1));
  q = sum + hn::IfThenZeroElse(hn::Eq(q, number(0)), rest * q);
}

/// The terms below zero are summed as a difference, since there may be very many. For an odd `x` they cancel others.
HWY_INLINE V zeta(V x, V, V q, bool for_floats) {
  const auto is_below = hn::Lt(q, number(0));
  const V fraction = q - floor_lanes(d, q);
  V above = hn::IfThenElse(is_below, fraction, q);
  take_zeta(above, x, for_floats);
  if (hn::AllFalse(d, is_below)) return above;
  V mirrored = hn::Neg(floor_lanes(d, hn::Neg(q))) - q;
  V beyond = number(1) - q;
  take_zeta(mirrored, x, for_floats);
  take_zeta(beyond, x, for_floats);
  const V half = x * number(0.5);
  const V below = hn::IfThenElse(hn::Eq(floor_lanes(d, half), half), mirrored - beyond, beyond - mirrored);
  return above + hn::IfThenElseZero(is_below, below);
}

/// The last of `Arity` arguments is the third of `Function`.
template <auto Function, int Arity>
HWY_NOINLINE void series_vectors(void* out, const void* a, const void* b, const void* c, int64_t count,
                                 unsigned uniform, bool for_floats) {
  const void* last = Arity == 2 ? b : c;
  const Argument<D> first(a, uniform, 0);
  const Argument<D> second(Arity == 2 ? a : b, uniform, Arity - 2);
  const Argument<D> doubles(last, for_floats ? 0 : uniform, Arity - 1);
  const Argument<hn::Rebind<float, D>> floats(last, uniform, Arity - 1);
  for (int64_t i = 0; i < count; i += lanes_of<D>) {
    const SomeLanes lanes{count - i};
    const V x = for_floats ? widen(d, floats.at(i, lanes)) : doubles.at(i, lanes);
    lanes.store(Function(first.at(i, lanes), second.at(i, lanes), x, for_floats), d, static_cast<double*>(out) + i);
  }
}

template <auto Function, int Arity, bool ForFloats>
void series_loop(void* out, const void* a, const void* b, const void* c, int64_t count, unsigned uniform) {
  series_vectors<Function, Arity>(out, a, b, c, count, uniform, ForFloats);
}

template <bool ForFloats>
Loop loop_for(ScalarOp op) {
  // clang-format off
  switch (op) {
    case ScalarOp::gamma_fraction: return series_loop<gamma_fraction, 2, ForFloats>;
    case ScalarOp::gamma_fraction_slope: return series_loop<gamma_fraction_slope, 3, ForFloats>;
    case ScalarOp::beta_fraction: return series_loop<beta_fraction, 3, ForFloats>;
    case ScalarOp::zeta: return series_loop<zeta, 2, ForFloats>;
    default: return nullptr;
  }
  // clang-format on
}

}  // namespace

Loop find_series_loop(ScalarOp op, DType dtype) {
  return dtype == DType::float32 ? loop_for<true>(op) : dtype == DType::float64 ? loop_for<false>(op) : nullptr;
}

}  // namespace runnel::map::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel::map {

HWY_EXPORT(find_series_loop);

Loop series_loop(ScalarOp op, DType dtype) { return HWY_DYNAMIC_DISPATCH(find_series_loop)(op, dtype); }

}  // namespace runnel::map
#endif
