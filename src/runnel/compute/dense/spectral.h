#pragma once

// The decompositions whose values are real. Both skip the vectors if there is no room for them, and give false if an
// element is not finite.

#include "runnel/compute/dense/matrix.h"

namespace runnel::dense {

/// The rising eigenvalues of the Hermitian matrix whose lower triangle is that of `a`, and the vectors as columns.
template <class T>
bool decompose_hermitian(ConstMatrix<T> a, T* values, Matrix<T> vectors, ThreadPool& pool);

/// `a = u * diagonal(values) * adjoint(v)`, with falling values. `u` and `v` may be thin or square.
template <class T>
bool decompose_singular(ConstMatrix<T> a, T* values, Matrix<T> u, Matrix<T> v, ThreadPool& pool);

}  // namespace runnel::dense
