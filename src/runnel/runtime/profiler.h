#pragma once

#include <chrono>
#include <mutex>
#include <thread>
#include <unordered_map>
#include <vector>

#include "runnel/base/function_ref.h"
#include "runnel/runtime/profile.h"

namespace runnel {

/// Fills in the profile of one run, from any of its threads.
class Profiler {
 public:
  using Clock = std::chrono::steady_clock;

  explicit Profiler(Profile& profile) : profile_(profile = {}) {}

  /// Notes a call that ends now. `describe` is called only the first time that `step` is seen.
  void record(const void* step, Clock::time_point start, FunctionRef<Profile::Step()> describe);

 private:
  Profile& profile_;
  const Clock::time_point run_start_ = Clock::now();
  std::mutex mutex_;
  std::unordered_map<const void*, int> steps_;
  std::vector<std::thread::id> threads_{std::this_thread::get_id()};
};

}  // namespace runnel
