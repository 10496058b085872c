// Maximum and average pooling over two or three axes, and their gradients.

#include "runnel/compute/window/pool.h"
#include "runnel/graph/call.h"
#include "runnel/graph/gradient_context.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/nn/cells.h"
#include "runnel/ops/nn/window.h"

namespace runnel {
namespace {

/// A window's attributes and its `ksize`.
struct PoolAttrs {
  WindowAttrs window;
  ImageDims size;

  explicit PoolAttrs(const Attrs& attrs) : window(attrs), size(window.list(attrs, "ksize")) {}

  bool pools_channels() const { return size[channel_axis] > 1; }
  Window slide_over(const ImageDims& images) const { return window.window(images, size); }
  Cells cells(const Shape& images) const {
    const ImageDims dims = window.dims_of(images);
    return {dims[batch_axis], slide_over(dims), dims[channel_axis]};
  }
};

void check_channel_pooling(const PoolAttrs& attrs, Pool::Pass pass, int64_t channels) {
  const int64_t size = attrs.size[channel_axis];
  if (pass != Pool::Pass::max || attrs.window.rank() != 4) {
    throw Unimplemented("only MaxPool pools channels. Set their ksize to 1, not {}.", size);
  }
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

/// The shape of the pooling of `input`, whose rank is known.
Shape pooled(const Attrs& op_attrs, Pool::Pass pass, const Shape& input) {
  const PoolAttrs attrs(op_attrs);
  if (attrs.size[batch_axis] > 1 || attrs.window.strides()[batch_axis] > 1) {
    throw Unimplemented("the batch cannot be pooled. Set its ksize and stride to 1, not {} and {}.",
                        attrs.size[batch_axis], attrs.window.strides()[batch_axis]);
  }
  for (const ImageAxis axis : spatial_axes) {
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
  return attrs.window.result_shape(dims[batch_axis], window, dims[channel_axis]);
}

template <Pool::Pass Pass>
Primitive describe(const Attrs& op_attrs, DType dtype, std::span<const Shape> inputs, const Shape& result) {
  const PoolAttrs attrs(op_attrs);
  const ImageDims x = attrs.window.dims_of(
      with_one_batch_axis(Pass == Pool::Pass::average_gradient ? result : inputs[0], attrs.window.rank()));
  if (!attrs.pools_channels()) return Pool{dtype, Pass, x[batch_axis], x[channel_axis], attrs.slide_over(x)};
  // Each pixel is an image of one row and one channel.
  const int64_t size = attrs.size[channel_axis];
  const WindowAxis channels{.input = x[channel_axis], .output = x[channel_axis] / size, .size = size, .stride = size};
  return Pool{dtype, Pass, Shape{x[batch_axis], x[height_axis], x[width_axis]}.size(), 1, {{{}, {}, channels}}};
}

int rank_of_images(const Attrs& attrs) {
  const auto format = attrs.get_or<std::string>("data_format", "NHWC");
  return format == "NDHWC" || format == "NCDHW" ? 5 : 4;
}

/// "MaxPool" or "MaxPool3D", and then `suffix`.
std::string relative(std::string stem, const Attrs& attrs, std::string_view suffix) {
  if (rank_of_images(attrs) == 5) stem += "3D";
  return stem += suffix;
}

Shape images_of(const ShapeContext& c) { return c.with_rank(0, rank_of_images(c.attrs()), "input"); }

/// The pooling of an op's first input, or only its rank if the window is an input that is not known.
Shape pooled_input(const ShapeContext& c, Pool::Pass pass, std::optional<int> window_inputs = {}) {
  const Shape input = images_of(c);
  const std::optional<Attrs> attrs = window_attrs(c, window_inputs);
  return attrs ? pooled(*attrs, pass, input) : Shape::of_rank(input.rank());
}

Shape pooled_blocks(const ShapeContext& c, std::optional<int> window_inputs) {
  const Shape input = c.with_rank(0, 5, "input");
  const std::optional<Attrs> attrs = window_attrs(c, window_inputs);
  if (!attrs) return Shape::of_rank(5);
  if (PoolAttrs(*attrs).pools_channels())
    throw Unimplemented("blocks of channels cannot be pooled. Set their ksize to 1.");
  return concatenate(input.slice(0, 2), pooled(*attrs, Pool::Pass::max, with_one_batch_axis(input, 4)).slice(1, 4));
}

template <Pool::Pass Pass>
OpSpec forward_op(std::string_view name, void (*gradient)(GradientContext&), std::optional<int> window_inputs = {}) {
  const auto shape = [window_inputs](ShapeContext& c) {
    c.set_output(
        0, has_channel_blocks(c.attrs()) ? pooled_blocks(c, window_inputs) : pooled_input(c, Pass, window_inputs));
  };
  return with_window_work({.name = name, .shape = shape, .gradient = gradient},
                          {.inputs = {0}, .describe = describe<Pass>, .window_inputs = window_inputs});
}

/// Applies a relative of MaxPool to three tensors, with the window of the op that is being differentiated.
AnyOperand apply_to_maxima(const char* suffix, GradientContext& g, const AnyOperand& y, const AnyOperand& grad) {
  std::string name = relative("MaxPool", g.attrs(), suffix);
  if (g.attrs().find("ksize")) return apply_with_window(name, {g.input(0), y, grad}, g.attrs());
  const int window = g.input_count() - 2;
  return apply_with_window(name += "V2", {g.input(0), y, grad, g.input(window), g.input(window + 1)}, g.attrs());
}

void max_pool_gradient(GradientContext& g) { g.set(0, apply_to_maxima("Grad", g, g.output(), g.upstream())); }

/// MaxPoolGrad and MaxPoolGradGrad are linear in `grad`, and each is the other's adjoint.
auto differentiated_by(const char* adjoint) {
  return [adjoint](GradientContext& g) {
    for (const int input : {0, 1}) {
      if (g.needs(input)) g.set(input, apply_op("ZerosLike", {g.input(input)}).outputs[0]);
    }
    if (g.needs(2)) g.set(2, apply_to_maxima(adjoint, g, g.input(1), g.upstream()));
  };
}

auto max_pool_grad_shape(std::optional<int> window_inputs) {
  return [window_inputs](ShapeContext& c) {
    const Shape result = pooled_input(c, Pool::Pass::max_gradient, window_inputs);
    check_matches_result(c.shape(1), result, "orig_output");
    check_matches_result(c.shape(2), result, "grad");
    c.set_output(0, images_of(c));
  };
}

OpSpec max_pool_grad_op(std::string_view name, std::optional<int> window_inputs = {}) {
  return with_window_work(
      {.name = name, .shape = max_pool_grad_shape(window_inputs), .gradient = differentiated_by("GradGrad")},
      {.inputs = {0, 2}, .describe = describe<Pool::Pass::max_gradient>, .window_inputs = window_inputs});
}

/// In three dimensions, TensorFlow gives a window's whole gradient to each element that is this near its maximum.
constexpr float tie_distance = 1e-5F;

Kernel max_pool_3d_grad_kernel(const Attrs& op_attrs) {
  return [attrs = PoolAttrs(op_attrs)](KernelContext& c) {
    const auto read = [&](int input) {
      const Tensor& images = c.input(input);
      return attrs.window.to_channels_last(converted(images, DType::float32, images.shape(), c.pool()), c.pool());
    };
    const Tensor x = read(0);
    const Tensor y = read(1);
    const Tensor dy = read(2);
    Tensor dx(DType::float32, x.shape());
    const ImageDims dims = attrs.window.dims_of(c.input(0).shape());
    const Pool pool{DType::float32, Pool::Pass::max_gradient, dims[batch_axis], dims[channel_axis],
                    attrs.slide_over(dims)};
    run_tied_max_gradient(pool, tie_distance, std::array{x.data(), dy.data(), y.data()}, dx.data(), c.pool());
    c.set_output(0,
                 converted(attrs.window.to_own_layout(dx, c.pool()), c.output_dtype(0), c.output_shape(0), c.pool()));
  };
}

void pick_at_maxima(const PoolAttrs& attrs, KernelContext& c) {
  const WindowAttrs& window = attrs.window;
  Tensor places(DType::int64, window.channels_last_shape(c.output_shape(0)));
  find_maxima(attrs.cells(c.input(0).shape()), window.to_channels_last(c.input(0), c.pool()), {.places = &places},
              c.pool());
  c.set_output(0,
               window.to_own_layout(picked(window.to_channels_last(c.input(2), c.pool()), places, c.pool()), c.pool()));
}

void check_like_input(const ShapeContext& c, int grad) {
  if (c.shape(grad).compatible_with(c.shape(0))) return;
  throw InvalidArgument("grad has shape {}, but must have that of the forward op's input, {}.", c.shape(grad),
                        c.shape(0));
}

OpSpec max_pool_grad_grad_op(std::string_view name, std::optional<int> window_inputs = {}) {
  const auto shape = [window_inputs](ShapeContext& c) {
    const Shape result = pooled_input(c, Pool::Pass::max_gradient, window_inputs);
    check_matches_result(c.shape(1), result, "orig_output");
    check_like_input(c, 2);
    c.set_output(0, merge(result, c.shape(1)));
  };
  const auto kernel = [window_inputs](const Attrs& attrs) -> Kernel {
    return [attrs, window_inputs](KernelContext& c) {
      pick_at_maxima(PoolAttrs(window_attrs(attrs, c, window_inputs)), c);
    };
  };
  return {.name = name, .shape = shape, .kernel = kernel, .gradient = differentiated_by("Grad")};
}

/// TensorFlow's ops that record maxima check a window over the channels as MaxPool does, but then keep every channel.
Shape pooled_with_argmax(const ShapeContext& c) {
  const Shape result = pooled_input(c, Pool::Pass::max);
  const PoolAttrs attrs(c.attrs());
  if (!attrs.pools_channels()) return result;
  const ImageDims x = attrs.window.dims_of(images_of(c));
  return attrs.window.result_shape(x[batch_axis], attrs.slide_over(x), x[channel_axis]);
}

void with_argmax_shape(ShapeContext& c) {
  for (const int output : {0, 1}) c.set_output(output, pooled_with_argmax(c));
}

Kernel with_argmax_kernel(const Attrs& attrs) {
  return [attrs](KernelContext& c) {
    const Tensor& x = c.input(0);
    Tensor places(DType::int64, c.output_shape(1));
    const bool counts_batch = attrs.get<bool>("include_batch_in_index");
    find_maxima(PoolAttrs(attrs).cells(x.shape()), x,
                {.values = &c.output(0), .places = &places, .within_image = !counts_batch}, c.pool());
    c.set_output(1, converted(places, c.output_dtype(1), places.shape(), c.pool()));
  };
}

void with_argmax_gradient(GradientContext& g) {
  g.set(0, apply_with_window("MaxPoolGradWithArgmax", {g.input(0), g.upstream(), g.output(1)}, g.attrs()));
}

/// The `argmax` input as places in the whole of the first input, checked.
Tensor recorded_places(const Attrs& attrs, const KernelContext& c) {
  const Shape& images = c.input(0).shape();
  const Tensor argmax = converted(c.input(2), DType::int64, c.input(2).shape(), c.pool());
  Tensor places(DType::int64, argmax.shape());
  if (places.size() == 0) return places;
  const int64_t image_size = c.input(0).size() / images[0];
  const int64_t count = places.size() / images[0];
  const bool counts_batch = attrs.get<bool>("include_batch_in_index");
  c.pool().for_ranges(images[0], count, [&](int64_t begin, int64_t end) {
    for (int64_t image = begin; image < end; ++image) {
      const int64_t first = counts_batch ? image * image_size : 0;
      int64_t* place = places.values<int64_t>().data() + image * count;
      for (const int64_t index : argmax.values<int64_t>().subspan(image * count, count)) {
        if (index < first || index >= first + image_size) {
          throw InvalidArgument(
              "argmax has {} for image {}, whose indices are from {} to {}. Check include_batch_in_index.", index,
              image, first, first + image_size - 1);
        }
        *place++ = index - first + image * image_size;
      }
    }
  });
  return places;
}

OpSpec grad_with_argmax_op() {
  const auto shape = [](ShapeContext& c) {
    const Shape result = pooled_with_argmax(c);
    check_matches_result(c.shape(1), result, "grad");
    check_matches_result(c.shape(2), result, "argmax");
    c.set_output(0, images_of(c));
  };
  const auto kernel = [](const Attrs& attrs) -> Kernel {
    return [attrs](KernelContext& c) {
      sum_at_places(c.input(1), recorded_places(attrs, c), c.input(0).shape()[0], c.output(0), c.pool());
    };
  };
  return {.name = "MaxPoolGradWithArgmax", .shape = shape, .kernel = kernel};
}

OpSpec grad_grad_with_argmax_op() {
  const auto shape = [](ShapeContext& c) {
    const Shape result = pooled_with_argmax(c);
    check_like_input(c, 1);
    check_matches_result(c.shape(2), result, "argmax");
    c.set_output(0, merge(result, c.shape(2)));
  };
  const auto kernel = [](const Attrs& attrs) -> Kernel {
    return [attrs](KernelContext& c) { c.set_output(0, picked(c.input(1), recorded_places(attrs, c), c.pool())); };
  };
  return {.name = "MaxPoolGradGradWithArgmax", .shape = shape, .kernel = kernel};
}

void avg_pool_grad_shape(ShapeContext& c) {
  const Shape input = spelled_shape(c, 0, rank_of_images(c.attrs()), "orig_input_shape");
  check_matches_result(c.shape(1), pooled(c.attrs(), Pool::Pass::average_gradient, input), "grad");
  c.set_output(0, input);
}

void avg_pool_gradient(GradientContext& g) {
  g.set(0, apply_with_window(relative("AvgPool", g.attrs(), "Grad"), {sizes_of(g.input(0)), g.upstream()}, g.attrs()));
}

void avg_pool_grad_gradient(GradientContext& g) {
  g.set(1, apply_with_window(relative("AvgPool", g.attrs(), ""), {g.upstream()}, g.attrs()));
}

OpSpec avg_pool_grad_op(std::string_view name) {
  return with_window_work({.name = name, .shape = avg_pool_grad_shape, .gradient = avg_pool_grad_gradient},
                          {.inputs = {1}, .describe = describe<Pool::Pass::average_gradient>});
}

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
      forward_op<max>("MaxPool3D", max_pool_gradient),
      {.name = "MaxPool3DGrad",
       .shape = max_pool_grad_shape(std::nullopt),
       .kernel = max_pool_3d_grad_kernel,
       .gradient = differentiated_by("GradGrad")},
      max_pool_grad_grad_op("MaxPool3DGradGrad"),
      {.name = "MaxPoolWithArgmax",
       .shape = with_argmax_shape,
       .kernel = with_argmax_kernel,
       .gradient = with_argmax_gradient},
      grad_with_argmax_op(),
      grad_grad_with_argmax_op(),
      forward_op<average>("AvgPool", avg_pool_gradient),
      forward_op<average>("AvgPool3D", avg_pool_gradient),
      avg_pool_grad_op("AvgPoolGrad"),
      avg_pool_grad_op("AvgPool3DGrad"),
  };
}

}  // namespace runnel
