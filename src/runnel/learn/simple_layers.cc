// Activations, losses, and the layers that reshape or merge.

#include <numeric>

#include "runnel/api/nn.h"
#include "runnel/functions/composing.h"
#include "runnel/graph/operators.h"
#include "runnel/learn/activations.h"
#include "runnel/learn/layer_parts.h"
#include "runnel/learn/loss_layers.h"
#include "runnel/learn/shape_layers.h"
#include "runnel/nn/activations.h"

namespace runnel::learn {
namespace {

template <class Options>
Layer loss_layer(const char* name, AnyOperand (*loss)(const AnyOperand&, const Literal&, const Options&),
                 const Options& options) {
  return named(name, [=](const Operands& inputs) {
    detail::check_input_count(inputs, 2, 3);
    Options weighted = options;
    if (inputs.size() == 3) weighted.weights = inputs[2];
    return loss(inputs[0], inputs[1], weighted);
  });
}

/// `shape`, with its -1 worked out if the size of each example of `x` is known.
Shape example_shape(const AnyOperand& x, const Shape& shape) {
  if (x.shape().is_scalar()) throw InvalidArgument("its input needs a batch axis");
  const int64_t size = row_shape(x).size();
  if (size == unknown) return shape;
  Dims dims = shape.dims();
  if (auto* open = std::ranges::find(dims, unknown); open != dims.end()) {
    *open = 1;
    *open = size / std::max<int64_t>(Shape(dims).size(), 1);
  }
  if (Shape(dims).size() != size)
    throw InvalidArgument("an example's {} elements do not make the shape {}", size, shape);
  return dims;
}

Layer reshaping(const char* name, const Shape& shape) {
  return named(name, [=](const AnyOperand& x) { return with_tail(x, 1, example_shape(x, shape)); });
}

Layer merging(const char* name, AnyOperand (*merge)(const AnyOperand&, const AnyOperand&)) {
  return named(name, [=](const Operands& xs) { return std::accumulate(xs.begin() + 1, xs.end(), xs[0], merge); });
}

}  // namespace

AnyOperand relu(const AnyOperand& x) { return nn::relu(x); }
AnyOperand relu6(const AnyOperand& x) { return nn::relu6(x); }
AnyOperand crelu(const AnyOperand& x) { return nn::crelu(x); }
AnyOperand elu(const AnyOperand& x) { return nn::elu(x); }
AnyOperand selu(const AnyOperand& x) { return nn::selu(x); }
AnyOperand gelu(const AnyOperand& x) { return nn::gelu(x); }
AnyOperand swish(const AnyOperand& x) { return nn::swish(x); }
AnyOperand sigmoid(const AnyOperand& x) { return math::sigmoid(x); }
AnyOperand log_sigmoid(const AnyOperand& x) { return nn::log_sigmoid(x); }
AnyOperand tanh(const AnyOperand& x) { return math::tanh(x); }
AnyOperand softplus(const AnyOperand& x) { return math::softplus(x); }
AnyOperand softsign(const AnyOperand& x) { return nn::softsign(x); }
AnyOperand softmax(const AnyOperand& x) { return nn::softmax(x); }
AnyOperand log_softmax(const AnyOperand& x) { return nn::log_softmax(x); }

Layer leaky_relu(double slope) {
  return [=](const AnyOperand& x) { return nn::leaky_relu(x, {.alpha = static_cast<float>(slope)}); };
}

Layer prelu() {
  return named("prelu", [](const AnyOperand& x) {
    return math::select(x > 0, x, x * parameter(x, "alpha", {channels_of(x)}, {.initializer = init::zeros()}));
  });
}

Layer flatten() { return reshaping("flatten", {unknown}); }

Layer reshape(Shape shape) {
  if (!shape.has_rank() || std::ranges::count(shape, unknown) > 1) {
    throw InvalidArgument("reshape can work out only one size, but was given {}", shape);
  }
  return reshaping("reshape", shape);
}

Layer rescaling(double scale, double offset) {
  return named("rescaling", [=](const AnyOperand& x) {
    const AnyOperand scaled = (floats.contains(x.dtype()) ? x : cast_to(x, DType::float32)) * scale;
    return offset == 0 ? scaled : scaled + offset;
  });
}

Layer concatenate(int64_t axis) {
  return named("concatenate", [=](const Operands& xs) { return xs.size() == 1 ? xs[0] : concat(xs, axis); });
}

Layer add() {
  return merging("add", [](const AnyOperand& a, const AnyOperand& b) { return a + b; });
}

Layer multiply() {
  return merging("multiply", [](const AnyOperand& a, const AnyOperand& b) { return a * b; });
}

Layer softmax_cross_entropy(nn::CrossEntropyOptions options) {
  return loss_layer("softmax_cross_entropy", nn::softmax_cross_entropy<Any>, options);
}

Layer sparse_softmax_cross_entropy(nn::LossOptions options) {
  return loss_layer("sparse_softmax_cross_entropy", nn::sparse_softmax_cross_entropy<Any>, options);
}

Layer sigmoid_cross_entropy(nn::CrossEntropyOptions options) {
  return loss_layer("sigmoid_cross_entropy", nn::sigmoid_cross_entropy<Any>, options);
}

Layer log_poisson_loss(nn::LogPoissonOptions options) {
  return loss_layer("log_poisson_loss", nn::log_poisson_loss<Any>, options);
}

Layer sequence_loss(nn::SequenceLossOptions options) {
  return loss_layer("sequence_loss", nn::sequence_loss<Any>, options);
}

Layer mean_squared_error(nn::LossOptions options) {
  return loss_layer("mean_squared_error", nn::mean_squared_error<Any>, options);
}

Layer mean_absolute_error(nn::LossOptions options) {
  return loss_layer("mean_absolute_error", nn::mean_absolute_error<Any>, options);
}

Layer huber_loss(nn::HuberOptions options) { return loss_layer("huber_loss", nn::huber_loss<Any>, options); }

Layer hinge_loss(nn::LossOptions options) { return loss_layer("hinge_loss", nn::hinge_loss<Any>, options); }

Layer l2_loss() {
  const Layer sum = loss_layer("l2_loss", nn::mean_squared_error<Any>, {.reduction = nn::LossReduction::sum});
  return sum >> [](const AnyOperand& squares) { return squares * 0.5; };
}

}  // namespace runnel::learn
