// Cuts a product of float or double matrices into tasks.

#include <algorithm>
#include <memory>

#include "runnel/compute/product/block.h"
#include "runnel/compute/product/matmul.h"

namespace runnel {
namespace {

template <class T>
MatrixView<T> right_view(const void* b, int64_t stride, bool transposed) {
  return {static_cast<const T*>(b), transposed ? 1 : stride, transposed ? stride : 1};
}

template <class T>
Packing panel_packing(const ProductKernels<T>& kernels, const MatMul& product) {
  auto pack = [&kernels, k = product.k, n = product.n, transposed = product.transpose_b](const void* b, void* packed,
                                                                                         ThreadPool& pool) {
    const int64_t panel = kernels.panel_columns;
    pool.for_ranges(ceil_div(n, panel), k * panel / 4, [&](int64_t begin, int64_t end) {
      for_each_panel(kernels, {begin * panel, std::min(n, end * panel)}, [&](int64_t at, int64_t count, int64_t width) {
        kernels.pack(right_view<T>(b, transposed ? k : n, transposed).at(0, at), k, count,
                     static_cast<T*>(packed) + at * k, width);
      });
    });
  };
  return {.name = fmt::format("panels {} {}x{} transposed={} {}/{}", dtype_of<T>, product.k, product.n,
                              product.transpose_b, kernels.panel_columns, kernels.lanes),
          .bytes = product.k * round_up(product.n, kernels.lanes) * sizeof(T),
          .pack = std::move(pack)};
}

/// A task is a block of rows by a range of panels, of one matrix of the batch, over all or part of the depth.
template <class T>
class TiledProduct {
 public:
  TiledProduct(const MatMul& product, const ProductKernels<T>& kernels, bool packed, int threads)
      : product_(product),
        spacing_(spacing_of(product)),
        kernels_(kernels),
        packed_(packed),
        right_size_(packed || product.spacing ? 0 : right_size(product)),
        matrices_(product.batch.size()) {
    const double cycles = product_cycles(product.m, product.n, product.k, kernels.lanes);
    const int64_t panels = ceil_div(product.n, kernels.panel_columns);
    // With few tiles in the output, only the depth is left to share out.
    const bool is_narrow =
        matrices_ == 1 && !packed && !product.spacing && panels * ceil_div(product.m, 8 * tile_rows) < 4;
    const int64_t output_vectors = product.m * ceil_div(product.n, kernels.lanes);
    depths_ = Partition(product.k, 16, is_narrow ? partial_sum_count(cycles, output_vectors) : 1);

    const int64_t tasks = task_count(cycles * static_cast<double>(matrices_), threads);
    cut_output(ceil_div(tasks, matrices_ * depths_.parts()), panels, threads);
    blocks_ = matrices_ * depths_.parts() * rows_.parts() * columns_.parts();
    tasks_ = Partition(blocks_, 1, tasks == 1 || matrices_ > tasks ? tasks : blocks_);
  }

  size_t scratch_bytes() const { return depths_.parts() > 1 ? depths_.parts() * output_size() * sizeof(T) : 0; }

  void operator()(const StepArgs& args) const {
    const Target<T> output = output_target<T>(args, product_.epilogue, spacing_.output_row_stride);
    if (blocks_ == 1) return multiply(args, 0, {0, product_.k}, {0, product_.m}, {0, product_.n}, output);
    args.pool.run(tasks_.parts(), [&](int64_t task) {
      for (int64_t block = tasks_[task].begin; block < tasks_[task].end; ++block) run_block(args, block, output);
    });
    if (depths_.parts() == 1) return;
    for (int64_t at = 0; at < output_size(); at += product_.n) {
      kernels_.sum(partial_sums(args) + at, depths_.parts(), output_size(), product_.n, output.at(at, 0));
    }
  }

 private:
  int64_t output_size() const { return product_.m * product_.n; }
  static T* partial_sums(const StepArgs& args) { return reinterpret_cast<T*>(args.scratch); }

  /// Threads share out the larger operand, so that each reads only its own part of it.
  void cut_output(int64_t tasks, int64_t panels, int threads) {
    const int64_t m = product_.m;
    const bool panels_share_evenly = panels >= 4 * threads || product_.n % (threads * kernels_.panel_columns) == 0;
    const bool by_columns = m < 2 * tile_rows * threads || (product_.n > m && panels_share_evenly);
    // A block's rows and results should stay in a cache while the panels pass by. It takes many rows, though, to pay
    // for packing a panel, and more still where the right side is too large to be packed from L2.
    const int64_t cache_bytes = by_columns ? 4 << 20 : 256 << 10;
    const int64_t row_bytes = (depths_.largest() + (by_columns ? 1 : product_.n)) * int64_t{sizeof(T)};
    const bool is_right_large = product_.k * product_.n * int64_t{sizeof(T)} > 2 << 20;
    const int64_t min_rows = (packed_ ? 8 : is_right_large ? 176 : 64) * tile_rows;
    int64_t row_parts = ceil_div(m, std::max(cache_bytes / row_bytes, min_rows));
    if (tasks > 1 && !by_columns) {
      row_parts = round_up(std::max(row_parts, std::min(tasks, m / min_rows)), std::min<int64_t>(tasks, threads));
    }
    rows_ = Partition(m, tile_rows, row_parts);
    const bool cuts_columns = by_columns || rows_.parts() < std::min<int64_t>(tasks, threads);
    columns_ = Partition(product_.n, kernels_.panel_columns, cuts_columns ? tasks : 1);
  }

