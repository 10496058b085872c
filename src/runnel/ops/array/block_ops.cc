// Ops that reverse or mirror an array, or move blocks between its axes.

#include <algorithm>

#include "runnel/api/core.h"
#include "runnel/compute/step.h"
#include "runnel/compute/strided_copy.h"
#include "runnel/graph/call.h"
#include "runnel/graph/gradient_context.h"
#include "runnel/ops/array/moving.h"
#include "runnel/ops/math/elementwise.h"

namespace runnel {
namespace {

/// The gradient of an op that `inverse` undoes, given the same other inputs and these attributes.
auto undone_by(std::string_view inverse) {
  return [inverse](GradientContext& g) {
    std::vector<AnyOperand> inputs{g.upstream()};
    for (int i = 1; i < g.input_count(); ++i) inputs.push_back(g.input(i));
    Attrs attrs;
    for (const char* name : {"block_size", "data_format", "mode"}) {
      if (const AttrValue* value = g.attrs().find(name)) attrs.set(name, *value);
    }
    g.set(0, apply_op(inverse, inputs, attrs).outputs[0]);
  };
}

void flip(Strided& layout, int axis, int64_t size) {
  layout.offset += std::max<int64_t>(size - 1, 0) * layout.strides[axis];
  layout.strides[axis] = -layout.strides[axis];
}

/// `axes` lists the axes to reverse, or has a flag for each.
Strided reversed_layout(const Shape& shape, const Tensor& axes) {
  SmallVector<bool, 8> flags(shape.rank(), false);
  if (axes.dtype() == DType::boolean) {
    std::ranges::copy(axes.values<bool>(), flags.begin());
  } else {
    for (const int64_t axis : axes.as_indices()) {
      if (std::exchange(flags[normalize_axis(axis, shape.rank())], true)) {
        throw InvalidArgument("axis {} is listed twice in {}", axis, axes.as_indices());
      }
    }
  }
  Strided layout{.strides = shape.is_known() ? dense_strides(shape) : Dims(shape.rank(), 0)};
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (flags[axis]) flip(layout, axis, shape[axis]);
  }
  return layout;
}

void reverse_rule(ShapeContext& c) {
  c.with_rank(1, 1, "the axes");
  const Shape input = c.dtype(1) == DType::boolean ? shape_with_rank_of(c, 1, "dims") : c.shape(0);
  if (const Tensor* axes = c.value(1); axes && input.rank() > 0) reversed_layout(input, *axes);
  c.set_output(0, input);
}

std::optional<Work> reverse_work(const ShapeContext& c) {
  const Tensor* axes = c.value(1);
  if (axes == nullptr) return std::nullopt;
  const Shape& shape = c.shape(0);
  return Work{.primitive = Copy{c.dtype(0), shape, shape.is_scalar() ? Strided() : reversed_layout(shape, *axes)},
              .inputs = {0}};
}

int64_t divide_size(int64_t size, int64_t block, std::string_view what) {
  if (size == unknown || block == unknown) return unknown;
  if (size % block != 0)
    throw InvalidArgument("{} is {}, which is not a multiple of the block's {}", what, size, block);
  return size / block;
}

template <bool ToDepth>
void depth_rule(ShapeContext& c) {
  const auto& format = c.attr<std::string>("data_format");
  if (format == "NCHW_VECT_C")
    throw InvalidArgument(R"(data_format "{}" is not supported. Use "NHWC" or "NCHW")", format);
  const int64_t block = c.attr<int64_t>("block_size");
  const int64_t area = multiply_sizes(block, block);
  const int channels = format == "NHWC" ? 3 : 1;
  Dims dims = c.with_rank(0, 4, "input").dims();
  for (int axis = 1; axis < 4; ++axis) {
    const bool is_depth = axis == channels;
    const int64_t factor = is_depth ? area : block;
    dims[axis] = is_depth == ToDepth ? multiply_sizes(dims[axis], factor)
                                     : divide_size(dims[axis], factor, is_depth ? "the depth" : "a side of the image");
  }
  c.set_output(0, dims);
}

/// Both sides are orders of the same six axes: batch, row, row in the block, column, column in the block, channel.
template <bool ToDepth>
std::optional<Work> depth_work(const ShapeContext& c) {
  if (c.output(0).size() == 0) return Work{.primitive = Copy{c.dtype(0), {0}, {.strides = {0}}}, .inputs = {0}};
  using Order = std::array<int, 6>;
  const bool is_last = c.attr<std::string>("data_format") == "NHWC";
  const Order spread = is_last ? Order{0, 1, 2, 3, 4, 5} : Order{0, 5, 1, 2, 3, 4};
  const Order deep = is_last ? Order{0, 1, 3, 2, 4, 5} : Order{0, 2, 4, 5, 1, 3};
  const Shape& wide = ToDepth ? c.shape(0) : c.output(0);
  const int64_t block = c.attr<int64_t>("block_size");
  const int rows = is_last ? 1 : 2;
  const Dims sizes{wide[0], wide[rows] / block, block, wide[rows + 1] / block, block, wide[is_last ? 3 : 1]};
  Dims strides(6);
  int64_t stride = 1;
  for (int i = 5; i >= 0; --i) {
    const int axis = (ToDepth ? spread : deep)[i];
    strides[axis] = std::exchange(stride, stride * sizes[axis]);
  }
  Dims shape;
  Strided from;
  for (const int axis : ToDepth ? deep : spread) {
    shape.push_back(sizes[axis]);
    from.strides.push_back(strides[axis]);
  }
  return Work{.primitive = Copy{c.dtype(0), shape, from}, .inputs = {0}};
}

/// The block of SpaceToBatchND or BatchToSpaceND, or of their 2-D forms, which have it as an attribute.
std::optional<Dims> block_of(const ShapeContext& c) {
  if (c.input_count() == 2) {
    c.with_rank(0, 4, "input");
    return Dims(2, c.attr<int64_t>("block_size"));
  }
  const int64_t count = c.with_rank(1, 1, "block_shape")[0];
  const std::optional<Dims> block = c.indices(1);
  if (!block) return count == unknown || count > max_rank ? std::nullopt : std::optional(Dims(count, unknown));
  if (std::ranges::any_of(*block, [](int64_t size) { return size < 1; })) {
    throw InvalidArgument("each size in block_shape {} must be at least 1", *block);
  }
  return block;
}

/// Checks an input that holds what to add or remove before and after each of `axes` axes.
std::optional<Dims> margins_of(const ShapeContext& c, int input, int64_t axes) {
  if (!c.shape(input).compatible_with({axes, 2})) {
    throw InvalidArgument("the paddings or crops have shape {}, but need {}", c.shape(input), Shape{axes, 2});
  }
  std::optional<Dims> margins = c.indices(input);
  if (margins && std::ranges::any_of(*margins, [](int64_t size) { return size < 0; })) {
    throw InvalidArgument("the paddings or crops {} must not be negative", *margins);
  }
  return margins;
}

int64_t margin_sum(const std::optional<Dims>& margins, size_t axis) {
  return margins ? add_sizes((*margins)[2 * axis], (*margins)[2 * axis + 1]) : unknown;
}

int64_t cropped_size(int64_t size, int64_t crop) {
  if (size == unknown || crop == unknown) return unknown;
  if (crop > size) throw InvalidArgument("cannot take {} elements off an axis of {}", crop, size);
  return size - crop;
}

template <bool ToBatch>
void batch_rule(ShapeContext& c) {
  const std::optional<Dims> block = block_of(c);
  if (!block) return;
  const int axes = static_cast<int>(block->size());
  const std::optional<Dims> margins = margins_of(c, c.input_count() - 1, axes);
  const Shape input = c.input_count() == 2 ? c.with_rank(0, 4, "input") : c.with_min_rank(0, axes + 1, "input");
  if (!input.has_rank()) return;
  Dims dims = input.dims();
  for (int i = 0; i < axes; ++i) {
    int64_t& size = dims[i + 1];
    if (ToBatch) {
      dims[0] = multiply_sizes(dims[0], (*block)[i]);
      size = divide_size(add_sizes(size, margin_sum(margins, i)), (*block)[i], "a padded size");
    } else {
      dims[0] = divide_size(dims[0], (*block)[i], "the batch");
      size = cropped_size(multiply_sizes(size, (*block)[i]), margin_sum(margins, i));
    }
  }
  c.set_output(0, dims);
}

/// Each position in the block is one strided copy between the spread array and its own part of the batch.
template <bool ToBatch>
Kernel batch_kernel(const Attrs& attrs) {
  return [block_size = attrs.get_or<int64_t>("block_size", 0)](KernelContext& c) {
    const Tensor& input = c.input(0);
    Tensor& output = c.output(0);
    if (output.size() == 0) return;
    if (output.size() > input.size()) fill_with(output, Tensor::zeros(output.dtype(), {}), c.pool());
    if (input.size() == 0) return;
    const Dims block = block_size > 0 ? Dims(2, block_size) : c.input(1).as_indices();
    const Dims margins = c.input(c.input_count() - 1).as_indices();
    const Shape& spread = ToBatch ? input.shape() : output.shape();
    const Shape& batched = ToBatch ? output.shape() : input.shape();
    for (int64_t part = 0; part < batched[0] / spread[0]; ++part) {
      Dims sizes = spread.dims();
      Strided in_spread = dense_layout(spread);
      Strided in_batch = dense_layout(batched);
      in_batch.offset = part * spread[0] * in_batch.strides[0];
      int64_t rest = part;
      for (size_t axis = block.size(); axis > 0; --axis) {
        const int64_t step = block[axis - 1];
        const int64_t start = std::exchange(rest, rest / step) % step - margins[2 * axis - 2];
        const int64_t skipped = start < 0 ? (step - 1 - start) / step : 0;
        const int64_t first = start + skipped * step;
        sizes[axis] = std::max<int64_t>((sizes[axis] - first + step - 1) / step, 0);
        in_batch.offset += skipped * in_batch.strides[axis];
        in_spread.offset += first * in_spread.strides[axis];
        in_spread.strides[axis] *= step;
      }
      if (std::ranges::min(sizes) == 0) continue;
      const StridedCopy copy(input.dtype(), sizes, ToBatch ? in_spread : in_batch, ToBatch ? in_batch : in_spread);
      copy(input.data(), output.data(), c.pool());
    }
  };
}

/// How many elements at an edge a mirror leaves out.
int64_t mirror_gap(const Attrs& attrs) { return attrs.get<std::string>("mode") == "REFLECT" ? 1 : 0; }

template <bool Pads>
void mirror_rule(ShapeContext& c) {
  c.with_rank(1, 2, "paddings");
  const Shape input = shape_with_rank_of(c, 1, "paddings");
  const std::optional<Dims> margins = margins_of(c, 1, input.rank());
  if (!input.has_rank()) return;
  Dims dims = input.dims();
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    const int64_t sum = margin_sum(margins, axis);
    const int64_t inner = Pads ? dims[axis] : cropped_size(dims[axis], sum);
    dims[axis] = Pads ? add_sizes(inner, sum) : inner;
    if (!c.running() || !margins) continue;
    if (std::max((*margins)[2 * axis], (*margins)[2 * axis + 1]) > inner - mirror_gap(c.attrs())) {
      throw InvalidArgument("paddings {} are too large to mirror the {} elements of axis {}", *margins, inner, axis);
    }
  }
  c.set_output(0, dims);
}

