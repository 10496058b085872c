// Adding one number to each channel.

#include "runnel/api/nn.h"
#include "runnel/graph/operators.h"
#include "runnel/ops/math/elementwise.h"

namespace runnel {
namespace {

/// BiasAddV1 has no such attribute.
std::string data_format(const Attrs& attrs) { return attrs.get_or<std::string>("data_format", "NHWC"); }

/// The input's rank must be known.
int channel_axis(const ShapeContext& c) { return data_format(c.attrs()) == "NCHW" ? 1 : c.shape(0).rank() - 1; }

void bias_add_shape(ShapeContext& c) {
  const Shape& input = c.with_min_rank(0, 2, "the input");
  const int64_t channels = c.with_rank(1, 1, "the bias")[0];
  if (!input.has_rank() || channels == unknown) return c.set_output(0, input);
  Dims dims = input.dims();
  const int64_t given = std::exchange(dims[channel_axis(c)], channels);
  if (given != unknown && given != channels) {
    throw InvalidArgument("the bias has {} elements, but input {} has {} channels in the layout {}", channels, input,
                          given, data_format(c.attrs()));
  }
  c.set_output(0, dims);
}

Work bias_add_work(const ShapeContext& c) {
  const Shape& shape = c.shape(0);
  const DType dtype = c.dtype(0);
  Strided bias{.strides = Dims(shape.rank())};
  bias.strides[channel_axis(c)] = c.shape(1)[0] == 1 ? 0 : 1;
  return {.primitive = Map{.shape = shape,
                           .inputs = {{dtype, broadcast_strides(shape, shape)}, {dtype, bias}},
                           .outputs = {Expr::input(0, dtype) + Expr::input(1, dtype)}},
          .inputs = {0, 1}};
}

void bias_add_gradient(GradientContext& g) {
  g.set(0, g.upstream());
  if (g.needs(1)) g.set(1, nn::bias_add_grad(g.upstream(), {.data_format = data_format(g.attrs())}));
}

void bias_add_grad_shape(ShapeContext& c) {
  const Shape& input = c.with_min_rank(0, 2, "the gradient");
  c.set_output(0, {input.has_rank() ? input[channel_axis(c)] : unknown});
}

Work bias_add_grad_work(const ShapeContext& c) {
  SmallVector<bool, 8> reduced(c.shape(0).rank(), true);
  reduced[channel_axis(c)] = false;
  return reduction_work(c, {ReduceOp::sum, reduced});
}

void bias_add_grad_gradient(GradientContext& g) {
  g.set(0, nn::bias_add(zeros_like(g.input(0)), g.upstream(), {.data_format = g.attr<std::string>("data_format")}));
}

}  // namespace

OpTable bias_ops() {
  return {
      {.name = "BiasAdd", .shape = bias_add_shape, .work = bias_add_work, .gradient = bias_add_gradient},
      {.name = "BiasAddV1", .shape = bias_add_shape, .work = bias_add_work, .gradient = bias_add_gradient},
      {.name = "BiasAddGrad",
       .shape = bias_add_grad_shape,
       .work = bias_add_grad_work,
       .gradient = bias_add_grad_gradient},
  };
}

}  // namespace runnel
