// Reflectors reduce a matrix to two real diagonals, and sweeps of rotations reduce those to one.

#include "runnel/compute/dense/spectral.h"

#include <numeric>

#include "runnel/base/small_vector.h"
#include "runnel/compute/dense/reflectors.h"
#include "runnel/compute/dense/rows.h"
#include "runnel/compute/dense/sweeps.h"

namespace runnel::dense {
namespace {

using Order = SmallVector<int64_t, 8>;

/// The indices by rising key. Equal keys keep their order.
template <class Key>
Order order_by(int64_t count, const Key& key) {
  Order order(count);
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(),
            [&](int64_t a, int64_t b) { return std::pair(key(a), a) < std::pair(key(b), b); });
  return order;
}

/// Takes the reduced matrix's vectors, which are rows, back through the reflectors to columns of `result`.
template <class T>
void restore_vectors(Matrix<RealOf<T>> reduced, const Order& order, Reflectors<T> reflectors, Matrix<T> result,
                     ThreadPool& pool) {
  const Temporary<T> rows(result.columns, result.rows);
  set_identity(rows);
  for (int64_t i = 0; i < reduced.rows; ++i) std::copy_n(reduced[order[i]], reduced.columns, rows[i]);
  undo_reflectors(rows.from(0, rows.columns - reflectors.vectors.columns), reflectors, false, pool);
  transpose(rows, result);
}

template <class T>
constexpr int64_t line_elements = cache_line_bytes / sizeof(T);

/// `columns` is the transpose of a Hermitian matrix, and then zeros. It is left with the reflectors' vectors above the
/// diagonal. Reflecting both sides takes two outer products from it, and one pass does that and prepares the next step.
template <class T>
void tridiagonalize(Matrix<T> columns, TwoDiagonals result, T* weights) {
  constexpr int64_t rows_summed_apart = 24;  // One long sum would round far more.
  // These are zero before the rows that are left, so that each pass can start on a cache line.
  const Temporary<T> vectors(4, columns.columns);
  fill(vectors, 0);
  T* u = vectors[0];
  T* v = vectors[1];
  T* next = vectors[2];
  T* sums = vectors[3];
  for (int64_t i = 0; i < result.size; ++i) {
    const int64_t rest = result.size - i - 1;
    const T factors[] = {conjugated(v[i]), conjugated(u[i])};
    subtract_rows<T>(columns[i] + i, {u + i, 2, rest + 1, v - u}, {factors});
    result.main[i] = std::real(columns[i][i]);
    if (rest == 0) break;
    result.next[i] = make_reflector(columns[i] + i + 1, rest, weights[i]);
    std::copy_n(columns[i] + i + 1, rest, next + i + 1);
    const int64_t start = columns.columns > line_elements<T> ? (i + 1) / line_elements<T> * line_elements<T> : i + 1;
    std::fill(next + start, next + i + 1, T(0));
    std::fill(sums + start, sums + columns.columns, T(0));
    for (int64_t row = i + 1; row < result.size; row += rows_summed_apart) {
      update_hermitian(columns.from(row, start).some_rows(0, std::min(rows_summed_apart, result.size - row)),
                       {u + start, v + start, row - start, next + start, sums + start});
    }

    T overlap;
    dot_rows<T>({sums + i + 1, 1, rest}, next + i + 1, &overlap);
    const T correction = times(weights[i], T(std::real(overlap) / 2));
    subtract_rows<T>(sums + i + 1, {next + i + 1, 1, rest}, {&correction}, conjugated(weights[i]));
    std::fill(sums + start, sums + i + 1, T(0));
    std::swap(u, next);
    std::swap(v, sums);
  }
}

/// `columns` is the transpose of a matrix that is at least as tall as it is wide, in `unit`s, and is overwritten.
template <class T>
bool decompose_directly(Matrix<T> columns, double unit, T* values, Matrix<T> u, Matrix<T> v, ThreadPool& pool) {
  const int64_t size = columns.rows;
  const Temporary<double> diagonals(2, size);
  const Temporary<T> weights(2, size);
  const Temporary<T> row_vectors(size - 1, size - 1);
  for (int64_t i = 0; i < size; ++i) {
    diagonals[0][i] = make_reflector(columns[i] + i, columns.columns - i, weights[0][i]);
    if (i + 1 == size) break;
    const Matrix<T> rest = columns.from(i + 1, i);
    reflect_rows<T>(rest, {columns[i] + i, weights[0][i]});
    T* const row = row_vectors[i] + i;
    for (int64_t j = 0; j < rest.rows; ++j) row[j] = conjugated(rest[j][0]);
    diagonals[1][i] = make_reflector(row, rest.rows, weights[1][i]);
    reflect_columns<T>(rest.from(0, 1), {row, weights[1][i]});
  }

  double* const main = diagonals[0];
  RotatedBasis<RealOf<T>> left(u.empty() ? 0 : size, pool);
  RotatedBasis<RealOf<T>> right(u.empty() ? 0 : size, pool);
  if (!diagonalize_bidiagonal({main, diagonals[1], size}, left, right)) return false;
  const Order order = order_by(size, [&](int64_t i) { return -std::abs(main[i]); });
  for (int64_t i = 0; i < size; ++i) values[i] = static_cast<RealOf<T>>(unit * std::abs(main[order[i]]));
  if (u.empty()) return true;

  const Matrix<RealOf<T>> left_rows = left.rows();
  for (int64_t i = 0; i < size; ++i) {
    if (main[i] < 0) copy_scaled(left_rows.some_rows(i, 1), -1, left_rows.some_rows(i, 1));
  }
  restore_vectors<T>(left_rows, order, {columns, weights[0]}, u, pool);
  restore_vectors<T>(right.rows(), order, {row_vectors, weights[1]}, v, pool);
  return true;
}

/// A far taller matrix is first made a triangle, which takes half the passes over it, and those mostly in products.
template <class T>
bool decompose_tall(Matrix<T> columns, T* values, Matrix<T> u, Matrix<T> v, ThreadPool& pool) {
  constexpr int64_t min_spare_rows = 128;
  const int64_t size = columns.rows;
  const double unit = normalize(columns);
  if (std::isnan(unit)) return false;
  if (columns.columns < 2 * size + min_spare_rows) return decompose_directly(columns, unit, values, u, v, pool);

  const Temporary<T> weights(1, size);
  const Temporary<T> diagonal(1, size);
  triangularize(columns, weights.data, diagonal.data, pool);
  const Temporary<T> triangle(size, size);
  copy(columns.some_columns(0, size), triangle);
  keep_lower<T>(triangle);
  for (int64_t i = 0; i < size; ++i) triangle[i][i] = diagonal.data[i];
  const Temporary<T> short_u(u.empty() ? 0 : size, size);
  if (!decompose_directly<T>(triangle, unit, values, short_u, v, pool)) return false;
  if (u.empty()) return true;

  const Temporary<T> rows(u.columns, u.rows);
  set_identity(rows);
  transpose(short_u, rows.block(0, 0, size, size));
  undo_reflectors<T>(rows, {columns, weights.data}, false, pool);
  transpose(rows, u);
  return true;
}

}  // namespace

