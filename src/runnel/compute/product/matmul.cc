// Products of every type, most of them by way of float or double.

#include "runnel/compute/product/matmul.h"

#include <algorithm>
#include <complex>

#include "runnel/base/memory.h"
#include "runnel/compute/dense/rows.h"
#include "runnel/compute/product/adapters.h"
#include "runnel/compute/product/tiny_matmul.h"
#include "runnel/compute/product/words.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {
namespace {

/// The elements of one side of a batch whose matrices have `matrix_size` each.
int64_t operand_size(const Shape& batch, const Dims& strides, int64_t matrix_size) {
  return batch_offset(batch, strides, batch.size() - 1) + matrix_size;
}

/// A matrix times a vector as its transpose, a row times a matrix, whose operands and result lie alike.
Step prepare_as_row(const MatMul& p, FunctionRef<Step(const MatMul&)> prepare_row) {
  Step step = prepare_row({p.dtype, 1, p.m, p.k, false, !p.transpose_a, p.batch, p.b_batch_strides, p.a_batch_strides});
  step.run = [run_row = std::move(step.run)](const StepArgs& args) {
    const void* const inputs[] = {args.inputs[1], args.inputs[0]};
    run_row({.inputs = inputs, .outputs = args.outputs, .scratch = args.scratch, .pool = args.pool});
  };
  return step;
}

template <class T>
Step prepare_real(const MatMul& p, const StepOptions& options) {
  if (std::optional<Step> step = prepare_tiny_matmul<T>(p)) return *std::move(step);
  // A transposed matrix times a vector would use one lane of each tile.
  if (p.n == 1 && p.m > 1 && p.transpose_a && !p.spacing && !is_used(p.epilogue)) {
    return prepare_as_row(p,
                          [&](const MatMul& row) { return prepare_real_matmul<T>(row, {.threads = options.threads}); });
  }
  return prepare_real_matmul<T>(p, options);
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
      const int64_t step = transposed ? rows : 1;
      for (int64_t column = 0; column < columns; ++column) body(first[column * step], row, column);
    }
  });
}

/// A few rows would spend most of their time on making the right side real.
template <class T>
Step prepare_complex_rows(const MatMul& p) {
  using Complex = std::complex<T>;
  return {.run = [p](const StepArgs& args) {
    const int64_t strip = p.transpose_b ? 32 : 128;  // Dot products need no width, and short strips share out evenly.
    const int64_t strips = ceil_div(p.n, strip);
    args.pool.for_ranges(p.batch.size() * strips, p.m * p.k * std::min(strip, p.n), [&](int64_t begin, int64_t end) {
      const dense::Temporary<Complex> factors(1, p.k);
      for (int64_t task = begin * p.m; task < end * p.m; ++task) {
        const int64_t row = task % p.m;
        const int64_t index = task / p.m / strips;
        const int64_t first = task / p.m % strips * strip;
        const int64_t count = std::min(strip, p.n - first);
        const auto* a = static_cast<const Complex*>(args.inputs[0]) + batch_offset(p.batch, p.a_batch_strides, index);
        const auto* b = static_cast<const Complex*>(args.inputs[1]) + batch_offset(p.batch, p.b_batch_strides, index);
        Complex* sums = static_cast<Complex*>(args.outputs[0]) + (index * p.m + row) * p.n + first;
        const dense::Weights<Complex> left{p.transpose_a ? a + row : a + row * p.k, p.transpose_a ? p.m : 1,
                                           p.transpose_b};
        if (p.transpose_b) {
          for (int64_t i = 0; i < p.k; ++i) factors.data[i] = left[i];
          dense::dot_rows<Complex>({b + first * p.k, count, p.k}, factors.data, sums);
        } else {
          std::fill_n(sums, count, 0);
          dense::subtract_rows<Complex>(sums, {b + first, p.k, count, p.n}, left, -1);
        }
      }
    });
  }};
}

