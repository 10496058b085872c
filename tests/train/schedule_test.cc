#include "runnel/train/schedule.h"

#include <array>
#include <cmath>

#include "runnel/graph/graph.h"
#include "runnel/graph/operators.h"
#include "runnel/runtime/session.h"
#include "support/errors.h"
#include "support/tensor_testing.h"

namespace runnel::train {
namespace {

/// `expected` are the values at steps 0, 3, 10, 15 and 40.
void expect_values(const Schedule& schedule, const std::array<double, 5>& expected) {
  constexpr std::array<int64_t, 5> steps{0, 3, 10, 15, 40};
  Graph graph;
  const auto step = placeholder<int64_t>(graph, "step", {});
  const Operand<double> value = schedule(step);
  Session session(graph);
  for (size_t i = 0; i < steps.size(); ++i) {
    EXPECT_NEAR(schedule.at(steps[i]), expected[i], 1e-6) << "at step " << steps[i];
    EXPECT_NEAR(session.run({{step, scalar(steps[i])}}, value).item<double>(), expected[i], 1e-6);
  }
}

// The expected values are those of Keras's schedules.
TEST(Schedule, MatchesKeras) {
  expect_values(exponential_decay(10, 0.5), {1, 0.8122524, 0.5, 0.3535534, 0.0625});
  expect_values(exponential_decay(10, 0.5, {.staircase = true}), {1, 1, 0.5, 0.5, 0.0625});
  expect_values(cosine_decay(20, {.end = 0.1}), {1, 0.9509529, 0.55, 0.231802, 0.1});
  expect_values(2 * linear_warm_up(5) * cosine_decay(20).starting_at(5), {0, 1.2, 1.707107, 1, 0});
  expect_values(polynomial_decay(20, {.end = 0.1, .power = 2}), {1, 0.75025, 0.325, 0.15625, 0.1});
  expect_values(polynomial_decay(10, {.end = 0.1, .cycle = true}), {1, 0.73, 0.1, 0.325, 0.1});
  expect_values(piecewise_constant({3, 10}, {1, 0.5, 0.1}), {1, 1, 0.5, 0.1, 0.1});
}

TEST(Schedule, TheOthersFollowTheirFormulas) {
  expect_values(0.25, {0.25, 0.25, 0.25, 0.25, 0.25});
  expect_values(luong_decay(20), {1, 1, 1, 0.25, std::pow(0.5, 15)});
  expect_values(rsqrt_decay(10), {1, 1, 1, std::sqrt(10 / 15.0), 0.5});
  expect_values(triangular_cycle(10), {0.3, 1.2, 3.3, 1.8, 0.3});
  expect_values(linear_warm_up(10, 0.5), {0.5, 0.65, 1, 1, 1});
  expect_values(exponential_warm_up(10), {0.01, std::pow(0.01, 0.7), 1, 1, 1});
  expect_values(Schedule([](const AnyOperand& step) { return 1 / (step + 1); }).starting_at(3),
                {1, 1, 1 / 8.0, 1 / 13.0, 1 / 38.0});
}

TEST(Schedule, RefusesSettingsThatMeanNothing) {
  expect_throws([] { cosine_decay(0); }, "number of steps must be above 0");
  expect_throws([] { exponential_warm_up(10, 0); }, "must be above 0");
  expect_throws([] { piecewise_constant({1, 2}, {1, 2}); }, "2 boundaries need 3 values");
  expect_throws([] { piecewise_constant({5, 2}, {1, 2, 3}); }, "5 is followed by 2");
}

}  // namespace
}  // namespace runnel::train
