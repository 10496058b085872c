// One rank of a job whose sessions have the test device, with a link. The tests run in order, on all ranks at once.

#include <gmock/gmock.h>

#include <future>

#include "ops/collective/members.h"
#include "ranks/shared_memory_link.h"
#include "runnel/base/log.h"
#include "runnel/base/ranks.h"
#include "runnel/graph/control_flow.h"
#include "runnel/runtime/session.h"
#include "runnel/variables/variable.h"
#include "support/errors.h"
#include "support/host_device.h"
#include "support/tensor_testing.h"

namespace runnel {
namespace {

using testing::HasSubstr;

// A stage is queued, then recorded, then replayed.
constexpr int runs = 4;
// Small groups divide it.
constexpr int64_t count = 120;

bool is_last() { return rank() == rank_count() - 1; }

GroupKeys everyone(int instance = 1) { return {.size = rank_count(), .instance = instance}; }

/// The process has one link, so the tests share what it refers to.
struct LinkedDevice {
  LinkedDevice() {
    controls.is_on_device = [this](const void* address) { return device->holds(address); };
    device->make_link = [this] { return std::make_unique<SharedMemoryLink>(controls); };
  }

  std::shared_ptr<HostDevice> device = std::make_shared<HostDevice>();
  SharedMemoryLink::Controls controls;
};

class Linked : public testing::Test {
 protected:
  static LinkedDevice& shared() {
    static LinkedDevice linked;
    return linked;
  }

  /// This rank's `member_values`, as the device computes them.
  AnyOperand own(int64_t size = count) {
    const AnyOperand x = placeholder<float>(graph, fmt::format("x{}", feeds.size()), {size});
    feeds.emplace_back(x, member_values(rank(), size));
    return (x + x) * 0.5F;
  }

  Tensor run(Session& in, const AnyOperand& y) { return in.run(feeds, std::array{y.endpoint()})[0]; }

  void expect_runs_give(const AnyOperand& y, const Tensor& expected, int exchanges_of_each) {
    const int before = shared().controls.exchanges;
    for (int i = 0; i < runs; ++i) expect_near(run(session, y), expected);
    EXPECT_EQ(shared().controls.exchanges - before, runs * exchanges_of_each);
  }

