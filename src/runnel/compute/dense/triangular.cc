#include "runnel/compute/dense/triangular.h"

#include <numeric>

#include "runnel/compute/dense/rows.h"

namespace runnel::dense {
namespace {

/// Up to this many rows or columns are eliminated one at a time. Anything larger is mostly matrix products.
constexpr int64_t leaf_size = 16;

/// About half, in whole leaves.
int64_t first_part(int64_t size) { return round_up(size / 2, leaf_size); }

template <class T>
void substitute(const Oriented<T>& a, bool forwards, bool is_unit, Matrix<T> x) {
  for (int64_t done = 0; done < x.rows; ++done) {
    const int64_t row = forwards ? done : x.rows - 1 - done;
    const int64_t first = forwards ? 0 : row + 1;
    const Weights<T> weights{a.block(row, first, 1, done).stored.data, a.is_adjoint ? a.stored.stride : 1,
                             a.is_adjoint};
    subtract_rows(x[row], x.some_rows(first, done), weights, is_unit ? T(1) : T(1) / a.at(row, row));
  }
}

template <class T>
void solve_by_halves(const Oriented<T>& a, bool forwards, bool is_unit, Matrix<T> x, ThreadPool& pool) {
  if (x.rows <= leaf_size) return substitute(a, forwards, is_unit, x);
  const int64_t known = first_part(x.rows);
  const int64_t rest = x.rows - known;
  const int64_t known_at = forwards ? 0 : rest;
  const int64_t rest_at = forwards ? known : 0;
  solve_by_halves(a.block(known_at, known_at, known, known), forwards, is_unit, x.some_rows(known_at, known), pool);
  subtract_product(x.some_rows(rest_at, rest), a.block(rest_at, known_at, rest, known), x.some_rows(known_at, known),
                   pool);
  solve_by_halves(a.block(rest_at, rest_at, rest, rest), forwards, is_unit, x.some_rows(rest_at, rest), pool);
}

/// In both of these, `a` is some rows of the matrix from the diagonal on, less the share of all rows above them.
template <class T>
bool factor_cholesky_rows(Matrix<T> a) {
  for (int64_t row = 0; row < a.rows; ++row) {
    RealOf<T> square = std::real(a[row][row]);
    for (int64_t above = 0; above < row; ++above) square -= std::norm(a[above][row]);
    if (square <= 0) return false;
    const RealOf<T> root = std::sqrt(square);
    // Starting left of the diagonal keeps the vectors of all rows in line, so loads are served by earlier stores.
    const int64_t first = a.columns > max_plain_width ? 0 : row + 1;
    subtract_rows(a[row] + first, a.block(0, first, row, a.columns - first), {a[0] + row, a.stride, true}, 1 / root);
    a[row][row] = root;
  }
  return true;
}

template <class T>
bool factor_cholesky_blocks(Matrix<T> a, int64_t height, ThreadPool& pool) {
  for (int64_t row = 0; row < a.rows; row += height) {
    const Matrix<T> above = a.block(0, row, row, a.columns - row);
    const Matrix<T> block = a.block(row, row, std::min(height, a.rows - row), a.columns - row);
    subtract_product(block, adjoint(above.some_columns(0, block.rows)), above, pool);
    if (!(height > leaf_size ? factor_cholesky_blocks(block, leaf_size, pool) : factor_cholesky_rows(block))) {
      return false;
    }
  }
  return true;
}

template <class T>
class LuFactoring {
 public:
  LuFactoring(Matrix<T> a, Pivoting& pivoting, ThreadPool& pool)
      : a_(a), panel_(std::min(leaf_size, a.rows), a.rows), pivoting_(pivoting), pool_(pool) {}

  void factor_columns(int64_t first, int64_t count) {
    if (count <= leaf_size) return factor_panel(first, count);
    const int64_t left = first_part(count);
    const int64_t middle = first + left;
    const int64_t below = a_.rows - middle;
    factor_columns(first, left);
    const Matrix<T> upper = a_.block(first, middle, left, count - left);
    solve_triangular(a_.block(first, first, left, left), Triangle::unit_lower, upper, pool_);
    subtract_product(a_.block(middle, middle, below, count - left), a_.block(middle, first, below, left), upper, pool_);
    factor_columns(middle, count - left);
  }

