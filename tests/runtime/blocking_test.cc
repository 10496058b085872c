// What a plan must preserve when an op has to wait.

#include <future>

#include "runtime/plan_testing.h"

namespace runnel {
namespace {

RUNNEL_PLAN_SUITE(Blocking);

Operand<Resource> queue_of_one(Graph& graph) {
  return io::fifo_queue(graph, {.component_types = {DType::int32}, .shapes = {Shape{}}, .capacity = 1});
}

AnyOperand dequeue(const AnyOperand& queue) { return io::queue_dequeue(queue, {.component_types = {DType::int32}})[0]; }

TEST_P(Blocking, OneRunMayHoldBothEndsOfAQueueOfCapacityOne) {
  const auto queue = queue_of_one(graph);
  const AnyOperand taken = io::queue_dequeue_many(queue, 4, {.component_types = {DType::int32}})[0];
  const Operation put = io::queue_enqueue_many(queue, {constant(graph, {1, 2, 3, 4}) * 2});
  const AnyOperand y = taken + 1;
  for (int run = 0; run < 2; ++run) expect_near(session.run({}, y, put), tensor<int32_t>({3, 5, 7, 9}));
}

TEST_P(Blocking, TwoLoopsOfOneRunTakeTurns) {
  const std::vector types{DType::int32, DType::int32, DType::resource};
  const FunctionName below =
      define_function(graph, "below", types, [](Graph&, const Operands& s) { return FunctionOutputs{{s[0] < 10}}; });
  const FunctionName consume = define_function(graph, "consume", types, [](Graph&, const Operands& s) {
    return FunctionOutputs{{s[0] + 1, s[1] * 2 + dequeue(s[2]), s[2]}};
  });
  const FunctionName produce = define_function(graph, "produce", types, [](Graph&, const Operands& s) {
    return FunctionOutputs{{s[0] + 1, s[1], s[2]}, {io::queue_enqueue(s[2], {math::floor_mod(s[0], 2)})}};
  });
  const Operands start{constant(graph, 0), constant(graph, 0), queue_of_one(graph)};
  const AnyOperand bits = while_(start, {.cond = below, .body = consume})[1];
  const AnyOperand produced = while_(start, {.cond = below, .body = produce})[0];
  EXPECT_EQ(session.run({}, bits, produced)[0].item<int32_t>(), 0b0101010101);
}

TEST_P(Blocking, AControlEdgeHoldsBackWhatFollowsAWait) {
  const auto queue = queue_of_one(graph);
  const Variable<int32_t> v(graph, 0);
  const auto read = [&] {
    const ControlDependencies after_wait(graph, {dequeue(queue)});
    const ControlDependencies through_no_op(graph, {no_op(graph)});
    return read_variable_op<int32_t>(v.handle());
  }();
  const Operation initialize = v.initializer();
  const ControlDependencies after_write(graph, {assign_variable_op(v.handle(), 8)});
  const Operation release = io::queue_enqueue(queue, {constant(graph, 0)});
  session.run({}, initialize);
  EXPECT_EQ(session.run({}, read, release).item<int32_t>(), 8);
}

TEST_P(Blocking, AnotherThreadsRunWakesIt) {
  const auto queue = queue_of_one(graph);
  const AnyOperand taken = dequeue(queue);
  const Operation put = io::queue_enqueue(queue, {constant(graph, 7)});
  auto waiter = std::async(std::launch::async, [&] { return session.run({}, taken); });
  EXPECT_EQ(waiter.wait_for(std::chrono::milliseconds(20)), std::future_status::timeout);
  session.run({}, put);
  EXPECT_EQ(waiter.get().item<int32_t>(), 7);
}

TEST_P(Blocking, ATimeoutWakesItAndLosesNothing) {
  const auto queue = queue_of_one(graph);
  const AnyOperand taken = dequeue(queue);
  const std::array fetches{taken.endpoint()};
  expect_throws<DeadlineExceeded>([&] { session.run({}, fetches, {}, {.timeout = std::chrono::milliseconds(10)}); },
                                  "timed out");
  session.run({}, io::queue_enqueue(queue, {constant(graph, 7)}));
  EXPECT_EQ(session.run({}, taken).item<int32_t>(), 7);
}

TEST_P(Blocking, ClosingTheSessionCancelsIt) {
  const auto started = queue_of_one(graph);
  const AnyOperand never = dequeue(queue_of_one(graph));
  const Operation announce = io::queue_enqueue(started, {constant(graph, 0)});
  const AnyOperand announced = dequeue(started);
  auto waiter = std::async(std::launch::async, [&] { return session.run({}, never, announce); });
  session.run({}, announced);
  session.close();
  EXPECT_THROW(waiter.get(), Cancelled);
  EXPECT_THROW(session.run({}, announced), FailedPrecondition);
}

}  // namespace
}  // namespace runnel
