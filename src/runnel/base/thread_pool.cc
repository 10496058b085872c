#include "runnel/base/thread_pool.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <limits>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "runnel/base/cgroup.h"
#include "runnel/base/denormals.h"
#include "runnel/base/error.h"
#include "runnel/base/memory.h"
#include "runnel/base/threads.h"

namespace runnel {
namespace {

constexpr int max_threads = 1024;

/// The tasks that one thread starts with. Both ends are one word, so that owner and thief cannot take the same task.
class alignas(cache_line_bytes) Share {
 public:
  void reset(uint64_t begin, uint64_t end) { ends_.store(begin << 32 | end, std::memory_order_release); }

  std::optional<int64_t> take(bool from_front) {
    uint64_t ends = ends_.load(std::memory_order_relaxed);
    while (true) {
      const uint64_t begin = ends >> 32;
      const uint64_t end = ends & 0xffffffff;
      if (begin >= end) return std::nullopt;
      if (ends_.compare_exchange_weak(ends, from_front ? ends + (uint64_t{1} << 32) : ends - 1)) {
        return from_front ? begin : end - 1;
      }
    }
  }

 private:
  std::atomic<uint64_t> ends_ = 0;
};

}  // namespace

/// The caller waits for tasks, never for workers, so one that is asleep or descheduled delays nothing.
class ThreadPool::Workers {
 public:
  explicit Workers(int threads) : shares_(threads) { threads_.reserve(threads); }

  ~Workers() {
    if (started_at_fork_ != fork_count()) return;
    stopping_ = true;
    announce();
    for (const pthread_t thread : threads_) pthread_join(thread, nullptr);
  }

  bool try_run(int64_t count, FunctionRef<void(int64_t)> task) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    if (started_at_fork_ != fork_count()) start();
    task_ = &task;
    caller_cpu_.store(sched_getcpu(), std::memory_order_relaxed);
    unfinished_.store(count, std::memory_order_relaxed);
    const size_t threads = shares_.size();
    for (size_t i = 0; i < threads; ++i) {
      shares_[i].reset(ceil_div(count * i, threads), ceil_div(count * (i + 1), threads));
    }
    announce();
    work(0);
    while (!spin_until([&] { return unfinished_.load(std::memory_order_acquire) == 0; })) std::this_thread::yield();
    const std::exception_ptr error = std::exchange(error_, nullptr);
    busy_.store(false, std::memory_order_release);
    if (error) std::rethrow_exception(error);
    return true;
  }

 private:
  /// A forked child has none of its parent's threads, and must neither join nor detach them, as `std::thread` would.
  /// If a thread cannot start, the others take over its share.
  void start() {
    started_at_fork_ = fork_count();
    threads_.clear();
    next_worker_ = 1;
    const auto entry = [](void* workers) -> void* {
      static_cast<Workers*>(workers)->serve();
      return nullptr;
    };
    pthread_t thread{};
    while (threads_.size() + 1 < shares_.size() && pthread_create(&thread, nullptr, entry, this) == 0) {
      threads_.push_back(thread);
    }
  }

  void announce() {
    ++epoch_;
    if (sleepers_ > 0) epoch_.notify_all();
  }

  void serve() {
    const size_t self = next_worker_++;
    const FlushDenormals flush;
    for (uint32_t seen = epoch_; !stopping_; seen = epoch_) {
      leave_cpu(caller_cpu_.load(std::memory_order_relaxed));
      work(self);
      if (spin_until([&] { return epoch_ != seen; })) continue;
      ++sleepers_;
      epoch_.wait(seen);
      --sleepers_;
    }
  }

  void work(size_t self) {
    int64_t finished = 0;
    for (size_t i = 0; i < shares_.size(); ++i) {
      Share& share = shares_[(self + i) % shares_.size()];
      while (const std::optional<int64_t> index = share.take(i == 0)) {
        try {
          (*task_)(*index);
        } catch (...) {
          const std::scoped_lock lock(mutex_);
          if (!error_ || *index < error_index_) {
            error_ = std::current_exception();
            error_index_ = *index;
          }
        }
        ++finished;
      }
    }
    if (finished > 0) unfinished_.fetch_sub(finished, std::memory_order_release);
  }

  std::vector<Share> shares_;
  std::vector<pthread_t> threads_;
  std::atomic<size_t> next_worker_ = 1;
  std::atomic<bool> busy_ = false;
  int started_at_fork_ = -1;
  alignas(cache_line_bytes) std::atomic<uint32_t> epoch_ = 0;
  const FunctionRef<void(int64_t)>* task_ = nullptr;
  std::atomic<int> caller_cpu_ = -1;
  std::atomic<bool> stopping_ = false;
  std::atomic<int> sleepers_ = 0;
  alignas(cache_line_bytes) std::atomic<int64_t> unfinished_ = 0;
  std::mutex mutex_;
  std::exception_ptr error_;  // Of the lowest task that threw, so that the message does not depend on timing.
  int64_t error_index_ = 0;
};

int available_cpus() {
  cpu_set_t allowed;
  const int64_t cpus = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                           ? CPU_COUNT(&allowed)
                           : int64_t{std::thread::hardware_concurrency()};
  return static_cast<int>(std::clamp<int64_t>(std::min(cpus, cgroup_cpus().value_or(cpus)), 1, max_threads));
}

ThreadPool::ThreadPool(int threads) : threads_(threads == 0 ? available_cpus() : threads) {
  if (threads < 0 || threads > max_threads) {
    throw InvalidArgument("cannot run on {} threads. Ask for 1 to {}, or 0 for one on each CPU.", threads, max_threads);
  }
  if (threads_ > 1) workers_ = std::make_unique<Workers>(threads_);
}

ThreadPool::~ThreadPool() = default;

ThreadPool& ThreadPool::serial() {
  static ThreadPool pool(1);
  return pool;
}

void ThreadPool::run(int64_t count, FunctionRef<void(int64_t)> task) {
  if (count > 1 && count <= std::numeric_limits<int32_t>::max() && workers_ && workers_->try_run(count, task)) return;
  for (int64_t i = 0; i < count; ++i) task(i);
}

void ThreadPool::for_ranges(int64_t count, int64_t item_cycles, FunctionRef<void(int64_t, int64_t)> body) {
  // Handing work over and moving its cache lines between cores costs a few thousand cycles.
  constexpr double min_range_cycles = 16'000;
  constexpr double max_ranges = 64;
  if (count <= 0) return;
  const double cycles = static_cast<double>(count) * static_cast<double>(std::max<int64_t>(item_cycles, 1));
  int64_t ranges = std::min(count, static_cast<int64_t>(std::min(cycles / min_range_cycles, max_ranges)));
  if (ranges < 2) return body(0, count);
  ranges -= ranges % 2;
  const auto boundary = [&](int64_t i) { return i * (count / ranges) + std::min(i, count % ranges); };
  run(ranges, [&](int64_t i) { body(boundary(i), boundary(i + 1)); });
}

}  // namespace runnel
