// Cholesky factors of compressed-row matrices, and the order of rows that keeps them sparse.

#include <algorithm>
#include <cmath>
#include <complex>
#include <vector>

#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/nn/arrays.h"
#include "runnel/ops/sparse/csr.h"
#include "runnel/ops/sparse/minimum_degree.h"

namespace runnel {
namespace {

/// The shape of one order of rows for each of these matrices, which must be square.
Shape orders_shape(const Shape& matrices) {
  if (!matrices.has_rank()) return matrices;
  if (!matrices.compatible_with(transposed_shape(matrices))) {
    throw InvalidArgument("the matrices must be square, not of shape {}", matrices);
  }
  return merge(matrices, transposed_shape(matrices)).slice(0, matrices.rank() - 1);
}

void ordering_kernel(KernelContext& c) {
  const CsrPattern& pattern = c.object<Csr>(0).pattern();
  const std::span<int32_t> orders = c.allocate_output(0, orders_shape(pattern.shape)).values<int32_t>();
  const int64_t size = pattern.height();
  c.pool().run(pattern.batch(), [&](int64_t matrix) {
    order_by_minimum_degree(pattern.splits_of(matrix), pattern.columns, orders.subspan(matrix * size, size));
  });
}

/// The place that each row takes under `order`.
Places places_in(std::span<const int32_t> order) {
  Places places(order.size(), absent);
  for (int64_t place = 0; place < std::ssize(order); ++place) {
    const int32_t row = order[place];
    if (row < 0 || row >= std::ssize(order) || places[row] != absent) {
      throw InvalidArgument("a permutation must have each of {} rows once, but has {} at {}", order.size(), row, place);
    }
    places[row] = place;
  }
  return places;
}

template <class T>
T conjugate_of(T x) {
  if constexpr (std::is_floating_point_v<T>) {
    return x;
  } else {
    return std::conj(x);
  }
}

/// A Cholesky factor, found one row at a time: each solves a triangular system with the rows above it.
template <class T>
class Factorization {
 public:
  struct Entry {
    int32_t index;
    T value;
  };
  using Line = std::vector<Entry>;

  explicit Factorization(int64_t size) : below_(size), diagonal_(size), sums_(size), marks_(size, absent) {}

  /// Takes the next row of the lower triangle, in any order.
  void add_row(const Line& given) {
    const auto row = static_cast<int32_t>(lengths.size());
    const size_t start = columns.size();
    for (const Entry& entry : given) sums_[entry.index] += entry.value;
    add_pattern(given, row);
    double rest = std::real(std::exchange(sums_[row], T{}));
    for (const int32_t column : std::span(columns).subspan(start)) {
      const T value = std::exchange(sums_[column], T{}) / diagonal_[column];
      for (const Entry& entry : below_[column]) sums_[entry.index] -= value * entry.value;
      below_[column].push_back({row, conjugate_of(value)});
      values.push_back(value);
      rest -= std::norm(value);
    }
    if (rest <= 0) throw InvalidArgument("the matrix is not positive definite: pivot {} is {}", row, rest);
    diagonal_[row] = std::sqrt(rest);
    columns.push_back(row);
    values.push_back(diagonal_[row]);
    lengths.push_back(std::ssize(columns) - static_cast<int64_t>(start));
  }

  Places lengths;
  std::vector<int32_t> columns;
  std::vector<T> values;

 private:
  /// A row fills in along the paths from its entries up the elimination tree, in which a column's parent is the first
  /// row below its diagonal that has an entry.
  void add_pattern(const Line& given, int32_t row) {
    const int64_t start = std::ssize(columns);
    marks_[row] = row;
    for (const Entry& entry : given) {
      for (int32_t column = entry.index; std::exchange(marks_[column], row) != row;) {
        columns.push_back(column);
        column = below_[column].empty() ? row : below_[column].front().index;
      }
    }
    std::sort(columns.begin() + start, columns.end());
  }