 private:
  /// Works on a transposed copy, in which columns are contiguous.
  void factor_panel(int64_t first, int64_t count) {
    const Matrix<T> block = a_.block(first, first, a_.rows - first, count);
    const Matrix<T> columns = panel_.block(0, 0, count, block.rows);
    transpose(block, columns);
    for (int64_t i = 0; i < count; ++i) {
      if (const int64_t best = i + index_of_largest(columns[i] + i, block.rows - i); best != i) {
        for (int64_t column = 0; column < count; ++column) std::swap(columns[column][i], columns[column][best]);
        swap_rows(first + i, first + best);
      }
      eliminate(columns.from(i, i));
    }
    transpose(columns, block);
  }

  void swap_rows(int64_t upper, int64_t lower) {
    std::swap(pivoting_.order[upper], pivoting_.order[lower]);
    pivoting_.is_odd = !pivoting_.is_odd;
    if (a_.columns <= leaf_size) return;  // The panel is the whole matrix.
    std::copy_n(a_[upper], a_.columns, spare_row_.data);
    std::copy_n(a_[lower], a_.columns, a_[upper]);
    std::copy_n(spare_row_.data, a_.columns, a_[lower]);
  }

  void eliminate(Matrix<T> columns) {
    const T pivot = columns[0][0];
    if (pivot == T(0)) {
      pivoting_.is_singular = true;
      return;
    }
    // Times a reciprocal, an element equal to the pivot may not give one, and equal rows would not cancel exactly.
    divide(columns[0] + 1, columns.columns - 1, pivot);
    if (columns.rows > 1) subtract_outer(columns.from(1, 1), {columns[1], columns.stride}, columns[0] + 1);
  }

  Matrix<T> a_;
  Temporary<T> panel_;
  Temporary<T> spare_row_{1, a_.columns};
  Pivoting& pivoting_;
  ThreadPool& pool_;
};

}  // namespace

template <class T>
void solve_triangular(Factor<T> a, Triangle triangle, Matrix<T> x, ThreadPool& pool) {
  if (x.empty()) return;
  const bool is_lower = triangle == Triangle::lower || triangle == Triangle::unit_lower;
  const bool is_unit = triangle == Triangle::unit_lower || triangle == Triangle::unit_upper;
  const bool forwards = is_lower != a.is_adjoint;
  constexpr int64_t strip = 128;
  if (x.columns < 2 * strip) return solve_by_halves(a, forwards, is_unit, x, pool);
  // Columns are independent, and a strip of them stays in one thread's cache.
  pool.run(ceil_div(x.columns, strip), [&](int64_t index) {
    const Matrix<T> part = x.some_columns(index * strip, std::min(strip, x.columns - index * strip));
    const Temporary<T> compact(part.rows, part.columns);
    copy(part, compact);
    solve_by_halves<T>(a, forwards, is_unit, compact, ThreadPool::serial());
    copy(compact, part);
  });
}

template <class T>
bool factor_cholesky(Matrix<T> a, ThreadPool& pool) {
  // Taller blocks make better products, and waste more work below the diagonal.
  return factor_cholesky_blocks(a, 6 * leaf_size, pool);
}

template <class T>
Pivoting factor_lu(Matrix<T> a, ThreadPool& pool) {
  Pivoting pivoting;
  pivoting.order.resize(a.rows);
  std::iota(pivoting.order.begin(), pivoting.order.end(), 0);
  LuFactoring<T>(a, pivoting, pool).factor_columns(0, a.columns);
  return pivoting;
}

template <class T>
bool solve(Factor<T> a, ConstMatrix<T> b, Matrix<T> x, ThreadPool& pool) {
  const Temporary<T> factors(x.rows, x.rows);
  copy(a, factors);
  const Pivoting pivoting = factor_lu(factors, pool);
  if (pivoting.is_singular) return false;
  if (!b.data) fill(x, 0);
  for (int64_t row = 0; row < x.rows; ++row) {
    if (b.data) {
      copy(b.some_rows(pivoting.order[row], 1), x.some_rows(row, 1));
    } else {
      x[row][pivoting.order[row]] = 1;
    }
  }
  solve_triangular(factors, Triangle::unit_lower, x, pool);
  solve_triangular(factors, Triangle::upper, x, pool);
  return true;
}

#define RUNNEL_INSTANTIATE(T)                                                  \
  template void solve_triangular(Factor<T>, Triangle, Matrix<T>, ThreadPool&); \
  template bool factor_cholesky(Matrix<T>, ThreadPool&);                       \
  template Pivoting factor_lu(Matrix<T>, ThreadPool&);                         \
  template bool solve(Factor<T>, ConstMatrix<T>, Matrix<T>, ThreadPool&);
RUNNEL_FOR_DENSE_TYPES(RUNNEL_INSTANTIATE)

}  // namespace runnel::dense
