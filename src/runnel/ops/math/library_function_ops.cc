// The functions that come from Eigen, which is slow to compile: Bessel's, zeta, and those of distributions.

#include <unsupported/Eigen/SpecialFunctions>

#include <array>
#include <cmath>
#include <numbers>

#include "runnel/graph/operators.h"
#include "runnel/ops/math/function_kernel.h"
#include "runnel/ops/math/recipes.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {
namespace {

constexpr double erfinv_slope = 0.5 / std::numbers::inv_sqrtpi;

template <class T>
using Column = Eigen::Array<T, Eigen::Dynamic, 1>;

/// `Function` takes an Eigen array, so that it is vectorized.
template <class Function>
void array_kernel(KernelContext& c) {
  constexpr int64_t cycles = 50;
  const DType computed = c.output_dtype(0) == DType::float64 ? DType::float64 : DType::float32;
  compute_in_pieces(c, computed, cycles, [](std::span<const Tensor> arguments, Tensor& result) {
    dispatch<Types<float, double>>(result.dtype(), [&]<class T>() {
      const Eigen::Map<const Column<T>> x(arguments[0].values<T>().data(), result.size());
      Eigen::Map<Column<T>>(result.values<T>().data(), result.size()) = Function()(x);
    });
  });
}

template <class Function>
OpSpec array_op(std::string_view name, Function /*function*/, UnaryGradient gradient) {
  return kernel_op(unary_op(name, nullptr, gradient), plain_kernel(array_kernel<Function>));
}

/// Hurwitz's. Below zero, the terms up to the origin are summed as a difference, since there may be very many.
double zeta(double x, double q) {
  if (x == 1) return infinity;
  if (!(x > 1) || std::isnan(q)) return not_a_number;
  if (q > 0) return q == infinity ? 0 : Eigen::numext::zeta(x, q);
  if (x != std::floor(x)) return not_a_number;
  const bool is_even = x / 2 == std::floor(x / 2);
  if (q == std::floor(q)) return is_even ? infinity : not_a_number;
  const double fraction = q - std::floor(q);
  const double below_zero = zeta(x, std::ceil(q) - q) - zeta(x, 1 - q);
  return zeta(x, fraction) + (is_even ? below_zero : -below_zero);
}

double polygamma(double order, double x) {
  if (order < 0 || order != std::floor(order)) return not_a_number;
  if (order == 0) return Eigen::numext::digamma(x);
  return (std::fmod(order, 2) == 0 ? -1 : 1) * std::tgamma(order + 1) * zeta(order + 1, x);
}

// TensorFlow gives zero at x = 0 whatever `a` is.
double igamma(double a, double x) { return x == 0 ? 0 : Eigen::numext::igamma(a, x); }
double igamma_slope(double a, double x) { return x == 0 ? 0 : Eigen::numext::igamma_der_a(a, x); }
double igammac(double a, double x) { return Eigen::numext::igammac(a, x); }
double betainc(double a, double b, double x) { return Eigen::numext::betainc(a, b, x); }

double ndtri(double p) { return p < 0 || p > 1 ? not_a_number : Eigen::numext::ndtri(p); }

double erfinv(double x) {
  const double y = std::copysign(ndtri((1 - std::abs(x)) / 2), x) / std::numbers::sqrt2;
  // Near zero the subtraction rounds away the low bits of `x`, and a step of Newton's method brings them back.
  return std::abs(x) < 0.5 ? y - (std::erf(y) - x) * std::exp(y * y) * erfinv_slope : y;
}

// Chebyshev interpolants of erfinv(x) / x, where w = -log(1 - x^2). The first is in powers of w / 2.5 - 1, up to w = 5.
// The second is over sqrt(w) too, in powers of (1 / sqrt(w) - 0.27) / 0.18, as far as a float reaches.
constexpr std::array erfinv_middle{1.50140936,     0.616600698,     -0.0261087055, -0.0195738499,  0.0085292729,
                                   -0.00048558786, -0.000845699528, 0.0002857247,  3.56078599e-05, -3.40725936e-05};
constexpr std::array erfinv_tail{0.956018999,     -0.034973324,   0.00367955737,  0.00320312445,
                                 0.000330478645,  0.00200522343,  0.000914137884, -0.000757703365,
                                 -0.000820931732, 0.000148669361, 0.000218922045};

/// For floats, to a relative error of 5e-7. The caller can find 1 - x^2 with less rounding than this could.
Expr erfinv_of(const Expr& x, const Expr& one_less_square) {
  const Expr w = -log(one_less_square);
  const Expr root = sqrt(w);
  return x * select(w < 5, polynomial(w * 0.4 - 1, erfinv_middle), polynomial(1 / 0.18 / root - 1.5, erfinv_tail) * root);
}

AnyOperand gamma_density(const AnyOperand& a, const AnyOperand& x) {
  return math::exp(math::xlogy(a - 1, x) - x - math::lgamma(a));
}

void betainc_shape(ShapeContext& c) {
  Shape shape = Shape::unknown_rank();
  int scalars = 0;
  for (int input = 0; input < c.input_count(); ++input) {
    if (c.shape(input).is_scalar()) {
      ++scalars;
    } else if (shape.compatible_with(c.shape(input))) {
      shape = merge(shape, c.shape(input));
    } else {
      throw InvalidArgument("those of a, b and x that are not scalars must have one shape, but they have {}, {} and {}",
                            c.shape(0), c.shape(1), c.shape(2));
    }
  }
  c.set_output(0, scalars == c.input_count() ? Shape() : shape);
}

void betainc_gradient(GradientContext& g) {
  const AnyOperand& a = g.input(0);
  const AnyOperand& b = g.input(1);
  const AnyOperand& x = g.input(2);
  const AnyOperand log_beta = math::lgamma(a) + math::lgamma(b) - math::lgamma(a + b);
  const AnyOperand density = math::exp(math::xlogy(a - 1, x) + math::xlog1py(b - 1, -x) - log_beta);
  g.set(2, sum_to_shape_of(g.upstream() * density, x));
}

/// I1(x) / x, or the same of its scaled form or of J1. All tend to a half at zero.
AnyOperand over_argument(const AnyOperand& y, const AnyOperand& x) { return math::select(x == 0, 0.5, y / x); }

}  // namespace

