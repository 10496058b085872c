#pragma once

#include <chrono>
#include <map>
#include <mutex>
#include <span>
#include <thread>
#include <unordered_map>
#include <vector>

#include "runnel/base/function_ref.h"
#include "runnel/compiler/segment.h"
#include "runnel/runtime/profile.h"

namespace runnel {

/// Fills in the profile of one run, from any of its threads.
///
/// A step follows those that last gave the memory that it reads. That holds across segments, loops and branches, with
/// no help from the plan.
class Profiler {
 public:
  using Clock = std::chrono::steady_clock;
  using Memory = SmallVector<std::span<const std::byte>, 4>;

  /// What must be noted before an op runs, since its kernel may take its inputs away.
  struct OpStart {
    explicit OpStart(std::span<const KernelContext::Input> inputs);

    Memory reads;
    Clock::time_point time;
  };

  explicit Profiler(Profile& profile) : profile_(profile = {.start = std::chrono::system_clock::now()}) {}

  /// These note a call that ends now, and that had `threads` threads to use.
  void record(const Instruction& op, const OpStart& start, int threads, std::span<const Tensor> outputs);
  void record(const Segment& segment, const PlannedStep& planned, Clock::time_point start, int threads,
              FunctionRef<const void*(ArrayId)> address_of);

 private:
  struct Written {
    uintptr_t end;
    int step;
  };
  using Writes = std::map<uintptr_t, Written>;

  /// `describe` is called only the first time that `key` is seen.
  void add_call(const void* key, Clock::time_point start, Clock::time_point end, const Memory& reads,
                const Memory& writes, FunctionRef<Profile::Step()> describe);
  Writes::iterator split_writes_at(uintptr_t address);
  void link(int step, const Memory& reads, const Memory& writes);

  Profile& profile_;
  const Clock::time_point run_start_ = Clock::now();
  std::mutex mutex_;
  std::unordered_map<const void*, int> steps_;
  std::vector<std::thread::id> threads_{std::this_thread::get_id()};
  Writes writes_;  // By first address. They do not overlap.
};

}  // namespace runnel
