// Picking slices by index. Gather is GatherV2 along axis 0, with no batch axes.

#include <algorithm>

#include "runnel/api/core.h"
#include "runnel/api/math.h"
#include "runnel/graph/gradient_context.h"
#include "runnel/graph/operators.h"
#include "runnel/graph/variable_state.h"
#include "runnel/ops/array/moving.h"
#include "runnel/ops/array/picking.h"
#include "runnel/ops/array/stages.h"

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

/// Both ranks are known.
Shape gathered_shape(const Shape& params, const Shape& indices, int axis, int batch_axes) {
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
  return dims;
}

void gather_rule(ShapeContext& c) {
  const Shape& params = c.with_min_rank(0, 1, "params");
  const Shape& indices = c.shape(1);
  const bool has_axis = c.input_count() > axis_input;
  if (has_axis) c.with_rank(axis_input, 0, "the axis");
  if (!params.has_rank() || !indices.has_rank()) return;
  const int batch_axes = count_batch_axes(batch_dims_attr(c.attrs()), indices);
  const std::optional<int64_t> axis = has_axis ? c.index(axis_input) : 0;
  c.set_output(0, axis ? gathered_shape(params, indices, normalize_axis(*axis, params.rank()), batch_axes)
                       : Shape::of_rank(params.rank() - 1 + indices.rank() - batch_axes));
}

Shape resource_gather_shape(const TensorSpec& params, DType dtype, const Shape& indices, int64_t batch_dims) {
  if (params.dtype != dtype && params.dtype != DType::invalid) {
    throw InvalidArgument("the variable holds {}, but the op's dtype is {}", params.dtype, dtype);
  }
  if (!params.shape.has_rank() || !indices.has_rank()) return Shape::unknown_rank();
  const int batch_axes = count_batch_axes(batch_dims, indices);
  return gathered_shape(params.shape, indices, normalize_axis(batch_axes, params.shape.rank()), batch_axes);
}

void resource_gather_rule(ShapeContext& c) {
  c.set_output(0, resource_gather_shape(c.variable(0), c.output_dtype(0), c.shape(1), batch_dims_attr(c.attrs())));
}

/// Gives them as int64.
Tensor checked_indices(const Tensor& indices, const Shape& params, int axis, ThreadPool& pool) {
  Tensor wide = wide_indices(indices, pool);
  const auto rows = wide.values<int64_t>();
  const auto bad =
      std::ranges::find_if(rows, [length = params[axis]](int64_t row) { return row < 0 || row >= length; });
  if (bad == rows.end()) return wide;
  throw InvalidArgument("index {}, at position {}, is out of range for axis {} of shape {}", *bad, bad - rows.begin(),
                        axis, params);
}

void gather_from(const Tensor& params, int axis, int64_t batch_dims, KernelContext& c) {
  Tensor& output = c.output(0);
  if (output.size() == 0) return;
  const Tensor indices = c.input(1).dtype() == DType::int32 ? c.input(1) : wide_indices(c.input(1), c.pool());
  const int64_t batches = AroundAxis(params.shape(), count_batch_axes(batch_dims, indices.shape())).outer;
  const AroundAxis layout(params.shape(), axis);
  if (!gather_rows_in_batches(params, layout, indices, batches, output, c.pool())) {
    checked_indices(indices, params.shape(), axis, c.pool());
  }
}

std::optional<Stages> gather_stages(const ShapeContext& c) {
  const bool is_variable = c.dtype(0) == DType::resource;
  const Shape params = spec_of_input(c, 0).shape;
  const int batch_axes = count_batch_axes(batch_dims_attr(c.attrs()), c.shape(1));
  const int64_t given = c.input_count() > axis_input ? c.index(axis_input).value_or(0) : is_variable ? batch_axes : 0;
  const int axis = normalize_axis(given, params.rank());
  const int64_t batches = AroundAxis(params, batch_axes).outer;
  const AroundAxis layout(params, axis);
  Stages stages(c);
  const int picks = add_picks(stages, 1, c.shape(1).size(), [=](const Tensor& indices, ThreadPool& pool) {
    return checked_indices(indices, params, axis, pool);
  });
  const PickRows pick{c.output_dtype(0),           batches,     layout.outer / batches, layout.length,
                      c.shape(1).size() / batches, layout.inner};
  stages.outputs = {stages.add(pick, {0, picks}, {pick.dtype, c.output(0)})};
  return stages;
}

