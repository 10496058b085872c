// The ops take only images, so a sequence goes through them as an image of one row.

#include "runnel/learn/window_layers.h"

#include "runnel/api/image.h"
#include "runnel/api/nn.h"
#include "runnel/functions/composing.h"
#include "runnel/graph/operators.h"
#include "runnel/learn/layer_parts.h"

namespace runnel::learn {
namespace {

enum class Layout : bool { sequence, image };

void check_each_at_least(PerAxis sizes, int64_t least, std::string_view what) {
  check_at_least(std::min(sizes.height, sizes.width), least, what);
  if (std::max(sizes.height, sizes.width) > INT32_MAX) throw InvalidArgument("{} must fit in 32 bits", what);
}

Layout layout_of(const AnyOperand& x) {
  if (x.shape().rank() == 3) return Layout::sequence;
  check_rank(x, 4, "[batch, time, channels] or [batch, height, width, channels]");
  return Layout::image;
}

/// `sizes` for the image that the ops see. `neutral` is the number that leaves an axis alone.
PerAxis planar(PerAxis sizes, Layout layout, int64_t neutral = 1) {
  if (layout == Layout::image) return sizes;
  if (sizes.height != sizes.width) {
    throw InvalidArgument("a sequence has one axis, so it takes one number and not {{{}, {}}}", sizes.height,
                          sizes.width);
  }
  return {neutral, sizes.width};
}

AnyOperand as_image(const AnyOperand& x, FunctionRef<AnyOperand(const AnyOperand&)> f) {
  if (layout_of(x) == Layout::image) return f(x);
  return squeeze(f(expand_dims(x, 1)), {.squeeze_dims = {1}});
}

std::vector<int64_t> over_all_axes(PerAxis sizes) { return {1, sizes.height, sizes.width, 1}; }

std::string padding_name(Padding padding) {
  return padding == Padding::causal ? "EXPLICIT" : padding == Padding::same ? "SAME" : "VALID";
}

/// `size * factor + extra` along an axis, as a constant if it is known.
AnyOperand enlarged_size(const AnyOperand& x, int axis, int64_t factor, int64_t extra = 0) {
  if (x.shape()[axis] == unknown) return size_along(x, axis) * factor + extra;
  return constant<int32_t>(x.scope(), Shape{x.shape()[axis], factor}.size() + extra);
}

/// The four kinds of convolution of an image, each without its bias.
class Convolution {
 public:
  using Kind = AnyOperand (Convolution::*)(const AnyOperand&) const;

  Convolution(Kind kind, Layout layout, int64_t filters, PerAxis window, ConvOptions options)
      : kind_(kind), layout_(layout), filters_(filters), window_(planar(window, layout)), options_(std::move(options)) {
    options_.strides = planar(options_.strides, layout);
    options_.dilation = planar(options_.dilation, layout);
    check_options();
  }

  AnyOperand operator()(const AnyOperand& x) const {
    const bool is_image = layout_ == Layout::image;
    check_rank(x, is_image ? 4 : 3, is_image ? "[batch, height, width, channels]" : "[batch, time, channels]");
    return options_.activation(as_image(x, [&](const AnyOperand& image) {
      const AnyOperand y = (this->*kind_)(image);
      const AnyOperand bias = bias_of(y, "bias", {y.shape()[-1]}, options_);
      return bias.valid() ? nn::bias_add(y, bias) : y;
    }));
  }

  AnyOperand plain(const AnyOperand& x) const {
    const int64_t channels = channels_of(x);
    if (channels != unknown && channels % options_.groups != 0) {
      throw InvalidArgument("its {} channels do not divide into {} groups", channels, options_.groups);
    }
    const int64_t in_group = channels == unknown ? unknown : channels / options_.groups;
    return apply("Conv2D", {x, kernel(x, "kernel", window_, in_group, filters_)});
  }

  AnyOperand depthwise(const AnyOperand& x) const { return filter_channels(x, "kernel"); }

