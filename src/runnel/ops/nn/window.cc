#include "runnel/ops/nn/window.h"

#include <algorithm>
#include <limits>

#include "runnel/base/memory.h"
#include "runnel/compute/step.h"
#include "runnel/graph/call.h"
#include "runnel/ops/array/moving.h"
#include "runnel/ops/nn/arrays.h"

namespace runnel {
namespace {

constexpr int64_t max_attribute = std::numeric_limits<int32_t>::max();
constexpr std::array image_axes{batch_axis, depth_axis, height_axis, width_axis, channel_axis};

[[noreturn]] void throw_too_large(ImageAxis axis, const WindowAxis& w) {
  constexpr std::array names{"depth", "height", "width"};
  throw InvalidArgument(
      "a window of size {} does not fit the {} of {}, with dilation {}. Use larger images or more padding.", w.size,
      names[axis - depth_axis], w.input, w.dilation);
}

Attrs with_window(Attrs attrs, const Dims& ksize, const Dims& strides) {
  attrs.set("ksize", std::vector(ksize.begin(), ksize.end()));
  attrs.set("strides", std::vector(strides.begin(), strides.end()));
  return attrs;
}

Attrs with_blocks_as_images(Attrs attrs) {
  if (!has_channel_blocks(attrs)) return attrs;
  attrs.set("data_format", "NHWC");
  for (const char* name : {"ksize", "strides", "explicit_paddings"}) {
    auto values = attrs.get_or<std::vector<int64_t>>(name, {});
    const int64_t each_axis = std::ssize(values) / 4;
    std::rotate(values.begin() + each_axis, values.begin() + 2 * each_axis, values.end());
    attrs.set(name, values);
  }
  return attrs;
}

void run_window_op(const WindowOp& op, const Attrs& attrs, KernelContext& c) {
  const WindowAttrs window(attrs);
  std::vector<Shape> shapes;
  std::vector<Tensor> arrays;
  for (const int input : op.inputs) {
    const Tensor& array = c.input(input);
    shapes.push_back(array.shape());
    arrays.push_back(input == op.filter ? array : window.to_channels_last(array, c.pool()));
  }
  const Shape& shape = c.output_shape(0);
  const bool gives_filter = op.filter == WindowOp::output;
  Tensor result(c.output_dtype(0), gives_filter ? shape : window.channels_last_shape(shape));
  run_primitive(op.describe(attrs, result.dtype(), shapes, shape), {arrays.front().data(), arrays.back().data()},
                {result.data()}, c.pool());
  c.set_output(0, gives_filter ? result : window.to_own_layout(result, c.pool()));
}

}  // namespace

WindowAttrs::WindowAttrs(const Attrs& attrs) : pads_to_same_size_(attrs.get<std::string>("padding") == "SAME") {
  const auto format = attrs.get_or<std::string>("data_format", "CHANNELS_LAST");
  is_channels_first_ = format.starts_with("NC") || format == "CHANNELS_FIRST";
  // A format such as "NHWC" has a letter for each axis. Where there is none, the strides tell the rank.
  const size_t axes = format.starts_with('N') ? format.size() : attrs.get<std::vector<int64_t>>("strides").size();
  rank_ = static_cast<int>(std::clamp<size_t>(axes, 3, image_axes.size()));
  strides_ = list(attrs, "strides");
  if (!attrs.get_or<std::vector<int64_t>>("dilations", {}).empty()) dilations_ = list(attrs, "dilations");
  if (attrs.find("rates")) dilations_ = list(attrs, "rates");
  if (attrs.find("explicit_paddings")) read_explicit_paddings(attrs);
}

void WindowAttrs::read_explicit_paddings(const Attrs& attrs) {
  const auto& paddings = attrs.get<std::vector<int64_t>>("explicit_paddings");
  if (attrs.get<std::string>("padding") != "EXPLICIT") {
    if (paddings.empty()) return;
    throw InvalidArgument(R"(explicit_paddings is {}, but must be empty unless padding is "EXPLICIT".)",
                          Dims(paddings));
  }
  if (std::ssize(paddings) != 2 * rank_ || std::ranges::min(paddings) < 0 ||
      std::ranges::max(paddings) > max_attribute) {
    throw InvalidArgument("explicit_paddings is {}, but needs {} numbers from 0 to {}: before and after each axis.",
                          Dims(paddings), 2 * rank_, max_attribute);
  }
  for (const ImageAxis axis : image_axes) {
    const std::optional<int> at = position(axis);
    if (!at) continue;
    before_[axis] = paddings[2 * *at];
    after_[axis] = paddings[2 * *at + 1];
  }
  if (explicit_padding(batch_axis) > 0 || explicit_padding(channel_axis) > 0) {
    throw InvalidArgument("explicit_paddings is {}, but must be zero for the batch and the channels.", Dims(paddings));
  }
}

void WindowAttrs::check_steps_are_spatial(Code code) const {
  for (const auto& [name, steps] : {std::pair{"strides", strides_}, {"dilations", dilations_}}) {
    if (steps[batch_axis] == 1 && steps[channel_axis] == 1) continue;
    throw_error(code, fmt::format("{} is {}, but must be 1 for the batch and the channels.", name, shape_of(steps)));
  }
}

std::optional<int> WindowAttrs::position(ImageAxis axis) const {
  if (axis == batch_axis) return 0;
  if (axis == channel_axis) return is_channels_first_ ? 1 : rank_ - 1;
  const int with_channels_last = rank_ - 1 - (channel_axis - axis);
  if (with_channels_last < 1) return std::nullopt;
  return with_channels_last + (is_channels_first_ ? 1 : 0);
}

ImageDims WindowAttrs::list(const Attrs& attrs, std::string_view name) const {
  const auto& values = attrs.get<std::vector<int64_t>>(name);
  if (std::ssize(values) != rank_ || std::ranges::min(values) < 1 || std::ranges::max(values) > max_attribute) {
    throw InvalidArgument("{} is {}, but needs {} numbers from 1 to {}, one for each axis.", name, Dims(values), rank_,
                          max_attribute);
  }
  return dims_of(values);
}

ImageDims WindowAttrs::dims_of(const Shape& images) const {
  if (images.rank() != rank_) {
    throw InvalidArgument("strides has {} numbers, but needs one for each axis of {}.", rank_, images);
  }
  ImageDims dims;
  for (const ImageAxis axis : image_axes) {
    const std::optional<int> at = position(axis);
    dims[axis] = at ? images[*at] : 1;
  }
  return dims;
}

Shape WindowAttrs::shape_of(const ImageDims& dims) const {
  Dims sizes(rank_, 1);
  for (const ImageAxis axis : image_axes) {
    if (const std::optional<int> at = position(axis)) sizes[*at] = dims[axis];
  }
  return sizes;
}

ImageDims WindowAttrs::window_sizes(const Shape& filter) const {
  ImageDims sizes{1, 1, 1, 1, 1};
  const int count = rank_ - 2;
  for (int axis = 0; axis < count; ++axis) sizes[channel_axis - count + axis] = filter[axis];
  return sizes;
}

Tensor WindowAttrs::to_channels_last(const Tensor& images, ThreadPool& pool) const {
  return is_channels_first_ ? with_axis_moved(images, images.rank() - rank_ + 1, images.rank() - 1, pool) : images;
}

Tensor WindowAttrs::to_own_layout(const Tensor& images, ThreadPool& pool) const {
  return is_channels_first_ ? with_axis_moved(images, images.rank() - 1, images.rank() - rank_ + 1, pool) : images;
}

Shape WindowAttrs::channels_last_shape(const Shape& images) const {
  const int channels = images.rank() - rank_ + 1;
  return is_channels_first_ ? concatenate(without_axis(images, channels), {images[channels]}) : images;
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

Window WindowAttrs::window(const ImageDims& images, const ImageDims& sizes) const {
  Window window;
  for (const ImageAxis axis : spatial_axes) window[axis - depth_axis] = slide(axis, images[axis], sizes[axis]);
  return window;
}

Shape WindowAttrs::result_shape(int64_t batch, const Window& window, int64_t channels) const {
  return shape_of({batch, window[0].output, window[1].output, window[2].output, channels});
}

Shape with_one_batch_axis(const Shape& images, int rank) {
  const int batch_rank = images.rank() - rank + 1;
  return concatenate({images.slice(0, batch_rank).size()}, images.slice(batch_rank, images.rank()));
}

bool has_channel_blocks(const Attrs& attrs) { return attrs.get_or<std::string>("data_format", "") == "NCHW_VECT_C"; }

void check_window_fits(const Window& window) {
  for (const ImageAxis axis : spatial_axes) {
    const WindowAxis& w = window[axis - depth_axis];
    if (w.input > 0 && w.output == 0) throw_too_large(axis, w);
  }
}

Shape spelled_shape(const ShapeContext& context, int input, int rank, std::string_view what) {
  const int64_t count = context.with_rank(input, 1, what)[0];
  if (count != unknown && count != rank) {
    throw InvalidArgument("{} must hold {} sizes, but holds {}.", what, rank, count);
  }
  return merge(context.new_shape(input), Shape::of_rank(rank));
}

void check_matches_result(const Shape& shape, const Shape& result, std::string_view what) {
  if (shape.compatible_with(result)) return;
  throw InvalidArgument("{} has shape {}, but the forward op gives {}. Pass the same sizes and attributes to both.",
                        what, shape, result);
}

std::optional<Attrs> window_attrs(const ShapeContext& context, std::optional<int> window_inputs) {
  if (!window_inputs) return with_blocks_as_images(context.attrs());
  context.with_rank(*window_inputs, 1, "ksize");
  context.with_rank(*window_inputs + 1, 1, "strides");
  const std::optional<Dims> ksize = context.indices(*window_inputs);
  const std::optional<Dims> strides = context.indices(*window_inputs + 1);
  if (!ksize || !strides) return std::nullopt;
  return with_blocks_as_images(with_window(context.attrs(), *ksize, *strides));
}

Attrs window_attrs(const Attrs& attrs, const KernelContext& context, std::optional<int> window_inputs) {
  if (!window_inputs) return with_blocks_as_images(attrs);
  return with_blocks_as_images(
      with_window(attrs, context.input(*window_inputs).as_indices(), context.input(*window_inputs + 1).as_indices()));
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
  for (const char* attribute : {"ksize", "strides", "dilations", "rates", "padding", "explicit_paddings", "data_format",
                                "include_batch_in_index", "overlapping"}) {
    const AttrValue* value = attrs.find(attribute);
    // Not every relative has `explicit_paddings`, which is empty where it is not used.
    if (value && !(*value == AttrValue(std::vector<int64_t>()))) window.set(attribute, *value);
  }
  return apply_op(name, inputs, std::move(window)).outputs[0];
}

AnyOperand sizes_of(const AnyOperand& x) { return apply_op("Shape", {x}).outputs[0]; }

}  // namespace runnel
