// The blocking ops, with real threads.

#include <gmock/gmock.h>

#include <chrono>
#include <future>
#include <numeric>
#include <thread>

#include "ops/containers/literal_ops.h"
#include "support/op_testing.h"

namespace runnel {
namespace {

template <class F>
auto in_thread(F f) {
  return std::async(std::launch::async, f);
}

class Blocking : public testing::Test {
 protected:
  Results op(std::string_view name, std::initializer_list<Literal> inputs, Attrs attrs = {}) {
    return runnel::op(graph, name, inputs, std::move(attrs));
  }
  AnyOperand value(std::string_view name, std::initializer_list<Literal> inputs, Attrs attrs = {}) {
    return op(name, inputs, std::move(attrs)).outputs.back();
  }
  void run(const Results& results) { session.run({}, results.operation); }
  /// Returns once another thread has brought the count to `wanted`.
  void await(const AnyOperand& count, int32_t wanted) {
    while (session.run({}, count).item<int32_t>() != wanted) std::this_thread::yield();
  }
  void expect_time_out(const Results& results) {
    const std::array targets{results.operation.node()};
    EXPECT_THROW(session.run({}, {}, targets, {.timeout = std::chrono::milliseconds(5)}), DeadlineExceeded);
  }

  AnyOperand queue(std::string_view maker, int capacity) {
    const bool has_priority = maker.starts_with("Priority");  // Its only component is then the priority.
    return value(maker, {},
                 {{"component_types", std::vector(has_priority ? 0 : 1, DType::int64)},
                  {"shapes", std::vector(has_priority ? 0 : 1, Shape())},
                  {"capacity", capacity}});
  }
  Results put(const AnyOperand& queue, const Literal& values) {
    return op("QueueEnqueueManyV2", {queue, tensor<int64_t>(values)});
  }
  Results take(const AnyOperand& queue, int count, std::string_view name = "QueueDequeueManyV2") {
    return op(name, {queue, count}, {{"component_types", std::vector{DType::int64}}});
  }
  AnyOperand barrier() {
    return value("Barrier", {},
                 {{"component_types", std::vector(2, DType::int32)}, {"shapes", std::vector(2, Shape())}});
  }
  Results insert(const AnyOperand& barrier, int component, const Literal& keys, const Literal& values) {
    return op("BarrierInsertMany", {barrier, keys, values}, {{"component_index", component}});
  }
  Results take_tuples(const AnyOperand& barrier, int count) {
    return op("BarrierTakeMany", {barrier, count}, {{"component_types", std::vector(2, DType::int32)}});
  }
  AnyOperand accumulator() {
    return value("ResourceConditionalAccumulator", {}, {{"dtype", DType::float32}, {"shape", Shape()}});
  }
  Results take_mean(const AnyOperand& accumulator, int count) {
    return op("ResourceAccumulatorTakeGradient", {accumulator, count}, {{"dtype", DType::float32}});
  }

