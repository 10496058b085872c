#pragma once

// Blocks of row-major matrices, and their products. `T` is float, double, or a complex number of either.

#include <algorithm>
#include <cmath>
#include <complex>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "runnel/base/memory.h"
#include "runnel/base/thread_pool.h"
#include "runnel/tensor/tensor.h"

/// Calls a macro with each `T`, for explicit instantiations.
#define RUNNEL_FOR_DENSE_TYPES(MACRO) MACRO(float) MACRO(double) MACRO(std::complex<float>) MACRO(std::complex<double>)

namespace runnel::dense {

template <class T>
using RealOf = decltype(std::real(T()));
template <class T>
inline constexpr bool is_complex = !std::is_same_v<T, RealOf<T>>;
template <class T>
inline constexpr RealOf<T> epsilon = std::numeric_limits<RealOf<T>>::epsilon();

template <class T>
T not_a_number() {
  constexpr RealOf<T> nan = std::numeric_limits<RealOf<T>>::quiet_NaN();
  if constexpr (is_complex<T>) return {nan, nan};
  return nan;
}

/// Unlike `std::conj`, it keeps a real number real.
template <class T>
T conjugated(T x) {
  if constexpr (is_complex<T>) return std::conj(x);
  return x;
}

/// The standard complex product calls a library function to sort out infinities.
template <class T>
T times(T a, T b) {
  if constexpr (is_complex<T>) {
    return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
  } else {
    return a * b;
  }
}

/// The standard complex quotient calls a library function too. A double holds the products of floats exactly.
template <class T>
T divided(T a, T b) {
  if constexpr (std::is_same_v<T, std::complex<float>>) {
    const std::complex<double> wide(b);
    return T(times(std::complex<double>(a), std::conj(wide)) / std::norm(wide));
  }
  return a / b;
}

template <class T>
RealOf<T> magnitude(T x) {
  // The squares of floats cannot overflow a double, which saves a call of hypot.
  if constexpr (std::is_same_v<T, std::complex<float>>) {
    return static_cast<float>(std::sqrt(double{x.real()} * x.real() + double{x.imag()} * x.imag()));
  }
  return std::abs(x);
}

/// Owns nothing. `matrix[i][j]` is an element.
template <class T>
struct Matrix {
  T* data = nullptr;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t stride = columns;

  T* operator[](int64_t row) const { return data + row * stride; }
  bool empty() const { return rows == 0 || columns == 0; }

  Matrix block(int64_t row, int64_t column, int64_t height, int64_t width) const {
    return {height == 0 || width == 0 ? data : (*this)[row] + column, height, width, stride};
  }
  /// Everything from this element down and to the right.
  Matrix from(int64_t row, int64_t column) const { return block(row, column, rows - row, columns - column); }
  Matrix some_rows(int64_t first, int64_t count) const { return block(first, 0, count, columns); }
  Matrix some_columns(int64_t first, int64_t count) const { return block(0, first, rows, count); }

  operator Matrix<const T>() const { return {data, rows, columns, stride}; }
};

/// A parameter that is only read. `T` is deduced from the others.
template <class T>
using ConstMatrix = Matrix<const std::type_identity_t<T>>;

/// Long rows start on cache lines. Rows that are a multiple of 512 bytes apart would crowd into a few sets of the
/// cache.
template <class T>
int64_t padded_stride(int64_t columns) {
  constexpr int64_t line = cache_line_bytes / sizeof(T);
  const int64_t stride = columns > 2 * line ? round_up(columns, line) : columns;
  return stride * sizeof(T) % 512 == 0 ? stride + line : stride;
}

/// A matrix with its own uninitialised elements. A tiny one allocates nothing.
template <class T>
class Temporary : public Matrix<T> {
 public:
  Temporary(int64_t height, int64_t width) : Matrix<T>{nullptr, height, width, padded_stride<T>(width)} {
    const size_t bytes = height * this->stride * sizeof(T);
    if (bytes > sizeof(small_)) large_ = Tensor(DType::uint8, {static_cast<int64_t>(bytes)});
    this->data = reinterpret_cast<T*>(bytes <= sizeof(small_) ? small_ : large_.data());
  }
  Temporary(const Temporary&) = delete;
  Temporary& operator=(const Temporary&) = delete;

 private:
  alignas(T) std::byte small_[1024];
  Tensor large_;  // Freed tensors are kept for reuse, where the heap would have its pages faulted in again.
};

/// A matrix, or its adjoint.
template <class T>
struct Oriented {
  Oriented(Matrix<const T> matrix, bool adjoint = false) : stored(matrix), is_adjoint(adjoint) {}
  Oriented(Matrix<T> matrix, bool adjoint = false) : stored(matrix), is_adjoint(adjoint) {}

  int64_t rows() const { return is_adjoint ? stored.columns : stored.rows; }
  int64_t columns() const { return is_adjoint ? stored.rows : stored.columns; }
  T at(int64_t row, int64_t column) const { return is_adjoint ? conjugated(stored[column][row]) : stored[row][column]; }
  Oriented block(int64_t row, int64_t column, int64_t height, int64_t width) const {
    return {is_adjoint ? stored.block(column, row, width, height) : stored.block(row, column, height, width),
            is_adjoint};
  }

  Matrix<const T> stored;
  bool is_adjoint;
};

template <class T>
using Factor = std::type_identity_t<Oriented<T>>;

template <class T>
Oriented<std::remove_const_t<T>> adjoint(Matrix<T> matrix) {
  return {matrix, true};
}

/// Calls `body(element, row, column)` for each element.
template <class T, class Body>
void for_each_element(Matrix<T> matrix, const Body& body) {
  if (matrix.empty()) return;
  for (int64_t row = 0; row < matrix.rows; ++row) {
    for (int64_t column = 0; column < matrix.columns; ++column) body(matrix[row][column], row, column);
  }
}

template <class T>
void fill(Matrix<T> matrix, std::type_identity_t<T> value) {
  if (matrix.empty()) return;
  for (int64_t row = 0; row < matrix.rows; ++row) std::fill_n(matrix[row], matrix.columns, value);
}

template <class T>
void add_to_diagonal(Matrix<T> matrix, std::type_identity_t<T> value) {
  for (int64_t i = 0; i < std::min(matrix.rows, matrix.columns); ++i) matrix[i][i] += value;
}

template <class T>
void set_identity(Matrix<T> matrix) {
  fill(matrix, 0);
  add_to_diagonal(matrix, 1);
}

/// Sets what is above the diagonal to zero.
template <class T>
void keep_lower(Matrix<T> matrix) {
  for (int64_t row = 0; row < std::min(matrix.rows, matrix.columns); ++row) {
    std::fill(matrix[row] + row + 1, matrix[row] + matrix.columns, T(0));
  }
}

template <class T>
void copy(Factor<T> from, Matrix<T> to);
/// It does not conjugate.
template <class T>
void transpose(ConstMatrix<T> from, Matrix<T> to);

/// The largest sum of magnitudes along a row, or NaN if any is.
template <class T>
double row_norm(ConstMatrix<T> matrix);

/// `result = a * b`. In both of these, `result` overlaps neither side.
template <class T>
void multiply(Matrix<T> result, Factor<T> a, Factor<T> b, ThreadPool& pool);
/// `result -= a * b`.
template <class T>
void subtract_product(Matrix<T> result, Factor<T> a, Factor<T> b, ThreadPool& pool);

}  // namespace runnel::dense
