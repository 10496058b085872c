// Batch normalization and its gradient. Whatever the images' type, the arithmetic is in float.

#include <cmath>

#include "runnel/graph/operators.h"
#include "runnel/ops/array/moving.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/nn/matrix_stages.h"

namespace runnel {
namespace {

struct Settings {
  explicit Settings(const Attrs& attrs)
      : rank(static_cast<int>(attrs.get<std::string>("data_format").size())),
        channel_axis(static_cast<int>(attrs.get<std::string>("data_format").find('C'))),
        epsilon(attrs.get<float>("epsilon")),
        new_share(attrs.get_or("exponential_avg_factor", 1.0F)),
        is_training(attrs.get<bool>("is_training")) {}

  int rank;
  int channel_axis;
  float epsilon;
  float new_share;  // Of this batch's statistics, in the running ones.
  bool is_training;
};

/// Checks that the inputs from `first` up to `last` hold one number for each channel, and gives their shape.
Shape channel_vector(const ShapeContext& c, int64_t channels, int first, int last) {
  Shape shape{channels};
  for (int input = first; input < last; ++input) {
    if (!shape.compatible_with(c.shape(input))) {
      throw InvalidArgument("input {} has shape {}, but needs {}: one number for each channel. Check data_format",
                            input, c.shape(input), shape);
    }
    shape = merge(shape, c.shape(input));
  }
  return shape;
}

void batch_norm_rule(ShapeContext& c) {
  const Settings settings(c.attrs());
  const Shape x = c.with_rank(0, settings.rank, "x");
  const bool reads_statistics = !settings.is_training || settings.new_share != 1;
  const Shape channels = channel_vector(c, x[settings.channel_axis], 1, reads_statistics ? 5 : 3);
  if (c.running()) {
    c.with_rank(3, 1, "mean");
    c.with_rank(4, 1, "variance");
  }
  c.set_output(0, with_size(x, settings.channel_axis, channels[0]));
  for (int output = 1; output < c.output_count(); ++output) c.set_output(output, output < 5 ? channels : Shape());
}

void batch_norm_grad_rule(ShapeContext& c) {
  const Settings settings(c.attrs());
  const Shape x = merge(c.with_rank(0, settings.rank, "y_backprop"), c.with_rank(1, settings.rank, "x"));
  const Shape channels = channel_vector(c, x[settings.channel_axis], 2, 5);
  c.set_output(0, with_size(x, settings.channel_axis, channels[0]));
  for (int output = 1; output < c.output_count(); ++output) c.set_output(output, output < 3 ? channels : Shape{0});
}

/// Writes stages over images and vectors that lie along their channels. Arrays are known by their numbers there.
class ChannelMaps {
 public:
  using Recipe = FunctionRef<Expr(std::span<const Expr>)>;

  ChannelMaps(const ShapeContext& c, int channel_axis) : c_(c), images_(c.shape(0)), channel_axis_(channel_axis) {}

  /// The number of elements in each channel.
  double count() const { return static_cast<double>(without_axis(images_, channel_axis_).size()); }

  /// An array of the first one's shape.
  int map(const std::vector<int>& arrays, Recipe recipe, DType dtype = DType::float32) {
    const Map work = describe(arrays, recipe, dtype);
    return stages_.add(work, arrays, {dtype, work.shape});
  }

  int sum(const std::vector<int>& arrays, Recipe recipe) {
    Map work = describe(arrays, recipe, DType::float32);
    work.reduction = {ReduceOp::sum, SmallVector<bool, 8>(images_.rank(), true)};
    work.reduction->axes[channel_axis_] = false;
    return stages_.add(work, arrays, {DType::float32, {images_[channel_axis_]}});
  }

