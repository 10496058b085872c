// Making compressed-row matrices, taking them apart, and arithmetic on their entries.

#include <algorithm>

#include "runnel/graph/operators.h"
#include "runnel/ops/array/moving.h"
#include "runnel/ops/array/row_copier.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/ragged/row_splits.h"
#include "runnel/ops/sparse/csr.h"

namespace runnel {
namespace {

DType type_of(const Attrs& attrs) { return attrs.get<DType>(attrs.find("type") ? "type" : "T"); }

/// A kernel that gives the matrices that `make` does.
std::function<Kernel(const Attrs&)> csr_kernel(Csr (*make)(KernelContext&, DType)) {
  return [make](const Attrs& attrs) -> Kernel {
    return [make, dtype = type_of(attrs)](KernelContext& c) { c.set_output(0, make(c, dtype).handle()); };
  };
}

/// The values of the output's gradient at `indices`. A gradient need not have the pattern of what it is that of.
AnyOperand upstream_at(GradientContext& g, const AnyOperand& indices) {
  const CsrOperands upstream(g.upstream(), type_of(g.attrs()));
  return values_at(indices, upstream.indices, upstream.values);
}

/// As much as a graph knows of the shape that an input spells.
Shape asked_shape(const ShapeContext& c, int input) {
  const Shape any = Shape::of_rank(c.with_rank(input, 1, "dense_shape")[0]);
  return c.running() ? any : merge(any, c.shape_value(input));
}

void from_sparse_rule(ShapeContext& c) {
  set_csr_output(c, c.dtype(1), merge(Shape::of_rank(CooSizes::of(c, 0).rank), asked_shape(c, 2)));
}

void to_sparse_gradient(GradientContext& g) {
  g.set(0, apply_op("SparseTensorToCSRSparseMatrix", {g.output(0), g.upstream(1), g.output(2)}).outputs[0]);
}

void from_dense_rule(ShapeContext& c) {
  const int64_t rank = common_rank(c.shape(0).rank(), c.with_rank(1, 2, "indices")[1]);
  set_csr_output(c, c.dtype(0), merge(c.shape(0), Shape::of_rank(rank)));
}

Csr from_dense(KernelContext& c, DType dtype) {
  const Tensor& dense = c.input(0);
  Tensor values(dtype, {c.input(1).shape()[0]});
  gather_slices(dense, c.input(1), false, values, c.pool());
  return Csr::from({IndexMatrix(c.input(1)), values, dense.shape().dims()}, c.pool());
}

void from_dense_gradient(GradientContext& g) {
  g.set(0, scatter_nd(g.input(1), upstream_at(g, g.input(1)), shape<int64_t>(g.input(0))));
}

void to_dense_kernel(KernelContext& c) {
  const Csr& matrices = Csr::of(c, 0, c.output_dtype(0));
  const CsrPattern& pattern = matrices.pattern();
  Tensor& dense = c.allocate_output(0, matrices.shape());
  fill_with(dense, Tensor::zeros(dense.dtype(), {}), c.pool());
  const RowCopier copy(matrices.values(), dense, 1);
  const int64_t width = pattern.width();
  c.pool().for_ranges(pattern.total_rows(), 10 * mean_row_length(pattern.splits), [&](int64_t first, int64_t last) {
    for (int64_t row = first; row < last; ++row) {
      for (int64_t entry = pattern.splits[row]; entry < pattern.splits[row + 1]; ++entry) {
        copy(entry, row * width + pattern.columns[entry]);
      }
    }
  });
}

void to_dense_gradient(GradientContext& g) {
  const CsrOperands input(g.input(0), type_of(g.attrs()));
  g.set(0, input.with_values(gather_nd(g.upstream(), input.indices)));
}

void components_rule(ShapeContext& c) {
  c.with_rank(1, 0, "index");
  c.set_output(0, {add_sizes(csr_shape(c, 0)[-2], 1)});
  c.set_output(1, {unknown});
  c.set_output(2, {unknown});
}

void components_kernel(KernelContext& c) {
  const Csr& matrices = Csr::of(c, 0, c.output_dtype(2));
  const CsrPattern& pattern = matrices.pattern();
  const int64_t matrix = c.input(1).as_index();
  if (matrix < 0 || matrix >= pattern.batch()) {
    throw InvalidArgument("there is no matrix {} in a batch of {}", matrix, pattern.batch());
  }
  const std::span<const int64_t> splits = pattern.splits_of(matrix);
  const int64_t count = splits.back() - splits.front();
  const Dims own_splits = splits_from_zero(splits);
  c.set_output(0, Tensor::from_indices(DType::int32, own_splits, {std::ssize(splits)}));
  c.set_output(1, Tensor::from<int32_t>(std::span(pattern.columns).subspan(splits.front(), count), {count}));
  c.set_output(2, matrices.values().rows(splits.front(), splits.back()));
}

Shape batch_shape(const Shape& matrices) {
  return matrices.has_rank() ? matrices.slice(0, matrices.rank() - 2) : matrices;
}

void count_kernel(KernelContext& c) {
  const CsrPattern& pattern = c.object<Csr>(0).pattern();
  Places counts(pattern.batch());
  for (int64_t matrix = 0; matrix < pattern.batch(); ++matrix) {
    counts[matrix] = pattern.splits_of(matrix).back() - pattern.splits_of(matrix).front();
  }
  c.set_output(0, Tensor::from_indices(DType::int32, counts, batch_shape(pattern.shape)));
}

Kernel transpose_kernel(const Attrs& attrs) {
  return [dtype = type_of(attrs), conjugates = attrs.get<bool>("conjugate")](KernelContext& c) {
    c.set_output(0, Csr::of(c, 0, dtype).transposed(conjugates, c.pool()).handle());
  };
}

void transpose_gradient(GradientContext& g) {
  const Attrs attrs{{"type", type_of(g.attrs())}, {"conjugate", g.attr<bool>("conjugate")}};
  g.set(0, apply_op("SparseMatrixTranspose", {g.upstream()}, attrs).outputs[0]);
}

void pair_rule(ShapeContext& c) { set_csr_output(c, type_of(c.attrs()), merge(csr_shape(c, 0), csr_shape(c, 1))); }

void add_rule(ShapeContext& c) {
  c.with_rank(2, 0, "alpha");
  c.with_rank(3, 0, "beta");
  pair_rule(c);
}

/// Input `input` times input `factor`, which is a scalar or has an element for each matrix.
Csr scaled(KernelContext& c, DType dtype, int input, int factor) {
  const Csr& matrices = Csr::of(c, input, dtype);
  Tensor factors = c.input(factor);
  if (factors.rank() > 0) {
    Places owners;
    for (int64_t matrix = 0; matrix < factors.size(); ++matrix) {
      owners.resize(matrices.pattern().splits_of(matrix).back(), matrix);
    }
    factors = picked(factors.reshaped({factors.size()}), owners, c.pool());
  }
  return matrices.with_values(multiplied(matrices.values(), factors, c.pool()));
}

Csr add(KernelContext& c, DType dtype) { return scaled(c, dtype, 0, 2).added(scaled(c, dtype, 1, 3), c.pool()); }

/// The gradients of both operands of `scaled`.
void scaling_gradient(GradientContext& g, int input, int factor) {
  if (!g.needs(input) && !g.needs(factor)) return;
  const CsrOperands matrices(g.input(input), type_of(g.attrs()));
  const AnyOperand upstream = upstream_at(g, matrices.indices);
  const AnyOperand count = size<int64_t>(g.input(factor));
  const AnyOperand owners = math::minimum(matrices.indices[{Slice{}, 0}], count - 1);
  const AnyOperand factors = gather(reshape(g.input(factor), {-1}), owners, 0);
  if (g.needs(input)) g.set(input, matrices.with_values(upstream * conjugate(factors)));
  if (!g.needs(factor)) return;
  const AnyOperand sums = math::unsorted_segment_sum(upstream * conjugate(matrices.values), owners, count);
  g.set(factor, reshape(sums, shape(g.input(factor))));
}

void add_gradient(GradientContext& g) {
  scaling_gradient(g, 0, 2);
  scaling_gradient(g, 1, 3);
}

Shape scaled_shape(const Shape& matrices, const Shape& factors) {
  if (factors.rank() <= 0) return matrices;
  if (!factors.compatible_with({unknown, 1, 1}) || matrices.rank() == 2) {
    throw Unimplemented("b must be a scalar or have shape [batch, 1, 1], but is {} for matrices {}", factors, matrices);
  }
  return merge(matrices, {factors[0], unknown, unknown});
}

Csr multiply(KernelContext& c, DType dtype) {
  scaled_shape(c.object<Csr>(0).shape(), c.input(1).shape());
  return scaled(c, dtype, 0, 1);
}

Csr softmax(KernelContext& c, DType dtype) {
  const Csr& logits = Csr::of(c, 0, dtype);
  const CsrPattern& pattern = logits.pattern();
  return logits.with_values(
      softmax_in_groups(logits.values(), row_ids_of(pattern.splits), pattern.total_rows(), c.pool()));
}

void softmax_gradient(GradientContext& g) {
  g.set(0, apply_op("SparseMatrixSoftmaxGrad", {g.output(), g.upstream()}, {{"type", type_of(g.attrs())}}).outputs[0]);
}

Csr softmax_grad(KernelContext& c, DType dtype) {
  const Csr& shares = Csr::of(c, 0, dtype);
  const Csr& given = Csr::of(c, 1, dtype);
  merge(shares.shape(), given.shape());
  ThreadPool& pool = c.pool();
  const Places rows = row_ids_of(shares.pattern().splits);
  const Tensor upstream =
      picked_or_zero(given.values(), find_entries(shares.entries().indices, given.entries().indices), pool);
  const Tensor sums = reduce_groups(Combine::add, multiplied(upstream, shares.values(), pool), rows,
                                    shares.pattern().total_rows(), pool);
  const auto difference = [](Expr x, Expr y) { return x - y; };
  const Tensor centred = combined(upstream, picked(sums, rows, pool), difference, pool);
  return shares.with_values(multiplied(centred, shares.values(), pool));
}

}  // namespace

OpTable csr_ops() {
  return {
      {.name = "SparseTensorToCSRSparseMatrix",
       .shape = from_sparse_rule,
       .kernel = csr_kernel([](KernelContext& c, DType) { return Csr::from(Coo::from(c, 0), c.pool()); }),
       .gradient = [](GradientContext& g) { g.set(1, upstream_at(g, g.input(0))); }},
      {.name = "CSRSparseMatrixToSparseTensor",
       .shape = [](ShapeContext& c) { CooSizes{unknown, csr_shape(c, 0).rank()}.set_outputs(c); },
       .kernel = plain_kernel([](KernelContext& c) { Csr::of(c, 0, c.output_dtype(1)).entries().set_outputs(c); }),
       .gradient = to_sparse_gradient},
      {.name = "DenseToCSRSparseMatrix",
       .shape = from_dense_rule,
       .kernel = csr_kernel(from_dense),
       .gradient = from_dense_gradient},
      {.name = "CSRSparseMatrixToDense",
       .shape = [](ShapeContext& c) { c.set_output(0, csr_shape(c, 0)); },
       .kernel = plain_kernel(to_dense_kernel),
       .gradient = to_dense_gradient},
      {.name = "CSRSparseMatrixComponents", .shape = components_rule, .kernel = plain_kernel(components_kernel)},
      {.name = "SparseMatrixNNZ",
       .shape = [](ShapeContext& c) { c.set_output(0, batch_shape(csr_shape(c, 0))); },
       .kernel = plain_kernel(count_kernel),
       .gradient = no_gradient},
      {.name = "SparseMatrixZeros",
       .shape = [](ShapeContext& c) { set_csr_output(c, type_of(c.attrs()), asked_shape(c, 0)); },
       .kernel = csr_kernel(
           [](KernelContext& c, DType dtype) { return Csr(CsrPattern(c.input(0).as_indices()), Tensor(dtype, {0})); }),
       .gradient = no_gradient},
      {.name = "SparseMatrixTranspose",
       .shape = [](ShapeContext& c) { set_csr_output(c, type_of(c.attrs()), transposed_shape(csr_shape(c, 0))); },
       .kernel = transpose_kernel,
       .gradient = transpose_gradient},
      {.name = "SparseMatrixAdd", .shape = add_rule, .kernel = csr_kernel(add), .gradient = add_gradient},
      {.name = "SparseMatrixMul",
       .shape = [](ShapeContext& c) { set_csr_output(c, c.dtype(1), scaled_shape(csr_shape(c, 0), c.shape(1))); },
       .kernel = csr_kernel(multiply),
       .gradient = [](GradientContext& g) { scaling_gradient(g, 0, 1); }},
      {.name = "SparseMatrixSoftmax",
       .shape = [](ShapeContext& c) { set_csr_output(c, type_of(c.attrs()), csr_shape(c, 0)); },
       .kernel = csr_kernel(softmax),
       .gradient = softmax_gradient},
      {.name = "SparseMatrixSoftmaxGrad", .shape = pair_rule, .kernel = csr_kernel(softmax_grad)},
  };
}

}  // namespace runnel
