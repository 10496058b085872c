#include "runnel/learn/layer.h"

#include "runnel/base/text.h"
#include "runnel/graph/operators.h"
#include "runnel/learn/layer_context.h"

namespace runnel {

void detail::check_input_count(const Operands& inputs, size_t least, size_t most) {
  if (inputs.size() >= least && inputs.size() <= most) return;
  throw InvalidArgument("it takes {}{} input{}, but was given {}", least,
                        most == least ? "" : fmt::format(" to {}", most), most == 1 ? "" : "s", inputs.size());
}

namespace learn {
namespace {

constexpr LayerContext outermost_context;
thread_local const LayerContext* innermost_context = &outermost_context;

std::string specs_of(const Operands& operands) {
  return comma_list(operands, [](const AnyOperand& x) { return fmt::format("{}{}", x.dtype(), x.shape()); });
}

Operands run_named(const Weights& weights, const Layer& layer, const Operands& inputs) {
  constexpr std::string_view error_start = "layer '";
  const Scope scope = inputs[0].scope();
  const VariableScope inside(scope, weights);
  InnerContext context;
  context.weights = &weights;
  try {
    const auto run = [&] { return layer.outputs(inputs); };
    return context.observer ? (*context.observer)(weights.full_name(scope), run) : run();
  } catch (const Error& error) {
    // The innermost layer's name has those around it in it already.
    if (error.message().starts_with(error_start)) throw;
    rethrow_with_context(fmt::format("{}{}' on {}", error_start, weights.full_name(scope), specs_of(inputs)));
  }
}

void append(Operands& all, const Operands& more) { all.insert(all.end(), more.begin(), more.end()); }

}  // namespace

const LayerContext& layer_context() { return *innermost_context; }

InnerContext::InnerContext() : LayerContext(layer_context()), outer_(std::exchange(innermost_context, this)) {}

InnerContext::~InnerContext() { innermost_context = outer_; }

Mode current_mode() { return layer_context().mode; }

struct Layer::Body {
  std::function<Operands(const Operands&)> function;
  /// It has no variables itself, but remembers the weights that `function` makes.
  Weights maker;
};

Layer::Layer(const std::type_info& type, std::function<Operands(const Operands&)> function)
    : body_(std::make_shared<Body>(Body{std::move(function), Weights(type.name())})) {}

Layer::Layer(AnyOperand (*function)(const AnyOperand&)) {
  if (function) *this = Layer(std::function(function));
}

Operands Layer::outputs(const Operands& inputs, std::optional<Mode> mode) const {
  if (inputs.empty() || !std::ranges::all_of(inputs, &AnyOperand::valid)) {
    throw InvalidArgument("a layer needs at least one input, and none may be an empty operand");
  }
  if (!body_) return inputs;
  InnerContext context;
  if (mode) context.mode = *mode;
  const RememberWeights remember(body_->maker);
  return body_->function(inputs);
}

AnyOperand Layer::operator()(const Operands& inputs, std::optional<Mode> mode) const {
  Operands results = outputs(inputs, mode);
  if (results.size() != 1) {
    throw InvalidArgument("the layer gives {} outputs ({}), and not one. Get them with its `outputs`.", results.size(),
                          specs_of(results));
  }
  return std::move(results[0]);
}

AnyOperand Layer::operator()(const AnyOperand& x, std::optional<Mode> mode) const { return (*this)(Operands{x}, mode); }

AnyOperand Layer::operator()(const AnyOperand& x, const AnyOperand& y, std::optional<Mode> mode) const {
  return (*this)(Operands{x, y}, mode);
}

AnyOperand Layer::operator()(const AnyOperand& x, const AnyOperand& y, const AnyOperand& z,
                             std::optional<Mode> mode) const {
  return (*this)(Operands{x, y, z}, mode);
}

Layer Layer::chain(const Layer& first, const Layer& second) { return sequential({first, second}); }

Layer named(std::string name, Layer layer) { return named(Weights(std::move(name)), std::move(layer)); }

Layer named(Weights weights, Layer layer) {
  return [=](const Operands& inputs) { return run_named(weights, layer, inputs); };
}

AnyVariable layer_variable(Scope scope, std::string_view name, const Shape& shape, VariableOptions options) {
  const Weights* weights = layer_context().weights;
  if (!weights) throw FailedPrecondition("the parameter '{}' belongs to no layer. Put its function in `named`.", name);
  if (!shape.is_known() && weights->variables().empty()) {
    throw InvalidArgument("at its first use, its input must have the sizes that its '{}' of {} needs", name, shape);
  }
  return weights->get(scope, name, shape, std::move(options));
}

AnyOperand held_if_frozen(const AnyOperand& value) { return layer_context().is_frozen ? stop_gradient(value) : value; }

AnyOperand parameter(const AnyOperand& input, std::string_view name, const Shape& shape, VariableOptions options) {
  if (options.dtype == DType::invalid) options.dtype = input.dtype();
  return held_if_frozen(layer_variable(input.scope(), name, shape, std::move(options)).read());
}

Layer frozen(Layer layer) {
  return [=](const Operands& inputs) {
    const VariableScope fixed(inputs[0].scope(), "", {.trainable = false});
    InnerContext context;
    context.is_frozen = true;
    return layer.outputs(inputs);
  };
}

Layer sequential(std::vector<Layer> layers) {
  return [=](Operands values) {
    for (const Layer& layer : layers) values = layer.outputs(values);
    return values;
  };
}

Layer branches(std::vector<Layer> layers) {
  return [=](const Operands& inputs) {
    Operands results;
    for (const Layer& layer : layers) append(results, layer.outputs(inputs));
    return results;
  };
}

Layer parallel(std::vector<Layer> layers) {
  return [=](const Operands& inputs) {
    if (inputs.size() != layers.size()) {
      throw InvalidArgument("{} parallel layers need an input each, but were given {}", layers.size(),
                            specs_of(inputs));
    }
    Operands results;
    for (size_t i = 0; i < layers.size(); ++i) append(results, layers[i].outputs({inputs[i]}));
    return results;
  };
}

Layer each(Layer layer) {
  return [=](const Operands& inputs) {
    Operands results;
    for (const AnyOperand& input : inputs) append(results, layer.outputs({input}));
    return results;
  };
}

Layer residual(Layer body, Layer shortcut) {
  return [=](const Operands& inputs) {
    const AnyOperand change = body(inputs);
    const AnyOperand kept = shortcut(inputs[0]);
    if (!change.shape().compatible_with(kept.shape())) {
      throw InvalidArgument(
          "a residual's body gives {}, but its shortcut {}. Give it a shortcut that makes that shape.", change.shape(),
          kept.shape());
    }
    return change + kept;
  };
}

}  // namespace learn
}  // namespace runnel