  AnyOperand separable(const AnyOperand& x) const {
    const AnyOperand y = filter_channels(x, "depthwise_kernel");
    return nn::conv2d(y, kernel(y, "pointwise_kernel", 1, channels_of(y), filters_),
                      {.strides = over_all_axes(1), .padding = "VALID"});
  }

  AnyOperand transposed(const AnyOperand& x) const {
    const auto size = [&](int axis, int64_t PerAxis::* of) {
      const int64_t stride = options_.strides.*of;
      const int64_t overhang = options_.padding == Padding::valid ? std::max<int64_t>(reach(of) - stride, 0) : 0;
      return enlarged_size(x, axis, stride, overhang);
    };
    const AnyOperand sizes = pack({size_along(x, 0), size(1, &PerAxis::height), size(2, &PerAxis::width), filters_});
    return apply("Conv2DBackpropInput", {sizes, kernel(x, "kernel", window_, filters_, channels_of(x)), x});
  }

 private:
  void check_options() const {
    check_at_least(filters_, 1, "a convolution's number of filters");
    check_each_at_least(window_, 1, "a convolution's window");
    check_each_at_least(options_.strides, 1, "a convolution's strides");
    check_each_at_least(options_.dilation, 1, "a convolution's dilation");
    check_at_least(options_.groups, 1, "a convolution's number of groups");
    check_at_least(options_.depth_multiplier, 1, "a convolution's depth multiplier");
    const bool is_plain = kind_ == &Convolution::plain;
    const bool is_transposed = kind_ == &Convolution::transposed;
    if (options_.groups > 1 && !is_plain) throw InvalidArgument("only conv1d and conv2d take groups");
    if (filters_ % options_.groups != 0) {
      throw InvalidArgument("{} filters do not divide into {} groups", filters_, options_.groups);
    }
    if (options_.depth_multiplier > 1 && (is_plain || is_transposed)) {
      throw InvalidArgument("only depthwise and separable convolutions take a depth multiplier");
    }
    if (options_.padding == Padding::causal && (layout_ == Layout::image || is_transposed)) {
      throw InvalidArgument("causal padding is for 1-D convolutions that are not transposed");
    }
  }

  /// How far the dilated window stretches along an axis.
  int64_t reach(int64_t PerAxis::* of) const { return (window_.*of - 1) * options_.dilation.*of + 1; }

  AnyOperand kernel(const AnyOperand& x, std::string_view name, PerAxis window, int64_t rows, int64_t columns) const {
    if (layout_ == Layout::image) return kernel_of(x, name, {window.height, window.width, rows, columns}, options_);
    return expand_dims(kernel_of(x, name, {window.width, rows, columns}, options_), 0);
  }

  AnyOperand filter_channels(const AnyOperand& x, std::string_view name) const {
    return apply("DepthwiseConv2dNative", {x, kernel(x, name, window_, channels_of(x), options_.depth_multiplier)});
  }

  /// The three ops have the same attributes.
  AnyOperand apply(std::string_view op, std::initializer_list<AnyOperand> inputs) const {
    std::vector<int64_t> margins;
    if (options_.padding == Padding::causal) margins = {0, 0, 0, 0, reach(&PerAxis::width) - 1, 0, 0, 0};
    return apply_op(op, inputs,
                    {{"strides", over_all_axes(options_.strides)},
                     {"padding", padding_name(options_.padding)},
                     {"explicit_paddings", margins},
                     {"dilations", over_all_axes(options_.dilation)}})
        .outputs[0];
  }

