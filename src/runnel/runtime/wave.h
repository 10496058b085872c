#pragma once

#include <atomic>
#include <deque>
#include <exception>
#include <vector>

#include "runnel/runtime/executor.h"

namespace runnel {

/// Some passes of a split loop that are under way together: their counters are run ahead, their work goes to the
/// threads, and their results are stored in order. It throws what running them one after another would have.
class Executor::Wave {
 public:
  /// Runs at least one pass of a loop whose test has just held. Returns false if a loop without a test has ended.
  static bool run(Executor& executor, const Instruction& loop);

 private:
  struct Pass {
    std::vector<Tensor> values;  // Those of `PassSplit::passed_on`.
    /// Set once an earlier pass has failed, since this one may be too long to wait for.
    std::atomic<bool> is_unwanted = false;
    std::exception_ptr error;
    double seconds = 0;
  };

  Wave(Executor& executor, const Instruction& loop, int width);

  static void work_in_turn(Executor& executor, const Instruction& loop);
  static bool store_results(Executor& executor, const Instruction& loop);
  static bool has_next_counters(const Executor& executor, const Instruction& loop);

  bool run_passes();
  void count_ahead();
  int count_side_by_side();
  void work_side_by_side(int count);
  void work_through(Executor& lane, int count);
  void set_aside(Executor& from, Pass& pass) const;
  void take_up(Executor& to, Pass& pass) const;

  Executor& executor_;
  const Instruction& loop_;
  const Region& body_;
  const PassSplit& split_;
  PassCosts& costs_;
  int width_;
  std::deque<Pass> passes_;
  /// Whether the last pass only leaves a frame, with all its work dead.
  bool ends_with_exit_ = false;
  /// What stopped the counters. It belongs after all the passes.
  std::exception_ptr counting_error_;
  std::atomic<int> next_pass_ = 0;
};

}  // namespace runnel
