// Ops that pick slices of a tensor, or place them in one, by tuples of indices.

#include "runnel/api/core.h"
#include "runnel/api/math.h"
#include "runnel/graph/gradient_context.h"
#include "runnel/graph/operators.h"
#include "runnel/ops/array/moving.h"
#include "runnel/ops/array/scatter.h"
#include "runnel/ops/array/stages.h"

namespace runnel {
namespace {

Kernel gather_nd_kernel(const Attrs& attrs) {
  return [ignores_bad = ignores_bad_indices(attrs)](KernelContext& c) {
    gather_slices(c.input(0), c.input(1), ignores_bad, c.output(0), c.pool());
  };
}

void scatter_nd_rule(ShapeContext& c) {
  Shape result = c.new_shape(2);
  check_tuple_updates(result, c.with_min_rank(0, 1, "indices"), c.with_min_rank(1, 1, "updates"));
  c.set_output(0, std::move(result));
}

Kernel scatter_nd_kernel(const Attrs& attrs) {
  return [ignores_bad = ignores_bad_indices(attrs)](KernelContext& c) {
    Tensor& output = c.output(0);
    fill_with(output, Tensor::zeros(output.dtype(), {}), pool_for_preparing(output.byte_size(), c.pool()));
    Scatter::at_tuples(Combine::add, output.shape(), c.input(0), c.input(1), ignores_bad, c.pool())
        .apply(output, c.pool());
  };
}

std::optional<Stages> scatter_nd_stages(const ShapeContext& c) {
  Stages stages(c);
  const int zeros = add_fill(c, stages, stages.add_constant(Tensor::zeros(c.dtype(1), {})), c.output(0));
  return scatter_stages(c, std::move(stages), Combine::add, Indexing::tuples, zeros, 0);
}

std::string policy_of(const GradientContext& g) { return g.attrs().get_or<std::string>("bad_indices_policy", ""); }

/// The slices of `array` that a scatter by `indices` writes to, in the shape of its updates.
AnyOperand written_slices(const GradientContext& g, const AnyOperand& array, const AnyOperand& indices) {
  // A scatter reads a vector as one index for each row, and a gather would read it as one tuple.
  const AnyOperand sizes = shape<int64_t>(indices);
  const AnyOperand last_axis = ones_like(sizes)[{Slice{.stop = cast<int32_t>(rank(indices) < 2)}}];
  const AnyOperand tuples = indices.shape().rank() > 1 ? indices : reshape(indices, concat({sizes, last_axis}, 0));
  return gather_nd(array, cast<int64_t>(tuples), {.bad_indices_policy = policy_of(g)});
}

void update_gradient(GradientContext& g) {
  if (g.needs(2)) g.set(2, written_slices(g, g.upstream(), g.input(1)));
  if (!g.needs(0)) return;
  g.set(0,
        tensor_scatter_update(g.upstream(), g.input(1), zeros_like(g.input(2)), {.bad_indices_policy = policy_of(g)}));
}

void add_gradient(GradientContext& g) {
  g.set(0, g.upstream());
  if (g.needs(2)) g.set(2, written_slices(g, g.upstream(), g.input(1)));
}

void subtract_gradient(GradientContext& g) {
  g.set(0, g.upstream());
  if (g.needs(2)) g.set(2, -written_slices(g, g.upstream(), g.input(1)));
}

// All that tie for a place share its gradient equally.
void extreme_gradient(GradientContext& g) {
  const AnyOperand& indices = g.input(1);
  const auto flags = [&](const AnyOperand& a, const AnyOperand& b) {
    return cast<Any>(math::equal(a, b), {.dst_t = a.dtype()});
  };
  const AnyOperand kept = flags(g.input(0), g.output());
  const AnyOperand taken = flags(g.input(2), written_slices(g, g.output(), indices));
  const AnyOperand share =
      g.upstream() / tensor_scatter_add(kept, indices, taken, {.bad_indices_policy = policy_of(g)});
  g.set(0, share * kept);
  g.set(2, written_slices(g, share, indices) * taken);
}

// A step of a segment copies its input. With its shape left open the op runs alone and can work in place, which a loop
// that changes a few rows on each pass depends on. Below some 16 KiB the copy costs less than ending the segment.
void tensor_scatter_rule(ShapeContext& c) {
  check_tuple_updates(c.shape(0), c.shape(1), c.shape(2));
  constexpr int64_t cheap_copy = 4096;
  const bool changes_little = c.running() && c.shape(0).size() - c.shape(2).size() > cheap_copy;
  if (!changes_little) c.set_output(0, c.shape(0));
}

OpSpec tensor_scatter_op(std::string_view name, Combine combine, void (*gradient)(GradientContext&)) {
  const auto kernel = [combine](const Attrs& attrs) -> Kernel {
    return [combine, ignores_bad = ignores_bad_indices(attrs)](KernelContext& c) {
      const Scatter scatter =
          Scatter::at_tuples(combine, c.input(0).shape(), c.input(1), c.input(2), ignores_bad, c.pool());
      scatter.apply(output_from_input(c), c.pool());
    };
  };
  const auto stages = [combine](const ShapeContext& c) {
    return scatter_stages(c, Stages(c), combine, Indexing::tuples, 0, 1);
  };
  return {.name = name,
          .shape = tensor_scatter_rule,
          .device_stages = unless_empty(stages),
          .kernel = kernel,
          .gradient = gradient};
}

void row_update_rule(ShapeContext& c) {
  const Shape& array = c.shape(0);
  check_row_updates(array, c.with_rank(1, 1, "i"), c.with_min_rank(2, 1, "v"));
  c.set_output(0, array);
}

// TensorFlow's kernel writes into its input's buffer, whoever else holds it. Here only the output changes.
template <Combine How>
void row_update_kernel(KernelContext& c) {
  Tensor& array = output_from_input(c);
  if (array.size() == 0) return;
  Dims rows = c.input(1).as_indices();
  for (int64_t& row : rows) row = wrap_index(row, array.shape()[0]);
  const Tensor indices = Tensor::from_indices(DType::int64, rows, c.input(1).shape());
  Scatter::at_rows(How, array.shape(), indices, c.input(2)).apply(array, c.pool());
}

}  // namespace

AnyOperand gather_nd_gradient(GradientContext& g, const AnyOperand& sizes) {
  // The new axis keeps a lone vector of indices from being read as one index for each row.
  return scatter_nd(expand_dims(cast<int64_t>(g.input(1)), 0), expand_dims(g.upstream(), 0), sizes,
                    {.bad_indices_policy = policy_of(g)});
}

OpTable scatter_ops() {
  return {
      {.name = "GatherNd",
       .shape = [](ShapeContext& c) { c.set_output(0, picked_shape(c.shape(0), c.shape(1))); },
       .device_stages = unless_empty([](const ShapeContext& c) { return gather_slices_stages(c, c.shape(0)); }),
       .kernel = gather_nd_kernel,
       .gradient = [](GradientContext& g) { g.set(0, gather_nd_gradient(g, shape<int64_t>(g.input(0)))); }},
      {.name = "ScatterNd",
       .shape = scatter_nd_rule,
       .device_stages = unless_empty(scatter_nd_stages),
       .kernel = scatter_nd_kernel,
       .gradient = [](GradientContext& g) { g.set(1, written_slices(g, g.upstream(), g.input(0))); }},
      {.name = "InplaceUpdate", .shape = row_update_rule, .kernel = plain_kernel(row_update_kernel<Combine::replace>)},
      {.name = "InplaceAdd", .shape = row_update_rule, .kernel = plain_kernel(row_update_kernel<Combine::add>)},
      {.name = "InplaceSub", .shape = row_update_rule, .kernel = plain_kernel(row_update_kernel<Combine::subtract>)},
      tensor_scatter_op("TensorScatterUpdate", Combine::replace, update_gradient),
      tensor_scatter_op("TensorScatterAdd", Combine::add, add_gradient),
      tensor_scatter_op("ScatterNdNonAliasingAdd", Combine::add, add_gradient),
      tensor_scatter_op("TensorScatterSub", Combine::subtract, subtract_gradient),
      tensor_scatter_op("TensorScatterMin", Combine::min, extreme_gradient),
      tensor_scatter_op("TensorScatterMax", Combine::max, extreme_gradient),
  };
}

}  // namespace runnel
