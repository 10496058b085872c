// Matrices that are stored as their diagonals, from the top one down. Element `i` of each diagonal is in row `i`.

#include "runnel/compute/dense/rows.h"
#include "runnel/ops/linalg/gradients.h"
#include "runnel/ops/linalg/stacks.h"

namespace runnel {
namespace {

using dense::magnitude;
using dense::Matrix;
using dense::RealOf;
using dense::Temporary;

BatchOptions band_options(const KernelContext& c, int64_t diagonals) {
  constexpr double cycles_per_row = 20;
  const auto rows = static_cast<double>(c.output_shape(0)[-2]);
  const auto columns = static_cast<double>(c.output_shape(0)[-1]);
  return {.inputs = c.input_count(), .cycles = rows * (cycles_per_row + static_cast<double>(diagonals) * columns / 2)};
}

void banded_solve_rule(ShapeContext& c) {
  const StackShape bands(c, 0, "the matrix");
  const StackShape b = right_side(c, 1, bands.batch, bands.columns, BatchAxes::broadcast);
  if (b.rows != 0 && (bands.rows == 0 || (b.rows != unknown && bands.rows > b.rows))) {
    throw InvalidArgument("the matrix {} has {} bands, but must have from one to as many as it has columns", c.shape(0),
                          bands.rows);
  }
  c.set_output(0, b.whole());
}

template <class T>
void solve_banded(Problem<T> p, bool is_lower, bool is_adjoint) {
  const Matrix<const T> bands = p.input(0);
  const Matrix<T> x = p.output();
  const int64_t main = is_lower ? 0 : bands.rows - 1;
  const auto element = [&](int64_t row, int64_t column) {
    if (is_adjoint) std::swap(row, column);
    return bands[main + row - column] + row;
  };
  const int64_t column_step = is_adjoint ? bands.stride + 1 : -bands.stride;
  const bool forwards = is_lower != is_adjoint;
  copy(p.input(1), x);
  for (int64_t done = 0; done < x.rows; ++done) {
    const int64_t row = forwards ? done : x.rows - 1 - done;
    const T pivot = is_adjoint ? dense::conjugated(bands[main][row]) : bands[main][row];
    if (pivot == T(0)) {
      throw InvalidArgument("matrix {} of the batch is not invertible: element {} of its diagonal is zero", p.index,
                            row);
    }
    const int64_t count = std::min(done, bands.rows - 1);
    const int64_t first = forwards || count == 0 ? row - count : row + 1;
    subtract_rows(x[row], x.some_rows(first, count), {element(row, first), column_step, is_adjoint}, T(1) / pivot);
  }
}

Kernel banded_solve_kernel(const Attrs& attrs) {
  return [is_lower = attrs.get<bool>("lower"), is_adjoint = attrs.get<bool>("adjoint")](KernelContext& c) {
    for_each_matrix(c, band_options(c, c.input(0).shape()[-2]), [&](auto p) { solve_banded(p, is_lower, is_adjoint); });
  };
}

/// The shape of input `right`, given that `input` must hold `count` diagonals.
Shape tridiagonal_result(const ShapeContext& c, int input, int64_t count, int right) {
  const StackShape diagonals(c, input, "the diagonals");
  if (diagonals.rows != unknown && diagonals.rows != count) {
    throw InvalidArgument("the diagonals have shape {}, but the axis before the last must have size {}", c.shape(input),
                          count);
  }
  return right_side(c, right, diagonals.batch, diagonals.columns, BatchAxes::equal).whole();
}

void tridiagonal_product_rule(ShapeContext& c) {
  Shape result = Shape::unknown_rank();
  for (int diagonal = 0; diagonal < 3; ++diagonal) result = merge(result, tridiagonal_result(c, diagonal, 1, 3));
  c.set_output(0, result);
}

void tridiagonal_product_kernel(KernelContext& c) {
  for_each_matrix(c, band_options(c, 3), []<class T>(Problem<T> p) {
    const Matrix<const T> x = p.input(3);
    const Matrix<T> y = p.output();
    const T* const above = p.input(0).data;
    const T* const main = p.input(1).data;
    const T* const below = p.input(2).data;
    p.pool().for_ranges(x.rows, 10 + x.columns, [&](int64_t begin, int64_t end) {
      fill(y.some_rows(begin, end - begin), 0);
      for (int64_t row = begin; row < end; ++row) {
        const T weights[] = {-below[row], -main[row], -above[row]};
        const int64_t first = std::max<int64_t>(row - 1, 0);
        subtract_rows(y[row], x.some_rows(first, std::min(row + 2, x.rows) - first), {weights + (row == 0)});
      }
    });
  });
}

enum class Elimination : uint8_t { in_order, pivoting, perturbing };

/// Three elements of a row, from the column that is being eliminated on.
template <class T>
struct BandRow {
  T lead;
  T second;
  T third;

