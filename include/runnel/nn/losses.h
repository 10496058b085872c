#pragma once

// Losses. Each takes what a model gave, then what it should have given, and by default gives the mean as a scalar.

#include <functional>

#include "runnel/graph/literal.h"

namespace runnel {
namespace nn {

/// What becomes of the weighted losses of a batch.
enum class LossReduction : uint8_t {
  none,
  sum,
  /// Their sum over their number, as in Keras.
  mean,
  /// Their sum over that of their weights, so that what is masked out does not count.
  weighted_mean,
};

/// Options of every loss. A mean of nothing is zero.
struct LossOptions {
  /// Numbers or booleans that multiply the losses. They lie along the leading axes: a vector has one for each example.
  AnyOperand weights;
  LossReduction reduction = LossReduction::mean;
};

/// Options of the cross entropies with dense labels.
struct CrossEntropyOptions {
  /// As in `LossOptions`.
  AnyOperand weights;
  LossReduction reduction = LossReduction::mean;
  /// The share of each label that is spread evenly over the classes.
  double label_smoothing = 0;
};

/// Options of the cross entropies of probabilities.
struct ProbabilityLossOptions {
  /// As in `LossOptions`.
  AnyOperand weights;
  LossReduction reduction = LossReduction::mean;
  /// Added to each probability, to keep its logarithm finite.
  double epsilon = 1e-7;
};

/// Options of `log_poisson_loss`.
struct LogPoissonOptions {
  /// As in `LossOptions`.
  AnyOperand weights;
  LossReduction reduction = LossReduction::mean;
  /// Adds Stirling's approximation of `log(targets!)`, which no gradient of the model depends on.
  bool full = false;
};

/// Options of `huber_loss`.
struct HuberOptions {
  /// As in `LossOptions`.
  AnyOperand weights;
  LossReduction reduction = LossReduction::mean;
  /// The error at which the loss turns from quadratic to linear.
  double delta = 1;
};

/// Options of `sequence_loss`.
struct SequenceLossOptions {
  /// [batch, time], such as a `sequence_mask`. Empty means ones.
  AnyOperand weights;
  bool average_across_time = true;
  bool average_across_batch = true;
  /// Gives [batch, time] losses from the logits and the labels. By default it is the sparse softmax cross entropy.
  std::function<AnyOperand(const AnyOperand&, const AnyOperand&)> loss;
};

}  // namespace nn

namespace detail {

AnyOperand weighted_loss(const AnyOperand& losses, const nn::LossOptions& options);
AnyOperand softmax_cross_entropy(const AnyOperand& logits, const Literal& labels,
                                 const nn::CrossEntropyOptions& options);
AnyOperand sparse_softmax_cross_entropy(const AnyOperand& logits, const Literal& labels,
                                        const nn::LossOptions& options);
AnyOperand sigmoid_cross_entropy(const AnyOperand& logits, const Literal& labels,
                                 const nn::CrossEntropyOptions& options);
AnyOperand cross_entropy(const AnyOperand& probabilities, const Literal& labels,
                         const nn::ProbabilityLossOptions& options);
AnyOperand binary_cross_entropy(const AnyOperand& probabilities, const Literal& labels,
                                const nn::ProbabilityLossOptions& options);
AnyOperand log_poisson_loss(const AnyOperand& log_rates, const Literal& targets, const nn::LogPoissonOptions& options);
AnyOperand mean_squared_error(const AnyOperand& predictions, const Literal& targets, const nn::LossOptions& options);
AnyOperand mean_absolute_error(const AnyOperand& predictions, const Literal& targets, const nn::LossOptions& options);
AnyOperand huber_loss(const AnyOperand& predictions, const Literal& targets, const nn::HuberOptions& options);
AnyOperand hinge_loss(const AnyOperand& scores, const Literal& labels, const nn::LossOptions& options);
AnyOperand sequence_loss(const AnyOperand& logits, const Literal& labels, const nn::SequenceLossOptions& options);

}  // namespace detail

namespace nn {

/// Weights and reduces losses of your own.
template <class T>
Operand<T> weighted_loss(const Operand<T>& losses, const LossOptions& options = {}) {
  return Operand<T>(detail::weighted_loss(losses, options));
}

/// One loss for each row of `logits` [..., classes]. The labels are probabilities of the same shape.
template <class T>
Operand<T> softmax_cross_entropy(const Operand<T>& logits, const Literal& labels,
                                 const CrossEntropyOptions& options = {}) {
  return Operand<T>(detail::softmax_cross_entropy(logits, labels, options));
}

/// One loss for each row of `logits` [..., classes]. The labels [...] are the numbers of classes.
template <class T>
Operand<T> sparse_softmax_cross_entropy(const Operand<T>& logits, const Literal& labels,
                                        const LossOptions& options = {}) {
  return Operand<T>(detail::sparse_softmax_cross_entropy(logits, labels, options));
}

/// One loss for each logit, whose label is from 0 to 1.
template <class T>
Operand<T> sigmoid_cross_entropy(const Operand<T>& logits, const Literal& labels,
                                 const CrossEntropyOptions& options = {}) {
  return Operand<T>(detail::sigmoid_cross_entropy(logits, labels, options));
}

/// `softmax_cross_entropy` for a model that ends in a softmax. It is less precise.
template <class T>
Operand<T> cross_entropy(const Operand<T>& probabilities, const Literal& labels,
                         const ProbabilityLossOptions& options = {}) {
  return Operand<T>(detail::cross_entropy(probabilities, labels, options));
}

/// `sigmoid_cross_entropy` for a model that ends in a sigmoid. It is less precise.
template <class T>
Operand<T> binary_cross_entropy(const Operand<T>& probabilities, const Literal& labels,
                                const ProbabilityLossOptions& options = {}) {
  return Operand<T>(detail::binary_cross_entropy(probabilities, labels, options));
}

/// The negative log-likelihood of counts under Poisson distributions: `exp(log_rates) - targets * log_rates`.
template <class T>
Operand<T> log_poisson_loss(const Operand<T>& log_rates, const Literal& targets,
                            const LogPoissonOptions& options = {}) {
  return Operand<T>(detail::log_poisson_loss(log_rates, targets, options));
}

/// The square of each error.
template <class T>
Operand<T> mean_squared_error(const Operand<T>& predictions, const Literal& targets, const LossOptions& options = {}) {
  return Operand<T>(detail::mean_squared_error(predictions, targets, options));
}

/// The size of each error.
template <class T>
Operand<T> mean_absolute_error(const Operand<T>& predictions, const Literal& targets, const LossOptions& options = {}) {
  return Operand<T>(detail::mean_absolute_error(predictions, targets, options));
}

/// Half the square of each error up to `delta`, and a straight line beyond.
template <class T>
Operand<T> huber_loss(const Operand<T>& predictions, const Literal& targets, const HuberOptions& options = {}) {
  return Operand<T>(detail::huber_loss(predictions, targets, options));
}

/// `max(0, 1 - score)` where the label is positive, and `max(0, 1 + score)` where it is 0 or -1.
template <class T>
Operand<T> hinge_loss(const Operand<T>& scores, const Literal& labels, const LossOptions& options = {}) {
  return Operand<T>(detail::hinge_loss(scores, labels, options));
}

/// The weighted mean of the losses of `logits` [batch, time, classes] for `labels` [batch, time].
template <class T>
Operand<T> sequence_loss(const Operand<T>& logits, const Literal& labels, const SequenceLossOptions& options = {}) {
  return Operand<T>(detail::sequence_loss(logits, labels, options));
}

}  // namespace nn
}  // namespace runnel
