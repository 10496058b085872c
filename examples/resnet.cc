// A small residual network (He et al., 2015), trained on pictures that its input pipeline shifts and mirrors at random.

#include "runnel/runnel.h"
#include "support/example.h"

using namespace runnel;
using namespace runnel::learn;

namespace {

constexpr int batch_size = 64;

Layer conv_norm(int filters, int window, int strides = 1) {
  return conv2d(filters, window, {.strides = strides, .padding = Padding::same, .use_bias = false}) >>
         batch_norm({.momentum = 0.9});
}

/// A block that halves its picture needs a convolution on its shortcut too.
Layer block(int filters, int strides = 1) {
  const Layer body = conv_norm(filters, 3, strides) >> relu >> conv_norm(filters, 3);
  return named("block", residual(body, strides == 1 ? Layer() : conv_norm(filters, 1, strides)) >> relu);
}

/// Moves a picture by up to a twelfth of its side each way, and mirrors it half of the time.
auto augment(const Operand<uint8_t>& picture, const Operand<int64_t>& label) {
  const int64_t side = picture.shape()[0], margin = side / 12;
  const auto corner = random::uniform<int64_t>(picture.scope(), {2}, 0, 2 * margin + 1);
  const auto padded = pad(picture, {{margin, margin}, {margin, margin}, {0, 0}});
  const auto moved = slice(padded, pad(corner, {{0, 1}}), picture.shape());
  return std::tuple{math::select(random::uniform(picture.scope(), Shape{}) < 0.5, reverse(moved, {1}), moved), label};
}

data::ImageSet load(const std::string& set, const std::string& folder) {
  if (set == "fashion-mnist") return data::load_fashion_mnist(folder);
  if (set == "cifar10") return data::load_cifar10(folder);
  if (set == "stl10") return data::load_stl10(folder);
  throw InvalidArgument("--set must be fashion-mnist, cifar10 or stl10, not '{}'", set);
}

void train_and_test(const data::ImageSet& pictures, int steps, const std::string& device) {
  const auto& [training, test, classes] = pictures;
  const auto batches = data::from_slices<uint8_t, int64_t>(training.inputs, training.labels)
                           .shuffle(training.size())
                           .map(augment)
                           .batch(batch_size, {.drop_remainder = true})
                           .prefetch();

  const Layer network = rescaling(1.0 / 255) >> conv_norm(16, 3) >> relu >> block(16) >> block(32, 2) >> block(64, 2) >>
                        global_average_pool() >> dense(std::ssize(classes));
  const auto rate = 0.01 * train::linear_warm_up(steps / 10 + 1) * train::cosine_decay(steps);
  Estimator model({.network = network,
                   .loss = sparse_softmax_cross_entropy(),
                   .optimizer = train::AdamW(rate),
                   .metrics = {metrics::Accuracy()}},
                  {.seed = 1, .session = {.device = device}});
  model.train(batches, {.steps = steps}, {loss_logger({.steps = 50})});
  fmt::print("test: {}\n", model.evaluate(data::from_slices({test.inputs, test.labels}).batch(batch_size)));
}

}  // namespace

int main(int argc, char** argv) {
  int steps = 3000;
  std::string set = "fashion-mnist";
  std::string folder = "/usr/share/datasets/fashion-mnist";
  std::string device = "cpu";
  return example::run(argc, argv, "Trains a residual network to classify pictures.",
                      {{"--steps", &steps, "How many batches to train on"},
                       {"--set", &set, "Which data set: fashion-mnist, cifar10 or stl10"},
                       {"--data", &folder, "The folder of its files"},
                       example::device_flag(device)},
                      [&] { train_and_test(load(set, folder), steps, device); });
}
