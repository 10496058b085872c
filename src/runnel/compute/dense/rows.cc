#include "runnel/compute/dense/rows.h"

#include <tuple>

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runnel/compute/dense/rows.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include "runnel/compute/product/store-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace runnel::HWY_NAMESPACE {
namespace {

#if HWY_TARGET != HWY_SCALAR

using dense::Matrix;
using dense::Weights;

/// Complex numbers stay interleaved, so a row of them is a real row of twice the length.
template <class T>
struct RowLoops {
  using Real = dense::RealOf<T>;
  using Tag = hn::ScalableTag<Real>;
  using Vector = hn::Vec<Tag>;
  static constexpr int64_t lanes = lanes_of<Tag>;
  static constexpr int64_t parts = dense::is_complex<T> ? 2 : 1;
  /// This many chains of multiply-adds hide each other's latency.
  static constexpr int chains = 4;

  static HWY_INLINE Real* reals(T* values) { return reinterpret_cast<Real*>(values); }
  static HWY_INLINE const Real* reals(const T* values) { return reinterpret_cast<const Real*>(values); }

  static HWY_INLINE Vector times_i(Vector x) {
    const Vector swapped = hn::Reverse2(Tag(), x);
    return hn::OddEven(swapped, hn::Neg(swapped));
  }

  static HWY_INLINE Vector times(T factor, Vector x) {
    const Vector direct = hn::Set(Tag(), std::real(factor)) * x;
    if constexpr (parts == 2) return hn::MulAdd(hn::Set(Tag(), factor.imag()), times_i(x), direct);
    return direct;
  }

  static HWY_INLINE Vector minus_product(Vector from, T factor, Vector x) {
    if constexpr (parts == 2) from = hn::NegMulAdd(hn::Set(Tag(), factor.imag()), times_i(x), from);
    return hn::NegMulAdd(hn::Set(Tag(), std::real(factor)), x, from);
  }

  /// Calls `body(first real, number of vectors, access)` on strips that cover a row.
  template <class Body>
  static HWY_INLINE void for_each_strip(int64_t columns, const Body& body) {
    int64_t at = 0;
    for (; at + chains * lanes <= parts * columns; at += chains * lanes) {
      body(at, std::integral_constant<int, chains>(), AllLanes());
    }
    for_each_vector(Tag(), parts * columns - at, [&](int64_t rest, auto access) RUNNEL_VECTOR_LAMBDA {
      body(at + rest, std::integral_constant<int, 1>(), access);
    });
  }

  static void copy_scaled(const Matrix<const T>& from, T factor, const Matrix<T>& to) {
    for (int64_t row = 0; row < to.rows; ++row) {
      const Real* source = reals(from[row]);
      Real* target = reals(to[row]);
      for_each_vector(Tag(), parts * to.columns, [&](int64_t at, auto access) RUNNEL_VECTOR_LAMBDA {
        access.store(times(factor, access.load(Tag(), source + at)), Tag(), target + at);
      });
    }
  }

  static void subtract_rows(T* target, const Matrix<const T>& rows, const Weights<T>& weights, T scale) {
    for_each_strip(rows.columns, [&](int64_t at, auto count, auto access) RUNNEL_VECTOR_LAMBDA {
      constexpr int vectors = decltype(count)::value;
      Vector rest[vectors];
      RUNNEL_UNROLL
      for (int i = 0; i < vectors; ++i) rest[i] = access.load(Tag(), reals(target) + at + i * lanes);
      for (int64_t row = 0; row < rows.rows; ++row) {
        const T weight = weights[row];
        RUNNEL_UNROLL
        for (int i = 0; i < vectors; ++i) {
          rest[i] = minus_product(rest[i], weight, access.load(Tag(), reals(rows[row]) + at + i * lanes));
        }
      }
      RUNNEL_UNROLL
      for (int i = 0; i < vectors; ++i) access.store(times(scale, rest[i]), Tag(), reals(target) + at + i * lanes);
    });
  }