  RealOf<T> size() const { return magnitude(lead) + magnitude(second) + magnitude(third); }
  void store(T* to) const {
    to[0] = lead;
    to[1] = second;
    to[2] = third;
  }
};

/// Makes the system upper triangular. Exchanging rows gives it a second diagonal above the main one.
template <class T>
void eliminate_subdiagonal(Matrix<const T> diagonals, Elimination method, Matrix<T> upper, Matrix<T> x) {
  const auto given_row = [&](int64_t i) {
    return BandRow<T>{i > 0 ? diagonals[2][i] : T(0), diagonals[1][i], i + 1 < x.rows ? diagonals[0][i] : T(0)};
  };
  BandRow<T> pivot{given_row(0).second, given_row(0).third, 0};
  // A nearly singular system compares each candidate with the size that its own row had at first.
  const bool is_scaled = method == Elimination::perturbing;
  RealOf<T> pivot_scale = is_scaled ? pivot.size() : 1;
  for (int64_t row = 0; row + 1 < x.rows; ++row) {
    BandRow<T> other = given_row(row + 1);
    RealOf<T> other_scale = is_scaled ? other.size() : 1;
    const RealOf<T> lead = magnitude(pivot.lead);
    const RealOf<T> rival = magnitude(other.lead);
    if (method != Elimination::in_order &&
        (is_scaled && lead > 0 ? rival / other_scale > lead / pivot_scale : rival > lead)) {
      std::swap(pivot, other);
      std::swap(pivot_scale, other_scale);
      std::swap_ranges(x[row], x[row] + x.columns, x[row + 1]);
    }
    pivot.store(upper[row]);
    const T factor = other.lead == T(0) ? T(0) : other.lead / pivot.lead;
    subtract_rows<T>(x[row + 1], x.some_rows(row, 1), {&factor});
    pivot = {other.second - dense::times(factor, pivot.second), other.third - dense::times(factor, pivot.third), 0};
    pivot_scale = other_scale;
  }
  pivot.store(upper[x.rows - 1]);
}

/// Moves a pivot away from zero, in steps that start at `step`, until dividing `row` by it cannot overflow.
template <class T>
T perturbed(T pivot, Matrix<const T> row, RealOf<T> step) {
  constexpr RealOf<T> least = std::numeric_limits<RealOf<T>>::min();
  const double needed = std::clamp<double>(dense::row_norm<T>(row) * least, least, 1);
  for (step = std::copysign(std::max(step, least), std::real(pivot)); magnitude(pivot) < needed; step *= 2)
    pivot += step;
  return pivot;
}

/// A singular system gives NaN, so that it does not spoil the rest of the batch.
template <class T>
void solve_tridiagonal(Problem<T> p, Elimination method) {
  const Matrix<T> x = p.output();
  const Temporary<T> upper(x.rows, 3);
  copy(p.input(1), x);
  eliminate_subdiagonal<T>(p.input(0), method, upper, x);
  RealOf<T> step = 0;
  if (method == Elimination::perturbing) {
    for_each_element(upper, [&](T u, int64_t, int64_t) { step = std::max(step, dense::epsilon<T> * magnitude(u)); });
  }
  for (int64_t row = x.rows - 1; row >= 0; --row) {
    const Matrix<T> known = x.some_rows(row + 1, std::min<int64_t>(2, x.rows - 1 - row));
    if (method == Elimination::perturbing) {
      const Matrix<T> rest = x.some_rows(row, 1);
      subtract_rows(x[row], known, {upper[row] + 1});
      copy_scaled(rest, T(1) / perturbed<T>(upper[row][0], rest, step), rest);
    } else if (upper[row][0] == T(0)) {
      return fill(x, dense::not_a_number<T>());
    } else {
      subtract_rows(x[row], known, {upper[row] + 1}, T(1) / upper[row][0]);
    }
  }
}

Kernel tridiagonal_solve_kernel(const Attrs& attrs) {
  const bool pivots = attrs.get<bool>("partial_pivoting");
  const bool perturbs = attrs.get<bool>("perturb_singular");
  if (perturbs && !pivots) throw InvalidArgument("perturb_singular needs partial_pivoting to be set too");
  const Elimination method = perturbs ? Elimination::perturbing
                             : pivots ? Elimination::pivoting
                                      : Elimination::in_order;
  return [method](KernelContext& c) {
    BatchOptions options = band_options(c, 3);
    if (method == Elimination::pivoting) options.job = dense::BundleJob::solve_tridiagonal;
    for_each_matrix(c, options, [&](auto p) { solve_tridiagonal(p, method); });
  };
}

}  // namespace

OpTable banded_ops() {
  return {
      {.name = "BandedTriangularSolve",
       .shape = banded_solve_rule,
       .kernel = banded_solve_kernel,
       .gradient = linalg_gradients::banded_solve},
      {.name = "TridiagonalMatMul",
       .shape = tridiagonal_product_rule,
       .kernel = plain_kernel(tridiagonal_product_kernel),
       .gradient = linalg_gradients::tridiagonal_product},
      {.name = "TridiagonalSolve",
       .shape = [](ShapeContext& c) { c.set_output(0, tridiagonal_result(c, 0, 3, 1)); },
       .kernel = tridiagonal_solve_kernel,
       .gradient = linalg_gradients::tridiagonal_solve},
  };
}

}  // namespace runnel
