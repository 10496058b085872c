// Circular and hyperbolic functions, and their inverses. Reals have recipes; complex numbers go one at a time.

#include <complex>
#include <numbers>

#include "runnel/graph/operators.h"
#include "runnel/ops/math/function_kernel.h"
#include "runnel/ops/math/recipes.h"

namespace runnel {
namespace {

using Complex = std::complex<double>;

/// Above this, x^2 + 1 rounds to x^2, and well above it the square overflows.
constexpr double huge = 0x1p28;

/// The other side of a right triangle whose hypotenuse is one. The factors keep its precision near |x| = 1.
Expr other_leg(const Expr& x) { return sqrt((1 - x) * (1 + x)); }

// These two work from e^(|x| / 2), since e^|x| overflows a little before they do.

Expr sinh_of(Expr x) {
  const Expr less_one = expm1(abs(x) * 0.5);
  const Expr root = less_one + 1;
  const Expr inverse = 1 / root;
  const Expr difference = select(less_one < 1, less_one + less_one * inverse, root - inverse);
  return copy_sign(difference * 0.5 * (root + inverse), x);
}

Expr cosh_of(Expr x) {
  const Expr root = exp(abs(x) * 0.5);
  const Expr half = root * 0.5 * root;
  return half + 0.25 / half;
}

/// log(1 + excess), where the sum comes to twice `x` if that is huge.
Expr log_of_doubling(const Expr& x, const Expr& excess) {
  const Expr logarithm = log1p_of(select(x > huge, x, excess));
  return select(x > huge, logarithm + std::numbers::ln2, logarithm);
}

Expr asinh_of(Expr x) { return copy_sign(log_of_doubling(abs(x), abs(x) + square(x) / (1 + sqrt(1 + square(x)))), x); }

Expr acosh_of(Expr x) { return log_of_doubling(x, x - 1 + sqrt(x - 1) * sqrt(x + 1)); }

Expr atanh_of(Expr x) { return copy_sign(0.5 * log1p_of(2 * abs(x) / (1 - abs(x))), x); }

/// The real part is e^x cos(y) - 1, regrouped so that nothing cancels near zero.
Complex complex_expm1(Complex z) {
  const double half_sine = std::sin(z.imag() / 2);
  return {std::expm1(z.real()) * std::cos(z.imag()) - 2 * half_sine * half_sine,
          z.imag() == 0 ? z.imag() : std::exp(z.real()) * std::sin(z.imag())};
}

OpSpec analytic_op(std::string_view name, UnaryRecipe on_reals, Complex (*on_complexes)(Complex),
                   UnaryGradient gradient) {
  return with_kernel_for(complexes, function_kernel(on_complexes), widened_op(name, on_reals, gradient));
}

AnyOperand one_less_square(const AnyOperand& x) { return 1 - math::square(conjugate(x)); }

}  // namespace

// clang-format off
OpTable trigonometry_ops() {
  return {
      analytic_op("Sin", [](auto x) { return sin(x); }, [](auto z) { return std::sin(z); },
                  [](auto x, auto, auto dy) { return dy * math::cos(conjugate(x)); }),
      analytic_op("Cos", [](auto x) { return cos(x); }, [](auto z) { return std::cos(z); },
                  [](auto x, auto, auto dy) { return -dy * math::sin(conjugate(x)); }),
      analytic_op("Tan", [](auto x) { return tan(x); }, [](auto z) { return std::tan(z); },
                  [](auto x, auto, auto dy) { return dy / math::square(math::cos(conjugate(x))); }),
      analytic_op("Asin", [](auto x) { return atan2(x, other_leg(x)); }, [](auto z) { return std::asin(z); },
                  [](auto x, auto, auto dy) { return dy / math::sqrt(one_less_square(x)); }),
      analytic_op("Acos", [](auto x) { return atan2(other_leg(x), x); }, [](auto z) { return std::acos(z); },
                  [](auto x, auto, auto dy) { return -dy / math::sqrt(one_less_square(x)); }),
      analytic_op("Atan", [](auto x) { return atan2(x, Expr::constant(1, x.dtype())); },
                  [](auto z) { return std::atan(z); },
                  [](auto x, auto, auto dy) { return dy / (1 + math::square(conjugate(x))); }),
      analytic_op("Sinh", sinh_of, [](auto z) { return std::sinh(z); },
                  [](auto x, auto, auto dy) { return dy * math::cosh(conjugate(x)); }),
      analytic_op("Cosh", cosh_of, [](auto z) { return std::cosh(z); },
                  [](auto x, auto, auto dy) { return dy * math::sinh(conjugate(x)); }),
      analytic_op("Asinh", asinh_of, [](auto z) { return std::asinh(z); },
                  [](auto, auto y, auto dy) { return dy / math::cosh(conjugate(y)); }),
      analytic_op("Acosh", acosh_of, [](auto z) { return std::acosh(z); },
                  [](auto, auto y, auto dy) { return dy / math::sinh(conjugate(y)); }),
      analytic_op("Atanh", atanh_of, [](auto z) { return std::atanh(z); },
                  [](auto x, auto, auto dy) { return dy / one_less_square(x); }),
      analytic_op("Expm1", [](auto x) { return expm1(x); }, complex_expm1,
                  [](auto x, auto, auto dy) { return dy * math::exp(conjugate(x)); }),
      binary_op("Atan2", [](auto y, auto x) { return atan2(y, x); },
                [](auto y, auto x, auto, auto dz) { return x * (dz / (math::square(x) + math::square(y))); },
                [](auto y, auto x, auto, auto dz) { return -y * (dz / (math::square(x) + math::square(y))); }),
  };
}
// clang-format on

}  // namespace runnel
