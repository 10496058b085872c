// Cholesky and LU factors, and the determinants, inverses and solutions that come from them.

#include "runnel/compute/dense/rows.h"
#include "runnel/compute/dense/spectral.h"
#include "runnel/compute/dense/triangular.h"
#include "runnel/ops/linalg/gradients.h"
#include "runnel/ops/linalg/stacks.h"

namespace runnel {
namespace {

using dense::adjoint;
using dense::BundleJob;
using dense::Matrix;
using dense::RealOf;
using dense::Temporary;
using dense::Triangle;

[[noreturn]] void throw_singular(int64_t index) {
  throw InvalidArgument("matrix {} of the batch is not invertible: a pivot is zero", index);
}

/// A matrix that is not positive definite gives NaN, so that it does not spoil the rest of the batch.
void cholesky_kernel(KernelContext& c) {
  for_each_matrix(c, {.job = BundleJob::cholesky}, []<class T>(Problem<T> p) {
    const Matrix<T> lower = p.output();
    const Temporary<T> upper(lower.rows, lower.rows);
    copy(adjoint(p.input()), upper);
    if (factor_cholesky(upper, p.pool())) {
      copy(adjoint(upper), lower);
    } else {
      fill(lower, dense::not_a_number<T>());
    }
    keep_lower(lower);
  });
}

void cholesky_grad_rule(ShapeContext& c) {
  const StackShape factor = StackShape::square(c, 0, "l");
  c.set_output(0, merge(factor.whole(), StackShape::square(c, 1, "grad").whole()));
}

void cholesky_grad_kernel(KernelContext& c) {
  for_each_matrix<Types<float, double>>(c, {.inputs = 2}, []<class T>(Problem<T> p) {
    const Matrix<T> result = p.output();
    const Temporary<T> l(result.rows, result.rows);
    const Temporary<T> middle(result.rows, result.rows);
    copy(p.input(0), l);
    copy(p.input(1), result);
    keep_lower(l);
    keep_lower(result);
    multiply(middle, adjoint(l), result, p.pool());
    // Rows are visited from the top, so each element below the diagonal is mirrored before it is halved.
    for_each_element(middle,
                     [&](T& x, int64_t row, int64_t column) { x = (column < row ? x : middle[column][row]) / 2; });
    solve_triangular(adjoint(l), Triangle::lower, middle, p.pool());
    transpose(middle, result);
    solve_triangular(adjoint(l), Triangle::lower, result, p.pool());
  });
}

void lu_rule(ShapeContext& c) {
  const StackShape a = StackShape::square(c, 0);
  c.set_output(0, a.whole());
  c.set_output(1, a.with({a.rows}));
}

void lu_kernel(KernelContext& c) {
  for_each_matrix(c, {.outputs = 2, .job = BundleJob::lu}, [&]<class T>(Problem<T> p) {
    copy(p.input(), p.output());
    const dense::Pivoting pivoting = factor_lu(p.output(), p.pool());
    if (pivoting.is_singular) throw_singular(p.index);
    dispatch<Indices>(c.output_dtype(1),
                      [&]<class Index>() { std::ranges::copy(pivoting.order, p.template output<Index>(1).data); });
  });
}

/// A product whose size is `factor * exp(exponent)`, so that it cannot overflow on the way.
template <class T>
struct Determinant {
  Determinant(Matrix<const T> a, ThreadPool& pool) {
    const Temporary<T> factors(a.rows, a.rows);
    copy(a, factors);
    if (factor_lu(factors, pool).is_odd) sign = -1;
    for (int64_t i = 0; i < a.rows; ++i) multiply_by(factors[i][i]);
  }

  void multiply_by(T pivot) {
    constexpr double limit = 1e150;
    const RealOf<T> size = dense::magnitude(pivot);
    if (size == 0) {
      sign = 0;
    } else {
      sign *=
          std::isinf(size) && !dense::is_complex<T> ? T(std::copysign(RealOf<T>(1), std::real(pivot))) : pivot / size;
    }
    if (const double next = factor * size; next > 1 / limit && next < limit) {
      factor = next;
    } else {
      exponent += std::log(double{size});
    }
  }

