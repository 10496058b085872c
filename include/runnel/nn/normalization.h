#pragma once

// The arithmetic of normalization, without the variables. A scale or an offset may be a variable, a number, or an
// empty operand to leave it out. The statistics of 16-bit floats are worked out in float32.

#include <vector>

#include "runnel/functions/statistics.h"

namespace runnel {
namespace nn {

/// Options of `layer_norm` and `rms_norm`.
struct LayerNormOptions {
  /// The axes that the statistics are taken over.
  std::vector<int64_t> axes = {-1};
  /// Added to the variance. The default is Keras's.
  double epsilon = 1e-3;
};

/// Options of `batch_norm`.
struct BatchNormOptions {
  /// The axis of the channels.
  int64_t axis = -1;
  /// Added to the variance. The default is Keras's.
  double epsilon = 1e-3;
};

/// A batch that was normalized by its own statistics, and those, for the moving averages. The variance is biased. They
/// are float32 if the batch has 16-bit floats, and no gradient flows back from them.
template <class T = Any>
struct NormalizedBatch {
  Operand<T> y;
  AnyOperand mean;
  AnyOperand variance;
};

}  // namespace nn

namespace detail {

enum class Centering : bool { none, mean };

AnyOperand layer_norm(const AnyOperand& x, const Literal& scale, const Literal& offset, Centering centering,
                      const nn::LayerNormOptions& options);
AnyOperand batch_norm(const AnyOperand& x, const Literal& mean, const Literal& variance, const Literal& scale,
                      const Literal& offset, const nn::BatchNormOptions& options);
nn::NormalizedBatch<> batch_norm_training(const AnyOperand& x, const Literal& scale, const Literal& offset,
                                          const nn::BatchNormOptions& options);
AnyOperand l2_normalize(const AnyOperand& x, const Literal& axes, double epsilon);

}  // namespace detail

namespace nn {

/// `x` with mean zero and variance one along the axes, times `scale`, plus `offset`. Those two broadcast against it.
template <class T>
Operand<T> layer_norm(const Operand<T>& x, const Literal& scale = AnyOperand(), const Literal& offset = AnyOperand(),
                      const LayerNormOptions& options = {}) {
  return Operand<T>(detail::layer_norm(x, scale, offset, detail::Centering::mean, options));
}

/// `x` over its root mean square along the axes, times `scale`.
template <class T>
Operand<T> rms_norm(const Operand<T>& x, const Literal& scale = AnyOperand(), const LayerNormOptions& options = {}) {
  return Operand<T>(detail::layer_norm(x, scale, AnyOperand(), detail::Centering::none, options));
}

/// `(x - mean) / sqrt(variance + epsilon) * scale + offset`. A vector among those lies along the channels, and
/// anything else broadcasts.
template <class T>
Operand<T> batch_norm(const Operand<T>& x, const Literal& mean, const Literal& variance,
                      const Literal& scale = AnyOperand(), const Literal& offset = AnyOperand(),
                      const BatchNormOptions& options = {}) {
  return Operand<T>(detail::batch_norm(x, mean, variance, scale, offset, options));
}

/// `batch_norm` with the batch's own statistics, over every axis but the channels. The rank must be known.
template <class T>
NormalizedBatch<T> batch_norm_training(const Operand<T>& x, const Literal& scale = AnyOperand(),
                                       const Literal& offset = AnyOperand(), const BatchNormOptions& options = {}) {
  const auto [y, mean, variance] = detail::batch_norm_training(x, scale, offset, options);
  return {Operand<T>(y), mean, variance};
}

/// `x` over its Euclidean norm along `axes`. A squared norm below `epsilon` counts as `epsilon`.
template <class T>
Operand<T> l2_normalize(const Operand<T>& x, const Literal& axes, double epsilon = 1e-12) {
  return Operand<T>(detail::l2_normalize(x, axes, epsilon));
}

}  // namespace nn
}  // namespace runnel
