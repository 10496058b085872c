#pragma once

#include <pthread.h>

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

namespace runnel {

/// Threads for jobs that go on in the background. A job never waits for another: a thread is started if none is idle.
class Crew {
 public:
  Crew() = default;
  ~Crew() { dismiss(); }
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;

  /// Returns false if no thread can be had, and the caller then does the work itself. The job must not throw.
  bool try_start(std::function<void()> job);
  /// Waits for the jobs, and refuses any more.
  void dismiss();

 private:
  struct Member {
    Crew* crew = nullptr;
    pthread_t thread{};
    std::function<void()> job;
    std::condition_variable wake;
  };

  void serve(Member& member);
  void forget_parents_threads();

  std::mutex mutex_;
  std::vector<std::unique_ptr<Member>> members_;
  std::vector<Member*> idle_;
  int started_at_fork_ = 0;
  int caller_cpu_ = -1;
  bool is_dismissed_ = false;
};

}  // namespace runnel
