#pragma once

// Schur forms and eigenvectors of general square matrices, in double precision. Matrices must not be empty.

#include <complex>

#include "runnel/compute/dense/matrix.h"

namespace runnel::dense {

using WideComplex = std::complex<double>;
using WideMatrix = Matrix<WideComplex>;

/// Copies between types, and drops imaginary parts that have no place.
template <class From, class To>
void convert(Matrix<From> from, Matrix<To> to) {
  for_each_element(to, [&](To& x, int64_t row, int64_t column) {
    if constexpr (is_complex<To>) {
      x = To(WideComplex(from[row][column]));
    } else {
      x = static_cast<To>(std::real(from[row][column]));
    }
  });
}

/// What is known of the elements that a matrix was converted from.
struct Origin {
  /// It has no imaginary parts, and its eigenvalues come out exactly real or exactly conjugate.
  bool is_real;
  /// What is this small beside its neighbours counts as zero.
  double precision;
};

/// The margin keeps a float's results within their own rounding.
template <class T>
inline constexpr Origin origin_of{!is_complex<T>, std::max(epsilon<double>, double{epsilon<T>} / 64)};

/// Replaces `a` with the upper triangle `t` for which `a = adjoint(basis) * t * basis`. If `basis` is empty, only the
/// diagonal counts. Gives false if an element is not finite, or if it does not converge.
bool reduce_to_schur_form(WideMatrix a, Origin origin, WideMatrix basis);

/// Overwrites `a`. The vectors are columns of length one, and are skipped if there is no room for them.
/// As in TensorFlow, the values of a complex matrix rise in magnitude, and those of a real one are not sorted.
bool find_eigenvectors(WideMatrix a, Origin origin, WideComplex* values, WideMatrix vectors, ThreadPool& pool);

}  // namespace runnel::dense
