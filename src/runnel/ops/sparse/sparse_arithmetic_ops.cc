// Arithmetic on the entries of sparse tensors: with one another, with dense tensors, and along axes.

#include <algorithm>
#include <utility>

#include "runnel/graph/operators.h"
#include "runnel/ops/array/moving.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/sparse/coo.h"

namespace runnel {
namespace {

// Two sparse operands.

void union_rule(ShapeContext& c) {
  CooSizes{unknown, common_rank(CooSizes::of(c, 0).rank, CooSizes::of(c, 3).rank)}.set_outputs(c);
  if (c.input_count() > 6) c.with_rank(6, 0, "thresh");
}

/// `recipe` of the two operands wherever either has an entry, and which of theirs each result came from.
std::pair<Coo, Merged> on_union(const KernelContext& c, BinaryRecipe recipe) {
  const Coo a = Coo::from(c, 0);
  const Coo b = Coo::from(c, 3);
  if (a.sizes != b.sizes || a.rank() == 0) {
    throw InvalidArgument("the operands must have one shape, with an axis or more, not {} and {}", a.sizes, b.sizes);
  }
  Merged merged(a.indices, b.indices);
  Coo result{IndexMatrix(merged.indices), merged.combine(a.values, b.values, recipe, c.pool()), a.sizes};
  return {std::move(result), std::move(merged)};
}

Expr reaches_threshold(Expr sum, Expr threshold) {
  const Expr magnitude = unsigned_integers.contains(sum.dtype()) ? sum : abs(sum);
  return cast(threshold, magnitude.dtype()) <= magnitude;
}

// As in TensorFlow, an entry that only one operand has is kept however small it is.
void add_kernel(KernelContext& c) {
  const auto [sum, merged] = on_union(c, sum_recipe);
  const Tensor large = combined(sum.values, c.input(6), reaches_threshold, c.pool());
  const std::span<const bool> is_large = large.values<bool>();
  if (std::ranges::count(is_large, false) == 0) return sum.set_outputs(c);
  Places kept;
  for (int64_t entry = 0; entry < sum.count(); ++entry) {
    if (is_large[entry] || merged.from_a[entry] == absent || merged.from_b[entry] == absent) kept.push_back(entry);
  }
  sum.only(kept, c.pool()).set_outputs(c);
}

void add_gradient(GradientContext& g) {
  const Results shares = apply_op("SparseAddGrad", {g.upstream(1), g.input(0), g.input(3), g.output(0)});
  g.set(1, shares.outputs[0]);
  g.set(4, shares.outputs[1]);
}

void add_grad_rule(ShapeContext& c) {
  const int64_t rank = CooSizes::of(c.shape(3), c.shape(0), {unknown}).rank;
  for (const int side : {0, 1}) c.set_output(side, {CooSizes::of(c.shape(1 + side), {unknown}, {rank}).count});
}

void add_grad_kernel(KernelContext& c) {
  for (const int side : {0, 1}) {
    const IndexMatrix wanted(c.input(1 + side));
    if (wanted.count() == 0) {
      c.output(side);
    } else {
      c.set_output(side, picked_or_zero(c.input(0), find_entries(wanted, IndexMatrix(c.input(3))), c.pool()));
    }
  }
}

void add_grad_gradient(GradientContext& g) {
  g.set(0, values_at(g.input(3), g.input(1), g.upstream(0)) + values_at(g.input(3), g.input(2), g.upstream(1)));
}

/// A tie goes to the first operand.
void extreme_gradient(GradientContext& g) {
  const AnyOperand& indices = g.output(0);
  const AnyOperand first_won = values_at(indices, g.input(0), g.input(1)) == g.output(1);
  g.set(1, values_at(g.input(0), indices, math::select(first_won, g.upstream(1), 0)));
  g.set(4, values_at(g.input(3), indices, math::select(first_won, 0, g.upstream(1))));
}

OpSpec extreme_op(std::string_view name, BinaryRecipe recipe) {
  return {.name = name,
          .shape = union_rule,
          .kernel = [=](const Attrs&) -> Kernel {
            return [=](KernelContext& c) { on_union(c, recipe).first.set_outputs(c); };
          },
          .gradient = extreme_gradient};
}

// A sparse operand and a dense one.

void dense_add_rule(ShapeContext& c) {
  common_rank(CooSizes::of(c, 0).rank, c.shape(3).rank());
  c.set_output(0, c.shape(3));
}

void dense_add_kernel(KernelContext& c) {
  const Coo a = Coo::checked(c, 0);
  const Shape shape = c.input(3).shape();
  if (a.sizes != shape.dims()) throw InvalidArgument("the operands have different shapes, {} and {}", a.sizes, shape);
  Tensor sum = c.input(3).copy().reshaped({shape.size()});
  if (a.count() > 0) scatter_entries(Combine::add, a.values, a.indices.offsets(dense_strides(shape)), sum, c.pool());
  c.set_output(0, sum.reshaped(shape));
}

void dense_add_gradient(GradientContext& g) {
  if (g.needs(1)) g.set(1, gather_nd(g.upstream(), g.input(0)));
  g.set(3, g.upstream());
}

void values_rule(ShapeContext& c) { c.set_output(0, {CooSizes::of(c, 0).count}); }

/// The strides that read `dense` at the indices of a sparse tensor. Only the dense one may be stretched.
Dims stretching_strides(const Shape& dense, const Dims& sizes) {
  const int64_t added = std::ssize(sizes) - dense.rank();
  const Dims own = dense_strides(dense);
  Dims strides(sizes.size(), 0);
  for (int axis = 0; axis < dense.rank(); ++axis) {
    if (added < 0 || (dense[axis] != 1 && dense[axis] != sizes[added + axis])) {
      throw InvalidArgument("a dense tensor of shape {} cannot be broadcast to the sparse shape {}", dense, sizes);
    }
    if (dense[axis] != 1) strides[added + axis] = own[axis];
  }
  return strides;
}

void cwise_kernel(KernelContext& c, BinaryRecipe recipe) {
  const Coo sparse = Coo::checked(c, 0);
  const Tensor& dense = c.input(3);
  const Dims strides = stretching_strides(dense.shape(), sparse.sizes);
  const Tensor others = dense.size() == 1
                            ? dense.reshaped({})
                            : picked(dense.reshaped({dense.size()}), sparse.indices.offsets(strides), c.pool());
  c.set_output(0, combined(sparse.values, others, recipe, c.pool()));
}

/// `dx` and `dy` give the gradients of an entry and of the dense element that it met.
OpSpec cwise_op(std::string_view name, BinaryRecipe recipe, BinaryGradient dx, BinaryGradient dy) {
  const auto gradient = [=](GradientContext& g) {
    const AnyOperand dense_shape = shape<int64_t>(g.input(3));
    const AnyOperand added_axes = ones_like(g.input(2))[Slice{size(dense_shape)}];
    const AnyOperand full_shape = concat({added_axes, dense_shape}, 0);
    const AnyOperand places = math::minimum(g.input(0), full_shape - 1);
    const AnyOperand others = gather_nd(reshape(g.input(3), full_shape), places);
    if (g.needs(1)) g.set(1, dx(g.input(1), others, g.output(), g.upstream()));
    if (!g.needs(3)) return;
    g.set(3, reshape(scatter_nd(places, dy(g.input(1), others, g.output(), g.upstream()), full_shape), dense_shape));
  };
  return {.name = name,
          .shape = values_rule,
          .kernel = [=](const Attrs&) -> Kernel { return [=](KernelContext& c) { cwise_kernel(c, recipe); }; },
          .gradient = gradient};
}

// Along axes.

/// What is left of a sparse tensor's axes when some are reduced.
struct Reduced {
  Reduced(const Dims& input_sizes, const Tensor& reduction_axes, bool keep_dims) {
    const int rank = static_cast<int>(input_sizes.size());
    SmallVector<bool, 8> is_reduced(rank, false);
    for (const int64_t axis : reduction_axes.as_indices()) is_reduced[normalize_axis(axis, rank)] = true;
    for (int axis = 0; axis < rank; ++axis) {
      if (!is_reduced[axis]) kept_axes.push_back(axis);
      if (is_reduced[axis] && !keep_dims) continue;
      sources.push_back(is_reduced[axis] ? absent : axis);
      sizes.push_back(is_reduced[axis] ? 1 : input_sizes[axis]);
    }
  }

