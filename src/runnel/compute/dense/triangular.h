#pragma once

// Triangular systems, and the factorizations that lead to them.

#include "runnel/base/small_vector.h"
#include "runnel/compute/dense/matrix.h"

namespace runnel::dense {

/// The part of a square matrix that is read, as it is stored. The diagonal of a `unit` one is taken to be ones.
enum class Triangle : uint8_t { lower, upper, unit_lower, unit_upper };

/// Replaces `x` with the solution of `a * solution = x`.
template <class T>
void solve_triangular(Factor<T> a, Triangle triangle, Matrix<T> x, ThreadPool& pool);

/// Replaces the upper triangle of a Hermitian matrix with `u` such that the matrix is `adjoint(u) * u`. It leaves
/// anything below the diagonal, and gives false if the matrix is not positive definite.
template <class T>
bool factor_cholesky(Matrix<T> a, ThreadPool& pool);

/// Row `i` of `lower * upper` is row `order[i]` of the matrix.
struct Pivoting {
  SmallVector<int64_t, 8> order;
  bool is_odd = false;
  bool is_singular = false;
};

/// Replaces a square matrix with its unit lower and its upper factor.
template <class T>
Pivoting factor_lu(Matrix<T> a, ThreadPool& pool);

/// Solves `a * x = b`, or gives false if `a` is singular. A `b` with no data stands for the identity.
template <class T>
bool solve(Factor<T> a, ConstMatrix<T> b, Matrix<T> x, ThreadPool& pool);

}  // namespace runnel::dense
