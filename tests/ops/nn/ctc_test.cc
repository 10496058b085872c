#include <cmath>
#include <map>

#include "by_name.h"

namespace runnel {
namespace {

using Labels = std::vector<int64_t>;

/// The probability of each sequence of labels, from every path through the logits of one example.
std::map<Labels, double> spelled_probabilities(const Tensor& logits, int64_t blank) {
  const int64_t steps = logits.shape()[0];
  const int64_t classes = logits.shape()[2];
  const std::vector<double> softmax = as_doubles(run_op("Softmax", {logits})[0]);
  std::map<Labels, double> sums;
  for (int64_t path = 0; path < std::llround(std::pow(classes, steps)); ++path) {
    Labels labels;
    double probability = 1;
    for (int64_t step = 0, rest = path, previous = blank; step < steps; ++step, rest /= classes) {
      const int64_t label = rest % classes;
      probability *= softmax[step * classes + label];
      if (label != blank && label != previous) labels.push_back(label);
      previous = label;
    }
    sums[labels] += probability;
  }
  return sums;
}

std::vector<Tensor> loss_of(const char* name, const Tensor& logits, const Labels& labels, const Attrs& attrs = {}) {
  Labels places;
  for (int64_t i = 0; i < std::ssize(labels); ++i) places.insert(places.end(), {0, i});
  const int64_t count = std::ssize(labels);
  return run_op(name,
                {logits, Tensor::from<int64_t>(places, {count, 2}), Tensor::from_indices(DType::int32, labels, {count}),
                 Tensor::from_indices(DType::int32, Labels{logits.shape()[0]}, {1})},
                attrs);
}

TEST(CTCLoss, SumsEveryPathThatSpellsTheLabels) {
  const Tensor logits = random_tensor<float>({4, 1, 3});
  for (const auto& [name, blank] : {std::pair{"CTCLoss", 2}, {"CTCLossV2", 0}}) {
    for (const auto& [labels, probability] : spelled_probabilities(logits, blank)) {
      if (labels.empty() && blank != 0) continue;
      expect_near(loss_of(name, logits, labels)[0], tensor<float>({-std::log(probability)}));
    }
  }
}

TEST(CTCLoss, TakesProbabilitiesFarBelowTheRangeOfADouble) {
  // With a label at each step there is one path, and the blank takes nearly all of each step's probability.
  constexpr int64_t steps = 200;
  Tensor logits = zeros<double>({steps, 1, 3});
  Labels labels;
  for (int64_t step = 0; step < steps; ++step) {
    logits.values<double>()[3 * step + 2] = 100;
    labels.push_back(step % 2);
  }
  const std::vector<Tensor> results = loss_of("CTCLoss", logits, labels);
  expect_near(results[0], tensor<double>({100 * steps}));
  expect_near(results[1].rows(0, 2), tensor<double>({{{-1, 0, 1}}, {{0, -1, 1}}}));
}

TEST(CTCLoss, HandlesLabelsThatDoNotFit) {
  const Tensor logits = zeros<float>({2, 1, 3});
  EXPECT_TRUE(std::isinf(loss_of("CTCLoss", logits, {0, 0})[0].item<float>()));
  EXPECT_THROW(loss_of("CTCLoss", logits, {0, 1, 0}), InvalidArgument);
  EXPECT_THROW(loss_of("CTCLoss", logits, {2, 1}), InvalidArgument);
  const std::vector<Tensor> skipped =
      loss_of("CTCLoss", logits, {0, 1, 0}, {{"ignore_longer_outputs_than_inputs", true}});
  expect_near(skipped[0], zeros<float>({1}));
  expect_near(skipped[1], logits);
}

TEST(CTCBeamSearchDecoder, IsExactWithAWideBeam) {
  const Tensor logits = random_tensor<double>({5, 1, 3}, 3);
  std::multimap<double, Labels, std::greater<>> ranked;
  for (const auto& [labels, probability] : spelled_probabilities(logits, 2)) ranked.emplace(probability, labels);
  const std::vector<Tensor> found = run_op("CTCBeamSearchDecoder", {logits, tensor<int32_t>({5})},
                                           {{"beam_width", 100}, {"top_paths", 4}, {"merge_repeated", false}});
  auto expected = ranked.begin();
  for (int path = 0; path < 4; ++path, ++expected) {
    EXPECT_TRUE(std::ranges::equal(found[4 + path].values<int64_t>(), expected->second));
    EXPECT_NEAR(found.back().values<double>()[path], std::log(expected->first), 1e-12);
  }
}

TEST(CTCGreedyDecoder, DropsBlanksAndRepeats) {
  const Tensor logits = floats_of({4, 1, 2}, {1, 0, 2, 0, 0, 3, 4, 0});
  const auto decode = by_name("CTCGreedyDecoder", {{"merge_repeated", true}}, 4);
  expect_op(decode, logits, tensor<int32_t>({4}),
            Expected{tensor<int64_t>({{0, 0}, {0, 1}}), tensor<int64_t>({0, 0}), tensor<int64_t>({1, 2}),
                     tensor<float>({{-10}})});
  expect_error<FailedPrecondition>(decode, logits, tensor<int32_t>({5}), "only 4 steps");
}

}  // namespace
}  // namespace runnel
