#include "runnel/graph/operators.h"
#include "runnel/runtime/eager.h"
#include "runnel/runtime/session.h"
#include "runnel/runtime/traced_function.h"
#include "runnel/summary/summaries.h"
#include "runnel/train/gradient_clipping.h"
#include "runnel/train/optimizers.h"
#include "runnel/variables/store.h"
#include "support/errors.h"
#include "support/tensor_testing.h"

namespace runnel::train {
namespace {

TEST(Adam, CountsOneStepForVariablesOfSeveralTypes) {
  // Under a constant gradient, each step is as long as the rate.
  const Variable single(constant(0.0F));
  const Variable wide(constant(0.0));
  const Adam adam(0.5);
  for (int i = 0; i < 3; ++i) adam.apply_gradients({constant(2.0F), constant(-3.0)}, {single, wide});
  EXPECT_NEAR(single.read().item(), -1.5, 1e-4);
  EXPECT_NEAR(wide.read().item(), 1.5, 1e-4);
}

TEST(Optimizer, LossAndGradientsSeeTheValuesFromBeforeTheStep) {
  Graph graph;
  const Variable<float> a(graph, 2);
  const Variable<float> b(graph, 3);
  const auto loss = a * b + a;
  const Operation step = SGD(1).minimize(loss, {a, b});
  Session session(graph);
  session.run({}, initialize_variables(graph));
  EXPECT_EQ(session.run({}, step, loss).item<float>(), 8);
  EXPECT_EQ(session.run({}, a.read()).item<float>(), 2 - 4);
  EXPECT_EQ(session.run({}, b.read()).item<float>(), 3 - 2);
}

TEST(Optimizer, TheRateMayBeFedOrAVariable) {
  Graph graph;
  const Variable<float> w(graph, 0);
  const auto fed = placeholder<double>(graph, "rate", {});
  const Variable<float> held(graph, 10);
  SGD sgd(fed);
  const Operation by_fed = sgd.minimize(-w, {w});
  sgd.set_learning_rate(held);
  const Operation by_held = sgd.minimize(-w, {w});
  Session session(graph);
  session.run({}, initialize_variables(graph));
  for (const double rate : {1.0, 2.0}) session.run({{fed, scalar(rate)}}, by_fed);
  session.run({}, by_held);
  session.run({}, held.assign(100));
  session.run({}, by_held);
  EXPECT_EQ(session.run({}, w.read()).item<float>(), 113);
}

TEST(Optimizer, StateFollowsAVariableWhoseShapeIsKnownOnlyInARun) {
  Graph graph;
  const auto start = placeholder<float>(graph, "start", {-1});
  const Variable w(start);
  const Operation step = SGD(0.25, {.momentum = 0.5}).minimize(math::reduce_sum(w * w), {w});
  Session session(graph);
  session.run({{start, tensor<float>({2, 4})}}, initialize_variables(graph));
  session.run({}, step);
  expect_near(session.run({}, w.read()), tensor<float>({1, 2}));
}

TEST(Optimizer, AMistakeChangesNothing) {
  const Variable a(constant(1.0F), "a");
  const Variable b(constant(1.0F), "b");
  const auto one = constant(1.0F);
  const SGD sgd(1);
  EXPECT_THROW(sgd.apply_gradients({one}, {a, b}), InvalidArgument);
  EXPECT_THROW(sgd.apply_gradients({one, one}, {a, a}), InvalidArgument);
  EXPECT_THROW(sgd.apply_gradients({AnyOperand()}, {a}), InvalidArgument);
  expect_throws([&] { sgd.apply_gradients({one, constant(1.0)}, {a, b}); }, "'b'");
  EXPECT_EQ(a.read().item(), 1);
  sgd.apply_gradients({AnyOperand(), one}, {a, b});
  EXPECT_EQ(a.read().item(), 1);
  EXPECT_EQ(b.read().item(), 0);
}

TEST(Optimizer, ServesASecondGraphEvenAtTheSameAddress) {
  const Optimizer optimizer = Adam(0.5);
  std::optional<Graph> graph;
  for (int round = 0; round < 2; ++round) {
    graph.emplace();
    const Variable<float> w(*graph, 1);
    const Operation step = optimizer.minimize(w * w, {w});
    Session session(*graph);
    session.run({}, initialize_variables(*graph));
    session.run({}, step);
    expect_near(session.run({}, optimizer.slot(w, "m").read()), scalar(0.2F));
    expect_throws<NotFound>([&] { optimizer.slot(w, "v_max"); }, "Variable/Adam/v_max");
  }
}

TEST(Optimizer, KeepsItsCountWhenTheListOfVariablesGrows) {
  const Variable a(constant(0.0F));
  const Variable b(constant(0.0F));
  const SGD sgd(piecewise_constant({0}, {1, 10}));
  sgd.apply_gradients({constant(-1.0F)}, {a});
  sgd.apply_gradients({constant(-1.0F), constant(-1.0F)}, {b, a});
  EXPECT_EQ(a.read().item(), 11);
}

TEST(Optimizer, TransformsSeeAllTheGradientsInTurn) {
  const Variable a(constant(0.0F));
  const Variable b(constant(0.0F));
  const Variable idle(constant(0.0F));
  const auto doubled = [](std::vector<Gradient> gradients) {
    for (Gradient& gradient : gradients) gradient = gradient.dense() * 2;
    return gradients;
  };
  const Optimizer sgd = SGD(1).with(clip_by_global_norm(5)).with(doubled);
  sgd.apply_gradients({constant(30.0F), AnyOperand(), constant(40.0F)}, {a, idle, b});
  expect_near(a.read(), scalar(-6.0F));
  expect_near(b.read(), scalar(-8.0F));
}

TEST(Optimizer, TakesAnAlgorithmOfYourOwn) {
  const Optimizer sign_descent("Sign", 0.5, [](Step& step) {
    for (const auto& [variable, gradient] : step.changes()) {
      step.add(variable.assign_sub(cast<float>(step.rate()) * math::sign(gradient.dense())));
    }
  });
  const Variable w(constant({0.0F, 0.0F}));
  sign_descent.apply_gradients({constant({7.0F, -3.0F})}, {w});
  expect_near(w.read(), tensor<float>({-0.5, 0.5}));
}

TEST(OptimizerInAStore, TakesItsVariablesRegularizersUpdatesAndStep) {
  Graph graph;
  VariableStore store(graph);
  const auto w = get_variable<float>(
      graph, "w", {}, {.initializer = init::ones(), .regularizer = [](const AnyOperand& x) { return 10 * x; }});
  const Variable<float> frozen(graph, 1, "frozen", {.trainable = false});
  store.collect(collections::update_ops, frozen.assign_add(1));
  const auto step_before = store.global_step().read();
  const auto loss = w + frozen;
  const SGD sgd(piecewise_constant({0}, {1, 100}));
  const Operation plain = sgd.minimize(loss);
  const Operation regularized =
      sgd.minimize(loss, {.regularize = true, .run_update_ops = false, .advance_global_step = false});
  Session session(graph);
  session.run({}, store.initializer());
  EXPECT_EQ(session.run({}, plain, step_before).item<int64_t>(), 0);
  session.run({}, regularized);
  EXPECT_EQ(session.run({}, w.read()).item<float>(), 1 - 1 - 100 * 11);
  EXPECT_EQ(session.run({}, frozen.read()).item<float>(), 2);
  EXPECT_EQ(session.run({}, store.global_step().read()).item<int64_t>(), 1);
  expect_throws<FailedPrecondition>([&] { sgd.minimize(constant(1.0F), {.regularize = true}); }, "no VariableStore");
}

TEST(OptimizerInAStore, HasAllOfItsStateThere) {
  for (const Optimizer& optimizer : std::vector<Optimizer>{AdamW(0.1 * cosine_decay(9)), Adafactor(0.1), YellowFin()}) {
    // Takes steps in a new store that starts with `state`, and gives that store's.
    const auto train = [&](const std::vector<Tensor>& state, int steps) {
      Graph graph;
      const VariableStore store(graph, {.seed = 1});
      const Operation step = optimizer.minimize(math::exp(get_variable(graph, "w", {3, 2})));
      const std::vector<AnyVariable> variables = store.all();
      Session session(graph);
      session.run({}, store.initializer());
      for (size_t i = 0; i < state.size(); ++i) session.run({}, variables[i].assign(state[i]));
      for (int i = 0; i < steps; ++i) session.run({}, step);
      std::vector<Tensor> values;
      values.reserve(variables.size());
      for (const AnyVariable& variable : variables) values.push_back(session.run({}, variable.read()));
      return values;
    };
    expect_near(train(train({}, 3), 3)[0], train({}, 6)[0], Tolerance{});
  }
}

TEST(OptimizerInAStore, SummarizesTheRateThatTheStepUsed) {
  Graph graph;
  const VariableStore store(graph);
  const Operation step =
      SGD(piecewise_constant({0}, {0.5, 0.25})).with_rate_summary("rate").minimize(get_variable(graph, "w", {}) * 2);
  const auto summaries = summary::merge_all(graph);
  Session session(graph);
  session.run({}, store.initializer());
  for (const double rate : {0.5, 0.25}) {
    expect_near(session.run({}, step, summaries), summary::scalar("rate", constant(rate)).tensor());
  }
}

TEST(OptimizerInAStore, FindsItsSlotsByName) {
  Eager eager;
  VariableStore store(eager);
  const Variable<float> w(eager, 0, "dense/kernel");
  const auto take_step = [&](const Optimizer& optimizer) {
    Tape tape;
    optimizer.minimize(tape, w * 10);
  };
  take_step(Adam());
  TracedFunction([&](const AnyOperand& slope) { Adam().minimize(w * slope); })(constant(eager, 10.0F));
  take_step(Adam().named("Other"));
  expect_near(store.find("dense/kernel/Adam/m").value().read(), scalar(1.9F));
  expect_near(store.find("dense/kernel/Other/m").value().read(), scalar(1.0F));
  EXPECT_EQ(store.global_step().read().item(), 3);
  EXPECT_EQ(store.trainable().size(), 1);
}

}  // namespace
}  // namespace runnel::train
