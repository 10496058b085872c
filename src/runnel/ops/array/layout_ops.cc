// Ops that permute, repeat or pad a whole array.

#include <algorithm>

#include "runnel/api/core.h"
#include "runnel/api/linalg.h"
#include "runnel/api/math.h"
#include "runnel/compute/expr_math.h"
#include "runnel/compute/strided_copy.h"
#include "runnel/graph/gradient_context.h"
#include "runnel/graph/operators.h"
#include "runnel/ops/array/moving.h"

namespace runnel {
namespace {

Dims invert(const Dims& permutation) {
  Dims inverse(permutation.size(), unknown);
  for (int64_t i = 0; i < std::ssize(permutation); ++i) {
    const int64_t place = permutation[i];
    if (place < 0 || place >= std::ssize(inverse) || inverse[place] != unknown) {
      throw InvalidArgument("a permutation holds each number below {} once, but entry {} is {}", inverse.size(), i,
                            place);
    }
    inverse[place] = i;
  }
  return inverse;
}

void invert_permutation_kernel(KernelContext& c) {
  c.set_output(0, Tensor::from_indices(c.output_dtype(0), invert(c.input(0).as_indices()), c.output_shape(0)));
}

Dims permute(const Dims& values, Dims axes) {
  for (int64_t& axis : axes) axis = normalize_axis(axis, static_cast<int>(values.size()));
  const Dims places = invert(axes);
  Dims permuted(values.size());
  for (size_t i = 0; i < values.size(); ++i) permuted[places[i]] = values[i];
  return permuted;
}

void transpose_rule(ShapeContext& c) {
  c.with_rank(1, 1, "perm");
  const Shape input = shape_with_rank_of(c, 1, "perm");
  if (const std::optional<Dims> axes = c.indices(1)) {
    c.set_output(0, permute(input.dims(), *axes));
  } else {
    c.set_output(0, input.rank() == 1 && !c.running() ? input : Shape::of_rank(input.rank()));
  }
}

std::optional<Work> transpose_work(const ShapeContext& c) {
  const std::optional<Dims> axes = c.indices(1);
  if (!axes) return std::nullopt;
  const Strided from{.strides = permute(dense_strides(c.shape(0)), *axes)};
  return Work{.primitive = Copy{c.dtype(0), c.output(0), from}, .inputs = {0}};
}

std::optional<Work> conjugate_transpose_work(const ShapeContext& c) {
  std::optional<Work> work = transpose_work(c);
  if (work && complexes.contains(c.dtype(0))) {
    const Copy copy = std::get<Copy>(work->primitive);
    work->primitive = Map{copy.shape, {{copy.dtype, copy.from}}, {conj(Expr::input(0, copy.dtype))}};
  }
  return work;
}

AnyOperand inverse_axes(const GradientContext& g) {
  const AnyOperand axes = cast<int32_t>(g.input(1));
  return math::invert_permutation(select(axes < 0, axes + size(axes), axes));
}

void transpose_gradient(GradientContext& g) { g.set(0, linalg::transpose(g.upstream(), inverse_axes(g))); }

void conjugate_transpose_gradient(GradientContext& g) {
  g.set(0, linalg::conjugate_transpose(g.upstream(), inverse_axes(g)));
}

void tile_rule(ShapeContext& c) {
  c.with_rank(1, 1, "multiples");
  const Shape input = shape_with_rank_of(c, 1, "multiples");
  if (!input.has_rank()) return;
  const Shape multiples = c.new_shape(1);
  Dims dims = input.dims();
  for (int axis = 0; axis < input.rank(); ++axis) dims[axis] = multiply_sizes(dims[axis], multiples[axis]);
  c.set_output(0, dims);
}

// Each axis becomes two: its repeats, which do not move in the input, and then itself.
std::optional<Work> tile_work(const ShapeContext& c) {
  const Shape& input = c.shape(0);
  const Dims dense = dense_strides(input);
  Dims sizes;
  Strided from;
  const auto add_axis = [&](int64_t size, int64_t stride) {
    if (size == 1) return;
    sizes.push_back(size);
    from.strides.push_back(stride);
  };
  if (c.output(0).size() == 0) {
    add_axis(0, 0);
  } else {
    for (int axis = 0; axis < input.rank(); ++axis) {
      add_axis(c.output(0)[axis] / input[axis], 0);
      add_axis(input[axis], dense[axis]);
    }
  }
  return Work{.primitive = Copy{c.dtype(0), sizes, from}, .inputs = {0}};
}

void tile_gradient(GradientContext& g) {
  const AnyOperand multiples = cast<int64_t>(g.input(1));
  const AnyOperand sizes = shape<int64_t>(g.input(0));
  const AnyOperand paired = reshape(pack({multiples, sizes}, {.axis = 1}), {-1});
  const AnyOperand sum = math::reduce_sum(reshape(g.upstream(), paired), math::range(0, size(paired), 2));
  g.set(0, reshape(sum, sizes));
}

void tile_grad_rule(ShapeContext& c) {
  c.with_rank(1, 1, "multiples");
  const Shape input = shape_with_rank_of(c, 1, "multiples");
  const std::optional<Dims> multiples = c.indices(1);
  Dims dims = input.dims();
  for (int axis = 0; multiples && axis < input.rank(); ++axis) {
    const int64_t repeats = (*multiples)[axis];
    if (repeats < 1 || (dims[axis] != unknown && dims[axis] % repeats != 0)) {
      throw InvalidArgument("the multiples {} must be positive and divide the sizes of shape {}", *multiples, input);
    }
    if (dims[axis] != unknown) dims[axis] /= repeats;
  }
  c.set_output(0, multiples ? dims : Shape::of_rank(input.rank()));
}

std::optional<Work> tile_grad_work(const ShapeContext& c) {
  const std::optional<Dims> multiples = c.indices(1);
  if (!multiples) return std::nullopt;
  Dims sizes;
  Map::Reduction sum{.op = ReduceOp::sum};
  for (int axis = 0; axis < c.output(0).rank(); ++axis) {
    for (const bool is_repeat : {true, false}) {
      sizes.push_back(is_repeat ? (*multiples)[axis] : c.output(0)[axis]);
      sum.axes.push_back(is_repeat);
    }
  }
  return Work{.primitive = Map{sizes, {{c.dtype(0), dense_layout(sizes)}}, {Expr::input(0, c.dtype(0))}, sum},
              .inputs = {0}};
}

void broadcast_to_rule(ShapeContext& c) {
  const Shape& input = c.shape(0);
  const Shape target = c.new_shape(1);
  if (!target.has_rank()) return;
  Dims dims = target.dims();
  bool fits = input.rank() <= target.rank();
  for (int axis = 0; fits && axis < input.rank(); ++axis) {
    if (input[axis] == 1 || input[axis] == unknown) continue;
    int64_t& size = dims[target.rank() - input.rank() + axis];
    fits = size == unknown || size == input[axis];
    if (!c.running()) size = input[axis];
  }
  if (!fits) throw InvalidArgument("shape {} cannot be broadcast to {}: only a size of 1 stretches", input, target);
  c.set_output(0, dims);
}

std::optional<Work> broadcast_to_work(const ShapeContext& c) {
  return Work{.primitive = Copy{c.dtype(0), c.output(0), broadcast_strides(c.shape(0), c.output(0))}, .inputs = {0}};
}

ZeroPad describe_padding(DType dtype, const Shape& input, const Tensor& paddings) {
  const Dims pairs = paddings.as_indices();
  if (std::ranges::any_of(pairs, [](int64_t size) { return size < 0; })) {
    throw InvalidArgument("the paddings {} must not be negative", pairs);
  }
  ZeroPad padding{.dtype = dtype, .input = input};
  for (size_t i = 0; i < pairs.size(); i += 2) {
    padding.before.push_back(pairs[i]);
    padding.after.push_back(pairs[i + 1]);
  }
  return padding;
}

void pad_rule(ShapeContext& c) {
  if (!c.shape(1).compatible_with({unknown, 2})) {
    throw InvalidArgument("paddings must have a row of two numbers for each axis, but its shape is {}", c.shape(1));
  }
  if (c.input_count() > 2) c.with_rank(2, 0, "constant_values");
  const Shape input = shape_with_rank_of(c, 1, "paddings");
  if (!input.has_rank()) return;
  Dims dims(input.rank(), unknown);
  if (const Tensor* paddings = c.value(1)) {
    const ZeroPad padding = describe_padding(c.dtype(0), input, *paddings);
    for (int axis = 0; axis < input.rank(); ++axis) {
      dims[axis] = add_sizes(input[axis], add_sizes(padding.before[axis], padding.after[axis]));
    }
  }
  c.set_output(0, dims);
}

std::optional<Work> pad_work(const ShapeContext& c) {
  const Tensor* paddings = c.value(1);
  if (paddings == nullptr) return std::nullopt;
  return Work{.primitive = describe_padding(c.dtype(0), c.shape(0), *paddings), .inputs = {0}};
}

void pad_kernel(KernelContext& c) {
  const Tensor& input = c.input(0);
  Tensor& output = c.output(0);
  const Tensor element = c.input_count() > 2 ? c.input(2) : Tensor::zeros(input.dtype(), {});
  const PaddedCopy copy(describe_padding(input.dtype(), input.shape(), c.input(1)));
  copy(input.data(), element.data(), output.data(), c.pool());
}

// As in TensorFlow, none flows to the value that PadV2 pads with.
void pad_gradient(GradientContext& g) {
  const AnyOperand before = cast<int64_t>(unpack(g.input(1), {.num = 2, .axis = 1})[0]);
  g.set(0, slice(g.upstream(), before, shape<int64_t>(g.input(0))));
}

}  // namespace

OpTable layout_ops() {
  return {
      {.name = "InvertPermutation",
       .shape = [](ShapeContext& c) { c.set_output(0, c.with_rank(0, 1, "a permutation")); },
       .kernel = plain_kernel(invert_permutation_kernel),
       .gradient = no_gradient},
      {.name = "Transpose", .shape = transpose_rule, .work = transpose_work, .gradient = transpose_gradient},
      {.name = "ConjugateTranspose",
       .shape = transpose_rule,
       .work = conjugate_transpose_work,
       .gradient = conjugate_transpose_gradient},
      {.name = "TileGrad", .shape = tile_grad_rule, .work = tile_grad_work},
      {.name = "Tile", .shape = tile_rule, .work = tile_work, .gradient = tile_gradient},
      {.name = "BroadcastTo",
       .shape = broadcast_to_rule,
       .work = broadcast_to_work,
       .gradient = [](GradientContext& g) { g.set(0, sum_to_shape_of(g.upstream(), g.input(0))); }},
      {.name = "Pad",
       .shape = pad_rule,
       .work = pad_work,
       .kernel = plain_kernel(pad_kernel),
       .gradient = pad_gradient},
      {.name = "PadV2", .shape = pad_rule, .kernel = plain_kernel(pad_kernel), .gradient = pad_gradient},
  };
}

}  // namespace runnel
