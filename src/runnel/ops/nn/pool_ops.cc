// 2-D maximum and average pooling, and their gradients.

#include "runnel/compute/window/geometry.h"
#include "runnel/graph/call.h"
#include "runnel/graph/gradient_context.h"
#include "runnel/ops/nn/window.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {
namespace {

/// A window's attributes and its `ksize`.
struct PoolAttrs {
  WindowAttrs window;
  ImageDims size;

  explicit PoolAttrs(const Attrs& attrs) : window(attrs), size(window.list(attrs, "ksize")) {}

  bool pools_channels() const { return size[channel_axis] > 1; }
  Window slide_over(const ImageDims& images) const {
    return window.window(images, size[height_axis], size[width_axis]);
  }
};

void check_channel_pooling(const PoolAttrs& attrs, Pool::Pass pass, int64_t channels) {
  const int64_t size = attrs.size[channel_axis];
  if (pass != Pool::Pass::max) throw Unimplemented("only MaxPool pools channels. Set their ksize to 1, not {}.", size);
  if (attrs.size[height_axis] > 1 || attrs.size[width_axis] > 1) {
    throw Unimplemented("ksize {} pools both channels and pixels. Use one op for each.",
                        attrs.window.shape_of(attrs.size));
  }
  const int64_t stride = attrs.window.strides()[channel_axis];
  if (stride != size || (channels != unknown && channels % size != 0)) {
    throw Unimplemented(
        "pooling channels needs a ksize that equals the stride and divides the channels: got {}, {} and {}.", size,
        stride, channels);
  }
}

/// The shape of the pooling of `input`, which has rank 4.
Shape pooled(const Attrs& op_attrs, Pool::Pass pass, const Shape& input) {
  const PoolAttrs attrs(op_attrs);
  if (attrs.size[batch_axis] > 1 || attrs.window.strides()[batch_axis] > 1) {
    throw Unimplemented("the batch cannot be pooled. Set its ksize and stride to 1, not {} and {}.",
                        attrs.size[batch_axis], attrs.window.strides()[batch_axis]);
  }
  for (const ImageAxis axis : {height_axis, width_axis}) {
    if (attrs.window.explicit_padding(axis) < attrs.size[axis]) continue;
    throw InvalidArgument("a padding of {} leaves a window of size {} with nothing in it. Use less padding.",
                          attrs.window.explicit_padding(axis), attrs.size[axis]);
  }
  ImageDims dims = attrs.window.dims_of(input);
  if (attrs.pools_channels()) {
    check_channel_pooling(attrs, pass, dims[channel_axis]);
    if (dims[channel_axis] != unknown) dims[channel_axis] /= attrs.size[channel_axis];
    return attrs.window.shape_of(dims);
  }
  const Window window = attrs.slide_over(dims);
  if (pass == Pool::Pass::max || pass == Pool::Pass::average) check_window_fits(window);
  return attrs.window.shape_of({dims[batch_axis], window[1].output, window[2].output, dims[channel_axis]});
}

template <Pool::Pass Pass>
Primitive describe(const Attrs& op_attrs, DType dtype, std::span<const Shape> inputs, const Shape& result) {
  const PoolAttrs attrs(op_attrs);
  const ImageDims x = attrs.window.dims_of(Pass == Pool::Pass::average_gradient ? result : inputs[0]);
  if (!attrs.pools_channels()) return Pool{dtype, Pass, x[batch_axis], x[channel_axis], attrs.slide_over(x)};
  // Each pixel is an image of one row and one channel.
  const int64_t size = attrs.size[channel_axis];
  const WindowAxis channels{.input = x[channel_axis], .output = x[channel_axis] / size, .size = size, .stride = size};
  return Pool{dtype, Pass, Shape{x[batch_axis], x[height_axis], x[width_axis]}.size(), 1, {{{}, {}, channels}}};
}

/// The same for an op's first input, or only its rank if the window is an input that is not known.
Shape pooled_input(const ShapeContext& c, Pool::Pass pass, std::optional<int> window_inputs) {
  const Shape input = c.with_rank(0, 4, "input");
  const std::optional<Attrs> attrs = window_attrs(c, window_inputs);
  return attrs ? pooled(*attrs, pass, input) : Shape::of_rank(4);
}

template <Pool::Pass Pass>
OpSpec forward_op(std::string_view name, void (*gradient)(GradientContext&), std::optional<int> window_inputs = {}) {
  const auto shape = [window_inputs](ShapeContext& c) { c.set_output(0, pooled_input(c, Pass, window_inputs)); };
  return with_window_work({.name = name, .shape = shape, .gradient = gradient},
                          {.inputs = {0}, .describe = describe<Pass>, .window_inputs = window_inputs});
}

/// Applies a relative of MaxPool to three tensors, with the window of the op that is being differentiated.
AnyOperand apply_to_maxima(std::string name, GradientContext& g, const AnyOperand& y, const AnyOperand& grad) {
  if (g.attrs().find("ksize")) return apply_with_window(name, {g.input(0), y, grad}, g.attrs());
  const int window = g.input_count() - 2;
  return apply_with_window(name += "V2", {g.input(0), y, grad, g.input(window), g.input(window + 1)}, g.attrs());
}

void max_pool_gradient(GradientContext& g) { g.set(0, apply_to_maxima("MaxPoolGrad", g, g.output(), g.upstream())); }

/// MaxPoolGrad and MaxPoolGradGrad are linear in `grad`, and each is the other's adjoint.
auto differentiated_by(const char* adjoint) {
  return [adjoint](GradientContext& g) {
    for (const int input : {0, 1}) {
      if (g.needs(input)) g.set(input, apply_op("ZerosLike", {g.input(input)}).outputs[0]);
    }
    if (g.needs(2)) g.set(2, apply_to_maxima(adjoint, g, g.input(1), g.upstream()));
  };
}

OpSpec max_pool_grad_op(std::string_view name, std::optional<int> window_inputs = {}) {
  const auto shape = [window_inputs](ShapeContext& c) {
    const Shape result = pooled_input(c, Pool::Pass::max_gradient, window_inputs);
    check_matches_result(c.shape(1), result, "orig_output");
    check_matches_result(c.shape(2), result, "grad");
    c.set_output(0, c.with_rank(0, 4, "input"));
  };
  return with_window_work(
      {.name = name, .shape = shape, .gradient = differentiated_by("MaxPoolGradGrad")},
      {.inputs = {0, 2}, .describe = describe<Pool::Pass::max_gradient>, .window_inputs = window_inputs});
}

/// The offset of the first maximum in one window of an image's channel, which is where MaxPoolGrad sends its gradient.
template <class T>
int64_t find_maximum(const T* x, const ImageDims& strides, const Window& window, int64_t row, int64_t column) {
  const Range rows = covered(window[1], row);
  const Range columns = covered(window[2], column);
  int64_t best = rows.begin * strides[height_axis] + columns.begin * strides[width_axis];
  for (int64_t i = rows.begin; i < rows.end; ++i) {
    for (int64_t j = columns.begin; j < columns.end; ++j) {
      const int64_t at = i * strides[height_axis] + j * strides[width_axis];
      if (x[at] > x[best]) best = at;
    }
  }
  return best;
}

void pick_at_maxima(const PoolAttrs& attrs, KernelContext& c) {
  const Tensor& x = c.input(0);
  Tensor& result = c.output(0);
  if (result.size() == 0) return;
  const Window window = attrs.slide_over(attrs.window.dims_of(x.shape()));
  const ImageDims from = attrs.window.dims_of(dense_strides(x.shape()));
  const ImageDims to = attrs.window.dims_of(dense_strides(result.shape()));
  const ImageDims sizes = attrs.window.dims_of(result.shape());
  dispatch<Reals>(x.dtype(), [&]<class T>() {
    const T* values = x.values<T>().data();
    const T* grad = c.input(2).values<T>().data();
    T* picked = result.values<T>().data();
    c.pool().for_ranges(result.size(), 100, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const auto index = [&](ImageAxis axis) { return i / to[axis] % sizes[axis]; };
        const int64_t plane = index(batch_axis) * from[batch_axis] + index(channel_axis) * from[channel_axis];
        picked[i] = grad[plane + find_maximum(values + plane, from, window, index(height_axis), index(width_axis))];
      }
    });
  });
}

