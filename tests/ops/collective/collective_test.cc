#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <future>
#include <thread>

#include "ops/collective/members.h"
#include "runnel/graph/control_flow.h"
#include "runnel/runtime/eager.h"
#include "runnel/runtime/profile.h"
#include "runnel/runtime/session.h"
#include "support/op_testing.h"

namespace runnel {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

using Member = std::function<AnyOperand(Environment& environment, int index)>;

std::string cpu(int index) { return fmt::format("/device:CPU:{}", index); }

/// Runs the members as devices of one graph. The last is built first, so only the devices give their order.
std::vector<Tensor> run_on_devices(int size, const Member& member) {
  Graph graph;
  std::vector<Endpoint> fetches(size);
  for (int index = size; index-- > 0;) {
    const DeviceScope device(graph, cpu(index));
    fetches[index] = member(graph, index).endpoint();
  }
  return Session(graph, {.threads = 1}).run(std::span<const Feed>(), fetches);
}

std::vector<Tensor> run_keyed(std::string_view name, const std::vector<Tensor>& inputs, const Attrs& attrs = {}) {
  const int size = static_cast<int>(inputs.size());
  return run_on_devices(size, [&](Environment& graph, int index) {
    return keyed_op(name, graph.constant(inputs[index]), {.size = size}, attrs);
  });
}

/// What `action` gives, or throws, as text.
std::string outcome_of(const std::function<Tensor()>& action) {
  try {
    return to_string(action());
  } catch (const Error& error) {
    return error.what();
  }
}

/// Runs each member in a session and on a thread of its own.
std::vector<std::string> outcomes_on_threads(int count, const Member& member) {
  std::vector<std::string> outcomes(count);
  std::vector<std::thread> threads;
  for (int index = 0; index < count; ++index) {
    threads.emplace_back([&, index] {
      Graph graph;
      const DeviceScope device(graph, cpu(index));
      outcomes[index] = outcome_of([&] { return Session(graph, {.threads = 1}).run({}, member(graph, index)); });
    });
  }
  for (std::thread& thread : threads) thread.join();
  return outcomes;
}

auto is(const Tensor& expected) {
  return testing::Truly([expected](const Tensor& actual) { return identical(actual, expected); });
}

AnyOperand number(Environment& environment, int value) { return environment.constant(scalar(value)); }

void expect_each_kind_right(int size, int64_t count, int source) {
  std::vector<Tensor> inputs;
  for (int member = 0; member < size; ++member) inputs.push_back(member_values(member, count));
  const std::vector<Tensor> shares = run_keyed("CollectiveReduceScatterV2", inputs, reduction());
  const std::vector<Tensor> exchanged = run_keyed("CollectiveAllToAllV2", inputs);
  for (int member = 0; member < size; ++member) {
    const Expected expected(member, size, count);
    EXPECT_THAT(shares[member], is(expected.sum_share));
    EXPECT_THAT(exchanged[member], is(expected.exchanged));
  }
  const Expected expected(0, size, count);
  EXPECT_THAT(run_keyed("CollectiveReduceV2", inputs, reduction()), Each(is(expected.sum)));
  EXPECT_THAT(run_keyed("CollectiveGatherV2", inputs), Each(is(expected.gathered)));
  const auto broadcast = [&](Environment& graph, int index) {
    return broadcast_in(graph.constant(inputs[index]), index == source, {.size = size});
  };
  EXPECT_THAT(run_on_devices(size, broadcast), Each(is(inputs[source])));
}

RC_GTEST_PROP(Collectives, MatchPlainLoops, ()) {
  const auto between = [](int low, int high) { return *rc::gen::resize(100, rc::gen::inRange(low, high + 1)); };
  const int size = between(1, 9);
  expect_each_kind_right(size, int64_t{size} * between(0, 4), between(0, size - 1));
  RC_ASSERT(!testing::Test::HasFailure());
}

TEST(Collectives, ServeGroupsOfManyDigitsAndOfOneLargeOne) {
  expect_each_kind_right(24, 48, 13);
  expect_each_kind_right(37, 37, 36);
}

TEST(CollectiveReduce, SharesOutALargeTensorThatTheSizeDoesNotDivide) {
  constexpr int64_t count = 10'007;
  for (const int size : {2, 3, 12}) {
    std::vector<Tensor> inputs;
    for (int member = 0; member < size; ++member) inputs.push_back(member_values(member, count));
    Tensor mean = Expected(0, size, count).sum;
    for (float& value : mean.values<float>()) value /= static_cast<float>(size);
    EXPECT_THAT(run_keyed("CollectiveReduceV2", inputs, reduction("Add", "Div")), Each(is(mean)));
  }
}

TEST(CollectiveReduce, GivesAllMembersTheSameBits) {
  std::vector<Tensor> inputs;
  for (const float value : {1e8F, 1.0F, -1e8F, 3.0F, 0.1F, 7e7F}) inputs.push_back(scalar(value));
  const std::vector<Tensor> sums = run_keyed("CollectiveReduceV2", inputs, reduction());
  EXPECT_THAT(sums, Each(is(sums[0])));
}

TEST(CollectiveReduce, MergesAndDividesAsAsked) {
  const std::vector inputs{tensor<int64_t>({1, -8}), tensor<int64_t>({4, 3}), tensor<int64_t>({2, -2})};
  const auto reduced = [&](const Attrs& attrs) { return run_keyed("CollectiveReduceV2", inputs, attrs); };
  EXPECT_THAT(reduced(reduction("Min")), Each(is(tensor<int64_t>({1, -8}))));
  EXPECT_THAT(reduced(reduction("Max")), Each(is(tensor<int64_t>({4, 3}))));
  EXPECT_THAT(reduced(reduction("Mul")), Each(is(tensor<int64_t>({8, 48}))));
  EXPECT_THAT(reduced(reduction("Add", "Div")), Each(is(tensor<int64_t>({2, -2}))));
  const std::vector halves{tensor<Half>({60'000}), tensor<Half>({60'000})};
  EXPECT_THAT(run_keyed("CollectiveReduceV2", halves, reduction("Max", "Div")), Each(is(tensor<Half>({30'000}))));
}

TEST(Collectives, TakeTheirKeysFromAttributesToo) {
  const Attrs keys{{"group_size", 2}, {"group_key", 1}, {"instance_key", 1}, {"shape", Shape{1}}, {"T", DType::int32}};
  const auto broadcast_then_gather = [&](Environment& graph, int index) {
    const AnyOperand shared = index == 1
                                  ? apply_op("CollectiveBcastSend", {graph.constant(tensor<int>({7}))}, keys).outputs[0]
                                  : apply_op(graph, "CollectiveBcastRecv", {}, keys).outputs[0];
    return apply_op("CollectiveGather", {shared + index}, keys).outputs[0];
  };
  EXPECT_THAT(run_on_devices(2, broadcast_then_gather), Each(is(tensor<int>({7, 8}))));
}

AnyOperand through_communicator(std::string_view name, const AnyOperand& x, int rank, int size, const Tensor& groups,
                                const Attrs& attrs = {}) {
  Environment& graph = x.environment();
  const AnyOperand communicator =
      apply_op("CollectiveInitializeCommunicator", {number(graph, 1), number(graph, rank), number(graph, size)})
          .outputs[0];
  return apply_op(name, {x, communicator, graph.constant(groups)}, attrs).outputs[0];
}

TEST(Communicator, OrdersMembersByTheirOwnRanks) {
  const auto reversed = [](Environment& graph, int index) {
    const AnyOperand x = graph.constant(tensor<int>({10 * index, 10 * index + 1}));
    return through_communicator("CollectiveAllToAllV3", x, 1 - index, 2, zeros<int>({0}));
  };
  EXPECT_THAT(run_on_devices(2, reversed), ElementsAre(is(tensor<int>({11, 1})), is(tensor<int>({10, 0}))));
}

TEST(Communicator, IsSplitByAGroupAssignment) {
  const auto sum_in = [](const Tensor& groups, int size) {
    return run_on_devices(4, [&](Environment& graph, int index) {
      return through_communicator("CollectiveReduceV3", number(graph, index), index, size, groups,
                                  {{"reduction", "Add"}});
    });
  };
  EXPECT_THAT(sum_in(tensor<int>({{0, 2}, {1, 3}}), 4),
              ElementsAre(is(scalar(2)), is(scalar(4)), is(scalar(2)), is(scalar(4))));
  expect_throws([&] { sum_in(tensor<int>({{0, 1, 2}}), 4); }, "with rank 3 in a row");
  expect_throws([&] { sum_in(zeros<int>({0}), 3); }, "rank 3 is not in a group of size 3");
}

TEST(CollectiveAssignGroup, FindsTheDevicesRow) {
  const auto key = [](auto... inputs) { return apply_op("CollectiveAssignGroupV2", {inputs...}).outputs[1]; };
  const Tensor groups = tensor<int>({{0, 2}, {3, 1}});
  expect_op(key, groups, scalar(1), scalar(10), scalar(11));
  expect_error<InvalidArgument>(key, groups, scalar(4), scalar(10), "device 4 is not in");
  expect_error<InvalidArgument>(key, groups, scalar(1), scalar(-1), "reserved key 0");
}

TEST(Nccl, ReducesAndBroadcastsOnTheCpu) {
  const auto largest = [](Environment& graph, int index) {
    const Attrs attrs{{"reduction", "max"}, {"num_devices", 3}, {"shared_name", "largest"}};
    return apply_op("NcclAllReduce", {number(graph, index)}, attrs).outputs[0];
  };
  EXPECT_THAT(run_on_devices(3, largest), Each(is(scalar(2))));
  const auto product = [](auto a, auto b) {
    const AnyOperand copy = apply_op("NcclBroadcast", {a}, {{"shape", Shape{2}}}).outputs[0];
    return apply_op("NcclReduce", {copy, b}, {{"reduction", "prod"}}).outputs[0];
  };
  expect_op(product, tensor<float>({2, 3}), tensor<float>({4, 5}), tensor<float>({8, 15}));
}

TEST(Members, MayLaunchInOppositeOrders) {
  const auto both = [](Environment& graph, int index) {
    const AnyOperand first = sum_over(number(graph, 1 + index), {.instance = index});
    const AnyOperand second = sum_over(number(graph, 10 + index), {.instance = 1 - index});
    return first * 100 + second;
  };
  EXPECT_THAT(outcomes_on_threads(2, both), Each(to_string(scalar(1212))));
}

TEST(Members, MayUseAnInstanceAgainInALoop) {
  const auto doubling = [](Environment& graph, int /*index*/) {
    using Values = std::vector<AnyOperand>;
    return while_loop(
        Values{number(graph, 1)}, [](const Values& x) { return x[0] < 1000; },
        [](const Values& x) { return Values{sum_over(x[0], {.size = 4})}; })[0];
  };
  EXPECT_THAT(outcomes_on_threads(4, doubling), Each(to_string(scalar(1024))));
}

TEST(Members, MayBeEagerThreads) {
  Eager eager({.threads = 1});
  const auto member = [&](int index) {
    const AnyOperand x = eager.constant(tensor<int>({index}));
    return keyed_op("CollectiveGatherV2", x + sum_over(x, {}), {}, {{"_device", cpu(index)}}).tensor();
  };
  std::future<Tensor> other = std::async(std::launch::async, member, 1);
  EXPECT_THAT(member(0), is(tensor<int>({1, 2})));
  EXPECT_THAT(other.get(), is(tensor<int>({1, 2})));
}

TEST(Members, OfConcurrentRunsStayApart) {
  const auto sums_are_right = [](int value) {
    bool are_right = true;
    for (int i = 0; i < 20; ++i) {
      const auto member = [&](Environment& graph, int) { return sum_over(number(graph, value), {}); };
      are_right &= identical(run_on_devices(2, member)[0], scalar(2 * value));
    }
    return are_right;
  };
  std::future<bool> other = std::async(std::launch::async, sums_are_right, 1);
  EXPECT_TRUE(sums_are_right(100));
  EXPECT_TRUE(other.get());
}

TEST(Mismatch, OfShapesIsShownToEveryMember) {
  const auto one_is_large = [](Environment& graph, int index) {
    return sum_over(graph.constant(member_values(0, index == 4 ? 20'000 : 3)), {.size = 6});
  };
  EXPECT_THAT(outcomes_on_threads(6, one_is_large),
              Each(AllOf(HasSubstr("InvalidArgument"), HasSubstr("float32[3]"),
                         HasSubstr("CPU:4' has a reduce (Add) of float32[20000]"))));
}

TEST(Mismatch, OfOpsOrSizesIsAnError) {
  const auto two_ops = [](Environment& graph, int index) {
    const AnyOperand x = graph.constant(tensor<int>({1}));
    return index == 0 ? sum_over(x, {}) : keyed_op("CollectiveGatherV2", x, {});
  };
  EXPECT_THAT(outcomes_on_threads(2, two_ops), Each(AllOf(HasSubstr("a gather of"), HasSubstr("a reduce (Add) of"))));
  const auto two_sizes = [](Environment& graph, int index) { return sum_over(number(graph, 1), {.size = 2 + index}); };
  EXPECT_THAT(outcomes_on_threads(2, two_sizes), Each(AllOf(HasSubstr("size 2 for"), HasSubstr("size 3 for"))));
}

TEST(Mismatch, ABroadcastNeedsJustOneSender) {
  const auto with_senders = [](int senders) {
    return outcomes_on_threads(
        6, [=](Environment& graph, int index) { return broadcast_in(number(graph, 1), index < senders, {.size = 6}); });
  };
  EXPECT_THAT(with_senders(0), Each(HasSubstr("none sends it")));
  EXPECT_THAT(with_senders(2), Each(HasSubstr("All but one must receive it")));
}

TEST(Collectives, RefuseWhatHasNoAnswer) {
  const std::vector odd_rows(2, tensor<int>({1, 2, 3}));
  expect_throws([&] { run_keyed("CollectiveAllToAllV2", odd_rows); }, "cannot be shared equally among 2 members");
  expect_throws([] { run_keyed("CollectiveGatherV2", {scalar(1)}); }, "must have rows");
  expect_error<InvalidArgument>([](auto x) { return sum_over(x, {.size = 0}); }, scalar(1), "must be a positive");

  Graph graph;
  const AnyOperand x = graph.constant(tensor<int>({1}));
  const AnyOperand a = keyed_op("CollectiveGatherV2", x, {});
  const AnyOperand b = keyed_op("CollectiveGatherV2", x, {});
  expect_throws([&] { Session(graph).run({}, a, b); }, "Give each its own device");
}

TEST(Timeout, NamesWhoHasJoinedAndLeavesTheKeysUsable) {
  const auto alone = [](Environment& graph, int) { return sum_over(number(graph, 1), {}, 0.01F); };
  expect_throws<DeadlineExceeded>([&] { run_on_devices(1, alone); }, "only 1 of its 2 members have joined: device");
  EXPECT_THAT(run_keyed("CollectiveReduceV2", {scalar(1), scalar(2)}, reduction()), Each(is(scalar(3))));
}

/// A member that has joined, and that makes no more progress while its partial run is not called.
class StalledMember {
 public:
  explicit StalledMember(int size) {
    const DeviceScope device(graph_, cpu(0));
    const std::vector fetches{number(graph_, 0).endpoint(), sum_over(number(graph_, 1), {.size = size}).endpoint()};
    run_ = session_.start_partial_run({}, fetches);
    run_->run({}, std::span(fetches).first(1));
  }

  void cancel() { run_.reset(); }

 private:
  Graph graph_;
  Session session_{graph_, {.threads = 1}};
  std::optional<PartialRun> run_;
};

TEST(Timeout, NamesAMemberThatHasStalled) {
  const StalledMember stalled(8);
  const auto others = [](Environment& graph, int index) {
    const DeviceScope device(graph, cpu(index + 1));
    return sum_over(number(graph, 1), {.size = 8}, 0.3F);
  };
  expect_throws<DeadlineExceeded>([&] { run_on_devices(7, others); }, "no answer from device '/device:CPU:0'.");
}

TEST(Cancellation, OfOneMemberAbortsTheOthers) {
  StalledMember stalled(2);
  Graph graph;
  const std::vector fetches{number(graph, 0).endpoint(), sum_over(number(graph, 1), {}).endpoint()};
  Session session(graph);
  PartialRun run = session.start_partial_run({}, fetches);
  run.run({}, std::span(fetches).first(1));
  stalled.cancel();
  expect_throws<Aborted>([&] { run.run({}, std::span(fetches).last(1)); }, "device '/device:CPU:0' has left");
}

TEST(Cancellation, EndsAWait) {
  Graph graph;
  const std::vector fetches{sum_over(number(graph, 1), {}).endpoint()};
  Session session(graph);
  const auto run = [&](RunOptions options) { return session.run({}, fetches, {}, options)[0]; };
  expect_throws<DeadlineExceeded>([&] { run({.timeout = 10ms}); }, "the run timed out");
  std::future<std::string> waiting = std::async(std::launch::async, outcome_of, [&] { return run({}); });
  std::this_thread::sleep_for(20ms);
  session.close();
  EXPECT_THAT(waiting.get(), HasSubstr("closed"));
}

TEST(Overlap, ACollectiveStartsBeforeTheWorkThatOnlyLaterOnesNeed) {
  Graph graph;
  const AnyOperand x = placeholder<float>(graph, "x", {3});
  const AnyOperand early = x * 2 + 1;
  const AnyOperand late = early * early - x;
  const AnyOperand first = sum_over(early, {.size = 1});
  const AnyOperand second = sum_over(late, {.size = 1, .instance = 2});
  const std::vector fetches{(first + second).endpoint()};
  const std::vector<Feed> feeds{{x, tensor<float>({0, 1, 2})}};
  Profile profile;
  EXPECT_THAT(Session(graph).run(feeds, fetches, {}, {.profile = &profile})[0], is(tensor<float>({2, 11, 28})));
  std::vector<std::string> steps;
  for (const Profile::Call& call : profile.calls) steps.push_back(profile.steps[call.step].work);
  // Each stretch between them is still fused into one step.
  const auto fused = HasSubstr("map");
  EXPECT_THAT(steps, ElementsAre(fused, "CollectiveReduceV2", fused, "CollectiveReduceV2", fused));
}

}  // namespace
}  // namespace runnel
