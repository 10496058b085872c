// Activations, biases, softmax and losses.

#include <cmath>

#include "support/op_testing.h"

namespace runnel {
namespace {

TEST(Relu, ClampsAndKeepsNan) {
  const Tensor x = tensor<float>({-1, 0, 3, 6, 7, NAN});
  expect_op([](auto v) { return nn::relu(v); }, x, tensor<float>({0, 0, 3, 6, 7, NAN}));
  expect_op([](auto v) { return nn::relu6(v); }, x, tensor<float>({0, 0, 3, 6, 6, NAN}));
  expect_op([](auto v) { return nn::relu6(v); }, tensor<int8_t>({-5, 5, 50}), tensor<int8_t>({0, 5, 6}));
}

TEST(Relu, PassesNoGradientAtItsCorners) {
  const Tensor x = tensor<float>({-1, 0, 3, 6, 7});
  const Tensor dy = tensor<float>({1, 2, 3, 4, 5});
  expect_op([](auto g, auto v) { return nn::relu_grad(g, v); }, dy, x, tensor<float>({0, 0, 3, 4, 5}));
  expect_op([](auto g, auto v) { return nn::relu6_grad(g, v); }, dy, x, tensor<float>({0, 0, 3, 0, 0}));
}

TEST(BiasAdd, AddsAlongTheChannelsOfEitherLayout) {
  const auto last = [](auto x, auto bias) { return nn::bias_add(x, bias); };
  const auto first = [](auto x, auto bias) { return nn::bias_add(x, bias, {.data_format = "NCHW"}); };
  const Tensor x = tensor<float>({1, 2, 3, 4}, {1, 2, 2});
  const Tensor bias = tensor<float>({10, 20});
  expect_op(last, x, bias, tensor<float>({11, 22, 13, 24}, {1, 2, 2}));
  expect_op(first, x, bias, tensor<float>({11, 12, 23, 24}, {1, 2, 2}));
  expect_error<InvalidArgument>(last, x, zeros<float>({3}), "the bias has 3 elements");
  expect_error<InvalidArgument>(last, bias, bias, "rank 2 or more");
}

TEST(BiasAddGrad, SumsAllButTheChannels) {
  const auto first = [](auto dy) { return nn::bias_add_grad(dy, {.data_format = "NCHW"}); };
  expect_op(first, tensor<float>({1, 2, 3, 4}, {1, 2, 2}), tensor<float>({3, 7}));
  expect_op([](auto dy) { return nn::bias_add_grad(dy); }, zeros<float>({0, 2}), zeros<float>({2}));
}

TEST(Softmax, NormalizesTheLastAxis) {
  const auto softmax = [](auto x) { return nn::softmax(x); };
  const auto log_softmax = [](auto x) { return nn::log_softmax(x); };
  const Tensor x = tensor<double>({{0, std::log(3.0)}, {1000, 1000}});
  expect_op(softmax, x, tensor<double>({{0.25, 0.75}, {0.5, 0.5}}));
  expect_op(log_softmax, tensor<float>({0, -1000}), tensor<float>({0, -1000}));
  expect_op(softmax, zeros<float>({2, 0}), zeros<float>({2, 0}));
  expect_error<InvalidArgument>(softmax, scalar(1.0F), "rank 1 or more");
}

std::vector<AnyOperand> sparse_cross_entropy(const AnyOperand& logits, const AnyOperand& labels) {
  const auto [loss, gradient] = nn::sparse_softmax_cross_entropy_with_logits(logits, labels);
  return {loss, gradient};
}

std::vector<AnyOperand> cross_entropy(const AnyOperand& logits, const AnyOperand& labels) {
  const auto [loss, gradient] = nn::softmax_cross_entropy_with_logits(logits, labels);
  return {loss, gradient};
}

template <class T>
void expect_cross_entropies() {
  const Tensor logits = tensor<T>({{0, std::log(3.0)}, {0, 500}});
  const std::vector expected{tensor<T>({-std::log(0.75), 500}), tensor<T>({{0.25, -0.25}, {-1, 1}})};
  expect_op(sparse_cross_entropy, logits, tensor<int64_t>({1, 0}), expected);
  expect_op(cross_entropy, logits, tensor<T>({{0, 1}, {1, 0}}), expected);
}

TEST(CrossEntropy, GivesTheLossAndItsGradientEvenForAHopelessRow) {
  expect_cross_entropies<float>();
  expect_cross_entropies<Half>();
}

TEST(CrossEntropy, RejectsBadLabels) {
  const Tensor logits = zeros<float>({2, 3});
  expect_error<InvalidArgument>(sparse_cross_entropy, logits, tensor<int32_t>({0, 3}), "label 3 in row 1");
  expect_error<InvalidArgument>(sparse_cross_entropy, logits, tensor<int32_t>({0, 1, 2}), "one label for each row");
  expect_error<InvalidArgument>(cross_entropy, zeros<float>({3}), zeros<float>({3}), "matrix");
}

TEST(CrossEntropy, BothOutputsCanBeDifferentiated) {
  const Tensor logits = random_tensor<double>({2, 3});
  expect_gradient_matches_differences(sparse_cross_entropy, logits, tensor<int32_t>({2, 0}));
  const auto against_one_row = [](auto x) {
    return cross_entropy(x, constant<double>(x.environment(), {0.5, 0.25, 0.25}));
  };
  expect_gradient_matches_differences(against_one_row, logits);
}

TEST(L2Loss, IsHalfTheSumOfSquares) {
  const auto loss = [](auto x) { return nn::l2_loss(x); };
  expect_op(loss, tensor<float>({{1, 2}, {3, 4}}), scalar(15.0F));
  expect_op(loss, scalar(3.0), scalar(4.5));
}

TEST(SoftmaxCrossEntropy, TheGradientOfLabelsSeesLogitsAsBroadcast) {
  const auto labels = constant({{0.25F, 0.75F}});
  Tape tape;
  tape.watch(labels);
  const auto loss = nn::softmax_cross_entropy_with_logits(constant({3.0F}), labels).loss;
  expect_near(std::get<0>(tape.gradient(loss, labels)), tensor<float>({{std::log(2.0F), std::log(2.0F)}}));
}

}  // namespace
}  // namespace runnel
