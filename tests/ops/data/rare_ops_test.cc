// Ops that no conformance case runs.

#include "ops/data/stage_testing.h"

namespace runnel::data {
namespace {

using Number = Operand<int64_t>;

TEST(RareOps, ARandomSeedGeneratorGivesTheOrdersOfASeededShuffle) {
  Eager eager;
  const AnyOperand first = constant<int64_t>(eager, 87654321);
  const AnyOperand second = constant<int64_t>(eager, 7);
  const Operands makers[] = {apply_op("AnonymousRandomSeedGenerator", {first, second}).outputs,
                             apply_op("AnonymousSeedGenerator", {first, second, constant(eager, true)}).outputs};
  for (const Operands& made : makers) {
    const AnyDataset shuffled = staged(range(8), "ShuffleDatasetV2", {count(4), made[0].tensor()});
    apply_op(&made == makers ? "DeleteRandomSeedGenerator" : "DeleteSeedGenerator", made);
    EXPECT_EQ(eager_pass(shuffled.repeat(2)), eager_pass(range(8).shuffle(4, {.seed = 7}).repeat(2)));
  }
}

TEST(RareOps, ExperimentalRandomDatasetHasTheSameNumbers) {
  Eager eager;
  const Operands seeds{constant<int64_t>(eager, 87654321), constant<int64_t>(eager, 7)};
  const BuiltDataset numbers = apply_dataset_op(eager, "ExperimentalRandomDataset", seeds, {{DType::int64, {}}});
  EXPECT_EQ(eager_pass(numbers_behind(numbers.handle).take(5)),
            eager_pass(random_numbers({.seed = 7, .reshuffle = false}).take(5)));
}

TEST(RareOps, ExperimentalMapDatasetMaps) {
  const auto build = [](Scope scope) {
    const BuiltDataset input = range(3).pipeline().build(scope);
    OpFunctions functions(scope);
    Attrs attrs = functions.attrs();
    attrs.set("f", functions.trace("twice", input.specs, [](auto x) { return Operands{x[0] * 2}; }).name);
    return apply_dataset_op(scope, "ExperimentalMapDataset", {input.handle}, input.specs, attrs);
  };
  expect_numbers(AnyDataset(Pipeline(build)), {0, 2, 4});
}

TEST(RareOps, SlideDatasetDropsShortWindows) {
  expect_numbers(staged(range(8), "SlideDataset", {count(2), count(3), count(2)}), {0, 2, 3, 5});
}

TEST(RareOps, FilterByLastComponentDropsThatComponent) {
  const auto build = [](Scope scope) {
    const auto marked = range(5).map([](const Number& x) { return std::tuple{x, x % 2 == 1}; });
    return apply_dataset_op(scope, "FilterByLastComponentDataset", {marked.handle(scope)}, {{DType::int64, {}}});
  };
  expect_numbers(AnyDataset(Pipeline(build)), {1, 3});
}

TEST(RareOps, AnIteratorsModelIsTheEmptyMessage) {
  EXPECT_EQ(apply_op("IteratorGetModelProto", {range(1).iterator().handle()}).outputs[0].as<std::string>().item(), "");
  expect_throws([] { apply_op("IteratorGetModelProto", apply_op("DummySeedGenerator", {}).outputs); }, "does not take");
}

}  // namespace
}  // namespace runnel::data
