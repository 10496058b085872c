// Each rewrite leaves the steps that it should, and the answers of the graph as written.

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <random>

#include "compiler/model.h"

namespace runnel {
namespace {

TEST(Fusion, PaddingBatchNormResidualAndReluGoIntoTheConvolution) {
  Model m;
  const auto x = m.input({2, 6, 5, 7});
  const auto y =
      nn::bias_add(conv(pad(x, {{0, 0}, {2, 0}, {1, 1}, {0, 0}}), m.weights({3, 3, 7, 7}), "VALID"), m.weights({7}));
  const auto scale = math::rsqrt(m.weights({7}, 0.5) + 0.001F) * m.weights({7});
  EXPECT_EQ(m.steps({nn::relu(x + ((y - m.weights({7})) * scale + reshape(m.weights({7}), {1, 1, 1, 7})))}), "Conv");
}

TEST(Fusion, PaddingOfChannelsStaysOutsideTheConvolution) {
  Model m;
  EXPECT_EQ(m.steps({conv(pad(m.input({1, 4, 4, 2}), {{0, 0}, {1, 1}, {1, 1}, {1, 0}}), m.weights({3, 3, 3, 4}))}),
            "Pad Conv");
}

TEST(Fusion, TranspositionsAndAClampGoIntoTheProduct) {
  Model m;
  const auto y = matmul(transpose(m.input({5, 9}), {1, 0}), transpose(m.input({9, 5}), {1, 0}));
  EXPECT_EQ(m.steps({math::minimum(math::maximum(y * 8 - 1, 0), 6)}), "MatMul");
}

TEST(Fusion, OnlyWhatVariesAlongChannelsBecomesABias) {
  Model m;
  const auto x = m.input({4, 4});
  EXPECT_EQ(m.steps({matmul(x, m.weights({4, 4})) + m.weights({4, 1})}), "MatMul Map");
  EXPECT_EQ(m.steps({m.weights({4}) - matmul(x, m.weights({4, 4}))}), "MatMul Map");
  EXPECT_EQ(m.steps({reshape(matmul(x, m.weights({4, 4})), {2, 8}) + m.weights({8})}), "MatMul Map");
  EXPECT_EQ(m.steps({reshape(matmul(x, m.weights({4, 6})), {4, 2, 3}) + m.weights({2, 3})}), "MatMul");
  EXPECT_EQ(m.steps({reshape(matmul(x, m.weights({4, 6})), {4, 2, 3}) + m.weights({2, 1})}), "MatMul Map");
  EXPECT_EQ(m.steps({reshape(matmul(x, m.weights({4, 6})), {4, 2, 3}) + m.weights({3})}), "MatMul Map");
}

TEST(Fusion, AProductThatIsNeededTwiceIsKept) {
  Model m;
  const auto y = matmul(m.input({3, 4}), m.weights({4, 5}));
  EXPECT_EQ(m.steps({y, nn::relu(y)}), "MatMul Map");
}

TEST(Fusion, RelusGradientGoesIntoWhatComesBeforeIt) {
  Model m;
  const auto x = m.input({2, 4, 4, 3});
  const auto pooled = nn::max_pool(x, {.ksize = {1, 2, 2, 1}, .strides = {1, 2, 2, 1}, .padding = "VALID"});
  const auto [dx] = gradients(nn::l2_loss(pooled), x);
  EXPECT_TRUE(m.steps({nn::relu_grad(dx, x)}).ends_with("MaxPoolGrad"));
  EXPECT_EQ(m.steps({nn::relu_grad(matmul(m.input({3, 4}), m.weights({4, 5})), m.input({3, 5}))}), "MatMul");
}

TEST(Fusion, SlicesAChainAndItsReductionAreOnePass) {
  Model m;
  const auto x = m.input({6, 20});
  const auto difference = slice(x, {0, 1}, {6, 19}) - slice(x, {0, 0}, {6, 19});
  EXPECT_EQ(m.steps({math::reduce_sum(math::tanh(difference) * difference + m.weights({19}), 1), difference}), "Map");
}

TEST(Fusion, MapsThatReadOneArrayForOneReaderAreOnePass) {
  Model m;
  const auto x = m.input({6, 20});
  EXPECT_EQ(m.steps({concat({math::tanh(x), x * x, x + m.input({6, 20})}, 1)}), "Map Concat");
}

TEST(Fusion, ASumWithZerosIsNoStep) {
  Model m;
  const auto zeros = broadcast_to(constant(m.graph(), 0.0F), {40, 200});
  EXPECT_EQ(m.steps({nn::softmax(zeros + nn::softmax(m.input({40, 200})))}), "Softmax Softmax");
}

TEST(Fusion, ShapeArithmeticAndRepeatedWorkDisappear) {
  Model m;
  const auto x = m.input({6, 4});
  const auto flat = [&] {
    return reshape(identity(x), pack({math::reduce_prod(shape(x)) / 8, constant(x.scope(), 8)}));
  };
  const auto w = m.weights({8, 2});
  EXPECT_EQ(m.steps({matmul(flat(), w) * matmul(flat(), w)}), "MatMul Map");
}

TEST(Fusion, AdamSpelledWithReadsAndUpdatesIsOnePassAndOneForTheAnswer) {
  Model m;
  const auto g = m.input({33, 5});
  const auto w = m.weights({33, 5});
  const auto mean = m.weights({33, 5});
  const auto variance = m.weights({33, 5}, 0.5);
  m.also_run(mean.assign_add((g - mean) * 0.1F));
  m.also_run(variance.assign_add((g * g - variance) * 0.01F));
  m.also_run(w.assign_sub(mean * 0.5F / (math::sqrt(variance) + 1e-7F)));
  EXPECT_EQ(m.steps({nn::softmax(w)}), "Map Softmax");
}

TEST(MemoryPlan, ALongChainNeedsRoomForTwoValues) {
  Model m;
  auto x = m.input({64, 64});
  for (int i = 0; i < 10; ++i) x = math::tanh(nn::softmax(x));
  m.steps({x});
  EXPECT_LT(m.arena_bytes(), size_t{3} * 64 * 64 * sizeof(float));
}

/// Every value is square, so any op can follow any other, and is bounded, so that rounding does not build up.
RC_GTEST_PROP(Fusion, RandomGraphsWithUpdatesGiveTheAnswersAsWritten, (uint32_t seed)) {
  constexpr int n = 5;
  std::mt19937 random(seed);
  Model m;
  const std::vector variables{m.weights({n, n}), m.weights({n, n}), m.weights({n, n})};
  const auto row = m.weights({n});
  std::vector<Operand<float>> values{m.input({n, n}), m.input({n, n})};
  const auto value = [&] { return values[values.size() - 1 - random() % std::min<size_t>(values.size(), 4)]; };
  const auto variable = [&] { return variables[random() % variables.size()]; };
  const std::vector<std::function<void()>> moves{
      [&] { values.push_back(variable().read()); },
      [&] { values.push_back(value() + value()); },
      [&] { values.push_back(value() * math::tanh(value())); },
      [&] { values.push_back(value() * row - 0.25F); },
      [&] { values.push_back(nn::relu(value())); },
      [&] { values.push_back(matmul(value(), math::tanh(value()) * 0.2F)); },
      [&] { values.push_back(matmul(value() * 0.2F, math::tanh(variable()))); },
      [&] { values.push_back(transpose(value(), {1, 0})); },
      [&] {
        values.push_back(value() - math::reduce_mean(value(), static_cast<int>(random() % 2), {.keep_dims = true}));
      },
      [&] { values.push_back(broadcast_to(slice(value(), {1, 0}, {1, n}), {n, n})); },
      [&] { values.push_back(reshape(math::sigmoid(reshape(value(), {n * n})), {n, n})); },
      [&] { values.push_back(gather(value(), {4, 3, 0, 0, 1}, 0)); },
      [&] { m.also_run(variable().assign(math::tanh(value()))); },
      [&] { m.also_run(variable().assign_sub(math::tanh(value()) * 0.1F)); },
  };
  for (int i = 0; i < 25; ++i) moves[random() % moves.size()]();
  std::vector<AnyOperand> outputs{values.back(), values[random() % values.size()]};
  for (const Variable<float>& each : variables) outputs.push_back(math::reduce_sum(each.read()));
  m.expect_same_answers(outputs);
}

TEST(Fusion, OnlyWeightsAreRegrouped) {
  Model m;
  const auto product = [&] { return matmul(m.input({3, 4}), m.weights({4, 4})); };
  const auto mask = m.input({4});
  EXPECT_EQ(m.steps({product() * mask + mask}), "MatMul");
  EXPECT_EQ(m.steps({product() + mask - mask}), "MatMul Map");
  EXPECT_EQ(m.steps({(product() + m.weights({4})) * mask}), "MatMul Map");
  EXPECT_EQ(m.steps({(product() - 100) * m.weights({4})}), "MatMul Map");
}

}  // namespace
}  // namespace runnel
