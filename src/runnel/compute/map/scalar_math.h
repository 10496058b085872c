#pragma once

// What each operation means for one element of each type.

#include <cmath>
#include <complex>
#include <limits>
#include <type_traits>

#include "runnel/compute/scalar_op.h"
#include "runnel/tensor/dtype.h"

namespace runnel::map {

template <class T>
concept Complex = complexes.contains(dtype_of<T>);
template <class T>
concept Integer = integers.contains(dtype_of<T>);

/// Unsigned, and too wide to be promoted to int, so that overflow wraps.
template <Integer T>
constexpr auto wrapping(T x) {
  return static_cast<std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>>(x);
}
template <class T>
constexpr T wrapping(T x) {
  return x;
}

template <class T>
T negate(T x) {
  return static_cast<T>(-wrapping(x));
}

template <class T>
T multiply(T a, T b) {
  // The operator for complex numbers calls a library function that repairs NaN products, which TensorFlow does not do.
  if constexpr (Complex<T>) {
    return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
  } else {
    return static_cast<T>(wrapping(a) * wrapping(b));
  }
}

template <class T>
T divide(T a, T b) {
  if constexpr (Integer<T>) {
    if (b == 0) throw InvalidArgument("integer division by zero");
    // The lowest value over -1 traps.
    if (std::is_signed_v<T> && b == static_cast<T>(-1)) return negate(a);
  }
  return static_cast<T>(a / b);
}

/// Whether the division that left `remainder` rounded up.
template <class T>
bool rounded_up(T remainder, T divisor) {
  return (remainder != 0) & ((remainder < 0) != (divisor < 0));
}

/// What `div`, `floor_div` or `floor_mod` gives for integers, from their `quotient` rounded towards zero.
template <ScalarOp Op, Integer T>
T finish_division(T a, T b, T quotient) {
  const auto remainder = static_cast<T>(wrapping(a) - wrapping(multiply(quotient, b)));
  const bool is_over = Op != ScalarOp::div && rounded_up(remainder, b);
  return static_cast<T>(Op == ScalarOp::floor_mod ? remainder + (is_over ? b : 0) : quotient - is_over);
}

/// `lgamma` itself writes the sign to a global.
inline double log_gamma(double x) {
  int sign = 0;
  return lgamma_r(x, &sign);
}

template <class T>
T power(T base, T exponent) {
  if constexpr (Integer<T>) {
    if (exponent < 0) throw InvalidArgument("an integer cannot be raised to the negative power {}", +exponent);
    T result = 1;
    for (; exponent != 0; exponent /= 2, base = multiply(base, base)) {
      if (exponent % 2 != 0) result = multiply(result, base);
    }
    return result;
  } else if constexpr (Complex<T>) {
    return exponent == T(0) ? T(1) : std::pow(base, exponent);
  } else {
    return static_cast<T>(std::pow(static_cast<double>(base), static_cast<double>(exponent)));
  }
}

template <ScalarOp Op, class T>
auto evaluate(T a, T b) {
  using enum ScalarOp;
  // clang-format off
  if constexpr (Op == add) return static_cast<T>(wrapping(a) + wrapping(b));
  else if constexpr (Op == sub) return static_cast<T>(wrapping(a) - wrapping(b));
  else if constexpr (Op == mul) return multiply(a, b);
  else if constexpr (Op == div) return divide(a, b);
  else if constexpr (Integer<T> && (Op == floor_div || Op == floor_mod)) return finish_division<Op>(a, b, divide(a, b));
  else if constexpr (Op == bit_and) return static_cast<T>(a & b);
  else if constexpr (Op == bit_or) return static_cast<T>(a | b);
  else if constexpr (Op == bit_xor) return static_cast<T>(a ^ b);
  else if constexpr (Op == lgamma_unless_positive) return a > 0 ? b : log_gamma(a);
  else if constexpr (Op == pow) return power(a, b);
  else if constexpr (Op == max) return a > b || a != a ? a : b;
  else if constexpr (Op == min) return a < b || a != a ? a : b;
  else if constexpr (Op == equal) return a == b;
  else if constexpr (Op == less) return a < b;
  else if constexpr (Op == less_equal) return a <= b;
  else if constexpr (Op == logical_and) return a && b;
  else if constexpr (Op == logical_or) return a || b;
  else if constexpr (Op == next_after) return std::nextafter(a, b);
  else if constexpr (Op == make_complex) return std::complex<T>(a, b);
  // clang-format on
  else {
    static_assert(Op == floor_mod);
    const T remainder = std::fmod(a, b);
    return rounded_up(remainder, b) ? static_cast<T>(remainder + b) : remainder;
  }
}

template <ScalarOp Op, class T>
auto evaluate(T x) {
  using enum ScalarOp;
  // clang-format off
  if constexpr (Op == neg) return negate(x);
  else if constexpr (Op == abs && Integer<T>) return x < 0 ? negate(x) : x;
  else if constexpr (Op == abs) return std::abs(x);
  else if constexpr (Op == conj) return std::conj(x);
  else if constexpr (Op == real_part) return x.real();
  else if constexpr (Op == imaginary_part) return x.imag();
  else if constexpr (Op == sqrt) return std::sqrt(x);
  else if constexpr (Op == exp) return std::exp(x);
  else if constexpr (Op == log) return std::log(x);
  else if constexpr (Op == sin) return std::sin(x);
  else if constexpr (Op == cos) return std::cos(x);
  else if constexpr (Op == tan) return std::tan(x);
  else if constexpr (Op == asin) return std::asin(x);
  else if constexpr (Op == acos) return std::acos(x);
  // clang-format on
  else {
    static_assert(Op == atan);
    return std::atan(x);
  }
}

/// C++ leaves a float that does not fit undefined. This gives what TensorFlow gets from x86 on every machine: the
/// lowest int32 or int64, wrapped to `To`.
template <Integer To, class From>
To float_to_integer(From x) {
  using Via = std::conditional_t<sizeof(To) < 4 || std::is_same_v<To, int32_t>, int32_t, int64_t>;
  constexpr From limit = -static_cast<From>(std::numeric_limits<Via>::lowest());
  if (std::is_same_v<To, uint64_t> && x >= limit) return x < 2 * limit ? static_cast<To>(x) : 0;
  return static_cast<To>(static_cast<Via>(std::abs(x) < limit ? x : -limit));
}

template <class To, class From>
To convert(From x) {
  if constexpr (Complex<From> && !Complex<To>) {
    return convert<To>(x.real());
  } else if constexpr (Complex<To> && !Complex<From>) {
    return static_cast<typename To::value_type>(x);
  } else if constexpr (Integer<To> && std::is_floating_point_v<From>) {
    return float_to_integer<To>(x);
  } else {
    return static_cast<To>(x);
  }
}

}  // namespace runnel::map
