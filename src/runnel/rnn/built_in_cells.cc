// The basic cell, the GRU and the LSTM, with Keras's layout of weights.

#include "runnel/api/nn.h"
#include "runnel/graph/operators.h"
#include "runnel/rnn/axes.h"
#include "runnel/rnn/cell.h"
#include "runnel/variables/initializers.h"

namespace runnel::rnn {
namespace {

Transform or_tanh(const Transform& activation) {
  return activation ? activation : Transform([](const AnyOperand& x) { return math::tanh(x); });
}

Transform or_sigmoid(const Transform& activation) {
  return activation ? activation : Transform([](const AnyOperand& x) { return math::sigmoid(x); });
}

AnyOperand clipped(const AnyOperand& x, std::optional<double> limit) {
  return limit ? math::maximum(math::minimum(x, *limit), -*limit) : x;
}

/// The kernel, recurrent kernel and bias that all three cells have. Their columns are those of all gates, side by side.
struct Gates {
  Weights weights;
  CellWeights options;
  int64_t state_size;
  int64_t columns;
  /// Whether the bias has a second row, for the recurrent product.
  bool has_two_biases = false;

  /// The input's share of every gate. It makes all three variables, so that they are in Keras's order.
  AnyOperand project(const AnyOperand& input) const {
    if (input.shape().rank() != 2) {
      throw InvalidArgument("the cell's input at each step must be [batch, features], not {}", input.shape());
    }
    const AnyVariable input_kernel = kernel(input, "kernel", {depth_for(weights, input, "a cell's input"), columns});
    recurrent_kernel(input);
    return add_bias(matmul(input, input_kernel), 0);
  }

  AnyVariable kernel(const AnyOperand& like, std::string_view name, const Shape& shape) const {
    return get(like, name, shape, options.kernel_initializer, options.kernel_regularizer);
  }

  AnyVariable recurrent_kernel(const AnyOperand& like) const {
    return get(like, "recurrent_kernel", {state_size, columns},
               options.recurrent_initializer ? options.recurrent_initializer : init::orthogonal(),
               options.recurrent_regularizer);
  }

  AnyOperand add_bias(const AnyOperand& x, int row) const {
    if (!options.use_bias) return x;
    const AnyOperand bias =
        get(x, "bias", has_two_biases ? Shape{2, columns} : Shape{columns},
            options.bias_initializer ? options.bias_initializer : init::zeros(), options.bias_regularizer)
            .read();
    return nn::bias_add(x, has_two_biases ? bias[row] : bias);
  }

  AnyVariable get(const AnyOperand& like, std::string_view name, const Shape& shape, const Initializer& initializer,
                  const Regularizer& regularizer) const {
    return weights.get(like.scope(), name, shape,
                       {.dtype = like.dtype(), .initializer = initializer, .regularizer = regularizer});
  }

  Cell cell(std::vector<StatePart> state, StepFunction step) const {
    return Cell(CellDefinition{
        std::move(state), [*this](const AnyOperand& input) { return project(input); }, std::move(step), {weights}});
  }
};

/// The number of columns for `count` gates.
int64_t gate_columns(int64_t units, int64_t count) {
  check_at_least(units, 1, "a cell's number of units");
  return Shape{count, units}.size();
}

std::vector<AnyOperand> split_gates(const AnyOperand& x, int64_t count) { return split(1, x, {.num_split = count}); }

constexpr int64_t gru_gates = 3;
constexpr int64_t lstm_gates = 4;

struct GRUStep {
  Gates gates;
  Transform activation;
  Transform gate;