// clang-format off
OpTable library_function_ops() {
  return {
      array_op("BesselI0", [](const auto& x) { return Eigen::bessel_i0(x); },
               [](auto x, auto, auto dy) { return dy * math::bessel_i1(x); }),
      array_op("BesselI0e", [](const auto& x) { return Eigen::bessel_i0e(x); },
               [](auto x, auto y, auto dy) { return dy * (math::bessel_i1e(x) - math::sign(x) * y); }),
      array_op("BesselI1", [](const auto& x) { return Eigen::bessel_i1(x); },
               [](auto x, auto y, auto dy) { return dy * (math::bessel_i0(x) - over_argument(y, x)); }),
      array_op("BesselI1e", [](const auto& x) { return Eigen::bessel_i1e(x); },
               [](auto x, auto y, auto dy) {
                 return dy * (math::bessel_i0e(x) - over_argument(y, x) - math::sign(x) * y);
               }),
      array_op("BesselJ0", [](const auto& x) { return Eigen::bessel_j0(x); },
               [](auto x, auto, auto dy) { return -dy * math::bessel_j1(x); }),
      array_op("BesselJ1", [](const auto& x) { return Eigen::bessel_j1(x); },
               [](auto x, auto y, auto dy) { return dy * (math::bessel_j0(x) - over_argument(y, x)); }),
      array_op("BesselK0", [](const auto& x) { return Eigen::bessel_k0(x); },
               [](auto x, auto, auto dy) { return -dy * math::bessel_k1(x); }),
      array_op("BesselK0e", [](const auto& x) { return Eigen::bessel_k0e(x); },
               [](auto x, auto y, auto dy) { return dy * (y - math::bessel_k1e(x)); }),
      array_op("BesselK1", [](const auto& x) { return Eigen::bessel_k1(x); },
               [](auto x, auto y, auto dy) { return -dy * (math::bessel_k0(x) + y / x); }),
      array_op("BesselK1e", [](const auto& x) { return Eigen::bessel_k1e(x); },
               [](auto x, auto y, auto dy) { return dy * (y - y / x - math::bessel_k0e(x)); }),
      array_op("BesselY0", [](const auto& x) { return Eigen::bessel_y0(x); },
               [](auto x, auto, auto dy) { return -dy * math::bessel_y1(x); }),
      array_op("BesselY1", [](const auto& x) { return Eigen::bessel_y1(x); },
               [](auto x, auto y, auto dy) { return dy * (math::bessel_y0(x) - y / x); }),
      with_kernel_for(DType::float64, function_kernel(erfinv), widened_op(
          "Erfinv", [](auto x) { return erfinv_of(x, (1 - x) * (1 + x)); },
          [](auto, auto y, auto dy) { return dy * erfinv_slope * math::exp(math::square(y)); })),
      with_kernel_for(DType::float64, function_kernel(ndtri), widened_op(
          "Ndtri", [](auto p) { return erfinv_of(2 * p - 1, 4 * p * (1 - p)) * std::numbers::sqrt2; },
          [](auto, auto y, auto dy) { return dy * std::sqrt(2 * std::numbers::pi) * math::exp(math::square(y) / 2); })),
      kernel_op(binary_op("Igamma", nullptr,
                          [](auto a, auto x, auto, auto dz) { return dz * math::igamma_grad_a(a, x); },
                          [](auto a, auto x, auto, auto dz) { return dz * gamma_density(a, x); }),
                function_kernel(igamma)),
      kernel_op(binary_op("Igammac", nullptr,
                          [](auto a, auto x, auto, auto dz) { return -dz * math::igamma_grad_a(a, x); },
                          [](auto a, auto x, auto, auto dz) { return -dz * gamma_density(a, x); }),
                function_kernel(igammac)),
      {.name = "IgammaGradA", .shape = broadcast_shape_of_inputs, .kernel = function_kernel(igamma_slope)},
      kernel_op(binary_op("Zeta", nullptr, nullptr,
                          [](auto x, auto q, auto, auto dz) { return -dz * x * math::zeta(x + 1, q); }),
                function_kernel(zeta)),
      kernel_op(binary_op("Polygamma", nullptr, nullptr,
                          [](auto order, auto x, auto, auto dz) { return dz * math::polygamma(order + 1, x); }),
                function_kernel(polygamma)),
      {.name = "Betainc", .shape = betainc_shape, .kernel = function_kernel(betainc), .gradient = betainc_gradient},
  };
}
// clang-format on

}  // namespace runnel
