#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "runnel/runtime/plan.h"

namespace runnel {

/// One run of one plan. Where an op has to wait, it notes how far it got and returns, and goes on from there.
class Executor {
 public:
  Executor(Plan& plan, const Run& run, int call_depth = 0);
  ~Executor();
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;

  void set_argument(size_t index, Tensor value) { slots_[plan_.program().arguments[index]] = std::move(value); }
  /// Runs whatever can run. Returns false if the rest has to wait.
  bool advance();
  /// Runs to the end, sleeping while everything waits.
  void finish();
  /// A dead result is invalid. For eager code, one may hold a `DeviceTensor`.
  std::vector<Tensor> take_results();

 private:
  class Wave;
  struct Progress;
  struct StrandProgress;
  using RegionProgress = std::vector<StrandProgress>;

  bool run_region(const Region& region, RegionProgress& progress);
  void run_range(const Region& region, int begin, int end);
  bool run_instruction(const Instruction& instruction, Progress& progress);
  bool run_op(const Instruction& instruction, Progress& progress);
  void run_plumbing(const Instruction& instruction);
  bool run_loop(const Instruction& loop, Progress& progress);
  bool test_holds(const Instruction& loop);
  bool take_verdict(const Instruction& loop);
  bool start_next_pass(const Instruction& loop);
  bool run_branch(const Instruction& branch, Progress& progress);
  bool run_call(const Instruction& call, Progress& progress);

  void bring_home(ValueId id);
  void bring_inputs_home(const Instruction& instruction);
  void check_still_wanted() const;
  bool is_dead(const Instruction& instruction) const;
  Tensor take_input(const Instruction& instruction, size_t index);
  /// They last until the next call.
  std::span<Tensor> gather_results(const Region& region);
  void release(std::span<const ValueId> values);
  void store(std::span<const ValueId> values, std::span<Tensor> tensors);

  Plan& plan_;
  const Run& run_;
  int call_depth_;
  Lender<Frame>::Loan frame_;
  std::span<Tensor> slots_;
  RegionProgress progress_;
  std::vector<Tensor> results_;
  /// Null unless it does the work of a pass for a `Wave`.
  const std::atomic<bool>* is_unwanted_ = nullptr;
  /// Whether a slot may hold a `DeviceTensor`, which of the ops outside segments only some collectives can read.
  const bool has_device_tensors_ = run_.engine.device != nullptr;
  bool is_clean_ = false;
};

}  // namespace runnel
