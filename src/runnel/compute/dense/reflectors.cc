#include "runnel/compute/dense/reflectors.h"

#include <utility>

#include "runnel/compute/dense/rows.h"
#include "runnel/compute/dense/triangular.h"

namespace runnel::dense {
namespace {

/// Reflectors are applied this many at a time, as matrix products.
constexpr int64_t block_size = 32;
/// Rows that are read twice, or column by column, are taken this many at a time.
constexpr int64_t cached_rows = 16;

template <class T>
RealOf<T> sum_of_squares(const T* x, int64_t length) {
  T sum;
  dot_rows<T>({x, 1, length}, x, &sum);
  return std::real(sum);
}

enum class Direction : uint8_t { apply, undo };

template <class T>
void reflect_one_by_one(Matrix<T> rows, Reflectors<T> block, Direction direction) {
  const int64_t count = block.vectors.rows;
  for (int64_t done = 0; done < count; ++done) {
    const int64_t i = direction == Direction::apply ? done : count - 1 - done;
    const T weight = direction == Direction::apply ? block.weights[i] : conjugated(block.weights[i]);
    reflect_rows<T>(rows.from(0, i), {block.vectors[i] + i, weight});
  }
}

// In the end each row has lost some amount of each vector. An amount is the row's product with a probe: the weighted
// vector, less what the reflectors before it took out of the row. Those corrections are a triangular system.
template <class T>
void reflect_by_block(Matrix<T> rows, Reflectors<T> block, Direction direction, ThreadPool& pool) {
  const int64_t count = block.vectors.rows;
  if (rows.empty()) return;
  if (rows.rows < block_size / 2 || count < block_size / 4) return reflect_one_by_one(rows, block, direction);
  const Temporary<T> vectors(count, rows.columns);
  const Temporary<T> probes(count, rows.columns);
  copy(block.vectors, vectors);
  for (int64_t i = 0; i < count; ++i) {
    std::fill_n(vectors[i], i, T(0));
    const T weight = direction == Direction::apply ? conjugated(block.weights[i]) : block.weights[i];
    copy_scaled(vectors.some_rows(i, 1), weight, probes.some_rows(i, 1));
  }
  const Temporary<T> overlaps(count, count);
  multiply(overlaps, probes, adjoint(vectors), pool);
  solve_triangular(overlaps, direction == Direction::apply ? Triangle::unit_lower : Triangle::unit_upper, probes, pool);
  const Temporary<T> amounts(rows.rows, count);
  multiply(amounts, rows, adjoint(probes), pool);
  subtract_product(rows, amounts, vectors, pool);
}

}  // namespace

template <class T>
double normalize(Matrix<T> matrix) {
  using Real = RealOf<T>;
  const Real largest = largest_part<T>(matrix);
  if (std::isnan(largest)) return not_a_number<double>();
  constexpr int limit = std::numeric_limits<Real>::max_exponent - 2;  // Both it and its reciprocal are normal.
  const double unit = std::ldexp(1.0, std::clamp(std::ilogb(largest), -limit, limit));
  copy_scaled(matrix, static_cast<Real>(1 / unit), matrix);
  return unit;
}

template <class T>
RealOf<T> make_reflector(T* x, int64_t length, T& weight) {
  using Real = RealOf<T>;
  using Limits = std::numeric_limits<Real>;
  Real unit = 1;
  Real tail = sum_of_squares(x + 1, length - 1);
  if (const Real total = tail + std::norm(x[0]); total < least_square<T> || std::isinf(total)) {
    // The squares have left the range in which they are accurate.
    unit = Limits::min();
    for (int64_t i = 0; i < length; ++i) unit = std::max(unit, magnitude(x[i]));
    for (int64_t i = 0; i < length; ++i) x[i] /= unit;
    tail = sum_of_squares(x + 1, length - 1);
  }
  const T head = std::exchange(x[0], T(1));
  if (tail == 0 && std::imag(head) == 0) {
    weight = 0;
    return unit * std::real(head);
  }
  const ReflectorParts<T> parts(head, tail);
  copy_scaled<T>({x + 1, 1, length - 1}, parts.scale, {x + 1, 1, length - 1});
  weight = parts.weight;
  return unit * parts.image;
}

template <class T>
void reflect_rows(Matrix<T> rows, Reflector<T> reflector) {
  if (rows.empty() || reflector.weight == T(0)) return;
  T amounts[cached_rows];
  for (int64_t first = 0; first < rows.rows; first += cached_rows) {
    const Matrix<T> some = rows.some_rows(first, std::min(cached_rows, rows.rows - first));
    dot_rows(some, reflector.vector, amounts);
    for (int64_t i = 0; i < some.rows; ++i) amounts[i] = times(amounts[i], reflector.weight);
    subtract_outer(some, {amounts}, reflector.vector);
  }
}

template <class T>
void reflect_columns(Matrix<T> rows, Reflector<T> reflector) {
  if (rows.empty() || reflector.weight == T(0)) return;
  const Temporary<T> amounts(1, rows.columns);
  fill(amounts, 0);
  for (int64_t first = 0; first < rows.rows; first += cached_rows) {
    const int64_t count = std::min(cached_rows, rows.rows - first);
    const T scale = first + count == rows.rows ? -conjugated(reflector.weight) : T(1);
    subtract_rows(amounts.data, rows.some_rows(first, count), {reflector.vector + first}, scale);
  }
  subtract_outer(rows, {.data = reflector.vector, .conjugate = true}, amounts.data);
}

template <class T>
void undo_reflectors(Matrix<T> rows, Reflectors<T> reflectors, bool is_identity, ThreadPool& pool) {
  for (int64_t end = reflectors.vectors.rows; end > 0;) {
    const int64_t first = (end - 1) / block_size * block_size;
    const Reflectors<T> block{reflectors.vectors.from(first, first).some_rows(0, end - first),
                              reflectors.weights + first};
    reflect_by_block(rows.from(is_identity ? first : 0, first), block, Direction::undo, pool);
    end = first;
  }
}

template <class T>
void triangularize(Matrix<T> columns, T* weights, T* diagonal, ThreadPool& pool) {
  const int64_t steps = std::min(columns.rows, columns.columns);
  for (int64_t first = 0; first < steps; first += block_size) {
    const Matrix<T> panel = columns.from(first, first).some_rows(0, std::min(block_size, steps - first));
    for (int64_t i = 0; i < panel.rows; ++i) {
      diagonal[first + i] = make_reflector(panel[i] + i, panel.columns - i, weights[first + i]);
      reflect_rows<T>(panel.from(i + 1, i), {panel[i] + i, weights[first + i]});
    }
    reflect_by_block<T>(columns.from(first + panel.rows, first), {panel, weights + first}, Direction::apply, pool);
  }
}

template <class T>
void factor_qr(ConstMatrix<T> a, Matrix<T> q, Matrix<T> r, ThreadPool& pool) {
  if (a.empty()) return set_identity(q);
  const int64_t steps = std::min(a.rows, a.columns);
  const Temporary<T> columns(a.columns, a.rows);
  const Temporary<T> weights(1, steps);
  const Temporary<T> diagonal(1, steps);
  transpose(a, columns);
  triangularize<T>(columns, weights.data, diagonal.data, pool);

  transpose(columns.some_columns(0, r.rows), r);
  for (int64_t row = 0; row < r.rows; ++row) {
    std::fill_n(r[row], std::min(row, r.columns), T(0));
    if (row < steps) r[row][row] = diagonal.data[row];
  }
  const Temporary<T> basis(q.columns, q.rows);
  set_identity(basis);
  undo_reflectors<T>(basis, {columns.some_rows(0, steps), weights.data}, true, pool);
  transpose(basis, q);
}

#define RUNNEL_INSTANTIATE(T)                                                 \
  template double normalize(Matrix<T>);                                       \
  template RealOf<T> make_reflector(T*, int64_t, T&);                         \
  template void reflect_rows(Matrix<T>, Reflector<T>);                        \
  template void reflect_columns(Matrix<T>, Reflector<T>);                     \
  template void undo_reflectors(Matrix<T>, Reflectors<T>, bool, ThreadPool&); \
  template void triangularize(Matrix<T>, T*, T*, ThreadPool&);                \
  template void factor_qr(ConstMatrix<T>, Matrix<T>, Matrix<T>, ThreadPool&);
RUNNEL_FOR_DENSE_TYPES(RUNNEL_INSTANTIATE)

}  // namespace runnel::dense
