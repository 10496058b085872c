#include <gmock/gmock.h>

#include "runnel/runnel.h"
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

}  // namespace
}  // namespace runnel
