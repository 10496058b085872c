#include "runnel/runtime/wave.h"

#include <algorithm>
#include <chrono>
#include <optional>

#include "runnel/graph/run_state.h"

namespace runnel {
namespace {

double seconds_taken(FunctionRef<void()> work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

size_t bytes_of(const Tensor& tensor) { return tensor.valid() ? tensor.byte_size() : 0; }

}  // namespace

Executor::Wave::Wave(Executor& executor, const Instruction& loop, int width)
    : executor_(executor),
      loop_(loop),
      body_(loop.regions[Instruction::body]),
      split_(*loop.split),
      costs_(executor.frame_->pass_costs[split_.number]),
      width_(width) {}

bool Executor::Wave::run(Executor& executor, const Instruction& loop) {
  const Engine& engine = executor.run_.engine;
  const Region& body = loop.regions[Instruction::body];
  const PassSplit& split = *loop.split;
  PassCosts& costs = executor.frame_->pass_costs[split.number];
  const bool has_threads = engine.pool.threads() > 1 && !engine.device && !executor.is_unwanted_ &&
                           !(executor.run_.caller && executor.run_.caller->works_alone);
  if (has_threads && costs.is_worth_a_thread()) {
    const auto width = static_cast<int>(std::min<int64_t>(engine.pool.threads(), loop.max_parallel_passes));
    return Wave(executor, loop, width).run_passes();
  }
  executor.run_range(body, 0, split.work_begin);
  if (has_threads && costs.should_time_pass()) {
    work_in_turn(executor, loop);
  } else {
    executor.run_range(body, split.work_begin, split.work_end);
  }
  return store_results(executor, loop);
}

void Executor::Wave::work_in_turn(Executor& executor, const Instruction& loop) {
  const Region& body = loop.regions[Instruction::body];
  const PassSplit& split = *loop.split;
  const double seconds = seconds_taken([&] { executor.run_range(body, split.work_begin, split.work_end); });
  if (!has_next_counters(executor, loop)) return;  // The work was dead.
  size_t bytes = 0;
  for (const ValueId id : split.passed_on) bytes += bytes_of(executor.slots_[id]);
  executor.frame_->pass_costs[split.number].note_in_turn(seconds, bytes);
}

bool Executor::Wave::store_results(Executor& executor, const Instruction& loop) {
  const Region& body = loop.regions[Instruction::body];
  executor.run_range(body, loop.split->work_end, static_cast<int>(body.instructions.size()));
  return executor.start_next_pass(loop);
}

/// Whether the counting part, which has just run, leads to another pass or at least to the test.
bool Executor::Wave::has_next_counters(const Executor& executor, const Instruction& loop) {
  const auto is_live = [&](int counter) {
    const ValueId id = loop.regions[Instruction::body].results[counter];
    return id != no_value && executor.slots_[id].valid();
  };
  const std::vector<int>& counters = loop.split->counters;
  return loop.has_test() ? std::ranges::all_of(counters, is_live) : std::ranges::any_of(counters, is_live);
}

bool Executor::Wave::run_passes() {
  try {
    count_ahead();
  } catch (...) {
    counting_error_ = std::current_exception();
  }
  const int side_by_side = count_side_by_side();
  if (side_by_side > 0) work_side_by_side(side_by_side);
  // Each pass hands its counters on again, which leaves them as they should be after the last.
  bool goes_on = true;
  for (int i = 0; i < std::ssize(passes_); ++i) {
    if (passes_[i].error) std::rethrow_exception(passes_[i].error);
    executor_.check_still_wanted();
    take_up(executor_, passes_[i]);
    if (i >= side_by_side) work_in_turn(executor_, loop_);
    goes_on = store_results(executor_, loop_);
  }
  if (counting_error_) std::rethrow_exception(counting_error_);
  return goes_on;
}

void Executor::Wave::count_ahead() {
  const std::span<Tensor> slots = executor_.slots_;
  const int size = costs_.wave_size(width_);
  std::vector<Tensor> next(split_.counters.size());
  do {
    executor_.run_range(body_, 0, split_.work_begin);
    ends_with_exit_ = !has_next_counters(executor_, loop_);
    for (size_t i = 0; i < next.size(); ++i) {
      if (const ValueId id = body_.results[split_.counters[i]]; id != no_value) next[i] = slots[id];
    }
    set_aside(executor_, passes_.emplace_back());
    for (size_t i = 0; i < next.size(); ++i) slots[loop_.parameters[split_.counters[i]]] = std::move(next[i]);
  } while (!ends_with_exit_ && std::ssize(passes_) < size && (!loop_.has_test() || executor_.test_holds(loop_)));
}

/// The other passes take turns, each with the whole pool.
int Executor::Wave::count_side_by_side() {
  const int count = static_cast<int>(passes_.size()) - (ends_with_exit_ ? 1 : 0);
  if (width_ < executor_.run_.engine.pool.threads()) {
    return costs_.prefers_side_by_side(std::min(count, width_)) ? count : 0;
  }
  const int left_over = count % width_;
  return costs_.prefers_side_by_side(left_over) ? count : count - left_over;
}

void Executor::Wave::work_side_by_side(int count) {
  const Run& run = executor_.run_;
  RunState* const state = RunState::current();
  run.engine.pool.run(std::min(count, width_), [&](int64_t index) {
    if (next_pass_ >= count) return;
    std::optional<RunState::Current> current;
    if (state) current.emplace(*state);
    // The run's own arena is idle between segments.
    const Lender<ScratchBuffer>::Loan arena = index == 0 ? nullptr : run.engine.arenas.borrow();
    const Run lane_run{run.engine, arena ? *arena : run.arena, run.deadline, run.profiler, run.caller};
    Executor lane(executor_.plan_, lane_run, executor_.call_depth_);
    work_through(lane, count);
  });
  double seconds = 0;
  size_t most_bytes = 0;
  for (int i = 0; i < count; ++i) {
    size_t bytes = 0;
    for (const Tensor& value : passes_[i].values) bytes += bytes_of(value);
    most_bytes = std::max(most_bytes, bytes);
    seconds += passes_[i].seconds;
  }
  costs_.note_side_by_side(seconds / count, most_bytes);
}

/// Passes are claimed in order, so all those before one that fails are run to their end.
void Executor::Wave::work_through(Executor& lane, int count) {
  for (const ValueId id : split_.from_outside) lane.slots_[id] = executor_.slots_[id];
  for (int i = next_pass_++; i < count; i = next_pass_++) {
    Pass& pass = passes_[i];
    try {
      lane.is_unwanted_ = &pass.is_unwanted;
      lane.check_still_wanted();
      take_up(lane, pass);
      pass.seconds = seconds_taken([&] { lane.run_range(body_, split_.work_begin, split_.work_end); });
      set_aside(lane, pass);
    } catch (...) {
      pass.error = std::current_exception();
      for (int later = i + 1; later < count; ++later) passes_[later].is_unwanted = true;
      return;
    }
  }
  lane.release(split_.from_outside);
  lane.is_clean_ = true;
}

void Executor::Wave::set_aside(Executor& from, Pass& pass) const {
  pass.values.resize(split_.passed_on.size());
  for (size_t i = 0; i < pass.values.size(); ++i) pass.values[i] = std::move(from.slots_[split_.passed_on[i]]);
}

void Executor::Wave::take_up(Executor& to, Pass& pass) const { to.store(split_.passed_on, pass.values); }

}  // namespace runnel