  Step<> operator()(const AnyOperand& projected, const State& state) const {
    const AnyOperand& h = state[0];
    const AnyOperand recurrent = gates.recurrent_kernel(h).read();
    const std::vector<AnyOperand> x = split_gates(projected, gru_gates);
    const int64_t candidate_column = 2 * gates.state_size;
    const bool resets_after = gates.has_two_biases;
    const std::vector<AnyOperand> y = resets_after
                                          ? split_gates(gates.add_bias(matmul(h, recurrent), 1), gru_gates)
                                          : split_gates(matmul(h, recurrent[{Slice{}, Slice{0, candidate_column}}]), 2);
    const AnyOperand update = gate(x[0] + y[0]);
    const AnyOperand reset = gate(x[1] + y[1]);
    const AnyOperand recalled =
        resets_after ? reset * y[2] : matmul(reset * h, recurrent[{Slice{}, Slice{candidate_column}}]);
    const AnyOperand next = update * h + (1 - update) * activation(x[2] + recalled);
    return {next, {next}};
  }
};

struct LSTMStep {
  Gates gates;
  LSTMOptions options;
  int64_t units;

  Step<> operator()(const AnyOperand& projected, const State& state) const {
    const AnyOperand& memory = state[1];
    const std::vector<AnyOperand> z =
        split_gates(matmul(state[0], gates.recurrent_kernel(memory)) + projected, lstm_gates);
    const AnyOperand peepholes =
        options.peepholes ? gates.kernel(memory, "peepholes", {3, units}).read() : AnyOperand();
    const auto gate = [&](const AnyOperand& sum, int peephole, const AnyOperand& seen) {
      return options.gate_activation(options.peepholes ? sum + peepholes[peephole] * seen : sum);
    };
    const AnyOperand kept = gate(z[1], 1, memory) * memory;
    const AnyOperand next = clipped(kept + gate(z[0], 0, memory) * options.activation(z[2]), options.cell_clip);
    AnyOperand output = gate(z[3], 2, next) * options.activation(next);
    if (options.projection) {
      const AnyVariable projection = gates.kernel(output, "projection", {units, *options.projection});
      output = clipped(matmul(output, projection), options.projection_clip);
    }
    return {output, {output, next}};
  }
};

Initializer with_forget_bias(Initializer bias, double forget_bias) {
  return [bias = bias ? std::move(bias) : init::zeros(), forget_bias](Scope scope, const Shape& shape, DType dtype) {
    const AnyOperand by_gate = reshape(bias(scope, shape, dtype), {lstm_gates, -1});
    return reshape(by_gate + to_tensor({{0.0}, {forget_bias}, {0.0}, {0.0}}, dtype), shape);
  };
}

void check_lstm_options(const LSTMOptions& options) {
  if (options.projection) check_at_least(*options.projection, 1, "an LSTM's projection");
  if (options.projection_clip && !options.projection) throw InvalidArgument("projection_clip needs a projection");
  for (const std::optional<double>& limit : {options.cell_clip, options.projection_clip}) {
    if (limit && !(*limit > 0)) throw InvalidArgument("an LSTM can clip only to a positive limit, not {}", *limit);
  }
}

}  // namespace

Cell basic_cell(int64_t units, BasicOptions options) {
  const Gates gates{Weights(options.name), std::move(options.weights), units, gate_columns(units, 1)};
  return gates.cell({{.shape = {units}}},
                    [gates, activation = or_tanh(options.activation)](const AnyOperand& projected, const State& state) {
                      const AnyOperand h = activation(matmul(state[0], gates.recurrent_kernel(projected)) + projected);
                      return Step<>{h, {h}};
                    });
}

Cell gru_cell(int64_t units, GRUOptions options) {
  const Gates gates{Weights(options.name), std::move(options.weights), units, gate_columns(units, gru_gates),
                    options.reset_after};
  return gates.cell({{.shape = {units}}},
                    GRUStep{gates, or_tanh(options.activation), or_sigmoid(options.gate_activation)});
}

Cell lstm_cell(int64_t units, LSTMOptions options) {
  check_lstm_options(options);
  options.activation = or_tanh(options.activation);
  options.gate_activation = or_sigmoid(options.gate_activation);
  options.weights.bias_initializer = with_forget_bias(options.weights.bias_initializer, options.forget_bias);
  const int64_t output_size = options.projection.value_or(units);
  const Gates gates{Weights(options.name), options.weights, output_size, gate_columns(units, lstm_gates)};
  return gates.cell({{.shape = {output_size}}, {.shape = {units}, .takes_dropout = false}},
                    LSTMStep{gates, std::move(options), units});
}

}  // namespace runnel::rnn
