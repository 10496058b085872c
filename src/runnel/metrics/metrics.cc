#include "runnel/metrics/metrics.h"

#include <limits>

#include "runnel/api/nn.h"
#include "runnel/functions/checks.h"
#include "runnel/functions/composing.h"
#include "runnel/graph/operators.h"

namespace runnel::metrics {
namespace {

AnyOperand as_double(const AnyOperand& x) { return cast_to(x, DType::float64); }
AnyOperand as_int64(const AnyOperand& x) { return cast_to(x, DType::int64); }
AnyOperand without_last_axis(const AnyOperand& x) { return squeeze(x, {.squeeze_dims = {-1}}); }

int rank_of(const AnyOperand& x, std::string_view what) {
  if (!x.valid()) throw InvalidArgument("the metric needs {}", what);
  if (!x.shape().has_rank()) {
    throw InvalidArgument("a metric needs to know the rank of its {}. Give them a shape, such as {{-1, 10}}.", what);
  }
  return x.shape().rank();
}

/// The weight of each of `values`. Weights with fewer axes line up with the first ones, where the examples are.
AnyOperand weights_for(const AnyOperand& values, const Batch& batch) {
  if (!batch.weights.valid()) return fill(shape(values), 1.0);
  AnyOperand weights = as_double(batch.weights);
  if (values.shape().has_rank() && weights.shape().rank() > values.shape().rank()) weights = without_last_axis(weights);
  return broadcast_to(along_leading_axes(weights, values), shape(values));
}

/// The totals of a ratio. A value whose weight is zero may be anything, even NaN.
AnyOperand weighted_totals(const AnyOperand& values, const AnyOperand& weights) {
  return pack({math::reduce_sum(math::mul_no_nan(as_double(values), weights)), math::reduce_sum(weights)});
}

AnyOperand mean_totals(const AnyOperand& values, const Batch& batch) {
  return weighted_totals(values, weights_for(values, batch));
}

/// The totals of the share of `cases` that are `hits`.
AnyOperand share_totals(const AnyOperand& hits, const AnyOperand& cases, const Batch& batch) {
  return weighted_totals(hits, as_double(cases) * weights_for(cases, batch));
}

Metric ratio(std::string name, Metric::Totals totals) {
  return {std::move(name), {2}, std::move(totals), [](const AnyOperand& both) {
            const AnyOperand part = both[0];
            return math::div_no_nan(part, both[1]);
          }};
}

/// A prediction and a target, for each thing that is counted.
struct Pairs {
  AnyOperand predicted;
  AnyOperand actual;
};

/// Either may have a last axis of size one that the other lacks. Broadcasting would pair each with every other.
Pairs paired(AnyOperand predicted, AnyOperand actual) {
  const int extra_axes = rank_of(predicted, "predictions") - rank_of(actual, "targets");
  if (extra_axes == 1 && predicted.shape()[-1] <= 1) predicted = without_last_axis(predicted);
  if (extra_axes == -1 && actual.shape()[-1] <= 1) actual = without_last_axis(actual);
  if (!predicted.shape().compatible_with(actual.shape())) {
    throw InvalidArgument("a metric needs a target for each prediction, but there are {} predictions and {} targets",
                          predicted.shape(), actual.shape());
  }
  return {predicted, actual};
}

/// The class that each row names: the place of its best score, or what `of_lone` makes of its only element. Which of
/// those it is may be known only in a run.
AnyOperand class_of_rows(const AnyOperand& x, FunctionRef<AnyOperand(const AnyOperand&)> of_lone) {
  const int64_t width = x.shape()[-1];
  if (width != 1 && width != unknown) return math::arg_max(x, -1);
  AnyOperand lone = as_int64(of_lone(x[{ellipsis, 0}]));
  return width == 1 ? lone : math::select(size_along(x, -1) == 1, lone, math::arg_max(x, -1));
}

/// The targets as classes, where the predictions have a score for each class.
AnyOperand target_classes(const Batch& batch) {
  const AnyOperand& targets = batch.targets;
  const int rank = rank_of(targets, "targets");
  if (rank == 0 || rank != rank_of(batch.predictions, "predictions")) return as_int64(targets);
  return class_of_rows(targets, std::identity());
}

bool has_class_axis(const Batch& batch) {
  const int rank = rank_of(batch.predictions, "predictions");
  return (rank > 1 || rank > rank_of(batch.targets, "targets")) && batch.predictions.shape()[-1] != 1;
}

/// Compared in the scores' own type, in which a score of 0.3 is not above a threshold of 0.3.
AnyOperand is_above(const AnyOperand& scores, double threshold) {
  return (floats.contains(scores.dtype()) ? scores : as_double(scores)) > threshold;
}

Pairs classes_of(const Batch& batch, double threshold) {
  const AnyOperand& predictions = batch.predictions;
  if (floats.contains(predictions.dtype()) && has_class_axis(batch)) {
    const AnyOperand predicted =
        class_of_rows(predictions, [&](const AnyOperand& score) { return is_above(score, threshold); });
    return paired(predicted, target_classes(batch));
  }
  auto [predicted, actual] = paired(predictions, batch.targets);
  if (predicted.dtype() == DType::string) return {predicted, actual};
  if (floats.contains(predicted.dtype())) predicted = is_above(predicted, threshold);
  return {as_int64(predicted), as_int64(actual)};
}

Pairs decisions_of(const Batch& batch, double threshold) {
  const auto [scores, targets] = paired(batch.predictions, batch.targets);
  return {is_above(scores, threshold), cast<bool>(targets)};
}

/// A table of the weight that falls in each cell. A cell outside it is an error.
AnyOperand tally(const AnyOperand& rows, const AnyOperand& columns, const Shape& table, const Batch& batch) {
  const AnyOperand cells = reshape(pack({rows, columns}, {.axis = -1}), {-1, 2});
  return scatter_nd(cells, reshape(weights_for(rows, batch), {-1}), table);
}

AnyOperand top_k_totals(const Batch& batch, int k) {
  const AnyOperand classes = target_classes(batch);
  const AnyOperand scores = cast_to(batch.predictions, DType::float32);
  const AnyOperand rows = reshape(scores, pack({size(classes), shape(scores)[-1]}));
  const AnyOperand hits = nn::in_top_k(rows, reshape(classes, {-1}), k);
  return mean_totals(reshape(hits, shape(classes)), batch);
}

AnyOperand grouped_precision_totals(const Batch& batch, std::optional<int64_t> only_class) {
  const int extra_axes = rank_of(batch.predictions, "predictions") - rank_of(batch.targets, "targets");
  if (batch.predictions.shape().is_scalar() || extra_axes < 0 || extra_axes > 1) {
    throw InvalidArgument("predictions {} and targets {} must each have a set of classes for every example",
                          batch.predictions.shape(), batch.targets.shape());
  }
  const AnyOperand predicted = as_int64(batch.predictions);
  const AnyOperand actual = as_int64(extra_axes == 1 ? expand_dims(batch.targets, -1) : batch.targets);
  const auto matches = [&](const AnyOperand& set) { return expand_dims(predicted, -1) == expand_dims(set, -2); };
  const AnyOperand hits = math::reduce_any(matches(actual), -1);
  // A class that is predicted n times counts for 1/n at each.
  AnyOperand shares = 1 / math::reduce_sum(as_double(matches(predicted)), -1);
  if (only_class) shares *= as_double(predicted == *only_class);
  return share_totals(hits, shares, batch);
}

/// The weight of the negatives, and then of the positives, between each threshold and the next.
AnyOperand score_histograms(const Batch& batch, const AUCOptions& options) {
  auto [scores, targets] = paired(batch.predictions, batch.targets);
  if (scores.dtype() != DType::float64) scores = cast_to(scores, DType::float32);
  if (options.from_logits) scores = math::sigmoid(scores);
  const int bins = options.thresholds - 1;
  const AnyOperand bin = math::select_v2(scores > 0, math::ceil(math::minimum(scores, 1) * bins) - 1, 0);
  return tally(as_int64(cast<bool>(targets)), as_int64(bin), {2, bins}, batch);
}

AnyOperand weight_above(const AnyOperand& histogram) {
  return math::cumsum(histogram, 0, {.exclusive = true, .reverse = true});
}

/// The chance that a positive scores more than a negative, where two in one bin count for a half.
AnyOperand roc_area(const AnyOperand& histograms) {
  const AnyOperand negatives = histograms[0];
  const AnyOperand positives = histograms[1];
  const AnyOperand ordered = math::reduce_sum(negatives * (weight_above(positives) + positives / 2));
  return math::div_no_nan(ordered, math::reduce_sum(negatives) * math::reduce_sum(positives));
}

/// Within a bin, the true positives grow in proportion to all the predicted ones, and precision is integrated along
/// that line (Davis and Goadrich, 2006). A straight line between two precisions would overstate the area.
AnyOperand precision_recall_area(const AnyOperand& histograms) {
  const AnyOperand positives = histograms[1];
  const AnyOperand both = histograms[0] + positives;
  const AnyOperand both_above = weight_above(both);
  const AnyOperand slope = math::div_no_nan(positives, both);
  const AnyOperand intercept = weight_above(positives) - slope * both_above;
  const AnyOperand areas = slope * (positives + intercept * math::log1p(math::div_no_nan(both, both_above)));
  return math::div_no_nan(math::reduce_sum(areas), math::reduce_sum(positives));
}

Shape square_of(int64_t classes) {
  if (classes < 1 || classes > std::numeric_limits<int32_t>::max()) {
    throw InvalidArgument("a confusion matrix cannot have {} classes", classes);
  }
  return {classes, classes};
}

}  // namespace

Mean::Mean(std::string name)
    : Metric(ratio(std::move(name), [](const Batch& batch) { return mean_totals(batch.predictions, batch); })) {}

Mean::Mean(std::string name, std::function<AnyOperand(const AnyOperand&, const AnyOperand&)> values)
    : Metric(ratio(std::move(name), [values = std::move(values)](const Batch& batch) {
        return mean_totals(values(batch.predictions, batch.targets), batch);
      })) {}

Accuracy::Accuracy(ThresholdOptions options)
    : Metric(ratio("accuracy", [options](const Batch& batch) {
        const auto [predicted, actual] = classes_of(batch, options.threshold);
        return mean_totals(predicted == actual, batch);
      })) {}

TopKAccuracy::TopKAccuracy(int k)
    : Metric(ratio(fmt::format("top_{}_accuracy", check_at_least(k, 1, "k")),
                   [k](const Batch& batch) { return top_k_totals(batch, k); })) {}

ConfusionMatrix::ConfusionMatrix(int64_t classes, ThresholdOptions options)
    : Metric(
          "confusion_matrix", square_of(classes),
          [=](const Batch& batch) {
            const auto [predicted, actual] = classes_of(batch, options.threshold);
            return tally(actual, predicted, square_of(classes), batch);
          },
          std::identity()) {}

Precision::Precision(ThresholdOptions options)
    : Metric(ratio("precision", [options](const Batch& batch) {
        const auto [predicted, actual] = decisions_of(batch, options.threshold);
        return share_totals(actual, predicted, batch);
      })) {}

Recall::Recall(ThresholdOptions options)
    : Metric(ratio("recall", [options](const Batch& batch) {
        const auto [predicted, actual] = decisions_of(batch, options.threshold);
        return share_totals(predicted, actual, batch);
      })) {}

GroupedPrecision::GroupedPrecision(GroupedPrecisionOptions options)
    : Metric(ratio("grouped_precision",
                   [options](const Batch& batch) { return grouped_precision_totals(batch, options.only_class); })) {}

PrecisionAtK::PrecisionAtK(int k, GroupedPrecisionOptions options)
    : Metric(GroupedPrecision(options)
                 .named(fmt::format("precision_at_{}", check_at_least(k, 1, "k")))
                 .map([k](Batch batch) {
                   batch.predictions = nn::top_k(batch.predictions, k).indices;
                   return batch;
                 })) {}

AUC::AUC(AUCOptions options)
    : Metric(
          "auc", {2, check_at_least(options.thresholds, 2, "the number of thresholds") - 1},
          [options](const Batch& batch) { return score_histograms(batch, options); },
          options.curve == Curve::roc ? roc_area : precision_recall_area) {}

}  // namespace runnel::metrics