  const Attrs area{{"dtypes", std::vector{DType::int32}}, {"capacity", 1}, {"shared_name", "area"}};
  Graph graph;
  Session session{graph, {.threads = 1}};
};

class BlockingQueue : public Blocking, public testing::WithParamInterface<const char*> {};
INSTANTIATE_TEST_SUITE_P(Kinds, BlockingQueue,
                         testing::Values("FIFOQueueV2", "PaddingFIFOQueueV2", "PriorityQueueV2",
                                         "RandomShuffleQueueV2"));

TEST_P(BlockingQueue, ConsumersGetEachElementOfManyProducersOnce) {
  constexpr int64_t threads = 3;
  constexpr int64_t each = 50;
  const AnyOperand handle = queue(GetParam(), 4);
  const auto next = placeholder<int64_t>(graph, "next", {});
  const Operation enqueue = op("QueueEnqueueV2", {handle, next}).operation;
  const AnyOperand batch = take(handle, 4, "QueueDequeueUpToV2").outputs[0];
  const Results close = op("QueueCloseV2", {handle});
  const auto consume = [&] {
    std::vector<int64_t> taken;
    try {
      while (true) {
        const Tensor some = session.run({}, batch);
        std::ranges::copy(some.values<int64_t>(), std::back_inserter(taken));
      }
    } catch (const OutOfRange&) {
      return taken;
    }
  };
  std::vector<std::future<std::vector<int64_t>>> consumers;
  std::vector<std::future<void>> producers;
  for (int64_t first = 0; first < threads * each; first += each) {
    consumers.push_back(in_thread(consume));
    producers.push_back(in_thread([&, first] {
      for (int64_t i = first; i < first + each; ++i) session.run({{next, scalar(i)}}, enqueue);
    }));
  }
  for (auto& producer : producers) producer.get();
  run(close);
  std::vector<int64_t> all;
  for (auto& consumer : consumers) std::ranges::copy(consumer.get(), std::back_inserter(all));
  std::vector<int64_t> expected(threads * each);
  std::iota(expected.begin(), expected.end(), 0);
  EXPECT_THAT(all, testing::UnorderedElementsAreArray(expected));
}

TEST_P(BlockingQueue, CancellingWakesAProducer) {
  const AnyOperand handle = queue(GetParam(), 2);
  const Results too_many = put(handle, {1, 2, 3});
  const AnyOperand size = value("QueueSizeV2", {handle});
  const Results cancel = op("QueueCloseV2", {handle}, {{"cancel_pending_enqueues", true}});
  auto producer = in_thread([&] { run(too_many); });
  await(size, 2);
  run(cancel);
  EXPECT_THROW(producer.get(), Cancelled);
}

TEST_P(BlockingQueue, ATimeOutLosesNoElement) {
  const AnyOperand handle = queue(GetParam(), 5);
  run(put(handle, {1, 2}));
  expect_time_out(take(handle, 3));
  const Tensor rest = session.run({}, take(handle, 2).outputs[0]);
  EXPECT_THAT(std::vector(rest.values<int64_t>().begin(), rest.values<int64_t>().end()),
              testing::UnorderedElementsAre(1, 2));
}

TEST_F(Blocking, ClosingWakesAConsumerWhichPutsBackWhatItTook) {
  const AnyOperand handle = queue("FIFOQueueV2", 5);
  const Results three = take(handle, 3);
  const AnyOperand size = value("QueueSizeV2", {handle});
  const Results close = op("QueueCloseV2", {handle});
  run(put(handle, {1, 2}));
  auto consumer = in_thread([&] { run(three); });
  await(size, 0);
  run(close);
  EXPECT_THROW(consumer.get(), OutOfRange);
  expect_near(session.run({}, take(handle, 2).outputs[0]), tensor<int64_t>({1, 2}));
}

TEST_F(Blocking, ClosingTheSessionWakesEveryKindOfWait) {
  const std::vector<Results> waits{take(queue("RandomShuffleQueueV2", 5), 1), take_tuples(barrier(), 1),
                                   take_mean(accumulator(), 1), op("Unstage", {}, area),
                                   op("MapUnstageNoKey", {{0}}, area)};
  // Each run also counts itself in, so that the session is closed only once all have started.
  const AnyOperand started = queue("FIFOQueueV2", -1);
  const Operation count_in = put(started, {1}).operation;
  const AnyOperand count = value("QueueSizeV2", {started});
  std::vector<std::future<void>> runs;
  runs.reserve(waits.size());
  for (const Results& wait : waits) runs.push_back(in_thread([&] { session.run({}, count_in, wait.operation); }));
  await(count, static_cast<int32_t>(waits.size()));
  session.close();
  for (auto& waiting : runs) EXPECT_THROW(waiting.get(), Cancelled);
}

TEST_F(Blocking, ABarrierReleasesATupleOnceTwoThreadsHaveFilledIt) {
  const AnyOperand handle = barrier();
  const Results taken = take_tuples(handle, 1);
  const Results left = insert(handle, 0, {"a", "b"}, {1, 2});
  const Results right = insert(handle, 1, {"b"}, {20});
  expect_time_out(taken);
  auto taker = in_thread([&] { return session.run({}, taken.outputs[1], taken.outputs[2], taken.outputs[3]); });
  auto filler = in_thread([&] { run(left); });
  run(right);
  filler.get();
  const auto [keys, lefts, rights] = taker.get();
  expect_near(keys, tensor<std::string>({"b"}));
  expect_near(lefts, tensor<int32_t>({2}));
  expect_near(rights, tensor<int32_t>({20}));
}

TEST_F(Blocking, ABarrierThatHasDrainedWakesATakerWhoWantsMore) {
  const AnyOperand handle = barrier();
  const Results two = take_tuples(handle, 2);
  const Results close = op("BarrierClose", {handle});
  const Results last = insert(handle, 1, {"a"}, {10});
  run(insert(handle, 0, {"a"}, {1}));
  auto taker = in_thread([&] { run(two); });
  run(close);
  run(last);
  EXPECT_THROW(taker.get(), OutOfRange);
  expect_near(session.run({}, take_tuples(handle, 1).outputs[3]), tensor<int32_t>({10}));
}

TEST_F(Blocking, AnAccumulatorWaitsForEnoughWorkers) {
  const AnyOperand handle = accumulator();
  const Results mean = take_mean(handle, 3);
  const auto gradient = placeholder<float>(graph, "gradient", {});
  const Operation apply = op("ResourceAccumulatorApplyGradient", {handle, int64_t{0}, gradient}).operation;
  expect_time_out(mean);
  std::vector<std::future<void>> workers;
  for (const float x : {1.0F, 2.0F, 6.0F}) {
    workers.push_back(in_thread([&, x] { session.run({{gradient, scalar(x)}}, apply); }));
  }
  expect_near(session.run({}, mean.outputs[0]), scalar(3.0F));
  session.run({{gradient, scalar(1.0F)}}, apply);  // It is stale by now.
  expect_near(session.run({}, value("ResourceAccumulatorNumAccumulated", {handle})), scalar(0));
}

TEST_F(Blocking, AFullStagingAreaHoldsBackItsProducer) {
  const auto next = placeholder<int32_t>(graph, "next", {});
  const Operation stage = op("Stage", {next}, area).operation;
  const AnyOperand unstage = value("Unstage", {}, area);
  auto producer = in_thread([&] {
    for (int32_t i = 0; i < 20; ++i) session.run({{next, Tensor::wrap(std::span(&i, 1), {})}}, stage);
  });
  for (int32_t i = 0; i < 20; ++i) expect_near(session.run({}, unstage), scalar(i));
  producer.get();
  run(op("Stage", {1}, area));
  expect_time_out(op("Stage", {2}, area));
  expect_near(session.run({}, value("StageSize", {}, area)), scalar(1));
}

TEST_F(Blocking, AStagingMapWaitsForItsKeyAndForMemory) {
  const Attrs map{{"dtypes", std::vector{DType::int32}}, {"memory_limit", 8}, {"shared_name", "map"}};
  const auto stage = [&](int64_t key, const Literal& x) { return op("MapStage", {key, {0}, x}, map); };
  const AnyOperand second = value("MapUnstage", {int64_t{2}, {0}}, map);
  const std::array stages{stage(1, 10), stage(2, 20), stage(3, 30)};
  auto consumer = in_thread([&] { return session.run({}, second); });
  for (const Results& staging : stages) run(staging);  // The last needs the room that the consumer makes.
  expect_near(consumer.get(), scalar(20));
  expect_time_out(stage(4, 40));
  EXPECT_THROW(run(stage(5, {1, 2, 3})), ResourceExhausted);
}

TEST_F(Blocking, AMutexLetsOneRunInAtATime) {
  const Variable<int32_t> total(graph, 0);
  const AnyOperand lock = value("MutexLock", {value("MutexV2", {})});
  const Operation step = [&] {
    const ControlDependencies locked(graph, {lock});
    const ControlDependencies updated(graph, {total.assign(total.read() + 1)});
    return op("ConsumeMutexLock", {lock}).operation;
  }();
  session.run({}, total.initializer());
  const auto count = [&] {
    for (int i = 0; i < 100; ++i) session.run({}, step);
  };
  auto other = in_thread(count);
  count();
  other.get();
  expect_near(session.run({}, total.read()), scalar(200));
}

}  // namespace
}  // namespace runnel
