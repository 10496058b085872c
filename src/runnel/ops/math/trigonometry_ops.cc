// Circular and hyperbolic functions, and their inverses.

#include <numbers>

#include "runnel/graph/operators.h"
#include "runnel/ops/math/recipes.h"

namespace runnel {
namespace {

/// Above this, x^2 + 1 rounds to x^2, and well above it the square overflows.
constexpr double huge = 0x1p28;

bool is_complex(const Expr& x) { return complexes.contains(x.dtype()); }

// These two work from e^(|x| / 2), since e^|x| overflows a little before they do.

Expr sinh_of(Expr x) {
  if (is_complex(x)) return quarter_turned(sin, x);
  const Expr less_one = expm1(abs(x) * 0.5);
  const Expr root = less_one + 1;
  const Expr inverse = 1 / root;
  const Expr difference = select(less_one < 1, less_one + less_one * inverse, root - inverse);
  return copy_sign(difference * 0.5 * (root + inverse), x);
}

Expr cosh_of(Expr x) {
  if (is_complex(x)) return cos(times_i(x));
  const Expr root = exp(abs(x) * 0.5);
  const Expr half = root * 0.5 * root;
  return half + 0.25 / half;
}

/// log(1 + excess), where the sum comes to twice `x` if that is huge.
Expr log_of_doubling(const Expr& x, const Expr& excess) {
  const Expr logarithm = log1p(select(x > huge, x, excess));
  return select(x > huge, logarithm + std::numbers::ln2, logarithm);
}

Expr asinh_of(Expr x) {
  if (is_complex(x)) return quarter_turned(asin, x);
  return copy_sign(log_of_doubling(abs(x), abs(x) + square(x) / (1 + sqrt(1 + square(x)))), x);
}

Expr acosh_of(Expr x) {
  if (!is_complex(x)) return log_of_doubling(x, x - 1 + sqrt(x - 1) * sqrt(x + 1));
  const Expr angle = acos(x);
  return make_complex(abs(imaginary_part(angle)), copy_sign(real_part(angle), imaginary_part(x)));
}

Expr atanh_of(Expr x) {
  if (is_complex(x)) return quarter_turned(atan, x);
  return copy_sign(0.5 * log1p(2 * abs(x) / (1 - abs(x))), x);
}

/// A complex number's real part is e^x cos(y) - 1, regrouped so that nothing cancels near zero.
Expr expm1_of(Expr z) {
  if (!is_complex(z)) return expm1(z);
  const Expr x = real_part(z);
  const Expr y = imaginary_part(z);
  return make_complex(expm1(x) * cos(y) - 2 * square(sin(y * 0.5)), select(y == 0, y, exp(x) * sin(y)));
}

AnyOperand one_less_square(const AnyOperand& x) { return 1 - math::square(conjugate(x)); }

}  // namespace

// clang-format off
OpTable trigonometry_ops() {
  return {
      widened_op("Sin", [](auto x) { return sin(x); },
                 [](auto x, auto, auto dy) { return dy * math::cos(conjugate(x)); }),
      widened_op("Cos", [](auto x) { return cos(x); },
                 [](auto x, auto, auto dy) { return -dy * math::sin(conjugate(x)); }),
      widened_op("Tan", [](auto x) { return tan(x); },
                 [](auto x, auto, auto dy) { return dy / math::square(math::cos(conjugate(x))); }),
      widened_op("Asin", [](auto x) { return asin(x); },
                 [](auto x, auto, auto dy) { return dy / math::sqrt(one_less_square(x)); }),
      widened_op("Acos", [](auto x) { return acos(x); },
                 [](auto x, auto, auto dy) { return -dy / math::sqrt(one_less_square(x)); }),
      widened_op("Atan", [](auto x) { return atan(x); },
                 [](auto x, auto, auto dy) { return dy / (1 + math::square(conjugate(x))); }),
      widened_op("Sinh", sinh_of,
                 [](auto x, auto, auto dy) { return dy * math::cosh(conjugate(x)); }),
      widened_op("Cosh", cosh_of,
                 [](auto x, auto, auto dy) { return dy * math::sinh(conjugate(x)); }),
      widened_op("Asinh", asinh_of,
                 [](auto, auto y, auto dy) { return dy / math::cosh(conjugate(y)); }),
      widened_op("Acosh", acosh_of,
                 [](auto, auto y, auto dy) { return dy / math::sinh(conjugate(y)); }),
      widened_op("Atanh", atanh_of,
                 [](auto x, auto, auto dy) { return dy / one_less_square(x); }),
      widened_op("Expm1", expm1_of,
                 [](auto x, auto, auto dy) { return dy * math::exp(conjugate(x)); }),
      binary_op("Atan2", [](auto y, auto x) { return atan2(y, x); },
                [](auto y, auto x, auto, auto dz) { return x * (dz / (math::square(x) + math::square(y))); },
                [](auto y, auto x, auto, auto dz) { return -y * (dz / (math::square(x) + math::square(y))); }),
  };
}
// clang-format on

}  // namespace runnel
