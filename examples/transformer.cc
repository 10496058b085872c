// A small GPT: a causal transformer learns to predict the next character of a text, and then writes some of its own.

#include "runnel/runnel.h"
#include "support/example.h"
#include "support/text.h"

using namespace runnel;
using namespace runnel::learn;

namespace {

constexpr int batch_size = 32;
constexpr int width = 128;
constexpr int heads = 4;
constexpr double dropped = 0.1;

/// Each position gathers from those before it, and then works on what it has.
Layer block() {
  const Layer attend = multi_head_attention(heads, width / heads, {.causal = true});
  const Layer feed_forward = dense(4 * width, {.activation = gelu}) >> dense(width);
  return named("block", residual(layer_norm() >> attend >> dropout(dropped)) >>
                            residual(layer_norm() >> feed_forward >> dropout(dropped)));
}

void train_and_write(const example::Text& text, const StopCriteria& stop, const std::string& device) {
  const int64_t characters = text.alphabet_size();
  const Layer network = embedding(characters, width) >> positional_embedding(example::Text::length) >>
                        dropout(dropped) >> block() >> block() >> layer_norm() >> dense(characters);
  Estimator model({.network = network, .loss = sparse_softmax_cross_entropy(), .optimizer = train::Adam(0.002)},
                  {.seed = 1, .session = {.device = device}});
  model.train(text.batches(batch_size), stop);
  fmt::print("{}\n", text.sample(model));
}

}  // namespace

int main(int argc, char** argv) {
  int epochs = 10;
  int steps = 1'000'000;
  std::string path = example::licences;
  std::string device = "cpu";
  return example::run(argc, argv, "Trains a transformer to write text, a character at a time.",
                      {{"--epochs", &epochs, "How many passes to make over the text"},
                       {"--steps", &steps, "The most batches to train on"},
                       {"--text", &path, "A text file, or a folder of them"},
                       example::device_flag(device)},
                      [&] { train_and_write(example::Text(path), {.epochs = epochs, .steps = steps}, device); });
}
