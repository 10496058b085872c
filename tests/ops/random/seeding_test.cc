#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

#include "ops/random/sampling.h"
#include "runnel/compute/instruction_set.h"
#include "runnel/ops/random/random_stream.h"

namespace runnel {
namespace {

AnyOperand generator(Eager& eager, const Literal& state) {
  const Attrs attrs{{"dtype", DType::int64}, {"shape", Shape{unknown}}, {"shared_name", std::string(anonymous_name)}};
  AnyOperand handle = apply_op(eager, "VarHandleOp", std::span<const AnyOperand>(), attrs).outputs[0];
  apply_op("AssignVariableOp", {handle, constant(eager, longs(state))});
  return handle;
}

TEST(Philox, MakesTheSameBlocksInVectorsAndCarriesIntoTheHighHalf) {
  for (const InstructionSet& set : available_instruction_sets()) {
    const ForceInstructionSet forced(set);
    for (const uint64_t position : {uint64_t{0xffffff00}, ~uint64_t{0} - 50}) {
      const Philox start{.key = 0x123456789, .stream = 7, .position = position};
      std::vector<Philox::Block> blocks(75);
      start.generate(blocks, 9);
      for (size_t i = 0; i < blocks.size(); ++i) ASSERT_EQ(blocks[i], start.skipped(9 * i).block()) << set.name;
    }
  }
  EXPECT_EQ((Philox{.position = ~uint64_t{0}}.skipped(1).stream), 1);
}

template <class Real>
void expect_box_muller() {
  const Philox start{.key = 1};
  std::vector<Real> uniform(2002);
  std::vector<Real> normal(uniform.size());
  start.uniform(uniform);
  start.normal(normal);
  for (size_t i = 0; i < normal.size(); ++i) {
    const auto angle = static_cast<Real>(2 * std::numbers::pi * uniform[i | 1]);
    const Real expected =
        std::sqrt(-2 * std::log(uniform[i / 2 * 2])) * (i % 2 == 0 ? std::sin(angle) : std::cos(angle));
    ASSERT_NEAR(normal[i], expected, 4 * std::numeric_limits<Real>::epsilon() * std::abs(expected)) << i;
  }
}

TEST(Philox, TransformsUniformPairsToWithinRoundingOnEachInstructionSet) {
  for (const InstructionSet& set : available_instruction_sets()) {
    const ForceInstructionSet forced(set);
    expect_box_muller<float>();
    expect_box_muller<double>();
  }
}

TEST(RandomNumbers, ReadsTheStreamInOrder) {
  const Philox start{.key = 5};
  RandomNumbers random(start);
  for (int i = 0; i < 1000; ++i) ASSERT_EQ(random.word(), start.skipped(i / 4).block()[i % 4]);
}

TEST(StatelessRandomUniform, IsTheSameByItsSeedAndByItsKey) {
  const Tensor expected = tensor<float>({0.19548892974853516, 0.72270667552948, 0.8852598667144775});
  EXPECT_TRUE(identical(sample("StatelessRandomUniform", {ints({3}), known_seed()}), expected));
  Eager eager;
  const auto keys = apply_to(eager, "StatelessRandomGetKeyCounterAlg", {known_seed()});
  EXPECT_EQ(keys[0].tensor().item<uint64_t>(), 8496633186236937083);
  EXPECT_TRUE(identical(
      sample("StatelessRandomUniformV2", {ints({3}), keys[0].tensor(), keys[1].tensor(), keys[2].tensor()}), expected));
}

TEST(StatelessRandomUniform, RejectsBadSeedsAndAlgorithms) {
  const auto by_key = [](const Literal& counter, int algorithm) {
    sample("StatelessRandomUniformV2", {ints({3}), tensor<uint64_t>({1}), tensor<uint64_t>(counter), ints(algorithm)});
  };
  EXPECT_THROW(by_key({1}, 1), InvalidArgument);
  EXPECT_THROW(by_key({1, 2}, 2), InvalidArgument);
  EXPECT_THROW(sample("StatelessRandomUniform", {ints({3}), ints({1, 2, 3})}), InvalidArgument);
}

TEST(StatefulStandardNormal, ReadsItsAlgorithmFromTheStateAndMovesItOn) {
  Eager eager;
  const AnyOperand state = generator(eager, {1, 1, 2, 3});
  const auto draw = [&](const AnyOperand& handle) {
    return apply_op("StatefulStandardNormal", {handle, constant(eager, {3})}).outputs[0].tensor();
  };
  expect_near(draw(state), tensor<float>({-0.26016375, -1.22052205, -0.26770854}));
  expect_near(draw(state), tensor<float>({-0.45852414, -0.07273473, -2.13115549}));
  EXPECT_THROW(draw(generator(eager, {1, 2, 3})), InvalidArgument);
  EXPECT_THROW(draw(generator(eager, {2, 1, 2, 3})), Unimplemented);
}

TEST(RngReadAndSkip, GivesTheStateBeforeItMoves) {
  Eager eager;
  const AnyOperand state = generator(eager, {-5, 2, 3});
  const auto skip = [&] {
    return apply_op("RngReadAndSkip", {state, constant(eager, 1), constant(eager, scalar(uint64_t{2}))}).outputs[0];
  };
  expect_near(skip().tensor(), longs({-5, 2, 3}));
  expect_near(skip().tensor(), longs({507, 3, 3}));
}

TEST(NonDeterministicInts, DifferOnEachRun) {
  Eager eager;
  const auto draw = [&] { return apply_to(eager, "NonDeterministicInts", {longs({4})})[0].tensor(); };
  EXPECT_FALSE(identical(draw(), draw()));
}

TEST(RandomShuffle, FollowsTheSeededStreamForAnyRows) {
  const Attrs seeds{{"seed", 7}, {"seed2", -11}};
  expect_near(sample("RandomShuffle", {ints({0, 1, 2, 3, 4, 5})}, seeds), ints({4, 1, 2, 5, 3, 0}));
  expect_near(sample("RandomShuffle", {tensor<std::string>({"a", "b", "c", "d", "e", "f"})}, seeds),
              tensor<std::string>({"e", "b", "c", "f", "d", "a"}));
  expect_near(sample("RandomShuffle", {ints(3)}, seeds), ints(3));
}

TEST(RandomIndexShuffle, IsTensorFlowsPermutation) {
  const Tensor seed = ints({1, -2, 3});
  expect_near(sample("RandomIndexShuffle", {longs({0, 1, 2, 9}), seed, longs(9)}, {{"rounds", 8}}),
              longs({7, 6, 1, 2}));
  std::vector<int32_t> all(3001);
  std::iota(all.begin(), all.end(), 0);
  Tensor shuffled = sample("RandomIndexShuffle", {Tensor::wrap(std::span(all), {3001}), seed, ints(3000)});
  std::ranges::sort(shuffled.values<int32_t>());
  EXPECT_TRUE(std::ranges::equal(shuffled.values<int32_t>(), all));
  EXPECT_THROW(sample("RandomIndexShuffle", {ints(4), seed, ints(3)}), InvalidArgument);
  EXPECT_THROW(sample("RandomIndexShuffle", {ints(1), seed, ints(3)}, {{"rounds", 5}}), InvalidArgument);
}

}  // namespace
}  // namespace runnel
