// Data-parallel training. These two reach the same weights, to rounding:
//
//     mpirun -n 2 distributed_training
//     distributed_training --batch 96

#include "runnel/runnel.h"
#include "support/example.h"

using namespace runnel;
using namespace runnel::learn;

namespace {

struct Options {
  std::string data = "/usr/share/datasets/fashion-mnist";
  int batch = 48;
  int steps = 1000;
  std::string folder;
  std::string weights;
};

void train_and_test(const Options& options) {
  const auto [training, test, classes] = data::load_fashion_mnist(options.data);
  const Layer network = rescaling(1.0 / 255) >> flatten() >> dense(64, {.activation = learn::tanh}) >> dense(10);
  Estimator model({.network = network,
                   .loss = sparse_softmax_cross_entropy(),
                   .optimizer = train::SGD(0.01, {.momentum = 0.9}),
                   .metrics = {metrics::Accuracy()}},
                  {.folder = options.folder,
                   .seed = 1,
                   .checkpoints = {.steps = 200},
                   .distribute = Distribute::batches});  // The one line that differs from training alone.

  model.train(data::from_slices({training.inputs, training.labels}).shuffle(1000).batch(options.batch),
              {.steps = options.steps});
  const Scores scores = model.evaluate(data::from_slices({test.inputs, test.labels}).batch(options.batch));
  if (!distributed::is_chief()) return;
  fmt::print("test: {}\n", scores);
  if (options.weights.empty()) return;
  create_folders(options.weights);
  int number = 0;
  for (const auto& [name, value] : model.weights())
    write_npy(fmt::format("{}/{}.npy", options.weights, number++), value);
}

}  // namespace

int main(int argc, char** argv) {
  Options options;
  return example::run(argc, argv, "Trains a classifier on all the ranks that mpirun or srun launches.",
                      {{"--data", &options.data, "The folder of Fashion-MNIST"},
                       {"--batch", &options.batch, "The examples in each rank's batch"},
                       {"--steps", &options.steps, "How many steps to train for"},
                       {"--folder", &options.folder, "Where to keep checkpoints, and to resume from"},
                       {"--weights", &options.weights, "A folder to write the weights to, as .npy files"}},
                      [&] { train_and_test(options); });
}
