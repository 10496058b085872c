#include "runnel/metrics/metrics.h"

#include <cmath>

#include "runnel/graph/operators.h"
#include "runnel/runtime/eager.h"
#include "runnel/runtime/session.h"
#include "runnel/runtime/traced_function.h"
#include "runnel/variables/store.h"
#include "support/errors.h"
#include "support/tensor_testing.h"

namespace runnel::metrics {
namespace {

/// The predictions, and perhaps the targets, and perhaps the weights.
using Data = std::vector<Tensor>;

/// The value is the same for the whole batch at once, traced, and streamed in two parts through a graph.
void expect_value(const Metric& metric, const Data& data, const Literal& value) {
  SCOPED_TRACE(metric.name());
  const Tensor expected = tensor<double>(value);
  const Tolerance tolerance{.absolute = 1e-6};
  Graph graph;
  std::vector<AnyOperand> whole(3);
  std::vector<AnyOperand> fed(3);
  for (size_t i = 0; i < data.size(); ++i) {
    const Shape& shape = data[i].shape();
    whole[i] = constant(data[i]);
    fed[i] = placeholder(graph, "input" + std::to_string(i), data[i].dtype(),
                         concatenate({unknown}, shape.slice(1, shape.rank())));
  }
  expect_near(metric.compute(whole[0], whole[1], whole[2]), expected, tolerance);
  const TracedFunction with_no_sizes([&](const AnyOperand& predictions, const AnyOperand& targets) {
    return metric.compute(predictions, targets, whole[2]);
  });
  if (data.size() > 1) expect_near(with_no_sizes(whole[0], whole[1]), expected, tolerance);

  const StreamingMetric stream = metric.streaming(graph);
  const std::vector update{stream.update(fed[0], fed[1], fed[2]).node()};
  Session session(graph);
  for (int round = 0; round < 2; ++round) {
    session.run({}, stream.reset());
    for (const Slice& part : {Slice{.stop = 1}, Slice{.stop = 0}, Slice{.start = 1}}) {
      std::vector<Feed> feeds;
      feeds.reserve(data.size());
      for (size_t i = 0; i < data.size(); ++i) feeds.push_back({fed[i], whole[i][part].tensor()});
      session.run(feeds, {}, update);
    }
    expect_near(session.run({}, stream.value()), expected, tolerance);
  }
}

Tensor class_scores() { return tensor<float>({{0.1, 0.5, 0.3, 0.1}, {0.7, 0.05, 0.2, 0.05}, {0.2, 0.1, 0.3, 0.4}}); }

TEST(Mean, WeightsLineUpWithTheExamples) {
  const Tensor values = tensor<float>({{1, 2}, {3, 6}});
  expect_value(Mean(), {values}, 3);
  expect_value(Mean(), {values, values, tensor<int32_t>({1, 3})}, 30 / 8.0);
  expect_value(Mean(), {values, values, tensor<bool>({{true, false}, {false, true}})}, 3.5);
  expect_value(Mean(), {tensor<float>({NAN, 4}), values, tensor<float>({{0}, {2}})}, 4);
  expect_value(Mean(), {values, values, tensor<float>({0, 0})}, 0);
  EXPECT_EQ(Mean().compute(constant(5), {}, constant(2.0F)).item(), 5);
}

TEST(Mean, TakesAFunctionOfPredictionsAndTargets) {
  const Mean error("error", [](const AnyOperand& y, const AnyOperand& target) { return math::abs(y - target); });
  expect_value(error, {tensor<float>({1, 5}), tensor<float>({2, 2})}, 2);
}

TEST(Accuracy, TakesScoresOrClasses) {
  const Tensor classes = tensor<uint8_t>({1, 2, 3});
  expect_value(Accuracy(), {class_scores(), classes}, 2 / 3.0);
  expect_value(Accuracy(), {class_scores(), classes.reshaped({3, 1}), tensor<float>({1, 2, 5})}, 0.75);
  expect_value(Accuracy(), {class_scores(), tensor<float>({{0, 1, 0, 0}, {0, 0, 1, 0}, {1, 0, 0, 0}})}, 1 / 3.0);
  expect_value(Accuracy(), {class_scores().reshaped({3, 2, 2}), tensor<int32_t>({{1, 0}, {0, 1}, {0, 1}})}, 5 / 6.0);
  expect_value(Accuracy(), {tensor<int64_t>({{1}, {0}, {3}}), classes}, 2 / 3.0);
  expect_value(Accuracy(), {tensor<std::string>({"a", "b"}), tensor<std::string>({"a", "c"})}, 0.5);
}

TEST(Accuracy, OneScoreForEachTargetMeetsAThreshold) {
  const Tensor targets = tensor<float>({0, 1, 1, 1});
  expect_value(Accuracy(), {tensor<float>({-1, 0.2, 0.4, 2}), targets}, 0.5);
  expect_value(Accuracy({.threshold = 0}), {tensor<float>({{-1}, {0.2}, {0.4}, {2}}), targets}, 1);
}

TEST(TopKAccuracy, CountsTargetsAmongTheBestScores) {
  expect_value(TopKAccuracy(2), {class_scores(), tensor<int32_t>({2, 1, 3})}, 2 / 3.0);
  expect_value(TopKAccuracy(1), {class_scores().reshaped({3, 1, 4}), tensor<int32_t>({{2}, {1}, {3}})}, 1 / 3.0);
}

TEST(ConfusionMatrix, HasARowForEachTargetClass) {
  expect_value(ConfusionMatrix(2), {tensor<int32_t>({0, 1, 1, 1}), tensor<int32_t>({0, 0, 0, 1})}, {{1, 2}, {0, 1}});
  expect_value(ConfusionMatrix(4), {class_scores(), tensor<int32_t>({1, 2, 2}), tensor<float>({1, 2, 0.5})},
               {{0, 0, 0, 0}, {0, 1, 0, 0}, {2, 0, 0, 0.5}, {0, 0, 0, 0}});
  EXPECT_THROW(ConfusionMatrix(2).compute(constant({0, 2}), constant({0, 0})), InvalidArgument);
}

TEST(PrecisionAtK, CountsTheBestClassesThatAreTargets) {
  const Tensor sets = tensor<int64_t>({{1, 2}, {3, -1}, {0, 2}});
  expect_value(PrecisionAtK(2), {class_scores(), sets}, 0.5);
  expect_value(PrecisionAtK(2), {class_scores(), sets, tensor<float>({1, 2, 4})}, 6 / 14.0);
  expect_value(PrecisionAtK(2, {.only_class = 2}), {class_scores(), sets}, 2 / 3.0);
  expect_value(PrecisionAtK(1), {class_scores(), tensor<int32_t>({1, 2, 3})}, 2 / 3.0);
  expect_value(GroupedPrecision(), {tensor<int32_t>({{1, 1}, {3, 0}, {1, 3}}), sets}, 2 / 5.0);
}

// The expected values are those of Keras's metrics, without weights and with them.
TEST(BinaryMetrics, MatchKeras) {
  const Tensor scores = tensor<float>({0.1, 0.4, 0.35, 0.8, 0.62, 0, 1, 0.55});
  const Tensor targets = tensor<float>({0, 0, 1, 1, 0, 1, 1, 1});
  const auto check = [&](const Metric& metric, double plain, double weighted) {
    expect_value(metric, {scores, targets}, plain);
    expect_value(metric, {scores, targets, tensor<float>({1, 2, 0.5, 1, 3, 1, 2, 0})}, weighted);
  };
  check(Precision(), 0.75, 0.5);
  check(Recall({.threshold = 0.3}), 0.8, 0.7777778);
  check(AUC(), 0.6, 0.6851852);
  check(AUC({.thresholds = 5}), 0.7, 0.7222222);
  check(AUC({.thresholds = 5, .from_logits = true}), 0.4, 0.3888889);
  check(AUC({.curve = Curve::precision_recall}), 0.7894161, 0.7991948);
  check(AUC({.curve = Curve::precision_recall, .thresholds = 5}), 0.8386294, 0.8102555);
}

TEST(Metric, MapChangesWhatItSees) {
  const Metric unpadded = Accuracy().named("unpadded").map([](Batch batch) {
    batch.weights = batch.targets != 0;
    return batch;
  });
  EXPECT_EQ(unpadded.name(), "unpadded");
  expect_value(unpadded, {tensor<int32_t>({{4, 1}, {2, 3}}), tensor<int32_t>({{4, 0}, {5, 0}})}, 0.5);
}

TEST(StreamingMetric, AddsUpInDoubleAndSharesNothingWithAnother) {
  Eager eager;
  const VariableStore store(eager);
  const Mean mean;
  const StreamingMetric first = mean.streaming(eager);
  const StreamingMetric second = mean.streaming(eager);
  first.update(constant(eager, 0x1p30F));
  first.update(constant(eager, 1.0F));
  EXPECT_EQ(first.value().item(), 0x1p29 + 0.5);
  EXPECT_EQ(second.value().item(), 0);
  EXPECT_EQ(store.local().size(), 2);
  EXPECT_TRUE(store.trainable().empty());
}

TEST(Metric, SaysWhatIsWrongWithItsInput) {
  Graph graph;
  const auto shapeless = placeholder<float>(graph, "shapeless");
  expect_throws([&] { Accuracy().compute(shapeless, shapeless); }, "rank of its predictions");
  expect_throws([] { Accuracy().compute(constant({1, 2})); }, "needs targets");
  expect_throws([] { Accuracy().compute(constant({1, 2}), constant({1})); }, "a target for each prediction");
  expect_throws([] { AUC({.thresholds = 1}); }, "at least 2");
  expect_throws([] { ConfusionMatrix(0); }, "0 classes");
}

}  // namespace
}  // namespace runnel::metrics
