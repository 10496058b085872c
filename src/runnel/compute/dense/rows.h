#pragma once

// The loops along rows that decompositions are made of, between their matrix products.

#include "runnel/compute/dense/matrix.h"

namespace runnel::dense {

/// Rows this short go through plain loops: a load has to wait long for a partial vector that was just stored.
inline constexpr int64_t max_plain_width = 4;

/// One number for each row, perhaps from a column of a matrix.
template <class T>
struct Weights {
  const T* data;
  int64_t step = 1;
  bool conjugate = false;

  T operator[](int64_t i) const { return conjugate ? conjugated(data[i * step]) : data[i * step]; }
};

/// Turns rows `x` and `y` into `cosine * x + sine * y` and `cosine * y - sine * x`.
template <class T>
struct Rotation {
  T cosine;
  T sine;
};

/// One step of making a Hermitian matrix tridiagonal, and the product that the next step starts from.
template <class T>
struct HermitianStep {
  /// Row `i` loses `conjugate(u[i]) * v + conjugate(v[i]) * u`, where `i` counts from `first_row`.
  const T* u;
  const T* v;
  int64_t first_row;
  /// `sums` gains the sum of `next[i]` times each new row.
  const T* next;
  T* sums;
};

/// The functions below, for one instruction set.
template <class T>
struct RowKernels {
  void (*copy_scaled)(const Matrix<const T>& from, T factor, const Matrix<T>& to);
  void (*subtract_rows)(T* target, const Matrix<const T>& rows, const Weights<T>& weights, T scale);
  void (*subtract_outer)(const Matrix<T>& rows, const Weights<T>& weights, const T* row);
  void (*dot_rows)(const Matrix<const T>& rows, const T* vector, T* sums);
  void (*reflect_three_rows)(const Matrix<T>& rows, T weight, T second, T third);
  void (*rotate_rows)(const Matrix<T>& rows, const Rotation<RealOf<T>>* rotations);
  void (*update_hermitian)(const Matrix<T>& rows, const HermitianStep<T>& step);
  RealOf<T> (*largest_part)(const Matrix<const T>& rows);
  int64_t (*index_of_largest)(const RealOf<T>* values, int64_t count);
  void (*divide)(RealOf<T>* values, int64_t count, RealOf<T> divisor);
};

/// Null if the instruction set in force has no vectors.
template <class T>
const RowKernels<T>* row_kernels();

template <class T>
const RowKernels<T>* kernels_for(int64_t width) {
  return width > max_plain_width ? row_kernels<T>() : nullptr;
}

/// `from` may be `to`.
template <class T>
inline void copy_scaled(ConstMatrix<T> from, std::type_identity_t<T> factor, Matrix<T> to) {
  if (const auto* kernels = kernels_for<T>(to.columns)) return kernels->copy_scaled(from, factor, to);
  for_each_element(to, [&](T& x, int64_t row, int64_t column) { x = times(factor, from[row][column]); });
}

/// `target = scale * (target - the sum of weights[i] * rows[i])`.
template <class T>
inline void subtract_rows(T* target, ConstMatrix<T> rows, Weights<T> weights, std::type_identity_t<T> scale = 1) {
  if (const auto* kernels = kernels_for<T>(rows.columns)) return kernels->subtract_rows(target, rows, weights, scale);
  for (int64_t column = 0; column < rows.columns; ++column) {
    T rest = target[column];
    for (int64_t row = 0; row < rows.rows; ++row) rest -= times(weights[row], rows[row][column]);
    target[column] = times(scale, rest);
  }
}

/// `rows[i] -= weights[i] * row`.
template <class T>
inline void subtract_outer(Matrix<T> rows, Weights<T> weights, const T* row) {
  if (const auto* kernels = kernels_for<T>(rows.columns)) return kernels->subtract_outer(rows, weights, row);
  for_each_element(rows, [&](T& x, int64_t i, int64_t column) { x -= times(weights[i], row[column]); });
}

template <class T>
void subtract_multiple(T* target, T factor, const T* row, int64_t width) {
  subtract_outer<T>({target, 1, width}, {&factor}, row);
}

/// `sums[i]` is the sum of `rows[i]` times the conjugate of `vector`.
template <class T>
inline void dot_rows(ConstMatrix<T> rows, const T* vector, T* sums) {
  if (const auto* kernels = kernels_for<T>(rows.columns)) return kernels->dot_rows(rows, vector, sums);
  for (int64_t row = 0; row < rows.rows; ++row) {
    T sum = 0;
    for (int64_t i = 0; i < rows.columns; ++i) sum += times(rows[row][i], conjugated(vector[i]));
    sums[row] = sum;
  }
}

/// Takes `weight * (x + second * y + third * z)` from `x`, and that times the conjugates of `second` and `third` from
/// `y` and `z`.
template <class T>
inline void reflect_three(T& x, T& y, T& z, T weight, T second, T third) {
  const T amount = times(weight, x + times(second, y) + times(third, z));
  x -= amount;
  y -= times(conjugated(second), amount);
  z -= times(conjugated(third), amount);
}

/// The same for each column. A column's rounding does not depend on how many others there are.
template <class T>
void reflect_three_rows(Matrix<T> rows, T weight, T second, T third) {
  if (const auto* kernels = row_kernels<T>()) return kernels->reflect_three_rows(rows, weight, second, third);
  for (int64_t i = 0; i < rows.columns; ++i) reflect_three(rows[0][i], rows[1][i], rows[2][i], weight, second, third);
}

/// Rotates each row with the next, from the top down.
template <class T>
void rotate_rows(Matrix<T> rows, const Rotation<RealOf<T>>* rotations) {
  if (const auto* kernels = kernels_for<T>(rows.columns)) return kernels->rotate_rows(rows, rotations);
  for_each_element(rows.some_rows(0, rows.rows - 1), [&](T& x, int64_t row, int64_t column) {
    const auto [cosine, sine] = rotations[row];
    T& y = rows[row + 1][column];
    const T rotated = cosine * x + sine * y;
    y = cosine * y - sine * x;
    x = rotated;
  });
}

template <class T>
void update_hermitian(Matrix<T> rows, const HermitianStep<T>& step) {
  if (const auto* kernels = kernels_for<T>(rows.columns)) return kernels->update_hermitian(rows, step);
  for_each_element(rows, [&](T& x, int64_t row, int64_t column) {
    const int64_t i = step.first_row + row;
    x -= times(conjugated(step.u[i]), step.v[column]) + times(conjugated(step.v[i]), step.u[column]);
    step.sums[column] += times(step.next[i], x);
  });
}

/// The largest magnitude of a real or an imaginary part, or NaN if any is not finite.
template <class T>
RealOf<T> largest_part(ConstMatrix<T> rows) {
  if (const auto* kernels = kernels_for<T>(rows.columns)) return kernels->largest_part(rows);
  RealOf<T> largest = 0;
  T zero = 0;
  for_each_element(rows, [&](T x, int64_t, int64_t) {
    largest = std::max({largest, std::abs(std::real(x)), std::abs(std::imag(x))});
    zero += x * RealOf<T>(0);
  });
  return largest + std::real(zero) + std::imag(zero);
}

/// The first of the greatest magnitude. It is never a NaN, unless that comes first.
template <class T>
int64_t index_of_largest(const T* values, int64_t count) {
  if constexpr (!is_complex<T>) {
    if (const auto* kernels = kernels_for<T>(count)) return kernels->index_of_largest(values, count);
  }
  int64_t best = 0;
  RealOf<T> largest = magnitude(values[0]);
  for (int64_t i = 1; i < count; ++i) {
    if (const RealOf<T> size = magnitude(values[i]); size > largest) {
      largest = size;
      best = i;
    }
  }
  return best;
}

template <class T>
void divide(T* values, int64_t count, T divisor) {
  if constexpr (!is_complex<T>) {
    if (const auto* kernels = kernels_for<T>(count)) return kernels->divide(values, count, divisor);
  }
  for (int64_t i = 0; i < count; ++i) values[i] = divided(values[i], divisor);
}

}  // namespace runnel::dense
