#include "runnel/compute/dense/matrix.h"

#include "runnel/compute/dense/rows.h"
#include "runnel/compute/product/block.h"

namespace runnel::dense {
namespace {

/// Up to this many multiplications, plain loops are over before a tiled product has been set up.
constexpr int64_t max_plain_product = 128;

template <class T>
MatrixView<T> view_of(const Oriented<T>& side) {
  const int64_t stride = side.stored.stride;
  return {side.stored.data, side.is_adjoint ? 1 : stride, side.is_adjoint ? stride : 1};
}

/// The operands were just written by the caller, which also reads the result next. While they fit in its cache, moving
/// them to another core and back can take longer than the product.
template <class T>
bool repays_sharing(double cycles, int64_t rows, int64_t columns, int64_t depth) {
  constexpr int64_t cached_bytes = 1 << 20;
  constexpr double cycles_per_byte = 1;
  const int64_t bytes = (rows * columns + (rows + columns) * depth) * int64_t{sizeof(T)};
  return bytes > cached_bytes || cycles > cycles_per_byte * static_cast<double>(bytes);
}

template <class T>
void run_tiles(Matrix<T> result, const Oriented<T>& a, const Oriented<T>& b, bool accumulate, ThreadPool& pool) {
  constexpr int64_t max_block_rows = 64 * tile_rows;
  const ProductKernels<T>& kernels = product_kernels<T>();
  const double cycles = product_cycles(result.rows, result.columns, a.columns(), kernels.lanes);
  const int64_t tasks =
      repays_sharing<T>(cycles, result.rows, result.columns, a.columns()) ? task_count(cycles, pool.threads()) : 1;
  const bool by_columns = result.columns >= std::max(result.rows, 2 * kernels.panel_columns);
  const int64_t row_tasks = by_columns ? 1 : std::min<int64_t>(tasks, pool.threads());
  const Partition rows(result.rows, tile_rows, round_up(ceil_div(result.rows, max_block_rows), row_tasks));
  const Partition columns(result.columns, kernels.panel_columns, by_columns ? tasks : 1);
  const auto run_block = [&](int64_t block) {
    const Range some = rows[block / columns.parts()];
    const MatrixView<T> left = view_of(a).at(some.begin, 0);
    multiply_block<T>(
        kernels,
        {.data = left.data, .rows = {.stride = left.row_stride}, .run_length = a.columns(), .step = left.column_stride},
        {.matrix = view_of(b), .uses = result.rows},
        {.data = result[some.begin], .rows = {.stride = result.stride}, .accumulate = accumulate}, some.size(),
        columns[block % columns.parts()]);
  };
  (tasks == 1 ? ThreadPool::serial() : pool).run(rows.parts() * columns.parts(), run_block);
}

/// The tiles can only add, so a difference negates the smaller side.
template <class T>
void real_product(Matrix<T> result, Oriented<T> a, Oriented<T> b, bool subtract, ThreadPool& pool) {
  if (subtract) {
    Matrix<const T>& smaller = (result.rows <= result.columns ? a : b).stored;
    const int64_t stride = padded_stride<T>(smaller.columns);
    const Matrix<T> negated{workspace<T>(Workspace::left, smaller.rows * stride), smaller.rows, smaller.columns,
                            stride};
    copy_scaled(smaller, -1, negated);
    smaller = negated;
  }
  run_tiles(result, a, b, subtract, pool);
}

/// Complex products are written for dense arrays only.
template <class T>
void complex_product(Matrix<T> result, const Oriented<T>& a, const Oriented<T>& b, bool subtract, ThreadPool& pool) {
  const MatMul product{.dtype = dtype_of<T>, .m = result.rows, .n = result.columns, .k = a.columns()};
  const Temporary<T> memory(1, (product.m + product.n) * product.k + product.m * product.n);
  const Matrix<T> left{memory.data, product.m, product.k};
  const Matrix<T> right{left[product.m], product.k, product.n};
  const Matrix<T> sums{right[product.k], product.m, product.n};
  copy(a, left);
  copy(b, right);
  const double cycles = product_cycles(product.m, 2 * product.n, 2 * product.k, product_kernels<RealOf<T>>().lanes);
  // The product copies the right side once more, at twice the size.
  const bool is_shared = repays_sharing<T>(cycles / 2, product.m, product.n, product.k);
  run_primitive(product, {left.data, right.data}, {sums.data}, is_shared ? pool : ThreadPool::serial());
  if (!subtract) return copy(sums, result);
  for (int64_t row = 0; row < result.rows; ++row) subtract_multiple(result[row], T(1), sums[row], result.columns);
}

template <class T>
void product(Matrix<T> result, const Oriented<T>& a, const Oriented<T>& b, bool subtract, ThreadPool& pool) {
  if (result.rows * result.columns * a.columns() <= max_plain_product) {
    for_each_element(result, [&](T& element, int64_t row, int64_t column) {
      T sum = 0;
      for (int64_t i = 0; i < a.columns(); ++i) sum += times(a.at(row, i), b.at(i, column));
      element = subtract ? element - sum : sum;
    });
  } else if (result.columns == 1 && !a.is_adjoint) {
    const Temporary<T> vector(1, b.rows());
    const Temporary<T> sums(1, result.rows);
    copy({b.stored, !b.is_adjoint}, vector);
    dot_rows(a.stored, vector.data, sums.data);
    for (int64_t i = 0; i < result.rows; ++i) *result[i] = subtract ? *result[i] - sums.data[i] : sums.data[i];
  } else if constexpr (is_complex<T>) {
    complex_product(result, a, b, subtract, pool);
  } else {
    real_product(result, a, b, subtract, pool);
  }
}

/// To rows that are shorter than a vector.
template <class T>
void transpose_narrow(ConstMatrix<T> from, Matrix<T> to, const ProductKernels<T>& kernels) {
  constexpr int64_t strip = 32;
  alignas(cache_line_bytes) T padded[strip * cache_line_bytes / sizeof(T)];
  for (int64_t row = 0; row < to.rows; row += strip) {
    const Matrix<T> part = to.some_rows(row, std::min(strip, to.rows - row));
    kernels.pack({from.data + row, 1, from.stride}, part.rows, part.columns, padded, kernels.lanes);
    copy_scaled<T>({padded, part.rows, part.columns, kernels.lanes}, 1, part);
  }
}

}  // namespace

template <class T>
void copy(Factor<T> from, Matrix<T> to) {
  if (!from.is_adjoint) return copy_scaled(from.stored, 1, to);
  transpose(from.stored, to);
  if constexpr (is_complex<T>) for_each_element(to, [](T& x, int64_t, int64_t) { x = std::conj(x); });
}

template <class T>
void transpose(ConstMatrix<T> from, Matrix<T> to) {
  if (to.empty()) return;
  int64_t done = 0;
  if constexpr (!is_complex<T>) {
    if (to.columns > max_plain_width) {
      // Packing stores whole vectors.
      const ProductKernels<T>& kernels = product_kernels<T>();
      done = to.columns & -kernels.lanes;
      kernels.pack({from.data, 1, from.stride}, to.rows, done, to.data, to.stride);
      if (to.columns - done > max_plain_width) return transpose_narrow(from.from(done, 0), to.from(0, done), kernels);
    }
  }
  constexpr int64_t strip = 8;
  for (; done < to.columns; done += strip) {
    for_each_element(to.some_columns(done, std::min(strip, to.columns - done)),
                     [&](T& x, int64_t row, int64_t column) { x = from[done + column][row]; });
  }
}

template <class T>
double row_norm(ConstMatrix<T> matrix) {
  double largest = 0;
  for (int64_t row = 0; row < matrix.rows; ++row) {
    double sum = 0;
    for (int64_t column = 0; column < matrix.columns; ++column) sum += magnitude(matrix[row][column]);
    if (std::isnan(sum)) return sum;
    largest = std::max(largest, sum);
  }
  return largest;
}

template <class T>
void multiply(Matrix<T> result, Factor<T> a, Factor<T> b, ThreadPool& pool) {
  product(result, a, b, false, pool);
}

template <class T>
void subtract_product(Matrix<T> result, Factor<T> a, Factor<T> b, ThreadPool& pool) {
  if (a.columns() > 0) product(result, a, b, true, pool);
}

#define RUNNEL_INSTANTIATE(T)                                           \
  template void copy(Factor<T>, Matrix<T>);                             \
  template void transpose(ConstMatrix<T>, Matrix<T>);                   \
  template double row_norm<T>(ConstMatrix<T>);                          \
  template void multiply(Matrix<T>, Factor<T>, Factor<T>, ThreadPool&); \
  template void subtract_product(Matrix<T>, Factor<T>, Factor<T>, ThreadPool&);
RUNNEL_FOR_DENSE_TYPES(RUNNEL_INSTANTIATE)

}  // namespace runnel::dense
