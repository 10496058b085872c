#include "runnel/compute/dense/bundles.h"

#include <tuple>

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runnel/compute/dense/bundles.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include "runnel/compute/product/store-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace runnel::HWY_NAMESPACE {
namespace {

#if HWY_TARGET != HWY_SCALAR

using dense::BundleJob;

/// A lane's result never depends on the other lanes: a step that only some need leaves the rest as they are.
template <class T>
class BundleLoops {
 public:
  using Bundle = dense::MatrixBundle<T>;
  using Tag = hn::ScalableTag<T>;
  static constexpr int64_t lanes = lanes_of<Tag>;

  static void multiply(Bundle result, Bundle a, Bundle b) {
    for (int64_t row = 0; row < result.rows; ++row) {
      for (int64_t column = 0; column < result.columns; ++column) {
        at(result, row, column) = dot(row_of(a, row), column_of(b, column), a.columns);
      }
    }
  }

  static uint32_t solve(const dense::BundleProblem<T>& problem) {
    const auto [a, b] = problem.inputs;
    const auto [first, second, third] = problem.outputs;
    BundleLoops loops(problem.used_lanes);
    switch (problem.job) {
      case BundleJob::cholesky:
        loops.factor_cholesky(a, first);
        break;
      case BundleJob::lu:
        for (int64_t i = 0; i < a.rows; ++i) row_of(second, 0)[i] = all(static_cast<T>(i));
        copy(a, first);
        loops.factor_lu(first, second.transposed());
        break;
      case BundleJob::determinant:
        loops.find_determinant(a, first, second);
        break;
      case BundleJob::solve_tridiagonal:
        copy(b, first);
        loops.solve_tridiagonal(a, first);
        break;
      case BundleJob::qr:
        loops.factor_qr(a, first, second);
        break;
      case BundleJob::symmetric_eigenvalues:
        loops.decompose_symmetric(a, first, second);
        break;
      case BundleJob::singular_values:
        a.rows >= a.columns ? loops.decompose_tall(a, first, second, third)
                            : loops.decompose_tall(a.transposed(), first, third, second);
        break;
      default:
        loops.solve_system(problem);
    }
    std::array<uint8_t, 8> bits{};
    hn::StoreMaskBits(Tag(), hn::And(loops.failed_, hn::FirstN(Tag(), problem.used_lanes)), bits.data());
    return bits[0] | bits[1] << 8;
  }

 private:
  using Vector = hn::Vec<Tag>;
  using Mask = hn::Mask<Tag>;
  using Limits = std::numeric_limits<T>;
  /// Jacobi's method converges quadratically, and takes about five.
  static constexpr int max_sweeps = 20;

  /// A row, a column or a diagonal.
  struct Line {
    Vector* data;
    int64_t step;

    HWY_INLINE Vector& operator[](int64_t i) const { return data[i * step]; }
    HWY_INLINE Line after(int64_t vectors) const { return {data + vectors, step}; }
  };

  explicit BundleLoops(int64_t used_lanes) : used_lanes_(used_lanes), failed_(no_lanes()) {}

  static HWY_INLINE Vector all(T value) { return hn::Set(Tag(), value); }
  static HWY_INLINE Mask no_lanes() { return hn::FirstN(Tag(), 0); }
  static HWY_INLINE bool any(Mask mask) { return !hn::AllFalse(Tag(), mask); }
  static HWY_INLINE Line row_of(const Bundle& a, int64_t row) {
    return {reinterpret_cast<Vector*>(a.data) + row * a.row_step, a.column_step};
  }
  static HWY_INLINE Line column_of(const Bundle& a, int64_t column) { return row_of(a.transposed(), column); }
  static HWY_INLINE Vector& at(const Bundle& a, int64_t row, int64_t column) { return row_of(a, row)[column]; }

  static HWY_INLINE Vector dot(Line x, Line y, int64_t length) {
    Vector sum = all(0);
    for (int64_t i = 0; i < length; ++i) sum = hn::MulAdd(x[i], y[i], sum);
    return sum;
  }

  static HWY_NOINLINE void copy(Bundle from, Bundle to) {
    for (int64_t row = 0; row < to.rows; ++row) {
      for (int64_t column = 0; column < to.columns; ++column) at(to, row, column) = at(from, row, column);
    }
  }

  static HWY_NOINLINE void set_identity(Bundle a) {
    for (int64_t row = 0; row < a.rows; ++row) {
      for (int64_t column = 0; column < a.columns; ++column) at(a, row, column) = all(row == column ? 1 : 0);
    }
  }

