// Trains gradient-boosted trees on a table, and prints their accuracy on rows that they have not seen.
// With no CSV file, the table is made of Fashion-MNIST's pictures: a column for the brightness of each 4 × 4 patch.

#include <chrono>
#include <cmath>

#include "runnel/runnel.h"
#include "support/example.h"

using namespace runnel;

namespace {

using Tables = data::TrainTest<data::Samples>;

data::Samples patch_table(const data::Samples& pictures) {
  const auto patches = reshape(constant(pictures.inputs), {-1, 7, 4, 7, 4});
  return {reshape(math::reduce_mean(cast<float>(patches), {2, 4}), {-1, 7 * 7}).tensor(), pictures.labels};
}

Tables load_tables(const std::string& file, const std::string& test_file, const std::string& label) {
  if (file.empty()) {
    const data::ImageSet pictures = data::load_fashion_mnist();
    return {patch_table(pictures.train), patch_table(pictures.test)};
  }
  const auto [samples, columns] = data::load_csv(file, {.label = label, .missing = NAN});
  if (test_file.empty()) return data::train_test_split(samples);
  return {samples, data::load_csv(test_file, {.label = label, .columns = columns, .missing = NAN}).samples};
}

void train_and_test(const Tables& tables, const learn::BoostingOptions& options) {
  const auto& [train, test] = tables;
  const auto start = std::chrono::steady_clock::now();
  const auto model = learn::BoostedTrees::fit(train.inputs, train.labels, options);
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  fmt::print("trained {} trees on {} rows of {} classes in {:.2f} s\n", options.trees, train.size(), model.classes,
             time.count());

  const auto labels = cast<int64_t>(constant(test.labels));
  const auto accuracy = math::reduce_mean(cast<float>(constant(model.predict(test.inputs)) == labels));
  const auto truth = one_hot(labels, static_cast<int32_t>(model.classes), 1.0F, 0.0F);
  const auto losses = -math::reduce_sum(truth * nn::log_softmax(constant<float>(model.logits(test.inputs))), 1);
  fmt::print("tested on {} rows: accuracy {:.2f}%, loss {:.4f}\n", test.size(), 100 * accuracy.values()[0],
             math::reduce_mean(losses).values()[0]);
}

}  // namespace

int main(int argc, char** argv) {
  std::string file, test_file, label = "label";
  learn::BoostingOptions options;
  double learning_rate = options.learning_rate, l2 = options.l2;
  const std::vector<example::Flag> flags{
      {"table", &file, "A CSV file of numbers whose first line names the columns"},
      {"--label", &label, "The table's column that numbers the classes from 0"},
      {"--test", &test_file, "Another table to test on, in place of a fifth of the rows"},
      {"--trees", &options.trees, "How many trees to grow"},
      {"--depth", &options.depth, "The layers of splits in each"},
      {"--learning-rate", &learning_rate, "The share of a Newton step that a layer takes"},
      {"--l2", &l2, "The penalty on the square of a step"},
      {"--buckets", &options.buckets, "The most ranges into which a column is sorted"},
      {"--threads", &options.threads, "How many to train with, in place of one for each CPU"}};
  return example::run(argc, argv, "Trains gradient-boosted trees on a table.", flags, [&] {
    options.learning_rate = static_cast<float>(learning_rate);
    options.l2 = static_cast<float>(l2);
    train_and_test(load_tables(file, test_file, label), options);
  });
}
