#include "support/named_ops.h"

namespace runnel {
namespace {

Tensor channel(float value) { return array_of({1}, {value}); }

TEST(FusedBatchNorm, TrainingGivesAnUnbiasedRunningVariance) {
  const auto f = named_op("FusedBatchNorm", {{"epsilon", 0.0F}, {"exponential_avg_factor", 0.5F}});
  expect_op(f, array_of({2, 1, 1, 1}, {1, 5}), channel(3), channel(10), channel(1), channel(2),
            std::vector{array_of({2, 1, 1, 1}, {7, 13}), channel(2), channel(5), channel(3), channel(4)});
}

TEST(FusedBatchNorm, InferenceUsesTheGivenStatistics) {
  const auto f = [](auto x, auto v) {
    return named_op("FusedBatchNormV3", {{"epsilon", 0.0F}, {"is_training", false}, {"data_format", "NCHW"}})(x, v, v,
                                                                                                              v, v)[0];
  };
  expect_op(f, array_of({1, 2, 1, 2}, {1, 2, 3, 4}), tensor<float>({1, 4}), array_of({1, 2, 1, 2}, {1, 2, 2, 4}));
  expect_error<InvalidArgument>(f, zeros<float>({1, 3, 1, 2}), tensor<float>({1, 4}), "each channel");
}

TEST(FusedBatchNorm, CanBeDifferentiatedTwice) {
  const Tensor images = random_tensor<float>({2, 2, 1, 2});
  const Tensor positive = tensor<float>({0.5, 1.5});
  for (const bool is_training : {true, false}) {
    const Attrs attrs{{"epsilon", 0.5F}, {"is_training", is_training}};
    const auto forward = [&](auto x, auto scale, auto offset) {
      const AnyOperand statistic = constant(x.scope(), positive);
      return named_op("FusedBatchNormV3", attrs)(x, scale, offset, statistic, statistic)[0];
    };
    expect_gradient_matches_differences(forward, images, positive, positive);
    const auto backward = [&](auto dy, auto x, auto scale) {
      const AnyOperand statistic = constant(x.scope(), positive);
      const auto saved = named_op("FusedBatchNorm", attrs)(x, scale, scale, statistic, statistic);
      auto results = named_op("FusedBatchNormGrad", attrs)(dy, x, scale, saved[3], saved[4]);
      results.resize(3);
      return results;
    };
    expect_gradient_matches_differences(backward, random_tensor<float>({2, 2, 1, 2}, 2), images, positive);
  }
}

}  // namespace
}  // namespace runnel