  Kind kind_;
  Layout layout_;
  int64_t filters_;
  PerAxis window_;
  ConvOptions options_;
};

Layer convolution(const char* name, Convolution::Kind kind, Layout layout, int64_t filters, PerAxis window,
                  const ConvOptions& options) {
  return named_or(options.name, name, Convolution(kind, layout, filters, window, options));
}

Layer pooling(const char* name, const char* op, PerAxis window, const PoolOptions& options) {
  const PerAxis strides = options.strides.value_or(window);
  check_each_at_least(window, 1, "a pool's window");
  check_each_at_least(strides, 1, "a pool's strides");
  if (options.padding == Padding::causal) throw InvalidArgument("causal padding is for convolutions, and not pools");
  return named(name, [=](const AnyOperand& x) {
    const Attrs attrs{{"ksize", over_all_axes(planar(window, layout_of(x)))},
                      {"strides", over_all_axes(planar(strides, layout_of(x)))},
                      {"padding", padding_name(options.padding)}};
    return as_image(x, [&](const AnyOperand& image) { return apply_op(op, {image}, attrs).outputs[0]; });
  });
}

std::vector<int> spatial_axes(const AnyOperand& x) {
  if (x.shape().rank() < 3) throw InvalidArgument("its input needs an axis between the batch and the channels");
  std::vector<int> axes;
  for (int axis = 1; axis < x.shape().rank() - 1; ++axis) axes.push_back(axis);
  return axes;
}

}  // namespace

Layer conv1d(int64_t filters, int64_t window, ConvOptions options) {
  return convolution("conv1d", &Convolution::plain, Layout::sequence, filters, window, options);
}

Layer conv2d(int64_t filters, PerAxis window, ConvOptions options) {
  return convolution("conv2d", &Convolution::plain, Layout::image, filters, window, options);
}

Layer depthwise_conv1d(int64_t window, ConvOptions options) {
  return convolution("depthwise_conv1d", &Convolution::depthwise, Layout::sequence, 1, window, options);
}

Layer depthwise_conv2d(PerAxis window, ConvOptions options) {
  return convolution("depthwise_conv2d", &Convolution::depthwise, Layout::image, 1, window, options);
}

Layer separable_conv1d(int64_t filters, int64_t window, ConvOptions options) {
  return convolution("separable_conv1d", &Convolution::separable, Layout::sequence, filters, window, options);
}

Layer separable_conv2d(int64_t filters, PerAxis window, ConvOptions options) {
  return convolution("separable_conv2d", &Convolution::separable, Layout::image, filters, window, options);
}

Layer conv1d_transpose(int64_t filters, int64_t window, ConvOptions options) {
  return convolution("conv1d_transpose", &Convolution::transposed, Layout::sequence, filters, window, options);
}

Layer conv2d_transpose(int64_t filters, PerAxis window, ConvOptions options) {
  return convolution("conv2d_transpose", &Convolution::transposed, Layout::image, filters, window, options);
}

Layer max_pool(PerAxis window, PoolOptions options) { return pooling("max_pool", "MaxPool", window, options); }

Layer average_pool(PerAxis window, PoolOptions options) { return pooling("average_pool", "AvgPool", window, options); }

Layer global_max_pool() {
  return named("global_max_pool", [](const AnyOperand& x) { return math::max(x, spatial_axes(x)); });
}

Layer global_average_pool() {
  return named("global_average_pool", [](const AnyOperand& x) { return math::mean(x, spatial_axes(x)); });
}

Layer upsampling(PerAxis factor, Interpolation interpolation) {
  check_each_at_least(factor, 1, "upsampling's factor");
  return named("upsampling", [=](const AnyOperand& x) {
    const PerAxis by = planar(factor, layout_of(x));
    return as_image(x, [&](const AnyOperand& image) {
      const AnyOperand size = pack({enlarged_size(image, 1, by.height), enlarged_size(image, 2, by.width)});
      if (interpolation == Interpolation::nearest) {
        return image::resize_nearest_neighbor(image, size, {.half_pixel_centers = true});
      }
      return cast_to(image::resize_bilinear(image, size, {.half_pixel_centers = true}), x.dtype());
    });
  });
}

Layer zero_padding(PerAxis size) {
  check_each_at_least(size, 0, "zero_padding's size");
  return named("zero_padding", [=](const AnyOperand& x) {
    const PerAxis by = planar(size, layout_of(x), 0);
    return as_image(x, [&](const AnyOperand& image) {
      return pad(image, {{0, 0}, {by.height, by.height}, {by.width, by.width}, {0, 0}});
    });
  });
}

}  // namespace runnel::learn
