// Joining tensors along an axis, and cutting one into several.

#include <algorithm>
#include <numeric>
#include <vector>

#include "runnel/api/core.h"
#include "runnel/compute/step.h"
#include "runnel/graph/gradient_context.h"
#include "runnel/graph/operators.h"
#include "runnel/ops/array/moving.h"

namespace runnel {
namespace {

/// Read as matrices with as many rows as the output has before `axis`, the inputs go side by side.
template <class ShapeOf>
Concat describe_join(DType dtype, const Shape& output, int64_t axis, int count, const ShapeOf& shape_of) {
  Concat join{dtype, output.size() == 0 ? 0 : AroundAxis(output, normalize_axis(axis, output.rank())).outer};
  for (int i = 0; i < count; ++i) join.widths.push_back(join.rows == 0 ? 0 : shape_of(i).size() / join.rows);
  return join;
}

/// Gives nothing for resources, since work would read their variables.
std::optional<Work> join_work(const ShapeContext& c, int first, int count, int64_t axis) {
  if (c.dtype(first) == DType::resource) return std::nullopt;
  std::vector<int> inputs(count);
  std::iota(inputs.begin(), inputs.end(), first);
  return Work{describe_join(c.dtype(first), c.output(0), axis, count, [&](int i) { return c.shape(first + i); }),
              std::move(inputs)};
}

void join_inputs(KernelContext& c, int first, int count, int64_t axis) {
  Tensor& output = c.output(0);
  const auto shape_of = [&](int i) { return c.input(first + i).shape(); };
  std::vector<const void*> inputs(count);
  for (int i = 0; i < count; ++i) inputs[i] = c.input(first + i).data();
  prepare(describe_join(output.dtype(), output.shape(), axis, count, shape_of), {})
      .run({inputs, std::array{output.data()}, nullptr, c.pool()});
}

/// The inverse of joining: calls `visit(output, copy)` for each output, whose shapes `shape_of` gives.
void for_each_cut(const TensorSpec& input, int64_t axis, int count, FunctionRef<Shape(int)> shape_of,
                  FunctionRef<void(int, const Copy&)> visit) {
  const AroundAxis around(input.shape, normalize_axis(axis, input.shape.rank()));
  const int64_t rows = std::max<int64_t>(around.outer, 1);
  Strided part{.strides = {input.shape.size() / rows, 1}};
  for (int i = 0; i < count; ++i) {
    const int64_t columns = shape_of(i).size() / rows;
    visit(i, {input.dtype, {rows, columns}, part});
    part.offset += columns;
  }
}

void cut_into_outputs(KernelContext& c, const Tensor& input, int64_t axis) {
  for_each_cut(
      {input.dtype(), input.shape()}, axis, c.output_count(), [&](int i) { return c.output_shape(i); },
      [&](int i, const Copy& copy) { set_output_to_part(c, i, input, copy.shape, copy.from); });
}

std::optional<Stages> cut_stages(const ShapeContext& c, int input, std::optional<int64_t> axis) {
  if (!axis || !is_plain(c.dtype(input))) return std::nullopt;
  Stages stages(c);
  for_each_cut(
      {c.dtype(input), c.shape(input)}, *axis, c.output_count(), [&](int i) { return c.output(i); },
      [&](int, const Copy& copy) { stages.outputs.push_back(stages.add(copy, {input}, {copy.dtype, copy.shape})); });
  return stages;
}

void set_all_outputs(ShapeContext& c, const Shape& shape) {
  for (int i = 0; i < c.output_count(); ++i) c.set_output(i, shape);
}

std::vector<AnyOperand> all_upstream(GradientContext& g) {
  std::vector<AnyOperand> gradients;
  gradients.reserve(g.output_count());
  for (int i = 0; i < g.output_count(); ++i) gradients.push_back(g.upstream(i));
  return gradients;
}

void pack_rule(ShapeContext& c) {
  Shape element = c.shape(0);
  for (int i = 1; i < c.input_count(); ++i) {
    if (c.shape(i) != element) element = merge(element, c.shape(i));
  }
  if (!element.has_rank()) return;
  c.set_output(0, with_axis(element, normalize_axis(c.attr<int64_t>("axis"), element.rank() + 1), c.input_count()));
}

Kernel pack_kernel(const Attrs& attrs) {
  return [axis = attrs.get<int64_t>("axis")](KernelContext& c) { join_inputs(c, 0, c.input_count(), axis); };
}

void pack_gradient(GradientContext& g) {
  const auto parts = unpack(g.upstream(), {.num = g.input_count(), .axis = g.attr<int64_t>("axis")});
  for (int i = 0; i < g.input_count(); ++i) g.set(i, parts[i]);
}

void unpack_rule(ShapeContext& c) {
  const Shape& input = c.shape(0);
  if (!input.has_rank()) return;
  const int axis = normalize_axis(c.attr<int64_t>("axis"), input.rank());
  if (input[axis] != unknown && input[axis] != c.output_count()) {
    throw InvalidArgument("axis {} of shape {} has size {}, but num is {}", axis, input, input[axis], c.output_count());
  }
  set_all_outputs(c, without_axis(input, axis));
}

Kernel unpack_kernel(const Attrs& attrs) {
  return [axis = attrs.get<int64_t>("axis")](KernelContext& c) { cut_into_outputs(c, c.input(0), axis); };
}

void unpack_gradient(GradientContext& g) { g.set(0, pack(all_upstream(g), {.axis = g.attr<int64_t>("axis")})); }

/// The shape of `a` and `b` joined along `axis`. Both have a rank.
Shape joined_shape(const Shape& a, const Shape& b, int axis) {
  if (a.rank() != b.rank() || !with_size(a, axis, unknown).compatible_with(b)) {
    throw InvalidArgument("shapes {} and {} cannot be joined along axis {}: all other sizes must agree", a, b, axis);
  }
  Dims dims = a.dims();
  for (int i = 0; i < a.rank(); ++i) dims[i] = i == axis ? add_sizes(a[i], b[i]) : std::max(a[i], b[i]);
  return dims;
}

/// The axis is the first input where `first_value` is 1, and the last where it is 0.
int concat_axis_input(int first_value, int input_count) { return first_value == 0 ? input_count - 1 : 0; }

void concat_rule(ShapeContext& c, int first) {
  const int last = first + c.input_count() - 1;
  const int axis_input = concat_axis_input(first, c.input_count());
  check_loose_scalar(c, axis_input, "the axis");
  int rank = unknown;
  for (int i = first; i < last && rank == unknown; ++i) rank = c.shape(i).rank();
  if (rank == unknown) return;
  if (rank == 0) throw InvalidArgument("scalars have no axis to be joined along. Use pack instead.");
  const std::optional<int64_t> given_axis = c.index(axis_input);
  Shape joined = Shape::of_rank(rank);
  if (given_axis) {
    const int axis = normalize_axis(*given_axis, rank);
    joined = c.with_rank(first, rank, "each input");
    for (int i = first + 1; i < last; ++i) joined = joined_shape(joined, c.with_rank(i, rank, "each input"), axis);
  }
  c.set_output(0, std::move(joined));
}

void concat_gradient(GradientContext& g, int first) {
  std::vector<AnyOperand> sizes;
  sizes.reserve(g.input_count() - 1);
  for (int i = 0; i < g.input_count() - 1; ++i) sizes.push_back(shape<int64_t>(g.input(first + i)));
  const auto axis = cast<int32_t>(g.input(concat_axis_input(first, g.input_count())));
  const auto offsets = concat_offset(axis, sizes);
  for (int i = 0; i < g.input_count() - 1; ++i) {
    if (g.needs(first + i)) g.set(first + i, slice(g.upstream(), offsets[i], sizes[i]));
  }
}

OpSpec concat_op(std::string_view name, int first) {
  return {.name = name,
          .shape = [first](ShapeContext& c) { concat_rule(c, first); },
          .work =
              [first](const ShapeContext& c) {
                return join_work(c, first, c.input_count() - 1, *c.index(concat_axis_input(first, c.input_count())));
              },
          .kernel = [first](const Attrs&) -> Kernel {
            return [first](KernelContext& c) {
              join_inputs(c, first, c.input_count() - 1, c.input(concat_axis_input(first, c.input_count())).as_index());
            };
          },
          .gradient = [first](GradientContext& g) { concat_gradient(g, first); },
          .traits = {.rearranges = first == 0}};
}

void parallel_concat_rule(ShapeContext& c) {
  const auto& whole = c.attr<Shape>("shape");
  if (!whole.is_known() || whole.is_scalar() || whole[0] != c.input_count()) {
    throw InvalidArgument("shape {} must be fully known, and start with the number of values, {}", whole,
                          c.input_count());
  }
  const Shape row = with_size(whole, 0, 1);
  for (int i = 0; i < c.input_count(); ++i) {
    if (!c.shape(i).compatible_with(row)) throw InvalidArgument("value {} has shape {}, not {}", i, c.shape(i), row);
  }
  c.set_output(0, whole);
}

void concat_offset_rule(ShapeContext& c) {
  c.with_rank(0, 0, "the axis");
  for (int i = 0; i < c.output_count(); ++i) c.set_output(i, c.with_rank(i + 1, 1, "a shape"));
}

void concat_offset_kernel(KernelContext& c) {
  const Shape first = c.input(1).as_indices();
  const int axis = normalize_axis(c.input(0).as_index(), first.rank());
  Shape joined = with_size(first, axis, 0);
  Dims offset(first.rank());
  for (int i = 0; i < c.output_count(); ++i) {
    offset[axis] = joined[axis];
    joined = joined_shape(joined, c.input(i + 1).as_indices(), axis);
    c.set_output(i, Tensor::from_indices(c.output_dtype(i), offset, c.output_shape(i)));
  }
}

/// The axis to cut along. If it is not known, sets what can be said of the outputs without it.
std::optional<int> split_axis(ShapeContext& c, const Shape& input, int axis_input) {
  const std::optional<int64_t> axis = c.index(axis_input);
  if (axis && input.has_rank()) return normalize_axis(*axis, input.rank());
  set_all_outputs(c, c.output_count() == 1 ? input : Shape::of_rank(input.rank()));
  return std::nullopt;
}

void split_rule(ShapeContext& c) {
  c.with_rank(0, 0, "the axis");
  const Shape& input = c.shape(1);
  const std::optional<int> axis = split_axis(c, input, 0);
  if (!axis) return;
  const int64_t length = input[*axis];
  if (length != unknown && length % c.output_count() != 0) {
    throw InvalidArgument("axis {} of shape {} does not divide into {} equal parts", *axis, input, c.output_count());
  }
  set_all_outputs(c, with_size(input, *axis, length == unknown ? unknown : length / c.output_count()));
}

/// Checks that `sizes` add up to `length`, and replaces a -1 among them by what the others leave.
Dims resolve_split_sizes(Dims sizes, int64_t length) {
  if (std::ranges::count(sizes, unknown) > 1 || std::ranges::min(sizes) < unknown) {
    throw InvalidArgument("the sizes {} may hold one -1, and nothing else negative", sizes);
  }
  if (length == unknown) return sizes;
  int64_t total = 0;
  for (const int64_t size : sizes) total = add_sizes(total, std::max<int64_t>(size, 0));
  int64_t* const rest = std::ranges::find(sizes, unknown);
  if (rest == sizes.end() ? total != length : total > length) {
    throw InvalidArgument("the sizes {} do not add up to the axis's {}", sizes, length);
  }
  if (rest != sizes.end()) *rest = length - total;
  return sizes;
}

void split_v_rule(ShapeContext& c) {
  if (!c.shape(1).compatible_with({c.output_count()})) {
    throw InvalidArgument("size_splits has shape {}, but num_split is {}", c.shape(1), c.output_count());
  }
  const Shape& input = c.shape(0);
  const std::optional<int> axis = split_axis(c, input, 2);
  if (!axis) return;
  const std::optional<Dims> given = c.indices(1);
  const Dims sizes = given ? resolve_split_sizes(*given, input[*axis]) : Dims(c.output_count(), unknown);
  for (int i = 0; i < c.output_count(); ++i) c.set_output(i, with_size(input, *axis, sizes[i]));
}

OpSpec split_op(std::string_view name, void (*rule)(ShapeContext&), int value, int axis) {
  return {.name = name,
          .shape = rule,
          .stages = [=](const ShapeContext& c) { return cut_stages(c, value, c.index(axis)); },
          .kernel = [=](const Attrs&) -> Kernel {
            return [=](KernelContext& c) { cut_into_outputs(c, c.input(value), c.input(axis).as_index()); };
          },
          .gradient =
              [=](GradientContext& g) {
                g.set(value, g.output_count() == 1 ? g.upstream() : concat(all_upstream(g), g.input(axis)));
              }};
}

}  // namespace

OpTable join_ops() {
  return {
      {.name = "Pack",
       .shape = pack_rule,
       .work = [](const ShapeContext& c) { return join_work(c, 0, c.input_count(), c.attr<int64_t>("axis")); },
       .kernel = pack_kernel,
       .gradient = pack_gradient,
       .traits = {.rearranges = true}},
      {.name = "Unpack",
       .shape = unpack_rule,
       .stages = [](const ShapeContext& c) { return cut_stages(c, 0, c.attr<int64_t>("axis")); },
       .kernel = unpack_kernel,
       .gradient = unpack_gradient,
       .traits = {.rearranges = true}},
      concat_op("Concat", /*first=*/1),
      concat_op("ConcatV2", /*first=*/0),
      {.name = "ParallelConcat", .shape = parallel_concat_rule, .kernel = plain_kernel([](KernelContext& c) {
                                                                  join_inputs(c, 0, c.input_count(), 0);
                                                                })},
      {.name = "ConcatOffset",
       .shape = concat_offset_rule,
       .kernel = plain_kernel(concat_offset_kernel),
       .gradient = no_gradient},
      split_op("Split", split_rule, /*value=*/1, /*axis=*/0),
      split_op("SplitV", split_v_rule, /*value=*/0, /*axis=*/2),
  };
}

}  // namespace runnel
