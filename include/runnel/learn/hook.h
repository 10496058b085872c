#pragma once

// Code that runs during training. The ready-made hooks are in hooks.h. See docs/learn.md.

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runnel/graph/operand.h"
#include "runnel/learn/scores.h"

namespace runnel {
struct Profile;
}  // namespace runnel

namespace runnel::learn {

class Estimator;
class TrainingLoop;

/// When something is due: at any of these periods, and never if all are zero. Steps and epochs count from the start of
/// the model's training, so they fall in the same places after a restart.
struct Trigger {
  int64_t steps = 0;
  double seconds = 0;
  int64_t epochs = 0;
};

/// A call of `Estimator::train`, as its hooks see it.
class Training {
 public:
  explicit Training(TrainingLoop& loop) : loop_(loop) {}

  /// A hook may use all of it but `train` and `load`.
  Estimator& estimator() const;
  /// The steps and the whole epochs that the model has been trained for.
  int64_t step() const;
  int64_t epoch() const;
  /// That of the latest step.
  double loss() const;
  /// That of the latest step, or NaN if the model has no optimizer.
  double learning_rate() const;
  /// The averages over this epoch's steps so far.
  Scores scores() const;
  /// The epochs of this call that have ended.
  const History& history() const;

  /// The step's operands, for `Hook::fetches`.
  const std::vector<AnyOperand>& batch() const;
  const std::vector<AnyOperand>& outputs() const;
  /// All the summaries that the model made, merged. It is empty if there are none.
  const AnyOperand& summaries() const;

  /// Ends this call of `train` after the present step. It then counts as finished.
  void request_stop();
  /// Has a checkpoint written to the estimator's folder before the next step, if it has a folder.
  void request_checkpoint();
  /// In `Hook::before_step`: has the step timed, for `profile()`.
  void request_profile();
  /// That of the latest step that was timed.
  const Profile& profile() const;

  /// Adds to the last epoch of the history, with `prefix` before each name. Throws `FailedPrecondition` if none has
  /// ended.
  void record(const Scores& scores, std::string_view prefix = {});
  /// Adds points to TensorBoard's curves at this step, if the estimator has a folder.
  void plot(const Scores& scores, std::string_view prefix = {});
  /// The same for a summary that was fetched.
  void write_summary(const Tensor& summary);
  /// Gives a line to the log callback or the standard error, clear of the progress bar. Of ranks that train together,
  /// only the chief's lines are shown.
  void log(std::string_view line);

 private:
  TrainingLoop& loop_;
};

/// What to call during training. Any of the functions may be left out.
///
///     Hook hook{.every = {.steps = 100}, .after_step = [](Training& t, auto) { if (t.loss() < 0.1) t.request_stop();
///     }};
struct Hook {
  /// The steps for which `before_step` and `after_step` are called. Its `epochs`, if set, thins out `after_epoch`.
  Trigger every = {.steps = 1};
  /// Gives operands to compute on those steps, and only on them. It is called once, and may add to the graph.
  std::function<std::vector<AnyOperand>(Training&)> fetches;
  /// The variables have their values by then. No hook is called if there is no training left to do.
  std::function<void(Training&)> begin;
  std::function<void(Training&)> before_step;
  std::function<void(Training&, std::span<const Tensor> fetched)> after_step;
  /// The epoch is in the history by then.
  std::function<void(Training&)> after_epoch;
  /// It comes before the last checkpoint, and is left out if training throws.
  std::function<void(Training&)> end;
};

/// A hook that calls `action` after the steps and epochs of a trigger: `every({.seconds = 30}, draw_samples)`.
Hook every(Trigger trigger, std::function<void(Training&)> action);

}  // namespace runnel::learn
