#pragma once

// The ready-made metrics. A ratio with nothing to count is 0.

#include <cstdint>
#include <optional>

#include "runnel/metrics/metric.h"

namespace runnel::metrics {

/// The weighted mean of some values.
struct Mean : Metric {
  /// Of the predictions themselves, such as losses.
  explicit Mean(std::string name = "mean");
  /// Of what `values` makes of the predictions and the targets.
  Mean(std::string name, std::function<AnyOperand(const AnyOperand& predictions, const AnyOperand& targets)> values);
};

/// How to read a score for one class against the rest.
struct ThresholdOptions {
  /// A score above this means yes. Use 0 for logits.
  double threshold = 0.5;
};

/// The share of predictions that name the target's class.
///
/// Floats are scores: logits or probabilities along the last axis, or else one score for each target, of 1 against 0.
/// Predictions of any other type are classes. The targets are classes, or are one-hot in the shape of the scores.
struct Accuracy : Metric {
  explicit Accuracy(ThresholdOptions options = {});
};

/// The share of targets that have one of the `k` highest scores, ties included. The targets are classes or one-hot.
struct TopKAccuracy : Metric {
  explicit TopKAccuracy(int k = 5);
};

/// How often each target class, a row, met each predicted class, a column. It takes what `Accuracy` does.
struct ConfusionMatrix : Metric {
  explicit ConfusionMatrix(int64_t classes, ThresholdOptions options = {});
};

/// Of the scores above the threshold, the share whose target is not zero.
struct Precision : Metric {
  explicit Precision(ThresholdOptions options = {});
};

/// Of the targets that are not zero, the share whose score is above the threshold.
struct Recall : Metric {
  explicit Recall(ThresholdOptions options = {});
};

/// The options of `GroupedPrecision` and `PrecisionAtK`.
struct GroupedPrecisionOptions {
  /// Counts only the predictions of this class.
  std::optional<int64_t> only_class;
};

/// The share of predicted classes that are among their example's targets. The last axis of each is a set of classes;
/// pad the targets with -1. With one axis fewer, there is one target for each example.
struct GroupedPrecision : Metric {
  explicit GroupedPrecision(GroupedPrecisionOptions options = {});
};

/// The `GroupedPrecision` of the `k` classes with the highest scores.
struct PrecisionAtK : Metric {
  explicit PrecisionAtK(int k, GroupedPrecisionOptions options = {});
};

/// What `AUC` measures the area under.
enum class Curve : uint8_t { roc, precision_recall };

/// The options of `AUC`.
struct AUCOptions {
  Curve curve = Curve::roc;
  /// How many points the curve has, at thresholds spread evenly from 0 to 1.
  int thresholds = 200;
  /// The scores are logits, and not probabilities.
  bool from_logits = false;
};

/// The area under a curve, from a score for each target. A target that is not zero is positive.
struct AUC : Metric {
  explicit AUC(AUCOptions options = {});
};

}  // namespace runnel::metrics
