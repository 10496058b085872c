#include "runnel/ops/containers/queue.h"

#include <chrono>
#include <future>

#include "support/op_testing.h"

namespace runnel {
namespace {

using Attempt = Queue::Attempt;

class QueueAttempts : public testing::Test {
 protected:
  std::unique_ptr<Attempt> producer(std::initializer_list<int32_t> values) {
    std::deque<Queue::Element> elements;
    for (const int32_t value : values) elements.push_back({scalar(value)});
    return std::make_unique<Attempt>(queue, Attempt::End::back, resources, elements);
  }
  std::unique_ptr<Attempt> consumer() { return std::make_unique<Attempt>(queue, Attempt::End::front, resources); }

  Resources resources;
  std::shared_ptr<Queue> queue = std::make_shared<Queue>(Queue::Options{{{DType::int32, {}}}, 2});
};

TEST_F(QueueAttempts, AreServedInOrderAndLoseNothingWhenAbandoned) {
  auto first = consumer();
  const auto second = consumer();
  EXPECT_TRUE(producer({1, 2})->enqueue());
  EXPECT_FALSE(second->dequeue(1, 1));
  EXPECT_FALSE(first->dequeue(3, 3));
  EXPECT_EQ(queue->size(), 0);

  const uint64_t epoch = resources.epoch();
  first.reset();
  EXPECT_GT(resources.epoch(), epoch);
  ASSERT_TRUE(second->dequeue(1, 1));
  expect_near(second->held()[0][0], scalar(1));
  EXPECT_EQ(queue->size(), 1);
}

TEST_F(QueueAttempts, NotifyNobodyWhenNothingChanges) {
  EXPECT_FALSE(consumer()->dequeue(1, 1));
  EXPECT_EQ(resources.epoch(), 0);
  const auto waiting = producer({1, 2, 3});
  EXPECT_FALSE(waiting->enqueue());
  const uint64_t epoch = resources.epoch();
  EXPECT_GT(epoch, 0);
  EXPECT_FALSE(waiting->enqueue());
  EXPECT_FALSE(producer({4})->enqueue());
  EXPECT_EQ(resources.epoch(), epoch);
}

TEST_F(QueueAttempts, CloseWaitsForEarlierProducersUnlessItCancelsThem) {
  const auto waiting = producer({1, 2, 3});
  EXPECT_FALSE(waiting->enqueue());
  EXPECT_FALSE(producer({})->close());
  EXPECT_FALSE(queue->is_closed());
  queue->abort(resources);
  EXPECT_THROW(waiting->enqueue(), Cancelled);
  EXPECT_EQ(queue->size(), 2);
}

class QueueOps : public testing::Test {
 protected:
  AnyOperand make_queue(int64_t capacity, const std::string& name = "") {
    return io::fifo_queue(
        graph, {.component_types = {DType::int32}, .shapes = {Shape()}, .capacity = capacity, .shared_name = name});
  }
  static Operation put(const AnyOperand& queue, const Literal& values) {
    return io::queue_enqueue_many(queue, {tensor<int32_t>(values)});
  }
  static AnyOperand take(const AnyOperand& queue, int count) {
    return io::queue_dequeue_many(queue, count, {.component_types = {DType::int32}})[0];
  }

  Graph graph;
  Session session{graph};
};

TEST_F(QueueOps, OneRunMayHoldBothEnds) {
  const AnyOperand queue = make_queue(1);
  expect_near(session.run({}, take(queue, 4), put(queue, {1, 2, 3, 4})), tensor<int32_t>({1, 2, 3, 4}));
}

TEST_F(QueueOps, ARunWaitsForAnother) {
  const AnyOperand queue = make_queue(1);
  const AnyOperand batch = take(queue, 3);
  const auto value = placeholder<int32_t>(graph, "value", {});
  const Operation enqueue = io::queue_enqueue(queue, {value});
  auto taken = std::async(std::launch::async, [&] { return session.run({}, batch); });
  // The feed's memory is reused, so the queue has to copy it.
  for (int32_t next = 1; next <= 3; ++next) session.run({{value, Tensor::wrap(std::span(&next, 1), {})}}, enqueue);
  expect_near(taken.get(), tensor<int32_t>({1, 2, 3}));
}

TEST_F(QueueOps, ARunThatTimesOutLosesNoElement) {
  const AnyOperand queue = make_queue(5);
  session.run({}, put(queue, {1, 2}));
  const std::array fetches{take(queue, 3).endpoint()};
  EXPECT_THROW(session.run({}, fetches, {}, {.timeout = std::chrono::milliseconds(20)}), DeadlineExceeded);
  expect_near(session.run({}, take(queue, 2)), tensor<int32_t>({1, 2}));
}

TEST_F(QueueOps, AClosedQueueGivesWhatIsLeftAndTakesNothing) {
  const AnyOperand queue = make_queue(-1);
  session.run({}, put(queue, {1, 2, 3}));
  session.run({}, io::queue_close(queue));
  expect_near(session.run({}, io::queue_is_closed(queue)), scalar(true));
  EXPECT_THROW(session.run({}, put(queue, {4})), Cancelled);
  EXPECT_THROW(session.run({}, take(queue, 4)), OutOfRange);
  expect_near(session.run({}, io::queue_dequeue(queue, {.component_types = {DType::int32}})[0]), scalar(1));
  const AnyOperand rest = io::queue_dequeue_up_to(queue, 4, {.component_types = {DType::int32}})[0];
  expect_near(session.run({}, rest), tensor<int32_t>({2, 3}));
  EXPECT_THROW(session.run({}, rest), OutOfRange);
}

TEST_F(QueueOps, OnlyANameSharesAQueue) {
  session.run({}, put(make_queue(3, "shared"), {1}), put(make_queue(3), {1}));
  expect_near(session.run({}, io::queue_size(make_queue(3, "shared"))), scalar(1));
  expect_near(session.run({}, io::queue_size(make_queue(3))), scalar(0));
  EXPECT_THROW(session.run({}, io::queue_size(make_queue(4, "shared"))), InvalidArgument);
}

TEST_F(QueueOps, AnOlderOpReachesTheSameQueueThroughARef) {
  const Attrs ints{{"component_types", std::vector{DType::int32}}};
  const AnyOperand queue = make_queue(3, "shared");
  const AnyOperand ref = graph.apply(op_named("FIFOQueue"), {}, queue.endpoint().node->attrs).outputs[0];
  const std::array inputs{ref, graph.constant(scalar(7))};
  const std::array enqueue{graph.apply(op_named("QueueEnqueue"), inputs, {}).operation.node()};
  session.run({}, {}, enqueue);
  expect_near(session.run({}, io::queue_size(queue)), scalar(1));
  expect_near(session.run({}, graph.apply(op_named("QueueDequeue"), {&ref, 1}, ints).outputs[0]), scalar(7));
}

TEST_F(QueueOps, RefuseElementsOfAnotherTypeOrShape) {
  const AnyOperand queue = make_queue(3);
  EXPECT_THROW(session.run({}, io::queue_enqueue(queue, {scalar(1.0F)})), InvalidArgument);
  EXPECT_THROW(session.run({}, io::queue_enqueue(queue, {scalar(1), scalar(2)})), InvalidArgument);
  EXPECT_THROW(session.run({}, put(queue, {{1, 2}})), InvalidArgument);
  expect_near(session.run({}, io::queue_size(queue)), scalar(0));
}

}  // namespace
}  // namespace runnel