  static HWY_INLINE void swap_rows(const Bundle& a, int64_t first, int64_t second, Mask where) {
    for (int64_t i = 0; i < a.columns; ++i) {
      const Vector x = at(a, first, i);
      const Vector y = at(a, second, i);
      at(a, first, i) = hn::IfThenElse(where, y, x);
      at(a, second, i) = hn::IfThenElse(where, x, y);
    }
  }

  HWY_INLINE void require(Mask holds) { failed_ = hn::Or(failed_, hn::Not(holds)); }
  HWY_INLINE void require_normal(Vector x) { require(hn::And(hn::Abs(x) >= all(Limits::min()), hn::IsFinite(x))); }

  void factor_cholesky(Bundle a, Bundle lower) {
    for (int64_t column = 0; column < a.rows; ++column) {
      const Line top = row_of(lower, column);
      const Vector root = top[column] = hn::Sqrt(at(a, column, column) - dot(top, top, column));
      require_normal(root);
      const Vector scale = all(1) / root;
      for (int64_t row = column + 1; row < a.rows; ++row) {
        at(lower, row, column) = (at(a, row, column) - dot(row_of(lower, row), top, column)) * scale;
        top[row] = all(0);
      }
    }
  }

  /// Exchanges the rows of `follower` too. Gives the sign of the exchanges.
  HWY_NOINLINE Vector factor_lu(Bundle a, Bundle follower) {
    Vector sign = all(1);
    for (int64_t i = 0; i < a.rows; ++i) {
      const Vector best = largest_below(column_of(a, i), i, a.rows);
      for (int64_t row = i + 1; row < a.rows; ++row) {
        const Mask is_best = best == all(static_cast<T>(row));
        if (!any(is_best)) continue;
        swap_rows(a, i, row, is_best);
        swap_rows(follower, i, row, is_best);
        sign = hn::IfThenElse(is_best, hn::Neg(sign), sign);
      }
      const Line top = row_of(a, i);
      require_normal(top[i]);
      for (int64_t row = i + 1; row < a.rows; ++row) {
        const Line line = row_of(a, row);
        const Vector factor = line[i] = line[i] / top[i];
        for (int64_t j = i + 1; j < a.rows; ++j) line[j] = hn::NegMulAdd(factor, top[j], line[j]);
      }
    }
    return sign;
  }

  /// The first index, from `first` on, at which the magnitude is greatest.
  static HWY_INLINE Vector largest_below(Line x, int64_t first, int64_t end) {
    Vector best = all(static_cast<T>(first));
    Vector largest = hn::Abs(x[first]);
    for (int64_t i = first + 1; i < end; ++i) {
      const Mask is_larger = hn::Abs(x[i]) > largest;
      largest = hn::IfThenElse(is_larger, hn::Abs(x[i]), largest);
      best = hn::IfThenElse(is_larger, all(static_cast<T>(i)), best);
    }
    return best;
  }

  HWY_NOINLINE void substitute(Bundle a, bool forwards, bool is_unit, Bundle x) {
    for (int64_t done = 0; done < x.rows; ++done) {
      const int64_t row = forwards ? done : x.rows - 1 - done;
      const int64_t known = forwards ? 0 : row + 1;
      const Line weights = row_of(a, row).after(known * a.column_step);
      const Vector scale = is_unit ? all(1) : all(1) / at(a, row, row);
      require_normal(scale);
      for (int64_t column = 0; column < x.columns; ++column) {
        const Line values = column_of(x, column);
        values[row] = (values[row] - dot(weights, values.after(known * x.row_step), done)) * scale;
      }
    }
  }

  void solve_system(const dense::BundleProblem<T>& problem) {
    const Bundle a = problem.inputs[0].transposed(problem.is_adjoint);
    const Bundle x = problem.outputs[0];
    problem.inputs[1].data ? copy(problem.inputs[1], x) : set_identity(x);
    if (problem.job != BundleJob::solve) {
      return substitute(a, (problem.job == BundleJob::solve_lower) != problem.is_adjoint, false, x);
    }
    factor_lu(a, x);
    substitute(a, true, true, x);
    substitute(a, false, false, x);
  }

