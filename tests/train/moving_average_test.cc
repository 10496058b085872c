#include "runnel/train/moving_average.h"

#include "runnel/graph/operators.h"
#include "runnel/runtime/eager.h"
#include "runnel/runtime/session.h"
#include "support/errors.h"
#include "support/tensor_testing.h"

namespace runnel::train {
namespace {

TEST(MovingAverage, FollowsAVariableFromItsInitialValue) {
  Graph graph;
  const VariableStore store(graph);
  const Variable<float> w(graph, {8, 0}, "w");
  const ExponentialMovingAverage averages(0.75);
  const Operation step = [&] {
    const ControlDependencies after(graph, {w.assign_add({4, 8})});
    return averages.update({w});
  }();
  const Operation swap = averages.swap({w});
  EXPECT_EQ(averages.average_name(w), "w/ExponentialMovingAverage");
  EXPECT_EQ(averages.average(w).name(), averages.average_name(w));
  EXPECT_EQ(store.trainable().size(), 1);
  EXPECT_EQ(store.variables(collections::moving_average_variables).size(), 1);

  Session session(graph);
  session.run({}, store.initializer());
  for (int i = 0; i < 2; ++i) session.run({}, step);
  for (int round = 0; round < 2; ++round) {
    session.run({}, swap);
    expect_near(session.run({}, w.read()), tensor<float>({10.75, 5.5}));
    session.run({}, swap);
    expect_near(session.run({}, w.read()), tensor<float>({16, 16}));
  }
}

TEST(MovingAverage, AValueStartsAtZeroUnlessItIsDebiased) {
  Eager eager;
  const ExponentialMovingAverage biased(0.75);
  const ExponentialMovingAverage debiased(0.75, {.zero_debias = true});
  for (const float loss : {8.0F, 1.0F}) {
    biased.update("loss", constant(eager, loss));
    debiased.update("loss", constant(eager, loss));
  }
  expect_near(biased.average(eager, "loss").read(), scalar(1.75F));
  expect_near(debiased.average(eager, "loss").read(), scalar(1.75F / (1 - 0.75F * 0.75F)));
  expect_throws<NotFound>([&] { biased.average(eager, "gain"); }, "'gain'");
}

TEST(MovingAverage, DecaysFasterWhileThereHaveBeenFewUpdates) {
  const Variable count(constant<int64_t>(0));
  const Variable w(constant(0.0));
  const ExponentialMovingAverage averages(0.5, {.num_updates = count});
  averages.update({w});
  w.assign(10);
  averages.update({w});
  expect_near(averages.average(w).read(), scalar(9.0));
  count.assign(1000);
  averages.update({w});
  expect_near(averages.average(w).read(), scalar(9.5));
}

TEST(MovingAverage, KeepsSixteenBitFloatsInFloat32AndRefusesIntegers) {
  const AnyVariable w(constant(to_tensor(1, DType::bfloat16)));
  const ExponentialMovingAverage averages(0.999);
  expect_throws<NotFound>([&] { averages.average(w); }, "no moving average");
  averages.update({w});
  w.assign(2);
  averages.update({w});
  expect_near(averages.average(w).read(), scalar(1.001F));
  expect_throws([&] { averages.update({Variable(constant(1))}); }, "only floats");
}

}  // namespace
}  // namespace runnel::train