/// A border of a padded array, and the elements that it mirrors.
struct Reflection {
  Shape shape;
  Strided border;
  Strided source;
};

/// The place of the unpadded array in `padded`, as a `source`, and then the borders in the order that they are filled.
std::vector<Reflection> reflections(const Shape& padded, const Shape& inner, const Dims& margins, int64_t gap) {
  Strided region = dense_layout(padded);
  for (size_t axis = 0; axis < region.strides.size(); ++axis) region.offset += margins[2 * axis] * region.strides[axis];
  std::vector<Reflection> all{{inner, region, region}};
  Shape filled = inner;
  for (int axis = padded.rank() - 1; axis >= 0; --axis) {
    const int64_t stride = region.strides[axis];
    const int64_t before = margins[2 * size_t(axis)];
    const int64_t after = padded[axis] - inner[axis] - before;
    const auto add = [&](int64_t size, int64_t border_start, int64_t source_start) {
      if (size == 0) return;
      Reflection side{with_size(filled, axis, size), region, region};
      side.border.offset += border_start * stride;
      side.source.offset += source_start * stride;
      flip(side.border, axis, size);
      all.push_back(std::move(side));
    };
    add(before, -before, gap);
    add(after, inner[axis], inner[axis] - gap - after);
    region.offset -= before * stride;
    filled = with_size(filled, axis, padded[axis]);
  }
  return all;
}

