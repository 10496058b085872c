// Teaches a SavedModel, such as one from Keras, five new kinds of clothing: it cuts off the model's head, puts on a new
// one, trains that and some of the old layers, and exports the result.

#include "runnel/runnel.h"
#include "support/example.h"

using namespace runnel;
using namespace runnel::learn;

namespace {

constexpr int batch_size = 64;
constexpr int classes = 5;

/// The pictures of five classes from `first` on, labelled from 0.
auto five_classes(const data::Samples& samples, int first) {
  return data::from_slices<uint8_t, int64_t>(samples.inputs, samples.labels)
      .shuffle(samples.size())
      .map([=](auto picture, auto label) { return std::tuple{picture, label - first}; })
      .filter([](auto, auto label) { return label >= 0 && label < classes; })
      .batch(batch_size);
}

Model classifier(const Layer& network) {
  return {.network = network,
          .loss = sparse_softmax_cross_entropy(),
          .optimizer = train::Adam(0.002),
          .metrics = {metrics::Accuracy()},
          .inputs = {{"image"}},
          .outputs = {"logits"}};
}

/// Stands in for a model that someone else has trained. It knows only the first five classes.
void make_base(const data::ImageSet& pictures, int steps, const std::string& folder) {
  const ConvOptions halving{.strides = 2, .activation = relu};
  Estimator model(classifier(rescaling(1.0 / 255) >> conv2d(16, 3, halving) >> conv2d(32, 3, halving) >> flatten() >>
                             dense(64, {.activation = relu, .name = "hidden"}) >> dense(classes)),
                  {.seed = 1, .quiet = true});
  model.train(five_classes(pictures.train, 0), {.steps = steps});
  model.export_saved_model(folder);
}

/// The loaded model as far as one of its tensors. It is given pixels from 0 to 255, in the size and type that it takes.
Layer cut_at(train::Pretrained& base, const std::string& tensor) {
  return named("base", [&base, tensor](AnyOperand x) {
    const ModelTensor& input = base.model().signature("serving_default").inputs.at(0);
    if (input.shape.rank() != 4) throw InvalidArgument("the base must take pictures, not {}", to_string(input));
    if (input.shape[1] > 0) x = image::resize_bilinear(x, {input.shape[1], input.shape[2]});
    x = cast<Any>(tile(x, {1, 1, 1, input.shape[3]}), {.dst_t = input.dtype});
    return base.call_until(tensor, {{input.key, x}});
  });
}

struct Options {
  int steps = 300;
  std::string data = "/usr/share/datasets/fashion-mnist";
  std::string base;
  std::string features = "hidden/Relu";
  std::string tuned = "hidden";
  std::string output = "tuned_model";
  bool list = false;
};

void fine_tune(Options options) {
  const data::ImageSet pictures = data::load_fashion_mnist(options.data);
  if (options.base.empty()) make_base(pictures, options.steps, options.base = "base_model");
  train::Pretrained base(options.base, {}, {.seed = 1});
  if (options.list) {
    for (const std::string& name : base.tensor_names()) fmt::print("tensor {}\n", name);
    for (const AnyVariable& variable : base.trainable()) fmt::print("variable {}\n", variable.name());
    return;
  }

  Model extended = classifier(cut_at(base, options.features) >> flatten() >> dense(classes));
  extended.trains = base.new_variables_and(options.tuned);
  Estimator model(base.store(), base.session(), extended);
  model.train(five_classes(pictures.train, classes), {.steps = options.steps}, {loss_logger({.steps = 50})});
  fmt::print("test: {}\n", model.evaluate(five_classes(pictures.test, classes)));
  model.export_saved_model(options.output);
  fmt::print("wrote {}\n", options.output);
}

}  // namespace

int main(int argc, char** argv) {
  Options options;
  return example::run(argc, argv, "Puts a new head on a SavedModel, trains it and exports it.",
                      {{"--steps", &options.steps, "How many batches to train on"},
                       {"--data", &options.data, "The folder of Fashion-MNIST's or MNIST's files"},
                       {"--base", &options.base, "A SavedModel of pictures. Otherwise it trains one, as base_model"},
                       {"--features", &options.features, "The tensor of the base that the new head takes"},
                       {"--tune", &options.tuned, "The layer of the base to train too"},
                       {"--export", &options.output, "The folder to write the result to"},
                       {"--list", &options.list, "Only print the base's tensors and variables"}},
                      [&] { fine_tune(options); });
}
