#include "runnel/compute/product/tiny_matmul.h"

#include <cmath>

#include "runnel/compute/dense/bundles.h"
#include "runnel/compute/product/adapters.h"
#include "runnel/compute/product/block.h"
#include "runnel/compute/product/matmul.h"
#include "runnel/compute/product/permuted_products.h"

namespace runnel {
namespace {

/// The products at the end of the batch along which each side is either one matrix or one after another.
struct Run {
  explicit Run(const MatMul& p) {
    for (int axis = p.batch.rank() - 1; axis >= 0; --axis) {
      if (p.batch[axis] == 1) continue;
      if (length == 1) {
        a_stride = p.a_batch_strides[axis] == 0 ? 0 : p.m * p.k;
        b_stride = p.b_batch_strides[axis] == 0 ? 0 : p.k * p.n;
      }
      if (p.a_batch_strides[axis] != length * a_stride || p.b_batch_strides[axis] != length * b_stride) break;
      length *= p.batch[axis];
    }
  }

  int64_t length = 1;
  int64_t a_stride = 0;
  int64_t b_stride = 0;
};

// These are for each product.

/// Moving an element to or from a lane takes about as long as four multiply-adds.
double bundled_cycles(const MatMul& p, const Run& run, int64_t lanes) {
  const int64_t of_bundle = 8 * (run.a_stride + run.b_stride + p.m * p.n) + 2 * p.m * p.n * p.k;
  return static_cast<double>(of_bundle * ceil_div(run.length, lanes)) / static_cast<double>(run.length);
}

double tiled_cycles(const MatMul& p, bool is_row_of_one, int64_t lanes) {
  constexpr int64_t setup_cycles = 120;
  constexpr int64_t row_cycles = 3;
  const int64_t ragged_cycles = p.n % lanes == 0 ? 0 : row_cycles * ceil_div(p.n, lanes);
  return static_cast<double>((is_row_of_one ? 0 : setup_cycles) + p.m * (row_cycles + ragged_cycles + p.k));
}

/// One product in each lane. As many bundles as stay in L1 are transposed together, with their vectors interleaved.
template <class T>
struct BundledProducts {
  using Bundle = dense::MatrixBundle<T>;

  void operator()(const T* a, const T* b, T* results, int64_t count) const {
    constexpr int64_t cached_vectors = 256;
    const int64_t lanes = kernels.lanes;
    const int64_t vectors = p.m * p.k + p.k * p.n + p.m * p.n;
    const int64_t most = std::max<int64_t>(cached_vectors / vectors, 1) * lanes;
    T* const memory = workspace<T>(Workspace::right, most * vectors);
    for (int64_t first = 0; first < count; first += most) {
      const int64_t used = std::min(most, count - first);
      const int64_t bundles = ceil_div(used, lanes);
      const auto load = [&](const T* from, int64_t stride, int64_t rows, int64_t columns, bool transposed, T* to) {
        const int64_t step = stride == 0 ? 1 : bundles;
        if (stride != 0 || first == 0) {
          dense::load_bundle<T>({from + first * stride, stride == 0 ? lanes : used, rows * columns, stride},
                                step * lanes, to);
        }
        return transposed ? Bundle{to, rows, columns, step, rows * step}
                          : Bundle{to, rows, columns, columns * step, step};
      };
      Bundle left = load(a, run.a_stride, p.m, p.k, p.transpose_a, memory);
      Bundle right = load(b, run.b_stride, p.k, p.n, p.transpose_b, memory + most * p.m * p.k);
      T* const sums = memory + most * (p.m * p.k + p.k * p.n);
      for (int64_t i = 0; i < bundles; ++i) {
        kernels.multiply({sums + i * lanes, p.m, p.n, p.n * bundles, bundles}, left, right);
        if (run.a_stride != 0) left.data += lanes;
        if (run.b_stride != 0) right.data += lanes;
      }
      dense::store_bundle<T>(sums, bundles * lanes, {results + first * p.m * p.n, used, p.m * p.n});
    }
  }

