// killed_training FOLDER
//
// Trains in three calls on two datasets. Before each step it writes a byte and waits to read one, so that a test knows
// how far it has come. At the end it saves the model as FOLDER/result/weights, beside its histories.

#include <unistd.h>

#include "runnel/base/file.h"
#include "runnel/data/sources.h"
#include "runnel/graph/operators.h"
#include "runnel/learn/estimator.h"
#include "runnel/learn/hooks.h"
#include "runnel/learn/layers.h"
#include "runnel/metrics/metrics.h"
#include "runnel/nn/random_values.h"
#include "runnel/train/optimizers.h"
#include "support/tensor_testing.h"

namespace runnel::learn {
namespace {

/// Its last batch is short.
auto noisy_batches(int64_t examples, uint64_t seed) {
  const auto add_noise = [](const Operand<float>& x, const Operand<int64_t>& label) {
    return std::tuple(x + random::normal(x.scope(), {6}, 0, 0.1), label);
  };
  return data::from_slices<float, int64_t>(random_tensor<float>({examples, 6}, seed),
                                           random_tensor<int64_t>({examples}, seed + 1, 0, 3))
      .shuffle(20)
      .map(add_noise, {.parallel = 3})
      .batch(8)
      .prefetch(2);
}

void wait_for_leave(Training& /*training*/) {
  char byte = 0;
  if (write(STDOUT_FILENO, &byte, 1) != 1 || read(STDIN_FILENO, &byte, 1) != 1) throw Aborted("the test has gone");
}

void train_in(const std::string& folder) {
  Estimator model({.network = dense(16) >> batch_norm() >> relu >> dropout(0.3) >> dense(3),
                   .loss = sparse_softmax_cross_entropy(),
                   .optimizer = train::Adam(0.01 * train::cosine_decay(60)),
                   .metrics = {metrics::Accuracy()}},
                  {.folder = folder,
                   .seed = 7,
                   .quiet = true,
                   .checkpoints = {.steps = 3},
                   .checkpoints_to_keep = 1,
                   .summaries = {.steps = 2},
                   .session = {.threads = 2}});
  const auto first = noisy_batches(53, 1);
  // Only a pass shows how long this one is.
  const auto second = noisy_batches(37, 3).take_while([](auto x, auto /*label*/) { return constant(x.scope(), true); });
  const auto held_out = data::from_tensors({random_tensor<float>({8, 6}), zeros<int64_t>({8})});
  const std::vector<Hook> hooks{{.before_step = wait_for_leave}, evaluator(held_out)};
  std::string histories;
  for (const History& history : {model.train(first, {.epochs = 3}, hooks), model.train(second, {.steps = 12}, hooks),
                                 model.train(first, {.epochs = 2}, hooks)}) {
    histories += fmt::format("{} steps\n", history.steps);
    for (const Scores& epoch : history.epochs) {
      histories += fmt::format("{} {} {}\n", epoch["loss"], epoch["accuracy"], epoch["val_loss"]);
    }
  }
  model.save(folder + "/result/weights");
  write_file(folder + "/result/histories", {histories});
}

}  // namespace
}  // namespace runnel::learn

int main(int argc, char** argv) try {
  if (argc != 2) return 2;
  runnel::learn::train_in(argv[1]);
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