  double log_size() const { return std::log(factor) + exponent; }
  double size() const { return exponent == 0 ? factor : std::exp(log_size()); }

  T sign = 1;
  double factor = 1;
  double exponent = 0;
};

void determinant_rule(ShapeContext& c) {
  for (int i = 0; i < c.output_count(); ++i) c.set_output(i, StackShape::square(c, 0).batch);
}

void determinant_kernel(KernelContext& c) {
  const bool takes_log = c.output_count() == 2;
  for_each_matrix(c, {.outputs = c.output_count(), .job = BundleJob::determinant}, [&]<class T>(Problem<T> p) {
    const Determinant<T> determinant(p.input(), p.pool());
    *p.output(0).data = determinant.sign * static_cast<RealOf<T>>(takes_log ? 1 : determinant.size());
    if (takes_log) *p.output(1).data = static_cast<RealOf<T>>(determinant.log_size());
  });
}

template <BatchAxes Axes>
void solve_rule(ShapeContext& c) {
  const StackShape a = StackShape::square(c, 0, "the matrix");
  c.set_output(0, right_side(c, 1, a.batch, a.rows, Axes).whole());
}

/// With no right side, it inverts.
Kernel solve_kernel(const Attrs& attrs) {
  return [is_adjoint = attrs.get<bool>("adjoint")](KernelContext& c) {
    const BatchOptions options{.inputs = c.input_count(), .job = BundleJob::solve, .is_adjoint = is_adjoint};
    for_each_matrix(c, options, [&]<class T>(Problem<T> p) {
      const Matrix<const T> b = c.input_count() > 1 ? p.input(1) : Matrix<const T>();
      if (!solve({p.input(0), is_adjoint}, b, p.output(), p.pool())) throw_singular(p.index);
    });
  };
}

Kernel triangular_solve_kernel(const Attrs& attrs) {
  const Triangle triangle = attrs.get<bool>("lower") ? Triangle::lower : Triangle::upper;
  return [triangle, is_adjoint = attrs.get<bool>("adjoint")](KernelContext& c) {
    const BundleJob job = triangle == Triangle::lower ? BundleJob::solve_lower : BundleJob::solve_upper;
    for_each_matrix(c, {.inputs = 2, .job = job, .is_adjoint = is_adjoint}, [&]<class T>(Problem<T> p) {
      copy(p.input(1), p.output());
      solve_triangular({p.input(0), is_adjoint}, triangle, p.output(), p.pool());
    });
  };
}

void least_squares_rule(ShapeContext& c) {
  const StackShape a(c, 0, "the matrix");
  c.with_rank(2, 0, "l2_regularizer");
  const StackShape b = right_side(c, 1, a.batch, a.rows, BatchAxes::equal);
  c.set_output(0, b.with({a.columns, b.columns}));
}

/// Goes through the smaller of the two Gram matrices.
template <class T>
void solve_normal_equations(Problem<T> p, double ridge) {
  const Matrix<const T> a = p.input(0);
  const bool is_tall = a.rows >= a.columns;
  const int64_t size = std::min(a.rows, a.columns);
  const Temporary<T> gram(size, size);
  multiply(gram, {a, is_tall}, {a, !is_tall}, p.pool());
  add_to_diagonal(gram, static_cast<RealOf<T>>(ridge));
  if (!factor_cholesky(gram, p.pool())) {
    throw InvalidArgument(
        "matrix {} of the batch is rank deficient or ill-conditioned. Set fast to false, or raise l2_regularizer from "
        "{}",
        p.index, ridge);
  }
  const auto divide_by_gram = [&](Matrix<T> x) {
    solve_triangular(adjoint(gram), Triangle::upper, x, p.pool());
    solve_triangular(gram, Triangle::upper, x, p.pool());
  };
  if (is_tall) {
    multiply(p.output(), adjoint(a), p.input(1), p.pool());
    return divide_by_gram(p.output());
  }
  const Temporary<T> multipliers(size, p.output().columns);
  copy(p.input(1), multipliers);
  divide_by_gram(multipliers);
  multiply(p.output(), adjoint(a), multipliers, p.pool());
}

/// The shortest of the best solutions. Singular values that rounding alone could have made count as zero.
template <class T>
void solve_by_pseudoinverse(Problem<T> p) {
  const Matrix<const T> a = p.input(0);
  const int64_t size = std::min(a.rows, a.columns);
  const Temporary<T> values(1, size);
  const Temporary<T> u(a.rows, size);
  const Temporary<T> v(a.columns, size);
  if (!decompose_singular(a, values.data, u, v, p.pool())) return fill(p.output(), dense::not_a_number<T>());
  const RealOf<T> noise = std::real(values.data[0]) * dense::epsilon<T> * static_cast<RealOf<T>>(size);
  const Temporary<T> amounts(size, p.output().columns);
  multiply(amounts, adjoint(u), p.input(1), p.pool());
  for (int64_t i = 0; i < size; ++i) {
    const RealOf<T> value = std::real(values.data[i]);
    copy_scaled(amounts.some_rows(i, 1), value > noise ? 1 / value : 0, amounts.some_rows(i, 1));
  }
  multiply(p.output(), v, amounts, p.pool());
}

Kernel least_squares_kernel(const Attrs& attrs) {
  return [is_fast = attrs.get<bool>("fast")](KernelContext& c) {
    const double ridge = c.input(2).item<double>();
    if (!(ridge >= 0)) throw InvalidArgument("l2_regularizer is {}, but must be at least 0", ridge);
    for_each_matrix(c, {.inputs = 2}, [&]<class T>(Problem<T> p) {
      if (p.input(0).empty()) return fill(p.output(), 0);
      is_fast ? solve_normal_equations(p, ridge) : solve_by_pseudoinverse(p);
    });
  };
}

}  // namespace

OpTable solver_ops() {
  namespace gradients = linalg_gradients;
  const auto determinant = plain_kernel(determinant_kernel);
  return with_retired_names(
      {
          {.name = "Cholesky",
           .shape = square_to_square,
           .kernel = plain_kernel(cholesky_kernel),
           .gradient = gradients::cholesky},
          {.name = "CholeskyGrad", .shape = cholesky_grad_rule, .kernel = plain_kernel(cholesky_grad_kernel)},
          {.name = "Lu", .shape = lu_rule, .kernel = plain_kernel(lu_kernel)},
          {.name = "MatrixDeterminant",
           .shape = determinant_rule,
           .kernel = determinant,
           .gradient = gradients::determinant},
          {.name = "LogMatrixDeterminant",
           .shape = determinant_rule,
           .kernel = determinant,
           .gradient = gradients::log_determinant},
          {.name = "MatrixInverse", .shape = square_to_square, .kernel = solve_kernel, .gradient = gradients::inverse},
          {.name = "MatrixSolve",
           .shape = solve_rule<BatchAxes::equal>,
           .kernel = solve_kernel,
           .gradient = gradients::solve},
          {.name = "MatrixTriangularSolve",
           .shape = solve_rule<BatchAxes::broadcast>,
           .kernel = triangular_solve_kernel,
           .gradient = gradients::triangular_solve},
          {.name = "MatrixSolveLs",
           .shape = least_squares_rule,
           .kernel = least_squares_kernel,
           .gradient = gradients::least_squares},
      },
      {"BatchCholesky", "BatchCholeskyGrad", "BatchMatrixDeterminant", "BatchMatrixInverse", "BatchMatrixSolve",
       "BatchMatrixTriangularSolve", "BatchMatrixSolveLs"});
}

}  // namespace runnel