Kernel mirror_pad_kernel(const Attrs& attrs) {
  return [gap = mirror_gap(attrs)](KernelContext& c) {
    const Tensor& input = c.input(0);
    Tensor& output = c.output(0);
    if (output.size() == 0) return;
    const auto parts = reflections(output.shape(), input.shape(), c.input(1).as_indices(), gap);
    StridedCopy(input.dtype(), input.shape(), dense_layout(input.shape()), parts[0].source)(input.data(), output.data(),
                                                                                            c.pool());
    for (const Reflection& part : std::span(parts).subspan(1)) {
      StridedCopy(input.dtype(), part.shape, part.source, part.border)(output.data(), output.data(), c.pool());
    }
  };
}

Kernel mirror_pad_grad_kernel(const Attrs& attrs) {
  return [gap = mirror_gap(attrs)](KernelContext& c) {
    Tensor& output = c.output(0);
    if (output.size() == 0) return;
    Tensor sums = c.input(0).copy();
    const DType dtype = sums.dtype();
    const auto parts = reflections(sums.shape(), output.shape(), c.input(1).as_indices(), gap);
    for (size_t i = parts.size() - 1; i > 0; --i) {
      const Reflection& part = parts[i];
      Tensor folded(dtype, part.shape);
      const Map add{.shape = part.shape,
                    .inputs = {{dtype, part.source}, {dtype, part.border}},
                    .outputs = {Expr::input(0, dtype) + Expr::input(1, dtype)}};
      run_primitive(add, {sums.data(), sums.data()}, {folded.data()}, c.pool());
      StridedCopy(dtype, part.shape, dense_layout(part.shape), part.source)(folded.data(), sums.data(), c.pool());
    }
    run_primitive(Copy{dtype, output.shape(), parts[0].source}, {sums.data()}, {output.data()}, c.pool());
  };
}