template <class T>
bool decompose_hermitian(ConstMatrix<T> a, T* values, Matrix<T> vectors, ThreadPool& pool) {
  const int64_t size = a.rows;
  if (size == 0) return true;
  const Temporary<T> padded(size, size > line_elements<T> ? round_up(size, line_elements<T>) : size);
  const Matrix<T> columns = padded.some_columns(0, size);
  fill(padded.from(0, size), 0);
  transpose(a, columns);
  for (int64_t i = 0; i < size; ++i) {
    std::transform(a[i], a[i] + i, columns[i], conjugated<T>);
    columns[i][i] = std::real(a[i][i]);
  }
  // As in TensorFlow, a single number is its own eigenvalue even if it is not finite.
  const double unit = size == 1 ? 1 : normalize<T>(columns);
  if (std::isnan(unit)) return false;
  const Temporary<double> diagonals(2, size);
  const Temporary<T> weights(1, size);
  tridiagonalize(padded, {diagonals[0], diagonals[1], size}, weights.data);

  double* const main = diagonals[0];
  RotatedBasis<RealOf<T>> basis(vectors.rows, pool);
  if (!diagonalize_symmetric({main, diagonals[1], size}, basis)) return false;
  const Order order = order_by(size, [&](int64_t i) { return main[i]; });
  for (int64_t i = 0; i < size; ++i) values[i] = static_cast<RealOf<T>>(unit * main[order[i]]);
  if (vectors.empty()) return true;
  restore_vectors<T>(basis.rows(), order, {columns.block(0, 1, size - 1, size - 1), weights.data}, vectors, pool);
  return true;
}

template <class T>
bool decompose_singular(ConstMatrix<T> a, T* values, Matrix<T> u, Matrix<T> v, ThreadPool& pool) {
  if (a.empty()) {
    set_identity(u);
    set_identity(v);
    return true;
  }
  const Temporary<T> columns(std::min(a.rows, a.columns), std::max(a.rows, a.columns));
  if (a.rows >= a.columns) {
    transpose(a, columns);
    return decompose_tall<T>(columns, values, u, v, pool);
  }
  // The adjoint is tall, and has the same vectors on the other sides.
  for_each_element<T>(columns, [&](T& x, int64_t row, int64_t column) { x = conjugated(a[row][column]); });
  return decompose_tall<T>(columns, values, v, u, pool);
}

#define RUNNEL_INSTANTIATE(T)                                                    \
  template bool decompose_hermitian(ConstMatrix<T>, T*, Matrix<T>, ThreadPool&); \
  template bool decompose_singular(ConstMatrix<T>, T*, Matrix<T>, Matrix<T>, ThreadPool&);
RUNNEL_FOR_DENSE_TYPES(RUNNEL_INSTANTIATE)

}  // namespace runnel::dense
