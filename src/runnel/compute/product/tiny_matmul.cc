#include "runnel/compute/product/tiny_matmul.h"

#include <numeric>

#include "runnel/compute/dense/bundles.h"
#include "runnel/compute/product/adapters.h"
#include "runnel/compute/product/block.h"
#include "runnel/compute/product/matmul.h"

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

/// For each product. Moving an element to or from a lane takes about as long as four multiply-adds.
int64_t bundled_cycles(const MatMul& p, const Run& run, int64_t lanes) {
  constexpr int64_t epilogue_row_cycles = 16;
  return (8 * (run.a_stride + run.b_stride + p.m * p.n) + 2 * p.m * p.n * p.k) / lanes +
         (is_used(p.epilogue) ? epilogue_row_cycles * p.m : 0);
}

template <class T>
class TinyProducts {
 public:
  TinyProducts(const MatMul& p, const dense::BundleKernels<T>& kernels)
      : product_(p), run_(p), kernels_(kernels), lanes_(kernels.lanes) {
    // A lane takes as many products in a row as make whole vectors of them, which are the fastest to transpose.
    const int64_t common = std::gcd(std::gcd(run_.a_stride, run_.b_stride), std::gcd(p.m * p.n, lanes_));
    if (std::max({p.m * p.k, p.k * p.n, p.m * p.n}) <= lanes_) group_ = lanes_ / common;
  }

  void operator()(const StepArgs& args) const {
    const int64_t chunk = group_ * lanes_;
    const int64_t chunks = ceil_div(run_.length, chunk);
    const int64_t cycles = std::min(chunk, run_.length) * (bundled_cycles(product_, run_, lanes_) + 1);
    args.pool.for_ranges(product_.batch.size() / run_.length * chunks, cycles, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t first = i / chunks * run_.length + i % chunks * chunk;
        const int64_t count = std::min(chunk, run_.length - i % chunks * chunk);
        const int64_t group = count / lanes_;
        if (group > 0) multiply(args, first, lanes_, group);
        if (count % lanes_ > 0) multiply(args, first + group * lanes_, count % lanes_, 1);
      }
    });
  }

 private:
  using Bundle = dense::MatrixBundle<T>;

  /// Each of `used` lanes does `group` products.
  void multiply(const StepArgs& args, int64_t first, int64_t used, int64_t group) const {
    const MatMul& p = product_;
    T* memory = workspace<T>(Workspace::right, group * lanes_ * (p.m * p.k + p.k * p.n + p.m * p.n));
    const auto load = [&](const T* from, int64_t stride, int64_t rows, int64_t columns, bool transposed) {
      const int64_t size = stride == 0 ? rows * columns : group * stride;
      dense::load_bundle<T>({from, used, size, group * stride}, lanes_, memory);
      T* const data = std::exchange(memory, memory + size * lanes_);
      return transposed ? Bundle{data, columns, rows}.transposed() : Bundle{data, rows, columns};
    };
    const Bundle a = load(static_cast<const T*>(args.inputs[0]) + batch_offset(p.batch, p.a_batch_strides, first),
                          run_.a_stride, p.m, p.k, p.transpose_a);
    const Bundle b = load(static_cast<const T*>(args.inputs[1]) + batch_offset(p.batch, p.b_batch_strides, first),
                          run_.b_stride, p.k, p.n, p.transpose_b);
    kernels_.multiply({memory, p.m, p.n}, a, b, run_.a_stride, run_.b_stride, group);
    const Target<T> output = output_target<T>(args, p.epilogue, p.n).at(first * p.m * p.n, 0);
    dense::store_bundle<T>(memory, lanes_, {output.data, used, group * p.m * p.n});
    if (!is_used(p.epilogue)) return;
    for (int64_t at = 0; at < used * group * p.m * p.n; at += p.n) {
      product_kernels_.sum(output.data + at, 1, 0, p.n, output.at(at, 0));
    }
  }

  MatMul product_;
  Run run_;
  const dense::BundleKernels<T>& kernels_;
  const ProductKernels<T>& product_kernels_ = product_kernels<T>();
  int64_t lanes_;
  int64_t group_ = 1;
};

}  // namespace

template <class T>
std::optional<Step> prepare_tiny_matmul(const MatMul& product) {
  constexpr int64_t max_side = 64;
  constexpr int64_t setup_cycles = 120;  // Of each tiled product.
  constexpr int64_t row_cycles = 3;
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
  const int64_t tiled_cycles = (is_tall ? 0 : setup_cycles) + p.m * (row_cycles + p.k);
  if (p.m > max_side || bundled_cycles(p, run, lanes) * round_up(run.length, lanes) >= tiled_cycles * run.length ||
      run.length < lanes / 2) {
    return std::nullopt;
  }
  return Step{.run = TinyProducts<T>(p, *kernels)};
}

template std::optional<Step> prepare_tiny_matmul<float>(const MatMul&);
template std::optional<Step> prepare_tiny_matmul<double>(const MatMul&);

}  // namespace runnel
