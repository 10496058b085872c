#pragma once

// Implicitly shifted QR sweeps, which make a real bidiagonal or symmetric tridiagonal matrix diagonal.

#include "runnel/base/small_vector.h"
#include "runnel/compute/dense/rows.h"

namespace runnel::dense {

/// Applies rotations to the rows of what starts as the identity. They are saved up, so that each strip of columns goes
/// through many of them while it is in one thread's cache.
template <class Real>
class RotatedBasis {
 public:
  /// With a `size` of zero it ignores all rotations.
  RotatedBasis(int64_t size, ThreadPool& pool);

  bool ignores_rotations() const { return !next_; }
  /// The `count` rotations that follow are of `row` with the next, of that with the one after it, and so on.
  void start_sweep(int64_t row, int64_t count);
  void add(Rotation<double> rotation) {
    if (next_) *next_++ = {static_cast<Real>(rotation.cosine), static_cast<Real>(rotation.sine)};
  }
  /// Applies what has been saved up.
  Matrix<Real> rows();

 private:
  struct Sweep {
    int64_t first_row;
    int64_t count;
  };

  Temporary<Real> basis_;
  ThreadPool& pool_;
  Temporary<Rotation<Real>> rotations_;
  Rotation<Real>* next_;  // Null if rotations are ignored.
  SmallVector<Sweep, 16> sweeps_;
};

/// Elements must be finite, and small enough that their fourth powers are.
struct TwoDiagonals {
  double* main;
  double* next;  // One shorter.
  int64_t size;
};

/// Each leaves the values, unsorted and of either sign, in `main`. They give false if they do not converge.
template <class Real>
bool diagonalize_symmetric(TwoDiagonals matrix, RotatedBasis<Real>& vectors);
template <class Real>
bool diagonalize_bidiagonal(TwoDiagonals matrix, RotatedBasis<Real>& left, RotatedBasis<Real>& right);

}  // namespace runnel::dense
