#include <algorithm>
#include <cmath>

#include "ops/boosted_trees/tree_testing.h"

namespace runnel {
namespace {

class Quantiles : public TreeOps {
 protected:
  void create(float epsilon) { run("CreateQuantileStreamResource", {streams, epsilon, int64_t{1}}); }
  void add(const Tensor& values, const Tensor& weights, float epsilon) {
    run("QuantileStreamResourceAddSummaries", {streams, run("MakeQuantileSummaries", {values, weights, epsilon})[0]});
  }
  AnyOperand boundaries() { return run("QuantileStreamResourceGetBucketBoundaries", {streams}, one_feature)[0]; }
  AnyOperand flush(int64_t buckets, bool quantiles) {
    run("QuantileStreamResourceFlush", {streams, buckets}, {{"generate_quantiles", quantiles}});
    return boundaries();
  }
  bool exists() {
    return op(eager, "IsBoostedTreesQuantileStreamResourceInitialized", {streams}).outputs[0].tensor().item<bool>();
  }

  const Attrs one_feature{{"num_features", 1}};
  AnyOperand streams = run("QuantileStreamResourceHandleOp", {}, {{"shared_name", "streams"}})[0];
};

TEST_F(Quantiles, SummaryMergesEqualValuesAndDropsWeightlessOnes) {
  expect_outputs(run("MakeQuantileSummaries", {reals({3, -1, 3, 7, NAN, 2}), reals({1, 2, 4, 0, 1, 1}), 0.1F}),
                 {reals({{-1, 2, 0, 2}, {2, 1, 2, 3}, {3, 5, 3, 8}})});
  expect_outputs(run("MakeQuantileSummaries", {zeros<float>({0}), 1.0F, 0.1F}), {zeros<float>({0, 4})});
}

TEST_F(Quantiles, BoundariesAndQuantilesAreTensorFlows) {
  Tensor values(DType::float32, {200}), weights(DType::float32, {200});
  for (int i = 0; i < 200; ++i) {
    values.values<float>()[i] = static_cast<float>(i * 37 % 101);
    weights.values<float>()[i] = static_cast<float>(1 + i % 3);
  }
  const Tensor coarse = run("MakeQuantileSummaries", {values, weights, 0.4F})[0].tensor();
  ASSERT_EQ(coarse.shape(), Shape({22, 4}));
  expect_near(coarse.rows(1, 4), reals({{4, 1, 4, 80}, {13, 2, 49, 89}, {21, 2, 58, 122}}));
  create(0.01F);
  add(values, weights, 0.01F);
  expect_near(flush(5, false), reals({0, 20, 41, 81, 100}));
  add(values, weights, 0.01F);
  expect_near(flush(5, true), reals({0, 24, 51, 76, 100}));
  expect_near(flush(5, true), zeros<float>({0}));
}

TEST_F(Quantiles, RanksStayWithinEpsilon) {
  constexpr float epsilon = 0.05F;
  constexpr int64_t batch = 2000, batches = 10;
  const Tensor values = random_tensor<float>({batch * batches}, 1),
               weights = random_tensor<float>(values.shape(), 2, 0, 3);
  run("CreateQuantileStreamResource", {streams, epsilon / 2, int64_t{1}}, {{"max_elements", values.size()}});
  for (int64_t first = 0; first < values.size(); first += batch) {
    add(values.rows(first, first + batch), weights.rows(first, first + batch), epsilon / 2);
  }
  const Tensor summary = run("FlushQuantileSummaries", {streams}, one_feature)[0].tensor();
  ASSERT_GT(summary.shape()[0], 1 / epsilon);
  EXPECT_LT(summary.shape()[0], values.size() / 10);
  const double total = summary.values<float>().back(), rounding = 1e-5 * total;
  double previous_min = 0;
  for (int64_t i = 0; i < summary.shape()[0]; ++i) {
    const auto row = summary.values<float>().subspan(4 * i, 4);
    EXPECT_LE(row[3] - row[1] - previous_min, epsilon * total);
    previous_min = row[2] + row[1];
    if (i % 50 != 0) continue;
    double rank = 0;
    for (int64_t j = 0; j < values.size(); ++j)
      rank += values.values<float>()[j] < row[0] ? weights.values<float>()[j] : 0;
    EXPECT_GE(rank, row[2] - rounding);
    EXPECT_LE(rank, row[3] + rounding);
  }
  expect_outputs(run("FlushQuantileSummaries", {streams}, one_feature), {zeros<float>({0, 4})});
}

TEST_F(Quantiles, ResourceIsCreatedOnceAndTakesSavedBoundaries) {
  EXPECT_FALSE(exists());
  expect_throws<NotFound>([&] { boundaries(); }, "does not exist");
  create(0.1F);
  EXPECT_TRUE(exists());
  run("QuantileStreamResourceDeserialize", {streams, reals({1, 2})});
  create(0.2F);
  expect_near(boundaries(), reals({1, 2}));
}

TEST_F(Quantiles, BucketizeFindsTheFirstBoundaryNotBelow) {
  expect_outputs(run("Bucketize", {reals({0, 1, 1.5, 4, 9, NAN}), reals({5}), reals({1, 2, 4}), zeros<float>({0})}),
                 {ints({0, 0, 1, 2, 2, 0}), ints({0})});
  const Tensor values = random_tensor<float>({5000}, 1);
  Tensor limits = random_tensor<float>({37}, 2), expected(DType::int32, values.shape());
  const std::span<float> sorted = limits.values<float>();
  std::ranges::sort(sorted);
  std::ranges::transform(values.values<float>(), expected.values<int32_t>().begin(), [&](float value) {
    return static_cast<int32_t>(std::lower_bound(sorted.begin(), sorted.end() - 1, value) - sorted.begin());
  });
  expect_outputs(run("Bucketize", {values, limits}), {expected});
}

TEST_F(Quantiles, BadArgumentsAreRefused) {
  for (const float epsilon : {0.0F, 1.0F, NAN}) expect_throws([&] { create(epsilon); }, "epsilon");
  expect_throws([&] { run("CreateQuantileStreamResource", {streams, 0.1F, int64_t{-1}}); }, "num_streams -1");
  create(0.1F);
  expect_throws([&] { add(reals({1, 2, 3}), reals({1, 2}), 0.1F); }, "2 example_weights");
  expect_throws([&] { run("QuantileStreamResourceAddSummaries", {streams, reals({{1, 2}})}); }, "shape [?, 4]");
  expect_throws([&] { run("QuantileStreamResourceDeserialize", {streams, reals({1}), reals({1})}); }, "1 streams");
  expect_throws([&] { flush(0, false); }, "num_buckets 0");
}

}  // namespace
}  // namespace runnel
