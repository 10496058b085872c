// An LSTM learns to predict the next character of a text, and then writes some of its own.

#include "runnel/runnel.h"
#include "support/example.h"
#include "support/text.h"

using namespace runnel;
using namespace runnel::learn;

namespace {

constexpr int batch_size = 32;

void train_and_write(const example::Text& text, const StopCriteria& stop, const std::string& device) {
  const int64_t characters = text.alphabet_size();
  const Layer network = embedding(characters, 64) >> lstm(256, {.return_sequences = true}) >> dense(characters);
  Estimator model({.network = network, .loss = sparse_softmax_cross_entropy(), .optimizer = train::Adam(0.005)},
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
  return example::run(argc, argv, "Trains an LSTM to write text, a character at a time.",
                      {{"--epochs", &epochs, "How many passes to make over the text"},
                       {"--steps", &steps, "The most batches to train on"},
                       {"--text", &path, "A text file, or a folder of them"},
                       example::device_flag(device)},
                      [&] { train_and_write(example::Text(path), {.epochs = epochs, .steps = steps}, device); });
}
