#pragma once

// Layers that slide a window over sequences [batch, time, channels] or images [batch, height, width, channels].
// Defaults and weight layouts are Keras's.

#include <optional>
#include <string>

#include "runnel/learn/layer.h"

namespace runnel::learn {

/// One number for every spatial axis, or `{height, width}`.
struct PerAxis {
  PerAxis(int64_t all) : height(all), width(all) {}
  PerAxis(int64_t height, int64_t width) : height(height), width(width) {}

  int64_t height;
  int64_t width;
};

/// Where a window may go.
enum class Padding : uint8_t {
  /// Only inside the input.
  valid,
  /// Over its edges too, so that a stride of 1 keeps the size.
  same,
  /// Over only the start of a sequence, so that no output depends on a later input. It is for convolutions.
  causal,
};

/// Options of all the convolutions.
struct ConvOptions {
  PerAxis strides = 1;
  Padding padding = Padding::valid;
  PerAxis dilation = 1;
  /// For `conv1d` and `conv2d`: splits the channels and the filters into this many independent sets.
  int64_t groups = 1;
  /// For depthwise and separable convolutions: how many channels each input channel becomes.
  int64_t depth_multiplier = 1;
  Layer activation;
  bool use_bias = true;
  /// Otherwise the `VariableScope`'s, or Glorot uniform.
  Initializer kernel_initializer;
  Initializer bias_initializer = init::zeros();
  Regularizer kernel_regularizer;
  Regularizer bias_regularizer;
  /// Otherwise that of the function.
  std::string name;
};

/// A convolution whose "kernel" is [window..., channels / groups, filters].
Layer conv1d(int64_t filters, int64_t window, ConvOptions options = {});
Layer conv2d(int64_t filters, PerAxis window, ConvOptions options = {});

/// Filters each channel alone. The "kernel" is [window..., channels, depth_multiplier].
Layer depthwise_conv1d(int64_t window, ConvOptions options = {});
Layer depthwise_conv2d(PerAxis window, ConvOptions options = {});

/// A depthwise convolution by "depthwise_kernel", whose channels "pointwise_kernel" then mixes.
Layer separable_conv1d(int64_t filters, int64_t window, ConvOptions options = {});
Layer separable_conv2d(int64_t filters, PerAxis window, ConvOptions options = {});

/// The transpose of a convolution, whose strides enlarge. The "kernel" is [window..., filters, channels].
Layer conv1d_transpose(int64_t filters, int64_t window, ConvOptions options = {});
Layer conv2d_transpose(int64_t filters, PerAxis window, ConvOptions options = {});

/// Options of `max_pool` and `average_pool`.
struct PoolOptions {
  /// Otherwise the window's size.
  std::optional<PerAxis> strides;
  Padding padding = Padding::valid;
};

/// The largest value in each window of a sequence or an image.
Layer max_pool(PerAxis window = 2, PoolOptions options = {});
/// The mean of each window, not counting padding.
Layer average_pool(PerAxis window = 2, PoolOptions options = {});
/// The largest value, or the mean, over all axes between the batch and the channels.
Layer global_max_pool();
Layer global_average_pool();

/// How `upsampling` fills in.
enum class Interpolation : uint8_t { nearest, bilinear };

/// Makes a sequence or an image `factor` times as large.
Layer upsampling(PerAxis factor = 2, Interpolation interpolation = Interpolation::nearest);
/// Adds this many zeros at both ends of each spatial axis.
Layer zero_padding(PerAxis size = 1);

}  // namespace runnel::learn