  static void subtract_outer(const Matrix<T>& matrix, const Weights<T>& given, const T* row) {
    const Matrix<T> rows = matrix;  // Vector stores may alias anything that is behind a reference.
    const Weights<T> weights = given;
    const int64_t width = parts * rows.columns;
    // A vector that spans two cache lines takes twice as long, so a long row's first one stops at the next line.
    constexpr int64_t long_row = 32 * lanes;
    const auto past_line = static_cast<int64_t>(reinterpret_cast<uintptr_t>(rows.data) % sizeof(Vector) / sizeof(T));
    const int64_t head = width >= long_row && past_line > 0 ? lanes - parts * past_line : 0;
    for (int64_t i = 0; i < rows.rows; ++i) {
      const T weight = weights[i];
      Real* target = reals(rows[i]);
      const auto subtract = [&](int64_t at, auto access) RUNNEL_VECTOR_LAMBDA {
        const Vector x = access.load(Tag(), reals(row) + at);
        access.store(minus_product(access.load(Tag(), target + at), weight, x), Tag(), target + at);
      };
      if (head > 0) subtract(0, FirstLanes{head});
      for_each_vector(Tag(), width - head,
                      [&](int64_t at, auto access) RUNNEL_VECTOR_LAMBDA { subtract(head + at, access); });
    }
  }

  template <int Rows>
  static HWY_INLINE void dot_some_rows(const Matrix<const T>& rows, int64_t first, const T* vector, T* sums) {
    Vector totals[Rows * parts];
    RUNNEL_UNROLL
    for (Vector& total : totals) total = hn::Zero(Tag());
    for_each_vector(Tag(), parts * rows.columns, [&](int64_t at, auto access) RUNNEL_VECTOR_LAMBDA {
      const Vector x = access.load(Tag(), reals(vector) + at);
      RUNNEL_UNROLL
      for (int i = 0; i < Rows * parts; ++i) {
        const Vector values = access.load(Tag(), reals(rows[first + i / parts]) + at);
        totals[i] = hn::MulAdd(values, i % parts == 0 ? x : times_i(x), totals[i]);
      }
    });
    RUNNEL_UNROLL
    for (int i = 0; i < Rows * parts; ++i) reals(sums + first)[i] = hn::GetLane(hn::SumOfLanes(Tag(), totals[i]));
  }

  static void dot_rows(const Matrix<const T>& rows, const T* vector, T* sums) {
    int64_t row = 0;
    for (; row + chains <= rows.rows; row += chains) dot_some_rows<chains>(rows, row, vector, sums);
    for (; row < rows.rows; ++row) dot_some_rows<1>(rows, row, vector, sums);
  }

  static void reflect_three_rows(const Matrix<T>& rows, T weight, T second, T third) {
    Real* const top = reals(rows[0]);
    Real* const middle = reals(rows[1]);
    Real* const bottom = reals(rows[2]);
    for_each_vector(Tag(), parts * rows.columns, [&](int64_t at, auto access) RUNNEL_VECTOR_LAMBDA {
      const Vector x = access.load(Tag(), top + at);
      const Vector y = access.load(Tag(), middle + at);
      const Vector z = access.load(Tag(), bottom + at);
      const Vector amount = times(weight, minus_product(minus_product(x, -second, y), -third, z));
      access.store(x - amount, Tag(), top + at);
      access.store(minus_product(y, dense::conjugated(second), amount), Tag(), middle + at);
      access.store(minus_product(z, dense::conjugated(third), amount), Tag(), bottom + at);
    });
  }

  static void rotate_rows(const Matrix<T>& matrix, const dense::Rotation<Real>* rotations) {
    const Matrix<T> rows = matrix;
    for_each_strip(rows.columns, [&](int64_t at, auto count, auto access) RUNNEL_VECTOR_LAMBDA {
      constexpr int vectors = decltype(count)::value;
      Vector x[vectors];
      RUNNEL_UNROLL
      for (int i = 0; i < vectors; ++i) x[i] = access.load(Tag(), reals(rows[0]) + at + i * lanes);
      for (int64_t row = 0; row + 1 < rows.rows; ++row) {
        const Vector cosine = hn::Set(Tag(), rotations[row].cosine);
        const Vector sine = hn::Set(Tag(), rotations[row].sine);
        RUNNEL_UNROLL
        for (int i = 0; i < vectors; ++i) {
          const Vector y = access.load(Tag(), reals(rows[row + 1]) + at + i * lanes);
          access.store(hn::MulAdd(cosine, x[i], sine * y), Tag(), reals(rows[row]) + at + i * lanes);
          x[i] = hn::NegMulAdd(sine, x[i], cosine * y);
        }
      }
      RUNNEL_UNROLL
      for (int i = 0; i < vectors; ++i) access.store(x[i], Tag(), reals(rows[rows.rows - 1]) + at + i * lanes);
    });
  }

