#pragma once

// Tiny matrices, as many at a time as a vector has lanes. `T` is float or double.
//
// A *bundle* has one matrix in each lane, and so a vector for each element. Plain loops over those use every lane
// whatever the size, and pay for their indices and branches once.

#include <array>
#include <cstdint>

#include "runnel/compute/dense/matrix.h"

namespace runnel::dense {

/// Owns nothing. It starts on a whole vector, and its steps are in vectors.
template <class T>
struct MatrixBundle {
  T* data = nullptr;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t row_step = columns;
  int64_t column_step = 1;

  int64_t size() const { return rows * columns; }
  MatrixBundle transposed(bool really = true) const {
    return really ? MatrixBundle{data, columns, rows, column_step, row_step} : *this;
  }
};

/// What can be done to a bundle, with its inputs and outputs. A vector is a row.
enum class BundleJob : uint8_t {
  none,
  cholesky,     // a -> lower
  lu,           // a -> both factors, the rows' order
  determinant,  // a -> determinant, or else its sign and its logarithm
  solve,        // a, perhaps b -> x
  solve_lower,  // a, b -> x
  solve_upper,
  solve_tridiagonal,      // three diagonals, b -> x, with pivoting
  qr,                     // a -> q, r
  symmetric_eigenvalues,  // a -> values, perhaps vectors
  singular_values,        // a -> values, perhaps thin u and v
};

/// Inputs are overwritten. What an op lacks has no data.
template <class T>
struct BundleProblem {
  BundleJob job;
  bool is_adjoint;  // Of `a`, in a system.
  int64_t used_lanes;
  std::array<MatrixBundle<T>, 2> inputs;
  std::array<MatrixBundle<T>, 3> outputs;
};

template <class T>
struct BundleKernels {
  int64_t lanes;
  void (*multiply)(MatrixBundle<T> result, MatrixBundle<T> a, MatrixBundle<T> b);
  /// Gives a bit for each lane whose matrix needs the care that it would get alone, as one does that is not finite or
  /// has a zero pivot. The other lanes' results are good.
  uint32_t (*solve)(const BundleProblem<T>& problem);
};

/// Null if the instruction set in force has no vectors.
template <class T>
const BundleKernels<T>* bundle_kernels();

/// Spreads the rows of `matrices` over the first lanes of a bundle, and zeros the others.
template <class T>
void load_bundle(ConstMatrix<T> matrices, int64_t lanes, T* bundle) {
  if (matrices.rows < lanes) std::fill_n(bundle, matrices.columns * lanes, T(0));
  transpose<T>(matrices, {bundle, matrices.columns, matrices.rows, lanes});
}

template <class T>
void store_bundle(const T* bundle, int64_t lanes, Matrix<T> matrices) {
  transpose<T>({bundle, matrices.columns, matrices.rows, lanes}, matrices);
}

}  // namespace runnel::dense
