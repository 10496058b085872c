// Ops that make a tensor out of one or two repeated elements.

#include "runnel/api/math.h"
#include "runnel/compute/expr_math.h"
#include "runnel/graph/gradient_context.h"
#include "runnel/graph/operators.h"
#include "runnel/ops/array/moving.h"
#include "runnel/ops/array/picking.h"
#include "runnel/ops/array/row_copier.h"
#include "runnel/ops/array/stages.h"
#include "runnel/ops/containers/tensor_list.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {
namespace {

void fill_rule(ShapeContext& c) {
  check_loose_scalar(c, 1, "the value");
  Shape filled = loose_shape_value(c, 0);
  if (!filled.is_known() && c.value(0) != nullptr) throw InvalidArgument("shape {} has a negative size", filled.dims());
  c.set_output(0, std::move(filled));
}

std::optional<Work> fill_work(const ShapeContext& c) {
  return Work{.primitive = Copy{c.dtype(1), c.output(0), broadcast_strides({}, c.output(0))}, .inputs = {1}};
}

/// A recipe with no inputs, which fuses into whatever reads it.
std::optional<Work> constant_work(const ShapeContext& c, double value) {
  const DType dtype = c.dtype(0);
  if (!(floats | integers | DType::boolean).contains(dtype)) return std::nullopt;
  return elementwise(c, c.shape(0), {},
                     [&](std::span<const Expr>) { return std::vector{Expr::constant(value, dtype)}; });
}

void like_rule(ShapeContext& c) {
  c.set_output(0, c.shape(0));
  c.set_contents(0, {c.contents(0).begin(), c.contents(0).end()});
}

void ones_like_kernel(KernelContext& c) {
  dispatch<Join<Numbers, Types<bool>>>(c.output_dtype(0),
                                       [&]<class T>() { fill_with(c.output(0), scalar(T(1)), c.pool()); });
}

// It gives zeros whatever `init` says, so that no run can see what another left in memory.
void empty_kernel(KernelContext& c) { fill_with(c.output(0), Tensor::zeros(c.output_dtype(0), {}), c.pool()); }

void one_hot_rule(ShapeContext& c) {
  c.with_rank(1, 0, "depth");
  c.with_rank(2, 0, "on_value");
  c.with_rank(3, 0, "off_value");
  const Shape& indices = c.shape(0);
  const int64_t axis = c.attr<int64_t>("axis");
  const std::optional<int64_t> depth = c.index(1);
  if (depth.value_or(0) < 0) throw InvalidArgument("depth {} must not be negative", depth.value_or(0));
  if (axis < -1) throw InvalidArgument("axis {} must be -1, for the last, or count from the front", axis);
  if (!indices.has_rank()) return;
  c.set_output(0, with_axis(indices, normalize_axis(axis, indices.rank() + 1), depth.value_or(unknown)));
}

/// Sets the hot elements of `output`, which is [indices.size() / inner, depth, inner].
void mark_hot(std::span<const int64_t> indices, int64_t depth, int64_t inner, const Tensor& on_value, Tensor& output) {
  with_row_copier(on_value, output, 1, [=](auto copy) {
    for (int64_t i = 0, column = 0, start = 0; i < std::ssize(indices); ++i) {
      if (const int64_t hot = indices[i]; hot >= 0 && hot < depth) copy(0, start + hot * inner + column);
      if (++column < inner) continue;
      column = 0;
      start += depth * inner;
    }
  });
}

Kernel one_hot_kernel(const Attrs& attrs) {
  return [axis = attrs.get<int64_t>("axis")](KernelContext& c) {
    const Tensor& output = c.output(0);
    if (output.size() == 0) return;
    const AroundAxis layout(output.shape(), normalize_axis(axis, output.rank()));
    const int64_t row_size = layout.length * layout.inner;
    c.pool().for_ranges(layout.outer, 2 * layout.inner + row_size / 4, [&](int64_t first, int64_t last) {
      Tensor part = output.view(first * row_size, {(last - first) * row_size});
      fill_with(part, c.input(3), c.pool());
      const Tensor indices =
          wide_indices(c.input(0).view(first * layout.inner, {(last - first) * layout.inner}), ThreadPool::serial());
      mark_hot(indices.values<int64_t>(), layout.length, layout.inner, c.input(2), part);
    });
  };
}

std::optional<Stages> one_hot_stages(const ShapeContext& c) {
  const DType dtype = c.output_dtype(0);
  if (!(real_numbers | DType::boolean).contains(dtype)) return std::nullopt;
  const Shape& shape = c.output(0);
  const int axis = normalize_axis(c.attr<int64_t>("axis"), shape.rank());
  Strided along_axis = broadcast_strides({}, shape);
  const Strided everywhere = along_axis;
  along_axis.strides[axis] = 1;
  const Expr is_hot = cast(Expr::input(0, c.dtype(0)), DType::int64) == Expr::input(1, DType::int64);
  const Map map{.shape = shape,
                .inputs = {{c.dtype(0), broadcast_strides(with_size(shape, axis, 1), shape)},
                           {DType::int64, along_axis},
                           {dtype, everywhere},
                           {dtype, everywhere}},
                .outputs = {select(is_hot, Expr::input(2, dtype), Expr::input(3, dtype))}};
  Stages stages(c);
  stages.outputs = {stages.add(map, {0, add_counting(stages, shape[axis]), 2, 3}, {dtype, shape})};
  return stages;
}

}  // namespace

OpTable fill_ops() {
  return {
      {.name = "Fill",
       .shape = fill_rule,
       .work = fill_work,
       .gradient = [](GradientContext& g) { g.set(1, math::reduce_sum(g.upstream())); }},
      {.name = "ZerosLike",
       .shape = like_rule,
       .work = [](const ShapeContext& c) { return constant_work(c, 0); },
       .kernel = plain_kernel([](KernelContext& c) { c.set_output(0, make_zeros_like(c.input(0))); }),
       .gradient = no_gradient},
      {.name = "OnesLike",
       .shape = like_rule,
       .work = [](const ShapeContext& c) { return constant_work(c, 1); },
       .kernel = plain_kernel(ones_like_kernel),
       .gradient = no_gradient},
      {.name = "Empty",
       .shape = [](ShapeContext& c) { c.set_output(0, c.new_shape(0)); },
       .kernel = plain_kernel(empty_kernel),
       .gradient = no_gradient},
      {.name = "OneHot",
       .shape = one_hot_rule,
       .device_stages = unless_empty(one_hot_stages),
       .kernel = one_hot_kernel,
       .gradient = no_gradient},
  };
}

}  // namespace runnel