  /// The op's outputs are `arrays`, in the types that it gives, and then zeros.
  Stages finish(std::span<const int> arrays) {
    for (int output = 0; output < c_.output_count(); ++output) {
      const TensorSpec wanted{c_.output_dtype(output), c_.output(output)};
      if (output >= std::ssize(arrays)) {
        const Map zeros{.shape = wanted.shape, .outputs = {Expr::constant(0, wanted.dtype)}};
        stages_.outputs.push_back(stages_.add(zeros, {}, wanted));
      } else if (spec_of(arrays[output]).dtype == wanted.dtype) {
        stages_.outputs.push_back(arrays[output]);
      } else {
        stages_.outputs.push_back(map({arrays[output]}, [](auto in) { return in[0]; }, wanted.dtype));
      }
    }
    return std::move(stages_);
  }

 private:
  TensorSpec spec_of(int array) const { return spec_of_array(c_, stages_, array); }

  Map describe(const std::vector<int>& arrays, Recipe recipe, DType dtype) const {
    Map work{.shape = spec_of(arrays[0]).shape};
    std::vector<Expr> elements;
    for (const int array : arrays) {
      auto [type, shape] = spec_of(array);
      elements.push_back(cast(Expr::input(static_cast<int>(elements.size()), type), DType::float32));
      if (shape.rank() < work.shape.rank()) shape = with_size(Dims(images_.rank(), 1), channel_axis_, shape.size());
      work.inputs.push_back({type, broadcast_strides(shape, work.shape)});
    }
    work.outputs = {cast(recipe(elements), dtype)};
    return work;
  }

