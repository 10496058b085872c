// Convolution and its two gradients, each of which is differentiated by the other two.

#include "runnel/compute/expr_math.h"
#include "runnel/compute/step.h"
#include "runnel/graph/gradient_context.h"
#include "runnel/ops/array/moving.h"
#include "runnel/ops/array/picking.h"
#include "runnel/ops/nn/window.h"

namespace runnel {
namespace {

/// The last two axes of a filter, after those of its window.
constexpr int filter_inputs = -2;
constexpr int filter_outputs = -1;

/// A convolution op and its two gradients.
struct Family {
  std::string_view forward;
  std::string_view backprop_input;
  std::string_view backprop_filter;
  int rank;
  /// The error of the first two for a stride or dilation that is not spatial.
  Code rejection;
  /// The filter's last two axes are the input's channels, and how many outputs each gives by itself.
  bool is_depthwise = false;
};

constexpr Family planar{"Conv2D", "Conv2DBackpropInput", "Conv2DBackpropFilter", 4, Code::unimplemented};
constexpr Family volumetric{"Conv3D", "Conv3DBackpropInputV2", "Conv3DBackpropFilterV2", 5, Code::invalid_argument};
constexpr Family depthwise{"DepthwiseConv2dNative",
                           "DepthwiseConv2dNativeBackpropInput",
                           "DepthwiseConv2dNativeBackpropFilter",
                           4,
                           Code::unimplemented,
                           true};

/// The shape under which Conv2D would take the same filter.
Shape as_grouped(const Family& family, const Shape& filter) {
  if (!family.is_depthwise) return filter;
  return {filter[0], filter[1], 1, multiply_sizes(filter[filter_inputs], filter[filter_outputs])};
}

WindowAttrs conv_window(const Attrs& attrs, Code rejection) {
  const WindowAttrs window(attrs);
  window.check_steps_are_spatial(rejection);
  return window;
}

void check_channels(const Shape& input, int64_t channels, const Shape& filter) {
  if (filter[filter_inputs] == 0) throw InvalidArgument("filter {} must take at least one input channel.", filter);
  if (channels == unknown || channels == 0 || filter[filter_inputs] == unknown) return;
  if (channels % filter[filter_inputs] != 0) {
    throw InvalidArgument(
        "input {} has {} channels, not a multiple of the {} that filter {} takes. "
        "Check that data_format says where the input's channels are.",
        input, channels, filter[filter_inputs], filter);
  }
  const int64_t groups = channels / filter[filter_inputs];
  if (filter[filter_outputs] != unknown && filter[filter_outputs] % groups != 0) {
    throw InvalidArgument(
        "filter {} splits input {} into {} groups, so its {} output channels must be a multiple of {}.", filter, input,
        groups, filter[filter_outputs], groups);
  }
}

/// The shape of the convolution of `input` with `filter`, both of the window's rank.
Shape convolved(const Family& family, const WindowAttrs& attrs, const Shape& input, const Shape& given) {
  const ImageDims images = attrs.dims_of(input);
  if (family.is_depthwise && !Shape{images[channel_axis]}.compatible_with({given[filter_inputs]})) {
    throw InvalidArgument("input {} has {} channels, but filter {} takes {}.", input, images[channel_axis], given,
                          given[filter_inputs]);
  }
  const Shape filter = as_grouped(family, given);
  check_channels(input, images[channel_axis], filter);
  return attrs.result_shape(images[batch_axis], attrs.window(images, attrs.window_sizes(filter)),
                            filter[filter_outputs]);
}

/// The same, with the checks that only a forward op makes.
Shape forward_shape(const Family& family, const WindowAttrs& attrs, const Shape& input, const Shape& filter) {
  const ImageDims images = attrs.dims_of(input);
  const ImageDims sizes = attrs.window_sizes(filter);
  if (std::ranges::count(sizes, 0) > 0) {
    throw InvalidArgument("filter {} must have a size of at least 1 along each spatial axis.", filter);
  }
  check_window_fits(attrs.window(images, sizes));
  return convolved(family, attrs, input, filter);
}

Conv describe(Conv::Pass pass, const Attrs& attrs, DType dtype, const Shape& input, const Shape& filter) {
  const WindowAttrs window(attrs);
  const ImageDims images = window.dims_of(input);
  return {.dtype = dtype,
          .pass = pass,
          .batch = images[batch_axis],
          .input_channels = images[channel_axis],
          .output_channels = filter[filter_outputs],
          .groups = std::max<int64_t>(images[channel_axis] / filter[filter_inputs], 1),
          .window = window.window(images, window.window_sizes(filter))};
}

AnyOperand convolve(const Family& family, GradientContext& g, const AnyOperand& input, const AnyOperand& filter) {
  return apply_with_window(family.forward, {input, filter}, g.attrs());
}

AnyOperand input_gradient(const Family& family, GradientContext& g, const AnyOperand& filter, const AnyOperand& dy) {
  return apply_with_window(family.backprop_input, {sizes_of(g.input(0)), filter, dy}, g.attrs());
}

AnyOperand filter_gradient(const Family& family, GradientContext& g, const AnyOperand& input, const AnyOperand& dy) {
  return apply_with_window(family.backprop_filter, {input, sizes_of(g.input(1)), dy}, g.attrs());
}

OpSpec forward_op(const Family& family) {
  const auto shape = [&family](ShapeContext& c) {
    const Shape filter = c.with_rank(1, family.rank, "filter");
    const WindowAttrs attrs = conv_window(c.attrs(), family.rejection);
    c.set_output(0, forward_shape(family, attrs, c.with_rank(0, family.rank, "input"), filter));
  };
  const auto gradient = [&family](GradientContext& g) {
    if (g.needs(0)) g.set(0, input_gradient(family, g, g.input(1), g.upstream()));
    if (g.needs(1)) g.set(1, filter_gradient(family, g, g.input(0), g.upstream()));
  };
  const auto work = [&family](const Attrs& attrs, DType dtype, std::span<const Shape> inputs, const Shape&) {
    return describe(Conv::Pass::forward, attrs, dtype, inputs[0], as_grouped(family, inputs[1]));
  };
  return with_window_work({.name = family.forward, .shape = shape, .gradient = gradient}, {{0, 1}, 1, work});
}

/// `input_sizes` is the whole shape or, for images, may be only the height and the width.
Shape backprop_input_shape(const ShapeContext& c, const WindowAttrs& window, const Shape& filter, int64_t batch) {
  const int64_t count = c.with_rank(0, 1, "input_sizes")[0];
  if (count == unknown) return window.shape_of({batch, unknown, unknown, unknown, unknown});
  if (count == 2 && window.rank() == 4) {
    const Shape sizes = merge(c.new_shape(0), Shape::of_rank(2));
    return window.shape_of({batch, 1, sizes[0], sizes[1], filter[filter_inputs]});
  }
  ImageDims dims = window.dims_of(spelled_shape(c, 0, window.rank(), "input_sizes"));
  if (dims[batch_axis] == unknown) dims[batch_axis] = batch;
  return window.shape_of(dims);
}

/// Some versions of the gradient ops take the tensor whose gradient they give, and not its sizes.
enum class Takes : uint8_t { sizes, tensor };

OpSpec backprop_input_op(const Family& family, std::string_view name, Takes takes) {
  const auto shape = [&family, takes](ShapeContext& c) {
    const WindowAttrs window = conv_window(c.attrs(), family.rejection);
    const Shape filter = c.with_rank(1, family.rank, "filter");
    const Shape dy = c.with_rank(2, family.rank, "out_backprop");
    const Shape input =
        takes == Takes::sizes ? backprop_input_shape(c, window, filter, dy[0]) : c.with_rank(0, family.rank, "input");
    check_matches_result(dy, convolved(family, window, input, filter), "out_backprop");
    c.set_output(0, input);
  };
  const auto work = [&family](const Attrs& attrs, DType dtype, std::span<const Shape> inputs, const Shape& dx) {
    return describe(Conv::Pass::input_gradient, attrs, dtype, dx, as_grouped(family, inputs[1]));
  };
  return with_window_work({.name = name, .shape = shape}, {{2, 1}, 1, work});
}

OpSpec backprop_input_op(const Family& family) {
  OpSpec spec = backprop_input_op(family, family.backprop_input, Takes::sizes);
  spec.gradient = [&family](GradientContext& g) {
    if (g.needs(1)) g.set(1, filter_gradient(family, g, g.upstream(), g.input(2)));
    if (g.needs(2)) g.set(2, convolve(family, g, g.upstream(), g.input(1)));
  };
  return spec;
}

OpSpec backprop_filter_op(const Family& family, std::string_view name, Takes takes) {
  const auto shape = [&family, takes](ShapeContext& c) {
    const Shape filter = takes == Takes::sizes ? spelled_shape(c, 1, family.rank, "filter_sizes")
                                               : c.with_rank(1, family.rank, "filter");
    const WindowAttrs window = conv_window(c.attrs(), Code::invalid_argument);
    const Shape result = convolved(family, window, c.with_rank(0, family.rank, "input"), filter);
    check_matches_result(c.with_rank(2, family.rank, "out_backprop"), result, "out_backprop");
    c.set_output(0, filter);
  };
  const auto work = [&family](const Attrs& attrs, DType dtype, std::span<const Shape> inputs, const Shape& dw) {
    return describe(Conv::Pass::filter_gradient, attrs, dtype, inputs[0], as_grouped(family, dw));
  };
  return with_window_work({.name = name, .shape = shape}, {{0, 2}, WindowOp::output, work});
}

OpSpec backprop_filter_op(const Family& family) {
  OpSpec spec = backprop_filter_op(family, family.backprop_filter, Takes::sizes);
  spec.gradient = [&family](GradientContext& g) {
    if (g.needs(0)) g.set(0, input_gradient(family, g, g.upstream(), g.input(2)));
    if (g.needs(2)) g.set(2, convolve(family, g, g.input(0), g.upstream()));
  };
  return spec;
}

void check_groups(int64_t groups, int64_t channels, const Shape& filter) {
  if (groups < 1) throw InvalidArgument("groups is {}, but must be at least 1.", groups);
  if (Shape{channels}.compatible_with({multiply_sizes(groups, filter[filter_inputs])})) return;
  throw InvalidArgument("the input has {} channels, but filter {} takes {} for each of {} groups.", channels, filter,
                        filter[filter_inputs], groups);
}

void any_conv_shape(ShapeContext& c) {
  const WindowAttrs window = conv_window(c.attrs(), Code::invalid_argument);
  const int64_t batch_dims = c.attr<int64_t>("batch_dims");
  if (batch_dims < 0 || batch_dims > max_rank) {
    throw InvalidArgument("batch_dims is {}, but must be from 0 to {}.", batch_dims, max_rank);
  }
  const int batch_rank = static_cast<int>(batch_dims);
  const Shape input = c.with_rank(0, batch_rank + window.rank() - 1, "input");
  const Shape filter = c.with_rank(1, window.rank(), "filter");
  const Shape images = with_one_batch_axis(input, window.rank());
  check_groups(c.attr<int64_t>("groups"), window.dims_of(images)[channel_axis], filter);
  const Shape result = forward_shape(planar, window, images, filter);
  c.set_output(0, concatenate(input.slice(0, batch_rank), without_axis(result, 0)));
}

Primitive describe_any_conv(const Attrs& attrs, DType dtype, std::span<const Shape> inputs, const Shape&) {
  return describe(Conv::Pass::forward, attrs, dtype, with_one_batch_axis(inputs[0], inputs[1].rank()), inputs[1]);
}

// The fused ops end with these two inputs. One that resizes has a `size` before them.
int paddings_input(int input_count) { return input_count - 2; }
int filter_input(int input_count) { return input_count - 1; }
bool resizes(int input_count) { return input_count == 4; }

/// A reflection leaves out the edge itself.
int64_t skipped_by_mirror(const Attrs& attrs) { return attrs.get<std::string>("mode") == "REFLECT" ? 1 : 0; }

Shape mirror_padded(const Shape& images, const Dims& paddings, int64_t skipped) {
  Dims sizes = images.dims();
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    const auto [least, most] = std::minmax(paddings[2 * axis], paddings[2 * axis + 1]);
    const bool is_spatial = axis == 1 || axis == 2;
    if (least < 0 || (most > 0 && (!is_spatial || (sizes[axis] != unknown && most > sizes[axis] - skipped)))) {
      throw InvalidArgument(
          "paddings {} must be zero for the batch and the channels, and otherwise from zero to what "
          "images {} have to mirror.",
          paddings, images);
    }
    sizes[axis] = add_sizes(sizes[axis], least + most);
  }
  return sizes;
}

void fused_conv_shape(ShapeContext& c) {
  const WindowAttrs window = conv_window(c.attrs(), Code::invalid_argument);
  Shape images = c.with_rank(0, 4, "input");
  if (c.running() && images.size() == 0) throw InvalidArgument("input {} must not be empty.", images);
  if (resizes(c.input_count())) {
    const Shape size = spelled_shape(c, 1, 2, "size");
    if (size.size() == 0) throw InvalidArgument("size is {}, but must be positive.", size);
    images = {images[0], size[0], size[1], images[3]};
  }
  const int paddings = paddings_input(c.input_count());
  if (!c.shape(paddings).compatible_with({4, 2})) {
    throw InvalidArgument("paddings must have shape [4, 2], but has shape {}.", c.shape(paddings));
  }
  const std::optional<Dims> amounts = c.indices(paddings);
  images = amounts ? mirror_padded(images, *amounts, skipped_by_mirror(c.attrs()))
                   : Shape{images[0], unknown, unknown, images[3]};
  const Shape filter = c.with_rank(filter_input(c.input_count()), 4, "filter");
  check_groups(1, images[3], filter);
  c.set_output(0, forward_shape(planar, window, images, filter));
}

/// The place in an axis of `length` that each place of the padded axis mirrors.
Dims mirrored_places(int64_t length, int64_t before, int64_t after, int64_t skipped) {
  Dims places;
  for (int64_t at = -before; at < length + after; ++at) {
    places.push_back(at < 0 ? skipped - 1 - at : at < length ? at : 2 * length - 1 - skipped - at);
  }
  return places;
}

/// These `places` of an axis that is resized to `length` by linear interpolation.
Tensor interpolated(const Tensor& images, int axis, int64_t length, bool aligns_corners, const Dims& places,
                    ThreadPool& pool) {
  const AroundAxis layout(images.shape(), axis);
  const int64_t corner = aligns_corners && length > 1 ? 1 : 0;
  const float scale = static_cast<float>(layout.length - corner) / static_cast<float>(length - corner);
  Dims lower;
  Dims upper;
  std::vector<float> fractions;
  for (const int64_t place : places) {
    const float source = static_cast<float>(place) * scale;
    lower.push_back(std::min(static_cast<int64_t>(source), layout.length - 1));
    upper.push_back(std::min(lower.back() + 1, layout.length - 1));
    fractions.push_back(source - static_cast<float>(lower.back()));
  }
  Tensor result = gathered(images, axis, lower, pool);
  const Tensor next = gathered(images, axis, upper, pool);
  const Shape shape{layout.outer, std::ssize(places), layout.inner};
  const Map::Input dense{images.dtype(), broadcast_strides(shape, shape)};
  const Expr a = Expr::input(0, images.dtype());
  const Expr b = Expr::input(1, images.dtype());
  const Map blend{.shape = shape,
                  .inputs = {dense, dense, {DType::float32, broadcast_strides({shape[1], 1}, shape)}},
                  .outputs = {a + (b - a) * cast(Expr::input(2, DType::float32), images.dtype())}};
  run_primitive(blend, {result.data(), next.data(), fractions.data()}, {result.data()}, pool);
  return result;
}

Kernel fused_conv_kernel(const Attrs& attrs) {
  return [attrs](KernelContext& c) {
    const bool is_resized = resizes(c.input_count());
    const Dims paddings = c.input(paddings_input(c.input_count())).as_indices();
    Tensor images = c.input(0);
    for (const int axis : {2, 1}) {
      const int64_t length = is_resized ? c.input(1).as_indices()[axis - 1] : images.shape()[axis];
      const Dims places = mirrored_places(length, paddings[2 * axis], paddings[2 * axis + 1], skipped_by_mirror(attrs));
      images = is_resized
                   ? interpolated(images, axis, length, attrs.get<bool>("resize_align_corners"), places, c.pool())
                   : gathered(images, axis, places, c.pool());
    }
    const Tensor& filter = c.input(filter_input(c.input_count()));
    run_primitive(describe(Conv::Pass::forward, attrs, images.dtype(), images.shape(), filter.shape()),
                  {images.data(), filter.data()}, {c.output(0).data()}, c.pool());
  };
}

}  // namespace

OpTable conv_ops() {
  OpTable table{
      backprop_input_op(planar, "Conv2DBackpropInputV2", Takes::tensor),
      backprop_filter_op(planar, "Conv2DBackpropFilterV2", Takes::tensor),
      backprop_input_op(volumetric, "Conv3DBackpropInput", Takes::tensor),
      backprop_filter_op(volumetric, "Conv3DBackpropFilter", Takes::tensor),
      with_window_work({.name = "Conv", .shape = any_conv_shape}, {{0, 1}, 1, describe_any_conv}),
      {.name = "FusedPadConv2D", .shape = fused_conv_shape, .kernel = fused_conv_kernel},
      {.name = "FusedResizeAndPadConv2D", .shape = fused_conv_shape, .kernel = fused_conv_kernel},
  };
  for (const Family* family : {&planar, &volumetric, &depthwise}) {
    table.insert(table.end(), {forward_op(*family), backprop_input_op(*family), backprop_filter_op(*family)});
  }
  return table;
}

}  // namespace runnel
