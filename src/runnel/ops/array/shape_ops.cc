// Ops that report a shape or reckon with one, or give the same bytes another.

#include <algorithm>
#include <array>
#include <limits>
#include <vector>

#include "runnel/api/core.h"
#include "runnel/compute/expr_math.h"
#include "runnel/graph/gradient_context.h"
#include "runnel/ops/array/moving.h"

namespace runnel {
namespace {

void shape_rule(ShapeContext& c) {
  for (int i = 0; i < c.input_count(); ++i) {
    const Shape& input = c.shape(i);
    if (input.has_rank()) {
      c.set_sizes(i, input.dims(), {input.rank()});
    } else {
      c.set_output(i, {unknown});
    }
  }
}

void set_scalar_size(ShapeContext& c, int64_t size) {
  if (size == unknown) {
    c.set_output(0, {});
  } else {
    c.set_sizes(0, {size}, {});
  }
}

OpSpec measuring_op(std::string_view name, void (*rule)(ShapeContext&)) {
  return {.name = name, .shape = rule, .gradient = no_gradient, .traits = {.reads_only_shapes = true}};
}

int64_t product_of_positive_sizes(const Shape& shape) {
  Dims dims = shape.dims();
  for (int64_t& size : dims) size = std::max<int64_t>(size, 1);
  return Shape(dims).size();
}

/// The size that the only unknown axis of `target` needs, to hold the elements of `input`.
int64_t missing_size(const Shape& input, const Shape& target) {
  // Where both have a zero, any size would do. TensorFlow then makes the other axes agree.
  const bool both_empty = input.size() == 0 && target.size() == 0;
  if (input.size() == 0 && !both_empty) return 0;
  return input.is_known() ? product_of_positive_sizes(input) / product_of_positive_sizes(target) : unknown;
}

void reshape_rule(ShapeContext& c) {
  const Shape& input = c.shape(0);
  const Shape asked = loose_shape_value(c, 1);
  const auto unknowns = std::ranges::count(asked, unknown);
  if (unknowns > 1 && c.value(1) != nullptr) {
    throw InvalidArgument("only one size of the new shape {} may be -1", asked.dims());
  }
  Shape target = asked;
  if (unknowns == 1 && (asked.size() != 0 || c.value(1) != nullptr)) {
    const auto axis = static_cast<int>(std::ranges::find(asked, unknown) - asked.begin());
    target = with_size(asked, axis, missing_size(input, asked));
  }
  if (input.size() != unknown && target.size() != unknown && input.size() != target.size()) {
    throw InvalidArgument("the {} elements of shape {} do not make shape {}", input.size(), input, asked.dims());
  }
  c.set_output(0, std::move(target));
}

void squeeze_rule(ShapeContext& c) {
  const Shape& input = c.shape(0);
  const auto& axes = c.attr<std::vector<int64_t>>("squeeze_dims");
  if (axes.empty() ? !input.is_known() : !input.has_rank()) return;
  SmallVector<bool, 8> named(input.rank());
  for (const int64_t axis : axes) {
    if (input[axis] != 1 && input[axis] != unknown) {
      throw InvalidArgument("axis {} of shape {} cannot be squeezed, since its size is not 1", axis, input);
    }
    named[normalize_axis(axis, input.rank())] = true;
  }
  Dims kept;
  for (int axis = 0; axis < input.rank(); ++axis) {
    if (axes.empty() ? input[axis] != 1 : !named[axis]) kept.push_back(input[axis]);
  }
  c.set_output(0, kept);
}

void expand_dims_rule(ShapeContext& c) {
  const Shape& input = c.shape(0);
  const std::optional<int64_t> axis = c.index(1);
  if (!input.has_rank()) return;
  const int rank = input.rank() + 1;
  c.set_output(0, axis ? with_axis(input, normalize_axis(*axis, rank), 1) : Shape::of_rank(rank));
}

void reshape_gradient(GradientContext& g) { g.set(0, reshape(g.upstream(), shape<int64_t>(g.input(0)))); }

OpSpec reshaping_op(std::string_view name, void (*rule)(ShapeContext&)) {
  return {.name = name, .shape = rule, .gradient = reshape_gradient, .traits = {.views_input = true}};
}

void bitcast_rule(ShapeContext& c) {
  const Shape& input = c.shape(0);
  const auto from = static_cast<int64_t>(size_of(c.dtype(0)));
  const auto to = static_cast<int64_t>(size_of(c.output_dtype(0)));
  if (!input.has_rank()) return;
  if (from >= to) return c.set_output(0, from == to ? input : with_axis(input, input.rank(), from / to));
  if (input.is_scalar() || (input[-1] != unknown && input[-1] != to / from)) {
    throw InvalidArgument("it takes {} elements of {} to make one {}, so shape {} must end in that size", to / from,
                          c.dtype(0), c.output_dtype(0), input);
  }
  c.set_output(0, without_axis(input, input.rank() - 1));
}

void bitcast_kernel(KernelContext& c) {
  c.set_output(0, c.input(0).reinterpreted(c.output_dtype(0), c.output_shape(0)));
}

/// Between integers of one width it is a cast, which a plan can fuse where it would have to copy the kernel's view.
std::optional<Stages> bitcast_stages(const ShapeContext& c) {
  const DType from = c.dtype(0);
  const DType to = c.output_dtype(0);
  const bool are_integers = integers.contains(unquantized(from)) && integers.contains(unquantized(to));
  if (!are_integers || size_of(from) != size_of(to)) return std::nullopt;
  const auto recipe = [to](std::span<const Expr> x) { return std::vector{cast(x[0], to)}; };
  Stages stages(c);
  stages.outputs = {stages.add(elementwise(c, c.output(0), {0}, recipe).primitive, {0}, {to, c.output(0)})};
  return stages;
}

void broadcast_args_rule(ShapeContext& c) {
  const int64_t first = c.with_rank(0, 1, "a shape")[0];
  const int64_t second = c.with_rank(1, 1, "a shape")[0];
  c.set_output(0, {first == unknown || second == unknown ? unknown : std::max(first, second)});
}

void broadcast_args_kernel(KernelContext& c) {
  const Shape result = broadcast(c.input(0).as_indices(), c.input(1).as_indices());
  c.set_output(0, Tensor::from_indices(c.output_dtype(0), result.dims(), c.output_shape(0)));
}

void unravel_index_rule(ShapeContext& c) {
  if (c.shape(0).rank() > 1) throw InvalidArgument("indices must be a scalar or a vector, not {}", c.shape(0));
  c.set_output(0, concatenate(c.with_rank(1, 1, "dims"), c.shape(0)));
}

// As in TensorFlow, a negative index counts from the end.
void unravel_index_kernel(KernelContext& c) {
  const Dims sizes = c.input(1).as_indices();
  if (std::ranges::any_of(sizes, [](int64_t size) { return size < 1; })) {
    throw InvalidArgument("each of the dims {} must be at least 1", sizes);
  }
  const int64_t total = Shape(sizes).size();
  if (c.output_dtype(0) == DType::int32 && total > std::numeric_limits<int32_t>::max()) {
    throw InvalidArgument("dims {} has more places than an int32 can number. Use int64", sizes);
  }
  const Dims indices = c.input(0).as_indices();
  const int64_t count = std::ssize(indices);
  std::vector<int64_t> coordinates(c.output_shape(0).size());
  c.pool().for_ranges(count, 10 * std::ssize(sizes), [&](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) {
      if (indices[i] >= total) throw InvalidArgument("index {} is out of range for dims {}", indices[i], sizes);
      int64_t rest = indices[i] < 0 ? wrap_index(indices[i], total) : indices[i];
      for (int64_t axis = std::ssize(sizes) - 1; axis >= 0; --axis) {
        coordinates[axis * count + i] = std::exchange(rest, rest / sizes[axis]) % sizes[axis];
      }
    }
  });
  c.set_output(0, Tensor::from_indices(c.output_dtype(0), coordinates, c.output_shape(0)));
}

/// For each of two shapes, the axes of their broadcast along which it has size 1. Equal shapes have none.
std::array<Dims, 2> stretched_axes(const Tensor& first, const Tensor& second) {
  const std::array<Shape, 2> shapes{first.as_indices(), second.as_indices()};
  if (!shapes[0].is_known() || !shapes[1].is_known()) {
    throw InvalidArgument("shape {} or {} has a negative size", shapes[0].dims(), shapes[1].dims());
  }
  std::array<Dims, 2> axes;
  if (shapes[0] == shapes[1]) return axes;
  const int rank = broadcast(shapes[0], shapes[1]).rank();
  for (int i = 0; i < 2; ++i) {
    const int added = rank - shapes[i].rank();
    for (int axis = 0; axis < rank; ++axis) {
      if (axis < added || shapes[i][axis - added] == 1) axes[i].push_back(axis);
    }
  }
  return axes;
}

void broadcast_gradient_args_rule(ShapeContext& c) {
  for (int i = 0; i < 2; ++i) {
    c.with_rank(i, 1, "a shape");
    c.set_output(i, {unknown});
  }
  if (c.value(0) == nullptr || c.value(1) == nullptr) return;
  const std::array<Dims, 2> axes = stretched_axes(*c.value(0), *c.value(1));
  for (int i = 0; i < 2; ++i) c.set_output(i, {std::ssize(axes[i])});
}

void broadcast_gradient_args_kernel(KernelContext& c) {
  const std::array<Dims, 2> axes = stretched_axes(c.input(0), c.input(1));
  for (int i = 0; i < 2; ++i) c.set_output(i, Tensor::from_indices(c.output_dtype(i), axes[i], c.output_shape(i)));
}

}  // namespace

