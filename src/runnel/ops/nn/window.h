#pragma once

// What convolution and pooling share: the attributes of a sliding window, and the two layouts of images.

#include <array>
#include <cstdint>
#include <functional>
#include <span>
#include <string_view>

#include "runnel/graph/op_spec.h"
#include "runnel/graph/operand.h"

namespace runnel {

/// The axes of volumes with their channels last. An image is a volume whose depth is 1.
enum ImageAxis : uint8_t { batch_axis, depth_axis, height_axis, width_axis, channel_axis };

/// One number for each `ImageAxis`.
using ImageDims = std::array<int64_t, 5>;

/// The axes of a `Window`, in its order.
inline constexpr std::array spatial_axes{depth_axis, height_axis, width_axis};

/// `padding`, `strides`, and those of `data_format`, `explicit_paddings`, `dilations` and `rates` that the op has,
/// checked.
class WindowAttrs {
 public:
  explicit WindowAttrs(const Attrs& attrs);

  /// That of the op's images: 3, 4 or 5.
  int rank() const { return rank_; }
  bool is_channels_first() const { return is_channels_first_; }
  const ImageDims& strides() const { return strides_; }
  const ImageDims& dilations() const { return dilations_; }
  /// The larger of the two explicit paddings of an axis.
  int64_t explicit_padding(ImageAxis axis) const { return std::max(before_[axis], after_[axis]); }
  /// Throws `code` if the batch or the channels have a stride or a dilation. TensorFlow's differs from op to op.
  void check_steps_are_spatial(Code code) const;

  /// An attribute that has a positive number for each axis.
  ImageDims list(const Attrs& attrs, std::string_view name) const;
  /// These convert from and to the op's own layout.
  ImageDims dims_of(const Shape& images) const;
  Shape shape_of(const ImageDims& dims) const;
  /// The sizes of the window of a filter, whose first axes are the spatial ones.
  ImageDims window_sizes(const Shape& filter) const;

  /// These transpose images, which may have several batch axes, if the op has its channels first.
  Tensor to_channels_last(const Tensor& images, ThreadPool& pool) const;
  Tensor to_own_layout(const Tensor& images, ThreadPool& pool) const;
  Shape channels_last_shape(const Shape& images) const;

  /// How a window of these sizes slides. An axis's `output` is unknown if a size that it depends on is.
  Window window(const ImageDims& images, const ImageDims& sizes) const;
  /// The shape of the images that a window makes.
  Shape result_shape(int64_t batch, const Window& window, int64_t channels) const;

 private:
  /// Where an axis is in the op's own layout, or nothing if its images lack it.
  std::optional<int> position(ImageAxis axis) const;
  void read_explicit_paddings(const Attrs& attrs);
  WindowAxis slide(ImageAxis axis, int64_t input, int64_t size) const;

  int rank_ = 0;
  bool is_channels_first_ = false;
  bool pads_to_same_size_;
  ImageDims strides_{};
  ImageDims dilations_{1, 1, 1, 1, 1};
  ImageDims before_{};
  ImageDims after_{};
};

/// `images` with all the axes before its last `rank - 1` merged into one.
Shape with_one_batch_axis(const Shape& images, int rank);

/// Whether the layout is "NCHW_VECT_C": [batch, channels / 4, height, width, 4].
bool has_channel_blocks(const Attrs& attrs);

/// Throws if images that are not empty have no outputs. TensorFlow's graphs reject that, in forward ops only.
void check_window_fits(const Window& window);

/// The shape of this rank that an input spells, as far as it is known. `what` names the input.
Shape spelled_shape(const ShapeContext& context, int input, int rank, std::string_view what);

/// Throws unless `shape` can be that of the forward op's result. `what` names it.
void check_matches_result(const Shape& shape, const Shape& result, std::string_view what);

/// An op that is one primitive on images with their channels last.
struct WindowOp {
  /// The op's inputs that the primitive reads.
  std::vector<int> inputs;
  /// The one of those that is a filter, not images, or `output` if the result is.
  std::optional<int> filter;
  static constexpr int output = -1;
  /// Given the shapes of `inputs` and of the result, in the op's own layout.
  std::function<Primitive(const Attrs& attrs, DType dtype, std::span<const Shape> inputs, const Shape& result)>
      describe;
  /// The first of the two inputs that hold `ksize` and `strides`, if those are not attributes.
  std::optional<int> window_inputs;
};

/// The op's attributes, with `ksize` and `strides` from `window_inputs` if it has them. Nothing if they are not known.
/// Blocks of channels are described as so many more images, with their channels last.
std::optional<Attrs> window_attrs(const ShapeContext& context, std::optional<int> window_inputs);
Attrs window_attrs(const Attrs& attrs, const KernelContext& context, std::optional<int> window_inputs);

/// Gives `spec` its work and, for images with their channels first, a kernel that transposes them.
OpSpec with_window_work(OpSpec spec, const WindowOp& op);

/// Applies a relative of the op that has `attrs`, with the same window.
AnyOperand apply_with_window(std::string_view name, std::initializer_list<AnyOperand> inputs, const Attrs& attrs);

/// The shape of `x`, as the gradient ops take it.
AnyOperand sizes_of(const AnyOperand& x);

}  // namespace runnel