  MatMul p;
  Run run;
  const dense::BundleKernels<T>& kernels;
};

/// Applies the epilogue in place. Short rows are taken many at a time, as one row whose scale and bias repeat.
template <class T>
void finish_rows(const ProductKernels<T>& kernels, Target<T> target, int64_t rows, int64_t columns) {
  constexpr int64_t long_row = 192;
  const int64_t width = std::min(rows, round_up(ceil_div(long_row, columns), kernels.lanes)) * columns;
  T* next = workspace<T>(Workspace::right, 2 * width);
  for (const T** factors : {&target.scale, &target.bias}) {
    if (!*factors) continue;
    const T* const given = std::exchange(*factors, next);
    for (int64_t at = 0; at < width; ++at) next[at] = at < columns ? given[at] : next[at - columns];
    next += width;
  }
  for (int64_t at = 0; at < rows * columns; at += width) {
    kernels.sum(target.data + at, 1, 0, std::min(width, rows * columns - at), target.at(at, 0));
  }
}

/// Shares out a batch in chunks, each of which lies within a run and is done by `multiply(a, b, results, count)`.
template <class T, class Multiply>
Step prepare_chunks(const MatMul& p, const Run& run, double cycles_each, Multiply multiply) {
  constexpr double chunk_cycles = 8'000;
  const ProductKernels<T>& kernels = product_kernels<T>();
  const Partition chunks(run.length, kernels.lanes,
                         std::llround(cycles_each * static_cast<double>(run.length) / chunk_cycles));
  const int64_t cycles = std::llround(cycles_each * static_cast<double>(chunks.largest()));
  return {.run = [=, &kernels, multiply = std::move(multiply)](const StepArgs& args) {
    const Target<T> output = output_target<T>(args, p.epilogue, p.n);
    args.pool.for_ranges(p.batch.size() / run.length * chunks.parts(), cycles, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const Range chunk = chunks[i % chunks.parts()];
        const int64_t first = i / chunks.parts() * run.length + chunk.begin;
        const Target<T> target = output.at(first * p.m * p.n, 0);
        multiply(static_cast<const T*>(args.inputs[0]) + batch_offset(p.batch, p.a_batch_strides, first),
                 static_cast<const T*>(args.inputs[1]) + batch_offset(p.batch, p.b_batch_strides, first), target.data,
                 chunk.size());
        if (is_used(p.epilogue)) finish_rows(kernels, target, chunk.size() * p.m, p.n);
      }
    });
  }};
}

}  // namespace

template <class T>
std::optional<Step> prepare_tiny_matmul(const MatMul& product) {
  constexpr int64_t max_side = 64;
  const dense::BundleKernels<T>* kernels = dense::bundle_kernels<T>();
  if (!kernels || product.spacing || product.k == 0 || std::max(product.k, product.n) > max_side) return std::nullopt;
  const int64_t lanes = kernels->lanes;
  MatMul p = with_batch_as_rows(product);
  const bool is_tall = p.batch.is_scalar();
  if (is_tall) {
    if (p.transpose_a || p.k >= lanes || p.m < lanes * lanes) return std::nullopt;
    p.batch = {std::exchange(p.m, 1)};
    p.a_batch_strides = {p.k};
    p.b_batch_strides = {0};
  }
  const Run run(p);
  if (p.m > max_side || run.length < lanes / 2) return std::nullopt;
  const double tiled = tiled_cycles(p, is_tall, lanes);
  const double bundled = bundled_cycles(p, run, lanes);
  if (PermutedProducts<T>::least_cycles(p, lanes) < std::min(tiled, bundled)) {
    PermutedProducts<T> permuted(p, run.a_stride, run.b_stride);
    const double cycles = permuted.cycles(run.length);
    if (cycles < std::min(tiled, bundled)) return prepare_chunks<T>(p, run, cycles, std::move(permuted));
  }
  if (bundled >= tiled) return std::nullopt;
  return prepare_chunks<T>(p, run, bundled, BundledProducts<T>{p, run, *kernels});
}

template std::optional<Step> prepare_tiny_matmul<float>(const MatMul&);
template std::optional<Step> prepare_tiny_matmul<double>(const MatMul&);

}  // namespace runnel
