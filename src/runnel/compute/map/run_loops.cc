// Integer arithmetic, comparisons and casts. They are the scalar definitions, applied to runs of a fixed length, which
// the compiler turns into whole vectors whatever the widths of the arguments and the result.

#include <algorithm>
#include <array>
#include <cstring>

#include "runnel/compute/map/loops.h"
#include "runnel/compute/map/scalar_math.h"
#include "runnel/tensor/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runnel/compute/map/run_loops.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

// A result may be the same memory as an argument, but never overlaps it otherwise.
#ifdef __clang__
#define RUNNEL_INDEPENDENT_PASSES _Pragma("clang loop vectorize(assume_safety)")
#else
#define RUNNEL_INDEPENDENT_PASSES _Pragma("GCC ivdep")
#endif

HWY_BEFORE_NAMESPACE();
namespace runnel::map::HWY_NAMESPACE {
namespace {

using enum ScalarOp;

/// A vector of bytes.
constexpr int64_t run_length = hwy::HWY_NAMESPACE::MaxLanes(hwy::HWY_NAMESPACE::ScalableTag<uint8_t>());

template <class T>
using Run = std::array<T, run_length>;

/// An argument of a `Loop`, a run at a time.
template <class T>
class Runs {
 public:
  HWY_INLINE Runs(const void* data, unsigned uniform, int position) : data_(static_cast<const T*>(data)) {
    if ((uniform >> position & 1) != 0) repeat();
  }

  HWY_INLINE const T* from(int64_t index) const { return data_ + index * step_; }

 private:
  HWY_NOINLINE void repeat() {
    const T element = *data_;
    for (T& copy : repeated_) copy = element;
    data_ = repeated_.data();
    step_ = 0;
  }

