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
Expr sin(const Expr& x);
Expr cos(const Expr& x);
Expr tan(const Expr& x);
Expr atan2(const Expr& y, const Expr& x);
Expr copy_sign(const Expr& magnitude, const Expr& sign);
/// Only for float32 and float64.
Expr next_after(const Expr& from, const Expr& towards);

// These go between complex numbers and the floats of the same precision.

Expr real_part(const Expr& z);
Expr imaginary_part(const Expr& z);
Expr make_complex(const Expr& real, const Expr& imaginary);

// These take integers. A shift is clamped to between zero and the number of the highest bit.

Expr operator&(const Expr& a, const Expr& b);
Expr operator|(const Expr& a, const Expr& b);
Expr operator^(const Expr& a, const Expr& b);
Expr operator<<(const Expr& x, const Expr& shift);
Expr operator>>(const Expr& x, const Expr& shift);
/// Gives a uint8.
Expr count_ones(const Expr& x);

/// The type of each part of a complex type.
constexpr DType part_type(DType dtype) { return dtype == DType::complex64 ? DType::float32 : DType::float64; }

}  // namespace runnel
