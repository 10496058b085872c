#pragma once

// Recurrent cells, and the wrappers that make cells of cells. See docs/sequences.md.

#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runnel/variables/store.h"

namespace runnel::rnn {

/// What a cell carries from one step to the next. The first axis of each operand is the batch.
using State = std::vector<AnyOperand>;

/// A function of one operand, such as an activation, an embedding or a layer.
using Transform = std::function<AnyOperand(const AnyOperand&)>;

/// What one step of a cell gives.
template <class T = Any>
struct Step {
  Operand<T> output;
  State state;
  /// Further values, batch first, that a driver stacks over time as it does the output. Attention weights are such.
  std::vector<AnyOperand> records;
};

/// From an input, whose first axis is the batch, and a state to the next step.
using StepFunction = std::function<Step<>(const AnyOperand& input, const State& state)>;

/// One operand of a cell's state.
struct StatePart {
  /// Without the batch. Every size must be known.
  Shape shape;
  /// If it is left out, that of the input.
  DType dtype = DType::invalid;
  /// Whether dropout of the state reaches it. It spares an LSTM's memory, which would not last otherwise.
  bool takes_dropout = true;
};

/// All that a cell consists of.
struct CellDefinition {
  std::vector<StatePart> state;
  /// Optional: the part of a step that needs no state and treats each row of the batch alone. A driver that has the
  /// whole sequence applies it once, to all steps together.
  Transform prepare;
  /// Its input is what `prepare` gave.
  StepFunction step;
  /// What `Cell::variables` lists.
  std::vector<Weights> weights;
};

/// One step of a recurrent network. It makes its variables when it is first used, and copies share them.
class Cell {
 public:
  /// A cell whose state is a matrix for each of `state_sizes`:
  ///
  ///     rnn::Cell sum({3}, [](auto x, auto state) { return rnn::Step<>{x + state[0], {x + state[0]}}; });
  Cell(std::initializer_list<int64_t> state_sizes, StepFunction step, std::vector<Weights> weights = {});
  explicit Cell(CellDefinition definition);

  /// Zeros for the batch and the element type of `input`. Any operands in `start` take the place of the first ones.
  State zero_state(const AnyOperand& input, State start = {}) const;

  /// Takes one step. Pass an `AnyOperand` if the output has another element type than the input.
  template <class T>
  Step<T> operator()(const Operand<T>& input, const State& state) const {
    Step<> next = step_prepared(prepare(input), state);
    return {Operand<T>(next.output), std::move(next.state), std::move(next.records)};
  }

  /// The two halves of a step, for drivers and wrappers. See `CellDefinition`.
  AnyOperand prepare(const AnyOperand& input) const;
  Step<> step_prepared(const AnyOperand& prepared, const State& state) const;

  const CellDefinition& definition() const { return *definition_; }
  /// Those that it has made so far. A built-in cell's are in the order of Keras's `get_weights`.
  std::vector<AnyVariable> variables() const;

 private:
  std::shared_ptr<const CellDefinition> definition_;
};

/// How a built-in cell's variables start, and what they add to the loss.
struct CellWeights {
  /// The variable scope's, or else Glorot uniform.
  Initializer kernel_initializer;
  /// Orthogonal.
  Initializer recurrent_initializer;
  /// Zeros.
  Initializer bias_initializer;
  Regularizer kernel_regularizer;
  Regularizer recurrent_regularizer;
  Regularizer bias_regularizer;
  bool use_bias = true;
};

/// Options of `basic_cell`.
struct BasicOptions {
  /// Tanh.
  Transform activation;
  CellWeights weights;
  std::string name = "basic_cell";
};

/// h = activation(x kernel + h recurrent_kernel + bias), which is both the output and the state.
Cell basic_cell(int64_t units, BasicOptions options = {});

/// Options of `gru_cell`.
struct GRUOptions {
  /// Whether the reset gate scales the product with the recurrent kernel, which then has a bias of its own, as in Keras
  /// and cuDNN. Otherwise it scales the state before that product, as in TensorFlow 1.
  bool reset_after = true;
  /// Tanh.
  Transform activation;
  /// Sigmoid.
  Transform gate_activation;
  CellWeights weights;
  std::string name = "gru_cell";
};

/// A gated recurrent unit, whose state is its output. The columns of its weights are for update, reset and candidate.
Cell gru_cell(int64_t units, GRUOptions options = {});

/// Options of `lstm_cell`.
struct LSTMOptions {
  /// Added to the initial value of the forget gate's bias, so that a new cell remembers.
  double forget_bias = 1;
  /// Lets the gates see the memory, through the variable "peepholes": a row each for input, forget and output.
  bool peepholes = false;
  /// The largest magnitude of the memory.
  std::optional<double> cell_clip;
  /// The size that the variable "projection" brings the output to.
  std::optional<int64_t> projection;
  /// The largest magnitude of the projected output.
  std::optional<double> projection_clip;
  /// Tanh.
  Transform activation;
  /// Sigmoid.
  Transform gate_activation;
  CellWeights weights;
  std::string name = "lstm_cell";
};

/// A long short-term memory, whose state is its output and then its memory. The columns of its weights are for input,
/// forget, candidate and output.
Cell lstm_cell(int64_t units, LSTMOptions options = {});

/// Feeds each cell's output to the next. The state, and the records, are those of each in turn.
Cell stacked(std::vector<Cell> cells);

/// The shares of elements that are dropped.
struct DropoutRates {
  double input = 0;
  double output = 0;
  double state = 0;
  /// Joins the variable store's seed.
  int64_t seed = 0;
};

/// Drops other elements at each step. It shares the variables of `cell`, so use that itself when not training.
Cell with_dropout(Cell cell, DropoutRates rates);

/// Gives `combine(input, output)` as the output, which is their sum unless said otherwise.
Cell with_residual(Cell cell, std::function<AnyOperand(const AnyOperand&, const AnyOperand&)> combine = {});

/// Asks for the cell's ops to be placed on `device`, as a `DeviceScope` does.
Cell on_device(Cell cell, std::string device);

}  // namespace runnel::rnn
