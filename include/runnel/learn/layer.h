#pragma once

// What a layer is, and how layers combine. See docs/layers.md.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <typeinfo>
#include <utility>
#include <vector>

#include "runnel/graph/structured.h"
#include "runnel/variables/store.h"

namespace runnel::detail {

/// Throws `InvalidArgument` unless a layer was given from `least` to `most` inputs.
void check_input_count(const Operands& inputs, size_t least, size_t most);

template <class Result, class... Parameter>
  requires(sizeof...(Parameter) > 0 && (OperandType<std::remove_cvref_t<Parameter>> && ...))
auto over_list(std::function<Result(Parameter...)> f) {
  return [f = std::move(f)](const Operands& inputs) {
    check_input_count(inputs, sizeof...(Parameter), sizeof...(Parameter));
    using Typed = std::tuple<std::remove_cvref_t<Parameter>...>;
    return PartsOf<Result>::flatten(std::apply(f, Parts<Typed>::rebuild({.outputs = inputs})));
  };
}

template <class Result, class List>
  requires OperandType<typename std::remove_cvref_t<List>::value_type>
auto over_list(std::function<Result(List)> f) {
  return [f = std::move(f)](const Operands& inputs) {
    return PartsOf<Result>::flatten(f(PartsOf<List>::rebuild({.outputs = inputs})));
  };
}

/// `f` as a `std::function`. One whose parameters are `auto` is tried with more and more operands.
template <class F, class... Tried>
auto with_signature(const F& f) {
  constexpr size_t most_inputs = 6;
  if constexpr (requires { std::function(f); }) {
    return std::function(f);
  } else if constexpr (std::is_invocable_v<F, Tried..., const AnyOperand&>) {
    return std::function<std::invoke_result_t<F, Tried..., const AnyOperand&>(Tried..., const AnyOperand&)>(f);
  } else if constexpr (sizeof...(Tried) + 1 < most_inputs) {
    return with_signature<F, Tried..., const AnyOperand&>(f);
  }
}

template <class F>
concept FunctionOfOperands = requires(const F& f) { over_list(with_signature(f)); };

}  // namespace runnel::detail

namespace runnel::learn {

/// What a model is being run for. Dropout and batch normalization act otherwise in training.
enum class Mode : uint8_t { training, evaluation, inference };

/// That of the innermost call of a layer on this thread that was given one, or else `Mode::inference`.
Mode current_mode();

/// A function from operands to operands that may have variables. It makes them at first use, from its inputs' shapes,
/// and has its own in each `VariableStore`. Copies are cheap, and share the variables.
///
///     Layer net = conv2d(32, 3, {.activation = relu}) >> max_pool(2) >> flatten() >> dropout(0.3) >> dense(10);
///     auto logits = net(images, Mode::training);
class Layer {
 public:
  using Operands = std::vector<AnyOperand>;

  /// Gives its inputs as they are.
  Layer() = default;
  /// Any function of operands, or of one vector of them, that gives an operand, a tuple or a vector.
  ///
  /// It may make layers as it runs. The nth of each kind has the same variables at every call:
  ///
  ///     Layer block = [](auto x) { return x + dense(x.shape()[-1])(x); };
  template <class F>
    requires(!std::is_same_v<F, Layer> && detail::FunctionOfOperands<F>)
  Layer(F function) : Layer(typeid(F), detail::over_list(detail::with_signature(function))) {}
  /// This picks among overloads, such as those of `tanh`.
  Layer(AnyOperand (*function)(const AnyOperand&));

  /// The only output. With no `mode`, it is that of the layer within which it is called.
  AnyOperand operator()(const AnyOperand& x, std::optional<Mode> mode = {}) const;
  AnyOperand operator()(const AnyOperand& x, const AnyOperand& y, std::optional<Mode> mode = {}) const;
  AnyOperand operator()(const AnyOperand& x, const AnyOperand& y, const AnyOperand& z,
                        std::optional<Mode> mode = {}) const;
  AnyOperand operator()(const Operands& inputs, std::optional<Mode> mode = {}) const;
  /// All of the outputs.
  Operands outputs(const Operands& inputs, std::optional<Mode> mode = {}) const;

  /// Gives all the outputs of `first` to `second`.
  friend Layer operator>>(const Layer& first, const Layer& second) { return chain(first, second); }

 private:
  struct Body;

  Layer(const std::type_info& type, std::function<Operands(const Operands&)> function);
  static Layer chain(const Layer& first, const Layer& second);

  std::shared_ptr<const Body> body_;
};

/// Puts the variables and ops of `layer` under `name`, which errors and `describe` show too. Of two layers with one
/// name, the one that is used later gets "_1" after it.
Layer named(std::string name, Layer layer);
/// The same for layers that are to have one name and one set of `parameter`s between them.
Layer named(Weights weights, Layer layer);

/// The value of a variable of the innermost `named` layer. Unless `options` say otherwise it has the type of `input`.
///
///     Layer gain = named("gain", [](auto x) { return x * parameter(x, "gain", {}, {.initializer = init::ones()}); });
AnyOperand parameter(const AnyOperand& input, std::string_view name, const Shape& shape, VariableOptions options = {});

/// Shares the variables of `layer`, but does not train them, and its batch normalization uses the moving statistics.
/// Those that it makes stay out of the store's `trainable()`. Gradients still pass through it.
Layer frozen(Layer layer);

/// Each layer after the one before, as with `>>`.
Layer sequential(std::vector<Layer> layers);
/// Gives the same inputs to each layer, and all their outputs in order: `branches({a, b}) >> concatenate()`.
Layer branches(std::vector<Layer> layers);
/// Gives each input to its own layer.
Layer parallel(std::vector<Layer> layers);
/// Gives each input in turn to one layer.
Layer each(Layer layer);
/// `body(inputs...) + shortcut(first input)`.
Layer residual(Layer body, Layer shortcut = {});

}  // namespace runnel::learn