  std::vector<Line> below_;  // The conjugates of each column's entries below the diagonal.
  std::vector<double> diagonal_;
  std::vector<T> sums_;  // Zeros between rows.
  Places marks_;         // The last row that reached each column.
};

/// The rows of the lower triangle of one matrix, once its rows and columns are moved to `places`.
template <class T, class Line = typename Factorization<T>::Line>
std::vector<Line> permuted_triangle(const Csr& matrices, int64_t matrix, const Places& places) {
  const std::span<const int64_t> splits = matrices.pattern().splits_of(matrix);
  const std::span<const T> values = matrices.values().values<T>();
  std::vector<Line> rows(places.size());
  for (int64_t row = 0; row < std::ssize(places); ++row) {
    for (int64_t entry = splits[row]; entry < splits[row + 1]; ++entry) {
      const int32_t column = matrices.pattern().columns[entry];
      if (column > row) break;
      const auto [low, high] = std::minmax(places[row], places[column]);
      rows[high].push_back(
          {static_cast<int32_t>(low), high == places[row] ? values[entry] : conjugate_of(values[entry])});
    }
  }
  return rows;
}

template <class T>
Csr factors_of(const Csr& matrices, std::span<const int32_t> orders, ThreadPool& pool) {
  CsrPattern pattern(matrices.shape().dims());
  const int64_t size = pattern.height();
  std::vector<Factorization<T>> factors(pattern.batch(), Factorization<T>(size));
  pool.run(pattern.batch(), [&](int64_t matrix) {
    for (const auto& row : permuted_triangle<T>(matrices, matrix, places_in(orders.subspan(matrix * size, size)))) {
      factors[matrix].add_row(row);
    }
  });
  pattern.splits.resize(1);
  Tensors values{Tensor(dtype_of<T>, {0})};
  for (const Factorization<T>& factor : factors) {
    for (const int64_t length : factor.lengths) pattern.splits.push_back(pattern.splits.back() + length);
    pattern.columns.insert(pattern.columns.end(), factor.columns.begin(), factor.columns.end());
    values.push_back(Tensor::wrap(std::span(factor.values), {std::ssize(factor.values)}));
  }
  const Tensor all_values = joined(values, {pattern.splits.back()});
  return {std::move(pattern), all_values};
}

Shape factors_shape(const Shape& matrices, const Shape& orders) {
  if (!orders.compatible_with(orders_shape(matrices)) || orders.is_scalar()) {
    throw InvalidArgument("a permutation of shape {} does not suit matrices of shape {}", orders, matrices);
  }
  return merge(matrices, concatenate(orders, {orders[-1]}));
}

void cholesky_rule(ShapeContext& c) {
  set_csr_output(c, c.attr<DType>("type"), factors_shape(csr_shape(c, 0), c.shape(1)));
}

Csr with_type(const Csr& matrices, DType dtype, ThreadPool& pool) {
  return matrices.with_values(converted(matrices.values(), dtype, matrices.values().shape(), pool));
}

// The time goes in following indices, so double precision costs little more than single.
Kernel cholesky_kernel(const Attrs& attrs) {
  return [dtype = attrs.get<DType>("type")](KernelContext& c) {
    const Csr& matrices = Csr::of(c, 0, dtype);
    factors_shape(matrices.shape(), c.input(1).shape());
    const bool is_complex = complexes.contains(dtype);
    const Csr wide = with_type(matrices, is_complex ? DType::complex128 : DType::float64, c.pool());
    const auto factorize = is_complex ? factors_of<std::complex<double>> : factors_of<double>;
    c.set_output(0, with_type(factorize(wide, c.input(1).values<int32_t>(), c.pool()), dtype, c.pool()).handle());
  };
}

}  // namespace

OpTable sparse_cholesky_ops() {
  return {{.name = "SparseMatrixOrderingAMD",
           .shape = [](ShapeContext& c) { c.set_output(0, orders_shape(csr_shape(c, 0))); },
           .kernel = plain_kernel(ordering_kernel),
           .gradient = no_gradient},
          {.name = "SparseMatrixSparseCholesky", .shape = cholesky_rule, .kernel = cholesky_kernel}};
}

}  // namespace runnel
