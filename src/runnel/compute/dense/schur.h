#pragma once

// Schur forms and eigenvectors of general square matrices, in double precision. Matrices must not be empty. If
// `is_real`, a matrix has no imaginary parts, and its eigenvalues come out exactly real or exactly conjugate.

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

/// Replaces `a` with the upper triangle `t` for which `a = adjoint(basis) * t * basis`. If `basis` is empty, only the
/// diagonal counts. Gives false if an element is not finite, or if it does not converge.
bool reduce_to_schur_form(WideMatrix a, bool is_real, WideMatrix basis);

/// Overwrites `a`. The vectors are columns of length one, and are skipped if there is no room for them.
/// As in TensorFlow, the values of a complex matrix rise in magnitude, and those of a real one are not sorted.
bool find_eigenvectors(WideMatrix a, bool is_real, WideComplex* values, WideMatrix vectors, ThreadPool& pool);

}  // namespace runnel::dense
