#pragma once

// The less common operations on recipes. The rules of expr_math.h hold for these too.

#include "runnel/compute/expr_math.h"

namespace runnel {

// These take real floats.

/// Halves go to the even number.
Expr round(const Expr& x);
/// `a * b + c` for float32, with one rounding wherever the processor has an instruction for that.
Expr multiply_add(const Expr& a, const Expr& b, const Expr& c);
Expr expm1(const Expr& x);
Expr erfc(const Expr& x);
Expr log1p(const Expr& x);
/// Only for float32.
Expr erf(const Expr& x);
Expr atan2(const Expr& y, const Expr& x);
Expr copy_sign(const Expr& magnitude, const Expr& sign);
/// Only for float32 and float64.
Expr next_after(const Expr& from, const Expr& towards);

// These take real floats or complex numbers.

Expr sin(const Expr& x);
Expr cos(const Expr& x);
Expr tan(const Expr& x);
Expr asin(const Expr& x);
Expr acos(const Expr& x);
Expr atan(const Expr& x);

// These are the cores of special functions, and run only on the CPU. Their results and all arguments but the last are
// float64. The last may be float32, and then the result is only about as precise as that.

/// The upper incomplete gamma function of `a` and `x`, over x^a e^-x, where `x` is above `a` and at least 1. Elsewhere
/// it is the lower one of `a` + 1 and `x`, over x^(a + 1) e^-x.
Expr gamma_fraction(const Expr& a, const Expr& x);
/// The derivative of that in `a`, plus `weight` times its value.
Expr gamma_fraction_slope(const Expr& a, const Expr& weight, const Expr& x);
/// The integral of t^(a - 1) (1 - t)^(b - 1) from 0 to `x`, over x^a (1 - x)^b. Where that would converge slowly the
/// integral starts from 1 instead, and so is negative.
Expr beta_fraction(const Expr& a, const Expr& b, const Expr& x);
/// Hurwitz's zeta function, for `x` above 1. If `q` is not above zero, `x` must be whole and `q` must not be.
Expr zeta(const Expr& x, const Expr& q);
/// `otherwise` where `x` is above zero, and elsewhere the C library's `lgamma`. Only for float64.
Expr lgamma_unless_positive(const Expr& x, const Expr& otherwise);

// These go between complex numbers and the floats of the same precision.

Expr real_part(const Expr& z);
Expr imaginary_part(const Expr& z);
Expr make_complex(const Expr& real, const Expr& imaginary);
/// `function(i z) / i`, which turns a circular function into its hyperbolic twin.
Expr quarter_turned(Expr (*function)(const Expr&), const Expr& z);
Expr times_i(const Expr& z);

// These take integers. A shift is clamped to between zero and the number of the highest bit.

Expr operator&(const Expr& a, const Expr& b);
Expr operator|(const Expr& a, const Expr& b);
Expr operator^(const Expr& a, const Expr& b);
Expr operator<<(const Expr& x, const Expr& shift);
Expr operator>>(const Expr& x, const Expr& shift);
/// Gives a uint8.
Expr count_ones(const Expr& x);

inline Expr as_double(const Expr& x) { return cast(x, DType::float64); }

/// The type of each part of a complex type.
constexpr DType part_type(DType dtype) { return dtype == DType::complex64 ? DType::float32 : DType::float64; }

}  // namespace runnel
