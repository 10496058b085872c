// Runnel's side of distributed.py: distributed_bench alone|together STEPS
//
// Trains the residual CNN of workloads.py on one thread, and prints its mean time for a step. Ranks that train together
// then time sums of one number and of as many as the model has.

#include <chrono>
#include <cstdio>

#include "runnel/base/text.h"
#include "runnel/data/sources.h"
#include "runnel/distributed/collectives.h"
#include "runnel/learn/estimator.h"
#include "runnel/learn/layers.h"
#include "runnel/nn/random_values.h"
#include "runnel/train/optimizers.h"

namespace runnel::learn {
namespace {

constexpr int batch_size = 32;
constexpr int classes = 10;
constexpr int warm_up_steps = 5;

Layer conv_norm(int filters, int strides) {
  return conv2d(filters, 3, {.strides = strides, .padding = Padding::same, .use_bias = false}) >> batch_norm();
}

Layer block(int filters, int strides) {
  const Layer shortcut = strides == 1 ? Layer() : conv2d(filters, 1, {.strides = strides});
  return residual(conv_norm(filters, strides) >> relu >> conv_norm(filters, 1), shortcut) >> relu;
}

Layer residual_cnn() {
  return conv2d(16, 3, {.padding = Padding::same}) >> block(16, 1) >> block(16, 1) >> block(32, 2) >> block(32, 1) >>
         block(64, 2) >> block(64, 1) >> global_average_pool() >> dense(classes);
}

data::AnyDataset random_batches() {
  constexpr int examples = 8 * batch_size;
  const VariableStore seeded(default_environment(), {.seed = 1});  // The ranks take turns at one dataset.
  const AnyOperand pictures = random::normal(default_environment(), {examples, 32, 32, 3});
  const AnyOperand labels = random::uniform<int64_t>(default_environment(), {examples}, 0, classes);
  return data::from_slices({pictures.tensor(), labels.tensor()}).repeat().batch(batch_size, {.drop_remainder = true});
}

double seconds_to_sum(int64_t count) {
  constexpr int repeats = 200;
  const AnyOperand x = constant(zeros<float>({count}));
  distributed::all_reduce(x);
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < repeats; ++i) distributed::all_reduce(x);
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / repeats;
}

void measure(bool is_together, int steps) {
  Estimator model(
      {.network = residual_cnn(),
       .loss = sparse_softmax_cross_entropy(),
       .optimizer = train::SGD(0.01, {.momentum = 0.9})},
      {.quiet = true, .session = {.threads = 1}, .distribute = is_together ? Distribute::batches : Distribute::none});
  const data::AnyDataset batches = random_batches();
  model.train(batches, {.steps = warm_up_steps});
  const double step = model.train(batches, {.steps = steps}).seconds / steps;
  int64_t parameters = 0;
  for (const AnyVariable& variable : model.store().trainable()) parameters += variable.shape().size();
  const double small_sum = is_together ? seconds_to_sum(1) : 0;
  const double large_sum = is_together ? seconds_to_sum(parameters) : 0;
  fmt::print("{{\"parameters\": {}, \"step\": {}, \"small_sum\": {}, \"large_sum\": {}}}\n", parameters, step,
             small_sum, large_sum);
}

}  // namespace
}  // namespace runnel::learn

int main(int argc, char** argv) try {
  const std::string_view mode = argc == 3 ? argv[1] : "";
  const int steps = argc == 3 ? runnel::parse_integer<int>(argv[2]).value_or(0) : 0;
  if ((mode != "alone" && mode != "together") || steps < 1) {
    std::fputs("usage: distributed_bench alone|together STEPS\n", stderr);
    return 2;
  }
  runnel::learn::measure(mode == "together", steps);
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
