// Trains a small convolutional network to tell ten kinds of clothing apart.

#include "runnel/runnel.h"
#include "support/example.h"

using namespace runnel;
using namespace runnel::learn;

namespace {

constexpr int64_t batch_size = 128;

struct Options {
  std::string data = "/usr/share/datasets/fashion-mnist";
  int epochs = 3;
  int steps = 0;
  std::string folder;
  std::string export_folder;
  std::string device = "cpu";
};

void train_and_test(const Options& options) {
  const auto [training, test, classes] = data::load_fashion_mnist(options.data);
  const auto batches = data::from_slices({training.inputs, training.labels})
                           .shuffle(training.size())
                           .batch(batch_size, {.drop_remainder = true});
  const int64_t steps = options.steps > 0 ? options.steps : options.epochs * batches.cardinality().item();

  const ConvOptions conv{.padding = Padding::same, .activation = relu, .kernel_initializer = init::he_normal()};
  const Layer network = rescaling(1.0 / 255) >> conv2d(32, 3, conv) >> max_pool() >> conv2d(64, 3, conv) >>
                        max_pool() >> flatten() >>
                        dense(128, {.activation = relu, .kernel_initializer = init::he_normal()}) >> dense(10);
  const auto rate = 0.004 * train::linear_warm_up(steps / 10 + 1) * train::polynomial_decay(steps);
  Estimator model(
      {.network = network,
       .loss = sparse_softmax_cross_entropy(),
       .optimizer = train::Adam(rate),
       .metrics = {metrics::Accuracy()},
       .inputs = {{"image"}},
       .outputs = {"logits"}},
      {.folder = options.folder, .seed = 1, .checkpoints = {.epochs = 1}, .session = {.device = options.device}});

  const History history = model.train(batches, {.steps = steps});
  const Scores scores = model.evaluate(data::from_slices({test.inputs, test.labels}).batch(batch_size));
  fmt::print("test accuracy {:.2f}% after {:.1f} s of training\n", 100 * scores["accuracy"], history.seconds);
  if (!options.export_folder.empty()) model.export_saved_model(options.export_folder);
}

}  // namespace

int main(int argc, char** argv) {
  Options options;
  return example::run(argc, argv, "Trains a convolutional network on Fashion-MNIST.",
                      {{"--data", &options.data, "The folder of the data set's four files"},
                       {"--epochs", &options.epochs, "How many passes to make over the data"},
                       {"--steps", &options.steps, "How many batches to train on, in place of epochs"},
                       {"--folder", &options.folder, "Keep checkpoints and curves here, and resume from them"},
                       {"--export", &options.export_folder, "Write the trained network here as a SavedModel"},
                       example::device_flag(options.device)},
                      [&] { train_and_test(options); });
}
