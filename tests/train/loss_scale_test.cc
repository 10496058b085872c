#include "runnel/graph/operators.h"
#include "runnel/graph/reductions.h"
#include "runnel/runtime/eager.h"
#include "runnel/runtime/session.h"
#include "runnel/runtime/traced_function.h"
#include "runnel/train/gradient_clipping.h"
#include "runnel/train/optimizers.h"
#include "runnel/variables/store.h"
#include "support/errors.h"
#include "support/tensor_testing.h"

namespace runnel::train {
namespace {

/// Its gradient is `slope`, which passes through float16.
AnyOperand narrow_loss(const AnyOperand& w, const AnyOperand& slope) {
  return math::reduce_sum(cast<float>(cast<Half>(w)) * slope);
}

enum class Mode : uint8_t { graph, eager, traced };

/// Steps down each slope in turn. Gives the weight and the scale after each.
std::vector<std::pair<float, double>> descend(Mode mode, const Optimizer& optimizer, const std::vector<float>& slopes) {
  Graph graph;
  Eager eager;
  const Scope scope = mode == Mode::graph ? Scope(graph) : Scope(eager);
  const VariableStore store(scope);
  const Variable<float> w(scope, {0, 0});
  const auto take_step = [&](const AnyOperand& slope) {
    Tape tape;
    optimizer.minimize(tape, narrow_loss(w.gather({0}), slope), {w});
  };
  const auto traced =
      TracedFunction([&](const Operand<float>& slope) { optimizer.minimize(narrow_loss(w.gather({0}), slope), {w}); });
  const auto fed = placeholder<float>(graph, "slope", {});
  const Operation step = mode == Mode::graph ? optimizer.minimize(narrow_loss(w.gather({0}), fed), {w}) : Operation();
  Session session(graph);
  session.run({}, initialize_variables(graph));
  const auto value_of = [&](const AnyVariable& v) {
    return mode == Mode::graph ? session.run({}, v.read()) : v.read().tensor();
  };
  std::vector<std::pair<float, double>> path;
  for (const float slope : slopes) {
    if (mode == Mode::graph) session.run({{fed, scalar(slope)}}, step);
    if (mode == Mode::eager) take_step(constant(eager, slope));
    if (mode == Mode::traced) traced(constant(eager, slope));
    path.emplace_back(value_of(w).values<float>()[0], value_of(optimizer.slot(w, "loss_scale")).item<double>());
  }
  return path;
}

using LossScaling = testing::TestWithParam<Mode>;
INSTANTIATE_TEST_SUITE_P(Modes, LossScaling, testing::Values(Mode::graph, Mode::eager, Mode::traced));

TEST_P(LossScaling, KeepsGradientsThatFloat16WouldLose) {
  constexpr float tiny = 0x1p-30;
  EXPECT_EQ(descend(GetParam(), SGD(1).with_loss_scale(), {tiny})[0].first, -tiny);
  EXPECT_EQ(descend(GetParam(), SGD(1).with_loss_scale({.initial = 1}), {tiny})[0].first, 0);
}

TEST_P(LossScaling, SkipsAStepThatOverflowsAndGrowsAfterGoodOnes) {
  const Optimizer sgd = SGD(1).with(clip_by_value(-10, 10)).with_loss_scale({.initial = 4096, .growth_interval = 2});
  const std::vector<std::pair<float, double>> expected{{-1, 4096}, {-1, 2048}, {-3, 2048}, {-4, 4096}, {-4, 2048}};
  EXPECT_EQ(descend(GetParam(), sgd, {1, 16, 2, 1, NAN}), expected);
}

TEST_P(LossScaling, ASkippedStepLeavesTheOptimizersStateAlone) {
  const Optimizer adam = Adam(0.5).with_loss_scale({.initial = 8, .growth_interval = 0});
  const auto unbroken = descend(GetParam(), adam.named("first"), {1, -3});
  const auto broken = descend(GetParam(), adam.named("second"), {INFINITY, 1, 1e9, -3});
  EXPECT_EQ(broken.back(), unbroken.back());
  EXPECT_EQ(broken.back().second, 8);
  EXPECT_NE(broken.back().first, 0);
}

TEST(LossScale, WithNoStoreASchedulesCountLeavesOutSkippedSteps) {
  const Variable<float> w(constant(0.F));
  const Optimizer sgd = SGD(1.0 * linear_warm_up(4)).with_loss_scale();
  for (const float slope : {INFINITY, 1.F, NAN, 1.F}) sgd.apply_gradients({constant(slope)}, {w});
  EXPECT_EQ(sgd.slot(w, "steps").read().tensor().item<double>(), 2);
  const Schedule rate = linear_warm_up(4);
  EXPECT_FLOAT_EQ(w.read().item(), -rate.at(0) - rate.at(1));
}

TEST(LossScale, RefusesBadOptions) {
  for (const double initial : {0.25, HUGE_VAL, std::nan("")}) {
    expect_throws([&] { SGD(1).with_loss_scale({.initial = initial}); }, "must be finite and at least 1");
  }
  expect_throws([] { SGD(1).with_loss_scale({.growth_interval = -1}); }, "growth_interval must be at least 0");
}

}  // namespace
}  // namespace runnel::train
