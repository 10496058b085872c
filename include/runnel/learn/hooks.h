#pragma once

// The ready-made hooks.

#include <functional>
#include <map>
#include <string>

#include "runnel/data/dataset.h"
#include "runnel/learn/hook.h"

namespace runnel::learn {

/// Gives operands of the training step by name.
using Watched = std::function<std::map<std::string, AnyOperand>(Training&)>;

/// Writes checkpoints to the estimator's folder, besides those of `EstimatorOptions::checkpoints`.
Hook checkpoint_saver(Trigger trigger);
/// Writes the step's loss, the running metrics, the learning rate, the steps a second and the model's summaries for
/// TensorBoard. An estimator with a folder has one already, for `EstimatorOptions::summaries`.
Hook summary_saver(Trigger trigger);

/// Options of `evaluator`.
struct EvaluatorOptions {
  Trigger every = {.epochs = 1};
  /// What goes before the scores' names.
  std::string prefix = "val_";
};

/// Evaluates the model on other data. After an epoch, and at the end, the scores join the history. After a step they
/// are logged and plotted.
Hook evaluator(data::AnyDataset batches, EvaluatorOptions options = {});

/// Options of `early_stopping`.
struct EarlyStoppingOptions {
  std::string score = "val_loss";
  /// How many epochs in a row may fail to improve on the best, before the one that ends training.
  int64_t patience = 0;
  /// The least change that counts as an improvement.
  double margin = 0;
  bool higher_is_better = false;
};

/// Stops once a score of the history no longer improves. Put it after the hook that records that score.
Hook early_stopping(EarlyStoppingOptions options = {});

/// Logs "step 100: loss 0.3127".
Hook loss_logger(Trigger trigger = {.steps = 100});
/// Logs the values of some operands.
Hook tensor_logger(Watched tensors, Trigger trigger = {.steps = 100});
/// Logs the steps a second since it last did.
Hook step_rate_logger(Trigger trigger = {.steps = 100});
/// Throws `InvalidArgument` if one of some operands holds a NaN or an infinity. The loss is checked without it.
Hook nan_checker(Watched tensors, Trigger trigger = {.steps = 1});

/// Times steps, and writes each as "timeline-STEP.json" in `folder`: a Chrome trace, which Perfetto opens.
Hook timeline(std::string folder, Trigger trigger = {.steps = 1000});

/// Options of `tensorboard_hint`.
struct TensorBoardOptions {
  std::string host = "localhost";
  int port = 6006;
};

/// Logs the command that shows the estimator's folder in TensorBoard. It starts no program.
Hook tensorboard_hint(TensorBoardOptions options = {});

}  // namespace runnel::learn
