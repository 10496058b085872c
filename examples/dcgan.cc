// A deep convolutional GAN: a generator learns to draw clothes that a discriminator cannot tell from Fashion-MNIST's.

#include "runnel/base/file.h"
#include "runnel/runnel.h"
#include "support/example.h"

using namespace runnel;
using namespace runnel::learn;

namespace {

constexpr int batch_size = 64;
constexpr int noise_size = 64;
constexpr int side = 28;
constexpr int grid = 10;  // The picture has this many samples each way.

/// From noise to images whose pixels are between -1 and 1.
Layer make_generator() {
  const auto normalize = [] { return batch_norm({.momentum = 0.9}) >> relu; };
  return dense(7 * 7 * 64, {.use_bias = false}) >> learn::reshape({7, 7, 64}) >> normalize() >>
         conv2d_transpose(32, 4, {.strides = 2, .padding = Padding::same, .use_bias = false}) >> normalize() >>
         conv2d_transpose(1, 4, {.strides = 2, .padding = Padding::same, .activation = learn::tanh});
}

/// From images to the log odds that they are real.
Layer make_discriminator() {
  const ConvOptions halving{.strides = 2, .padding = Padding::same, .activation = leaky_relu(0.2)};
  return conv2d(32, 4, halving) >> conv2d(64, 4, halving) >> flatten() >> dense(1);
}

/// The cross entropy of log odds against the answer "yes".
AnyOperand surprise(const AnyOperand& log_odds) { return math::reduce_mean(softplus(-log_odds)); }

/// The images side by side, as a PNG file's bytes.
Operand<std::string> contact_sheet(const AnyOperand& images) {
  const auto rows = transpose(runnel::reshape(images, {grid, grid, side, side}), {0, 2, 1, 3});
  return image::encode_png(cast<uint8_t>(runnel::reshape(rows, {grid * side, grid * side, 1}) * 127.5 + 127.5));
}

void train_and_draw(int steps, const std::string& folder, const std::string& output, const std::string& device) {
  Graph graph;
  const VariableStore store(graph, {.seed = 1});
  const Tensor photos = data::load_fashion_mnist(folder).train.inputs;
  const auto batches = data::from_slices<uint8_t>(photos)
                           .shuffle(photos.shape()[0])
                           .repeat()
                           .batch(batch_size, {.drop_remainder = true})
                           .iterator(graph);

  const Layer generator = named("generator", make_generator());
  const Layer discriminator = named("discriminator", make_discriminator());
  const auto real = rescaling(1 / 127.5, -1)(batches.next());
  const auto fake = generator(random::normal(graph, {batch_size, noise_size}), Mode::training);
  const auto odds_of_fake = discriminator(fake);
  const auto discriminator_loss = surprise(discriminator(real)) + surprise(-odds_of_fake);
  const auto generator_loss = surprise(odds_of_fake);

  // Each player moves only its own variables. With Adam's usual momentum they would chase each other in circles.
  const train::Adam adam(0.001, {.beta1 = 0.5});
  const Operation discriminator_step = adam.named("discriminator_adam")
                                           .minimize(discriminator_loss, store.trainable("discriminator"),
                                                     {.run_update_ops = false, .advance_global_step = false});
  const Operation generator_step = adam.named("generator_adam").minimize(generator_loss, store.trainable("generator"));
  const auto picture = contact_sheet(generator(random::normal(graph, {grid * grid, noise_size}), Mode::inference));

  Session session(graph, {.device = device});
  session.run({}, initialize_variables(graph), batches.initializer());
  for (int step = 1; step <= steps; ++step) {
    const auto [loss, rival] = session.run({}, discriminator_loss, generator_loss, discriminator_step, generator_step);
    example::print_loss(step, steps, loss.item<float>(), fmt::format(", the generator's {:.4f}", rival.item<float>()));
  }
  write_file(output, {session.run({}, picture).item<std::string>()});
  fmt::print("wrote {}\n", output);
}

}  // namespace

int main(int argc, char** argv) {
  int steps = 1500;
  std::string folder = "/usr/share/datasets/fashion-mnist";
  std::string output = "dcgan.png";
  std::string device = "cpu";
  return example::run(argc, argv, "Trains a GAN to draw clothes.",
                      {{"--steps", &steps, "How many batches to train on"},
                       {"--data", &folder, "The folder of Fashion-MNIST's or MNIST's files"},
                       {"--output", &output, "The PNG file to write the samples to"},
                       example::device_flag(device)},
                      [&] { train_and_draw(steps, folder, output, device); });
}
