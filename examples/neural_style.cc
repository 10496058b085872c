// Repaints one picture in the style of another, by changing its pixels until a network's features match those of the
// first, and their correlations those of the second. Even a random network knows texture, so none need be trained.

#include "runnel/base/file.h"
#include "runnel/runnel.h"
#include "support/example.h"

using namespace runnel;

namespace {

struct Settings {
  int steps = 200;
  int size = 192;
  double content_weight = 0.05;
  std::string content, style, model, input = "input", output = "neural_style.png";
  std::vector<std::string> features;
};

// Pictures are [1, size, size, 3], from 0 to 255.
Operand<float> load_picture(const std::string& path, int size) {
  const auto pixels = image::decode_image(constant(read_file(path)), {.channels = 3, .expand_animations = false});
  return image::resize_area(pixels[new_axis], {size, size});
}

/// An ankle boot from Fashion-MNIST.
Operand<float> boot(int size) {
  const auto photo = constant<uint8_t>(data::load_fashion_mnist().train.inputs)[0];
  return tile(image::resize_bilinear(photo[new_axis], {size, size}, {.align_corners = true}), {1, 1, 1, 3});
}

/// Wavy stripes of yellow and blue.
Operand<float> waves(int size) {
  const auto x = reshape(cast<float>(range(0, size, 1)), {1, 1, size, 1}), y = transpose(x, {0, 2, 1, 3});
  const auto stripes = math::sin((y + 6 * math::sin(x / 7)) / 2), glow = math::sin((x + y) / 30);
  return stripes * constant<float>({50, 50, 20}) + glow * constant<float>({75, 60, -20}) + 128;
}

std::vector<AnyOperand> random_features(const AnyOperand& picture) {
  std::vector<AnyOperand> features;
  AnyOperand x = picture / 127.5 - 1;
  for (const int filters : {32, 64, 64}) {
    features.push_back(learn::conv2d(filters, 3, {.padding = learn::Padding::same, .activation = learn::relu})(x));
    x = learn::average_pool(2)(features.back());
  }
  return features;
}

/// How much each pair of channels fires together, wherever in the picture that is.
AnyOperand gram_matrix(const AnyOperand& features) {
  const auto rows = reshape(features, concat({constant(features.scope(), {-1}), shape(features)[Slice{-1}]}, 0));
  return matmul(rows, rows, {.transpose_a = true});
}

/// `picture` is what to feed. The last of the `features` stands for the content, and all of them for the style.
void paint(Session& session, const AnyOperand& picture, const std::vector<AnyOperand>& features, const Settings& s) {
  const Tensor content = (s.content.empty() ? boot(s.size) : load_picture(s.content, s.size)).tensor();
  const Tensor style = (s.style.empty() ? waves(s.size) : load_picture(s.style, s.size)).tensor();
  // Each error is relative, so that one weight suits any network.
  const auto error = [&](const AnyOperand& value, const Tensor& model) {
    const auto target = constant(picture.scope(), session.run({{picture, model}}, value));
    return math::reduce_sum(math::square(value - target)) / math::reduce_sum(math::square(target));
  };
  AnyOperand loss = s.content_weight * error(features.back(), content);
  for (const AnyOperand& layer : features) loss += error(gram_matrix(layer), style);
  const auto [slope] = gradients(loss, picture);

  // Without noise, all the pixels of a plain area would change alike, and no pattern could form there.
  const RandomSeed seed(default_environment(), 1);
  const Variable<float> canvas(constant<float>(content) / 2 +
                               random::uniform(default_environment(), content.shape(), 0, 128));
  const train::Adam adam(8, {.epsilon = 1e-12});  // One pixel's share of the loss is tiny.
  for (int step = 1; step <= s.steps; ++step) {
    const auto [value, gradient] = session.run({{picture, canvas.read().tensor()}}, loss, slope);
    adam.apply_gradients(std::vector<AnyOperand>{constant(gradient)}, {canvas});
    canvas.assign(math::clip_by_value(canvas, 0, 255));
    example::print_loss(step, s.steps, value.item<float>());
  }
  write_file(s.output, {image::encode_png(cast<uint8_t>(canvas.read()[0])).item()});
  fmt::print("wrote {}\n", s.output);
}

void paint_by_random_network(const Settings& s) {
  Graph graph;
  const VariableStore store(graph, {.seed = 1});
  const auto picture = placeholder<float>(graph, "picture", {1, s.size, s.size, 3});
  const auto features = random_features(picture);
  Session session(graph);
  session.run({}, initialize_variables(graph));
  paint(session, picture, features, s);
}

void paint_by_model(Settings s) {
  SavedModel model = folder_exists(s.model) ? SavedModel(s.model) : SavedModel::from_graph_def(read_file(s.model));
  if (s.features.empty()) {
    if (model.signatures().empty()) throw InvalidArgument("{} has no signature, so give --features", s.model);
    s.input = model.signature().inputs.at(0).tensor_name;
    for (const ModelTensor& output : model.signature().outputs) s.features.push_back(output.tensor_name);
  }
  std::vector<AnyOperand> features(s.features.size());
  std::ranges::transform(s.features, features.begin(), [&](auto& name) { return model.graph().operand(name); });
  paint(model.session(), model.graph().operand(s.input), features, s);
}

}  // namespace

int main(int argc, char** argv) {
  Settings s;
  return example::run(argc, argv, "Repaints one picture in the style of another.",
                      {{"--steps", &s.steps, "How many steps to take"},
                       {"--size", &s.size, "The result's width and height"},
                       {"--content", &s.content, "The picture to repaint; otherwise a boot"},
                       {"--style", &s.style, "The picture to take the style from; otherwise waves"},
                       {"--content-weight", &s.content_weight, "How much the content counts, beside the style"},
                       {"--model", &s.model, "A SavedModel's folder or a frozen graph; otherwise a random network"},
                       {"--input", &s.input, "The model's tensor for RGB pictures from 0 to 255"},
                       {"--features", &s.features, "Its tensors to match, the deepest last; otherwise its outputs"},
                       {"--output", &s.output, "The PNG file to write"}},
                      [&] { s.model.empty() ? paint_by_random_network(s) : paint_by_model(s); });
}
