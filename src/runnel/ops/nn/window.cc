#include "runnel/ops/nn/window.h"

#include <algorithm>
#include <limits>

#include "runnel/base/memory.h"
#include "runnel/compute/step.h"
#include "runnel/graph/call.h"

namespace runnel {
namespace {

constexpr int64_t max_attribute = std::numeric_limits<int32_t>::max();
constexpr std::array image_axes{batch_axis, height_axis, width_axis, channel_axis};

using Permutation = std::array<int, 4>;
constexpr Permutation to_channels_last{0, 2, 3, 1};
constexpr Permutation to_channels_first{0, 3, 1, 2};

Shape permuted(const Shape& shape, const Permutation& order) {
  return {shape[order[0]], shape[order[1]], shape[order[2]], shape[order[3]]};
}

Tensor transposed(const Tensor& images, const Permutation& order, ThreadPool& pool) {
  Tensor result(images.dtype(), permuted(images.shape(), order));
  Copy copy{.dtype = images.dtype(), .shape = result.shape()};
  const Dims strides = dense_strides(images.shape());
  for (const int axis : order) copy.from.strides.push_back(strides[axis]);
  run_primitive(copy, {images.data()}, {result.data()}, pool);
  return result;
}

[[noreturn]] void throw_too_large(ImageAxis axis, const WindowAxis& w) {
  throw InvalidArgument(
      "a window of size {} does not fit the {} of {}, with dilation {}. Use larger images or more padding.", w.size,
      axis == height_axis ? "height" : "width", w.input, w.dilation);
}

Attrs with_window(Attrs attrs, const Dims& ksize, const Dims& strides) {
  attrs.set("ksize", std::vector(ksize.begin(), ksize.end()));
  attrs.set("strides", std::vector(strides.begin(), strides.end()));
  return attrs;
}

void run_window_op(const WindowOp& op, const Attrs& attrs, KernelContext& c) {
  const bool is_channels_first = WindowAttrs(attrs).is_channels_first();
  std::vector<Shape> shapes;
  std::vector<Tensor> arrays;
  for (const int input : op.inputs) {
    const Tensor& array = c.input(input);
    shapes.push_back(array.shape());
    arrays.push_back(is_channels_first && input != op.filter ? transposed(array, to_channels_last, c.pool()) : array);
  }
  const Shape& shape = c.output_shape(0);
  const bool transposes_result = is_channels_first && op.filter != WindowOp::output;
  Tensor result(c.output_dtype(0), transposes_result ? permuted(shape, to_channels_last) : shape);
  run_primitive(op.describe(attrs, result.dtype(), shapes, shape), {arrays.front().data(), arrays.back().data()},
                {result.data()}, c.pool());
  c.set_output(0, transposes_result ? transposed(result, to_channels_first, c.pool()) : std::move(result));
}

}  // namespace

WindowAttrs::WindowAttrs(const Attrs& attrs)
    : is_channels_first_(attrs.get<std::string>("data_format") == "NCHW"),
      pads_to_same_size_(attrs.get<std::string>("padding") == "SAME"),
      strides_(list(attrs, "strides")) {
  const auto& format = attrs.get<std::string>("data_format");
  if (!is_channels_first_ && format != "NHWC") {
    throw InvalidArgument(R"(data_format "{}" is not supported. Use "NHWC" or "NCHW".)", format);
  }
  if (attrs.find("dilations")) dilations_ = list(attrs, "dilations");
  if (attrs.find("explicit_paddings")) read_explicit_paddings(attrs);
}

void WindowAttrs::read_explicit_paddings(const Attrs& attrs) {
  const auto& paddings = attrs.get<std::vector<int64_t>>("explicit_paddings");
  if (attrs.get<std::string>("padding") != "EXPLICIT") {
    if (paddings.empty()) return;
    throw InvalidArgument(R"(explicit_paddings is {}, but must be empty unless padding is "EXPLICIT".)",
                          Dims(paddings));
  }
  if (paddings.size() != 8 || std::ranges::min(paddings) < 0 || std::ranges::max(paddings) > max_attribute) {
    throw InvalidArgument("explicit_paddings is {}, but needs 8 numbers from 0 to {}: before and after each axis.",
                          Dims(paddings), max_attribute);
  }
  for (const ImageAxis axis : image_axes) {
    before_[axis] = paddings[2 * position(axis)];
    after_[axis] = paddings[2 * position(axis) + 1];
  }
  if (explicit_padding(batch_axis) > 0 || explicit_padding(channel_axis) > 0) {
    throw InvalidArgument("explicit_paddings is {}, but must be zero for the batch and the channels.", Dims(paddings));
  }
}

size_t WindowAttrs::position(ImageAxis axis) const { return is_channels_first_ ? to_channels_last[axis] : int{axis}; }

ImageDims WindowAttrs::list(const Attrs& attrs, std::string_view name) const {
  const auto& values = attrs.get<std::vector<int64_t>>(name);
  if (values.size() != 4 || std::ranges::min(values) < 1 || std::ranges::max(values) > max_attribute) {
    throw InvalidArgument("{} is {}, but needs 4 numbers from 1 to {}, one for each axis.", name, Dims(values),
                          max_attribute);
  }
  return dims_of(values);
}

ImageDims WindowAttrs::dims_of(const Shape& images) const {
  ImageDims dims;
  for (const ImageAxis axis : image_axes) dims[axis] = images[position(axis)];
  return dims;
}

Shape WindowAttrs::shape_of(const ImageDims& dims) const {
  const Shape shape(dims);
  return is_channels_first_ ? permuted(shape, to_channels_first) : shape;
}

WindowAxis WindowAttrs::slide(ImageAxis axis, int64_t input, int64_t size) const {
  WindowAxis w{input, unknown, size, strides_[axis], dilations_[axis], before_[axis]};
  // With these limits and those on the attributes, nothing below overflows.
  constexpr int64_t max_input = int64_t{1} << 61;
  if (size > max_attribute || input > max_input) {
    throw InvalidArgument("cannot slide a window of size {} over {} elements. The limits are {} and {}.", size, input,
                          max_attribute, max_input);
  }
  if (input == unknown) return w;
  const int64_t reach = (size - 1) * w.dilation + 1;
  if (pads_to_same_size_) {
    w.output = ceil_div(input, w.stride);
    w.pad_before = std::max<int64_t>((w.output - 1) * w.stride + reach - input, 0) / 2;
  } else if (size != unknown) {
    // The division rounds towards zero, as TensorFlow's does, so a window that is a little too large gives no outputs.
    w.output = (input + before_[axis] + after_[axis] - reach + w.stride) / w.stride;
    if (w.output < 0) throw_too_large(axis, w);
  }
  return w;
}

Window WindowAttrs::window(const ImageDims& images, int64_t height, int64_t width) const {
  return {WindowAxis{}, slide(height_axis, images[height_axis], height), slide(width_axis, images[width_axis], width)};
}

void check_window_fits(const Window& window) {
  for (const ImageAxis axis : {height_axis, width_axis}) {
    if (window[axis].input > 0 && window[axis].output == 0) throw_too_large(axis, window[axis]);
  }
}

Shape spelled_shape(const ShapeContext& context, int input, std::string_view what) {
  const int64_t count = context.with_rank(input, 1, what)[0];
  if (count != unknown && count != 4) throw InvalidArgument("{} must hold 4 sizes, but holds {}.", what, count);
  return merge(context.new_shape(input), Shape::of_rank(4));
}

void check_matches_result(const Shape& shape, const Shape& result, std::string_view what) {
  if (shape.compatible_with(result)) return;
  throw InvalidArgument("{} has shape {}, but the forward op gives {}. Pass the same sizes and attributes to both.",
                        what, shape, result);
}

std::optional<Attrs> window_attrs(const ShapeContext& context, std::optional<int> window_inputs) {
  if (!window_inputs) return context.attrs();
  context.with_rank(*window_inputs, 1, "ksize");
  context.with_rank(*window_inputs + 1, 1, "strides");
  const std::optional<Dims> ksize = context.indices(*window_inputs);
  const std::optional<Dims> strides = context.indices(*window_inputs + 1);
  if (!ksize || !strides) return std::nullopt;
  return with_window(context.attrs(), *ksize, *strides);
}

Attrs window_attrs(const Attrs& attrs, const KernelContext& context, std::optional<int> window_inputs) {
  if (!window_inputs) return attrs;
  return with_window(attrs, context.input(*window_inputs).as_indices(), context.input(*window_inputs + 1).as_indices());
}

OpSpec with_window_work(OpSpec spec, const WindowOp& op) {
  spec.work = [op](const ShapeContext& c) -> std::optional<Work> {
    const std::optional<Attrs> attrs = window_attrs(c, op.window_inputs);
    if (!attrs || WindowAttrs(*attrs).is_channels_first() || !c.output(0).is_known()) return std::nullopt;
    std::vector<Shape> shapes;
    for (const int input : op.inputs) shapes.push_back(c.shape(input));
    return Work{.primitive = op.describe(*attrs, c.output_dtype(0), shapes, c.output(0)), .inputs = op.inputs};
  };
  spec.kernel = [op](const Attrs& attrs) -> Kernel {
    return [op, attrs](KernelContext& c) { run_window_op(op, window_attrs(attrs, c, op.window_inputs), c); };
  };
  return spec;
}

AnyOperand apply_with_window(std::string_view name, std::initializer_list<AnyOperand> inputs, const Attrs& attrs) {
  Attrs window;
  for (const char* attribute : {"ksize", "strides", "dilations", "padding", "explicit_paddings", "data_format"}) {
    const AttrValue* value = attrs.find(attribute);
    // Not every relative has `explicit_paddings`, which is empty where it is not used.
    if (value && !(*value == AttrValue(std::vector<int64_t>()))) window.set(attribute, *value);
  }
  return apply_op(name, inputs, std::move(window)).outputs[0];
}

AnyOperand sizes_of(const AnyOperand& x) { return apply_op("Shape", {x}).outputs[0]; }

}  // namespace runnel