  void run_block(const StepArgs& args, int64_t block, const Target<T>& output) const {
    const Range columns = columns_[block % columns_.parts()];
    block /= columns_.parts();
    const Range rows = rows_[block % rows_.parts()];
    block /= rows_.parts();
    // What is left numbers either the matrix or the part of the depth, since only one of them is ever cut.
    if (depths_.parts() == 1) {
      const int64_t matrix = batch_offset(product_.batch, spacing_.output_batch_strides, block);
      return multiply(args, block, depths_[0], rows, columns, output.at(matrix + output.rows[rows.begin], 0));
    }
    const int64_t offset = block * output_size() + rows.begin * product_.n;
    multiply(args, 0, depths_[block], rows, columns, {.data = partial_sums(args) + offset, .rows = output.rows});
  }

  void multiply(const StepArgs& args, int64_t matrix, Range depth, Range rows, Range columns,
                const Target<T>& target) const {
    const MatMul& p = product_;
    const int64_t row_stride = p.transpose_a ? 1 : spacing_.a_row_stride;
    const int64_t step = p.transpose_a ? spacing_.a_row_stride : 1;
    const T* a =
        static_cast<const T*>(args.inputs[0]) + spacing_.a_offset + batch_offset(p.batch, p.a_batch_strides, matrix);
    const T* b =
        static_cast<const T*>(args.inputs[1]) + spacing_.b_offset + batch_offset(p.batch, p.b_batch_strides, matrix);
    const LeftRows<T> left{.data = a + rows.begin * row_stride + depth.begin * step,
                           .rows = {.stride = row_stride},
                           .run_length = depth.size(),
                           .step = step};
    const RightColumns<T> right{right_view<T>(b, spacing_.b_row_stride, p.transpose_b).at(depth.begin, 0), packed_, p.m,
                                right_size_ > 0 ? static_cast<const T*>(args.inputs[1]) + right_size_ : nullptr};
    multiply_block(kernels_, left, right, target, rows.size(), columns);
  }

  MatMul product_;
  MatMul::Spacing spacing_;
  const ProductKernels<T>& kernels_;
  bool packed_;
  int64_t right_size_;  // Zero unless it is dense.
  int64_t matrices_;
  int64_t blocks_ = 0;
  Partition depths_;
  Partition rows_;
  Partition columns_;
  Partition tasks_;
};

/// A matrix whose rows run along the depth, times a vector. A tile would use one lane, or have to transpose the matrix.
template <class T>
Step prepare_dot_products(const MatMul& product, const ProductKernels<T>& kernels, bool matrix_is_left) {
  return {.run = [product, &kernels, matrix_is_left](const StepArgs& args) {
    const int64_t rows = product.m * product.n;
    const Target<T> output = output_target<T>(args, product.epilogue, product.n);
    args.pool.for_ranges(product.batch.size() * rows, product.k / 4 + 8, [&](int64_t begin, int64_t end) {
      while (begin < end) {
        const int64_t index = begin / rows;
        const int64_t row = begin % rows;
        const int64_t count = std::min(rows - row, end - begin);
        const T* a =
            static_cast<const T*>(args.inputs[0]) + batch_offset(product.batch, product.a_batch_strides, index);
        const T* b =
            static_cast<const T*>(args.inputs[1]) + batch_offset(product.batch, product.b_batch_strides, index);
        T* sums = output.data + begin;
        kernels.dot_rows((matrix_is_left ? a : b) + row * product.k, count, product.k, matrix_is_left ? b : a, sums);
        if (!matrix_is_left) {
          kernels.sum(sums, 1, 0, count, output.at(index * rows, row));
        } else if (args.inputs.size() > 2 || output.activation != Epilogue::Activation::none) {
          for (int64_t i = 0; i < count; ++i) kernels.sum(sums + i, 1, 0, 1, output.at(begin + i, 0));
        }
        begin += count;
      }
    });
  }};
}

}  // namespace

template <class T>
Step prepare_real_matmul(const MatMul& batched, const StepOptions& options, const ProductKernels<T>& kernels) {
  if (batched.spacing) return {.run = TiledProduct<T>(batched, kernels, /*packed=*/false, options.threads)};
  MatMul product = with_batch_as_rows(batched);
  // A vector is laid out like its transpose.
  product.transpose_a &= product.m > 1;
  product.transpose_b &= product.n > 1;

  const bool packed = options.steady_weights && product.batch.is_scalar() && product.k > 0;
  if (product.k >= kernels.lanes) {
    if (product.n == 1 && !product.transpose_a) return prepare_dot_products(product, kernels, true);
    if (product.m == 1 && product.transpose_b && !packed) return prepare_dot_products(product, kernels, false);
  }
  TiledProduct<T> tiled(product, kernels, packed, options.threads);
  Step step{.scratch_bytes = tiled.scratch_bytes()};
  step.run = std::move(tiled);
  if (packed) step.packing = panel_packing(kernels, product);
  return step;
}

template Step prepare_real_matmul<float>(const MatMul&, const StepOptions&, const ProductKernels<float>&);
template Step prepare_real_matmul<double>(const MatMul&, const StepOptions&, const ProductKernels<double>&);

}  // namespace runnel
