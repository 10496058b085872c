#include "runnel/compute/dense/sweeps.h"

namespace runnel::dense {
namespace {

/// A basis has room for this many sweeps over all of its rows.
constexpr int64_t saved_sweeps = 64;

struct Givens {
  Rotation<double> rotation;
  double length;
};

/// The rotation that takes (x, y) to (length, 0).
inline Givens givens(double x, double y) {
  const double square = x * x + y * y;
  if (square < std::numeric_limits<double>::min() / epsilon<double>) return {{1, 0}, x};
  // The root and the reciprocal do not wait for each other.
  const double length = std::sqrt(square);
  const double scale = length * (1 / square);
  return {{x * scale, y * scale}, length};
}

void rotate(Rotation<double> rotation, double& x, double& y) {
  const double first = rotation.cosine * x + rotation.sine * y;
  y = rotation.cosine * y - rotation.sine * x;
  x = first;
}

/// Wilkinson's shift: the eigenvalue of [[a, b], [b, c]] that is nearer to c.
double nearer_eigenvalue(double a, double b, double c) {
  const double half_gap = (a - c) / 2;
  const double divisor = half_gap + std::copysign(std::sqrt(half_gap * half_gap + b * b), half_gap);
  return divisor == 0 ? c : c - b * b / divisor;
}

/// What is too small to matter beside the largest element.
double noise_level(TwoDiagonals matrix) {
  double largest = 0;
  for (int64_t i = 0; i < matrix.size; ++i) {
    largest = std::max({largest, std::abs(matrix.main[i]), i > 0 ? std::abs(matrix.next[i - 1]) : 0});
  }
  return largest * epsilon<double> / 4;
}

/// Calls `sweep(block, its first row)` on the last block that does not fall apart, until none is left. With `Squared`,
/// `matrix.next` holds the squares of its elements.
template <bool Squared = false, class Sweep>
bool sweep_until_diagonal(TwoDiagonals matrix, double precision, double noise, const Sweep& sweep) {
  const auto is_negligible = [&](int64_t i) {
    const double neighbours = std::abs(matrix.main[i]) + std::abs(matrix.main[i + 1]);
    const double limit = std::max(precision / 4 * neighbours, noise);
    return std::abs(matrix.next[i]) <= (Squared ? limit * limit : limit);
  };
  int64_t sweeps_left = 30 * matrix.size;  // Two for each value is usual.
  for (int64_t last = matrix.size - 1; last > 0;) {
    int64_t first = last;
    while (first > 0 && !is_negligible(first - 1)) --first;
    if (first > 0) matrix.next[first - 1] = 0;
    if (first == last) {
      --last;
    } else if (sweeps_left-- == 0) {
      return false;
    } else {
      sweep(TwoDiagonals{matrix.main + first, matrix.next + first, last - first + 1}, first);
    }
  }
  return true;
}

template <class Real>
void symmetric_sweep(TwoDiagonals block, RotatedBasis<Real>& vectors) {
  const auto [main, next, size] = block;
  double lead = main[0] - nearer_eigenvalue(main[size - 2], next[size - 2], main[size - 1]);
  double bulge = next[0];
  for (int64_t i = 0; i + 1 < size; ++i) {
    const auto [rotation, length] = givens(lead, bulge);
    const auto [cosine, sine] = rotation;
    vectors.add(rotation);
    if (i > 0) next[i - 1] = length;
    const double mixed = sine * (main[i + 1] - main[i]) + 2 * cosine * next[i];
    main[i] += sine * mixed;
    main[i + 1] -= sine * mixed;
    lead = next[i] = cosine * mixed - next[i];
    if (i + 2 < size) {
      bulge = sine * next[i + 1];
      next[i + 1] *= cosine;
    }
  }
}

/// The same sweep on the squares of the elements beside the diagonal, after Pal, Walker and Kahan. It needs no roots,
/// and here each step waits for only one division.
void root_free_sweep(TwoDiagonals block) {
  const auto [main, squares, size] = block;
  const double shift = nearer_eigenvalue(main[size - 2], std::sqrt(squares[size - 2]), main[size - 1]);
  constexpr double least_product = 1e-200;
  double shifted = main[0] - shift;
  double pivot_square = shifted * shifted;
  double cosine_square = 1;
  double sine_square = 0;
  for (int64_t i = 0; i + 1 < size; ++i) {
    const double length_square = pivot_square + squares[i];
    const double inverse = 1 / length_square;
    const double scaled = pivot_square * (main[i + 1] - shift) - squares[i] * shifted;
    const double product = length_square * pivot_square;
    const double next_pivot_square = product > least_product ? scaled * scaled / product : cosine_square * squares[i];
    if (i > 0) squares[i - 1] = sine_square * length_square;
    cosine_square = pivot_square * inverse;
    sine_square = squares[i] * inverse;
    main[i] = shifted + (main[i + 1] - scaled * inverse);
    shifted = scaled * inverse;
    pivot_square = next_pivot_square;
  }
  squares[size - 2] = sine_square * pivot_square;
  main[size - 1] = shift + shifted;
}

/// A symmetric sweep on the matrix's transpose times itself, which is never formed.
template <class Real>
void shifted_sweep(TwoDiagonals block, RotatedBasis<Real>& left, RotatedBasis<Real>& right) {
  const auto [main, next, size] = block;
  const auto column_square = [&](int64_t i) {
    return block.main[i] * block.main[i] + (i > 0 ? block.next[i - 1] * block.next[i - 1] : 0);
  };
  double lead = column_square(0) -
                nearer_eigenvalue(column_square(size - 2), main[size - 2] * next[size - 2], column_square(size - 1));
  double bulge = main[0] * next[0];
  for (int64_t i = 0; i + 1 < size; ++i) {
    const Givens of_columns = givens(lead, bulge);
    right.add(of_columns.rotation);
    if (i > 0) next[i - 1] = of_columns.length;
    rotate(of_columns.rotation, main[i], next[i]);

    const Givens of_rows = givens(main[i], of_columns.rotation.sine * main[i + 1]);
    left.add(of_rows.rotation);
    main[i] = of_rows.length;
    main[i + 1] *= of_columns.rotation.cosine;
    rotate(of_rows.rotation, next[i], main[i + 1]);
    lead = next[i];
    if (i + 2 < size) {
      bulge = of_rows.rotation.sine * next[i + 1];
      next[i + 1] *= of_rows.rotation.cosine;
    }
  }
}

/// Demmel and Kahan's sweep. It subtracts nothing, so a zero on the diagonal reaches the end exactly, and splits off.
template <class Real>
void unshifted_sweep(TwoDiagonals block, RotatedBasis<Real>& left, RotatedBasis<Real>& right) {
  const auto [main, next, size] = block;
  Givens of_columns{{1, 0}, 0};
  Givens of_rows = of_columns;
  for (int64_t i = 0; i + 1 < size; ++i) {
    of_columns = givens(main[i] * of_columns.rotation.cosine, next[i]);
    if (i > 0) next[i - 1] = of_rows.rotation.sine * of_columns.length;
    of_rows = givens(of_rows.rotation.cosine * of_columns.length, main[i + 1] * of_columns.rotation.sine);
    main[i] = of_rows.length;
    right.add(of_columns.rotation);
    left.add(of_rows.rotation);
  }
  const double corner = main[size - 1] * of_columns.rotation.cosine;
  next[size - 2] = corner * of_rows.rotation.sine;
  main[size - 1] = corner * of_rows.rotation.cosine;
}

}  // namespace

template <class Real>
RotatedBasis<Real>::RotatedBasis(int64_t size, ThreadPool& pool)
    : basis_(size, size), pool_(pool), rotations_(1, saved_sweeps * size), next_(size > 0 ? rotations_.data : nullptr) {
  set_identity(basis_);
}

template <class Real>
void RotatedBasis<Real>::start_sweep(int64_t row, int64_t count) {
  if (!next_) return;
  if (next_ - rotations_.data + count > rotations_.columns) rows();
  sweeps_.push_back({row, count});
}

template <class Real>
Matrix<Real> RotatedBasis<Real>::rows() {
  if (sweeps_.empty()) return basis_;
  constexpr int64_t width = 4 * cache_line_bytes / sizeof(Real);
  pool_.for_ranges(ceil_div(basis_.columns, width), 10 * (next_ - rotations_.data), [&](int64_t begin, int64_t end) {
    // In place, the hardware would fetch ahead into other threads' strips, and take their lines from them.
    const Temporary<Real> compact(basis_.rows, std::min(width, basis_.columns));
    for (int64_t column = begin * width; column < end * width; column += width) {
      const Matrix<Real> place = basis_.some_columns(column, std::min(width, basis_.columns - column));
      const Matrix<Real> strip = compact.some_columns(0, place.columns);
      copy(place, strip);
      const Rotation<Real>* next = rotations_.data;
      for (const Sweep& sweep : sweeps_) {
        rotate_rows(strip.some_rows(sweep.first_row, sweep.count + 1), next);
        next += sweep.count;
      }
      copy(strip, place);
    }
  });
  next_ = rotations_.data;
  sweeps_.clear();
  return basis_;
}

template <class Real>
bool diagonalize_symmetric(TwoDiagonals matrix, RotatedBasis<Real>& vectors) {
  const double noise = noise_level(matrix);
  if (vectors.ignores_rotations()) {
    for (int64_t i = 0; i + 1 < matrix.size; ++i) matrix.next[i] *= matrix.next[i];
    return sweep_until_diagonal<true>(matrix, epsilon<Real>, noise,
                                      [](TwoDiagonals block, int64_t) { root_free_sweep(block); });
  }
  return sweep_until_diagonal(matrix, epsilon<Real>, noise, [&](TwoDiagonals block, int64_t row) {
    vectors.start_sweep(row, block.size - 1);
    symmetric_sweep(block, vectors);
  });
}

template <class Real>
bool diagonalize_bidiagonal(TwoDiagonals matrix, RotatedBasis<Real>& left, RotatedBasis<Real>& right) {
  const double noise = noise_level(matrix);
  return sweep_until_diagonal(matrix, epsilon<Real>, noise, [&](TwoDiagonals block, int64_t row) {
    left.start_sweep(row, block.size - 1);
    right.start_sweep(row, block.size - 1);
    double* const end = block.main + block.size;
    double* const tiny = std::find_if(block.main, end, [&](double x) { return std::abs(x) <= noise; });
    if (tiny == end) return shifted_sweep(block, left, right);
    *tiny = 0;
    unshifted_sweep(block, left, right);
  });
}

template class RotatedBasis<float>;
template class RotatedBasis<double>;
template bool diagonalize_symmetric(TwoDiagonals, RotatedBasis<float>&);
template bool diagonalize_symmetric(TwoDiagonals, RotatedBasis<double>&);
template bool diagonalize_bidiagonal(TwoDiagonals, RotatedBasis<float>&, RotatedBasis<float>&);
template bool diagonalize_bidiagonal(TwoDiagonals, RotatedBasis<double>&, RotatedBasis<double>&);

}  // namespace runnel::dense
