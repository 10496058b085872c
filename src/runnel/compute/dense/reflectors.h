#pragma once

// Householder reflectors. Everything here works on the transpose of a matrix, whose columns are then contiguous rows.

#include "runnel/compute/dense/matrix.h"

namespace runnel::dense {

/// Divides by a power of two that brings the elements near one, and gives it. It is NaN if an element is not finite.
/// Reductions start with this, so that no square overflows.
template <class T>
double normalize(Matrix<T> matrix);

/// The unitary map from `x` to `x - weight * vector * (adjoint(vector) * x)`. The vector starts with a one.
template <class T>
struct Reflector {
  const T* vector;
  T weight;
};

/// A sum of squares below this is not accurate.
template <class T>
inline constexpr RealOf<T> least_square = std::numeric_limits<RealOf<T>>::min() / epsilon<T> / epsilon<T>;

/// The reflector that maps a vector to `image` times the first axis. Its own vector is that one times `scale`.
template <class T>
struct ReflectorParts {
  /// From the first element, and the sum of the squares of the others.
  ReflectorParts(T head, RealOf<T> tail)
      // The sign keeps `head - image` from cancelling.
      : image(std::sqrt(std::norm(head) + tail) * (std::real(head) >= 0 ? -1 : 1)),
        scale(T(1) / (head - image)),
        weight(conjugated((image - head) / image)) {}

  RealOf<T> image;
  T scale;
  T weight;
};

/// Turns `x` into the vector of the reflector that maps it to a real multiple of the first axis, and gives that
/// multiple.
template <class T>
RealOf<T> make_reflector(T* x, int64_t length, T& weight);

/// Maps each row.
template <class T>
void reflect_rows(Matrix<T> rows, Reflector<T> reflector);
/// Maps each column by the conjugate, which multiplies the untransposed matrix by the adjoint from the right.
template <class T>
void reflect_columns(Matrix<T> rows, Reflector<T> reflector);

/// A sequence, in which reflector `i` leaves the first `i` elements alone.
template <class T>
struct Reflectors {
  Matrix<const T> vectors;  // Each starts on the diagonal.
  const T* weights;
};

/// Maps each row by the inverse of the sequence. If `rows` starts as the identity, its zeros can be skipped.
template <class T>
void undo_reflectors(Matrix<T> rows, Reflectors<T> reflectors, bool is_identity, ThreadPool& pool);

/// Leaves the transpose of `r` below the diagonal and in `diagonal`, and the reflectors' vectors in the rest.
template <class T>
void triangularize(Matrix<T> columns, T* weights, T* diagonal, ThreadPool& pool);

/// `a = q * r`, where `q` has as many orthonormal columns as the caller made room for.
template <class T>
void factor_qr(ConstMatrix<T> a, Matrix<T> q, Matrix<T> r, ThreadPool& pool);

}  // namespace runnel::dense