template <bool ToBatch>
OpSpec batch_op(std::string_view name, std::string_view inverse) {
  return {.name = name, .shape = batch_rule<ToBatch>, .kernel = batch_kernel<ToBatch>, .gradient = undone_by(inverse)};
}

}  // namespace

OpTable block_ops() {
  return {
      {.name = "Reverse", .shape = reverse_rule, .work = reverse_work, .gradient = undone_by("Reverse")},
      {.name = "ReverseV2", .shape = reverse_rule, .work = reverse_work, .gradient = undone_by("ReverseV2")},
      {.name = "SpaceToDepth",
       .shape = depth_rule<true>,
       .work = depth_work<true>,
       .gradient = undone_by("DepthToSpace")},
      {.name = "DepthToSpace",
       .shape = depth_rule<false>,
       .work = depth_work<false>,
       .gradient = undone_by("SpaceToDepth")},
      batch_op<true>("SpaceToBatch", "BatchToSpace"),
      batch_op<true>("SpaceToBatchND", "BatchToSpaceND"),
      batch_op<false>("BatchToSpace", "SpaceToBatch"),
      batch_op<false>("BatchToSpaceND", "SpaceToBatchND"),
      {.name = "MirrorPad",
       .shape = mirror_rule<true>,
       .kernel = mirror_pad_kernel,
       .gradient = undone_by("MirrorPadGrad")},
      {.name = "MirrorPadGrad",
       .shape = mirror_rule<false>,
       .kernel = mirror_pad_grad_kernel,
       .gradient = undone_by("MirrorPad")},
  };
}

}  // namespace runnel
