#include "runnel/base/thread_pool.h"

#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <latch>
#include <limits>
#include <thread>
#include <vector>

#include "runnel/base/denormals.h"
#include "runnel/base/error.h"

namespace runnel {
namespace {

TEST(ThreadPool, RunsEachTaskOnceForConcurrentAndNestedCallers) {
  ThreadPool pool(3);
  const auto call_repeatedly = [&] {
    for (int count = 0; count < 200; ++count) {
      std::vector<std::atomic<int>> calls(count);
      pool.run(count, [&](int64_t i) { pool.run(2, [&](int64_t) { ++calls[i]; }); });
      for (const auto& made : calls) ASSERT_EQ(made, 2);
    }
  };
  const std::jthread other(call_repeatedly);
  call_repeatedly();
}

/// Two tasks that each wait for the other, so that it returns only if a worker takes one.
void meet_a_worker(ThreadPool& pool) {
  std::latch both(2);
  pool.run(2, [&](int64_t) { both.arrive_and_wait(); });
}

TEST(ThreadPool, AForkedChildGetsWorkersOfItsOwn) {
  auto pool = std::make_unique<ThreadPool>(2);
  auto unused_in_child = std::make_unique<ThreadPool>(2);
  meet_a_worker(*pool);
  meet_a_worker(*unused_in_child);
  std::this_thread::sleep_for(std::chrono::milliseconds(20));  // The workers fall asleep, and so hold no lock.
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    meet_a_worker(*pool);
    pool.reset();
    unused_in_child.reset();
    _exit(0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  meet_a_worker(*pool);
}

TEST(ThreadPool, RangesCoverEveryItem) {
  ThreadPool pool(2);
  for (const int64_t count : {0, 1, 7, 1001}) {
    for (const int64_t cycles : {1, 1000, 1'000'000}) {
      std::vector<int> visits(count);
      pool.for_ranges(count, cycles, [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) ++visits[i];
      });
      EXPECT_THAT(visits, testing::Each(1));
    }
  }
}

TEST(ThreadPool, ThrowsTheLowestFailureAndCarriesOn) {
  ThreadPool pool(2);
  const auto fail = [&] {
    pool.run(100, [](int64_t i) {
      if (i >= 40) throw OutOfRange("task {}", i);
    });
  };
  EXPECT_THAT(fail, testing::ThrowsMessage<OutOfRange>("OutOfRange: task 40"));
  std::atomic<int> calls = 0;
  pool.run(100, [&](int64_t) { ++calls; });
  EXPECT_EQ(calls, 100);
}

TEST(ThreadPool, EveryThreadFlushesDenormalsAndTheCallerIsRestored) {
  ThreadPool pool(2);
  const volatile float smallest = std::numeric_limits<float>::min();
  std::vector<float> halves(64, 1);
  {
    const FlushDenormals flush;
    pool.run(64, [&](int64_t i) {
      std::this_thread::sleep_for(std::chrono::microseconds(50));
      halves[i] = smallest / 2;
    });
  }
  EXPECT_THAT(halves, testing::Each(0));
  EXPECT_GT(smallest / 2, 0);
}

}  // namespace
}  // namespace runnel
