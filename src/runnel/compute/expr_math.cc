#include "runnel/compute/expr_math.h"

#include "runnel/compute/expr_functions.h"
#include "runnel/compute/scalar_op.h"

namespace runnel {
namespace {

void check_same_type(const Expr& a, const Expr& b) {
  if (a.dtype() != b.dtype()) {
    throw InvalidArgument("cannot combine {} with {}. Cast one to the other's type.", a.dtype(), b.dtype());
  }
}

Expr unary(ScalarOp op, const Expr& x) { return Expr::apply(op, x.dtype(), {x}); }

Expr binary(ScalarOp op, const Expr& a, const Expr& b) {
  check_same_type(a, b);
  return Expr::apply(op, a.dtype(), {a, b});
}

Expr comparison(ScalarOp op, const Expr& a, const Expr& b) {
  check_same_type(a, b);
  return Expr::apply(op, DType::boolean, {a, b});
}

}  // namespace

Expr ExprOrNumber::beside(const ExprOrNumber& other) const {
  if (recipe_) return *recipe_;
  if (!other.recipe_) throw InvalidArgument("two plain numbers have no type. Make one an Expr::constant.");
  return Expr::constant(number_, other.recipe_->dtype());
}

Expr operator+(const Expr& a, const Expr& b) { return binary(ScalarOp::add, a, b); }
Expr operator-(const Expr& a, const Expr& b) { return binary(ScalarOp::sub, a, b); }
Expr operator*(const Expr& a, const Expr& b) { return binary(ScalarOp::mul, a, b); }
Expr operator/(const Expr& a, const Expr& b) { return binary(ScalarOp::div, a, b); }
Expr floor_mod(const Expr& a, const Expr& b) { return binary(ScalarOp::floor_mod, a, b); }
Expr pow(const Expr& a, const Expr& b) { return binary(ScalarOp::pow, a, b); }
Expr max(const Expr& a, const Expr& b) { return binary(ScalarOp::max, a, b); }
Expr min(const Expr& a, const Expr& b) { return binary(ScalarOp::min, a, b); }

Expr floor_div(const Expr& a, const Expr& b) {
  return integers.contains(a.dtype()) ? binary(ScalarOp::floor_div, a, b) : floor(a / b);
}

Expr operator==(const Expr& a, const Expr& b) { return comparison(ScalarOp::equal, a, b); }
Expr operator!=(const Expr& a, const Expr& b) { return !(a == b); }
Expr operator<(const Expr& a, const Expr& b) { return comparison(ScalarOp::less, a, b); }
Expr operator<=(const Expr& a, const Expr& b) { return comparison(ScalarOp::less_equal, a, b); }
Expr operator>(const Expr& a, const Expr& b) { return b < a; }
Expr operator>=(const Expr& a, const Expr& b) { return b <= a; }

Expr operator&&(const Expr& a, const Expr& b) { return binary(ScalarOp::logical_and, a, b); }
Expr operator||(const Expr& a, const Expr& b) { return binary(ScalarOp::logical_or, a, b); }
Expr operator!(const Expr& x) { return unary(ScalarOp::logical_not, x); }

Expr select(const Expr& condition, const ExprOrNumber& if_true, const ExprOrNumber& if_false) {
  if (condition.dtype() != DType::boolean) throw InvalidArgument("a condition must be bool, not {}", condition.dtype());
  const Expr a = if_true.beside(if_false);
  const Expr b = if_false.beside(if_true);
  check_same_type(a, b);
  return Expr::apply(ScalarOp::select, a.dtype(), {condition, a, b});
}

Expr cast(const Expr& x, DType dtype) { return x.dtype() == dtype ? x : Expr::apply(ScalarOp::cast, dtype, {x}); }

Expr truncating_cast(const Expr& x, DType dtype) {
  const DTypeSet wide = DType::float32 | DType::float64 | complexes;
  const bool narrows = x.dtype() != dtype && wide.contains(x.dtype()) &&
                       (floats | complexes | DType::float8_e5m2 | DType::float8_e4m3fn).contains(dtype);
  return narrows ? Expr::apply(ScalarOp::truncating_cast, dtype, {x}) : cast(x, dtype);
}

Expr abs(const Expr& x) {
  if (!complexes.contains(x.dtype())) return unary(ScalarOp::abs, x);
  return Expr::apply(ScalarOp::abs, part_type(x.dtype()), {x});
}

Expr operator-(const Expr& x) { return unary(ScalarOp::neg, x); }
Expr conj(const Expr& x) { return complexes.contains(x.dtype()) ? unary(ScalarOp::conj, x) : x; }
Expr floor(const Expr& x) { return unary(ScalarOp::floor, x); }
Expr square(const Expr& x) { return x * x; }
Expr sqrt(const Expr& x) { return unary(ScalarOp::sqrt, x); }
Expr rsqrt(const Expr& x) { return 1 / sqrt(x); }
Expr exp(const Expr& x) { return unary(ScalarOp::exp, x); }
Expr log(const Expr& x) { return unary(ScalarOp::log, x); }
Expr tanh(const Expr& x) { return unary(ScalarOp::tanh, x); }
Expr sigmoid(const Expr& x) { return unary(ScalarOp::sigmoid, x); }
Expr round(const Expr& x) { return unary(ScalarOp::round, x); }
Expr erfc(const Expr& x) { return unary(ScalarOp::erfc, x); }
Expr expm1(const Expr& x) { return unary(ScalarOp::expm1, x); }
Expr sin(const Expr& x) { return unary(ScalarOp::sin, x); }
Expr cos(const Expr& x) { return unary(ScalarOp::cos, x); }
Expr tan(const Expr& x) { return unary(ScalarOp::tan, x); }
Expr atan2(const Expr& y, const Expr& x) { return binary(ScalarOp::atan2, y, x); }
Expr multiply_add(const Expr& a, const Expr& b, const Expr& c) {
  return Expr::apply(ScalarOp::multiply_add, a.dtype(), {a, b, c});
}
Expr copy_sign(const Expr& magnitude, const Expr& sign) { return binary(ScalarOp::copy_sign, magnitude, sign); }
Expr next_after(const Expr& from, const Expr& towards) { return binary(ScalarOp::next_after, from, towards); }

Expr real_part(const Expr& z) { return Expr::apply(ScalarOp::real_part, part_type(z.dtype()), {z}); }
Expr imaginary_part(const Expr& z) { return Expr::apply(ScalarOp::imaginary_part, part_type(z.dtype()), {z}); }

Expr make_complex(const Expr& real, const Expr& imaginary) {
  check_same_type(real, imaginary);
  const DType dtype = real.dtype() == DType::float64 ? DType::complex128 : DType::complex64;
  return Expr::apply(ScalarOp::make_complex, dtype, {real, imaginary});
}

Expr operator&(const Expr& a, const Expr& b) { return binary(ScalarOp::bit_and, a, b); }
Expr operator|(const Expr& a, const Expr& b) { return binary(ScalarOp::bit_or, a, b); }
Expr operator^(const Expr& a, const Expr& b) { return binary(ScalarOp::bit_xor, a, b); }
Expr operator<<(const Expr& x, const Expr& shift) { return binary(ScalarOp::shift_left, x, shift); }
Expr operator>>(const Expr& x, const Expr& shift) { return binary(ScalarOp::shift_right, x, shift); }
Expr count_ones(const Expr& x) { return Expr::apply(ScalarOp::count_ones, DType::uint8, {x}); }

}  // namespace runnel
