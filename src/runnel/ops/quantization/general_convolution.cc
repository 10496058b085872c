#include "runnel/ops/quantization/general_convolution.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <protozero/pbf_reader.hpp>

#include "runnel/base/memory.h"
#include "runnel/compute/step.h"
#include "runnel/compute/strided_copy.h"
#include "runnel/ops/array/moving.h"
#include "runnel/ops/nn/arrays.h"

namespace runnel {
namespace {

using Layout = GeneralConvolution::Layout;

/// The message has three fields for each of the input, the filter and the output: two axes and then a list of them.
std::array<Layout, 3> parse_layouts(const std::string& message) {
  std::array<Layout, 3> layouts;
  try {
    for (protozero::pbf_reader reader(message); reader.next();) {
      const uint32_t field = reader.tag() - 1;
      const bool is_list = field % 3 == 2;
      const bool is_known = field / 3 < layouts.size();
      if (is_known && reader.wire_type() == protozero::pbf_wire_type::varint) {
        Layout& layout = layouts[field / 3];
        if (is_list) layout.spatial.push_back(0);
        (is_list ? layout.spatial.back() : field % 3 == 0 ? layout.batch : layout.features) = reader.get_int64();
      } else if (is_known && is_list && reader.wire_type() == protozero::pbf_wire_type::length_delimited) {
        for (const int64_t axis : reader.get_packed_int64()) layouts[field / 3].spatial.push_back(axis);
      } else {
        reader.skip();
      }
    }
  } catch (const protozero::exception& error) {
    throw InvalidArgument("dimension_numbers is not a serialized message of dimension numbers: {}", error.what());
  }
  std::swap(layouts[1].batch, layouts[1].features);  // The filter names its input features first.
  return layouts;
}

/// The axes in the order of an array with its channels last.
Dims channels_last(const Layout& layout) {
  Dims axes{layout.batch};
  for (const int64_t axis : layout.spatial) axes.push_back(axis);
  axes.push_back(layout.features);
  return axes;
}

Dims picked(const Dims& values, const Dims& axes) {
  Dims result;
  for (const int64_t axis : axes) result.push_back(values[axis]);
  return result;
}

/// An attribute with `count` numbers, each at least `least`, which an empty one stands for.
Dims list_of(const Attrs& attrs, std::string_view name, size_t count, int64_t least) {
  constexpr int64_t most = std::numeric_limits<int32_t>::max();
  const auto& values = attrs.get<std::vector<int64_t>>(name);
  if (values.empty()) return Dims(count, least);
  if (values.size() != count || std::ranges::min(values) < least || std::ranges::max(values) > most) {
    throw InvalidArgument("{} is {}, but needs {} numbers from {} to {}.", name, Dims(values), count, least, most);
  }
  return Dims(values);
}

int64_t dilated(int64_t size, int64_t dilation) {
  return size <= 0 ? size : add_sizes(multiply_sizes(size - 1, dilation), 1);
}

Tensor gathered(const Tensor& from, const Shape& shape, const Dims& strides, ThreadPool& pool) {
  Tensor result(from.dtype(), shape);
  run_primitive(Copy{from.dtype(), shape, {.strides = strides}}, {from.data()}, {result.data()}, pool);
  return result;
}

/// Removes the first spatial axis of images [batch, spatial..., groups, channels] and of their filter. Its outputs
/// join the batch and its taps join the channels.
void fold_axis(const WindowAxis& axis, Tensor& images, Tensor& filter, ThreadPool& pool) {
  const Shape& shape = images.shape();
  const int64_t channels = shape[-1];
  const Shape between = shape.slice(2, shape.rank() - 1);
  const int64_t slab = between.size() * channels;
  const Shape folded = concatenate(concatenate({shape[0] * axis.output}, between), {axis.size * channels});
  const Dims strides{axis.input * slab, axis.output > 1 ? axis.stride * slab : 0, channels,
                     axis.size > 1 ? axis.dilation * slab : 0, 1};
  images =
      gathered(images, {shape[0], axis.output, between.size(), axis.size, channels}, strides, pool).reshaped(folded);
  const int rank = filter.rank();
  const Shape taps = concatenate(filter.shape().slice(1, rank - 2), {axis.size * channels, filter.shape()[-1]});
  filter = with_axis_moved(filter, 0, rank - 3, pool).reshaped(taps);
}

}  // namespace

GeneralConvolution::GeneralConvolution(const Attrs& attrs, Shape lhs, Shape rhs)
    : lhs_(std::move(lhs)),
      rhs_(std::move(rhs)),
      batch_groups_(attrs.get<int64_t>("batch_group_count")),
      feature_groups_(attrs.get<int64_t>("feature_group_count")) {
  if (lhs_.rank() != rhs_.rank() || lhs_.rank() < 3) {
    throw InvalidArgument("lhs has shape {} and rhs {}, but they need the same rank, of at least 3.", lhs_, rhs_);
  }
  read_layouts(attrs.get<std::string>("dimension_numbers"));
  check_groups();
  read_window(attrs);
}

void GeneralConvolution::read_layouts(const std::string& dimension_numbers) {
  Dims all_axes(lhs_.rank());
  std::iota(all_axes.begin(), all_axes.end(), 0);
  std::array<Layout, 3> layouts = parse_layouts(dimension_numbers);
  if (layouts[0].spatial.empty()) layouts.fill({0, 1, Shape(all_axes).slice(2, lhs_.rank()).dims()});
  for (const Layout& layout : layouts) {
    if (std::ranges::is_permutation(channels_last(layout), all_axes)) continue;
    throw InvalidArgument("dimension_numbers gives an array the axes {}, but must name each of {} once.",
                          channels_last(layout), all_axes);
  }
  lhs_layout_ = layouts[0];
  rhs_layout_ = layouts[1];
  output_layout_ = layouts[2];
}

void GeneralConvolution::check_groups() const {
  const auto check_divides = [](std::string_view name, int64_t groups, int64_t size, std::string_view what) {
    if (groups > 0 && (size == unknown || size % groups == 0)) return;
    throw InvalidArgument("{} is {}, but must be positive and divide the {} {}.", name, groups, size, what);
  };
  const int64_t features = lhs_[lhs_layout_.features];
  check_divides("feature_group_count", feature_groups_, features, "features of lhs");
  check_divides("feature_group_count", feature_groups_, rhs_[rhs_layout_.batch], "output features");
  check_divides("batch_group_count", batch_groups_, lhs_[lhs_layout_.batch], "examples of lhs");
  check_divides("batch_group_count", batch_groups_, rhs_[rhs_layout_.batch], "output features");
  const int64_t taken = rhs_[rhs_layout_.features];
  if (features != unknown && taken != unknown && features / feature_groups_ != taken) {
    throw InvalidArgument("lhs {} has {} features in each group, but rhs {} takes {}. Check dimension_numbers.", lhs_,
                          features / feature_groups_, rhs_, taken);
  }
}

void GeneralConvolution::read_window(const Attrs& attrs) {
  const size_t count = lhs_layout_.spatial.size();
  const auto& padding = attrs.get<std::string>("padding");
  const bool is_listed = !attrs.get<std::vector<int64_t>>("explicit_padding").empty();
  if (is_listed ? padding != "EXPLICIT" : padding != "SAME" && padding != "VALID") {
    throw InvalidArgument(R"(padding is "{}", but must be "SAME" or "VALID", or "EXPLICIT" with explicit_padding.)",
                          padding);
  }
  const Dims listed = list_of(attrs, "explicit_padding", 2 * count, 0);
  const Dims strides = list_of(attrs, "window_strides", count, 1);
  const Dims dilations = list_of(attrs, "rhs_dilation", count, 1);
  lhs_dilations_ = list_of(attrs, "lhs_dilation", count, 1);
  for (size_t i = 0; i < count; ++i) {
    WindowAxis& w = window_.emplace_back(
        WindowAxis{unknown, unknown, rhs_[rhs_layout_.spatial[i]], strides[i], dilations[i], listed[2 * i]});
    const int64_t input = dilated(lhs_[lhs_layout_.spatial[i]], lhs_dilations_[i]);
    const int64_t reach = dilated(w.size, w.dilation);
    if (input == unknown || reach == unknown) continue;
    int64_t added = listed[2 * i] + listed[2 * i + 1];
    if (padding == "SAME") {
      const int64_t last_window_room = input == 0 ? w.stride : (input - 1) % w.stride + 1;
      added = std::max<int64_t>(reach - last_window_room, 0);
      w.pad_before = added / 2;
    }
    w.input = add_sizes(input, added);
    w.output = (add_sizes(w.input, w.stride) - reach) / w.stride;
    if (w.output < 0) {
      throw InvalidArgument("a window that spans {} does not fit {} elements. Use more padding.", reach, w.input);
    }
  }
}

int64_t GeneralConvolution::output_batch() const {
  const int64_t batch = lhs_[lhs_layout_.batch];
  return batch == unknown ? unknown : batch / batch_groups_;
}

Shape GeneralConvolution::output_shape() const {
  Dims dims(lhs_.rank());
  dims[output_layout_.batch] = output_batch();
  dims[output_layout_.features] = rhs_[rhs_layout_.batch];
  for (size_t i = 0; i < window_.size(); ++i) dims[output_layout_.spatial[i]] = window_[i].output;
  return dims;
}

/// `lhs` dilated and padded, as [batch, spatial..., groups, channels]. Each group holds what its outputs read.
Tensor GeneralConvolution::spread(const Tensor& lhs, int64_t groups, ThreadPool& pool) const {
  const int64_t channels = rhs_[rhs_layout_.features];
  Dims sizes{output_batch()};
  for (const WindowAxis& axis : window_) sizes.push_back(axis.input);
  Tensor images = Tensor::zeros(lhs.dtype(), concatenate(sizes, {groups, channels}));
  Strided to = dense_layout(concatenate(sizes, {groups * channels}));
  Dims part = picked(lhs_.dims(), channels_last(lhs_layout_));
  for (size_t i = 0; i < window_.size(); ++i) {
    to.offset += window_[i].pad_before * to.strides[i + 1];
    if (part[i + 1] > 1) to.strides[i + 1] *= lhs_dilations_[i];
  }
  Strided from{.strides = picked(dense_strides(lhs_), channels_last(lhs_layout_))};
  const int64_t parts = batch_groups_ == 1 ? 1 : groups;
  part[0] = output_batch();
  part.back() = groups * channels / parts;
  for (int64_t i = 0; i < parts; ++i, to.offset += channels) {
    from.offset = i / (groups / batch_groups_) * part[0] * from.strides[0] +
                  i / (groups / feature_groups_) * channels * from.strides.back();
    StridedCopy(lhs.dtype(), part, from, to)(lhs.data(), images.data(), pool);
  }
  return images;
}

Shape GeneralConvolution::sums_shape() const {
  const int64_t pixels = Shape(picked(output_shape().dims(), output_layout_.spatial)).size();
  return {output_batch(), pixels, batch_groups_, rhs_[rhs_layout_.batch] / batch_groups_};
}

Tensor GeneralConvolution::sums(const Centered& lhs, const Centered& rhs, ThreadPool& pool) const {
  const Shape result = sums_shape();
  if (result.size() == 0 || lhs_.size() == 0 || rhs_.size() == 0) return Tensor::zeros(DType::int32, result);

  Conv conv{.output_channels = rhs_[rhs_layout_.batch], .groups = std::lcm(batch_groups_, feature_groups_)};
  Centered images{spread(lhs.codes, conv.groups, pool), lhs.zero_points, lhs.reach};
  Dims filter_axes = channels_last(rhs_layout_);
  std::ranges::rotate(filter_axes, filter_axes.begin() + 1);
  Centered filter = rhs;
  filter.codes = gathered(rhs.codes, picked(rhs_.dims(), filter_axes), picked(dense_strides(rhs_), filter_axes), pool);
  std::span<const WindowAxis> axes = window_;
  for (; axes.size() > conv.window.size(); axes = axes.subspan(1)) fold_axis(axes[0], images.codes, filter.codes, pool);
  std::ranges::copy_backward(axes, conv.window.end());
  for (WindowAxis& axis : conv.window) axis.pad_before = 0;
  conv.batch = images.codes.shape()[0];
  conv.input_channels = conv.groups * images.codes.shape()[-1];
  return integer_convolution(conv, images, filter, result, pool);
}

Tensor GeneralConvolution::as_output(const Tensor& results, ThreadPool& pool) const {
  Tensor output(results.dtype(), output_shape());
  const Dims axes = channels_last(output_layout_);
  const Shape shape = picked(output.shape().dims(), axes);
  const Strided to{.strides = picked(dense_strides(output.shape()), axes)};
  StridedCopy(output.dtype(), shape, dense_layout(shape), to)(results.data(), output.data(), pool);
  return output;
}

}  // namespace runnel