  /// Each row of the upper factor takes the place of the system's own: its pivot, and the next two elements.
  void solve_tridiagonal(Bundle diagonals, Bundle x) {
    const Line above = row_of(diagonals, 0);
    const Line main = row_of(diagonals, 1);
    const Line below = row_of(diagonals, 2);
    const int64_t last = x.rows - 1;
    above[last] = all(0);
    for (int64_t i = 0; i < last; ++i) {
      const Mask swaps = hn::Abs(below[i + 1]) > hn::Abs(main[i]);
      const auto either = [&](Vector swapped, Vector kept)
                              RUNNEL_VECTOR_LAMBDA { return hn::IfThenElse(swaps, swapped, kept); };
      const Vector pivot = either(below[i + 1], main[i]);
      const Vector second = either(main[i + 1], above[i]);
      const Vector third = either(above[i + 1], all(0));
      const Vector factor = either(main[i], below[i + 1]) / pivot;
      main[i + 1] = hn::NegMulAdd(factor, second, either(above[i], main[i + 1]));
      above[i + 1] = hn::NegMulAdd(factor, third, either(all(0), above[i + 1]));
      main[i] = pivot;
      above[i] = second;
      below[i] = third;
      swap_rows(x, i, i + 1, swaps);
      for (int64_t j = 0; j < x.columns; ++j) at(x, i + 1, j) = hn::NegMulAdd(factor, at(x, i, j), at(x, i + 1, j));
    }
    for (int64_t i = last; i >= 0; --i) {
      const Vector scale = all(1) / main[i];
      require_normal(scale);
      for (int64_t j = 0; j < x.columns; ++j) {
        Vector rest = at(x, i, j);
        if (i + 1 < last) rest = hn::NegMulAdd(below[i], at(x, i + 2, j), rest);
        if (i < last) rest = hn::NegMulAdd(above[i], at(x, i + 1, j), rest);
        at(x, i, j) = rest * scale;
      }
    }
  }

  void find_determinant(Bundle a, Bundle result, Bundle logarithm) {
    Vector product = factor_lu(a, {});
    for (int64_t i = 0; i < a.rows; ++i) require_normal(product *= at(a, i, i));
    at(result, 0, 0) = logarithm.data ? hn::CopySign(all(1), product) : product;
    if (!logarithm.data) return;
    at(logarithm, 0, 0) = hn::Abs(product);
    for (int64_t lane = 0; lane < used_lanes_; ++lane) logarithm.data[lane] = std::log(logarithm.data[lane]);
  }

  /// Maps the columns of `x`, from `first` on, by the reflector in column `i` of `a`. Its weight is on the diagonal.
  static HWY_NOINLINE void reflect(Bundle a, int64_t i, Bundle x, int64_t first) {
    const Line vector = column_of(a, i);
    const Mask is_idle = vector[i] == all(0);
    for (int64_t column = first; column < x.columns; ++column) {
      const Line values = column_of(x, column);
      Vector sum = values[i];
      for (int64_t row = i + 1; row < a.rows; ++row) sum = hn::MulAdd(vector[row], values[row], sum);
      const Vector amount = hn::IfThenZeroElse(is_idle, vector[i] * sum);
      values[i] -= amount;
      for (int64_t row = i + 1; row < a.rows; ++row) values[row] = hn::NegMulAdd(amount, vector[row], values[row]);
    }
  }

  /// The reflectors are those of `make_reflector`, so the signs are what a matrix would get alone.
  void factor_qr(Bundle a, Bundle q, Bundle r) {
    const int64_t steps = std::min(a.rows, a.columns);
    set_identity(r);
    for (int64_t i = 0; i < steps; ++i) {
      const Line column = column_of(a, i);
      const Vector head = column[i];
      Vector tail = all(0);
      for (int64_t row = i + 1; row < a.rows; ++row) tail = hn::MulAdd(column[row], column[row], tail);
      const Vector square = hn::MulAdd(head, head, tail);
      require_normal(square * all(Limits::epsilon() * Limits::epsilon()));
      const Vector norm = hn::Sqrt(square);
      const Mask is_clear = tail == all(0);
      const Vector image = hn::IfThenElse(is_clear, head, hn::IfThenElse(head >= all(0), hn::Neg(norm), norm));
      const Vector scale = hn::IfThenZeroElse(is_clear, all(1) / (head - image));
      for (int64_t row = i + 1; row < a.rows; ++row) column[row] *= scale;
      column[i] = (image - head) / image;
      reflect(a, i, a, i + 1);
      at(r, i, i) = image;
      for (int64_t j = i + 1; j < a.columns; ++j) at(r, i, j) = at(a, i, j);
    }
    set_identity(q);
    for (int64_t i = steps - 1; i >= 0; --i) reflect(a, i, q, i);
  }

