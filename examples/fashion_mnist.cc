// Trains a small convolutional network to tell ten kinds of clothing apart.  Usage: fashion_mnist [DATA_FOLDER]

#include <chrono>
#include <numeric>
#include <random>

#include "runnel/runnel.h"

using namespace runnel;

namespace {

constexpr int epochs = 3;
constexpr int batch_size = 128;
constexpr float peak_rate = 0.004F;

struct Examples {
  Operand<uint8_t> images;
  Operand<uint8_t> labels;
};

Examples load(Graph& graph, const std::string& prefix) {
  const auto read = [&](const char* suffix) {
    return constant<uint8_t>(graph, read_idx(prefix + suffix, "Debian's package dataset-fashion-mnist installs it."));
  };
  return {read("-images-idx3-ubyte.gz"), read("-labels-idx1-ubyte.gz")};
}

Operand<float> conv_block(const Operand<float>& x, const Variable<float>& w, const Variable<float>& b) {
  const auto y = nn::relu(nn::bias_add(nn::conv2d(x, w, {.strides = {1, 1, 1, 1}, .padding = "SAME"}), b));
  return nn::max_pool(y, {.ksize = {1, 2, 2, 1}, .strides = {1, 2, 2, 1}, .padding = "VALID"});
}

void train_and_test(const std::string& folder) {
  Graph graph;
  const RandomSeed seed(graph, 1);
  const Examples training = load(graph, folder + "/train"), test = load(graph, folder + "/t10k");

  const Variable<float> w1(graph, {3, 3, 1, 32}, init::he_normal()), b1(graph, {32}, init::zeros());
  const Variable<float> w2(graph, {3, 3, 32, 64}, init::he_normal()), b2(graph, {64}, init::zeros());
  const Variable<float> w3(graph, {7 * 7 * 64, 128}, init::he_normal()), b3(graph, {128}, init::zeros());
  const Variable<float> w4(graph, {128, 10}, init::glorot_uniform()), b4(graph, {10}, init::zeros());
  const auto rows = placeholder<int32_t>(graph, "rows", {-1});  // Which examples make up the batch.
  const auto labels = [&](const Examples& data) { return cast<int64_t>(gather(data.labels, rows, 0)); };
  const auto logits = [&](const Examples& data) {
    const auto x = reshape(cast<float>(gather(data.images, rows, 0)) / 255, {-1, 28, 28, 1});
    const auto features = reshape(conv_block(conv_block(x, w1, b1), w2, b2), {-1, 7 * 7 * 64});
    return matmul(nn::relu(matmul(features, w3) + b3), w4) + b4;
  };

  const auto loss =
      math::reduce_mean(nn::sparse_softmax_cross_entropy_with_logits(logits(training), labels(training)).loss);
  const auto correct = math::reduce_sum(cast<int32_t>(math::arg_max(logits(test), 1) == labels(test)));
  const auto elapsed = placeholder<float>(graph, "elapsed", {});  // From 0 to 1. The rate climbs, and then falls to 0.
  const auto rate = peak_rate * math::minimum(10 * elapsed, 1 - elapsed);
  const Operation step = train::Adam(rate).minimize(loss, {w1, b1, w2, b2, w3, b3, w4, b4});

  Session session(graph);
  session.run({}, initialize_variables(graph));
  const auto start = std::chrono::steady_clock::now();
  std::vector<int32_t> order(training.labels.shape()[0]);
  std::iota(order.begin(), order.end(), 0);
  const int batches = static_cast<int>(order.size()) / batch_size;
  for (int epoch = 0; epoch < epochs; ++epoch) {
    std::ranges::shuffle(order, std::mt19937(epoch));
    ProgressBar progress(fmt::format("epoch {}/{}", epoch + 1, epochs), batches);
    float total = 0;
    for (int done = 1; done <= batches; ++done) {
      const Tensor batch = tensor<int32_t>(std::span(order).subspan((done - 1) * batch_size, batch_size));
      const Tensor fraction = tensor<float>((epoch + 1.0 * done / batches) / epochs);
      total += session.run({{rows, batch}, {elapsed, fraction}}, loss, step).item<float>();
      progress.update(done, fmt::format("loss {:.3f}", total / static_cast<float>(done)));
    }
  }
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;

  const auto count = static_cast<int32_t>(test.labels.shape()[0]);
  int right = 0;
  for (int32_t first = 0; first < count; first += batch_size) {
    right += session.run({{rows, range(first, std::min(first + batch_size, count), 1).tensor()}}, correct).item<int>();
  }
  fmt::print("test accuracy {:.2f}% after {:.1f} s of training\n", 100.0 * right / count, seconds.count());
}

}  // namespace

int main(int argc, char** argv) try {
  train_and_test(argc > 1 ? argv[1] : "/usr/share/datasets/fashion-mnist");
} catch (const std::exception& error) {
  fmt::print(stderr, "fashion_mnist: {}\n", error.what());
  return 1;
}
