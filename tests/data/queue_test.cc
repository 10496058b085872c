#include "runnel/data/queue.h"

#include <future>

#include "support/op_testing.h"

namespace runnel::data {
namespace {

TEST(Queue, HandsTuplesFromOneEagerThreadToAnother) {
  Eager eager;
  const auto queue = fifo_queue<int32_t, std::string>(eager, {.capacity = 1, .shapes = {{}, {}}});
  auto producer = std::async(std::launch::async, [&] {
    queue.enqueue(1, "a");
    queue.enqueue_many({2, 3, 4}, {"b", "c", "d"});
    queue.close();
  });
  const auto [number, letter] = queue.dequeue();
  EXPECT_EQ(number.item(), 1);
  EXPECT_EQ(letter.item(), "a");
  expect_near(std::get<0>(queue.dequeue_many(2)).tensor(), tensor<int32_t>({2, 3}));
  expect_near(std::get<1>(queue.dequeue_up_to(2)).tensor(), tensor<std::string>({"d"}));
  producer.get();
  EXPECT_TRUE(queue.is_closed().item());
  EXPECT_THROW(queue.dequeue(), OutOfRange);
}

TEST(Queue, IsSharedOnlyByName) {
  Eager eager;
  fifo_queue<float>(eager).enqueue(1);
  EXPECT_EQ(fifo_queue<float>(eager).size().item(), 0);
  fifo_queue<float>(eager, {.shared_name = "q"}).enqueue(1);
  const auto shared = fifo_queue<float>(eager, {.shared_name = "q"});
  EXPECT_EQ(shared.size().item(), 1);
  shared.cancel();
  EXPECT_THROW(shared.enqueue(2), Cancelled);
}

TEST(Queue, PadsABatchInAGraph) {
  Graph graph;
  Session session(graph);
  const auto queue = padding_fifo_queue<std::string>(graph, {.shapes = {{-1, -1}}});
  session.run({}, queue.enqueue({{"a", "b"}}));
  session.run({}, queue.enqueue({{"c"}, {"d"}}));
  const Operand<std::string> batch = queue.dequeue_many(2);
  EXPECT_EQ(batch.shape(), Shape({2, -1, -1}));
  expect_near(session.run({}, batch), tensor<std::string>({{{"a", "b"}, {"", ""}}, {{"c", ""}, {"d", ""}}}));
}

TEST(Queue, GivesTheLowestPriorityFirst) {
  Eager eager;
  const auto queue = priority_queue<float>(eager, {.shapes = {Shape()}});
  queue.enqueue_many({5, -1, 3}, {0.5, 1.5, 2.5});
  expect_near(std::get<1>(queue.dequeue_many(3)).tensor(), tensor<float>({1.5, 2.5, 0.5}));
}

TEST(Queue, ShufflesAsPythonDoesAndHoldsSomeBackUntilClosed) {
  Eager eager;
  const auto queue = random_shuffle_queue<int32_t>(eager, {.shapes = {Shape()}}, {.min_after_dequeue = 3, .seed = 7});
  queue.enqueue_many({0, 1, 2, 3, 4, 5, 6, 7});
  expect_near(queue.dequeue_many(5).tensor(), tensor<int32_t>({7, 4, 1, 6, 0}));
  queue.close();
  expect_near(queue.dequeue_up_to(5).tensor(), tensor<int32_t>({2, 3, 5}));
}

}  // namespace
}  // namespace runnel::data
