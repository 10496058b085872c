#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

#include "runnel/base/progress.h"
#include "runnel/learn/scores.h"

namespace runnel::learn {

/// How far an epoch has come.
struct EpochProgress {
  /// Such as "epoch 2/3".
  std::string label;
  int64_t steps_done = 0;
  std::optional<int64_t> steps;
  /// Of the whole training.
  std::optional<double> seconds_left;
  Scores scores;
};

/// What training shows: a bar on a terminal, and otherwise lines, which go to the log callback if there is one.
class TrainingDisplay {
 public:
  /// The seconds between updates that are worth making.
  static double update_period();

  void print(std::string_view lines);
  void begin_epoch(const EpochProgress& progress);
  void update(const EpochProgress& progress);
  void end_epoch(const EpochProgress& progress);

 private:
  void print_line(const EpochProgress& progress);

  std::optional<ProgressBar> bar_;
  int64_t bar_total_ = 0;
  bool has_callback_ = false;
  std::chrono::steady_clock::time_point epoch_start_;
  std::chrono::steady_clock::time_point printed_;
};

}  // namespace runnel::learn
