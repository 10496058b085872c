// The LSTM and GRU ops whose weights are one matrix, with the rows for the input above those for the state.

#include "runnel/graph/call.h"
#include "runnel/graph/gradient_context.h"
#include "runnel/ops/array/moving.h"
#include "runnel/ops/nn/matrix_stages.h"
#include "runnel/ops/nn/recurrent.h"

namespace runnel {
namespace {

/// The inputs of LSTMBlockCell and its gradient. The ops for a sequence have `seq_len_max` before them, and `h` before
/// the two gradients. `i` to `h` are also the outputs of the forward ops.
namespace lstm {
enum Input : uint8_t { x, cs_prev, h_prev, w, wci, wcf, wco, b, i, cs, f, o, ci, co, h };
constexpr std::array names{"x", "cs_prev", "h_prev", "w", "wci", "wcf", "wco", "b"};
}  // namespace lstm

namespace gru {
enum Input : uint8_t { x, h_prev, w_ru, w_c, b_ru, b_c, r, u, c, d_h };
}  // namespace gru

void expect_shape(const ShapeContext& c, int input, const Shape& wanted, std::string_view what) {
  if (c.shape(input).compatible_with(wanted)) return;
  throw InvalidArgument("{} has shape {}, but the input and the state call for {}.", what, c.shape(input), wanted);
}

struct SplitWeights {
  SplitWeights(const Tensor& weights, int64_t input_size)
      : input{weights.rows(0, input_size)}, state{weights.rows(input_size, weights.shape()[0])} {}

