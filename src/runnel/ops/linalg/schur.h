#pragma once

// Eigenvalues and Schur forms of general square matrices. These are Eigen's, in double precision only, since each type
// takes long to compile. Matrices must not be empty. Each gives false if an element is not finite, or if it does not
// converge.

#include <complex>

#include "runnel/compute/dense/matrix.h"

namespace runnel {

using WideComplex = std::complex<double>;
using WideMatrix = dense::Matrix<WideComplex>;

/// Copies between types, and drops imaginary parts that have no place.
template <class From, class To>
void convert(dense::Matrix<From> from, dense::Matrix<To> to) {
  for_each_element(to, [&](To& x, int64_t row, int64_t column) {
    if constexpr (dense::is_complex<To>) {
      x = To(WideComplex(from[row][column]));
    } else {
      x = static_cast<To>(std::real(from[row][column]));
    }
  });
}

/// The vectors are columns of length one, and are skipped if there is no room for them. If `is_real`, `a` has no
/// imaginary parts, and its eigenvalues are exactly real or exactly conjugate.
bool find_eigenvectors(dense::ConstMatrix<WideComplex> a, bool is_real, WideComplex* values, WideMatrix vectors);

/// Replaces `a` with the upper triangle `t` for which `a = u * t * adjoint(u)`.
bool reduce_to_schur_form(WideMatrix a, bool is_real, WideMatrix u);

}  // namespace runnel