Kernel gather_kernel(const Attrs& attrs) {
  return [batch_dims = batch_dims_attr(attrs)](KernelContext& c) {
    const int64_t axis = c.input_count() > axis_input ? c.input(axis_input).as_index() : 0;
    gather_from(c.input(0), normalize_axis(axis, c.input(0).rank()), batch_dims, c);
  };
}

Kernel resource_gather_kernel(const Attrs& attrs) {
  return [batch_dims = batch_dims_attr(attrs)](KernelContext& c) {
    const Tensor params = c.variable(0).read();
    const Shape& indices = c.input(1).shape();
    if (resource_gather_shape({params.dtype(), params.shape()}, c.output_dtype(0), indices, batch_dims) !=
        c.output_shape(0)) {
      throw Aborted("another run gave the variable the new shape {} while it was being read. Run again",
                    params.shape());
    }
    gather_from(params, count_batch_axes(batch_dims, indices), batch_dims, c);
  };
}

// Numbers the slices of params, up to and including the axis. The same gather on those numbers says which slice each
// part of the output came from.
AnyOperand scattered_back(GradientContext& g, const AnyOperand& sizes, const AnyOperand& axis) {
  const AnyOperand leading = slice(sizes, {0}, expand_dims(axis + 1, 0));
  const AnyOperand count = math::reduce_prod(leading);
  const AnyOperand numbers = reshape(math::range(int64_t{0}, count, int64_t{1}), leading);
  const AnyOperand origins = gather(numbers, g.input(1), axis, {.batch_dims = batch_dims_attr(g.attrs())});
  return reshape(math::unsorted_segment_sum(g.upstream(), origins, count), sizes);
}

void set_gathered_rows(GradientContext& g, const AnyOperand& sizes) {
  const AnyOperand indices = reshape(cast<int64_t>(g.input(1)), {-1});
  const AnyOperand rows = reshape(g.upstream(), concat({shape<int64_t>(indices), slice(sizes, {1}, {-1})}, 0));
  g.set_sparse(0, {.values = rows, .indices = indices, .dense_shape = sizes});
}

/// Whether it is plain already that whole rows are gathered.
bool gathers_rows(const GradientContext& g) {
  if (g.input_count() <= axis_input) return true;
  const AnyOperand& axis = g.input(axis_input);
  const bool is_known =
      axis.is_eager() || (axis.endpoint().info().value.valid() && !axis.endpoint().info().value_is_partial);
  return is_known && (axis.is_eager() ? axis.tensor() : axis.endpoint().info().value).as_index() == 0;
}

void gather_gradient(GradientContext& g) {
  const AnyOperand sizes = shape<int64_t>(g.input(0));
  if (gathers_rows(g)) return set_gathered_rows(g, sizes);
  const AnyOperand axis = cast<int32_t>(g.input(axis_input));
  g.set(0, scattered_back(g, sizes, select(axis < 0, axis + rank(g.input(0)), axis)));
}

void resource_gather_gradient(GradientContext& g) {
  const AnyOperand sizes = apply_op("VariableShape", {g.input(0)}, {{"out_type", DType::int64}}).outputs[0];
  const auto batch_dims = static_cast<int32_t>(batch_dims_attr(g.attrs()));
  if (batch_dims == 0) return set_gathered_rows(g, sizes);
  g.set(0, scattered_back(g, sizes, rank(g.input(1)) * int32_t{batch_dims < 0} + batch_dims));
}

OpSpec gather_op(std::string_view name) {
  return {.name = name,
          .shape = gather_rule,
          .device_stages = unless_empty(gather_stages),
          .kernel = gather_kernel,
          .gradient = gather_gradient,
          .traits = {.rearranges = true}};
}

}  // namespace

OpTable gather_ops() {
  return {gather_op("Gather"),
          gather_op("GatherV2"),
          {.name = "ResourceGather",
           .shape = resource_gather_rule,
           .device_stages = unless_empty(gather_stages),
           .kernel = resource_gather_kernel,
           .gradient = resource_gather_gradient}};
}

}  // namespace runnel
