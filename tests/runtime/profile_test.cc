#include "runnel/runtime/profile.h"

#include <gmock/gmock.h>

#include "runtime/plan_testing.h"

namespace runnel {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::IsSupersetOf;

class Profiling : public testing::Test {
 protected:
  void run(const Tensor& value, const AnyOperand& result, bool optimize = true) {
    Session session(graph, {.threads = 2, .optimize = optimize});
    const std::array feeds{Feed(x, value)};
    const std::array fetches{result.endpoint()};
    // The second run must replace what the first left.
    for (int i = 0; i < 2; ++i) session.run(feeds, fetches, {}, {.profile = &profile});
  }
  static const std::string& name_of(const AnyOperand& operand) { return operand.endpoint().node->name; }
  int step_of(const AnyOperand& operand) const {
    const auto found = std::ranges::find_if(
        profile.steps, [&](const Profile::Step& step) { return std::ranges::count(step.nodes, name_of(operand)) > 0; });
    if (found == profile.steps.end()) throw NotFound("no step has node '{}'", name_of(operand));
    return static_cast<int>(found - profile.steps.begin());
  }
  Operand<float> times_weights(const Operand<float>& left, int seed) {
    return matmul(left, constant<float>(graph, random_tensor<float>({8, 8}, seed)));
  }

  Graph graph;
  Operand<float> x = placeholder<float>(graph, "x", {-1, 8});
  Profile profile;
};

TEST_F(Profiling, AFusedStepNamesItsNodesAndCountsItsWork) {
  const auto product = times_weights(x, 1);
  const auto result = nn::relu(product);
  run(random_tensor<float>({4, 8}), result);
  ASSERT_EQ(profile.steps.size(), 1);
  ASSERT_EQ(profile.calls.size(), 1);
  const Profile::Step& step = profile.steps[0];
  EXPECT_EQ(step.work, "matmul 4x8x8 +relu");
  EXPECT_THAT(step.nodes, IsSupersetOf({name_of(product), name_of(result)}));
  EXPECT_EQ(step.device, "cpu");
  EXPECT_EQ(step.threads, 2);
  EXPECT_EQ(step.flops, 2 * 4 * 8 * 8);
  EXPECT_GE(step.bytes, (32 + 64 + 32) * sizeof(float));
  EXPECT_THAT(step.after, IsEmpty());
}

TEST_F(Profiling, AStepFollowsOnlyThoseThatItReadsThoughMemoryIsReused) {
  const auto first = times_weights(x, 1);
  const auto second = math::tanh(first);
  const auto third = times_weights(second, 2);
  const auto fourth = times_weights(third, 3);
  const auto sum = fourth + second;
  run(random_tensor<float>({4, 8}), sum, false);
  EXPECT_THAT(profile.steps[step_of(second)].after, ElementsAre(step_of(first)));
  EXPECT_THAT(profile.steps[step_of(fourth)].after, ElementsAre(step_of(third)));
  EXPECT_THAT(profile.steps[step_of(sum)].after, ElementsAre(step_of(second), step_of(fourth)));
  for (size_t i = 1; i < profile.calls.size(); ++i) {
    EXPECT_GE(profile.calls[i].start, profile.calls[i - 1].start + profile.calls[i - 1].duration);
  }
}

TEST_F(Profiling, EdgesCrossAnOpWhoseSizeDependsOnData) {
  const auto positive = x > 0;
  const AnyOperand places = apply_op("Where", {positive}).outputs[0];
  const AnyOperand squares = apply_op("Square", {places}).outputs[0];
  run(random_tensor<float>({2, 8}, 1, 1, 2), squares);
  EXPECT_THAT(profile.steps[step_of(places)].after, ElementsAre(step_of(positive)));
  EXPECT_EQ(profile.steps[step_of(places)].bytes, 16 * sizeof(bool) + 16 * 2 * sizeof(int64_t));
  EXPECT_THAT(profile.steps[step_of(squares)].after, ElementsAre(step_of(places)));
}

TEST_F(Profiling, AStepInALoopHasACallForEachPassAndFollowsItself) {
  const auto [power] = while_loop(
      std::tuple{x}, [](auto p) { return math::reduce_max(p) < 100; }, [](auto p) { return std::tuple{p * p}; });
  run(random_tensor<float>({1, 8}, 1, 2, 3), power, false);
  const auto square =
      std::ranges::find_if(profile.steps, [](const Profile::Step& step) { return step.nodes[0].ends_with("Mul"); });
  ASSERT_NE(square, profile.steps.end());
  const int step = static_cast<int>(square - profile.steps.begin());
  EXPECT_EQ(std::ranges::count(profile.calls, step, &Profile::Call::step),
            3);  // From between 2 and 3, only the eighth power is over 100.
  EXPECT_THAT(square->after, Contains(step));
}

}  // namespace
}  // namespace runnel
