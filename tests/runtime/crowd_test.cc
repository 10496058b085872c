// Threads that run, assign, extend and close at once. ThreadSanitizer runs this too.

#include <atomic>
#include <mutex>
#include <random>
#include <thread>

#include "runtime/plan_testing.h"

namespace runnel {
namespace {

class Crowd : public testing::Test {
 protected:
  static constexpr int64_t side = 48;

  Crowd() { replace_session(); }

  /// Any thread may be in the middle of a run on the one that is closed.
  void replace_session() {
    auto next = std::make_shared<Session>(graph, SessionOptions{.threads = 2});
    next->run({}, initialize);
    {
      const std::lock_guard lock(mutex);
      session.swap(next);
    }
    if (next) next->close();
  }

  /// All weights are equal between updates, so the elements of a product are too.
  void expect_whole(const Tensor& product) {
    EXPECT_EQ(std::ranges::min(product.values<float>()), std::ranges::max(product.values<float>()));
    ++answers;
  }

  void act(std::mt19937& random) {
    const std::shared_ptr<Session> current = [&] {
      const std::scoped_lock lock(mutex);
      return session;
    }();
    Tensor ones(DType::float32, {1 + static_cast<int64_t>(random() % 70), side});
    std::ranges::fill(ones.values<float>(), 1.0F);
    const uint32_t choice = random() % 32;
    if (choice == 0) return replace_session();
    if (choice < 8) return current->run({}, choice < 3 ? reset : increment);
    const Operand<float> wanted = choice < 12 ? matmul(x, w) + static_cast<float>(choice) : y;
    expect_whole(current->run({{x, ones}}, wanted));
  }

  Graph graph;
  Variable<float> w{graph, {side, side}, init::ones()};
  Operation initialize = initialize_variables(graph);
  Operation increment = w.assign_add(fill({side, side}, constant(graph, 1.0F)));
  Operation reset = w.assign(fill({side, side}, constant(graph, 3.0F)));
  Operand<float> x = placeholder<float>(graph, "x", {-1, side});
  Operand<float> y = matmul(x, w);
  std::mutex mutex;
  std::shared_ptr<Session> session;
  std::atomic<int> answers = 0;
};

TEST_F(Crowd, OfEightThreadsGetsWholeAnswersOrIsToldOfTheClose) {
  std::vector<std::jthread> threads;
  for (uint32_t seed = 0; seed < 8; ++seed) {
    threads.emplace_back([this, seed] {
      std::mt19937 random(seed);
      for (int turn = 0; turn < 150; ++turn) {
        try {
          act(random);
        } catch (const Error& error) {
          EXPECT_TRUE(error.code() == Code::cancelled || error.code() == Code::failed_precondition) << error.what();
        }
      }
    });
  }
  threads.clear();
  EXPECT_GT(answers, 400);
}

}  // namespace
}  // namespace runnel
