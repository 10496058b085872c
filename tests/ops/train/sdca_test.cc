#include <string>
#include <vector>

#include "support/named_ops.h"

namespace runnel {
namespace {

Tensor reals(const Literal& values) { return tensor<float>(values); }

Attrs options(const std::string& loss, int sparse_groups, float l1, float l2, int partitions) {
  return {{"loss_type", loss},
          {"num_sparse_features", sparse_groups},
          {"num_sparse_features_with_values", sparse_groups},
          {"num_dense_features", 1},
          {"l1", l1},
          {"l2", l2},
          {"num_loss_partitions", partitions},
          {"num_inner_iterations", 1}};
}

/// A pass over one example, with dense features {0.5, 1} and sparse ones of values {1, -2}.
auto one_example(const std::string& loss) {
  return [=](auto examples, auto features, auto label) {
    const auto given = [&](const Tensor& value) -> AnyOperand { return constant(label.scope(), value); };
    return named_op("SdcaOptimizerV2", options(loss, 1, 0.25, 1.5, 2))(
        examples, features, given(reals({1, -2})), given(tensor<float>({0.5, 1}, {1, 2})), given(reals({2})), label,
        given(longs({4, 9})), given(reals({0.5, -0.25})), given(reals({0.125, 0.75})),
        given(tensor<float>({0.25, 0, 0, 0}, {1, 4})));
  };
}

TEST(SdcaOptimizer, StepsAsTensorFlowDoesForEachLoss) {
  // Each weight changes by one amount times its feature.
  const auto check = [](const std::string& loss, const Literal& state, float amount) {
    const std::vector expected{tensor<float>(state, {1, 4}), reals({-2 * amount, amount}), reals({amount / 2, amount})};
    expect_op(one_example(loss), longs({0, 0}), longs({9, 4}), reals({1}), expected);
  };
  check("logistic_loss", {0.3084442, 1.559897, -1.12467, 2}, 0.07792557);
  check("squared_loss", {0.3018868, 1.361111, -0.4375, 2}, 0.06918239);
  check("hinge_loss", {0.32, 2.333333, -0.5, 2}, 0.09333333);
  check("smooth_hinge_loss", {0.3018868, 1.333333, -0.4375, 2}, 0.06918239);
  check("poisson_loss", {0.2432747, 2.026297, -1.931523, 2}, -0.008967064);
}

TEST(SdcaOptimizer, RefusesBadFeaturesAndLabels) {
  const auto f = one_example("hinge_loss");
  expect_error<InvalidArgument>(f, longs({0, 0}), longs({9, 5}), reals({1}), "feature 5, which has no weight");
  expect_error<InvalidArgument>(f, longs({0, 0}), longs({9, 9}), reals({1}), "feature 9 twice");
  expect_error<InvalidArgument>(f, longs({0, 1}), longs({9, 4}), reals({1}), "sorted and in [0, 1)");
  expect_error<InvalidArgument>(f, longs({0, 0}), longs({9}), reals({1}), "sparse_feature_indices has 1 elements");
  expect_error<InvalidArgument>(f, longs({0, 0}), longs({9, 4}), reals({1, 1}), "example_labels has 2 elements");
  expect_error<InvalidArgument>(f, longs({0, 0}), longs({9, 4}), reals({0.5}), "labels of 0 or 1");
  expect_error<InvalidArgument>(one_example("poisson_loss"), longs({0, 0}), longs({9, 4}), reals({-1}), "no negative");
}

TEST(SdcaOptimizer, ClosesTheDualityGap) {
  constexpr int64_t count = 40;
  constexpr float l2 = 2;
  for (const std::string loss : {"logistic_loss", "squared_loss", "hinge_loss", "smooth_hinge_loss", "poisson_loss"}) {
    for (const bool adaptive : {false, true}) {
      Eager eager;
      Attrs attrs = options(loss, 0, adaptive ? 0.5 : 0, l2, 1);
      attrs.set("adaptative", adaptive);
      const auto features = constant(eager, random_tensor<float>({count, 6}));
      const auto labels = cast<float>(constant(eager, random_tensor<int32_t>({count}, 2, 0, 2)));
      AnyOperand weights = constant(eager, zeros<float>({6}));
      AnyOperand state = constant(eager, zeros<float>({count, 4}));
      for (int pass = 0; pass < 150; ++pass) {
        const auto outputs = named_op("SdcaOptimizer", attrs)(features, ones_like(labels), labels, weights, state);
        state = outputs[0];
        weights = weights + outputs[1];
      }
      // The L1 penalty and its conjugate cancel but for this term.
      double gap = 0;
      for (const double weight : as_doubles(weights.tensor())) {
        gap += l2 * std::abs(weight) * std::max(0.0, std::abs(weight) - attrs.get<float>("l1") / l2);
      }
      const std::vector<double> rows = as_doubles(state.tensor());
      for (int64_t i = 0; i < count; ++i) gap += rows[4 * i + 1] + rows[4 * i + 2];
      EXPECT_NEAR(gap / count, 0, 1e-3) << loss << (adaptive ? ", adaptive" : "");
    }
  }
}

TEST(SdcaShrinkL1, MovesEachWeightTowardsZero) {
  Graph graph;
  const auto a = variable<float>(graph, {.shape = {3}});
  const auto b = variable<float>(graph, {.shape = {}});
  Session session(graph);
  session.run({}, assign(a, {2, -0.25, -1}), assign(b, 0.75));
  session.run({}, apply_op("SdcaShrinkL1", {a, b}, {{"l1", 1.0F}, {"l2", 2.0F}}).operation);
  expect_near(session.run({}, a), reals({1.5, 0, -0.5}));
  expect_near(session.run({}, b), scalar(0.25F));
}

TEST(SdcaFprint, GivesTensorFlowsKeys) {
  const std::vector<int64_t> keys{4143508125394299908, -6879828354153669051, 4463240938071824939, 4374473821787594281};
  expect_op(named_op("SdcaFprint"), texts({"abc", ""}), Tensor::from<int64_t>(keys, {2, 2}));
}

}  // namespace
}  // namespace runnel
