// What runs in the background, and how it stops.

#include <algorithm>
#include <atomic>
#include <latch>
#include <limits>
#include <numeric>
#include <thread>

#include "data/dataset_testing.h"
#include "runnel/api/core.h"
#include "runnel/data/queue.h"
#include "runnel/functions/callback.h"
#include "support/test_files.h"

namespace runnel::data {
namespace {

using Number = Operand<int64_t>;

/// The identity, which calls `visit` on the way.
auto visiting(const std::function<void(int64_t)>& visit) {
  return [visit](const Number& x) {
    const auto host = [visit](const Tensor& value) {
      visit(value.item<int64_t>());
      return value;
    };
    return callback<int64_t>(host, x, {});
  };
}

/// Each call waits for the others, so the pass ends only if they are under way together.
auto meeting(std::latch& all) {
  return visiting([&all](int64_t) { all.arrive_and_wait(); });
}

TEST(Overlap, AParallelMapWorksOnSeveralElementsAtATime) {
  std::latch all(4);
  EXPECT_EQ(eager_pass(range(4).map(meeting(all), {.parallel = 4}), 2), (Numbers{0, 1, 2, 3}));
}

TEST(Overlap, AParallelInterleaveReadsSeveralDatasetsAtATime) {
  std::latch all(3);
  const auto one = [&](const Number& x) { return from_tensors(x).map(meeting(all)); };
  EXPECT_EQ(eager_pass(range(3).interleave(one, {.cycle_length = 3, .parallel = 3}), 2), (Numbers{0, 1, 2}));
}

TEST(Overlap, PrefetchFillsItsBufferAndNoMore) {
  std::atomic<int64_t> made = 0;
  const auto count = [&](int64_t) {
    ++made;
    made.notify_all();
  };
  Eager eager({.threads = 2});
  const auto iterator = range(100).map(visiting(count)).prefetch(3).iterator(eager);
  iterator.next();
  for (int64_t seen = made; seen < 4; seen = made) made.wait(seen);
  iterator.save();  // It waits for whatever is under way.
  EXPECT_EQ(made, 4);
}

TEST(Overlap, WithOneThreadTheCallerDoesItAll) {
  const auto is_caller = [caller = std::this_thread::get_id()](int64_t) {
    EXPECT_EQ(std::this_thread::get_id(), caller);
  };
  EXPECT_EQ(eager_pass(range(3).map(visiting(is_caller), {.parallel = 3}).prefetch(), 1), (Numbers{0, 1, 2}));
}

TEST(Overlap, ManyCheapElementsKeepTheirOrder) {
  Numbers expected(20'000);
  std::iota(expected.begin(), expected.end(), 1);
  const auto plus_one = [](const Number& x) { return x + 1; };
  EXPECT_EQ(eager_pass(range(std::ssize(expected)).prefetch().map(plus_one).batch(64).prefetch(), 4), expected);
}

TEST(Overlap, ElementsComeEvenIfThoseAfterThemNeverWould) {
  const auto is_early = [](const Number& x) { return x < 500; };
  const auto plus_one = [](const Number& x) { return x + 1; };
  Numbers expected(500);
  std::iota(expected.begin(), expected.end(), 1);
  const auto early = range(std::numeric_limits<int64_t>::max()).filter(is_early, {.parallel = 0});
  expect_numbers(early.map(plus_one).take(500), expected);
  expect_numbers(early.prefetch().map(plus_one).batch(2).prefetch().take(250), expected);
}

TEST(Overlap, LargeElementsAfterSmallOnesAreNotMadeFarAhead) {
  static constexpr int64_t small_count = 5000;
  const auto grown = [](const Number& x) { return fill(expand_dims(cast<int64_t>(x >= small_count) * 200'000, 0), x); };
  Eager eager({.threads = 2});
  const auto dataset = range(2 * small_count).map(grown, {.parallel = 2}).skip(small_count);
  const auto iterator = dataset.iterator(eager);
  iterator.next();
  const Operand<std::string> state = iterator.save();
  EXPECT_LT(state.item().size(), 20'000'000);
  iterator.restore(state);
  for (int64_t i = 1; i < 20; ++i) EXPECT_EQ(iterator.next().values().back(), small_count + i);
}

TEST(Overlap, ThreadsThatShareAnIteratorGetEachElementOnce) {
  Eager eager({.threads = 2});
  const auto iterator = range(2000).map([](const Number& x) { return x; }).prefetch().iterator(eager);
  Numbers theirs;
  std::jthread other([&] { theirs = rest_of(iterator); });
  Numbers all = rest_of(iterator);
  other.join();
  all.insert(all.end(), theirs.begin(), theirs.end());
  std::ranges::sort(all);
  EXPECT_EQ(all, eager_pass(range(2000)));
}

Dataset<int64_t> one_and_then_a_search_without_end() {
  return range(1).concatenate(range(1).repeat().filter([](const Number& x) { return x > 0; })).prefetch();
}

TEST(Stopping, DroppingAnIteratorEndsItsWork) {
  Eager eager({.threads = 2});
  EXPECT_EQ(one_and_then_a_search_without_end().iterator(eager).next().item(), 0);
}

TEST(Stopping, ATimeOutAndClosingEndARunThatSearchesForEver) {
  for (const int threads : {1, 2}) {
    Graph graph;
    const auto iterator = one_and_then_a_search_without_end().iterator(graph);
    const Endpoint next[] = {iterator.next().endpoint()};
    Session session(graph, {.threads = threads});
    session.run({}, iterator.initializer());
    session.run({}, next);
    expect_throws<DeadlineExceeded>([&] { session.run({}, next, {}, {.timeout = std::chrono::milliseconds(20)}); }, "");
    const std::jthread closer([&] { session.close(); });
    EXPECT_THAT(error_of([&] { session.run({}, next); }), testing::HasSubstr("closed"));
  }
}

TEST(Stopping, ARunThatTimesOutOnAQueueLosesNoElement) {
  Graph graph;
  const auto queue = fifo_queue<int64_t>(graph);
  const auto iterator = range(2).map([&](const Number& x) { return x + queue.dequeue(); }).prefetch().iterator(graph);
  const Endpoint next[] = {iterator.next().endpoint()};
  Session session(graph, {.threads = 2});
  session.run({}, iterator.initializer());
  expect_throws<DeadlineExceeded>([&] { session.run({}, next, {}, {.timeout = std::chrono::milliseconds(20)}); }, "");
  session.run({}, queue.enqueue(constant<int64_t>(graph, 40)));
  EXPECT_EQ(session.run({}, next)[0].item<int64_t>(), 40);
}

TEST(Stopping, AnIteratorMayOutliveItsEnvironment) {
  Tensor handle;
  {
    Eager eager({.threads = 2});
    const auto iterator = one_and_then_a_search_without_end().iterator(eager);
    iterator.next();
    handle = iterator.handle().tensor();
  }
  const Attrs specs{{"output_types", std::vector{DType::int64}}, {"output_shapes", std::vector{Shape()}}};
  expect_throws<Cancelled>([&] { apply_op("IteratorGetNext", {constant(handle)}, specs); }, "closed");
}

}  // namespace
}  // namespace runnel::data