OpSpec max_pool_grad_grad_op(std::string_view name, std::optional<int> window_inputs = {}) {
  const auto shape = [window_inputs](ShapeContext& c) {
    const Shape result = pooled_input(c, Pool::Pass::max_gradient, window_inputs);
    check_matches_result(c.shape(1), result, "orig_output");
    if (!c.shape(2).compatible_with(c.shape(0))) {
      throw InvalidArgument("grad has shape {}, but must have that of orig_input, {}.", c.shape(2), c.shape(0));
    }
    c.set_output(0, merge(result, c.shape(1)));
  };
  const auto kernel = [window_inputs](const Attrs& attrs) -> Kernel {
    return [attrs, window_inputs](KernelContext& c) {
      pick_at_maxima(PoolAttrs(window_attrs(attrs, c, window_inputs)), c);
    };
  };
  return {.name = name, .shape = shape, .kernel = kernel, .gradient = differentiated_by("MaxPoolGrad")};
}

void avg_pool_grad_shape(ShapeContext& c) {
  const Shape input = spelled_shape(c, 0, "orig_input_shape");
  check_matches_result(c.shape(1), pooled(c.attrs(), Pool::Pass::average_gradient, input), "grad");
  c.set_output(0, input);
}

void avg_pool_gradient(GradientContext& g) {
  g.set(0, apply_with_window("AvgPoolGrad", {sizes_of(g.input(0)), g.upstream()}, g.attrs()));
}

void avg_pool_grad_gradient(GradientContext& g) { g.set(1, apply_with_window("AvgPool", {g.upstream()}, g.attrs())); }

}  // namespace

OpTable pool_ops() {
  using enum Pool::Pass;
  return {
      forward_op<max>("MaxPool", max_pool_gradient),
      forward_op<max>("MaxPoolV2", max_pool_gradient, 1),
      max_pool_grad_op("MaxPoolGrad"),
      max_pool_grad_op("MaxPoolGradV2", 3),
      max_pool_grad_grad_op("MaxPoolGradGrad"),
      max_pool_grad_grad_op("MaxPoolGradGradV2", 3),
      forward_op<average>("AvgPool", avg_pool_gradient),
      with_window_work({.name = "AvgPoolGrad", .shape = avg_pool_grad_shape, .gradient = avg_pool_grad_gradient},
                       {.inputs = {1}, .describe = describe<average_gradient>}),
  };
}

}  // namespace runnel
