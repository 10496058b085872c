// Each layer against Keras 3.15, with the same weights in the order of `get_weights`.

#include <gtest/gtest.h>

#include <cmath>

#include "runnel/graph/operators.h"
#include "runnel/learn/layers.h"
#include "runnel/runtime/eager.h"
#include "runnel/runtime/session.h"
#include "support/tensor_testing.h"

namespace runnel::learn {
namespace {

/// `offset + scale * sin(1.7 * i + phase)` for each element.
Tensor wave(const Shape& shape, double phase, double scale = 1, double offset = 0) {
  Tensor values(DType::float32, shape);
  int i = 0;
  for (float& value : values.values<float>()) value = static_cast<float>(offset + scale * std::sin(1.7 * i++ + phase));
  return values;
}

/// Stands for a tensor: its shape, its mean, and the sum of each element times `cos(0.9 * i)`.
struct Print {
  Shape shape;
  double mean;
  double probe;
};

void expect_print(const Tensor& actual, const Print& expected) {
  ASSERT_EQ(actual.shape(), expected.shape);
  double sum = 0;
  double probe = 0;
  int i = 0;
  for (const float value : actual.values<float>()) {
    sum += value;
    probe += value * std::cos(0.9 * i++);
  }
  EXPECT_NEAR(sum / i, expected.mean, 1e-5);
  EXPECT_NEAR(probe, expected.probe, 1e-4);
}

/// A store whose nth variable starts as a wave of phase n.
class Waves {
 public:
  explicit Waves(Scope scope) : store(scope), scope_(scope, "", {.getter = getter()}) {}

  VariableStore store;

 private:
  static VariableGetter getter() {
    return [count = std::make_shared<int>()](VariableRequest request, const auto& next) {
      const double offset = request.name.ends_with("variance") ? 1 : 0;
      request.options.initializer = init::constant(wave(request.shape, (*count)++, 0.5, offset));
      return next(request);
    };
  }

