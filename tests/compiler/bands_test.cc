// Chains that are cut into bands, and copies that become parts or strides, give the answers of the graph as written.

#include <random>

#include "compiler/model.h"

namespace runnel {
namespace {

Operand<float> depthwise(const Operand<float>& x, const Variable<float>& w, const char* padding, int64_t stride) {
  return nn::depthwise_conv2d_native(x, w, {.strides = {1, stride, stride, 1}, .padding = padding});
}

TEST(Bands, AWideLayerBetweenNarrowOnesIsNeverWhole) {
  for (const int threads : {1, 2, 3}) {
    Model m(threads);
    const auto wide = nn::relu(conv(m.input({1, 192, 128, 4}), m.weights({1, 1, 4, 96})));
    m.steps({conv(depthwise(wide, m.weights({3, 3, 96, 1}), "SAME", 2), m.weights({1, 1, 96, 4}))});
    EXPECT_EQ(m.forks(), 1);
    EXPECT_LT(m.arena_bytes(), wide.shape().size() * sizeof(float) / 2);
  }
}

TEST(Bands, RowsThatTwoBandsComputeAreNoPartOfAResult) {
  Model m;
  const auto early = math::tanh(m.input({1, 64, 64, 96}));
  m.steps({early, depthwise(early * early, m.weights({3, 3, 96, 1}), "SAME", 1)});
}

TEST(Bands, SumsOverTheBatchAreAddedUpFromTheBands) {
  Model m;
  const auto x = m.input({12, 16, 16, 8});
  const auto w = m.input({3, 3, 8, 16});
  const auto y = math::tanh(nn::conv2d(x, w, {.strides = {1, 1, 1, 1}, .padding = "SAME"}) * 0.2F);
  const auto centered = y - math::reduce_mean(y, {0, 1, 2});
  const auto [dx, dw] = gradients(math::reduce_mean(centered * centered * y) * 1000, x, w);
  m.steps({dx, dw});
  EXPECT_GE(m.forks(), 2);
}

TEST(Bands, EachLaneKeepsOneSumOfAWeightsGradient) {
  for (const int threads : {1, 2, 3}) {
    Model m(threads);
    const auto x = m.input({6000, 96});
    const auto steps = m.steps({matmul(math::tanh(x), x * x, {.transpose_a = true})});
    EXPECT_GT(count_of("MatMul", steps), threads) << steps;
  }
}

TEST(Bands, ARecurrenceOverLargeWeightsIsOneFork) {
  Model m;
  const auto w = m.weights({448, 448});
  auto h = m.input({32, 448});
  for (int step = 0; step < 3; ++step) h = math::tanh(matmul(h, w) * 0.05F);
  EXPECT_EQ(count_of("MatMul", m.steps({h})), 2 * 3);
  EXPECT_EQ(m.forks(), 1);
}

TEST(Spacing, AttentionsHeadsAreNeverCopied) {
  Model m;
  const auto heads = [&] { return transpose(m.input({2, 5, 3, 4}), {0, 2, 1, 3}); };
  const auto scores = nn::softmax(linalg::batch_matmul_v2(heads(), heads(), {.adj_y = true}));
  EXPECT_EQ(m.steps({transpose(linalg::batch_matmul_v2(scores, heads()), {0, 2, 1, 3})}), "MatMul Softmax MatMul");
}

TEST(Parts, ContiguousSlicesAndConcatenationsAreNoSteps) {
  Model m;
  const auto halves = split(0, math::tanh(m.input({6, 4})), {.num_split = 2});
  const auto joined = concat({nn::softmax(halves[1]), nn::softmax(halves[0])}, 0);
  EXPECT_EQ(m.steps({joined}), "Map Softmax Softmax");
  EXPECT_EQ(m.steps({concat({nn::softmax(halves[0]), m.input({1, 4})}, 0)}), "Map Softmax Copy");
}

TEST(Parts, WeightsThatALaneJoinsAreNotPackedBeforeIt) {
  Model m;
  const auto branch = [&] {
    const auto w = concat({math::tanh(m.input({32, 64})), math::sigmoid(m.input({32, 64})) - 0.5F}, 0);
    auto h = m.input({4, 64});
    for (int i = 0; i < 30; ++i) h = math::tanh(matmul(h, w) * 0.2F + 0.1F);
    return h;
  };
  m.steps({branch() * branch()});
  EXPECT_EQ(m.forks(), 1);
}

TEST(Fusion, TheBatchNormOpGoesIntoTheConvolution) {
  Model m;
  const auto y = conv(m.input({1, 4, 4, 3}), m.weights({3, 3, 3, 5}));
  const auto normalized = nn::fused_batch_norm(y, m.weights({5}), m.weights({5}), m.weights({5}), m.weights({5}, 0.5),
                                               {.is_training = false});
  EXPECT_EQ(m.steps({nn::relu(normalized.y)}), "Conv");
}

/// Draws layers over images that are large enough to be cut.
class RandomNetwork {
 public:
  explicit RandomNetwork(uint32_t seed) : random_(seed), model_(static_cast<int>(pick({1, 2, 2, 3}))) {}

  void check() {
    const int64_t batch = pick({1, 1, 2, 5, 12});
    const int64_t side = batch > 2 ? pick({12, 16, 17}) : pick({36, 48, 50});
    const auto x = model_.input({batch, side, side - pick({0, 3}), pick({3, 16})});
    std::vector<Operand<float>> layers{x};
    while (layers.size() < 7) layers.push_back(next_layer(layers));
    std::vector<AnyOperand> outputs{layers.back(), layers[random_() % layers.size()]};
    if (pick({0, 1}) == 1)
      outputs.push_back(std::get<0>(gradients(math::reduce_sum(layers.back() * layers.back()), x)));
    model_.expect_same_answers(outputs);
  }

 private:
  int64_t pick(std::initializer_list<int64_t> choices) { return choices.begin()[random_() % choices.size()]; }

  Operand<float> next_layer(const std::vector<Operand<float>>& layers) {
    const Operand<float>& x = layers.back();
    const int64_t channels = x.shape()[3];
    const bool may_shrink = x.shape()[1] > 8 && x.shape()[2] > 8;
    const char* padding = may_shrink && pick({0, 0, 1}) == 1 ? "VALID" : "SAME";
    const int64_t stride = may_shrink ? pick({1, 1, 2}) : 1;
    const int64_t size = pick({1, 2, 3, 3});
    const auto earlier = *std::ranges::find(layers, x.shape(), &AnyOperand::shape);
    switch (random_() % 9) {
      case 0:
        return depthwise(x, model_.weights({size + 2, size, channels, 1}), padding, stride) * 0.5F;
      case 1:
        return nn::avg_pool(x, {.ksize = {1, size, size, 1}, .strides = {1, stride, stride, 1}, .padding = padding});
      case 2:
        return math::tanh(x) + earlier;
      case 3:
        return x * math::sigmoid(math::reduce_mean(x, {1, 2}, {.keep_dims = true}));
      case 4:
        return x - math::reduce_mean(x, {0, 1, 2});
      case 5:
        return channels < 40 ? concat({x, math::tanh(earlier)}, 3) : nn::softmax(x);
      default:
        return math::tanh(conv(x, model_.weights({size, size, channels, pick({5, 16, 48})}), padding, stride) * 0.1F);
    }
  }

  std::mt19937 random_;
  Model model_;
};

TEST(Bands, RandomNetworksGiveTheAnswersAsWritten) {
  for (uint32_t seed = 0; seed < 24; ++seed) {
    SCOPED_TRACE(seed);
    RandomNetwork(seed).check();
  }
}

}  // namespace
}  // namespace runnel
