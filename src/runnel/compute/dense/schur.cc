#include "runnel/compute/dense/schur.h"

#include <array>
#include <numeric>
#include <utility>
#include <vector>

#include "runnel/compute/dense/reflectors.h"
#include "runnel/compute/dense/rows.h"
#include "runnel/compute/product/partition.h"

namespace runnel::dense {
namespace {

/// Reduces a matrix whose norm is near one to a triangle, apart from blocks of two rows on the diagonal. The basis lies
/// to the right of it, so that one pass along some rows updates both.
template <class T>
class FrancisIteration {
 public:
  explicit FrancisIteration(Matrix<T> both) : t_(both), size_(both.rows) {}

  bool run() {
    reduce_to_hessenberg_form();
    int64_t sweeps_left = 40 * size_;
    int64_t fruitless = 0;
    for (int64_t last = size_ - 1; last > 1;) {
      int64_t first = last;
      while (first > 0 && !is_negligible(first)) --first;
      if (first > 0) t_[first][first - 1] = 0;
      if (last - first < 2) {
        last = first - 1;
        fruitless = 0;
      } else if (sweeps_left-- == 0) {
        return false;
      } else {
        sweep(first, last, ++fruitless % 10 == 0);
      }
    }
    return true;
  }

 private:
  void reduce_to_hessenberg_form() {
    const Temporary<T> vector(1, size_);
    for (int64_t row = 1; row + 1 < size_; ++row) {
      reflect(row, size_ - row, size_, clear_column(row, row - 1, size_ - row, vector.data));
    }
  }

  /// Replaces `length` elements of a column with their image, and gives the reflector that makes it.
  Reflector<T> clear_column(int64_t row, int64_t column, int64_t length, T* vector) {
    for (int64_t i = 0; i < length; ++i) vector[i] = conjugated(std::exchange(t_[row + i][column], T(0)));
    T weight;
    t_[row][column] = make_reflector(vector, length, weight);
    return {vector, weight};
  }

  /// Of the element left of the diagonal.
  bool is_negligible(int64_t row) const {
    const auto size = [](T x) { return std::abs(std::real(x)) + std::abs(std::imag(x)); };
    const double neighbours = size(t_[row - 1][row - 1]) + size(t_[row][row]);
    return size(t_[row][row - 1]) <= epsilon<double> * std::max(neighbours, epsilon<double>);
  }

  /// The conjugate of the first column of (t - shift) (t - other shift), where the shifts are the eigenvalues of the
  /// last two rows. Some matrices, such as permutations, stall on those, and are shaken with others.
  std::array<T, 3> first_vector(int64_t first, int64_t last, bool is_stalled) const {
    T upper = t_[last - 1][last - 1];
    T lower = t_[last][last];
    T coupling = t_[last - 1][last] * t_[last][last - 1];
    if (is_stalled) {
      const double size = magnitude(t_[last][last - 1]) + magnitude(t_[last - 1][last - 2]);
      upper = lower = lower + 0.75 * size;
      coupling = -0.4375 * size * size;
    }
    const Matrix<T> top = t_.from(first, first);
    return {conjugated(((top[0][0] - upper) * (top[0][0] - lower) - coupling) / top[1][0] + top[0][1]),
            conjugated((top[0][0] - upper) + (top[1][1] - lower)), conjugated(top[2][1])};
  }

  /// Makes a bulge at the top of the block, and chases it off the bottom.
  void sweep(int64_t first, int64_t last, bool is_stalled) {
    std::array<T, 3> vector = first_vector(first, last, is_stalled);
    Reflector<T> reflector{vector.data()};
    make_reflector(vector.data(), 3, reflector.weight);
    for (int64_t row = first; row < last; ++row) {
      const int64_t length = std::min<int64_t>(3, last - row + 1);
      if (row > first) reflector = clear_column(row, row - 1, length, vector.data());
      length == 3 ? reflect_triple(row, {first, last + 1}, reflector) : reflect(row, 2, last + 1, reflector);
    }
  }

  /// Applies a reflector to `length` rows from `first` on, and to the top `height` of the same columns.
  void reflect(int64_t first, int64_t length, int64_t height, Reflector<T> reflector) {
    // The basis goes apart, so that having one changes no rounding, which could change the order of the eigenvalues.
    reflect_columns(t_.block(first, first, length, size_ - first), reflector);
    reflect_columns(t_.from(0, size_).some_rows(first, length), reflector);
    reflect_rows(t_.block(0, first, height, length), reflector);
  }

  /// The same for a length of three, which is where most of the time goes. Eigenvalues need nothing outside the block.
  void reflect_triple(int64_t first, Range block, Reflector<T> reflector) {
    const bool has_basis = t_.columns > size_;
    const int64_t width = (has_basis ? t_.columns : block.end) - first;
    const int64_t height = std::min(first + 4, block.end);
    const T weight = reflector.weight;
    const T second = reflector.vector[1];
    const T third = reflector.vector[2];
    reflect_three_rows(t_.block(first, first, 3, width), conjugated(weight), second, third);
    for (int64_t row = has_basis ? 0 : block.begin; row < height; ++row) {
      T* const x = t_[row] + first;
      reflect_three(x[0], x[1], x[2], weight, conjugated(second), conjugated(third));
    }
  }