OpTable shape_ops() {
  return {
      measuring_op("Shape", shape_rule),
      measuring_op("ShapeN", shape_rule),
      measuring_op("Size", [](ShapeContext& c) { set_scalar_size(c, c.shape(0).size()); }),
      measuring_op("Rank", [](ShapeContext& c) { set_scalar_size(c, c.shape(0).rank()); }),
      reshaping_op("Reshape", reshape_rule),
      reshaping_op("Squeeze", squeeze_rule),
      reshaping_op("ExpandDims", expand_dims_rule),
      {.name = "Bitcast",
       .shape = bitcast_rule,
       .stages = bitcast_stages,
       .kernel = plain_kernel(bitcast_kernel),
       .gradient = no_gradient},
      {.name = "BroadcastArgs",
       .shape = broadcast_args_rule,
       .kernel = plain_kernel(broadcast_args_kernel),
       .gradient = no_gradient},
      {.name = "UnravelIndex",
       .shape = unravel_index_rule,
       .kernel = plain_kernel(unravel_index_kernel),
       .gradient = no_gradient},
      {.name = "BroadcastGradientArgs",
       .shape = broadcast_gradient_args_rule,
       .kernel = plain_kernel(broadcast_gradient_args_kernel),
       .gradient = no_gradient},
  };
}

}  // namespace runnel
