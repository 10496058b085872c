// 2-D convolution and its two gradients, each of which is differentiated by the other two.

#include "runnel/graph/gradient_context.h"
#include "runnel/ops/array/moving.h"
#include "runnel/ops/nn/window.h"

namespace runnel {
namespace {

enum FilterAxis : uint8_t { filter_height, filter_width, filter_inputs, filter_outputs };

/// A convolution op and its two gradients.
struct Family {
  std::string_view forward;
  std::string_view backprop_input;
  std::string_view backprop_filter;
  /// The filter's last two axes are the input's channels, and how many outputs each gives by itself.
  bool is_depthwise;
};

constexpr Family ordinary{"Conv2D", "Conv2DBackpropInput", "Conv2DBackpropFilter", false};
constexpr Family depthwise{"DepthwiseConv2dNative", "DepthwiseConv2dNativeBackpropInput",
                           "DepthwiseConv2dNativeBackpropFilter", true};

/// The shape under which Conv2D would take the same filter.
Shape as_grouped(const Family& family, const Shape& filter) {
  if (!family.is_depthwise) return filter;
  return {filter[filter_height], filter[filter_width], 1,
          multiply_sizes(filter[filter_inputs], filter[filter_outputs])};
}

/// `Rejection` is the error for a stride or dilation that is not spatial. TensorFlow's differs from op to op.
template <class Rejection>
WindowAttrs conv_window(const Attrs& attrs) {
  const WindowAttrs window(attrs);
  for (const auto& [name, steps] : {std::pair{"strides", window.strides()}, {"dilations", window.dilations()}}) {
    if (steps[batch_axis] == 1 && steps[channel_axis] == 1) continue;
    throw Rejection("{} is {}, but must be 1 for the batch and the channels.", name, window.shape_of(steps));
  }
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

/// The shape of the convolution of `input` with `filter`, both of rank 4.
Shape convolved(const Family& family, const WindowAttrs& attrs, const Shape& input, const Shape& given) {
  const ImageDims images = attrs.dims_of(input);
  if (family.is_depthwise && !Shape{images[channel_axis]}.compatible_with({given[filter_inputs]})) {
    throw InvalidArgument("input {} has {} channels, but filter {} takes {}.", input, images[channel_axis], given,
                          given[filter_inputs]);
  }
  const Shape filter = as_grouped(family, given);
  check_channels(input, images[channel_axis], filter);
  const Window window = attrs.window(images, filter[filter_height], filter[filter_width]);
  return attrs.shape_of({images[batch_axis], window[1].output, window[2].output, filter[filter_outputs]});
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
          .window = window.window(images, filter[filter_height], filter[filter_width])};
}

template <const Family& F>
AnyOperand convolve(GradientContext& g, const AnyOperand& input, const AnyOperand& filter) {
  return apply_with_window(F.forward, {input, filter}, g.attrs());
}

template <const Family& F>
AnyOperand input_gradient(GradientContext& g, const AnyOperand& input, const AnyOperand& filter, const AnyOperand& dy) {
  return apply_with_window(F.backprop_input, {sizes_of(input), filter, dy}, g.attrs());
}

template <const Family& F>
AnyOperand filter_gradient(GradientContext& g, const AnyOperand& input, const AnyOperand& filter,
                           const AnyOperand& dy) {
  return apply_with_window(F.backprop_filter, {input, sizes_of(filter), dy}, g.attrs());
}

template <const Family& F>
OpSpec conv2d() {
  const auto shape = [](ShapeContext& c) {
    const Shape filter = c.with_rank(1, 4, "filter");
    if (filter[filter_height] == 0 || filter[filter_width] == 0) {
      throw InvalidArgument("filter {} must have a height and a width of at least 1.", filter);
    }
    const WindowAttrs attrs = conv_window<Unimplemented>(c.attrs());
    const Shape input = c.with_rank(0, 4, "input");
    check_window_fits(attrs.window(attrs.dims_of(input), filter[filter_height], filter[filter_width]));
    c.set_output(0, convolved(F, attrs, input, filter));
  };
  const auto gradient = [](GradientContext& g) {
    if (g.needs(0)) g.set(0, input_gradient<F>(g, g.input(0), g.input(1), g.upstream()));
    if (g.needs(1)) g.set(1, filter_gradient<F>(g, g.input(0), g.input(1), g.upstream()));
  };
  const auto work = [](const Attrs& attrs, DType dtype, std::span<const Shape> inputs, const Shape&) -> Primitive {
    return describe(Conv::Pass::forward, attrs, dtype, inputs[0], as_grouped(F, inputs[1]));
  };
  return with_window_work({.name = F.forward, .shape = shape, .gradient = gradient}, {{0, 1}, 1, work});
}

/// `input_sizes` is either the whole shape, or only the height and the width.
Shape backprop_input_shape(const ShapeContext& c, const WindowAttrs& window, const Shape& filter, int64_t batch) {
  const int64_t count = c.with_rank(0, 1, "input_sizes")[0];
  if (count == unknown) return window.shape_of({batch, unknown, unknown, unknown});
  if (count == 2) {
    const Shape sizes = merge(c.new_shape(0), Shape::of_rank(2));
    return window.shape_of({batch, sizes[0], sizes[1], filter[filter_inputs]});
  }
  ImageDims dims = window.dims_of(spelled_shape(c, 0, "input_sizes"));
  if (dims[batch_axis] == unknown) dims[batch_axis] = batch;
  return window.shape_of(dims);
}

template <const Family& F>
OpSpec conv2d_backprop_input() {
  const auto shape = [](ShapeContext& c) {
    const WindowAttrs window = conv_window<Unimplemented>(c.attrs());
    const Shape filter = c.with_rank(1, 4, "filter");
    const Shape dy = c.with_rank(2, 4, "out_backprop");
    const Shape input = backprop_input_shape(c, window, filter, dy[0]);
    check_matches_result(dy, convolved(F, window, input, filter), "out_backprop");
    c.set_output(0, input);
  };
  const auto gradient = [](GradientContext& g) {
    if (g.needs(1)) g.set(1, filter_gradient<F>(g, g.upstream(), g.input(1), g.input(2)));
    if (g.needs(2)) g.set(2, convolve<F>(g, g.upstream(), g.input(1)));
  };
  const auto work = [](const Attrs& attrs, DType dtype, std::span<const Shape> inputs, const Shape& dx) -> Primitive {
    return describe(Conv::Pass::input_gradient, attrs, dtype, dx, as_grouped(F, inputs[1]));
  };
  return with_window_work({.name = F.backprop_input, .shape = shape, .gradient = gradient}, {{2, 1}, 1, work});
}

template <const Family& F>
OpSpec conv2d_backprop_filter() {
  const auto shape = [](ShapeContext& c) {
    const Shape filter = spelled_shape(c, 1, "filter_sizes");
    const Shape result = convolved(F, conv_window<InvalidArgument>(c.attrs()), c.with_rank(0, 4, "input"), filter);
    check_matches_result(c.with_rank(2, 4, "out_backprop"), result, "out_backprop");
    c.set_output(0, filter);
  };
  const auto gradient = [](GradientContext& g) {
    if (g.needs(0)) g.set(0, input_gradient<F>(g, g.input(0), g.upstream(), g.input(2)));
    if (g.needs(2)) g.set(2, convolve<F>(g, g.input(0), g.upstream()));
  };
  const auto work = [](const Attrs& attrs, DType dtype, std::span<const Shape> inputs, const Shape& dw) -> Primitive {
    return describe(Conv::Pass::filter_gradient, attrs, dtype, inputs[0], as_grouped(F, dw));
  };
  return with_window_work({.name = F.backprop_filter, .shape = shape, .gradient = gradient},
                          {{0, 2}, WindowOp::output, work});
}

}  // namespace

OpTable conv_ops() {
  return {conv2d<ordinary>(),  conv2d_backprop_input<ordinary>(),  conv2d_backprop_filter<ordinary>(),
          conv2d<depthwise>(), conv2d_backprop_input<depthwise>(), conv2d_backprop_filter<depthwise>()};
}

}  // namespace runnel