  static void update_hermitian(const Matrix<T>& matrix, const dense::HermitianStep<T>& given) {
    const Matrix<T> rows = matrix;
    const dense::HermitianStep<T> step = given;
    for_each_strip(rows.columns, [&](int64_t at, auto count, auto access) RUNNEL_VECTOR_LAMBDA {
      constexpr int vectors = decltype(count)::value;
      Vector u[vectors];
      Vector v[vectors];
      Vector sums[vectors];
      RUNNEL_UNROLL
      for (int i = 0; i < vectors; ++i) {
        u[i] = access.load(Tag(), reals(step.u) + at + i * lanes);
        v[i] = access.load(Tag(), reals(step.v) + at + i * lanes);
        sums[i] = hn::Zero(Tag());
      }
      for (int64_t row = 0; row < rows.rows; ++row) {
        const T u_weight = dense::conjugated(step.u[step.first_row + row]);
        const T v_weight = dense::conjugated(step.v[step.first_row + row]);
        const T next_weight = -step.next[step.first_row + row];
        RUNNEL_UNROLL
        for (int i = 0; i < vectors; ++i) {
          Real* const place = reals(rows[row]) + at + i * lanes;
          const Vector x = minus_product(minus_product(access.load(Tag(), place), u_weight, v[i]), v_weight, u[i]);
          access.store(x, Tag(), place);
          sums[i] = minus_product(sums[i], next_weight, x);
        }
      }
      RUNNEL_UNROLL
      for (int i = 0; i < vectors; ++i) {
        Real* const total = reals(step.sums) + at + i * lanes;
        access.store(access.load(Tag(), total) + sums[i], Tag(), total);
      }
    });
  }

  static Real largest_part(const Matrix<const T>& rows) {
    Vector largest = hn::Zero(Tag());
    Vector zeros = largest;  // Or NaN, once an element is not finite.
    for (int64_t row = 0; row < rows.rows; ++row) {
      for_each_vector(Tag(), parts * rows.columns, [&](int64_t at, auto access) RUNNEL_VECTOR_LAMBDA {
        const Vector x = access.load(Tag(), reals(rows[row]) + at);
        largest = hn::Max(largest, hn::Abs(x));
        zeros = hn::MulAdd(x, hn::Zero(Tag()), zeros);
      });
    }
    return hn::GetLane(hn::MaxOfLanes(Tag(), largest) + hn::SumOfLanes(Tag(), zeros));
  }

  static int64_t index_of_largest(const Real* values, int64_t count) {
    Vector largest = hn::Set(Tag(), std::abs(values[0]));
    for_each_vector(Tag(), count, [&](int64_t at, auto access) RUNNEL_VECTOR_LAMBDA {
      const Vector size = hn::Abs(access.load(Tag(), values + at));
      largest = hn::IfThenElse(size > largest, size, largest);
    });
    largest = hn::MaxOfLanes(Tag(), largest);
    for (int64_t at = 0; at < count; at += lanes) {
      const Vector size = hn::Abs(FirstLanes{std::min(lanes, count - at)}.load(Tag(), values + at));
      if (const int64_t lane = hn::FindFirstTrue(Tag(), size == largest); lane >= 0) return at + lane;
    }
    return 0;
  }

  static void divide(Real* values, int64_t count, Real divisor) {
    for_each_vector(Tag(), count, [&](int64_t at, auto access) RUNNEL_VECTOR_LAMBDA {
      access.store(access.load(Tag(), values + at) / hn::Set(Tag(), divisor), Tag(), values + at);
    });
  }

  static constexpr dense::RowKernels<T> table{copy_scaled,
                                              subtract_rows,
                                              subtract_outer,
                                              dot_rows,
                                              reflect_three_rows,
                                              rotate_rows,
                                              update_hermitian,
                                              largest_part,
                                              RowLoops<Real>::index_of_largest,
                                              RowLoops<Real>::divide};
};

template <class T>
constexpr const dense::RowKernels<T>* row_table = &RowLoops<T>::table;
#else
template <class T>
constexpr const dense::RowKernels<T>* row_table = nullptr;
#endif

constexpr std::tuple row_tables{row_table<float>, row_table<double>, row_table<std::complex<float>>,
                                row_table<std::complex<double>>};

}  // namespace

const auto* all_row_kernels() { return &row_tables; }

}  // namespace runnel::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel {

HWY_EXPORT(all_row_kernels);

template <class T>
const dense::RowKernels<T>* dense::row_kernels() {
  return std::get<const RowKernels<T>*>(*HWY_DYNAMIC_DISPATCH(all_row_kernels)());
}

#define RUNNEL_INSTANTIATE(T) template const dense::RowKernels<T>* dense::row_kernels();
RUNNEL_FOR_DENSE_TYPES(RUNNEL_INSTANTIATE)

}  // namespace runnel
#endif