  VariableScope scope_;
};

/// Runs it eagerly, and in a graph whose batch size is unknown, where every other size must be inferred.
void expect_layer(const Layer& layer, const std::vector<Tensor>& inputs, const Print& expected,
                  Mode mode = Mode::inference, std::source_location caller = std::source_location::current()) {
  const testing::ScopedTrace trace(caller.file_name(), static_cast<int>(caller.line()), "");
  Eager eager({.threads = 1});
  Graph graph;
  const Waves eager_waves(eager);
  const Waves graph_waves(graph);
  const auto open_batch = [](Dims dims) {
    if (!dims.empty()) dims[0] = unknown;
    return Shape(dims);
  };
  Layer::Operands values;
  Layer::Operands placeholders;
  std::vector<Feed> feeds;
  for (const Tensor& input : inputs) {
    values.push_back(constant(eager, input));
    placeholders.push_back(placeholder(graph, graph.unique_name("x"), input.dtype(), open_batch(input.shape().dims())));
    feeds.emplace_back(placeholders.back(), input);
  }
  expect_print(layer(values, mode).tensor(), expected);

  const AnyOperand y = layer(placeholders, mode);
  EXPECT_EQ(y.shape(), open_batch(expected.shape.dims()));
  Session session(graph, {.threads = 1});
  session.run({}, graph_waves.store.initializer());
  expect_print(session.run(feeds, std::array{y.endpoint()})[0], expected);
}

class Keras : public testing::Test {
 protected:
  const Tensor images = wave({2, 7, 6, 3}, 10);
  const Tensor sequences = wave({2, 5, 4}, 10);
};

TEST_F(Keras, DenseAndEmbedding) {
  expect_layer(dense(3, {.activation = relu}), {wave({2, 4}, 10)}, {{2, 3}, 0.147256, 0.396378});
  expect_layer(dense(3, {.use_bias = false}), {sequences}, {{2, 5, 3}, 0.0311642, -0.13846});
  expect_layer(dense(3, {.use_bias = false}) >> add_bias() >> relu, {wave({2, 4}, 10)}, {{2, 3}, 0.147256, 0.396378});
  expect_layer(embedding(6, 3), {tensor<uint8_t>({{1, 5}, {0, 1}})}, {{2, 2, 3}, 0.0884329, -0.944207});
}

TEST_F(Keras, Convolutions) {
  expect_layer(conv2d(4, 3, {.activation = relu}), {images}, {{2, 5, 4, 4}, 0.289802, 0.249712});
  expect_layer(conv2d(4, {3, 2}, {.strides = {2, 1}, .padding = Padding::same}), {images},
               {{2, 4, 6, 4}, 0.0146806, 0.753289});
  expect_layer(conv2d(6, 2, {.dilation = 2, .groups = 3}), {images}, {{2, 5, 4, 6}, 0.0683754, 1.32988});
  expect_layer(conv1d(3, 2, {.strides = 2}), {sequences}, {{2, 2, 3}, 0.0971625, 0.577042});
  expect_layer(conv1d(3, 3, {.padding = Padding::causal, .dilation = 2}), {sequences},
               {{2, 5, 3}, 0.0451116, 0.851602});
}

TEST_F(Keras, DepthwiseAndSeparableConvolutions) {
  expect_layer(depthwise_conv2d(3, {.strides = 2, .padding = Padding::same, .depth_multiplier = 2}), {images},
               {{2, 4, 3, 6}, 0.0917656, -0.583458});
  expect_layer(depthwise_conv1d(2, {.strides = 2}), {sequences}, {{2, 2, 4}, 0.101894, -0.125196});
  expect_layer(separable_conv2d(4, 3, {.depth_multiplier = 2}), {images}, {{2, 5, 4, 4}, 0.053219, 0.280988});
  expect_layer(separable_conv1d(3, 2, {.padding = Padding::same}), {sequences}, {{2, 5, 3}, -0.0568341, -0.055778});
}

TEST_F(Keras, TransposedConvolutions) {
  expect_layer(conv2d_transpose(2, 3, {.strides = 2}), {images}, {{2, 15, 13, 2}, 0.315984, 0.855641});
  expect_layer(conv2d_transpose(2, 4, {.strides = 2, .padding = Padding::same}), {images},
               {{2, 14, 12, 2}, 0.316876, -93.886});
  expect_layer(conv2d_transpose(2, 2, {.strides = 3}), {images}, {{2, 21, 18, 2}, 0.316274, -3.31757});
  expect_layer(conv1d_transpose(2, 3, {.strides = 2, .padding = Padding::same}), {sequences},
               {{2, 10, 2}, 0.297716, 0.0596884});
}

TEST_F(Keras, PoolingAndResizing) {
  expect_layer(max_pool(), {images}, {{2, 3, 3, 3}, 0.569486, 0.542199});
  expect_layer(average_pool(3, {.strides = 2, .padding = Padding::same}), {images},
               {{2, 4, 3, 3}, -0.00192937, -1.19936});
  expect_layer(max_pool(), {sequences}, {{2, 2, 4}, 0.149856, -0.507452});
  expect_layer(average_pool(2, {.strides = 1}), {sequences}, {{2, 4, 4}, -0.0140607, -0.505879});
  expect_layer(global_average_pool(), {images}, {{2, 3}, -0.000836153, 0.0126592});
  expect_layer(global_max_pool(), {sequences}, {{2, 4}, 0.562721, -1.13118});
  expect_layer(upsampling({2, 3}), {images}, {{2, 14, 18, 3}, -0.000836153, -1.38604});
  expect_layer(upsampling(2, Interpolation::bilinear), {images}, {{2, 14, 12, 3}, -0.000836152, -0.651488});
  expect_layer(upsampling(3), {sequences}, {{2, 15, 4}, -0.0130193, -0.83245});
  expect_layer(zero_padding({1, 2}), {images}, {{2, 9, 10, 3}, -0.000390205, -0.621627});
}

TEST_F(Keras, Normalization) {
  expect_layer(batch_norm(), {images}, {{2, 7, 6, 3}, 0.098389, 0.07372});
  expect_layer(frozen(batch_norm()), {images}, {{2, 7, 6, 3}, 0.098389, 0.07372}, Mode::training);
  expect_layer(batch_norm(), {images}, {{2, 7, 6, 3}, 0.0528748, 0.0241015}, Mode::training);
  expect_layer(batch_norm({.scale = false}), {sequences}, {{2, 5, 4}, -0.0237114, -0.84713}, Mode::training);
  expect_layer(batch_norm({.axis = 1}), {sequences}, {{2, 5, 4}, 0.113363, -0.538472}, Mode::training);
  expect_layer(layer_norm(), {sequences}, {{2, 5, 4}, 0.0862468, 0.855327});
  expect_layer(layer_norm({.epsilon = 0.1, .center = false}), {sequences}, {{2, 5, 4}, 0.0633515, 0.211629});
}

TEST_F(Keras, MovingStatisticsChangeAtOnceOrThroughUpdateOps) {
  const Layer norm = batch_norm({.momentum = 0.9});
  const Print mean{{3}, -0.0590791, 0.341152};
  const Print variance{{3}, 0.838503, 1.0964};
  const Waves now(default_environment());
  norm(constant(images), Mode::evaluation);
  norm(constant(images), Mode::training);
  expect_print(now.store.all()[2].read().tensor(), mean);
  expect_print(now.store.all()[3].read().tensor(), variance);

  Graph graph;
  const Waves later(graph);
  const AnyOperand y = norm(constant(graph, images), Mode::training);
  Session session(graph);
  session.run({}, later.store.initializer());
  session.run({}, y);
  for (const Operation update : later.store.update_ops()) session.run({}, update);
  expect_print(session.run({}, later.store.all()[2].read()), mean);
  expect_print(session.run({}, later.store.all()[3].read()), variance);
}

TEST_F(Keras, MultiHeadAttention) {
  const Tensor memory = wave({2, 3, 6}, 11);
  const Print self{{2, 5, 4}, 0.0165479, 0.649208};
  expect_layer(multi_head_attention(2, 3, {.dropout = 0.5}), {sequences}, self);
  expect_layer(multi_head_attention(2, 3), {sequences, sequences, sequences}, self);
  expect_layer(multi_head_attention(2, 3, {.causal = true}), {sequences}, {{2, 5, 4}, 0.0169635, 0.588483});
  expect_layer(multi_head_attention(2, 3, {.value_size = 2, .output_size = 7}), {sequences, memory},
               {{2, 5, 7}, 0.0108546, 0.669384});
  const Tensor mask = tensor<bool>({{true, true, false}, {true, false, false}});
  const Print masked{{2, 5, 4}, 0.0222211, 0.53356};
  expect_layer(multi_head_attention(2, 3), {sequences, memory, mask}, masked);
  expect_layer(multi_head_attention(2, 3), {sequences, memory, mask.reshaped({2, 1, 3})}, masked);
}

TEST_F(Keras, RecurrentLayers) {
  expect_layer(lstm(3), {sequences}, {{2, 3}, 0.0271029, 0.306443});
  expect_layer(recurrent(rnn::lstm_cell(3)), {sequences}, {{2, 3}, 0.0271029, 0.306443});
  expect_layer(lstm(3, {.return_sequences = true}), {sequences}, {{2, 5, 3}, 0.030179, 0.0800195});
  expect_layer(gru(3, {.dropout = {.input = 0.5}}), {sequences}, {{2, 3}, 0.145302, 0.484865});
  expect_layer(simple_rnn(3), {sequences}, {{2, 3}, 0.0164175, -1.15302});
  expect_layer(bidirectional(rnn::lstm_cell(3), rnn::lstm_cell(3)), {sequences}, {{2, 6}, -0.0159183, 0.640584});
  expect_layer(bidirectional(rnn::gru_cell(3), rnn::gru_cell(3), {.return_sequences = true}), {sequences},
               {{2, 5, 6}, 0.0365766, -0.955435});
}

TEST_F(Keras, Activations) {
  const auto expect = [&](const Layer& layer, double mean, double probe) {
    expect_layer(layer, {sequences}, {sequences.shape(), mean, probe});
  };
  expect(relu6, 0.314358, -0.613862);
  expect(elu, 0.0847295, -0.557422);
  expect(selu, -0.0734136, -0.545758);
  expect(gelu, 0.170992, -0.459969);
  expect(swish, 0.111203, -0.4048);
  expect(sigmoid, 0.496808, -0.368622);
  expect(log_sigmoid, -0.760223, 0.0742204);
  expect(tanh, -0.0120489, -0.437544);
  expect(softplus, 0.747204, -0.674212);
  expect(softsign, -0.00854769, -0.2464);
  expect(softmax, 0.25, -0.254826);
  expect(log_softmax, -1.62221, 0.272981);
  expect(leaky_relu(), 0.216145, -0.609701);
  expect(prelu(), 0.348067, -0.75857);
}

TEST_F(Keras, Losses) {
  const Tensor logits = wave({4, 3}, 10);
  const Tensor soft = wave({4, 3}, 11, 0.5, 0.5);
  const Tensor hot = tensor<float>({{1, 0, 0}, {0, 0, 1}, {0, 1, 0}, {0, 0, 1}});
  const Tensor classes = tensor<int64_t>({0, 2, 1, 2});
  const auto loss = [](double value) { return Print{{}, value, value}; };
  expect_layer(mean_squared_error(), {logits, soft}, loss(0.5735949));
  expect_layer(l2_loss(), {logits, soft}, loss(0.5735949 * 12 / 2));
  expect_layer(mean_absolute_error(), {logits, soft}, loss(0.61576164));
  expect_layer(huber_loss({.delta = 0.5}), {logits, soft}, loss(0.20544241));
  expect_layer(sigmoid_cross_entropy(), {logits, soft}, loss(0.607238));
  expect_layer(softmax_cross_entropy({.label_smoothing = 0.1}), {logits, hot}, loss(1.55419));
  expect_layer(sparse_softmax_cross_entropy(), {logits, classes, tensor<float>({1, 0, 2, 0.5})}, loss(1.3224852));
  expect_layer(sequence_loss(), {logits.reshaped({2, 2, 3}), classes.reshaped({2, 2})}, loss(1.5806754));
  expect_layer(hinge_loss(), {logits, hot}, loss(1.1641525));
  expect_layer(log_poisson_loss(), {tensor<float>({1}), tensor<float>({2})}, loss(std::exp(1) - 2));
}

}  // namespace
}  // namespace runnel::learn