  Factor input;
  Factor state;
};

/// Checks the inputs of an LSTM op, whose `x` is input `first`, and gives the shape of one of its activations.
Shape check_lstm(const ShapeContext& c, int first) {
  const auto input = [&](lstm::Input which, int rank) { return c.with_rank(first + which, rank, lstm::names[which]); };
  const auto expect = [&](lstm::Input which, const Shape& shape) {
    expect_shape(c, first + which, shape, lstm::names[which]);
  };
  if (first > 0) c.with_rank(0, 0, "seq_len_max");
  const Shape x = input(lstm::x, 2 + first);
  const int64_t gates = input(lstm::b, 1)[0];
  Shape state{x[-2], gates == unknown ? unknown : gates / 4};
  for (const lstm::Input which : {lstm::cs_prev, lstm::h_prev}) {
    expect(which, state);
    state = merge(state, c.shape(first + which));
  }
  expect(lstm::b, {multiply_sizes(4, state[1])});
  expect(lstm::w, {add_sizes(x[-1], state[1]), gates});
  for (const lstm::Input which : {lstm::wci, lstm::wcf, lstm::wco}) {
    expect(which, {c.attr<bool>("use_peephole") ? state[1] : unknown});
  }
  const Shape activation = concatenate(x.slice(0, first), state);
  for (int i = first + lstm::i; i < c.input_count(); ++i)
    expect_shape(c, i, activation, "an activation or its gradient");
  return activation;
}

/// The first versions have the candidate's weights before the forget gate's.
enum class Gates : uint8_t { icfo, ifco };

RecurrentCell lstm_cell(const Attrs& attrs, Gates gates) {
  return {.candidate_precedes_forget = gates == Gates::icfo,
          .forget_bias = attrs.get_or("forget_bias", 0.0F),
          .clip = attrs.get_or("cell_clip", 0.0F)};
}

RecurrentLayer lstm_layer(const Attrs& attrs, Gates gates, std::span<const Tensor> inputs) {
  const SplitWeights weights(inputs[lstm::w], inputs[lstm::x].shape()[-1]);
  RecurrentLayer layer{.cell = lstm_cell(attrs, gates),
                       .weights = {.input = weights.input, .recurrent = weights.state, .input_bias = inputs[lstm::b]}};
  if (attrs.get<bool>("use_peephole")) layer.cell.peepholes = {inputs[lstm::wci], inputs[lstm::wcf], inputs[lstm::wco]};
  return layer;
}

Tensor as_one_step(const Tensor& matrix) { return matrix.reshaped(with_axis(matrix.shape(), 0, 1)); }

/// Runs an LSTM over `x`, and gives the outputs from `i` to `h`.
Tensors run_lstm(const RecurrentLayer& layer, const Tensor& x, std::span<const Tensor> inputs, ThreadPool& pool) {
  const LayerTrace trace = run_layer(layer, x, {inputs[lstm::h_prev], inputs[lstm::cs_prev]}, true, pool);
  const Tensors& records = trace.records;
  return {records[LayerTrace::input_gate],
          trace.c.after(),
          records[LayerTrace::forget_gate],
          records[LayerTrace::output_gate],
          records[LayerTrace::lstm_candidate],
          records[LayerTrace::squashed_cell],
          trace.h.after()};
}

/// What a gradient op is told of the forward run, apart from `h`. `steps` makes a sequence of an input.
LayerTrace given_trace(std::span<const Tensor> inputs, FunctionRef<Tensor(const Tensor&)> steps) {
  LayerTrace trace{.c = History(inputs[lstm::cs_prev], steps(inputs[lstm::cs]))};
  for (const lstm::Input record : {lstm::i, lstm::f, lstm::o, lstm::ci, lstm::co}) {
    trace.records.push_back(steps(inputs[record]));
  }
  return trace;
}

/// Adds the gradients of the peepholes to `outputs`, or zeros if those are not used.
void append_peepholes(const Tensors& gradients, std::span<const Tensor> inputs, Tensors& outputs) {
  for (const lstm::Input which : {lstm::wci, lstm::wcf, lstm::wco}) {
    const Tensor& weights = inputs[which];
    outputs.push_back(gradients.empty() ? Tensor::zeros(weights.dtype(), weights.shape())
                                        : gradients[which - lstm::wci]);
  }
}

void lstm_cell_shape(ShapeContext& c) {
  const Shape state = check_lstm(c, 0);
  if (c.running() && state.size() == 0) throw InvalidArgument("the state, of shape {}, must not be empty.", state);
  for (int output = 0; output < c.output_count(); ++output) c.set_output(output, state);
}

Stages lstm_cell_stages(const ShapeContext& c) {
  const RecurrentCell cell = lstm_cell(c.attrs(), Gates::icfo);
  MatrixStages stages(c, c.output(0));
  const Expr x = stages.read(lstm::x);
  const int gates = stages.product(x, stages.read(lstm::h_prev), lstm::w, lstm::b);
  std::vector<Expr> sums;
  for (int64_t gate = 0; gate < cell.gate_count(); ++gate) sums.push_back(stages.read(gates, gate));
  std::vector<Expr> peepholes;
  if (c.attr<bool>("use_peephole"))
    peepholes = {stages.read(lstm::wci), stages.read(lstm::wcf), stages.read(lstm::wco)};
  const auto step = LstmStep::of(cell, sums, stages.read(lstm::cs_prev), peepholes,
                                 [&](const Expr& value) { return stages.keep(value); });
  return stages.finish({step.input, step.c, step.forget, step.output, step.candidate, step.squashed, step.h});
}

void lstm_cell_grad_shape(ShapeContext& c) {
  const Shape state = check_lstm(c, 0);
  c.set_output(0, state);
  c.set_output(1, {state[0], multiply_sizes(4, state[1])});
  for (const lstm::Input which : {lstm::wci, lstm::wcf, lstm::wco}) {
    const Shape used{c.attr<bool>("use_peephole") ? state[1] : unknown};
    c.set_output(2 + which - lstm::wci, merge(c.shape(which), used));
  }
}

Kernel lstm_cell_grad_kernel(const Attrs& attrs) {
  return widened_kernel([attrs](const Tensors& inputs, KernelContext& c) {
    const RecurrentCell cell = lstm_layer(attrs, Gates::icfo, inputs).cell;
    const LayerTrace trace = given_trace(inputs, &as_one_step);
    const Tensor previous_c(inputs[lstm::x].dtype(), c.output_shape(0));
    const Tensor gates(previous_c.dtype(), c.output_shape(1));
    MatrixMap map(previous_c.shape()[0], previous_c.shape()[1], c.pool());
    const Expr dc = map.read(inputs[inputs.size() - 2]);
    write_lstm_gradients(map, cell, trace, map.read(inputs.back()), dc, gates, previous_c);
    map.run();
    Tensors outputs{previous_c, gates};
    append_peepholes(peephole_gradients(cell, trace.c, gates, c.pool()), inputs, outputs);
    return outputs;
  });
}

/// The inputs of an op for a sequence, of which only the first `seq_len_max` steps are run.
class SequenceInputs {
 public:
  explicit SequenceInputs(const Tensors& all)
      : inputs_(std::span(all).subspan(1)), used_(all[0].as_index()), steps_(inputs_[lstm::x].shape()[0]) {
    if (used_ >= 0 && used_ <= steps_) return;
    throw InvalidArgument("seq_len_max is {}, but must be from 0 to the {} steps of x.", used_, steps_);
  }