  /// Divides by a power of two that brings the largest element near one, and gives it.
  HWY_NOINLINE Vector normalize(Bundle a) {
    const Line elements{reinterpret_cast<Vector*>(a.data), 1};
    Vector total = all(0);
    for (int64_t i = 0; i < a.size(); ++i) total += hn::Abs(elements[i]);
    const Vector exponent_bits = all(Limits::infinity());
    const Vector unit = hn::IfThenElse(total == all(0), all(1), hn::And(total, exponent_bits));
    const Vector scale = all(1) / unit;
    require_normal(scale);
    for (int64_t i = 0; i < a.size(); ++i) elements[i] *= scale;
    return unit;
  }

  /// Jacobi's: the smaller rotation that makes [[first, coupling], [coupling, second]] diagonal.
  struct Rotation {
    HWY_INLINE Rotation(Vector first, Vector second, Vector coupling, Mask is_needed) {
      const Vector half_gap = (second - first) * all(0.5);
      const Vector radius = hn::Sqrt(hn::MulAdd(half_gap, half_gap, coupling * coupling));
      tangent = hn::IfThenElseZero(is_needed, coupling / (half_gap + hn::CopySign(radius, half_gap)));
      cosine = all(1) / hn::Sqrt(hn::MulAdd(tangent, tangent, all(1)));
      sine = tangent * cosine;
    }

    HWY_INLINE void turn_rows(const Bundle& a, int64_t first, int64_t second) const {
      for (int64_t i = 0; i < a.columns; ++i) {
        const Vector x = at(a, first, i);
        const Vector y = at(a, second, i);
        at(a, first, i) = hn::NegMulAdd(sine, y, cosine * x);
        at(a, second, i) = hn::MulAdd(sine, x, cosine * y);
      }
    }

    Vector tangent;
    Vector cosine;
    Vector sine;
  };

  /// Calls `rotate(i, j)` on all pairs of indices, again and again, until it has turned no lane of any.
  template <class Rotate>
  HWY_INLINE void sweep_pairs(int64_t size, const Rotate& rotate) {
    Mask moved = hn::Not(failed_);
    for (int sweep = 0; any(hn::AndNot(failed_, moved)) && sweep < max_sweeps; ++sweep) {
      moved = no_lanes();
      for (int64_t i = 0; i < size; ++i) {
        for (int64_t j = i + 1; j < size; ++j) moved = hn::Or(moved, rotate(i, j));
      }
    }
    require(hn::Not(moved));
  }

  /// Sorts `values`, along with the columns of the other two, which may have no data.
  static HWY_NOINLINE void sort(Bundle values, bool rising, Bundle left, Bundle right) {
    for (int64_t end = 1; end < values.columns; ++end) {
      for (int64_t i = end; i > 0; --i) {
        const Mask is_wrong = at(values, 0, rising ? i : i - 1) < at(values, 0, rising ? i - 1 : i);
        for (const Bundle& each : {values, left, right}) swap_rows(each.transposed(), i - 1, i, is_wrong);
      }
    }
  }

  void decompose_symmetric(Bundle a, Bundle values, Bundle vectors) {
    for (int64_t row = 0; row < a.rows; ++row) {
      for (int64_t column = 0; column < row; ++column) at(a, column, row) = at(a, row, column);
    }
    const Vector unit = normalize(a);
    const Vector precision = all(Limits::epsilon() / 4);
    set_identity(vectors);
    sweep_pairs(a.rows, [&](int64_t i, int64_t j) RUNNEL_VECTOR_LAMBDA {
      const Vector first = at(a, i, i);
      const Vector second = at(a, j, j);
      const Vector coupling = at(a, i, j);
      const Mask is_needed = hn::Abs(coupling) > precision * (hn::Abs(first) + hn::Abs(second) + precision);
      if (!any(is_needed)) return is_needed;
      const Rotation rotation(first, second, coupling, is_needed);
      rotation.turn_rows(a, i, j);
      rotation.turn_rows(vectors.transposed(), i, j);
      at(a, i, i) = hn::NegMulAdd(rotation.tangent, coupling, first);
      at(a, j, j) = hn::MulAdd(rotation.tangent, coupling, second);
      at(a, i, j) = at(a, j, i) = hn::IfThenZeroElse(is_needed, coupling);
      for (int64_t k = 0; k < a.rows; ++k) {
        at(a, k, i) = at(a, i, k);
        at(a, k, j) = at(a, j, k);
      }
      return is_needed;
    });
    for (int64_t i = 0; i < a.rows; ++i) at(values, 0, i) = at(a, i, i) * unit;
    sort(values, true, vectors, {});
  }

