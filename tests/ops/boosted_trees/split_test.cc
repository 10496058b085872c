#include "ops/boosted_trees/tree_testing.h"

namespace runnel {
namespace {

/// Seven examples in two nodes, and a feature of two dimensions with three buckets. Expected splits are TensorFlow's.
class Splits : public TreeOps {
 protected:
  AnyOperand aggregate(const Tensor& ids, const Tensor& buckets) {
    return run("AggregateStats", {ids, gradients, hessians, buckets}, sizes)[0];
  }
  std::vector<AnyOperand> aggregate_sparse(const Tensor& indices, const Tensor& buckets) {
    return run("SparseAggregateStats", {nodes, gradients, hessians, indices, buckets, ints({7, 2})}, sizes);
  }
  std::vector<AnyOperand> split(const Literal& range, const Literal& summary, const Attrs& attrs,
                                float min_weight = 0) {
    return run("CalculateBestFeatureSplit", {range, summary, 0.25F, 1.0F, 0.125F, min_weight}, attrs);
  }
  std::vector<AnyOperand> split_sparse(const Literal& indices, const Literal& values, const Literal& shape) {
    return run("SparseCalculateBestFeatureSplit", {both, indices, values, shape, 0.25F, 1.0F, 0.125F, 0.0F}, one_logit);
  }

