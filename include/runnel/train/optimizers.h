#pragma once

// The ready-made optimizers. Each is an `Optimizer` and nothing more, so it can be stored as one. Their steps and
// defaults are Keras's, where Keras has them.
//
// A sparse gradient takes the step of its dense form. With `lazy`, only the rows that it names change, in the variable
// and in its slots. That costs nothing for the other rows, whose momentum and averages then stand still.

#include "runnel/train/optimizer.h"

namespace runnel::train {

/// Picks the variables that weight decay applies to. An empty one picks them all.
using VariableFilter = std::function<bool(const AnyVariable&)>;

/// The options of `SGD`.
struct SGDOptions {
  /// How much of the velocity is left after a step. Zero gives plain gradient descent, which keeps no state.
  double momentum = 0;
  bool nesterov = false;
  bool lazy = false;
};

/// velocity = momentum * velocity - rate * gradient, and then variable += velocity. Its slot is "velocity".
struct SGD : Optimizer {
  explicit SGD(LearningRate rate = 0.01, SGDOptions options = {});
};

/// The options of `AdaGrad`.
struct AdaGradOptions {
  /// What the sum of squares starts at.
  double initial_accumulator = 0.1;
  double epsilon = 1e-7;
};

/// Steps by the gradient over the root of the sum of its squares so far. Its slot is "accumulator", which includes
/// epsilon.
struct AdaGrad : Optimizer {
  explicit AdaGrad(LearningRate rate = 0.001, AdaGradOptions options = {});
};

/// The options of `AdaDelta`.
struct AdaDeltaOptions {
  /// The decay of both averages.
  double rho = 0.95;
  double epsilon = 1e-7;
  bool lazy = false;
};

/// Scales the gradient by the size of past steps over that of past gradients. The paper's rate is 1. Its slots are
/// "mean_square" and "step_square".
struct AdaDelta : Optimizer {
  explicit AdaDelta(LearningRate rate = 0.001, AdaDeltaOptions options = {});
};

/// The options of `RMSProp`.
struct RMSPropOptions {
  /// The decay of the averages.
  double rho = 0.9;
  double momentum = 0;
  double epsilon = 1e-7;
  /// Divides by the gradient's standard deviation instead.
  bool centered = false;
  bool lazy = false;
};

/// Steps by the gradient over the root of the running mean of its square. Its slots are "mean_square", and "mean" and
/// "velocity" where the options need them.
struct RMSProp : Optimizer {
  explicit RMSProp(LearningRate rate = 0.001, RMSPropOptions options = {});
};

/// The options of `Adam` and `AdamW`.
struct AdamOptions {
  double beta1 = 0.9;
  double beta2 = 0.999;
  /// Added to the root of the mean square before that is corrected for its bias, as in TensorFlow.
  double epsilon = 1e-7;
  /// Looks one step of momentum ahead, as TensorFlow's `ApplyAdam` does with `use_nesterov`.
  bool nesterov = false;
  /// Divides by the largest mean square so far.
  bool amsgrad = false;
  bool lazy = false;
  /// Each step also takes rate * weight_decay * variable from the variable. Unset, it is 0, or 0.004 for `AdamW`.
  std::optional<double> weight_decay;
  VariableFilter decays;
};

/// Steps by the running mean of the gradient, over the root of the running mean of its square. Its slots are "m" and
/// "v", and "v_max" with `amsgrad`.
struct Adam : Optimizer {
  explicit Adam(LearningRate rate = 0.001, AdamOptions options = {});
};

/// `Adam`, with weight decay unless you say otherwise.
struct AdamW : Optimizer {
  explicit AdamW(LearningRate rate = 0.001, AdamOptions options = {});
};

/// The options of `Yogi`. The defaults are the paper's.
struct YogiOptions {
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-3;
  /// What the mean square starts at.
  double initial_accumulator = 1e-6;
  bool nesterov = false;
  bool lazy = false;
  /// As for `Adam`.
  double weight_decay = 0;
  VariableFilter decays;
};

/// `Adam` whose mean square moves by a share of the gradient's square, and not of their difference, so that it does not
/// fade when gradients are rare (Zaheer and others, 2018). Its slots are "m" and "v".
struct Yogi : Optimizer {
  explicit Yogi(LearningRate rate = 0.01, YogiOptions options = {});
};

/// The options of `Adafactor`.
struct AdafactorOptions {
  /// The decay of the mean square at step t is 1 - t ^ beta2_decay.
  double beta2_decay = -0.8;
  /// Added to the gradient's square.
  double epsilon1 = 1e-30;
  /// Steps are in proportion to the variable's root mean square, or to this if it is more.
  double epsilon2 = 1e-3;
  /// The largest root mean square of a step, before the rate and that proportion.
  double clip_threshold = 1;
  /// Holds the rate at step t to at most 1 / sqrt(t).
  bool relative_step = true;
  /// As for `Adam`.
  double weight_decay = 0;
  VariableFilter decays;
};

/// Keeps a matrix's mean square as that of its rows and of its columns (Shazeer and Stern, 2018). Its slots are "rows"
/// and "columns", or "v" for a variable with fewer than two axes.
struct Adafactor : Optimizer {
  explicit Adafactor(LearningRate rate = 0.001, AdafactorOptions options = {});
};

/// The options of `YellowFin`.
struct YellowFinOptions {
  /// Where the tuned rate starts.
  double initial_rate = 1e-4;
  /// Where the tuned momentum starts.
  double initial_momentum = 0;
  /// The decay of every average.
  double beta = 0.999;
  /// How many steps the range of curvature is taken over.
  int window = 20;
  /// Allows for the share of the gradients' elements that are zero.
  bool sparsity_debias = true;
  bool nesterov = false;
};

/// `SGD` that tunes its rate and its momentum from the gradients (Zhang and Mitliagkas, 2017). `factor` scales the
/// tuned rate. Its slots are "velocity" and "mean", and the first variable's include "rate" and "momentum".
struct YellowFin : Optimizer {
  explicit YellowFin(LearningRate factor = 1, YellowFinOptions options = {});
};

}  // namespace runnel::train
