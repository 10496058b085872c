#pragma once

// Arithmetic on recipes. Both sides of an operation have one type, which a plain number takes from the other side.
// Integers wrap on overflow. An operation that its type lacks throws `Unimplemented` when the recipe is prepared.

#include "runnel/compute/expr.h"

namespace runnel {

/// A recipe, or a number that has no type yet. It lives only as a function's argument.
class ExprOrNumber {
 public:
  ExprOrNumber(const Expr& recipe) : recipe_(&recipe) {}
  ExprOrNumber(double number) : number_(number) {}

  /// The recipe, or else the number as a constant of the type of `other`, which must then be a recipe.
  Expr beside(const ExprOrNumber& other) const;

 private:
  const Expr* recipe_ = nullptr;
  double number_ = 0;
};

/// Declares a function of two recipes, or of a recipe and a number in either order. Taking two `ExprOrNumber`s would
/// also catch calls on two numbers, and hide the standard functions.
#define RUNNEL_EXPR_BINARY(name)                                                              \
  Expr name(const Expr& a, const Expr& b);                                                    \
  inline Expr name(const Expr& a, double b) { return name(a, Expr::constant(b, a.dtype())); } \
  inline Expr name(double a, const Expr& b) { return name(Expr::constant(a, b.dtype()), b); }

RUNNEL_EXPR_BINARY(operator+)
RUNNEL_EXPR_BINARY(operator-)
RUNNEL_EXPR_BINARY(operator*)
/// Integers round towards zero, and throw `InvalidArgument` for a zero divisor.
RUNNEL_EXPR_BINARY(operator/)
/// The quotient rounded down, and the remainder that goes with it, which has the divisor's sign.
RUNNEL_EXPR_BINARY(floor_div)
RUNNEL_EXPR_BINARY(floor_mod)
/// Integers throw `InvalidArgument` for a negative exponent.
RUNNEL_EXPR_BINARY(pow)
/// NaN if either side is.
RUNNEL_EXPR_BINARY(max)
RUNNEL_EXPR_BINARY(min)

/// These give bools. `a > b` is `b < a`, and `a != b` is `!(a == b)`.
RUNNEL_EXPR_BINARY(operator==)
RUNNEL_EXPR_BINARY(operator!=)
RUNNEL_EXPR_BINARY(operator<)
RUNNEL_EXPR_BINARY(operator<=)
RUNNEL_EXPR_BINARY(operator>)
RUNNEL_EXPR_BINARY(operator>=)

#undef RUNNEL_EXPR_BINARY

/// Logic on booleans. Both sides are evaluated.
Expr operator&&(const Expr& a, const Expr& b);
Expr operator||(const Expr& a, const Expr& b);
Expr operator!(const Expr& x);
/// Both branches are evaluated. At most one may be a plain number.
Expr select(const Expr& condition, const ExprOrNumber& if_true, const ExprOrNumber& if_false);

/// As TensorFlow's Cast: floats round to nearest, or towards zero on the way to an integer; integers wrap; a complex
/// number gives its real part; and anything but zero is true.
Expr cast(const Expr& x, DType dtype);
/// The same, but a float that is narrowed loses its low bits instead of being rounded.
Expr truncating_cast(const Expr& x, DType dtype);

/// The negation.
Expr operator-(const Expr& x);
/// Real, for a complex number.
Expr abs(const Expr& x);
/// A real number is its own conjugate.
Expr conj(const Expr& x);
Expr floor(const Expr& x);
Expr square(const Expr& x);
Expr sqrt(const Expr& x);
Expr rsqrt(const Expr& x);
Expr exp(const Expr& x);
Expr log(const Expr& x);
Expr tanh(const Expr& x);
Expr sigmoid(const Expr& x);

}  // namespace runnel