  Matrix<T> t_;
  int64_t size_;
};

template <class T>
bool reduce_to_blocks(WideMatrix a, WideMatrix basis) {
  const Temporary<T> both(a.rows, a.columns + basis.columns);
  convert(a, both.some_columns(0, a.columns));
  set_identity(both.from(0, a.columns));
  if (!FrancisIteration<T>(both).run()) return false;
  convert(both.some_columns(0, a.columns), a);
  convert(both.from(0, a.columns), basis);
  return true;
}

/// Makes a block of two rows triangular, by turning one of its eigenvectors onto its first axis.
void split_block(WideMatrix t, int64_t at, WideMatrix basis) {
  const WideComplex corner = t[at + 1][at + 1];
  const WideComplex half_gap = (t[at][at] - corner) / 2.0;
  const WideComplex below = t[at + 1][at];
  WideComplex root = std::sqrt(half_gap * half_gap + t[at][at + 1] * below);
  const double agreement = (std::conj(half_gap) * root).real();
  if (agreement < 0 || (agreement == 0 && root.imag() < 0)) root = -root;  // Their sum must not cancel.
  const double length = std::hypot(std::abs(half_gap + root), std::abs(below));
  const WideComplex cosine = (half_gap + root) / length;
  const WideComplex sine = below / length;
  const auto turn = [](WideComplex c, WideComplex s, WideComplex& x, WideComplex& y) {
    const WideComplex first = times(c, x) + times(s, y);
    y = times(std::conj(c), y) - times(std::conj(s), x);
    x = first;
  };
  for (const WideMatrix rows : {t, basis}) {
    for (int64_t i = 0; i < rows.columns; ++i) turn(std::conj(cosine), std::conj(sine), rows[at][i], rows[at + 1][i]);
  }
  for (int64_t i = 0; i <= at + 1; ++i) turn(cosine, sine, t[i][at], t[i][at + 1]);
  t[at + 1][at] = 0;
  if (root.real() != 0) return;
  t[at][at] = corner + half_gap + root;
  t[at + 1][at + 1] = corner + half_gap - root;
}

/// The columns of an upper triangle, by substitution from the last row up.
void find_triangle_eigenvectors(ConstMatrix<WideComplex> t, WideMatrix x) {
  constexpr double too_large = 1e100;
  const double least_gap = std::max(epsilon<double> * row_norm<WideComplex>(t), std::numeric_limits<double>::min());
  set_identity(x);
  for (int64_t row = t.rows - 2; row >= 0; --row) {
    subtract_rows(x[row] + row + 1, x.from(row + 1, row + 1), {t[row] + row + 1});
    for (int64_t column = row + 1; column < t.rows; ++column) {
      const WideComplex gap = t[row][row] - t[column][column];
      x[row][column] /= std::abs(gap.real()) + std::abs(gap.imag()) < least_gap ? least_gap : gap;
      // Repeated eigenvalues make a vector grow with each row.
      if (std::norm(x[row][column]) < too_large) continue;
      const WideMatrix vector = x.some_columns(column, 1);
      copy_scaled(vector, 1 / std::abs(x[row][column]), vector);
    }
  }
}

}  // namespace

bool reduce_to_schur_form(WideMatrix a, bool is_real, WideMatrix basis) {
  const double unit = normalize(a);
  if (std::isnan(unit)) return false;
  if (!(is_real ? reduce_to_blocks<double>(a, basis) : reduce_to_blocks<WideComplex>(a, basis))) return false;
  for (int64_t i = 0; i + 1 < a.rows; ++i) {
    if (a[i + 1][i] != 0.0) split_block(a, i, basis);
  }
  // Adding zero makes every zero positive, so that a negative eigenvalue lies on the upper side of a branch cut.
  for_each_element(a, [&](WideComplex& x, int64_t, int64_t) { x = x * unit + WideComplex(); });
  return true;
}

bool find_eigenvectors(WideMatrix a, bool is_real, WideComplex* values, WideMatrix vectors, ThreadPool& pool) {
  const Temporary<WideComplex> basis(vectors.rows, vectors.columns);
  if (!reduce_to_schur_form(a, is_real, basis)) return false;
  std::vector<int64_t> order(a.rows);
  std::iota(order.begin(), order.end(), 0);
  if (!is_real) std::ranges::stable_sort(order, {}, [&](int64_t i) { return std::abs(a[i][i]); });
  for (int64_t i = 0; i < a.rows; ++i) values[i] = a[order[i]][order[i]];
  if (vectors.empty()) return true;

  find_triangle_eigenvectors(a, vectors);
  multiply(a, adjoint(basis), vectors, pool);
  for (int64_t i = 0; i < a.rows; ++i) {
    const WideMatrix vector = a.some_columns(order[i], 1);
    double square = 0;
    for_each_element(vector, [&](WideComplex& x, int64_t, int64_t) {
      if (is_real && values[i].imag() == 0) x.imag(0);
      square += std::norm(x);
    });
    copy_scaled(vector, 1 / std::sqrt(square), vectors.some_columns(i, 1));
  }
  return true;
}

}  // namespace runnel::dense
