#pragma once

// C++'s operators on operands, with everything else that arithmetic on them is usually written with.
// Each works element by element and broadcasts. One side may be a number, a vector or a tensor.

#include "runnel/api/core.h"
#include "runnel/api/dtypes.h"
#include "runnel/api/linalg.h"
#include "runnel/api/math.h"
#include "runnel/graph/reductions.h"
#include "runnel/graph/scope.h"
#include "runnel/graph/slicing.h"
#include "runnel/graph/sources.h"

namespace runnel {
namespace detail {

template <class... A>
concept HasOperand = ((OperandType<A> || Readable<A>) || ...);

/// Clang works out a return type before it checks a `requires` clause, and would do so for every `==` in the namespace.
template <class... A>
using IfOperand = std::enable_if_t<HasOperand<A...>>;

}  // namespace detail

/// `math::add`. As with each operator, the sides are broadcast, and one may be a number or a tensor.
template <class X, class Y, class = detail::IfOperand<X, Y>>
auto operator+(const X& x, const Y& y) -> decltype(math::add(x, y)) {
  return math::add(x, y);
}

/// `math::sub`.
template <class X, class Y, class = detail::IfOperand<X, Y>>
auto operator-(const X& x, const Y& y) -> decltype(math::sub(x, y)) {
  return math::sub(x, y);
}

/// `math::mul`, which is elementwise. `matmul` is the product of matrices.
template <class X, class Y, class = detail::IfOperand<X, Y>>
auto operator*(const X& x, const Y& y) -> decltype(math::mul(x, y)) {
  return math::mul(x, y);
}

/// Integers round towards zero, as C++'s do. `math::floor_div` rounds down.
template <class X, class Y, class = detail::IfOperand<X, Y>>
auto operator/(const X& x, const Y& y) -> decltype(math::real_div(x, y)) {
  DType dtype = DType::invalid;
  if constexpr (detail::HasOperand<X>) {
    dtype = x.dtype();
  } else {
    dtype = y.dtype();
  }
  return integers.contains(dtype) ? math::div(x, y) : math::real_div(x, y);
}

/// The remainder has the sign of `x`, as C++'s does. `math::floor_mod` gives it the sign of `y`.
template <class X, class Y, class = detail::IfOperand<X, Y>>
auto operator%(const X& x, const Y& y) -> decltype(math::mod(x, y)) {
  return math::mod(x, y);
}

/// `math::less`.
template <class X, class Y, class = detail::IfOperand<X, Y>>
auto operator<(const X& x, const Y& y) -> decltype(math::less(x, y)) {
  return math::less(x, y);
}

/// `math::less_equal`.
template <class X, class Y, class = detail::IfOperand<X, Y>>
auto operator<=(const X& x, const Y& y) -> decltype(math::less_equal(x, y)) {
  return math::less_equal(x, y);
}

/// `math::greater`.
template <class X, class Y, class = detail::IfOperand<X, Y>>
auto operator>(const X& x, const Y& y) -> decltype(math::greater(x, y)) {
  return math::greater(x, y);
}

/// `math::greater_equal`.
template <class X, class Y, class = detail::IfOperand<X, Y>>
auto operator>=(const X& x, const Y& y) -> decltype(math::greater_equal(x, y)) {
  return math::greater_equal(x, y);
}

/// `math::equal`, which compares the elements and not the handles.
template <class X, class Y, class = detail::IfOperand<X, Y>>
auto operator==(const X& x, const Y& y) -> decltype(math::equal(x, y)) {
  return math::equal(x, y);
}

/// `math::not_equal`.
template <class X, class Y, class = detail::IfOperand<X, Y>>
auto operator!=(const X& x, const Y& y) -> decltype(math::not_equal(x, y)) {
  return math::not_equal(x, y);
}

/// `math::logical_and`. Both sides are evaluated.
template <class X, class Y, class = detail::IfOperand<X, Y>>
auto operator&&(const X& x, const Y& y) -> decltype(math::logical_and(x, y)) {
  return math::logical_and(x, y);
}

/// `math::logical_or`. Both sides are evaluated.
template <class X, class Y, class = detail::IfOperand<X, Y>>
auto operator||(const X& x, const Y& y) -> decltype(math::logical_or(x, y)) {
  return math::logical_or(x, y);
}

/// `math::neg`.
template <class X, class = detail::IfOperand<X>>
auto operator-(const X& x) -> decltype(math::neg(x)) {
  return math::neg(x);
}

/// `math::logical_not`.
template <class X, class = detail::IfOperand<X>>
auto operator!(const X& x) -> decltype(math::logical_not(x)) {
  return math::logical_not(x);
}

/// Points the handle at `x + y`. It changes no tensor.
template <class T, class Y>
auto operator+=(Operand<T>& x, const Y& y) -> decltype(x = x + y) {
  return x = x + y;
}

/// Points the handle at `x - y`. It changes no tensor.
template <class T, class Y>
auto operator-=(Operand<T>& x, const Y& y) -> decltype(x = x - y) {
  return x = x - y;
}

/// Points the handle at `x * y`. It changes no tensor.
template <class T, class Y>
auto operator*=(Operand<T>& x, const Y& y) -> decltype(x = x * y) {
  return x = x * y;
}

/// Points the handle at `x / y`. It changes no tensor.
template <class T, class Y>
auto operator/=(Operand<T>& x, const Y& y) -> decltype(x = x / y) {
  return x = x / y;
}

}  // namespace runnel