  const Expected expected{rank(), rank_count(), count};
  Graph graph;
  std::vector<Feed> feeds;
  Session session{graph, {.threads = 1, .custom_device = shared().device}};
};

TEST_F(Linked, SumsAndGathersUseTheLink) {
  expect_runs_give(sum_over(own(), everyone()), expected.sum, 1);
  expect_runs_give(keyed_op("CollectiveGatherV2", own(), everyone()), expected.gathered, 1);
  expect_runs_give(keyed_op("CollectiveReduceScatterV2", own(), everyone(), reduction()), expected.sum_share, 1);
  const AnyOperand mean = keyed_op("CollectiveReduceV2", own(), everyone(), reduction("Add", "Div"));
  expect_runs_give(mean * static_cast<float>(rank_count()), expected.sum, 1);
}

TEST_F(Linked, OtherCollectivesGoThroughTheHost) {
  expect_runs_give(keyed_op("CollectiveAllToAllV2", own(), everyone()), expected.exchanged, 0);
  expect_runs_give(broadcast_in(own(), is_last(), everyone()), member_values(rank_count() - 1, count), 0);
  const AnyOperand sum = sum_over(own(), everyone());
  expect_runs_give(keyed_op("CollectiveReduceV2", sum, everyone(2), reduction("Max")) * 1.5F - sum * 0.5F, expected.sum,
                   1);
  expect_runs_give(sum_over(own(), {.size = 1}), member_values(rank(), count), 0);
}

TEST_F(Linked, RanksMayLaunchInAnyOrder) {
  std::array<AnyOperand, 3> sums;
  for (int i = 0; i < 3; ++i) {
    const int instance = (i + rank()) % 3;
    sums[instance] = sum_over(own(count + instance), everyone(instance));
  }
  const auto check = [&](const Tensor& sum, int instance) {
    expect_near(sum, Expected(rank(), rank_count(), count + instance).sum);
  };
  const int before = shared().controls.exchanges;
  const std::vector<Tensor> together =
      session.run(feeds, std::array{sums[0].endpoint(), sums[1].endpoint(), sums[2].endpoint()});
  std::vector<std::future<void>> threads;
  for (int instance = 0; instance < 3; ++instance) {
    check(together[instance], instance);
    threads.push_back(std::async(std::launch::async, [&, instance] {
      for (int i = 0; i < runs; ++i) check(run(session, sums[instance]), instance);
    }));
  }
  for (std::future<void>& thread : threads) thread.get();
  EXPECT_EQ(shared().controls.exchanges - before, 3 * (1 + runs));
}

TEST_F(Linked, ATrainingStepTakesNothingToTheHost) {
  const Variable<float> first(graph, member_values(0, count));
  const Variable<float> second(graph, member_values(1, count));
  const AnyOperand x = own();
  const AnyOperand error = x * 0.01F * first.read() - second.read();
  const AnyOperand bucket = sum_over(concat(std::vector{error, error * x * 0.01F}, 0), everyone());
  const AnyOperand decay = sum_over(error * 0.5F, everyone(2));
  const std::array step{first.assign_sub((bucket[Slice{0, count}] + decay) * 0.01F).node(),
                        second.assign_add(bucket[Slice{count, 2 * count}] * 0.01F).node()};
  const Operation initialize = initialize_variables(graph);
  std::string placement;
  const auto train = [&](const SessionOptions& options) {
    Session trainer(graph, options);
    trainer.run({}, initialize);
    set_log_callback([&](LogLevel, std::string_view text) { placement += text; });
    trainer.run(feeds, {}, step);
    const int copies = shared().device->immediate_copies;
    for (int i = 0; i < runs; ++i) trainer.run(feeds, {}, step);
    EXPECT_EQ(shared().device->immediate_copies, copies);
    set_log_callback(nullptr);
    return trainer.run({}, first.read() + second.read());
  };
  const int before = shared().controls.exchanges;
  const Tensor on_device = train({.threads = 1, .log_placement = true, .custom_device = shared().device});
  EXPECT_EQ(shared().controls.exchanges - before, 2 * (1 + runs));
  EXPECT_THAT(placement, testing::AllOf(HasSubstr("gpu:0 concat"), testing::Not(HasSubstr("download"))));
  expect_near(on_device, train({.threads = 1}));
}

TEST_F(Linked, TheHostCanReadAResult) {
  const AnyOperand sum = sum_over(own(), everyone());
  expect_runs_give(reshape(sum, {2, -1}), expected.sum.reshaped({2, count / 2}), 1);
  const AnyOperand unique = apply_op("Unique", {sum}).outputs[0];
  expect_runs_give(math::reduce_max(unique), scalar(std::ranges::max(expected.sum.values<float>())), 1);
  using Values = std::vector<AnyOperand>;
  const auto averaging = [&](const Values& x) {
    return Values{x[0] + 1, keyed_op("CollectiveReduceV2", x[1] + sum, everyone(2), reduction("Add", "Div"))};
  };
  const Values end =
      while_loop(Values{graph.constant(scalar(0)), sum}, [](const Values& x) { return x[0] < 3; }, averaging);
  expect_runs_give(end[1] * 0.25F, expected.sum, 4);
}

TEST_F(Linked, AllGoThroughTheHostIfOneRankMust) {
  Session cpu(graph, {.threads = 1});
  const int before = shared().controls.exchanges;
  for (const int64_t size : {count, int64_t{20'000}}) {
    const AnyOperand twice = sum_over(own(size), everyone()) * 2.0F - sum_over(own(size), everyone(2));
    expect_near(run(is_last() ? cpu : session, twice), Expected(rank(), rank_count(), size).sum);
  }
  EXPECT_EQ(shared().controls.exchanges, before);
}

TEST_F(Linked, AMismatchIsShownAndLeavesTheLinkOpen) {
  const AnyOperand odd = sum_over(own(is_last() ? 7 : count), everyone());
  expect_throws<InvalidArgument>([&] { run(session, odd); }, "has a reduce (Add) of float32[7]");
  expect_runs_give(sum_over(own(), everyone()), expected.sum, 1);
}

TEST_F(Linked, ALinkThatHangsTimesOutAndGivesWayToTheHost) {
  expect_runs_give(sum_over(own(), everyone()), expected.sum, 1);
  shared().controls.is_stuck = is_last();
  const AnyOperand doomed = sum_over(own(), everyone(), 1);
  expect_throws<DeadlineExceeded>([&] { run(session, doomed); }, "timed out");
  expect_runs_give(sum_over(own(), everyone()), expected.sum, 0);
}

}  // namespace
}  // namespace runnel
