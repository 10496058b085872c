#pragma once

// One layer of a recurrent network, forward and backward, in float or double. Sequences are [steps, batch, width].

#include <cstdint>
#include <span>

#include "runnel/ops/nn/arrays.h"

namespace runnel {

struct RecurrentCell {
  /// An LSTM's gates are in the order input, forget, candidate, output, and a GRU's reset, update, candidate. The
  /// GRU's reset gate applies after the recurrent product.
  enum class Kind : uint8_t { relu, tanh, lstm, gru };

  int64_t gate_count() const { return kind == Kind::lstm ? 4 : kind == Kind::gru ? 3 : 1; }

  Kind kind = Kind::lstm;
  // The rest is for an LSTM.
  bool candidate_precedes_forget = false;
  float forget_bias = 0;
  /// If it is positive, the cell state is kept within it. The gradient passes as if it were not, as in TensorFlow.
  float clip = 0;
  /// None, or the weights of the cell state in the input, forget and output gates.
  Tensors peepholes;
};

/// Any but `recurrent` may be invalid. With no `input` weights, each gate is given the input as it is.
struct LayerWeights {
  Factor input;
  Factor recurrent;
  Factor projection;
  Tensor input_bias;
  Tensor recurrent_bias;
};

struct RecurrentLayer {
  RecurrentCell cell;
  LayerWeights weights;
  bool runs_backwards = false;
  /// If it is valid: whether each step is within each sequence, as [steps, batch]. At the others the state stays as it
  /// is.
  Tensor is_within;
};

/// A state around each step of a sequence.
class History {
 public:
  History() = default;
  /// With room for the states that follow `initial`.
  History(const Tensor& initial, int64_t steps, bool runs_backwards);
  /// Of a forward run that gave `states`.
  History(const Tensor& initial, const Tensor& states);

  bool valid() const { return states_.valid(); }
  Tensor before() const { return sequence(runs_backwards_ ? 1 : 0); }
  Tensor after() const { return sequence(runs_backwards_ ? 0 : 1); }
  Tensor last() const { return state(runs_backwards_ ? 0 : steps()); }

  /// Undoes a step for the sequences that are too short to have it.
  void hold(int64_t step, const Tensor& is_within);

 private:
  int64_t steps() const { return states_.shape()[0] - 1; }
  Tensor sequence(int64_t first) const { return states_.rows(first, first + steps()); }
  Tensor state(int64_t index) const;

  Tensor states_;
  bool runs_backwards_ = false;
};

/// What a forward run leaves.
struct LayerTrace {
  enum LstmRecord : uint8_t { input_gate, forget_gate, output_gate, lstm_candidate, squashed_cell };
  enum GruRecord : uint8_t { reset_gate, update_gate, gru_candidate, recurrent_candidate };

  History h;
  History c;
  /// The cell's output, which is `h.after()` unless that is a projection of it.
  Tensor cell_output;
  /// A sequence for each of the cell's records, if they were asked for.
  Tensors records;
};

/// Only an LSTM has a `c`.
struct LayerState {
  Tensor h;
  Tensor c;
};

LayerTrace run_layer(const RecurrentLayer& layer, const Tensor& x, const LayerState& initial, bool keeps_records,
                     ThreadPool& pool);

struct LayerGradients {
  Tensor x;
  LayerState initial;
  LayerWeights weights;
  Tensors peepholes;
};

/// `each` holds the gradients of the states after each step, and its `c` may be invalid. `last` holds more for the
/// last.
LayerGradients backpropagate_layer(const RecurrentLayer& layer, const Tensor& x, const LayerTrace& trace,
                                   const LayerState& each, const LayerState& last, ThreadPool& pool);

/// Zeroes the steps of each sequence that are past its length.
void clear_padding(const Tensor& sequences, const Tensor& is_within);

// The parts of the cells that the ops for a single step need.

/// One step of an LSTM, from the sum for each gate. `peepholes` may be empty. Each value passes through `keep` before
/// it is used.
struct LstmStep {
  static LstmStep of(const RecurrentCell& cell, std::span<const Expr> sums, const Expr& previous_c,
                     std::span<const Expr> peepholes, FunctionRef<Expr(const Expr&)> keep);

  Expr input;
  Expr forget;
  Expr output;
  Expr candidate;
  Expr c;
  Expr squashed;
  Expr h;
};

/// Has `map` write the gradients of an LSTM's gates, before their activations, and of its previous cell state.
void write_lstm_gradients(MatrixMap& map, const RecurrentCell& cell, const LayerTrace& trace, const Expr& dh,
                          const Expr& dc, const Tensor& gates, const Tensor& previous_c);

/// From the gradients of the gates. None if the cell has no peepholes.
Tensors peephole_gradients(const RecurrentCell& cell, const History& c, const Tensor& gates, ThreadPool& pool);

Expr gru_state(const Expr& update, const Expr& candidate, const Expr& previous);

struct GruGradients {
  GruGradients(const Expr& dh, const Expr& update_gate, const Expr& candidate_value, const Expr& previous_state);

  // The first two are before their activations.
  Expr update;
  Expr candidate;
  Expr previous;
};

/// The derivative of a sigmoid whose value is `y`.
Expr sigmoid_slope(const Expr& y);

}  // namespace runnel
