#include "runnel/compute/dense/schur.h"

#include <array>
#include <numeric>
#include <utility>
#include <vector>

#include "runnel/compute/dense/reflectors.h"
#include "runnel/compute/dense/rows.h"

namespace runnel::dense {
namespace {

/// Reduces a matrix whose norm is near one to a triangle, apart from blocks of two rows on the diagonal. The basis lies
/// to the right of it, so that one pass along some rows updates both.
template <class T>
class FrancisIteration {
 public:
  /// Two rows of zeros and at least one column must follow, so that a sweep's last steps are like the others.
  static constexpr int64_t spare_rows = 2;

  FrancisIteration(Matrix<T> padded, bool has_basis, double precision)
      : t_(padded), size_(padded.rows - spare_rows), has_basis_(has_basis), precision_(precision) {}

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
      const int64_t length = size_ - row;
      for (int64_t i = 0; i < length; ++i) vector.data[i] = conjugated(std::exchange(t_[row + i][row - 1], T(0)));
      Reflector<T> reflector{vector.data};
      t_[row][row - 1] = make_reflector(vector.data, length, reflector.weight);
      // The basis goes apart, so that having one changes no rounding, which could change the order of the eigenvalues.
      reflect_columns(t_.block(row, row, length, length), reflector);
      if (has_basis_) reflect_columns(t_.block(row, size_, length, size_), reflector);
      reflect_rows(t_.block(0, row, size_, length), reflector);
    }
  }

  /// Of the element left of the diagonal.
  bool is_negligible(int64_t row) const {
    const auto size = [](T x) { return std::abs(std::real(x)) + std::abs(std::imag(x)); };
    const double neighbours = size(t_[row - 1][row - 1]) + size(t_[row][row]);
    return size(t_[row][row - 1]) <= precision_ * std::max(neighbours, epsilon<double>);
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

  /// A reflector of three elements, whose vector starts with a one.
  struct Triple {
    T weight;
    T second;
    T third;
    RealOf<T> image;

    [[gnu::always_inline]] void reflect_row(T* x) const {
      reflect_three(x[0], x[1], x[2], weight, conjugated(second), conjugated(third));
    }
  };

  [[gnu::always_inline]] static Triple triple_for(T x, T y, T z) {
    if (const RealOf<T> tail = std::norm(y) + std::norm(z); tail > least_square<T> && tail < 1 / least_square<T>) {
      const ReflectorParts<T> parts(x, tail);
      return {parts.weight, times(parts.scale, y), times(parts.scale, z), parts.image};
    }
    std::array vector{x, y, z};
    T weight;
    const RealOf<T> image = make_reflector(vector.data(), 3, weight);
    return {weight, vector[1], vector[2], image};
  }

  /// Makes a bulge at the top of the block, and chases it off the bottom. This is where most of the time goes.
  /// Eigenvalues need nothing outside the block.
  void sweep(int64_t first, int64_t last, bool is_stalled) {
    const Matrix<T> t = t_.some_columns(0, has_basis_ ? t_.columns : last + 2);
    const auto [x, y, z] = first_vector(first, last, is_stalled);
    Triple next = triple_for(x, y, z);
    for (int64_t row = first; row < last; ++row) {
      const Triple triple = next;
      // Each reflector waits for a root and a quotient. So the few elements that the next one needs come first, and
      // the rows above them are done while it is found.
      T corner[4][3]{};
#pragma GCC unroll 3
      for (int i = 0; i < 3; ++i) {
        corner[0][i] = t[row][row + i], corner[1][i] = t[row + 1][row + i], corner[2][i] = t[row + 2][row + i];
        reflect_three(corner[0][i], corner[1][i], corner[2][i], conjugated(triple.weight), triple.second, triple.third);
      }
      corner[3][2] = t[row + 3][row + 2];
#pragma GCC unroll 4
      for (int i = 3; i >= 0; --i) {
        triple.reflect_row(corner[i]);
        t[row + i][row] = corner[i][0], t[row + i][row + 1] = corner[i][1], t[row + i][row + 2] = corner[i][2];
      }
      if (row + 1 < last) {
        next = triple_for(conjugated(corner[1][0]), conjugated(corner[2][0]), conjugated(corner[3][0]));
        t[row + 1][row] = next.image;
        t[row + 2][row] = t[row + 3][row] = 0;
      }
      reflect_three_rows(t.from(row, row + 3).some_rows(0, 3), conjugated(triple.weight), triple.second, triple.third);
      for (int64_t above = has_basis_ ? 0 : first; above < row; ++above) triple.reflect_row(t[above] + row);
    }
  }

  Matrix<T> t_;
  int64_t size_;
  bool has_basis_;
  double precision_;
};

template <class T>
bool reduce_to_blocks(WideMatrix a, WideMatrix basis, double precision) {
  const Temporary<T> padded(a.rows + FrancisIteration<T>::spare_rows, a.columns + std::max<int64_t>(basis.columns, 1));
  const Matrix<T> own = padded.block(0, 0, a.rows, a.columns);
  const Matrix<T> own_basis = padded.block(0, a.columns, basis.rows, basis.columns);
  fill(padded, 0);
  convert(a, own);
  add_to_diagonal(own_basis, 1);
  if (!FrancisIteration<T>(padded, !basis.empty(), precision).run()) return false;
  convert(own, a);
  convert(own_basis, basis);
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

bool reduce_to_schur_form(WideMatrix a, Origin origin, WideMatrix basis) {
  const double unit = normalize(a);
  if (std::isnan(unit)) return false;
  if (!(origin.is_real ? reduce_to_blocks<double> : reduce_to_blocks<WideComplex>)(a, basis, origin.precision))
    return false;
  for (int64_t i = 0; i + 1 < a.rows; ++i) {
    if (a[i + 1][i] != 0.0) split_block(a, i, basis);
  }
  // Adding zero makes every zero positive, so that a negative eigenvalue lies on the upper side of a branch cut.
  for_each_element(a, [&](WideComplex& x, int64_t, int64_t) { x = x * unit + WideComplex(); });
  return true;
}

bool find_eigenvectors(WideMatrix a, Origin origin, WideComplex* values, WideMatrix vectors, ThreadPool& pool) {
  const Temporary<WideComplex> basis(vectors.rows, vectors.columns);
  if (!reduce_to_schur_form(a, origin, basis)) return false;
  std::vector<int64_t> order(a.rows);
  std::iota(order.begin(), order.end(), 0);
  if (!origin.is_real) std::ranges::stable_sort(order, {}, [&](int64_t i) { return std::abs(a[i][i]); });
  for (int64_t i = 0; i < a.rows; ++i) values[i] = a[order[i]][order[i]];
  if (vectors.empty()) return true;

  find_triangle_eigenvectors(a, vectors);
  multiply(a, adjoint(basis), vectors, pool);
  for (int64_t i = 0; i < a.rows; ++i) {
    const WideMatrix vector = a.some_columns(order[i], 1);
    double square = 0;
    for_each_element(vector, [&](WideComplex& x, int64_t, int64_t) {
      if (origin.is_real && values[i].imag() == 0) x.imag(0);
      square += std::norm(x);
    });
    copy_scaled(vector, 1 / std::sqrt(square), vectors.some_columns(i, 1));
  }
  return true;
}

}  // namespace runnel::dense