  Dims kept_axes;
  Dims sizes;
  Dims sources;  // The input's axis for each of `sizes`, or `absent` for one that was reduced.
};

void reduce_rule(ShapeContext& c) {
  const int64_t rank = CooSizes::of(c, 0).rank;
  const bool keep_dims = c.attr<bool>("keep_dims");
  Shape result = Shape::of_rank(keep_dims ? rank : unknown);
  if (const Tensor* axes = c.running() ? nullptr : c.value(3); axes && rank != unknown) {
    result = Reduced(merge(c.shape_value(2), Shape::of_rank(rank)).dims(), *axes, keep_dims).sizes;
  }
  if (c.output_count() > 1) return CooSizes{unknown, result.rank()}.set_outputs(c);
  if (!c.running()) c.set_output(0, result);
}

void reduce_to_dense(KernelContext& c, const Coo& input, const Reduced& reduced, Combine how) {
  const Shape shape = reduced.sizes;
  const int64_t size = shape.size();
  const Dims result_strides = dense_strides(shape);
  Dims strides(input.rank(), 0);
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (reduced.sources[axis] != absent) strides[reduced.sources[axis]] = result_strides[axis];
  }
  c.set_output(0, reduce_groups(how, input.values, input.indices.offsets(strides), size, c.pool()).reshaped(shape));
}

void reduce_to_sparse(KernelContext& c, const Coo& input, const Reduced& reduced, Combine how) {
  const Groups groups(input.indices.along(reduced.kept_axes));
  Tensor indices(DType::int64, {groups.count(), std::ssize(reduced.sizes)});
  int64_t* written = indices.values<int64_t>().data();
  for (const int64_t entry : groups.firsts) {
    for (const int64_t axis : reduced.sources) *written++ = axis == absent ? 0 : input.indices[entry][axis];
  }
  const Tensor totals = reduce_groups(how, input.values, groups.of_entry, groups.count(), c.pool());
  Coo{IndexMatrix(indices), totals, reduced.sizes}.set_outputs(c);
}

OpSpec reduce_op(std::string_view name, Combine how, std::function<void(GradientContext&)> gradient = nullptr) {
  const auto kernel = [how](const Attrs& attrs) -> Kernel {
    return [how, keep_dims = attrs.get<bool>("keep_dims")](KernelContext& c) {
      const Coo input = Coo::checked(c, 0);
      const Reduced reduced(input.sizes, c.input(3), keep_dims);
      c.output_count() == 1 ? reduce_to_dense(c, input, reduced, how) : reduce_to_sparse(c, input, reduced, how);
    };
  };
  return {.name = name, .shape = reduce_rule, .kernel = kernel, .gradient = std::move(gradient)};
}

void reduce_sum_gradient(GradientContext& g) {
  const AnyOperand rank = size(g.input(2));
  const AnyOperand axes = math::floor_mod(g.input(3), rank);
  const AnyOperand is_reduced = math::unsorted_segment_sum(ones_like(axes), axes, rank) > 0;
  const AnyOperand totals = reshape(g.upstream(), math::select(is_reduced, 1, g.input(2)));
  g.set(1, gather_nd(totals, math::select(is_reduced, 0, g.input(0))));
}

// As in TensorFlow, the results are in row-major order even if the entries were not.
void softmax_kernel(KernelContext& c) {
  const Coo input = Coo::from(c, 0).sorted(c.pool());
  if (input.rank() < 2) throw InvalidArgument("the input must have two axes or more, but has shape {}", input.sizes);
  const Groups rows(input.indices.along(0, input.rank() - 1));
  c.set_output(0, softmax_in_groups(input.values, rows.of_entry, rows.count(), c.pool()));
}

void softmax_gradient(GradientContext& g) {
  const Reordering sorted(g.input(0), g.input(2));
  const AnyOperand prefixes = sorted.indices[{Slice{}, Slice{.stop = -1}}];
  const AnyOperand rows = apply_op("UniqueV2", {prefixes, constant(prefixes.scope(), {0})}).outputs[1];
  const AnyOperand sums = math::unsorted_segment_sum(g.upstream() * g.output(), rows, size(rows));
  g.set(1, sorted.undo((g.upstream() - gather(sums, rows, 0)) * g.output()));
}

}  // namespace