  std::span<const Tensor> inputs() const { return inputs_; }
  Tensor used(const Tensor& sequence) const { return sequence.rows(0, used_); }
  /// With zeros for the other steps.
  Tensor whole(const Tensor& sequence) const {
    if (used_ == steps_) return sequence;
    const Tensor rest = Tensor::zeros(sequence.dtype(), with_size(sequence.shape(), 0, steps_ - used_));
    return joined(Tensors{sequence, rest}, with_size(sequence.shape(), 0, steps_));
  }

 private:
  std::span<const Tensor> inputs_;
  int64_t used_;
  int64_t steps_;
};

OpSpec block_lstm_op(std::string_view name, std::string_view grad_name, Gates gates) {
  const auto shape = [](ShapeContext& c) {
    const Shape sequence = check_lstm(c, 1);
    for (int output = 0; output < c.output_count(); ++output) c.set_output(output, sequence);
  };
  const auto kernel = [gates](const Attrs& attrs) {
    return widened_kernel([attrs, gates](const Tensors& all, KernelContext& c) {
      const SequenceInputs sequence(all);
      const std::span<const Tensor> inputs = sequence.inputs();
      Tensors outputs = run_lstm(lstm_layer(attrs, gates, inputs), sequence.used(inputs[lstm::x]), inputs, c.pool());
      for (Tensor& output : outputs) output = sequence.whole(output);
      return outputs;
    });
  };
  // The other outputs are there for the gradient op, and as in TensorFlow pass none on.
  const auto gradient = [grad_name](GradientContext& g) {
    std::vector<AnyOperand> inputs;
    for (int i = 0; i < g.input_count(); ++i) inputs.push_back(g.input(i));
    for (int i = 0; i < g.output_count(); ++i) inputs.push_back(g.output(i));
    inputs.insert(inputs.end(), {g.upstream(lstm::cs - lstm::i), g.upstream(lstm::h - lstm::i)});
    const Results gradients = apply_op(grad_name, inputs, {{"use_peephole", g.attr<bool>("use_peephole")}});
    for (int i = 1; i < g.input_count(); ++i) g.set(i, gradients.outputs[i - 1]);
  };
  return {.name = name, .shape = shape, .kernel = kernel, .gradient = gradient};
}

Tensors block_lstm_gradients(const RecurrentLayer& layer, const SequenceInputs& sequence, ThreadPool& pool) {
  const std::span<const Tensor> inputs = sequence.inputs();
  LayerTrace trace = given_trace(inputs, [&](const Tensor& input) { return sequence.used(input); });
  trace.h = History(inputs[lstm::h_prev], sequence.used(inputs[lstm::h]));
  const LayerState each{sequence.used(inputs.back()), sequence.used(inputs[inputs.size() - 2])};
  const Tensor zeros = Tensor::zeros(each.h.dtype(), inputs[lstm::h_prev].shape());
  const LayerGradients d =
      backpropagate_layer(layer, sequence.used(inputs[lstm::x]), trace, each, {zeros, zeros}, pool);
  Tensors outputs{sequence.whole(d.x), d.initial.c.copy(), d.initial.h.copy(),
                  joined(Tensors{d.weights.input.matrix, d.weights.recurrent.matrix}, inputs[lstm::w].shape())};
  append_peepholes(d.peepholes, inputs, outputs);
  outputs.push_back(d.weights.input_bias);
  return outputs;
}

OpSpec block_lstm_grad_op(std::string_view name, Gates gates) {
  const auto shape = [](ShapeContext& c) {
    check_lstm(c, 1);
    constexpr std::array ranks{3, 2, 2, 2, 1, 1, 1, 1};
    for (int i = 0; i < c.output_count(); ++i) c.set_output(i, c.with_rank(i + 1, ranks[i], lstm::names[i]));
  };
  const auto kernel = [gates](const Attrs& attrs) {
    return widened_kernel([attrs, gates](const Tensors& all, KernelContext& c) {
      const SequenceInputs sequence(all);
      return block_lstm_gradients(lstm_layer(attrs, gates, sequence.inputs()), sequence, c.pool());
    });
  };
  return {.name = name, .shape = shape, .kernel = kernel};
}

/// Checks the inputs of a GRU op, and gives the shape of its state.
Shape check_gru(const ShapeContext& c) {
  const Shape x = c.with_rank(gru::x, 2, "x");
  expect_shape(c, gru::h_prev, {x[0], unknown}, "h_prev");
  const Shape state = merge(c.shape(gru::h_prev), {x[0], unknown});
  const int64_t rows = add_sizes(x[1], state[1]);
  expect_shape(c, gru::w_ru, {rows, multiply_sizes(2, state[1])}, "w_ru");
  expect_shape(c, gru::w_c, {rows, state[1]}, "w_c");
  expect_shape(c, gru::b_ru, {multiply_sizes(2, state[1])}, "b_ru");
  expect_shape(c, gru::b_c, {state[1]}, "b_c");
  for (int i = gru::r; i < c.input_count(); ++i) expect_shape(c, i, state, "an activation or its gradient");
  return state;
}

void gru_cell_shape(ShapeContext& c) {
  const Shape state = check_gru(c);
  for (int output = 0; output < c.output_count(); ++output) c.set_output(output, state);
}

/// This GRU's reset gate applies before the recurrent product, so the candidate has to wait for it.
Stages gru_cell_stages(const ShapeContext& c) {
  MatrixStages stages(c, c.output(0));
  const Expr x = stages.read(gru::x);
  const Expr h = stages.read(gru::h_prev);
  const int gates = stages.product(x, h, gru::w_ru, gru::b_ru);
  const Expr reset = stages.keep(sigmoid(stages.read(gates, 0)));
  const Expr update = stages.keep(sigmoid(stages.read(gates, 1)));
  const Expr candidate = stages.keep(tanh(stages.read(stages.product(x, stages.keep(reset * h), gru::w_c, gru::b_c))));
  return stages.finish({reset, update, candidate, stages.keep(gru_state(update, candidate, h))});
}

void gru_cell_grad_shape(ShapeContext& c) {
  const Shape state = check_gru(c);
  c.set_output(0, {state[0], c.shape(gru::x)[1]});
  c.set_output(1, state);
  c.set_output(2, state);
  c.set_output(3, {state[0], multiply_sizes(2, state[1])});
}

void gru_cell_grad_kernel(KernelContext& c) {
  const Shape& state = c.output_shape(1);
  const int64_t input_size = c.output_shape(0)[1];
  const SplitWeights w_ru(c.input(gru::w_ru), input_size);
  const SplitWeights w_c(c.input(gru::w_c), input_size);
  const auto back = [&](const Tensor& gradient, const Factor& weights) {
    return product(gradient, weights.transposed(), {}, c.pool());
  };

  MatrixMap map(state[0], state[1], c.pool());
  const auto given = [&](gru::Input input) { return map.read(c.input(input)); };
  const Expr h = given(gru::h_prev);
  const Expr reset = given(gru::r);
  const GruGradients d(given(gru::d_h), given(gru::u), given(gru::c), h);
  const Tensor d_candidate = map.evaluate(d.candidate);
  const Expr d_reset_state = map.read(back(d_candidate, w_c.state));
  const Tensor& d_gates = c.output(3);
  map.write_blocks(d_gates, std::vector{d_reset_state * h * sigmoid_slope(reset), d.update});
  map.run();
  c.set_output(2, d_candidate);
  c.set_output(1, map.evaluate(d.previous + d_reset_state * reset + map.read(back(d_gates, w_ru.state))));
  c.set_output(0, added(back(d_gates, w_ru.input), back(d_candidate, w_c.input), c.pool()));
}

}  // namespace

OpTable block_rnn_ops() {
  return {
      {.name = "LSTMBlockCell", .shape = lstm_cell_shape, .stages = lstm_cell_stages},
      {.name = "LSTMBlockCellGrad", .shape = lstm_cell_grad_shape, .kernel = lstm_cell_grad_kernel},
      block_lstm_op("BlockLSTM", "BlockLSTMGrad", Gates::icfo),
      block_lstm_op("BlockLSTMV2", "BlockLSTMGradV2", Gates::ifco),
      block_lstm_grad_op("BlockLSTMGrad", Gates::icfo),
      block_lstm_grad_op("BlockLSTMGradV2", Gates::ifco),
      {.name = "GRUBlockCell", .shape = gru_cell_shape, .stages = gru_cell_stages},
      {.name = "GRUBlockCellGrad", .shape = gru_cell_grad_shape, .kernel = plain_kernel(gru_cell_grad_kernel)},
  };
}

}  // namespace runnel
