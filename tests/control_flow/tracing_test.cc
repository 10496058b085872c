#include <thread>

#include "runnel/train/optimizers.h"
#include "support/op_testing.h"

namespace runnel {
namespace {

using Float = Operand<float>;
using Int = Operand<int32_t>;

AnyOperand power(const AnyOperand& x, const AnyOperand& n) {
  const auto test = [&](const AnyOperand& i, const AnyOperand&) { return i < n; };
  const auto body = [&](const AnyOperand& i, const AnyOperand& y) { return std::tuple{i + 1, y * x}; };
  return std::get<1>(while_loop(std::tuple{constant(x.scope(), 0), ones_like(x)}, test, body));
}

TEST(Cond, GivesTheBranchThatIsPickedAndCapturesWhatItUses) {
  const auto f = [](auto p, auto x, auto y) { return cond(p, [&] { return x * 2; }, [&] { return y - x; }); };
  expect_op(f, scalar(true), tensor<float>({1, 2}), scalar(10.0F), tensor<float>({2, 4}));
  expect_op(f, scalar(false), tensor<float>({1, 2}), scalar(10.0F), tensor<float>({9, 8}));
}

TEST(Cond, BranchesMayGiveCapturesOfDifferentShapes) {
  const auto f = [](auto p, auto x, auto y) { return cond(p, [&] { return x; }, [&] { return y; }); };
  expect_op(f, scalar(false), tensor<float>({1, 2}), tensor<float>({3}), tensor<float>({3}));
}

TEST(Cond, RefusesBadPredicatesAndBranchesThatDisagree) {
  Graph graph;
  const auto x = placeholder<float>(graph, "x", {2});
  const auto yes = constant(graph, true);
  const auto same = [&] { return AnyOperand(x); };
  expect_throws([&] { cond(x, same, same); }, "must be a scalar of bool, not float32[2]");
  expect_throws([&] { cond(x > 0, same, same); }, "not bool[2]");
  expect_throws([&] { cond(yes, same, [&] { return cast<int32_t>(x); }); }, "branch 1 gives [int32]");
  expect_throws([&] { cond(yes, same, [&] { return std::tuple{x, x}; }); }, "All must give the same types");
  Graph other;
  const auto stray = constant(other, 1.0F);
  expect_throws([&] { cond(yes, same, [&] { return stray; }); }, "belongs neither to the function");
  EXPECT_EQ(&(x + x).environment(), &graph);
}

TEST(Cond, RunsTheEffectsOfOneBranchInProgramOrder) {
  Graph graph;
  const Variable<float> v(graph, 1.0F);
  const auto p = placeholder<bool>(graph, "p", {});
  const auto triple_and_add = [&] {
    v.assign(v * 3);
    v.assign_add(1);
  };
  const Operation step = cond(p, triple_and_add, [&] { return v.assign_sub(2); });
  Session session(graph);
  session.run({}, initialize_variables(graph));
  session.run({{p, scalar(true)}}, step);
  expect_near(session.run({}, v.read()), scalar(4.0F));
  session.run({{p, scalar(false)}}, step);
  expect_near(session.run({}, v.read()), scalar(2.0F));
}

TEST(SwitchCase, TakesTheLastBranchForAnIndexOutOfRange) {
  const auto f = [](auto i, auto x) {
    return switch_case(i, [&] { return x + 1; }, [&] { return x * 10; }, [&] { return -x; });
  };
  for (const auto& [index, expected] : {std::pair{0, 3.0F}, {1, 20.0F}, {2, -2.0F}, {3, -2.0F}, {-1, -2.0F}}) {
    expect_op(f, scalar(index), scalar(2.0F), scalar(expected));
  }
}

TEST(WhileLoop, RunsUntilTheTestFails) {
  expect_op(power, tensor<float>({2, 3}), scalar(3), tensor<float>({8, 27}));
  expect_op(power, tensor<float>({2, 3}), scalar(0), tensor<float>({1, 1}));
}

TEST(WhileLoop, InnerBodiesCaptureFromEveryLevel) {
  const auto f = [](auto x, auto limit) {
    const auto body = [&](auto y) { return cond(y > 5, [&] { return y + x; }, [&] { return y * x; }); };
    return while_loop(x, [&](auto y) { return y < limit; }, body);
  };
  expect_op(f, scalar(2.0F), scalar(11.0F), scalar(12.0F));
}

TEST(WhileLoop, StateMayGrowAndKeepsTheSizesThatDoNot) {
  const auto f = [](auto x) {
    return while_loop(x, [](auto y) { return size(y) < 6; }, [&](auto y) { return concat({y, x}, 0); });
  };
  expect_op(f, tensor<float>({{1, 2}}), tensor<float>({{1, 2}, {1, 2}, {1, 2}}));
  Graph graph;
  EXPECT_EQ(f(placeholder<float>(graph, "x", {1, 2})).shape(), Shape({unknown, 2}));
}

TEST(WhileLoop, RefusesABodyOrTestOfTheWrongTypes) {
  const auto to_int = [](auto x) {
    return while_loop(x, [](auto y) { return y < 5; }, [](auto y) { return cast<int32_t>(y); });
  };
  expect_error<InvalidArgument>(to_int, scalar(1.0F), "gives [int32], but its state is [float32]");
  const auto same = [](auto y) { return y; };
  expect_error<InvalidArgument>([&](auto x) { return while_loop(x, same, same); }, scalar(1.0F), "a loop's test");
}

TEST(CallFunction, IsOneNodeWhoseGuardsAndShapesWork) {
  Graph graph;
  const auto x = placeholder<float>(graph, "x", {3});
  const auto named = [&](const Float& a) {
    const NameScope name(graph, "inner");
    return a * x;
  };
  const ExactName name(graph, "y");
  const Float y = call_function(graph, "scale", named, x);
  EXPECT_EQ(graph.node_count(), 2);
  EXPECT_EQ(y.endpoint().node->name, "y");
  EXPECT_EQ(y.shape(), Shape({3}));
  EXPECT_NE(graph.function({"scale"})->body.find("inner/Mul"), nullptr);
  expect_throws([&] { call_function(graph, "a b", named, x); }, "'a b' is not");
}

TEST(CallFunction, RefusesToMakeAVariable) {
  Graph graph;
  expect_throws([&] { call_function(graph, "f", [&] { const Variable<float> v(graph, 1.0F); }); }, "Make it outside");
}

TEST(Tracing, SurvivesExportAndImport) {
  Graph graph;
  const auto x = placeholder<float>(graph, "x", {});
  const Variable<float> calls(graph, 0.0F);
  const auto counted = [&](const Float& a) {
    calls.assign_add(1);
    return cond(a > 0, [&] { return power(a, constant(graph, 3)) + calls; }, [&] { return a; });
  };
  const std::string y = to_string(call_function(graph, "counted", counted, x).endpoint());
  const std::string start = initialize_variables(graph).node()->name;

  Graph copy;
  import_graph_def(copy, export_graph_def(graph));
  Session session(copy);
  session.run({}, Operation(*copy.find(start)));
  expect_near(session.run({{copy.operand("x"), scalar(2.0F)}}, copy.operand(y)), scalar(9.0F));
  expect_near(session.run({{copy.operand("x"), scalar(2.0F)}}, copy.operand(y)), scalar(10.0F));
}

TEST(TracedFunction, IsTracedOnceForEachSetOfTypesAndRanks) {
  Eager eager;
  int traces = 0;
  const TracedFunction twice([&](const AnyOperand& x) {
    ++traces;
    return x + x;
  });
  expect_near(twice(constant<float>(eager, {1, 2})), tensor<float>({2, 4}));
  expect_near(twice(constant<float>(eager, {1, 2, 3})), tensor<float>({2, 4, 6}));
  EXPECT_EQ(traces, 1);
  expect_near(twice(constant(eager, {1, 2})), tensor<int32_t>({2, 4}));
  expect_near(twice(constant(eager, 1)), scalar(2));
  EXPECT_EQ(traces, 3);
}

TEST(TracedFunction, CapturesEagerTensorsAndLiveVariables) {
  Eager eager;
  const Variable<float> total(eager, {0, 0});
  const Float step = constant<float>(eager, {1, 2});
  const TracedFunction advance([&](const Int& times) {
    const Float before = total.read();
    const auto body = [&](const Int& i) {
      total.assign_add(step);
      return i + 1;
    };
    while_loop(constant(eager, 0), [&](const Int& i) { return i < times; }, body);
    return std::tuple{before, total.read()};
  });
  const auto [first, second] = advance(constant(eager, 3));
  total.assign({10, 10});
  expect_near(std::get<1>(advance(constant(eager, 1))), tensor<float>({11, 12}));
  expect_near(first, tensor<float>({0, 0}));
  expect_near(second, tensor<float>({3, 6}));
}

TEST(TracedFunction, DrawsNewNumbersOnEachCall) {
  Eager eager;
  const RandomSeed seed(eager, 7);
  const TracedFunction draw([&] { return random::random_uniform<float>(constant(eager, {4})); });
  EXPECT_FALSE(identical(draw(eager).tensor(), draw(eager).tensor()));
}

TEST(TracedFunction, TrainsAsEagerCodeDoes) {
  Eager eager;
  const Float x = constant<float>(eager, {1, 2, 3});
  const auto loss = [](const Variable<float>& w, const Float& data) {
    return math::reduce_sum(math::square(w * data - 1));
  };
  const Variable<float> traced(eager, {3, 2, 1});
  const Variable<float> plain(eager, {3, 2, 1});
  train::Adam traced_adam(0.1);
  train::Adam plain_adam(0.1);
  const TracedFunction step([&](const Float& data) { traced_adam.minimize(loss(traced, data), {traced}); });
  for (int i = 0; i < 5; ++i) {
    step(x);
    Tape tape;
    plain_adam.minimize(tape, loss(plain, x), {plain});
  }
  expect_near(traced.read(), plain.read().tensor());
}

TEST(TracedFunction, WorksUnderATapeAndInAGraph) {
  const TracedFunction cube([](const AnyOperand& x) { return x * x * x; });
  expect_op(cube, tensor<float>({1, 2}), tensor<float>({1, 8}));
  const Float x = constant(2.0F);
  Tape tape;
  tape.watch(x);
  expect_near(std::get<0>(tape.gradient(cube(x), x)), scalar(12.0F));
}

TEST(TracedFunction, MayBeCalledFromManyThreads) {
  Eager eager;
  const Variable<int32_t> count(eager, 0);
  const TracedFunction bump([&] { count.assign_add(1); });
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int i = 0; i < 50; ++i) bump(eager);
    });
  }
  threads.clear();
  EXPECT_EQ(count.read().item(), 200);
}

}  // namespace
}  // namespace runnel
