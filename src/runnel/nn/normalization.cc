#include "runnel/nn/normalization.h"

#include "runnel/api/nn.h"
#include "runnel/functions/composing.h"
#include "runnel/graph/operators.h"

namespace runnel {
namespace {

AnyOperand times(const AnyOperand& x, const AnyOperand& scale) { return scale.valid() ? x * scale : x; }
AnyOperand plus(const AnyOperand& x, const AnyOperand& offset) { return offset.valid() ? x + offset : x; }

/// `parameter` in the type of `x`, and if it is a vector, ready to broadcast along `axis`.
AnyOperand along_channels(const Literal& parameter, const AnyOperand& x, int64_t axis) {
  AnyOperand result = converted_beside(parameter, x.dtype(), x);
  if (axis == -1 || !result.valid() || !result.shape().compatible_with({unknown})) return result;
  const int rank = known_rank(x, "batch_norm");
  for (int later = normalize_axis(axis, rank) + 1; later < rank; ++later) result = expand_dims(result, -1);
  return result;
}

/// The data format under which `FusedBatchNormV3` takes such a batch, or null. Its gradient takes fewer passes than
/// that of the plain arithmetic does.
const char* fused_format(const AnyOperand& x, int axis) {
  if (x.dtype() == DType::float64) return nullptr;
  const int rank = x.shape().rank();
  if (rank == 4) return axis == 3 ? "NHWC" : axis == 1 ? "NCHW" : nullptr;
  if (rank == 5) return axis == 4 ? "NDHWC" : axis == 1 ? "NCDHW" : nullptr;
  return nullptr;
}

nn::NormalizedBatch<> fused_training(const AnyOperand& x, const Literal& scale, const Literal& offset, int axis,
                                     double epsilon) {
  const Operand<int32_t> channels = size_along(x, axis);
  const auto vector = [&](const Literal& given, float absent) -> AnyOperand {
    const AnyOperand value = converted_beside(given, DType::float32, x);
    if (value.valid() && value.shape().rank() == 1) return value;
    return broadcast_to(value.valid() ? value : constant(x.scope(), absent), {channels});
  };
  const AnyOperand none = constant(x.scope(), Tensor::zeros(DType::float32, {0}));
  const auto results =
      nn::fused_batch_norm_v3(x, vector(scale, 1), vector(offset, 0), none, none,
                              {.epsilon = static_cast<float>(epsilon), .data_format = fused_format(x, axis)});
  // The op's variance is unbiased.
  const Operand<float> count = cast<float>(size<int64_t>(x)) / cast<float>(channels);
  return {results.y, stop_gradient(results.batch_mean),
          stop_gradient(results.batch_variance * (math::maximum(count - 1, 1) / count))};
}

}  // namespace

AnyOperand detail::layer_norm(const AnyOperand& x, const Literal& scale, const Literal& offset, Centering centering,
                              const nn::LayerNormOptions& options) {
  return composite(x.scope(), centering == Centering::mean ? "layer_norm" : "rms_norm", [&] {
    const auto mean = [&](const AnyOperand& terms) { return math::mean(terms, options.axes, {.keep_dims = true}); };
    const AnyOperand wide = widened(x);
    // Adding the negated mean spares the gradient a pass that negates every element.
    const AnyOperand centered = centering == Centering::mean ? wide + -mean(wide) : wide;
    const AnyOperand normal = centered * math::rsqrt(mean(math::square(centered)) + options.epsilon);
    const AnyOperand scaled = times(normal, converted_beside(scale, wide.dtype(), x));
    return cast_to(plus(scaled, converted_beside(offset, wide.dtype(), x)), x.dtype());
  });
}

AnyOperand detail::batch_norm(const AnyOperand& x, const Literal& mean, const Literal& variance, const Literal& scale,
                              const Literal& offset, const nn::BatchNormOptions& options) {
  return composite(x.scope(), "batch_norm", [&] {
    const AnyOperand wide = widened(x);
    const auto placed = [&](const Literal& parameter) { return along_channels(parameter, wide, options.axis); };
    const AnyOperand gain = times(math::rsqrt(placed(variance) + options.epsilon), placed(scale));
    return cast_to(plus((wide + -placed(mean)) * gain, placed(offset)), x.dtype());
  });
}

nn::NormalizedBatch<> detail::batch_norm_training(const AnyOperand& x, const Literal& scale, const Literal& offset,
                                                  const nn::BatchNormOptions& options) {
  const NameScope name(x.scope(), "batch_norm_training");
  const int rank = known_rank(x, "batch_norm_training");
  const int channel_axis = normalize_axis(options.axis, rank);
  if (fused_format(x, channel_axis)) return fused_training(x, scale, offset, channel_axis, options.epsilon);
  std::vector<int64_t> axes;
  for (int axis = 0; axis < rank; ++axis) {
    if (axis != channel_axis) axes.push_back(axis);
  }
  const auto [mean, variance] = math::moments(widened(x), axes);
  return {batch_norm(x, mean, variance, scale, offset, options), stop_gradient(mean), stop_gradient(variance)};
}

AnyOperand detail::l2_normalize(const AnyOperand& x, const Literal& axes, double epsilon) {
  return composite(x.scope(), "l2_normalize", [&] {
    const AnyOperand wide = widened(x);
    const AnyOperand squares = math::sum(math::square(wide), axes, {.keep_dims = true});
    return cast_to(wide * math::rsqrt(math::maximum(squares, epsilon)), x.dtype());
  });
}

}  // namespace runnel