OpTable sparse_arithmetic_ops() {
  using X = AnyOperand;
  const BinaryGradient unchanged = [](X, X, X, X dz) { return dz; };
  return {
      {.name = "SparseAdd", .shape = union_rule, .kernel = plain_kernel(add_kernel), .gradient = add_gradient},
      {.name = "SparseAddGrad",
       .shape = add_grad_rule,
       .kernel = plain_kernel(add_grad_kernel),
       .gradient = add_grad_gradient},
      extreme_op("SparseSparseMaximum", [](Expr x, Expr y) { return max(x, y); }),
      extreme_op("SparseSparseMinimum", [](Expr x, Expr y) { return min(x, y); }),
      {.name = "SparseTensorDenseAdd",
       .shape = dense_add_rule,
       .kernel = plain_kernel(dense_add_kernel),
       .gradient = dense_add_gradient},
      cwise_op("SparseDenseCwiseAdd", sum_recipe, unchanged, unchanged),
      cwise_op(
          "SparseDenseCwiseMul", [](Expr x, Expr y) { return x * y; },
          [](X, X y, X, X dz) { return dz * conjugate(y); }, [](X x, X, X, X dz) { return dz * conjugate(x); }),
      cwise_op(
          "SparseDenseCwiseDiv", [](Expr x, Expr y) { return x / y; },
          [](X, X y, X, X dz) { return dz / conjugate(y); }, [](X, X y, X z, X dz) { return -dz * conjugate(z / y); }),
      reduce_op("SparseReduceSum", Combine::add, reduce_sum_gradient),
      reduce_op("SparseReduceSumSparse", Combine::add),
      reduce_op("SparseReduceMax", Combine::max),
      reduce_op("SparseReduceMaxSparse", Combine::max),
      {.name = "SparseSoftmax",
       .shape = values_rule,
       .kernel = plain_kernel(softmax_kernel),
       .gradient = softmax_gradient},
  };
}

}  // namespace runnel
