// The exponential, square root and logarithm of a matrix. Each is NaN where it is not defined.

#include "runnel/compute/dense/rows.h"
#include "runnel/compute/dense/schur.h"
#include "runnel/compute/dense/triangular.h"
#include "runnel/ops/linalg/gradients.h"
#include "runnel/ops/linalg/stacks.h"

namespace runnel {
namespace {

using dense::Matrix;
using dense::RealOf;
using dense::Temporary;
using dense::WideComplex;
using dense::WideMatrix;

/// `sum += factor * term`.
template <class T>
void add_multiple(Matrix<T> sum, double factor, dense::ConstMatrix<T> term) {
  const T negated = static_cast<RealOf<T>>(-factor);
  for (int64_t row = 0; row < sum.rows; ++row) dense::subtract_multiple(sum[row], negated, term[row], sum.columns);
}

/// `a = a * b`, where `b` may be `a`.
template <class T>
void multiply_in_place(Matrix<T> a, dense::Factor<T> b, ThreadPool& pool) {
  const Temporary<T> product(a.rows, a.columns);
  multiply(product, a, b, pool);
  copy(product, a);
}

/// The diagonal Padé approximant of an odd degree: (even + odd) / (even - odd), for two parts of one polynomial.
template <class T>
bool approximate_exponential(dense::ConstMatrix<T> a, int degree, Matrix<T> result, ThreadPool& pool) {
  const Temporary<T> square(a.rows, a.rows);
  const Temporary<T> power(a.rows, a.rows);
  const Temporary<T> even(a.rows, a.rows);
  const Temporary<T> odd(a.rows, a.rows);
  multiply(square, a, a, pool);
  set_identity(power);
  fill(even, 0);
  fill(odd, 0);
  double coefficient = 1;
  for (int k = 0; k <= degree; ++k) {
    if (k == 2) copy(square, power);
    if (k > 2 && k % 2 == 0) multiply_in_place(power, square, pool);
    add_multiple(k % 2 == 0 ? even : odd, coefficient, power);
    coefficient *= static_cast<double>(degree - k) / ((2 * degree - k) * (k + 1));
  }
  multiply_in_place(odd, a, pool);
  copy(even, power);
  add_multiple(power, 1, odd);
  add_multiple(even, -1, odd);
  return solve(even, power, result, pool);
}

/// Scaling and squaring, to a norm at which the approximant's error is below rounding.
void exponential_kernel(KernelContext& c) {
  for_each_matrix(c, {}, []<class T>(Problem<T> p) {
    constexpr int degree = sizeof(RealOf<T>) == sizeof(float) ? 7 : 9;
    constexpr double max_norm = 2;
    const Matrix<T> result = p.output();
    const double norm = dense::row_norm<T>(p.input());
    if (!std::isfinite(norm)) return fill(result, dense::not_a_number<T>());
    const int squarings = norm > max_norm ? std::ilogb(norm / max_norm) + 1 : 0;
    const Temporary<T> scaled(result.rows, result.rows);
    copy_scaled(p.input(), std::ldexp(RealOf<T>(1), -squarings), scaled);
    if (!approximate_exponential(scaled, degree, result, p.pool())) return fill(result, dense::not_a_number<T>());
    for (int i = 0; i < squarings; ++i) multiply_in_place(result, result, p.pool());
  });
}

/// Replaces an upper triangle with its principal root, from the last row up.
void take_triangular_root(WideMatrix t) {
  for (int64_t row = t.rows - 1; row >= 0; --row) {
    t[row][row] = std::sqrt(t[row][row]);
    for (int64_t column = row + 1; column < t.rows; ++column) {
      const WideComplex element = t[row][column] /= t[row][row] + t[column][column];
      dense::subtract_multiple(t[row] + column + 1, element, t[column] + column + 1, t.rows - column - 1);
    }
  }
}

/// Roots bring the triangle near the identity, where log(t) = 2 atanh((t - 1) / (t + 1)) is a short series.
bool take_triangular_log(WideMatrix t, ThreadPool& pool) {
  constexpr double max_distance = 0.25;  // The quotient's norm is then at most 1/7,
  constexpr int last_power = 19;         // and the next term is below rounding.
  constexpr int max_roots = 1100;        // Enough to halve the largest double down to nothing.
  for (int64_t i = 0; i < t.rows; ++i) {
    if (t[i][i] == 0.0) return false;
  }
  const Temporary<WideComplex> power(t.rows, t.rows);
  int roots = 0;
  for (;; ++roots) {
    copy(t, power);
    add_to_diagonal(power, -1);
    const double distance = dense::row_norm<WideComplex>(power);
    if (distance <= max_distance) break;
    if (!std::isfinite(distance) || roots == max_roots) return false;
    take_triangular_root(t);
  }
  add_to_diagonal(t, 1);
  solve_triangular(t, dense::Triangle::upper, power, pool);
  const Temporary<WideComplex> square(t.rows, t.rows);
  multiply(square, power, power, pool);
  fill(t, 0);
  for (int k = 1; k <= last_power; k += 2) {
    if (k > 1) multiply_in_place(power, square, pool);
    add_multiple(t, std::ldexp(2.0 / k, roots), power);
  }
  return true;
}

/// Replaces `a` with a function of it, given what that does to a triangle.
bool apply_through_schur_form(WideMatrix a, dense::Origin origin, ThreadPool& pool,
                              FunctionRef<bool(WideMatrix)> function) {
  const Temporary<WideComplex> basis(a.rows, a.rows);
  if (!reduce_to_schur_form(a, origin, basis) || !function(a)) return false;
  const Temporary<WideComplex> half(a.rows, a.rows);
  multiply(half, adjoint(basis), a, pool);
  multiply(a, half, basis, pool);
  return true;
}

void run_schur_function(KernelContext& c, FunctionRef<bool(WideMatrix)> function) {
  for_each_matrix(c, {.cycles = 20 * factorization_cycles(c)}, [&]<class T>(Problem<T> p) {
    const Temporary<WideComplex> a(p.input().rows, p.input().rows);
    convert(p.input(), a);
    if (apply_through_schur_form(a, dense::origin_of<T>, p.pool(), function)) return convert(a, p.output());
    fill(p.output(), dense::not_a_number<T>());
  });
}

void square_root_kernel(KernelContext& c) {
  run_schur_function(c, [is_real = !complexes.contains(c.output_dtype(0))](WideMatrix t) {
    for (int64_t i = 0; is_real && i < t.rows; ++i) {
      if (t[i][i].imag() == 0 && t[i][i].real() < 0) return false;
    }
    take_triangular_root(t);
    return true;
  });
}

void logarithm_kernel(KernelContext& c) {
  run_schur_function(c, [&](WideMatrix t) { return take_triangular_log(t, c.pool()); });
}

}  // namespace

OpTable matrix_function_ops() {
  return {
      {.name = "MatrixExponential", .shape = square_to_square, .kernel = plain_kernel(exponential_kernel)},
      {.name = "MatrixSquareRoot",
       .shape = square_to_square,
       .kernel = plain_kernel(square_root_kernel),
       .gradient = linalg_gradients::square_root},
      {.name = "MatrixLogarithm", .shape = square_to_square, .kernel = plain_kernel(logarithm_kernel)},
  };
}

}  // namespace runnel