  const ShapeContext& c_;
  Shape images_;
  int channel_axis_;
  Stages stages_{c_};
};

Stages batch_norm_stages(const ShapeContext& c) {
  enum Input : uint8_t { x, scale, offset, given_mean, given_variance };
  const Settings settings(c.attrs());
  ChannelMaps maps(c, settings.channel_axis);
  const double count = maps.count();
  int mean = given_mean;
  int variance = given_variance;
  if (settings.is_training) {
    mean = maps.map({maps.sum({x}, [](auto in) { return in[0]; })}, [&](auto in) { return in[0] / count; });
    const int squares = maps.sum({x, mean}, [](auto in) { return square(in[0] - in[1]); });
    variance = maps.map({squares}, [&](auto in) { return in[0] / count; });
  }
  const int gain = maps.map({scale, variance}, [&](auto in) { return in[0] * rsqrt(in[1] + settings.epsilon); });
  const int y = maps.map({x, mean, gain, offset}, [](auto in) { return (in[0] - in[1]) * in[2] + in[3]; }, c.dtype(x));

  const auto running = [&](int batch, double correction, int old) {
    if (!settings.is_training) return old;
    if (settings.new_share == 1) return maps.map({batch}, [&](auto in) { return in[0] * correction; });
    return maps.map({batch, old}, [&](auto in) {
      return in[0] * (correction * settings.new_share) + in[1] * (1 - settings.new_share);
    });
  };
  // Only the running variance is unbiased.
  return maps.finish(std::array{y, running(mean, 1, given_mean),
                                running(variance, count / std::max(count - 1, 1.0), given_variance), mean, variance});
}

Stages batch_norm_grad_stages(const ShapeContext& c) {
  enum Input : uint8_t { dy, x, scale, mean, variance };
  const Settings settings(c.attrs());
  ChannelMaps maps(c, settings.channel_axis);
  const int inverse = maps.map({variance}, [&](auto in) { return rsqrt(in[0] + settings.epsilon); });
  const int gain = maps.map({scale, inverse}, [](auto in) { return in[0] * in[1]; });
  const int offset_gradient = maps.sum({dy}, [](auto in) { return in[0]; });
  const int scale_gradient = maps.sum({dy, x, mean, inverse}, [](auto in) { return in[0] * (in[1] - in[2]) * in[3]; });
  if (!settings.is_training) {
    const int dx = maps.map({dy, gain}, [](auto in) { return in[0] * in[1]; }, c.dtype(x));
    return maps.finish(std::array{dx, scale_gradient, offset_gradient});
  }
  const int shift = maps.map({offset_gradient}, [&](auto in) { return in[0] / maps.count(); });
  const int slope = maps.map({scale_gradient, inverse}, [&](auto in) { return in[0] * in[1] / maps.count(); });
  const int dx = maps.map(
      {dy, shift, x, mean, slope, gain}, [](auto in) { return (in[0] - in[1] - (in[2] - in[3]) * in[4]) * in[5]; },
      c.dtype(x));
  return maps.finish(std::array{dx, scale_gradient, offset_gradient});
}

// As in TensorFlow, none flows from the statistics that come out, or to those that go in.
void batch_norm_gradient(GradientContext& g) {
  const bool is_training = g.attr<bool>("is_training");
  const auto statistic = [&](int index) { return is_training ? g.output(index) : g.input(index); };
  const Results results =
      apply_op("FusedBatchNormGradV3", {g.upstream(), g.input(0), g.input(1), statistic(3), statistic(4), statistic(4)},
               {{"epsilon", g.attr<float>("epsilon")},
                {"data_format", g.attr<std::string>("data_format")},
                {"is_training", is_training}});
  for (const int input : {0, 1, 2}) g.set(input, results.outputs[input]);
}

void batch_norm_grad_gradient(GradientContext& g) {
  const Settings settings(g.attrs());
  std::vector<int64_t> axes;
  std::vector<int64_t> along_channels(settings.rank, 1);
  along_channels[settings.channel_axis] = -1;
  for (int axis = 0; axis < settings.rank; ++axis) {
    if (axis != settings.channel_axis) axes.push_back(axis);
  }
  const auto stretched = [&](const AnyOperand& vector) -> AnyOperand { return reshape(vector, along_channels); };
  const auto mean = [&](const AnyOperand& images) -> AnyOperand {
    return math::mean(images, axes, {.keep_dims = true});
  };
  const AnyOperand dy = cast<float>(g.input(0));
  const AnyOperand x = cast<float>(g.input(1));
  const AnyOperand upstream = cast<float>(g.upstream(0));
  const AnyOperand centered = x - (settings.is_training ? mean(x) : stretched(g.input(3)));
  const AnyOperand inverse =
      math::rsqrt((settings.is_training ? mean(centered * centered) : stretched(g.input(4))) + settings.epsilon);
  const AnyOperand normal = centered * inverse;
  const AnyOperand gain = stretched(g.input(2)) * inverse;
  // In training, dx is `gain` times this symmetric map of dy.
  const auto project = [&](const AnyOperand& z) -> AnyOperand {
    return settings.is_training ? z - mean(z) - normal * mean(z * normal) : z;
  };
  const AnyOperand paired = upstream * project(dy);
  const AnyOperand through_scale = stretched(g.upstream(1)) * dy;
  AnyOperand dx = inverse * project(through_scale);
  if (settings.is_training) {
    dx = dx - gain * inverse *
                  (project(upstream * mean(dy * normal) + dy * mean(upstream * normal)) + normal * mean(paired));
  }
  const DType dtype = g.input(0).dtype();
  g.set(0, cast<Any>(gain * project(upstream) + stretched(g.upstream(1)) * normal + stretched(g.upstream(2)),
                     {.dst_t = dtype}));
  g.set(1, cast<Any>(dx, {.dst_t = dtype}));
  g.set(2, math::sum(paired * inverse, axes));
}

}  // namespace

OpTable batch_norm_ops() {
  OpTable table;
  for (const char* name : {"FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"}) {
    table.push_back(
        {.name = name, .shape = batch_norm_rule, .stages = batch_norm_stages, .gradient = batch_norm_gradient});
  }
  for (const char* name : {"FusedBatchNormGrad", "FusedBatchNormGradV2", "FusedBatchNormGradV3"}) {
    table.push_back({.name = name,
                     .shape = batch_norm_grad_rule,
                     .stages = batch_norm_grad_stages,
                     .gradient = batch_norm_grad_gradient});
  }
  return table;
}

}  // namespace runnel
