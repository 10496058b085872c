#include "runnel/nn/losses.h"

#include <numbers>

#include "runnel/api/nn.h"
#include "runnel/functions/checks.h"
#include "runnel/functions/composing.h"
#include "runnel/graph/operators.h"

namespace runnel {
namespace {

using nn::LossReduction;
using PairLoss = FunctionRef<AnyOperand(const AnyOperand&, const AnyOperand&)>;

AnyOperand weights_for(const AnyOperand& losses, const AnyOperand& weights) {
  const AnyOperand aligned = along_leading_axes(cast_to(weights, losses.dtype()), losses);
  bool fits = !losses.shape().has_rank() || aligned.shape().rank() <= losses.shape().rank();
  for (int axis = 0; fits && axis < aligned.shape().rank(); ++axis) {
    fits = aligned.shape()[axis] == 1 || Shape{aligned.shape()[axis]}.compatible_with({losses.shape()[axis]});
  }
  if (!fits) {
    throw InvalidArgument("weights {} do not lie along the leading axes of the losses, {}", weights.shape(),
                          losses.shape());
  }
  return aligned;
}

AnyOperand reduced(const AnyOperand& losses, const AnyOperand& given_weights, LossReduction reduction) {
  const AnyOperand wide = widened(losses);
  const AnyOperand weights = given_weights.valid() ? weights_for(wide, given_weights) : given_weights;
  AnyOperand result = weights.valid() ? wide * weights : wide;
  if (reduction != LossReduction::none) result = math::reduce_sum(result);
  if (reduction == LossReduction::weighted_mean && weights.valid()) {
    result = math::div_no_nan(result, math::reduce_sum(broadcast_to(weights, shape(wide))));
  } else if (reduction == LossReduction::weighted_mean || reduction == LossReduction::mean) {
    result = result / cast_to(math::maximum(size<int64_t>(wide), 1), wide.dtype());
  }
  return cast_to(result, losses.dtype());
}

/// A loss whose targets have the shape of the outputs, or are one number. They must not broadcast: [n, 1] against [n]
/// would compare every output with every target.
template <class Options>
AnyOperand pair_loss(std::string_view name, const AnyOperand& outputs, const Literal& targets, const Options& options,
                     PairLoss loss) {
  return composite(outputs.scope(), name, [&] {
    const AnyOperand wide = widened(outputs);
    AnyOperand wanted = converted_beside(targets, wide.dtype(), outputs);
    if (!wanted.shape().is_scalar() && !wanted.shape().compatible_with(outputs.shape())) {
      throw InvalidArgument("{} needs targets of the shape of the model's outputs, {}, not {}", name, outputs.shape(),
                            wanted.shape());
    }
    // This fails in a run whose sizes would broadcast, and costs nothing in any other.
    if (!wanted.shape().is_scalar() && !(wanted.shape().is_known() && wide.shape().is_known())) {
      wanted = reshape(wanted, shape(wide));
    }
    return cast_to(reduced(loss(wide, wanted), options.weights, options.reduction), outputs.dtype());
  });
}

AnyOperand smoothed(const AnyOperand& labels, double share, const Literal& classes) {
  check_share(share, "label_smoothing");
  return share == 0 ? labels : labels * (1 - share) + share / converted_beside(classes, labels.dtype(), labels);
}

AnyOperand class_losses(const AnyOperand& logits, const AnyOperand& labels) {
  if (!integers.contains(labels.dtype())) {
    throw InvalidArgument("labels must be the numbers of classes, not {}. softmax_cross_entropy takes probabilities.",
                          labels);
  }
  const Shape& known = logits.shape();
  const Shape rows = known.rank() > 0 ? known.slice(0, known.rank() - 1) : Shape::unknown_rank();
  if (known.is_scalar() || !labels.shape().compatible_with(rows)) {
    throw InvalidArgument("logits {} need one label for each row, but the labels are {}", known, labels.shape());
  }
  const AnyOperand classes = labels.dtype() == DType::int32 ? labels : cast_to(labels, DType::int64);
  if (known.rank() == 2) return nn::sparse_softmax_cross_entropy_with_logits(logits, classes).loss;
  const AnyOperand matrix = reshape(logits, {-1, size_along(logits, -1)});
  const AnyOperand losses = nn::sparse_softmax_cross_entropy_with_logits(matrix, reshape(classes, {-1})).loss;
  return with_shape(reshape(losses, shape(labels)), merge(rows, labels.shape()));
}

}  // namespace

namespace detail {

AnyOperand weighted_loss(const AnyOperand& losses, const nn::LossOptions& options) {
  return composite(losses.scope(), "weighted_loss",
                   [&] { return reduced(losses, options.weights, options.reduction); });
}

AnyOperand softmax_cross_entropy(const AnyOperand& logits, const Literal& labels,
                                 const nn::CrossEntropyOptions& options) {
  return pair_loss("softmax_cross_entropy", logits, labels, options, [&](const AnyOperand& x, const AnyOperand& y) {
    return -math::sum(smoothed(y, options.label_smoothing, size_along(x, -1)) * nn::log_softmax(x), -1);
  });
}

AnyOperand sparse_softmax_cross_entropy(const AnyOperand& logits, const Literal& labels,
                                        const nn::LossOptions& options) {
  return composite(logits.scope(), "sparse_softmax_cross_entropy", [&] {
    return reduced(class_losses(logits, operand_beside(labels, logits)), options.weights, options.reduction);
  });
}

AnyOperand sigmoid_cross_entropy(const AnyOperand& logits, const Literal& labels,
                                 const nn::CrossEntropyOptions& options) {
  return pair_loss("sigmoid_cross_entropy", logits, labels, options, [&](const AnyOperand& x, const AnyOperand& y) {
    // It is softplus(x) - x y. Mirroring positive logits keeps those two from cancelling, and unlike `abs` it has the
    // right slope at zero.
    const AnyOperand label = smoothed(y, options.label_smoothing, 2);
    const Operand<bool> is_positive = x > 0;
    const AnyOperand mirrored = math::select(is_positive, -x, x);
    return math::softplus(mirrored) - mirrored * math::select(is_positive, 1 - label, label);
  });
}

AnyOperand cross_entropy(const AnyOperand& probabilities, const Literal& labels,
                         const nn::ProbabilityLossOptions& options) {
  return pair_loss("cross_entropy", probabilities, labels, options, [&](const AnyOperand& p, const AnyOperand& y) {
    return -math::sum(y * math::log(p + options.epsilon), -1);
  });
}

AnyOperand binary_cross_entropy(const AnyOperand& probabilities, const Literal& labels,
                                const nn::ProbabilityLossOptions& options) {
  const auto loss = [&](const AnyOperand& p, const AnyOperand& y) {
    return (y - 1) * math::log(1 - p + options.epsilon) - y * math::log(p + options.epsilon);
  };
  return pair_loss("binary_cross_entropy", probabilities, labels, options, loss);
}

AnyOperand log_poisson_loss(const AnyOperand& log_rates, const Literal& targets, const nn::LogPoissonOptions& options) {
  return pair_loss("log_poisson_loss", log_rates, targets, options, [&](const AnyOperand& x, const AnyOperand& y) {
    const AnyOperand loss = math::exp(x) - y * x;
    if (!options.full) return loss;
    const AnyOperand count = math::maximum(y, 1);
    const AnyOperand stirling = count * math::log(count) - count + 0.5 * math::log(count * (2 * std::numbers::pi));
    return loss + math::select(y > 1, stirling, 0);
  });
}

AnyOperand mean_squared_error(const AnyOperand& predictions, const Literal& targets, const nn::LossOptions& options) {
  return pair_loss("mean_squared_error", predictions, targets, options,
                   [](const AnyOperand& x, const AnyOperand& y) { return math::squared_difference(x, y); });
}

AnyOperand mean_absolute_error(const AnyOperand& predictions, const Literal& targets, const nn::LossOptions& options) {
  return pair_loss("mean_absolute_error", predictions, targets, options,
                   [](const AnyOperand& x, const AnyOperand& y) { return math::abs(x - y); });
}

AnyOperand huber_loss(const AnyOperand& predictions, const Literal& targets, const nn::HuberOptions& options) {
  check_positive(options.delta, "the delta of huber_loss");
  return pair_loss("huber_loss", predictions, targets, options, [&](const AnyOperand& x, const AnyOperand& y) {
    const AnyOperand error = x - y;
    const AnyOperand slope = math::clip_by_value(error, -options.delta, options.delta);
    return slope * (error - slope * 0.5);
  });
}

AnyOperand hinge_loss(const AnyOperand& scores, const Literal& labels, const nn::LossOptions& options) {
  return pair_loss("hinge_loss", scores, labels, options,
                   [](const AnyOperand& x, const AnyOperand& y) { return nn::relu(1 - math::select(y > 0, x, -x)); });
}

AnyOperand sequence_loss(const AnyOperand& logits, const Literal& labels, const nn::SequenceLossOptions& options) {
  if (!logits.shape().compatible_with(Shape::of_rank(3))) {
    throw InvalidArgument("sequence_loss needs logits of shape [batch, time, classes], not {}", logits.shape());
  }
  return composite(logits.scope(), "sequence_loss", [&] {
    const AnyOperand wanted = operand_beside(labels, logits);
    const AnyOperand losses = widened(options.loss ? options.loss(logits, wanted) : class_losses(logits, wanted));
    const AnyOperand weights = broadcast_to(
        options.weights.valid() ? weights_for(losses, options.weights) : operand_like(1, losses), shape(losses));
    std::vector<int64_t> axes;
    if (options.average_across_batch) axes.push_back(0);
    if (options.average_across_time) axes.push_back(1);
    const AnyOperand total = math::sum(losses * weights, axes);
    return cast_to(axes.empty() ? total : math::div_no_nan(total, math::sum(weights, axes)), logits.dtype());
  });
}

}  // namespace detail
}  // namespace runnel
