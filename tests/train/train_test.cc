#include <gmock/gmock.h>

#include "support/op_testing.h"

namespace runnel {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

template <class A>
concept AssignableToFloats = requires(const Variable<float>& v, const A& value) { v.assign(value); };
static_assert(AssignableToFloats<int> && AssignableToFloats<AnyOperand> && AssignableToFloats<Variable<float>>);
static_assert(!AssignableToFloats<Operand<int32_t>> && !AssignableToFloats<std::string>);

TEST(Variable, AnEagerReadIsASnapshot) {
  const auto initial = constant({1.0F, 2.0F});
  const Variable v(initial);
  const auto before = v.read();
  v.assign_add({10, 20});
  expect_near(v * 1, tensor<float>({11, 22}));
  v.assign_sub(v);
  expect_near(v.read(), tensor<float>({0, 0}));
  expect_near(before, tensor<float>({1, 2}));
  expect_near(initial, tensor<float>({1, 2}));
}

TEST(Variable, CopiesShareAValueAndNamesakesDoNot) {
  Eager eager;
  const Variable<int32_t> first(eager, 1, "v");
  const Variable<int32_t> second(eager, 2, "v");
  AnyVariable(first).assign(5);
  EXPECT_EQ(first.read().item(), 5);
  EXPECT_EQ(second.read().item(), 2);
}

TEST(Variable, KeepsItsTypeAndShapeEverywhere) {
  Eager eager;
  Graph graph;
  for (const Scope scope : {Scope(eager), Scope(graph)}) {
    const Variable<float> v(scope, {1, 2});
    EXPECT_THROW(v.assign({1, 2, 3}), InvalidArgument);
    EXPECT_THROW(v.assign_add(1), InvalidArgument);
    EXPECT_THROW(v.assign(tensor<double>({1, 2})), InvalidArgument);
  }
}

TEST(Variable, EachSessionStartsWithNoValue) {
  Graph graph;
  const Variable<float> v(graph, 1, "weight");
  Session first(graph);
  first.run({}, initialize_variables(graph));
  EXPECT_EQ(first.run({}, v.read()).item<float>(), 1);
  EXPECT_THAT([&] { Session(graph).run({}, v.read()); }, ThrowsMessage<FailedPrecondition>(HasSubstr("'weight'")));
}

TEST(Variable, OneMayStartFromAnother) {
  Graph graph;
  const Variable<float> first(graph, 3);
  const Variable second(first * 2);
  const Variable third(second + first);
  Session session(graph);
  session.run({}, initialize_variables(graph));
  EXPECT_EQ(session.run({}, third.read()).item<float>(), 9);
}

TEST(Variable, ARunKeepsTheOrderOfReadsAndUpdates) {
  for (const bool optimize : {false, true}) {
    Graph graph;
    const Variable<float> v(graph, 1);
    const auto before = v.read();
    const Operation add = v.assign_add(1);
    const auto between = v.read();
    const Operation twice = v.assign(v * 2);
    const auto after = v.read();
    Session session(graph, {.optimize = optimize});
    session.run({}, v.initializer());
    EXPECT_EQ(session.run({}, after).item<float>(), 1) << "a read alone must not bring on an update";
    for (const float start : {1.0F, 4.0F, 10.0F}) {
      const auto [last, middle, first] = session.run({}, after, twice, between, add, before);
      EXPECT_EQ(first.item<float>(), start);
      EXPECT_EQ(middle.item<float>(), start + 1);
      EXPECT_EQ(last.item<float>(), 2 * (start + 1));
    }
  }
}

Operand<float> bowl(const Variable<float>& w) { return math::reduce_sum(w * w * tensor<float>({1, 0.5, 3})); }

/// Takes five steps down `bowl` on a tape and in graphs, each with a new optimizer.
template <class Optimizer, class... Args>
void expect_five_steps(const Tensor& expected, const Args&... args) {
  const Tensor start = tensor<float>({1, -2, 0.5});
  const Tolerance tolerance{.absolute = 2e-5};
  Eager eager;
  const Variable<float> eager_w(eager, start);
  Optimizer eager_optimizer(args...);
  for (int i = 0; i < 5; ++i) {
    Tape tape;
    eager_optimizer.minimize(tape, bowl(eager_w), {eager_w});
  }
  expect_near(eager_w.read(), expected, tolerance);

  Graph graph;
  const Variable<float> w(graph, start);
  const Operation step = Optimizer(args...).minimize(bowl(w), {w});
  const Operation initialize = initialize_variables(graph);
  for (const bool optimize : {false, true}) {
    Session session(graph, {.optimize = optimize});
    for (int round = 0; round < 2; ++round) {  // Initializing again must reset the optimizer too.
      session.run({}, initialize);
      for (int i = 0; i < 5; ++i) session.run({}, step);
      expect_near(session.run({}, w.read()), expected, tolerance);
    }
  }
}

// The expected values are those of Keras's optimizers on TensorFlow 2.19.
TEST(SGD, MatchesKeras) {
  expect_five_steps<train::SGD>(tensor<float>({0.32768, -1.18098, 0.00512}), 0.1);
  expect_five_steps<train::SGD>(tensor<float>({-0.58042, 0.05832, -0.11503}), 0.1, train::SGDOptions{.momentum = 0.9});
  expect_five_steps<train::SGD>(tensor<float>({-0.4157175, 0.2091633, 0.0307214}), 0.1,
                                train::SGDOptions{.momentum = 0.9, .nesterov = true});
}

TEST(Adam, MatchesKeras) { expect_five_steps<train::Adam>(tensor<float>({0.5079679, -1.50296, 0.027818}), 0.1); }

TEST(Adam, CountsOneStepForVariablesOfSeveralTypes) {
  // Under a constant gradient, each step is as long as the rate.
  const Variable single(constant(0.0F));
  const Variable wide(constant(0.0));
  train::Adam adam(0.5);
  for (int i = 0; i < 3; ++i) adam.apply({constant(2.0F), constant(-3.0)}, {single, wide});
  EXPECT_NEAR(single.read().item(), -1.5, 1e-4);
  EXPECT_NEAR(wide.read().item(), 1.5, 1e-4);
}

TEST(Optimizer, LossAndGradientsSeeTheValuesFromBeforeTheStep) {
  Graph graph;
  const Variable<float> a(graph, 2);
  const Variable<float> b(graph, 3);
  const auto loss = a * b + a;
  const Operation step = train::SGD(1).minimize(loss, {a, b});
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
  train::SGD sgd(fed);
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
  const Operation step = train::SGD(0.25, {.momentum = 0.5}).minimize(math::reduce_sum(w * w), {w});
  Session session(graph);
  session.run({{start, tensor<float>({2, 4})}}, initialize_variables(graph));
  session.run({}, step);
  expect_near(session.run({}, w.read()), tensor<float>({1, 2}));
}

TEST(Optimizer, AMistakeChangesNothing) {
  const Variable a(constant(1.0F), "a");
  const Variable b(constant(1.0F), "b");
  const auto one = constant(1.0F);
  train::SGD sgd(1);
  EXPECT_THROW(sgd.apply({one}, {a, b}), InvalidArgument);
  EXPECT_THROW(sgd.apply({one, one}, {a, a}), InvalidArgument);
  EXPECT_THROW(sgd.apply({AnyOperand()}, {a}), InvalidArgument);
  EXPECT_THAT([&] { sgd.apply({one, constant(1.0)}, {a, b}); }, ThrowsMessage<InvalidArgument>(HasSubstr("'b'")));
  EXPECT_EQ(a.read().item(), 1);
  sgd.apply({AnyOperand(), one}, {a, b});
  EXPECT_EQ(a.read().item(), 1);
  EXPECT_EQ(b.read().item(), 0);
  EXPECT_THROW(train::Adam(0.1, {.beta2 = 1}), InvalidArgument);
}

TEST(Optimizer, ASparseGradientTakesTheStepOfItsDenseForm) {
  const auto check = [](train::Optimizer&& sparse, train::Optimizer&& dense) {
    const Variable<float> a(constant<float>({{1, 2}, {3, 4}, {5, 6}}));
    const Variable<float> b(a.read());
    for (const int row : {0, 1}) {
      Tape tape;
      const auto loss = [&](const Variable<float>& table) { return math::square(gather(table, {row, 2, 2}, 0)); };
      const std::vector<AnyOperand> ys{loss(a)};
      EXPECT_TRUE(tape.sparse_gradient(ys, std::vector<AnyOperand>{a.handle()})[0].is_sparse());
      sparse.minimize(tape, ys[0], {a});
      dense.apply({std::get<0>(tape.gradient(loss(b), b))}, {b});
    }
    expect_near(a.read(), b.read().tensor());
  };
  check(train::SGD(0.1), train::SGD(0.1));
  check(train::SGD(0.1, {.momentum = 0.5}), train::SGD(0.1, {.momentum = 0.5}));
  check(train::Adam(), train::Adam());
}

}  // namespace
}  // namespace runnel
