// Picking slices by index. Gather is GatherV2 along axis 0, with no batch axes.

#include <algorithm>

#include "runnel/api/core.h"
#include "runnel/api/math.h"
#include "runnel/graph/gradient_context.h"
#include "runnel/graph/operators.h"
#include "runnel/ops/array/moving.h"

namespace runnel {
namespace {

constexpr int axis_input = 2;

int64_t batch_dims_attr(const Attrs& attrs) { return attrs.get_or<int64_t>("batch_dims", 0); }

int count_batch_axes(int64_t batch_dims, const Shape& indices) {
  if (batch_dims < -indices.rank() || batch_dims > indices.rank()) {
    throw InvalidArgument("batch_dims {} is out of range for indices of shape {}", batch_dims, indices);
  }
  return static_cast<int>(batch_dims < 0 ? batch_dims + indices.rank() : batch_dims);
}

void gather_rule(ShapeContext& c) {
  const Shape& params = c.with_min_rank(0, 1, "params");
  const Shape& indices = c.shape(1);
  const bool has_axis = c.input_count() > axis_input;
  if (has_axis) c.with_rank(axis_input, 0, "the axis");
  if (!params.has_rank() || !indices.has_rank()) return;
  const int batch_axes = count_batch_axes(batch_dims_attr(c.attrs()), indices);
  const std::optional<int64_t> given_axis = has_axis ? c.index(axis_input) : 0;
  if (!given_axis) {
    c.set_output(0, Shape::of_rank(params.rank() - 1 + indices.rank() - batch_axes));
    return;
  }
  const int axis = normalize_axis(*given_axis, params.rank());
  if (axis < batch_axes) throw InvalidArgument("axis {} must come after the {} batch axes", axis, batch_axes);
  Dims dims = params.slice(0, axis).dims();
  for (int i = 0; i < batch_axes; ++i) {
    if (params[i] != indices[i] && params[i] != unknown && indices[i] != unknown) {
      throw InvalidArgument("params {} and indices {} must agree in their {} batch axes", params, indices, batch_axes);
    }
    dims[i] = std::max(params[i], indices[i]);
  }
  for (int i = batch_axes; i < indices.rank(); ++i) dims.push_back(indices[i]);
  for (int i = axis + 1; i < params.rank(); ++i) dims.push_back(params[i]);
  c.set_output(0, dims);
}

Dims checked_rows(const Tensor& indices, const Shape& params, int axis) {
  Dims rows = indices.as_indices();
  const int64_t length = params[axis];
  const int64_t* const bad = std::ranges::find_if(rows, [&](int64_t row) { return row < 0 || row >= length; });
  if (bad != rows.end()) {
    throw InvalidArgument("index {}, at position {}, is out of range for axis {} of shape {}", *bad, bad - rows.begin(),
                          axis, params);
  }
  return rows;
}

Kernel gather_kernel(const Attrs& attrs) {
  return [batch_dims = batch_dims_attr(attrs)](KernelContext& c) {
    const Tensor& params = c.input(0);
    Tensor& output = c.output(0);
    if (output.size() == 0) return;
    const int axis = c.input_count() > axis_input ? normalize_axis(c.input(axis_input).as_index(), params.rank()) : 0;
    const Dims rows = checked_rows(c.input(1), params.shape(), axis);
    const int64_t batches = AroundAxis(params.shape(), count_batch_axes(batch_dims, c.input(1).shape())).outer;
    const size_t count = rows.size() / batches;
    AroundAxis layout(params.shape(), axis);
    layout.outer /= batches;
    const Shape from_batch{params.size() / batches};
    const Shape to_batch{output.size() / batches};
    c.pool().for_ranges(batches, to_batch[0], [&](int64_t first, int64_t last) {
      for (int64_t batch = first; batch < last; ++batch) {
        Tensor part = output.view(batch * to_batch[0], to_batch);
        gather_rows(params.view(batch * from_batch[0], from_batch), layout,
                    std::span(rows).subspan(batch * count, count), part, c.pool());
      }
    });
  };
}

// Numbers the slices of params, up to and including the axis. The same gather on those numbers says which slice each
// part of the output came from.
void gather_gradient(GradientContext& g) {
  const AnyOperand& params = g.input(0);
  const AnyOperand sizes = shape<int64_t>(params);
  if (g.input_count() <= axis_input) {
    g.set(0, reshape(math::unsorted_segment_sum(g.upstream(), g.input(1), gather(sizes, 0, 0)), sizes));
    return;
  }
  const AnyOperand given_axis = cast<int32_t>(g.input(axis_input));
  const AnyOperand axis = select(given_axis < 0, given_axis + rank(params), given_axis);
  const AnyOperand leading = slice(sizes, {0}, expand_dims(axis + 1, 0));
  const AnyOperand count = math::reduce_prod(leading);
  const AnyOperand numbers = reshape(math::range(int64_t{0}, count, int64_t{1}), leading);
  const AnyOperand origins = gather(numbers, g.input(1), axis, {.batch_dims = batch_dims_attr(g.attrs())});
  g.set(0, reshape(math::unsorted_segment_sum(g.upstream(), origins, count), sizes));
}

OpSpec gather_op(std::string_view name) {
  return {.name = name,
          .shape = gather_rule,
          .kernel = gather_kernel,
          .gradient = gather_gradient,
          .traits = {.rearranges = true}};
}

}  // namespace

OpTable gather_ops() { return {gather_op("Gather"), gather_op("GatherV2")}; }

}  // namespace runnel
