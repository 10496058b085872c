#include <algorithm>
#include <cmath>

#include "ops/boosted_trees/tree_testing.h"
#include "runnel/learn/boosted_trees.h"

namespace runnel {
namespace {

using learn::BoostedTrees;

/// Which quadrant the first two of three columns are in, or with two classes, which diagonal.
Tensor quadrants(const Tensor& inputs, int classes) {
  Tensor labels(DType::int64, {inputs.shape()[0]});
  for (int64_t i = 0; i < labels.size(); ++i) {
    const int x = inputs.values<float>()[3 * i] > 0.2 ? 1 : 0, y = inputs.values<float>()[3 * i + 1] > -0.3 ? 1 : 0;
    labels.values<int64_t>()[i] = classes == 2 ? x ^ y : 2 * x + y;
  }
  return labels;
}

TEST(BoostedTrees, LearnsRegionsOfTwoClassesOrMore) {
  const Tensor train = random_tensor<float>({1000, 3}, 1), test = random_tensor<float>({300, 3}, 2);
  for (const int classes : {2, 4}) {
    const BoostedTrees model = BoostedTrees::fit(train, quadrants(train, classes), {.trees = 10, .depth = 3});
    EXPECT_EQ(model.logits(test).shape(), Shape({300, classes}));
    const Tensor guesses = model.predict(test), truth = quadrants(test, classes);
    int wrong = 0;
    for (int64_t i = 0; i < truth.size(); ++i)
      wrong += guesses.values<int64_t>()[i] != truth.values<int64_t>()[i] ? 1 : 0;
    EXPECT_LT(wrong, 10);
  }
}

TEST(BoostedTrees, StartsFromTheOdds) {
  const BoostedTrees model = BoostedTrees::fit(reals({{1}, {2}, {NAN}, {4}}), reals({1, 1, 1, 0}), {.trees = 0});
  expect_near(model.logits(reals({{0}})), reals({{0, std::log(3)}}), Tolerance{.absolute = 0.02});
}

TEST(BoostedTrees, DoesNotDependOnTheNumberOfThreads) {
  const Tensor inputs = random_tensor<float>({20'000, 3}, 1), labels = quadrants(inputs, 4);
  EXPECT_EQ(BoostedTrees::fit(inputs, labels, {.trees = 1, .threads = 1}).ensemble,
            BoostedTrees::fit(inputs, labels, {.trees = 1, .threads = 3}).ensemble);
}

TEST(BoostedTrees, BadTablesAreRefused) {
  const Tensor inputs = reals({{1}, {2}});
  expect_throws([&] { BoostedTrees::fit(inputs, reals({0, 0.5})); }, "whole numbers");
  expect_throws([&] { BoostedTrees::fit(inputs, ints({-1, 1})); }, "from -1 to 1");
  expect_throws([&] { BoostedTrees::fit(inputs, ints({0})); }, "a label for each");
  expect_throws([&] { BoostedTrees::fit(inputs, ints({0, 1}), {.depth = 0}); }, "depth 0");
  expect_throws([&] { BoostedTrees::fit(inputs, ints({0, 1}), {.learning_rate = NAN}); }, "must be finite");
  expect_throws([&] { BoostedTrees::fit(inputs, ints({0, 1}), {.l2 = -1}); }, "at least 0");
  expect_throws([&] { BoostedTrees::fit(inputs, ints({0, 1}), {.trees = 1}).predict(reals({{1, 2}})); }, "2 columns");
}

}  // namespace
}  // namespace runnel
