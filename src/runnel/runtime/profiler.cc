#include "runnel/runtime/profiler.h"

#include <algorithm>

namespace runnel {

void Profiler::record(const void* step, Clock::time_point start, FunctionRef<Profile::Step()> describe) {
  using Seconds = std::chrono::duration<double>;
  const Clock::time_point end = Clock::now();
  const std::scoped_lock lock(mutex_);
  const auto [entry, is_new] = steps_.try_emplace(step, profile_.steps.size());
  if (is_new) profile_.steps.push_back(describe());
  const auto thread = std::ranges::find(threads_, std::this_thread::get_id()) - threads_.begin();
  if (thread == std::ssize(threads_)) threads_.push_back(std::this_thread::get_id());
  profile_.calls.push_back({.step = entry->second,
                            .thread = static_cast<int>(thread),
                            .start = Seconds(start - run_start_).count(),
                            .duration = Seconds(end - start).count()});
}

}  // namespace runnel
