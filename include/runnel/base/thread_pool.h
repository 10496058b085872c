#pragma once

#include <cstdint>
#include <memory>

#include "runnel/base/function_ref.h"

namespace runnel {

/// The CPUs that this process may use, given its affinity and its cgroup's quota.
int available_cpus();

/// Splits loops between the caller and workers that are started on first need.
class ThreadPool {
 public:
  /// `threads` counts the caller, so 1 creates none. 0 means `available_cpus()`.
  explicit ThreadPool(int threads = 0);
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  /// A pool that runs everything on the caller.
  static ThreadPool& serial();

  int threads() const { return threads_; }

  /// Calls `task(i)` for each `i` below `count`, and throws what a task threw.
  ///
  /// Each thread starts on the same contiguous share at every call, so what it read last time is still in its cache,
  /// and then takes from the end of the others' shares. A call that finds the workers busy, with another caller's loop
  /// or an enclosing one, runs alone.
  void run(int64_t count, FunctionRef<void(int64_t)> task);

  /// Calls `body(begin, end)` on ranges that cover `count` items, each of which takes about `item_cycles`.
  /// The ranges depend on those two numbers alone. A loop too short to gain from threads is one range.
  void for_ranges(int64_t count, int64_t item_cycles, FunctionRef<void(int64_t, int64_t)> body);

 private:
  class Workers;

  int threads_;
  std::unique_ptr<Workers> workers_;
};

}  // namespace runnel
