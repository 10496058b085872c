// Sums, products, means, norms and extremes over a set of axes.

#include "runnel/graph/operators.h"
#include "runnel/ops/math/elementwise.h"

namespace runnel {
namespace {

/// Whether each axis of `shape` is among `axes`.
SmallVector<bool, 8> mark_axes(const Dims& axes, const Shape& shape) {
  SmallVector<bool, 8> reduced(shape.rank());
  for (const int64_t axis : axes) {
    if (std::exchange(reduced[normalize_axis(axis, shape.rank())], true)) {
      throw InvalidArgument("axes {} name axis {} of shape {} twice", axes, axis, shape);
    }
  }
  return reduced;
}

void reduction_shape(ShapeContext& c) {
  const Shape& shape = c.shape(0);
  const bool keep_dims = c.attr<bool>("keep_dims");
  if (c.shape(1).rank() > 1)
    throw InvalidArgument("the axes must be a scalar or a vector, not of shape {}", c.shape(1));
  const std::optional<Dims> axes = c.indices(1);
  if (!shape.has_rank() || !axes) return c.set_output(0, Shape::of_rank(keep_dims ? shape.rank() : unknown));

  const SmallVector<bool, 8> reduced = mark_axes(*axes, shape);
  Dims dims;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (keep_dims || !reduced[axis]) dims.push_back(reduced[axis] ? 1 : shape[axis]);
  }
  c.set_output(0, dims);
}

OpSpec reduction_op(std::string_view name, ReduceOp op, void (*gradient)(GradientContext&)) {
  const auto work = [op](const ShapeContext& c) -> std::optional<Work> {
    const std::optional<Dims> axes = c.indices(1);
    if (!axes) return std::nullopt;
    return reduction_work(c, {op, mark_axes(*axes, c.shape(0))});
  };
  return {.name = name, .shape = reduction_shape, .work = work, .gradient = gradient};
}

/// The squares of 16-bit floats are summed as floats, and the roots of integers are rounded down.
std::optional<Stages> norm_stages(const ShapeContext& c) {
  const std::optional<Dims> axes = c.indices(1);
  if (!axes) return std::nullopt;
  const Shape& shape = c.shape(0);
  const Shape norms{c.output(0).size()};
  const DType dtype = c.dtype(0);
  const DType summed = floats.contains(dtype) && size_of(dtype) == 2 ? DType::float32 : dtype;
  const Expr element = cast(Expr::input(0, dtype), summed);
  const Expr root = sqrt(cast(Expr::input(0, summed), integers.contains(dtype) ? DType::float64 : summed));
  Stages stages(c);
  const int sums = stages.add(Map{.shape = shape,
                                  .inputs = {{dtype, broadcast_strides(shape, shape)}},
                                  .outputs = {element * conj(element)},
                                  .reduction = Map::Reduction{ReduceOp::sum, mark_axes(*axes, shape)}},
                              {0}, {summed, norms});
  stages.outputs = {stages.add(Map{norms, {{summed, {.strides = {1}}}}, {cast(root, dtype)}}, {sums}, {dtype, norms})};
  return stages;
}

/// Gives something of the output's shape one that broadcasts to the input's.
AnyOperand with_kept_dims(const GradientContext& g, const AnyOperand& reduced) {
  if (g.attr<bool>("keep_dims") || reduced.shape().is_scalar()) return reduced;
  return reshape(reduced, kept_dims_shape(g.input(0), g.input(1)));
}

AnyOperand spread_over_input(const GradientContext& g, const AnyOperand& reduced) {
  return broadcast_to(with_kept_dims(g, reduced), shape(g.input(0)));
}

void sum_gradient(GradientContext& g) { g.set(0, spread_over_input(g, g.upstream())); }

void mean_gradient(GradientContext& g) {
  const AnyOperand& x = g.input(0);
  if (x.shape().is_known() && g.output().shape().is_known()) {
    const int64_t terms = x.shape().size() / std::max<int64_t>(g.output().shape().size(), 1);
    return g.set(0, spread_over_input(g, g.upstream() / std::max<int64_t>(terms, 1)));
  }
  const auto terms = math::maximum(size<int64_t>(x) / math::maximum(size<int64_t>(g.output()), 1), 1);
  g.set(0, spread_over_input(g, g.upstream() / cast<Any>(terms, {.dst_t = x.dtype()})));
}

/// Each element's slope is the product of the others: of those before it and of those after it, in a row made of the
/// reduced axes. Dividing the result by the element would be wrong at zeros.
void product_gradient(GradientContext& g) {
  const AnyOperand& x = g.input(0);
  const Operand<int32_t> sizes = shape(x);
  // An axis that is kept may have size one too, but then it makes no difference which side it goes to.
  const auto is_reduced = math::equal(kept_dims_shape(x, g.input(1)), 1);
  const auto reduced = cast<int32_t>(is_reduced);
  const auto places = math::select(is_reduced, math::cumsum(reduced, 0, {.exclusive = true}),
                                   math::sum(reduced, 0) + math::cumsum(1 - reduced, 0, {.exclusive = true}));
  const AnyOperand moved = transpose(x, math::invert_permutation(places));
  const AnyOperand rows = reshape(
      moved, {math::prod(math::select(is_reduced, sizes, 1), 0), math::prod(math::select(is_reduced, 1, sizes), 0)});
  const AnyOperand others =
      math::cumprod(rows, 0, {.exclusive = true}) * math::cumprod(rows, 0, {.exclusive = true, .reverse = true});
  g.set(0, with_kept_dims(g, g.upstream()) * conjugate(transpose(reshape(others, shape(moved)), places)));
}

/// Elements that tie share the gradient equally.
void extreme_gradient(GradientContext& g) {
  const AnyOperand& x = g.input(0);
  const AnyOperand chosen = cast<Any>(x == with_kept_dims(g, g.output()), {.dst_t = x.dtype()});
  const AnyOperand ties = math::sum(chosen, g.input(1), {.keep_dims = true});
  g.set(0, chosen * (with_kept_dims(g, g.upstream()) / ties));
}

void norm_gradient(GradientContext& g) { g.set(0, g.input(0) * with_kept_dims(g, g.upstream() / g.output())); }

}  // namespace

OpTable reduction_ops() {
  return {
      reduction_op("Sum", ReduceOp::sum, sum_gradient),           //
      reduction_op("Mean", ReduceOp::mean, mean_gradient),        //
      reduction_op("Prod", ReduceOp::product, product_gradient),  //
      reduction_op("Max", ReduceOp::max, extreme_gradient),       //
      reduction_op("Min", ReduceOp::min, extreme_gradient),       //
      reduction_op("All", ReduceOp::all, no_gradient),            //
      reduction_op("Any", ReduceOp::any, no_gradient),
      {.name = "EuclideanNorm", .shape = reduction_shape, .stages = norm_stages, .gradient = norm_gradient},
  };
}

}  // namespace runnel
