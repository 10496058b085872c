// Grey-level dilation: the largest sum of a pixel and the filter's value for it, in each window and channel.

#include "runnel/graph/gradient_context.h"
#include "runnel/ops/nn/cells.h"
#include "runnel/ops/nn/window.h"

namespace runnel {
namespace {

Shape dilated(const ShapeContext& c) {
  const WindowAttrs attrs(c.attrs());
  const Shape input = c.with_rank(0, 4, "input");
  const ImageDims images = attrs.dims_of(input);
  attrs.check_steps_are_spatial(Code::unimplemented);
  const Shape filter = c.with_rank(1, 3, "filter");
  if (!Shape{input[-1]}.compatible_with({filter[-1]})) {
    throw InvalidArgument("input {} and filter {} must have the same number of channels.", input, filter);
  }
  const int64_t channels = input[-1] == unknown ? filter[-1] : input[-1];
  return attrs.result_shape(images[batch_axis], attrs.window(images, attrs.window_sizes(filter)), channels);
}

void find_dilated(const WindowAttrs& attrs, const KernelContext& c, MaximaRequest request) {
  const ImageDims images = attrs.dims_of(c.input(0).shape());
  const Window window = attrs.window(images, attrs.window_sizes(c.input(1).shape()));
  request.filter = &c.input(1);
  request.keeps_leading_nan = false;
  find_maxima(Cells(images[batch_axis], window, images[channel_axis]), c.input(0), request, c.pool());
}

Kernel dilation_kernel(const Attrs& attrs) {
  return [window = WindowAttrs(attrs)](KernelContext& c) { find_dilated(window, c, {.values = &c.output(0)}); };
}

/// The ops that give the gradient of each input of Dilation2D.
constexpr std::array backprop_names{"Dilation2DBackpropInput", "Dilation2DBackpropFilter"};

void dilation_gradient(GradientContext& g) {
  for (const int input : {0, 1}) {
    if (!g.needs(input)) continue;
    g.set(input, apply_with_window(backprop_names[input], {g.input(0), g.input(1), g.upstream()}, g.attrs()));
  }
}

OpSpec backprop_op(int input) {
  const bool is_filter = input == 1;
  const auto shape = [input, is_filter](ShapeContext& c) {
    check_matches_result(c.shape(2), dilated(c), "out_backprop");
    c.set_output(0, c.with_rank(input, is_filter ? 3 : 4, "input"));
  };
  const auto kernel = [is_filter](const Attrs& attrs) -> Kernel {
    return [is_filter, window = WindowAttrs(attrs)](KernelContext& c) {
      const Tensor& dy = c.input(2);
      Tensor places(DType::int64, dy.shape());
      find_dilated(window, c, {.places = &places, .within_filter = is_filter});
      sum_at_places(dy, places, is_filter ? 1 : dy.shape()[0], c.output(0), c.pool());
    };
  };
  return {.name = backprop_names[input], .shape = shape, .kernel = kernel};
}

}  // namespace

OpTable dilation_ops() {
  return {
      {.name = "Dilation2D",
       .shape = [](ShapeContext& c) { c.set_output(0, dilated(c)); },
       .kernel = dilation_kernel,
       .gradient = dilation_gradient},
      backprop_op(0),
      backprop_op(1),
  };
}

}  // namespace runnel
