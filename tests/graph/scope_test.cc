#include <optional>
#include <thread>

#include "support/op_testing.h"

namespace runnel {
namespace {

const Node& node_of(const AnyOperand& operand) { return *operand.endpoint().node; }

class Scopes : public testing::Test {
 protected:
  std::string next_name() { return node_of(-x).name; }

  Graph graph;
  Operand<float> x = placeholder<float>(graph, "x");
};

TEST_F(Scopes, NamesAreNestedAndUnique) {
  EXPECT_EQ(next_name(), "Neg");
  for (const std::string prefix : {"block/", "block_1/"}) {
    const NameScope block(graph, "block");
    EXPECT_EQ(next_name(), prefix + "Neg");
    EXPECT_EQ(next_name(), prefix + "Neg_1");
    const NameScope inner(x.scope(), "inner");
    EXPECT_EQ(next_name(), prefix + "inner/Neg");
  }
  EXPECT_EQ(next_name(), "Neg_1");
}

TEST_F(Scopes, AGuardHoldsForItsOwnThreadAndGraph) {
  Graph other;
  const NameScope here(graph, "here");
  const NameScope there(other, "there");
  EXPECT_EQ(next_name(), "here/Neg");
  EXPECT_EQ(node_of(constant(other, 1)).name, "there/Const");
  std::thread([&] { EXPECT_EQ(next_name(), "Neg"); }).join();
}

TEST_F(Scopes, GuardsMayEndOutOfOrder) {
  std::optional<NameScope> first(std::in_place, graph, "first");
  std::optional<NameScope> second(std::in_place, graph, "second");
  first.reset();
  EXPECT_EQ(next_name(), "first/second/Neg");
  second.reset();
  EXPECT_EQ(next_name(), "Neg");
}

TEST_F(Scopes, AnExactNameGoesToOneOp) {
  const NameScope block(graph, "block");
  const ExactName name(graph, "logits");
  EXPECT_EQ(node_of(x * 2).name, "logits");
  EXPECT_EQ(next_name(), "block/Neg");
  EXPECT_THROW(placeholder<float>(graph, "logits"), Error);
}

TEST_F(Scopes, AnExactNamePassesOverTheOpsThatPrepareInputs) {
  struct Lazy {
    Operand<float> read() const { return -source; }
    DType dtype() const { return source.dtype(); }
    Operand<float> source;
  };
  const auto expect_named = [&](const char* wanted, auto make) {
    const ExactName name(graph, wanted);
    EXPECT_EQ(node_of(make()).name, wanted);
  };
  expect_named("mean", [&] { return math::reduce_mean(x); });
  expect_named("row", [&] { return x[{0, Slice{1}}]; });
  expect_named("sum", [&] { return Lazy{x} + 1; });
  expect_named("pair", [&] { return constant(graph, {x, 1}); });
}

TEST_F(Scopes, ControlDependenciesAddUp) {
  const Operation first = no_op(graph);
  const ControlDependencies outer(graph, {first});
  {
    const ControlDependencies inner(graph, {x, first});
    EXPECT_EQ(node_of(-x).control_inputs, (std::vector{first.node(), &node_of(x)}));
    const NoControlDependencies none(graph);
    EXPECT_TRUE(node_of(-x).control_inputs.empty());
  }
  EXPECT_EQ(node_of(-x).control_inputs, std::vector{first.node()});
}

TEST_F(Scopes, AGuardRefusesAnotherGraphsNode) {
  Graph other;
  expect_throws([&] { const ControlDependencies after(other, {x}); }, "node 'x' is in another graph");
  expect_throws([&] { const ColocateWith beside(graph, Operation()); }, "eager or empty");
  EXPECT_TRUE(node_of(constant(other, 1)).control_inputs.empty());
}

TEST_F(Scopes, DeviceAndColocationAreRecorded) {
  const DeviceScope device(graph, "/device:CPU:0");
  const auto y = [&] {
    const ColocateWith beside(graph, x);
    return -x;
  }();
  EXPECT_EQ(node_of(y).device, "/device:CPU:0");
  EXPECT_FALSE(node_of(-y).attrs.find("_class"));
  const ColocateWith beside(graph, y);
  EXPECT_EQ(node_of(-y).attrs.at("_class"), std::vector<std::string>{"loc:@x"});
}

TEST_F(Scopes, ASeedLeavesAnOpsOwnSeedsAlone) {
  const RandomSeed seed(graph, 5);
  const Attrs& attrs = node_of(random::random_uniform<float>(constant(graph, {2}), {.seed2 = 9})).attrs;
  EXPECT_EQ(attrs.at("seed"), 0);
  EXPECT_EQ(attrs.at("seed2"), 9);
}

TEST(Seeds, MakeDrawsDifferFromEachOtherAndRepeatInANewEnvironment) {
  const auto draw = [](Scope scope, int64_t value) {
    const RandomSeed seed(scope, value);
    const auto size = constant(scope, {8});
    return std::array{random::random_uniform<float>(size), random::random_uniform<float>(size)};
  };
  const auto eagerly = [&](int64_t value) {
    Eager eager;
    const auto [a, b] = draw(eager, value);
    return std::array{a.tensor(), b.tensor()};
  };
  const auto in_graph = [&](int64_t value) {
    Graph graph;
    const auto [a, b] = draw(graph, value);
    return Session(graph).run({}, a, b);
  };
  for (const auto& run : std::vector<std::function<std::array<Tensor, 2>(int64_t)>>{eagerly, in_graph}) {
    const std::array<Tensor, 2> first = run(0);
    EXPECT_FALSE(identical(first[0], first[1]));
    EXPECT_TRUE(std::ranges::equal(first, run(0), identical));
    EXPECT_FALSE(identical(first[0], run(1)[0]));
  }
}

TEST(EagerScopes, GraphGuardsChangeNothing) {
  Eager eager;
  const auto x = constant(eager, 2);
  const NameScope block(eager, "block");
  const ExactName name(eager, "y");
  const ControlDependencies after(eager, {x, no_op(eager)});
  const ColocateWith beside(eager, x);
  EXPECT_EQ((x * x).item(), 4);
}

}  // namespace
}  // namespace runnel