  /// Turns pairs of columns until all are orthogonal. Their lengths are then the values.
  HWY_NOINLINE void decompose_tall(Bundle a, Bundle values, Bundle u, Bundle v) {
    const Vector unit = normalize(a);
    // The product of two squares of this size is still accurate.
    const Vector least_square = all(std::sqrt(Limits::min() / Limits::epsilon()));
    const Vector precision = all(Limits::epsilon() * std::sqrt(static_cast<T>(a.rows)));
    const auto product = [&](int64_t i, int64_t j)
                             RUNNEL_VECTOR_LAMBDA { return dot(column_of(a, i), column_of(a, j), a.rows); };
    set_identity(v);
    sweep_pairs(a.columns, [&](int64_t i, int64_t j) RUNNEL_VECTOR_LAMBDA {
      const Vector first = product(i, i);
      const Vector second = product(j, j);
      const Vector coupling = product(i, j);
      const Mask is_needed =
          hn::And(hn::Abs(coupling) > precision * hn::Sqrt(first * second), hn::Min(first, second) > least_square);
      if (!any(is_needed)) return is_needed;
      const Rotation rotation(first, second, coupling, is_needed);
      rotation.turn_rows(a.transposed(), i, j);
      rotation.turn_rows(v.transposed(), i, j);
      return is_needed;
    });
    for (int64_t i = 0; i < a.columns; ++i) {
      const Vector square = product(i, i);
      const Vector length = hn::Sqrt(square);
      at(values, 0, i) = length * unit;
      // A column that has all but vanished has no direction.
      const Vector scale = hn::IfThenElseZero(square > least_square, all(1) / length);
      for (int64_t row = 0; row < u.rows; ++row) at(u, row, i) = at(a, row, i) * scale;
    }
    for (int64_t i = 0; i < u.columns; ++i) complete_column(u, i);
    sort(values, false, u, v);
  }

  /// Where a column is zero, makes it the axis that the others cover least, less its parts along them. Each of those
  /// is zero or of length one, and they are orthogonal.
  static HWY_INLINE void complete_column(const Bundle& u, int64_t index) {
    const Line column = column_of(u, index);
    const Mask is_missing = dot(column, column, u.rows) == all(0);
    if (!any(is_missing)) return;
    Vector axis = all(0);
    Vector least_cover = all(Limits::max());
    for (int64_t row = 0; row < u.rows; ++row) {
      const Vector cover = dot(row_of(u, row), row_of(u, row), u.columns);
      axis = hn::IfThenElse(cover < least_cover, all(static_cast<T>(row)), axis);
      least_cover = hn::Min(cover, least_cover);
    }
    for (int64_t row = 0; row < u.rows; ++row) {
      column[row] = hn::IfThenElse(hn::And(is_missing, axis == all(static_cast<T>(row))), all(1), column[row]);
    }
    for (int64_t other = 0; other < u.columns; ++other) {
      if (other == index) continue;
      const Vector overlap = hn::IfThenElseZero(is_missing, dot(column_of(u, other), column, u.rows));
      for (int64_t row = 0; row < u.rows; ++row) column[row] = hn::NegMulAdd(overlap, at(u, row, other), column[row]);
    }
    const Vector scale = hn::IfThenElse(is_missing, all(1) / hn::Sqrt(dot(column, column, u.rows)), all(1));
    for (int64_t row = 0; row < u.rows; ++row) column[row] *= scale;
  }

  int64_t used_lanes_;
  Mask failed_;
};

template <class T>
constexpr dense::BundleKernels<T> bundle_table{BundleLoops<T>::lanes, BundleLoops<T>::multiply, BundleLoops<T>::solve};
constexpr std::tuple bundle_tables{&bundle_table<float>, &bundle_table<double>};
#else
constexpr std::tuple<const dense::BundleKernels<float>*, const dense::BundleKernels<double>*> bundle_tables;
#endif

}  // namespace

const auto* all_bundle_kernels() { return &bundle_tables; }

}  // namespace runnel::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel {

HWY_EXPORT(all_bundle_kernels);

template <class T>
const dense::BundleKernels<T>* dense::bundle_kernels() {
  return std::get<const BundleKernels<T>*>(*HWY_DYNAMIC_DISPATCH(all_bundle_kernels)());
}

template const dense::BundleKernels<float>* dense::bundle_kernels();
template const dense::BundleKernels<double>* dense::bundle_kernels();

}  // namespace runnel
#endif
