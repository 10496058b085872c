// What a plan must preserve of ownership, feeds, purity, early errors and state, and how it meets new shapes.

#include <thread>

#include "runtime/plan_testing.h"

namespace runnel {
namespace {

RUNNEL_PLAN_SUITE(Ownership);
RUNNEL_PLAN_SUITE(Feeds);
RUNNEL_PLAN_SUITE(Shapes);
RUNNEL_PLAN_SUITE(Errors);
RUNNEL_PLAN_SUITE(State);

TEST_P(Ownership, AFetchSharesMemoryWithNothing) {
  const auto x = placeholder<float>(graph, "x");
  const auto fixed = constant(graph, {1.0F, 2.0F});
  const Variable<float> v(graph, {3, 4});
  const auto read = v.read();
  const auto sum = x + fixed;
  const auto derived = read * fixed;
  const auto view = reshape(x, {2});
  session.run({}, v.initializer());
  const Tensor fed = tensor<float>({5, 6});
  const auto expected = tensor<float>({{1, 2}, {3, 4}, {5, 6}, {6, 8}, {6, 8}, {3, 8}});
  for (int run = 0; run < 2; ++run) {
    auto results = session.run({{x, fed}}, fixed, read, view, sum, sum, derived);
    for (int i = 0; i < std::ssize(results); ++i) {
      expect_near(results[i], expected.rows(i, i + 1).reshaped({2}));
      results[i].values<float>()[0] = -1;
    }
  }
  expect_near(fed, tensor<float>({5, 6}));
}

TEST_P(Ownership, AFeedThatIsKeptIsCopied) {
  const auto x = placeholder<float>(graph, "x", {2});
  const Variable<float> v(x);
  Tensor fed = tensor<float>({1, 2});
  session.run({{x, fed}}, v.initializer());
  fed.values<float>()[0] = 9;
  session.run({}, v.assign_add({1, 1}));
  expect_near(session.run({}, v.read()), tensor<float>({2, 3}));
  expect_near(fed, tensor<float>({9, 2}));
}

TEST_P(Ownership, AResultOutlivesLaterRuns) {
  const auto x = placeholder<float>(graph, "x");
  const auto halves = split(0, math::exp(x) * 0 + x, {.num_split = 2});
  const Tensor first = session.run({{x, tensor<float>({1, 2})}}, halves[1]);
  session.run({{x, tensor<float>({3, 4})}}, halves[1]);
  expect_near(first, tensor<float>({2}));
}

TEST_P(Feeds, AnyTensorMayBeFedAndCutsTheGraph) {
  const auto never_fed = placeholder<float>(graph, "never_fed");
  const auto middle = never_fed * 2;
  const auto fixed = constant(graph, 1.0F);
  const auto y = middle + fixed;
  expect_near(session.run({{middle, scalar(5.0F)}}, y), scalar(6.0F));
  expect_near(session.run({{middle, scalar(5.0F)}, {fixed, tensor<float>({1, 2})}}, y), tensor<float>({6, 7}));
}

TEST_P(Feeds, StaticShapesAreNotTrusted) {
  const auto x = placeholder<float>(graph, "x");
  const auto doubled = x * 2;
  graph.refine_shape(doubled.endpoint(), {2});
  expect_near(session.run({{x, zeros<float>({3, 1})}}, shape(doubled)), tensor<int32_t>({3, 1}));
}

TEST_P(Feeds, AMistakeIsOneClearErrorAndTheSessionGoesOn) {
  const auto x = placeholder<float>(graph, "x", {-1, 2});
  const auto y = -x;
  const Tensor good = tensor<float>({{1, 2}});
  Graph other;
  expect_throws([&] { session.run({}, y); }, "node 'x' (Placeholder)");
  expect_throws([&] { session.run({{x, zeros<int32_t>({1, 2})}}, y); }, "'x:0' takes float32, but it was fed int32");
  expect_throws([&] { session.run({{x, zeros<float>({1, 3})}}, y); },
                "takes shape [?, 2], but it was fed shape [1, 3]");
  expect_throws([&] { session.run({{x, good}, {x, good}}, y); }, "fed more than once");
  expect_throws([&] { session.run({}, constant(other, 1)); }, "not in this session's graph");
  expect_near(session.run({{x, good}}, y), tensor<float>({{-1, -2}}));
}

TEST_P(Shapes, ASizeMayDependOnData) {
  const auto x = placeholder<int32_t>(graph, "x", {4});
  const auto distinct = unique(x * 2).y;
  const auto y = distinct + size(distinct);
  for (int run = 0; run < 2; ++run) {
    expect_near(session.run({{x, tensor<int32_t>({1, 1, 2, 1})}}, y), tensor<int32_t>({4, 6}));
    expect_near(session.run({{x, tensor<int32_t>({3, 1, 2, 1})}}, y), tensor<int32_t>({9, 5, 7}));
  }
}

TEST_P(Shapes, AValueThatDecidesAShapeIsGuardedHoweverOftenItChanges) {
  const auto count = placeholder<int32_t>(graph, "count", {});
  const auto total = math::reduce_sum(range(0, count + 1, 1) * 2);
  for (int n = 0; n < 100; ++n) EXPECT_EQ(session.run({{count, scalar(n)}}, total).item<int32_t>(), n * (n + 1));
  for (int n = 0; n < 100; ++n) EXPECT_EQ(session.run({{count, scalar(n % 2)}}, total).item<int32_t>(), n % 2 * 2);
}

TEST_P(Shapes, AnOffsetIsCheckedAtEveryRun) {
  const auto begin = placeholder<int32_t>(graph, "begin", {1});
  const auto y = slice(constant(graph, {1, 2, 3, 4}), begin, {2}) * 10;
  expect_near(session.run({{begin, tensor<int32_t>({0})}}, y), tensor<int32_t>({10, 20}));
  expect_throws([&] { session.run({{begin, tensor<int32_t>({3})}}, y); }, "node 'Slice' (Slice)");
  expect_near(session.run({{begin, tensor<int32_t>({2})}}, y), tensor<int32_t>({30, 40}));
}

TEST_P(Errors, OneErrorListsEveryReachedOpWithoutAKernel) {
  const auto x = constant(graph, 1.0F);
  const auto add_op = [&](const char* op, const AnyOperand& input) {
    return apply_op(op, {input, constant(graph, {{0}})}).outputs[0];
  };
  const auto python = apply_op("PyFunc", {x}, {{"token", "f"}, {"Tout", std::vector{DType::float32}}}).outputs[0];
  const auto y = add_op("CrossReplicaSum", python);
  expect_throws<Unimplemented>([&] { session.run({}, y); }, "no kernel: CrossReplicaSum, PyFunc");
  expect_near(session.run({{y, scalar(2.0F)}}, y + x), scalar(3.0F));
}

TEST_P(Errors, AnErrorAmongFusedNodesNamesItsOwn) {
  const auto x = placeholder<int32_t>(graph, "x");
  const auto shifted = x - 1;
  const auto quotient = [&] {
    const ExactName name(graph, "quotient");
    return math::floor_div(12, shifted);
  }();
  const auto y = quotient + 1;
  expect_throws([&] { session.run({{x, tensor<int32_t>({2, 1})}}, y); }, "node 'quotient' (FloorDiv)");
  expect_near(session.run({{x, tensor<int32_t>({2, 3})}}, y), tensor<int32_t>({13, 7}));
}

TEST_P(Errors, AnImportedNodeThatFailsItsRuleFailsOnlyIfItRuns) {
  const auto x = constant(graph, {1.0F, 2.0F});
  const auto longer = constant(graph, {1.0F, 2.0F, 3.0F});
  const Node& bad = graph.add({"bad", &op_named("AddV2"), {x.endpoint(), longer.endpoint()}}, Graph::Checks::at_run);
  EXPECT_FALSE(bad.outputs[0].shape.has_rank());
  expect_throws([&] { session.run({}, Operation(bad)); }, "node 'bad' (AddV2): shapes [2] and [3] do not broadcast");
  expect_near(session.run({}, x + x), tensor<float>({2, 4}));
}

TEST_P(Errors, AMistakeThatNoStateCouldMendIsReportedBeforeAnUninitializedVariable) {
  const Variable<float> v(graph, tensor<float>({1, 2}));
  const auto three = constant(graph, {1.0F, 2.0F, 3.0F});
  const auto add = [&](const char* name, const AnyOperand& x) {
    return AnyOperand(
        Endpoint{&graph.add({name, &op_named("AddV2"), {x.endpoint(), three.endpoint()}}, Graph::Checks::at_run)});
  };
  const AnyOperand certain = add("certain", reshape(v.read(), {2}));
  expect_throws<InvalidArgument>([&] { session.run({}, certain); }, "node 'certain'");
  // A variable may be given another shape, and a branch may not be taken.
  const AnyOperand mendable = add("mendable", v.read());
  expect_throws<FailedPrecondition>([&] { session.run({}, mendable); }, "variable");
  const AnyOperand avoidable = add("avoidable", reshape(switch_(v.read(), false).output_true, {2}));
  expect_throws<FailedPrecondition>([&] { session.run({}, avoidable); }, "variable");
}

TEST_P(Errors, RunningOutOfMemoryLeavesTheSessionWorking) {
  const auto dims = placeholder<int64_t>(graph, "dims");
  const auto y = math::reduce_sum(fill(dims, 1.0F) * placeholder_with_default(constant(graph, 1.0F), {.shape = {}}), 0);
  expect_throws<ResourceExhausted>([&] { session.run({{dims, tensor<int64_t>({1 << 30, 1 << 30})}}, y); }, "memory");
  expect_near(session.run({{dims, tensor<int64_t>({3, 1})}}, y), tensor<float>({3}));
}

TEST_P(State, ARandomStreamBelongsToTheSessionAndTheNodeNotThePlan) {
  const auto draw = [&] { return random::random_uniform<float>(constant(graph, {4}), {.seed = 1, .seed2 = 2}); };
  const auto a = draw();
  const auto twin = draw();
  Session other(graph);
  const Tensor first = other.run({}, a);
  const Tensor second = other.run({}, a);
  ASSERT_FALSE(identical(first, second));

  expect_near(session.run({}, a), first);
  const auto [from_a, from_twin] = session.run({}, a, twin);
  expect_near(from_a, second);
  expect_near(from_twin, first);
}

TEST_P(State, EachCallSiteHasItsOwnRandomStream) {
  const FunctionName draw = define_function(graph, "draw", {DType::int32}, [](Graph&, const Operands& in) {
    return FunctionOutputs{{random::random_uniform<float>(in[0], {.seed = 1, .seed2 = 2})}};
  });
  const auto call = [&] {
    return stateful_partitioned_call({constant(graph, {4})}, {.tout = {DType::float32}, .f = draw})[0];
  };
  const auto [a, b] = session.run({}, call(), call());
  expect_near(a, b);
}

TEST_P(State, ManyThreadsRunOneSessionOnTheirOwnShapes) {
  const auto x = placeholder<float>(graph, "x", {-1, 64});
  const Variable w(fill(constant(graph, {64, 64}), 0.5F));
  const auto y = math::reduce_sum(nn::relu(matmul(x, w) + 1));
  session.run({}, w.initializer());
  std::vector<std::jthread> threads;
  for (int rows = 1; rows <= 4; ++rows) {
    threads.emplace_back([&, rows] {
      const Tensor ones = fill({rows * 20, 64}, 1.0F).tensor();
      for (int run = 0; run < 100; ++run) EXPECT_EQ(session.run({{x, ones}}, y).item<float>(), rows * 20 * 64 * 33);
    });
  }
}

TEST_P(State, DenormalsAreFlushedDuringARunAndNotAfterIt) {
  const auto x = placeholder<float>(graph, "x");
  const volatile float smallest = std::numeric_limits<float>::min();
  const auto [fed, folded] =
      session.run({{x, scalar<float>(smallest)}}, x * 0.5F, constant(graph, float{smallest}) * 0.5F);
  EXPECT_EQ(fed.item<float>(), 0);
  EXPECT_EQ(folded.item<float>(), 0);
  EXPECT_GT(smallest / 2, 0);
}

TEST(Eager, AnOpsStateIsKeyedByItsAttributes) {
  const auto draw = [](Eager& eager, int64_t seed) {
    return random::random_uniform<float>(constant(eager, {4}), {.seed = seed, .seed2 = 2}).tensor();
  };
  Eager one;
  Eager other;
  const Tensor first = draw(one, 1);
  EXPECT_FALSE(identical(draw(other, 3), first));
  EXPECT_TRUE(identical(draw(other, 1), first));
  EXPECT_FALSE(identical(draw(one, 1), first));
}

TEST(Eager, AVariableDoesNotAdoptTheCallersMemory) {
  Tensor mine = tensor<float>({1, 2});
  const Variable v(constant<float>(mine));
  mine.values<float>()[0] = 9;
  expect_near(v.read(), tensor<float>({1, 2}));
}

TEST_P(Ownership, AConstantKeepsTheValueThatItWasGiven) {
  Tensor mine = tensor<float>({1, 2});
  const auto before = constant<float>(graph, mine);
  mine.values<float>()[0] = 5;
  expect_near(session.run({}, before + constant<float>(graph, mine)), tensor<float>({6, 4}));
}

TEST(Eager, AResultDependsOnNeitherTheCallersMemoryNorACache) {
  std::vector<float> memory{1, 2};
  const auto x = constant<float>(Tensor::wrap(std::span(memory), {2}));
  const auto view = reshape(x, {1, 2});
  memory[0] = 9;
  expect_near(view, tensor<float>({{1, 2}}));
  Tensor(shape(x).tensor()).values<int32_t>()[0] = 7;
  expect_near(shape(x), tensor<int32_t>({2}));
}

TEST(Eager, ATapeKeepsWhatABufferHeldWhenItWasUsed) {
  std::vector<float> batch{1, 2};
  const auto x = constant<float>(Tensor::wrap(std::span(batch), {2}));
  const Variable w(constant({1.0F, 1.0F}));
  Tape tape;
  tape.watch(x);
  const auto first = w * x;
  batch[0] = 10;
  const auto [dw, dx] = tape.gradient(first + w * x, w, x);
  expect_near(dw, tensor<float>({11, 4}));
  expect_near(dx, tensor<float>({2, 2}));
}

TEST(Eager, AGradientOfManyTermsCountsThemAll) {
  const auto x = constant(1.0F);
  Tape tape;
  tape.watch(x);
  auto y = x;
  for (int i = 0; i < 1000; ++i) y = y + x;
  const auto [dx] = tape.gradient(y, x);
  expect_near(dx, scalar(1001.0F));
  expect_near(math::add_n(std::vector(1000, x)), scalar(1000.0F));
}

}  // namespace
}  // namespace runnel