/// Complex rows are real rows of twice the length. On the right, each b becomes the real rows of b and of i * b.
template <class T>
Step prepare_complex_matmul(const MatMul& p, const StepOptions& options) {
  using Complex = std::complex<T>;
  constexpr int64_t few_rows = 4;
  constexpr int64_t long_row = 16;
  const bool is_weights = options.steady_weights && p.batch.is_scalar() && p.m > 1;
  if (p.m <= few_rows && std::min(p.k, p.n) >= long_row && !is_weights) return prepare_complex_rows<T>(p);
  if (p.n == 1 && std::min(p.k, p.m) >= long_row) {
    return prepare_as_row(p, [](const MatMul& row) { return prepare_complex_rows<T>(row); });
  }
  MatMul real{.dtype = dtype_of<T>, .m = p.m, .n = 2 * p.n, .k = 2 * p.k, .batch = p.batch};
  for (const int64_t stride : p.a_batch_strides) real.a_batch_strides.push_back(2 * stride);
  for (const int64_t stride : p.b_batch_strides) real.b_batch_strides.push_back(4 * stride);
  const auto expand_right = [p](const StepArgs& args) {
    auto* const right = static_cast<Complex*>(args.outputs[0]);
    for_each_element<Complex>(args.inputs[0], right_size(p), p.k, p.n, p.transpose_b, args.pool,
                              [right, n = p.n](Complex b, int64_t row, int64_t column) {
                                right[2 * row * n + column] = b;
                                right[(2 * row + 1) * n + column] = {-b.imag(), b.real()};
                              });
  };
  Step step =
      with_converted_input(prepare_real<T>(real, options), 1, {{expand_right}, 2 * right_size(p) * sizeof(Complex)},
                           p.transpose_b ? "complex columns" : "complex rows");
  if (!p.transpose_a) return step;
  const auto turn_left = [p](const StepArgs& args) {
    auto* const left = static_cast<Complex*>(args.outputs[0]);
    for_each_element<Complex>(args.inputs[0], left_size(p), p.m, p.k, true, args.pool,
                              [left, k = p.k](Complex a, int64_t row, int64_t column) { left[row * k + column] = a; });
  };
  return with_converted_input(std::move(step), 0, {{turn_left}, left_size(p) * sizeof(Complex)}, "");
}

Step prepare_narrow_float_matmul(const MatMul& p, const StepOptions& options) {
  constexpr int64_t min_paired_depth = 16;
  const int64_t output_size = p.batch.size() * p.m * p.n;
  if (p.dtype == DType::bfloat16 && p.k >= min_paired_depth && word_kernels(Word::bfloat16_pair)) {
    return with_converted_output(prepare_word_matmul(p, Word::bfloat16_pair, options),
                                 cast_conversion(DType::float32, p.dtype, output_size, DType::float32, options));
  }
  return through_type(p.dtype, DType::float32, prepare_real<float>(p, options), {left_size(p), right_size(p)},
                      output_size, options);
}

/// Signed and unsigned sums wrap to the same bits, and so do the low bits of wider ones.
Step prepare_integer_matmul(const MatMul& p, const StepOptions& options) {
  if (size_of(p.dtype) == sizeof(int64_t)) return prepare_real_matmul(p, options, int64_kernels());
  Step step = prepare_word_matmul(p, Word::int32, options);
  if (size_of(p.dtype) == sizeof(int32_t)) return step;
  return through_type(p.dtype, DType::int32, std::move(step), {left_size(p), right_size(p)}, p.batch.size() * p.m * p.n,
                      options);
}

}  // namespace

int64_t left_size(const MatMul& p) { return operand_size(p.batch, p.a_batch_strides, p.m * p.k); }
int64_t right_size(const MatMul& p) { return operand_size(p.batch, p.b_batch_strides, p.k * p.n); }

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

  if (dtype == DType::float32) return prepare_real<float>(product, options);
  if (dtype == DType::float64) return prepare_real<double>(product, options);
  if (dtype == DType::complex64) return prepare_complex_matmul<float>(product, options);
  if (dtype == DType::complex128) return prepare_complex_matmul<double>(product, options);
  return (floats.contains(dtype) ? prepare_narrow_float_matmul : prepare_integer_matmul)(product, options);
}

}  // namespace runnel