  const T* data_;
  int64_t step_ = 1;
  HWY_ALIGN Run<T> repeated_;
};

template <auto Function, class Out, class... In>
HWY_INLINE void apply_to_run(Out* out, const In*... in) {
  RUNNEL_INDEPENDENT_PASSES
  for (int64_t i = 0; i < run_length; ++i) out[i] = Function(in[i]...);
}

template <auto Function, class... In>
HWY_INLINE void apply(void* out, int64_t count, const Runs<In>&... in) {
  auto* results = static_cast<decltype(Function(In()...))*>(out);
  int64_t done = 0;
  for (; done + run_length <= count; done += run_length) apply_to_run<Function>(results + done, in.from(done)...);
  for (int64_t i = 0; i < (count - done) % run_length; ++i) results[done + i] = Function(in.from(done)[i]...);
}

template <ScalarOp Op, class T>
HWY_INLINE auto of_one(T x) {
  return evaluate<Op>(x);
}

template <ScalarOp Op, class T>
HWY_INLINE auto of_two(T a, T b) {
  return evaluate<Op>(a, b);
}

template <class Word>
HWY_INLINE Word choose(uint8_t condition, Word if_true, Word if_false) {
  return condition != 0 ? if_true : if_false;
}

template <auto Function, class T>
void unary_loop(void* out, const void* a, const void*, const void*, int64_t count, unsigned) {
  apply<Function>(out, count, Runs<T>(a, 0, 0));
}

template <ScalarOp Op, class T>
void binary_loop(void* out, const void* a, const void* b, const void*, int64_t count, unsigned uniform) {
  apply<of_two<Op, T>>(out, count, Runs<T>(a, uniform, 0), Runs<T>(b, uniform, 1));
}

template <class Word>
void select_loop(void* out, const void* a, const void* b, const void* c, int64_t count, unsigned uniform) {
  apply<choose<Word>>(out, count, Runs<uint8_t>(a, uniform, 0), Runs<Word>(b, uniform, 1), Runs<Word>(c, uniform, 2));
}

// Processors have no vectors of integer quotients. But a float quotient, rounded towards zero, is exact while the
// dividend fits the mantissa.

template <class T>
HWY_INLINE T float_quotient(T a, T b) {
  using Real = std::conditional_t<(sizeof(T) < 4), float, double>;
  return static_cast<T>(static_cast<Real>(a) / static_cast<Real>(b));
}

template <class T>
HWY_INLINE uint64_t magnitude(T x) {
  return static_cast<uint64_t>(evaluate<abs>(x));
}

/// Multiplying by 2^64 / `b`, rounded down, gives the quotient or one less.
template <class T>
HWY_INLINE void divide_by_one_number(T* quotients, const T* a, T b) {
  const uint64_t divisor = magnitude(b);
  const uint64_t reciprocal = UINT64_MAX / divisor;
  for (int64_t i = 0; i < run_length; ++i) {
    const uint64_t dividend = magnitude(a[i]);
    auto quotient = static_cast<uint64_t>(static_cast<__uint128_t>(dividend) * reciprocal >> 64);
    quotient += dividend - quotient * divisor >= divisor;
    const uint64_t sign = std::is_signed_v<T> ? static_cast<uint64_t>((a[i] ^ b) >> 63) : 0;
    quotients[i] = static_cast<T>((quotient ^ sign) - sign);
  }
}

/// Sets the quotients of a run, rounded towards zero, unless a division might fail or overflow.
template <class T>
HWY_NOINLINE bool divide_run(T* quotients, const T* a, const T* b, bool has_one_divisor) {
  using Word = std::make_unsigned_t<T>;
  Word awkward = 0;
  for (int64_t i = 0; i < run_length; ++i) awkward |= (b[i] == 0) | (std::is_signed_v<T> & (b[i] == T(-1)));
  if (awkward != 0) return false;
  if constexpr (sizeof(T) == 8) {
    Word bits = 0;
    for (int64_t i = 0; i < run_length; ++i) bits |= magnitude(a[i]);
    if (bits >> std::numeric_limits<double>::digits != 0) {
      if (has_one_divisor) return divide_by_one_number(quotients, a, *b), true;
      for (int64_t i = 0; i < run_length; ++i) quotients[i] = a[i] / b[i];
      return true;
    }
  }
  apply_to_run<float_quotient<T>>(quotients, a, b);
  return true;
}

template <ScalarOp Op, class T>
void division_loop(void* out, const void* a, const void* b, const void*, int64_t count, unsigned uniform) {
  const Runs<T> dividends(a, uniform, 0);
  const Runs<T> divisors(b, uniform, 1);
  for (int64_t done = 0; done < count; done += run_length) {
    T* results = static_cast<T*>(out) + done;
    const T* x = dividends.from(done);
    const T* y = divisors.from(done);
    HWY_ALIGN Run<T> quotients;
    if (done + run_length <= count && divide_run(quotients.data(), x, y, (uniform & 2) != 0)) {
      apply_to_run<finish_division<Op, T>>(results, x, y, quotients.data());
    } else {
      for (int64_t i = 0; i < std::min(run_length, count - done); ++i) results[i] = evaluate<Op>(x[i], y[i]);
    }
  }
}

/// By repeated squaring, for as many rounds as the `largest` exponent has bits.
template <class Word>
HWY_NOINLINE void raise_run(Word* results, const Word* bases, const Word* exponents, Word largest) {
  HWY_ALIGN Run<Word> powers;
  HWY_ALIGN Run<Word> squares;
  for (int64_t i = 0; i < run_length; ++i) {
    squares[i] = bases[i];
    powers[i] = (exponents[i] & 1) != 0 ? squares[i] : Word{1};
  }
  for (Word bit = 2; bit != 0 && bit <= largest; bit *= 2) {
    for (int64_t i = 0; i < run_length; ++i) {
      squares[i] = multiply(squares[i], squares[i]);
      powers[i] = multiply(powers[i], (exponents[i] & bit) != 0 ? squares[i] : Word{1});
    }
  }
  std::memcpy(results, powers.data(), sizeof powers);
}

template <class T>
void power_loop(void* out, const void* a, const void* b, const void*, int64_t count, unsigned uniform) {
  using Word = std::make_unsigned_t<T>;
  const Runs<Word> bases(a, uniform, 0);
  const Runs<Word> exponents(b, uniform, 1);
  Word* const results = static_cast<Word*>(out);
  int64_t done = 0;
  for (; done + run_length <= count; done += run_length) {
    Word bits = 0;
    for (int64_t i = 0; i < run_length; ++i) bits |= exponents.from(done)[i];
    if (bits > static_cast<Word>(std::numeric_limits<T>::max())) break;  // The scalar loop names the negative one.
    raise_run(results + done, bases.from(done), exponents.from(done), bits);
  }
  scalar_loop(pow, dtype_of<T>)(results + done, bases.from(done), exponents.from(done), nullptr, count - done, uniform);
}

/// `Wrapping` is `T`, or for an integer its unsigned twin.
template <class T, class Wrapping = T>
Loop comparison_loop(ScalarOp op) {
  if (op == equal) return binary_loop<equal, Wrapping>;
  if (op == less) return binary_loop<less, T>;
  return op == less_equal ? binary_loop<less_equal, T> : nullptr;
}

template <class T>
Loop integer_loop(ScalarOp op) {
  using Word = std::make_unsigned_t<T>;
  // clang-format off
  switch (op) {
    case add: return binary_loop<add, Word>;
    case sub: return binary_loop<sub, Word>;
    case mul: return binary_loop<mul, Word>;
    case max: return binary_loop<max, T>;
    case min: return binary_loop<min, T>;
    case bit_and: return binary_loop<bit_and, Word>;
    case bit_or: return binary_loop<bit_or, Word>;
    case bit_xor: return binary_loop<bit_xor, Word>;
    case neg: return unary_loop<of_one<neg, Word>, Word>;
    case abs: return unary_loop<of_one<abs, T>, T>;
    case pow: return power_loop<T>;
    case div: return division_loop<div, T>;
    case floor_div: return division_loop<(std::is_signed_v<T> ? floor_div : div), T>;
    case floor_mod: return division_loop<floor_mod, T>;
    default: return comparison_loop<T, Word>(op);
  }
  // clang-format on
}

Loop loop_for(ScalarOp op, DType dtype) {
  if (op == select) {
    const size_t width = size_of(dtype);
    if (width <= 2) return width == 1 ? select_loop<uint8_t> : select_loop<uint16_t>;
    return width == 4 ? select_loop<uint32_t> : width == 8 ? select_loop<uint64_t> : nullptr;
  }
  if (dtype == DType::float32) return comparison_loop<float>(op);
  if (dtype == DType::float64) return comparison_loop<double>(op);
  if (dtype == DType::boolean) {
    if (op == logical_and || op == logical_or) return integer_loop<uint8_t>(op == logical_and ? bit_and : bit_or);
    return op == equal ? integer_loop<uint8_t>(equal) : nullptr;
  }
  Loop found = nullptr;
  if (integers.contains(dtype)) dispatch<Integers>(dtype, [&]<class T>() { found = integer_loop<T>(op); });
  return found;
}

/// Between integers the result's sign makes no difference, and nor does the argument's unless it is widened.
template <class From, class To>
Loop cast_loop() {
  if constexpr (Integer<From> && Integer<To>) {
    using Source = std::conditional_t<(sizeof(From) < sizeof(To)), From, std::make_unsigned_t<From>>;
    return unary_loop<convert<std::make_unsigned_t<To>, Source>, Source>;
  } else {
    return unary_loop<convert<To, From>, From>;
  }
}

template <class From, class... To>
Loop cast_from(DType to, Types<To...>) {
  Loop found = nullptr;
  ((found = to == dtype_of<To> ? cast_loop<From, To>() : found), ...);
  return found;
}

template <class... From>
Loop cast_among(DType from, DType to, Types<From...>) {
  Loop found = nullptr;
  ((found = from == dtype_of<From> ? cast_from<From>(to, Types<bool, From...>()) : found), ...);
  return found;
}

}  // namespace

Loop find_run_loop(ScalarOp op, DType dtype) { return loop_for(op, dtype); }

Loop find_run_cast(DType from, DType to) {
  return cast_among(from == DType::boolean ? DType::uint8 : from, to, Join<Types<float, double>, Integers>());
}

}  // namespace runnel::map::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel::map {

HWY_EXPORT(find_run_loop);
HWY_EXPORT(find_run_cast);

Loop run_loop(ScalarOp op, DType dtype) { return HWY_DYNAMIC_DISPATCH(find_run_loop)(op, dtype); }
Loop run_cast(DType from, DType to) { return HWY_DYNAMIC_DISPATCH(find_run_cast)(from, to); }

}  // namespace runnel::map
#endif
