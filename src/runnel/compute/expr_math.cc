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

Expr part_of(ScalarOp op, const Expr& z) {
  const DType part = part_type(z.dtype());
  if (z.op() == ScalarOp::make_complex) return cast(z.args()[op == ScalarOp::real_part ? 0 : 1], part);
  return Expr::apply(op, part, {z});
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

Expr operator==(const Expr& a, const Expr& b) {
  if (!complexes.contains(a.dtype())) return comparison(ScalarOp::equal, a, b);
  check_same_type(a, b);
  return real_part(a) == real_part(b) && imaginary_part(a) == imaginary_part(b);
}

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

Expr cast(const Expr& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  const bool from_complex = complexes.contains(x.dtype());
  if (!complexes.contains(dtype))
    return from_complex ? cast(real_part(x), dtype) : Expr::apply(ScalarOp::cast, dtype, {x});
  const DType part = part_type(dtype);
  return make_complex(cast(x, part), from_complex ? cast(imaginary_part(x), part) : Expr::constant(0, part));
}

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
Expr rsqrt(const Expr& x) {
  if (floats.contains(x.dtype()) && x.dtype() != DType::float64) return unary(ScalarOp::rsqrt, x);
  // TensorFlow takes both imaginary zeros for the upper side of the branch cut.
  return 1 / sqrt(complexes.contains(x.dtype()) ? x + 0 : x);
}
Expr exp(const Expr& x) { return unary(ScalarOp::exp, x); }
Expr log(const Expr& x) { return unary(ScalarOp::log, x); }
Expr tanh(const Expr& x) { return complexes.contains(x.dtype()) ? quarter_turned(tan, x) : unary(ScalarOp::tanh, x); }
Expr sigmoid(const Expr& x) { return complexes.contains(x.dtype()) ? 1 / (1 + exp(-x)) : unary(ScalarOp::sigmoid, x); }
Expr round(const Expr& x) { return unary(ScalarOp::round, x); }
Expr erfc(const Expr& x) { return unary(ScalarOp::erfc, x); }
Expr expm1(const Expr& x) { return unary(ScalarOp::expm1, x); }
Expr sin(const Expr& x) { return unary(ScalarOp::sin, x); }
Expr cos(const Expr& x) { return unary(ScalarOp::cos, x); }
Expr tan(const Expr& x) { return unary(ScalarOp::tan, x); }
Expr log1p(const Expr& x) { return unary(ScalarOp::log1p, x); }
Expr erf(const Expr& x) { return unary(ScalarOp::erf, x); }
Expr asin(const Expr& x) { return unary(ScalarOp::asin, x); }
Expr acos(const Expr& x) { return unary(ScalarOp::acos, x); }
Expr atan(const Expr& x) { return unary(ScalarOp::atan, x); }
Expr atan2(const Expr& y, const Expr& x) { return binary(ScalarOp::atan2, y, x); }
Expr multiply_add(const Expr& a, const Expr& b, const Expr& c) {
  return Expr::apply(ScalarOp::multiply_add, a.dtype(), {a, b, c});
}
Expr copy_sign(const Expr& magnitude, const Expr& sign) { return binary(ScalarOp::copy_sign, magnitude, sign); }
Expr next_after(const Expr& from, const Expr& towards) { return binary(ScalarOp::next_after, from, towards); }

Expr gamma_fraction(const Expr& a, const Expr& x) {
  return Expr::apply(ScalarOp::gamma_fraction, DType::float64, {a, x});
}
Expr gamma_fraction_slope(const Expr& a, const Expr& weight, const Expr& x) {
  return Expr::apply(ScalarOp::gamma_fraction_slope, DType::float64, {a, weight, x});
}
Expr beta_fraction(const Expr& a, const Expr& b, const Expr& x) {
  return Expr::apply(ScalarOp::beta_fraction, DType::float64, {a, b, x});
}
Expr zeta(const Expr& x, const Expr& q) { return Expr::apply(ScalarOp::zeta, DType::float64, {x, q}); }
Expr lgamma_unless_positive(const Expr& x, const Expr& otherwise) {
  return binary(ScalarOp::lgamma_unless_positive, x, otherwise);
}

Expr real_part(const Expr& z) { return part_of(ScalarOp::real_part, z); }
Expr imaginary_part(const Expr& z) { return part_of(ScalarOp::imaginary_part, z); }
Expr times_i(const Expr& z) { return make_complex(-imaginary_part(z), real_part(z)); }

Expr quarter_turned(Expr (*function)(const Expr&), const Expr& z) {
  const Expr turned = function(times_i(z));
  return make_complex(imaginary_part(turned), -real_part(turned));
}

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