  const Attrs sizes{{"max_splits", 2}, {"num_buckets", 3}}, one_logit{{"logits_dimension", 1}};
  const Tensor both = ints({0, 2});
  const Tensor nodes = ints({0, 0, 0, 0, 1, 1, 1});
  const Tensor gradients = tensor<float>({1, -2, 3, -1.5, 2, -1, 0.5}, {7, 1});
  const Tensor hessians = tensor<float>({1, 0.5, 2, 1, 1, 1, 0.25}, {7, 1});
  const Tensor feature = ints({{0, 2}, {1, 0}, {2, -1}, {-1, 1}, {0, 1}, {2, 1}, {-1, 0}});
  const std::vector<Tensor> best_thresholds{ints({0, 1}),
                                            reals({7.604261, 1.925481}),
                                            ints({1, 0}),
                                            ints({1, 0}),
                                            reals({{1.3}, {-1}}),
                                            reals({{-0.9375}, {0.375}}),
                                            texts({"INEQUALITY_DEFAULT_RIGHT", "INEQUALITY_DEFAULT_LEFT"})};
};

TEST_F(Splits, AggregatePutsMissingValuesLast) {
  expect_near(aggregate(nodes, feature),
              reals({{{{1, 1}, {-2, 0.5}, {3, 2}, {-1.5, 1}}, {{-2, 0.5}, {-1.5, 1}, {1, 1}, {3, 2}}},
                     {{{2, 1}, {0, 0}, {-1, 1}, {0.5, 0.25}}, {{0.5, 0.25}, {1, 2}, {0, 0}, {0, 0}}}}));
}

TEST_F(Splits, AggregateAgreesWithAPlainLoopOnManyClassesAndColumns) {
  constexpr int64_t examples = 500, columns = 37, buckets = 5;
  const Tensor ids = random_tensor<int32_t>({examples}, 1, 1, 3);
  const Tensor values = random_tensor<int32_t>({examples, columns}, 2, 0, buckets);
  const auto expect_sums = [&](int64_t logits, int64_t curvatures) {
    SCOPED_TRACE(fmt::format("{} gradients and {} hessians", logits, curvatures));
    const Tensor g = random_tensor<float>({examples, logits}, 3), h = random_tensor<float>({examples, curvatures}, 4);
    const int64_t width = logits + curvatures;
    Tensor expected = zeros<float>({4, columns, buckets + 1, width});
    for (int64_t i = 0; i < values.size(); ++i) {
      const int64_t row = i / columns, histogram = ids.values<int32_t>()[row] * columns + i % columns;
      float* cell = &expected.values<float>()[(histogram * (buckets + 1) + values.values<int32_t>()[i]) * width];
      for (int64_t j = 0; j < logits; ++j) cell[j] += g.values<float>()[row * logits + j];
      for (int64_t j = 0; j < curvatures; ++j) cell[logits + j] += h.values<float>()[row * curvatures + j];
    }
    expect_near(run("AggregateStats", {ids, g, h, values}, {{"max_splits", 4}, {"num_buckets", buckets}})[0], expected,
                Tolerance{.absolute = 1e-4});
  };
  // A diagonal Hessian has a loop of its own for each number of logits up to eight.
  for (int64_t logits = 1; logits <= 9; ++logits) expect_sums(logits, logits);
  expect_sums(2, 4);
  expect_sums(1, 2);
}

TEST_F(Splits, ThresholdsChooseADefaultDirection) {
  expect_outputs(split(both, aggregate(nodes, feature), one_logit), best_thresholds);
}

TEST_F(Splits, EqualitySetsOneBucketApart) {
  expect_outputs(split(both, aggregate(nodes, feature), {{"logits_dimension", 1}, {"split_type", "equality"}}),
                 {ints({0, 1}), reals({3.830898, 1.925481}), ints({0, 0}), ints({2, 2}), reals({{-0.9166667}, {0.375}}),
                  reals({{0.6428571}, {-1}}), texts({"EQUALITY_DEFAULT_RIGHT", "EQUALITY_DEFAULT_RIGHT"})});
}

TEST_F(Splits, LightNodesAndThoseOutOfTheRangeAreLeftOut) {
  const AnyOperand summary = aggregate(nodes, feature);
  expect_near(split(both, summary, one_logit, 3)[0], ints({0}));
  expect_near(split(ints({1, 2}), summary, one_logit)[0], ints({1}));
  expect_near(split(both, summary, one_logit, 9)[4], zeros<float>({0, 1}));
}

TEST_F(Splits, V2NamesTheFirstOfTheBestFeatures) {
  const AnyOperand summary = aggregate(nodes, feature);
  const auto split_both = [&](const Tensor& types) {
    return run("CalculateBestFeatureSplitV2", {both, summary, summary, types, ints({7, 4}), 0.25F, 1.0F, 0.125F, 0.0F},
               one_logit);
  };
  std::vector<Tensor> expected = best_thresholds;
  expected.insert(expected.begin() + 2, ints({7, 7}));
  expect_outputs(split_both(texts({"inequality", "equality"})), expected);
  expect_near(split_both(texts({"equality", "inequality"}))[2], ints({4, 7}));
  expect_throws<Aborted>([&] { split_both(texts({"equality", "oblique"})); }, "oblique");
}

TEST_F(Splits, SeveralLogitsTakeADiagonalOrAFullHessian) {
  const auto expect_split = [&](const Literal& rows, int64_t width, float l2, const std::vector<Tensor>& expected) {
    const auto best =
        run("CalculateBestFeatureSplit", {ints({0, 1}), tensor<float>(rows, {1, 1, 4, width}), 0.0F, l2, 0.125F, 0.0F},
            {{"logits_dimension", 2}});
    expect_outputs({best[1], best[4], best[5]}, expected);
  };
  expect_split({1, -1, 2, 1, -2, 1, 1, 3, 0.5, 2, 1, 1, 0, 0, 0, 0}, 4, 1,
               {reals({2.541667}), reals({{-0.3333333, 0.5}}), reals({{0.5, -0.6}})});
  expect_split({1, -1, 2, 0.5, 0.5, 1, -2, 1, 1, -1, -1, 3, 0.5, 2, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0}, 6, 1,
               {reals({2.318688}), reals({{-0.4347826, 0.6086957}}), reals({{0.3214285, -0.5357143}})});
  // A softmax's Hessian is singular, and one logit takes the whole step.
  expect_split({1, -1, 1, -1, -1, 1, -1, 1, 1, -1, -1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}, 6, 0,
               {reals({1.875}), reals({{-1, 0}}), reals({{1, 0}})});
}

TEST_F(Splits, GainsPerFeatureGiveAListForEach) {
  const Tensor summary =
      run("MakeStatsSummary", {nodes, gradients, hessians, ints({1, 2, 3, 0, 1, 3, 0}), ints({3, 1, 0, 2, 2, 2, 1})},
          {{"max_splits", 2}, {"num_buckets", 4}})[0]
          .tensor();
  const Tensor first = summary.view(0, {2, 4, 2}), second = summary.view(first.size(), first.shape());
  expect_near(second, reals({{{3, 2}, {-2, 0.5}, {-1.5, 1}, {1, 1}}, {{0, 0}, {0.5, 0.25}, {1, 2}, {0, 0}}}));
  expect_outputs(
      run("CalculateBestGainsPerFeature", {both, first, second, 0.25F, 1.0F, 0.125F, 0.0F}, {{"max_splits", 2}}),
      {ints({0, 1}), ints({0, 1}), reals({3.830898, 1.925481}), reals({3.830898, -0.125}), ints({2, 1}), ints({0, 0}),
       reals({{0.6428571}, {-1}}), reals({{-0.9166667}, {0}}), reals({{-0.9166667}, {0.375}}),
       reals({{0.6428571}, {-0.3846154}})});
}

TEST_F(Splits, SparseFeaturesGiveTheSameSplits) {
  const auto summary =
      aggregate_sparse(ints({{0, 0}, {0, 1}, {1, 0}, {1, 1}, {2, 0}, {3, 1}, {4, 0}, {4, 1}, {5, 0}, {5, 1}, {6, 1}}),
                       ints({0, 2, 1, 0, 2, 1, 0, 1, 2, 1, 0}));
  expect_outputs(split_sparse(summary[0], summary[1], summary[2]), best_thresholds);
}

TEST_F(Splits, SparseSumsCountAbsentEntriesAsMissing) {
  expect_outputs(aggregate_sparse(ints({{0, 1}}), ints({2})),
                 {ints({{0, 0, 3, 0},
                        {0, 0, 3, 1},
                        {0, 1, 2, 0},
                        {0, 1, 2, 1},
                        {0, 1, 3, 0},
                        {0, 1, 3, 1},
                        {1, 0, 3, 0},
                        {1, 0, 3, 1},
                        {1, 1, 3, 0},
                        {1, 1, 3, 1}}),
                  reals({0.5, 4.5, 1, 1, -0.5, 3.5, 1.5, 2.25, 1.5, 2.25}), ints({2, 2, 4, 2})});
}

TEST_F(Splits, IdsOutOfRangeAreRefused) {
  expect_throws([&] { aggregate(ints({0, 0, 0, 0, 0, 0, 2}), feature); }, "node 2 is not in [0, 2)");
  expect_throws([&] { aggregate(nodes, tensor<int32_t>({0, 0, 0, 0, 0, 0, 4}, {7, 1})); }, "bucket 4");
  expect_throws([&] { aggregate(nodes, feature.rows(0, 6)); }, "feature must have shape [7, ?]");
  expect_throws([&] { run("MakeStatsSummary", {nodes, gradients, hessians, ints({0, 0, 0, 0, 0, 0, -1})}, sizes); },
                "bucket -1");
  expect_throws([&] { aggregate_sparse(ints({{7, 0}}), ints({0})); }, "example 7");
  expect_throws([&] { aggregate_sparse(ints({{0, 2}}), ints({0})); }, "dimension 2");
  expect_throws([&] { aggregate_sparse(ints({{1, 0}, {0, 1}}), ints({0, 0})); }, "must increase");
  expect_throws([&] { split(ints({0, 3}), aggregate(nodes, feature), one_logit); }, "node 2");
  expect_throws([&] { split(both, zeros<float>({2, 1, 4, 5}), {{"logits_dimension", 2}}); }, "Hessian");
  expect_throws([&] { split_sparse(ints({{0, 0, 0, 2}}), reals({1}), ints({2, 2, 4, 2})); }, "statistic 2");
}

}  // namespace
}  // namespace runnel
