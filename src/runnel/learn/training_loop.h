#pragma once

#include <chrono>
#include <limits>
#include <optional>
#include <vector>

#include "runnel/learn/dealer.h"
#include "runnel/learn/training_display.h"
#include "runnel/learn/training_state.h"
#include "runnel/runtime/profile.h"

namespace runnel::learn {

/// One call of `Estimator::train`, whose history is the last in the state's record.
class TrainingLoop {
 public:
  TrainingLoop(Estimator& estimator, TrainingState& state, ModelVariables& variables, const Source& source,
               const StopCriteria& stop);

  /// Which of the criteria is met, if any.
  StopReason reason_to_stop() const;
  /// `introduction` is shown first.
  void run(std::vector<Hook> hooks, std::string_view introduction);

 private:
  friend Training;
  using Clock = std::chrono::steady_clock;

  struct ActiveHook {
    Hook hook;
    std::vector<Endpoint> fetches;
    /// Its trigger's next step and time.
    int64_t due_step = std::numeric_limits<int64_t>::max();
    double due_second = std::numeric_limits<double>::infinity();
  };

  void add_own_hooks(std::vector<Hook>& hooks);
  void activate(std::vector<Hook> hooks);
  void schedule(ActiveHook& active) const;
  void call_hooks(std::function<void(Training&)> Hook::* callback);
  /// False at the end of the data.
  bool take_step();
  void count_step(std::span<const double> numbers);
  void handle_non_finite(std::string_view what);
  void end_epoch();
  void report_epoch(int64_t steps, int64_t epoch);
  void finish();
  void write_checkpoint();
  /// Ranks that train together all call it at the same points, and come away with one time and one set of requests.
  void read_clock();
  double agree_with_ranks(double passed);
  std::optional<int64_t> steps_allowed() const;
  std::optional<double> seconds_left() const;
  EpochProgress progress(int64_t epoch) const;

  Estimator& estimator_;
  Session& session_;
  const EstimatorOptions& options_;
  TrainingState& state_;
  TrainingRecord& record_;
  History& history_;
  ModelVariables& variables_;
  const Source& source_;
  const Stage& stage_;
  Dealer dealer_{stage_, session_};
  StopCriteria stop_;
  Training training_{*this};
  TrainingDisplay display_;

  int64_t step_;
  int64_t epoch_;
  const int64_t resumed_at_step_ = step_;
  /// The dataset's cardinality, which is negative if it has none.
  const int64_t batches_;
  /// That, or the length of the last epoch.
  std::optional<int64_t> batches_in_pass_;
  Clock::time_point clock_ = Clock::now();
  /// Since this loop began.
  double seconds_ = 0;
  double learning_rate_ = std::numeric_limits<double>::quiet_NaN();
  bool is_loss_finite_ = true;
  bool wants_checkpoint_ = false;
  bool wants_profile_ = false;
  Profile profile_;

  std::vector<ActiveHook> hooks_;
  std::vector<ActiveHook*> due_;
  std::vector<Endpoint> fetches_;
};

}  // namespace runnel::learn
