#include "runnel/ops/linalg/schur.h"

#include <Eigen/Eigenvalues>

namespace runnel {
namespace {

template <class T>
Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic> to_eigen(dense::ConstMatrix<WideComplex> a) {
  Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic> result(a.rows, a.columns);
  const dense::Temporary<T> rows(a.rows, a.columns);
  convert(a, rows);
  dense::transpose<T>(rows, {result.data(), a.columns, a.rows});
  return result;
}

template <class EigenMatrix>
void from_eigen(const EigenMatrix& from, WideMatrix to) {
  for_each_element(to, [&](WideComplex& x, int64_t row, int64_t column) { x = from(row, column); });
}

template <class Solver>
bool find_eigenvectors_with(dense::ConstMatrix<WideComplex> a, WideComplex* values, WideMatrix vectors) {
  const Solver solver(to_eigen<typename Solver::Scalar>(a), !vectors.empty());
  if (solver.info() != Eigen::Success) return false;
  from_eigen(solver.eigenvalues(), {values, a.rows, 1});
  if (!vectors.empty()) from_eigen(solver.eigenvectors(), vectors);
  return true;
}

template <class Solver>
bool reduce_with(WideMatrix a, WideMatrix u) {
  const Solver solver(to_eigen<typename Solver::Scalar>(a));
  if (solver.info() != Eigen::Success) return false;
  from_eigen(solver.matrixT(), a);
  from_eigen(solver.matrixU(), u);
  return true;
}

/// A real Schur form keeps each pair of conjugate eigenvalues as a block of two rows. Turning the block's eigenvector
/// onto its first axis makes it triangular.
void split_block(WideMatrix t, int64_t at, WideMatrix u) {
  const WideComplex half_gap = (t[at][at] - t[at + 1][at + 1]) / 2.0;
  const WideComplex below = t[at + 1][at];
  const WideComplex lead = half_gap + std::sqrt(half_gap * half_gap + t[at][at + 1] * below);
  const double length = std::hypot(std::abs(lead), std::abs(below));
  const auto turn = [](WideComplex cosine, WideComplex sine, WideComplex& x, WideComplex& y) {
    const WideComplex first = cosine * x + sine * y;
    y = std::conj(cosine) * y - std::conj(sine) * x;
    x = first;
  };
  const WideComplex cosine = lead / length;
  const WideComplex sine = below / length;
  for (int64_t i = at; i < t.rows; ++i) turn(std::conj(cosine), std::conj(sine), t[at][i], t[at + 1][i]);
  for (int64_t i = 0; i <= at + 1; ++i) turn(cosine, sine, t[i][at], t[i][at + 1]);
  for (int64_t i = 0; i < u.rows; ++i) turn(cosine, sine, u[i][at], u[i][at + 1]);
  t[at + 1][at] = 0;
}

bool is_finite(dense::ConstMatrix<WideComplex> a) { return std::isfinite(dense::row_norm<WideComplex>(a)); }

}  // namespace

bool find_eigenvectors(dense::ConstMatrix<WideComplex> a, bool is_real, WideComplex* values, WideMatrix vectors) {
  if (!is_finite(a)) return false;
  return is_real ? find_eigenvectors_with<Eigen::EigenSolver<Eigen::MatrixXd>>(a, values, vectors)
                 : find_eigenvectors_with<Eigen::ComplexEigenSolver<Eigen::MatrixXcd>>(a, values, vectors);
}

bool reduce_to_schur_form(WideMatrix a, bool is_real, WideMatrix u) {
  if (!is_finite(a)) return false;
  if (!is_real) return reduce_with<Eigen::ComplexSchur<Eigen::MatrixXcd>>(a, u);
  if (!reduce_with<Eigen::RealSchur<Eigen::MatrixXd>>(a, u)) return false;
  for (int64_t i = 0; i + 1 < a.rows; ++i) {
    if (a[i + 1][i] != 0.0) split_block(a, i, u);
  }
  return true;
}

}  // namespace runnel
