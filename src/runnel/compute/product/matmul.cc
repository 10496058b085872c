// Products of every type, most of them by way of float or double.

#include "runnel/compute/product/matmul.h"

#include <algorithm>
#include <complex>

#include "runnel/base/memory.h"
#include "runnel/compute/product/adapters.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {
namespace {

/// The elements of one side of a batch whose matrices have `matrix_size` each.
int64_t operand_size(const Shape& batch, const Dims& strides, int64_t matrix_size) {
  return batch_offset(batch, strides, batch.size() - 1) + matrix_size;
}

int64_t left_size(const MatMul& p) { return operand_size(p.batch, p.a_batch_strides, p.m * p.k); }
int64_t right_size(const MatMul& p) { return operand_size(p.batch, p.b_batch_strides, p.k * p.n); }

/// Signed and unsigned sums wrap to the same bits, so `T` is unsigned.
template <class T>
Step prepare_integer_matmul(const MatMul& p) {
  return {.run = [p](const StepArgs& args) {
    args.pool.for_ranges(p.batch.size() * p.m, p.n * p.k, [&](int64_t begin, int64_t end) {
      const int64_t n = p.n;
      const int64_t column_stride = p.transpose_b ? p.k : 1;
      for (int64_t index = begin; index < end; ++index) {
        const T* a = static_cast<const T*>(args.inputs[0]) + batch_offset(p.batch, p.a_batch_strides, index / p.m);
        const T* b = static_cast<const T*>(args.inputs[1]) + batch_offset(p.batch, p.b_batch_strides, index / p.m);
        T* sums = static_cast<T*>(args.outputs[0]) + index * n;
        std::fill_n(sums, n, T{0});
        for (int64_t i = 0, row = index % p.m; i < p.k; ++i) {
          const uint64_t factor = a[p.transpose_a ? i * p.m + row : row * p.k + i];
          const T* right = b + (p.transpose_b ? i : i * n);
          for (int64_t j = 0; j < n; ++j) sums[j] = static_cast<T>(sums[j] + factor * right[j * column_stride]);
        }
      }
    });
  }};
}

/// Calls `body(value, row, column)` for each element of a stack of [rows, columns] matrices, which may be stored
/// transposed. `row` counts through the whole stack.
template <class T, class Body>
void for_each_element(const void* data, int64_t size, int64_t rows, int64_t columns, bool transposed, ThreadPool& pool,
                      const Body& body) {
  if (size == 0) return;
  pool.for_ranges(size / columns, 4 * columns, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const T* first =
          static_cast<const T*>(data) + (transposed ? (row - row % rows) * columns + row % rows : row * columns);
      for (int64_t column = 0; column < columns; ++column)
        body(first[transposed ? column * rows : column], row, column);
    }
  });
}

/// Complex rows are real rows of twice the length. On the right, each b becomes the real rows of b and of i * b.
template <class T>
Step prepare_complex_matmul(const MatMul& p, const StepOptions& options) {
  using Complex = std::complex<T>;
  MatMul real{.dtype = dtype_of<T>, .m = p.m, .n = 2 * p.n, .k = 2 * p.k, .batch = p.batch};
  for (const int64_t stride : p.a_batch_strides) real.a_batch_strides.push_back(2 * stride);
  for (const int64_t stride : p.b_batch_strides) real.b_batch_strides.push_back(4 * stride);
  Step step = prepare_real_matmul<T>(real, {.threads = options.threads});

  const size_t right_offset = round_up(step.scratch_bytes, cache_line_bytes);
  const size_t left_offset = right_offset + 2 * right_size(p) * sizeof(Complex);
  step.scratch_bytes = left_offset + (p.transpose_a ? left_size(p) * sizeof(Complex) : 0);
  step.run = [p, right_offset, left_offset, run_real = std::move(step.run)](const StepArgs& args) {
    auto* left = reinterpret_cast<Complex*>(args.scratch + left_offset);
    auto* right = reinterpret_cast<Complex*>(args.scratch + right_offset);
    if (p.transpose_a) {
      for_each_element<Complex>(args.inputs[0], left_size(p), p.m, p.k, true, args.pool,
                                [&](Complex a, int64_t row, int64_t column) { left[row * p.k + column] = a; });
    }
    for_each_element<Complex>(args.inputs[1], right_size(p), p.k, p.n, p.transpose_b, args.pool,
                              [&](Complex b, int64_t row, int64_t column) {
                                right[2 * row * p.n + column] = b;
                                right[(2 * row + 1) * p.n + column] = {-b.imag(), b.real()};
                              });
    const void* const inputs[] = {p.transpose_a ? left : args.inputs[0], right};
    run_real({.inputs = inputs, .outputs = args.outputs, .scratch = args.scratch, .pool = args.pool});
  };
  return step;
}

}  // namespace

MatMul::Spacing spacing_of(const MatMul& product) {
  if (product.spacing) return *product.spacing;
  MatMul::Spacing dense{.a_row_stride = product.transpose_a ? product.m : product.k,
                        .b_row_stride = product.transpose_b ? product.k : product.n,
                        .output_row_stride = product.n,
                        .output_batch_strides = dense_strides(product.batch)};
  for (int64_t& stride : dense.output_batch_strides) stride *= product.m * product.n;
  return dense;
}

MatMul with_batch_as_rows(MatMul product) {
  const Dims dense = dense_strides(product.batch);
  for (int axis = 0; axis < product.batch.rank(); ++axis) {
    if (product.batch[axis] == 1) continue;
    if (product.transpose_a || product.b_batch_strides[axis] != 0) return product;
    if (product.a_batch_strides[axis] != dense[axis] * product.m * product.k) return product;
  }
  product.m *= product.batch.size();
  product.batch = Shape();
  product.a_batch_strides.clear();
  product.b_batch_strides.clear();
  return product;
}

Step prepare(const MatMul& product, const StepOptions& options) {
  const DType dtype = product.dtype;
  if (!Numbers::dtypes.contains(dtype)) throw_unsupported(dtype, Numbers::dtypes);
  check_epilogue(product.epilogue, dtype);
  if (product.batch.size() == 0 || product.m == 0 || product.n == 0) return idle_step();

  if (dtype == DType::float32) return prepare_real_matmul<float>(product, options);
  if (dtype == DType::float64) return prepare_real_matmul<double>(product, options);
  if (dtype == DType::complex64) return prepare_complex_matmul<float>(product, options);
  if (dtype == DType::complex128) return prepare_complex_matmul<double>(product, options);
  if (floats.contains(dtype)) {
    return through_type(dtype, DType::float32, prepare_real_matmul<float>(product, {.threads = options.threads}),
                        {left_size(product), right_size(product)}, product.batch.size() * product.m * product.n,
                        options);
  }
  switch (size_of(dtype)) {
    case 1:
      return prepare_integer_matmul<uint8_t>(product);
    case 2:
      return prepare_integer_matmul<uint16_t>(product);
    case 4:
      return prepare_integer_matmul<uint32_t>(product);
    default:
      return prepare_integer_matmul<uint64_t>(product);
  }
}

}  // namespace runnel
