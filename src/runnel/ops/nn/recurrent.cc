#include "runnel/ops/nn/recurrent.h"

namespace runnel {
namespace {

using Kind = RecurrentCell::Kind;
using Exprs = std::vector<Expr>;

/// The places of an LSTM's gates. Those of its peepholes are 0, 1 and 2.
struct LstmOrder {
  explicit LstmOrder(const RecurrentCell& cell)
      : forget(cell.candidate_precedes_forget ? 2 : 1), candidate(cell.candidate_precedes_forget ? 1 : 2) {}

  int input = 0;
  int forget;
  int candidate;
  int output = 3;
};

enum Peephole : uint8_t { input_peephole, forget_peephole, output_peephole };

/// `sum`, plus `value` times the weights of a peephole if the cell has them.
Expr with_peephole(MatrixMap& map, const RecurrentCell& cell, Peephole peephole, const Expr& sum, const Expr& value) {
  return cell.peepholes.empty() ? sum : sum + value * map.read(cell.peepholes[peephole]);
}

Expr tanh_slope(const Expr& y) { return 1 - square(y); }

/// What the input and the previous state add to each gate.
struct GateTerms {
  Exprs input;
  Exprs state;

  Expr sum(int gate) const { return input[gate] + state[gate]; }
};

/// These have `map` write the new states, and give the records.
Exprs write_lstm(MatrixMap& map, const RecurrentCell& cell, const GateTerms& terms, const LayerTrace& trace) {
  Exprs sums;
  for (int gate = 0; gate < cell.gate_count(); ++gate) sums.push_back(terms.sum(gate));
  Exprs peepholes;
  for (const Tensor& weights : cell.peepholes) peepholes.push_back(map.read(weights));
  const auto step = LstmStep::of(cell, sums, map.read(trace.c.before()), peepholes, [](const Expr& x) { return x; });
  map.write(trace.c.after(), step.c);
  map.write(trace.cell_output, step.h);
  return {step.input, step.forget, step.output, step.candidate, step.squashed};
}

Exprs write_gru(MatrixMap& map, const GateTerms& terms, const LayerTrace& trace) {
  const Expr reset = sigmoid(terms.sum(0));
  const Expr update = sigmoid(terms.sum(1));
  const Expr candidate = tanh(terms.input[2] + reset * terms.state[2]);
  map.write(trace.cell_output, gru_state(update, candidate, map.read(trace.h.before())));
  return {reset, update, candidate, terms.state[2]};
}

Exprs write_cell(MatrixMap& map, const RecurrentCell& cell, const GateTerms& terms, const LayerTrace& trace) {
  if (cell.kind == Kind::lstm) return write_lstm(map, cell, terms, trace);
  if (cell.kind == Kind::gru) return write_gru(map, terms, trace);
  map.write(trace.cell_output, cell.kind == Kind::relu ? max(terms.sum(0), 0) : tanh(terms.sum(0)));
  return {};
}

/// The sizes of a layer's run, and arrays of them.
struct LayerSizes {
  LayerSizes(const RecurrentLayer& layer, const Tensor& x)
      : dtype(x.dtype()),
        steps(x.shape()[0]),
        batch(x.shape()[1]),
        gates(layer.weights.recurrent.columns()),
        units(gates / layer.cell.gate_count()) {}

  Tensor sequence(int64_t width) const { return {dtype, {steps, batch, width}}; }
  Tensor matrix(int64_t width) const { return {dtype, {batch, width}}; }

  /// Calls `body` for each step in turn, unless there is nothing to compute.
  void for_each_step(bool backwards, FunctionRef<void(int64_t)> body) const {
    if (batch == 0 || units == 0) return;
    for (int64_t i = 0; i < steps; ++i) body(backwards ? steps - 1 - i : i);
  }

  DType dtype;
  int64_t steps;
  int64_t batch;
  int64_t gates;
  int64_t units;
};

/// No step depends on another here, so the whole sequence is one product.
Exprs input_terms(MatrixMap& map, const RecurrentLayer& layer, const Tensor& x, ThreadPool& pool) {
  const LayerWeights& weights = layer.weights;
  const bool has_weights = weights.input.matrix.valid();
  const Tensor products = has_weights ? product(x, weights.input, weights.input_bias, pool) : Tensor();
  Exprs terms;
  for (int64_t gate = 0; gate < layer.cell.gate_count(); ++gate) {
    terms.push_back(has_weights ? map.read(products, gate) : map.read(x) + map.read(weights.input_bias, gate));
  }
  return terms;
}

/// The gradients of the gates' two `GateTerms` at each step, which are one tensor except in a GRU.
struct GateGradients {
  Tensor input;
  Tensor state;
};

void write_gru_gradients(MatrixMap& map, const LayerTrace& trace, const Expr& dh, const GateGradients& gates,
                         const Tensor& previous_h) {
  const auto record = [&](LayerTrace::GruRecord which) { return map.read(trace.records[which]); };
  const Expr reset = record(LayerTrace::reset_gate);
  const Expr update = record(LayerTrace::update_gate);
  const Expr candidate = record(LayerTrace::gru_candidate);
  const GruGradients d(dh, update, candidate, map.read(trace.h.before()));
  const Expr d_reset = d.candidate * record(LayerTrace::recurrent_candidate) * sigmoid_slope(reset);
  map.write_blocks(gates.input, Exprs{d_reset, d.update, d.candidate});
  map.write_blocks(gates.state, Exprs{d_reset, d.update, d.candidate * reset});
  map.write(previous_h, d.previous);
}

/// Takes gradients back through the steps of a layer, as far as its gates and its first state.
class BackwardSteps {
 public:
  BackwardSteps(const RecurrentLayer& layer, const LayerSizes& sizes, const LayerTrace& trace, const LayerState& each,
                const LayerState& last, ThreadPool& pool)
      : layer_(layer),
        sizes_(sizes),
        pool_(pool),
        dh_(last.h, sizes.steps, !layer.runs_backwards),
        gates_(make_gates()),
        cell_(sizes.batch, sizes.units, pool),
        recurrence_(gates_.state, layer.weights.recurrent.transposed(), {}, dh_.after(), pool) {
    if (last.c.valid()) dc_ = History(last.c, sizes.steps, !layer.runs_backwards);
    prepare_cell(trace, cell_output_gradient(each.h), each.c);
  }

  void run() {
    sizes_.for_each_step(!layer_.runs_backwards, [&](int64_t step) {
      if (unprojection_) {
        gathering_->run(step);
        unprojection_->run(step);
      }
      cell_.run(step);
      recurrence_.run(step);
      if (bypass_) bypass_->run(step);
      dh_.hold(step, layer_.is_within);
      dc_.hold(step, layer_.is_within);
    });
    for (const Tensor& sequence : {gates_.input, gates_.state, projected_}) clear_padding(sequence, layer_.is_within);
  }

  const GateGradients& gates() const { return gates_; }
  /// The whole gradient of each step's projection.
  const Tensor& projected() const { return projected_; }
  LayerState initial() const { return {dh_.last(), dc_.valid() ? dc_.last() : Tensor()}; }

 private:
  GateGradients make_gates() const {
    const Tensor input = sizes_.sequence(sizes_.gates);
    return {input, layer_.cell.kind == Kind::gru ? sizes_.sequence(sizes_.gates) : input};
  }

  Expr cell_output_gradient(const Tensor& upstream) {
    const auto total = [&](MatrixMap& map) { return map.read(dh_.before()) + map.read(upstream); };
    const Factor& projection = layer_.weights.projection;
    if (!projection.matrix.valid()) return total(cell_);
    projected_ = sizes_.sequence(projection.columns());
    MatrixMap& map = gathering_.emplace(sizes_.batch, projection.columns(), pool_);
    map.write(projected_, total(map));
    const Tensor unprojected = sizes_.matrix(sizes_.units);
    unprojection_.emplace(projected_, projection.transposed(), Tensor(), unprojected, pool_);
    return cell_.read(unprojected);
  }

  void prepare_cell(const LayerTrace& trace, const Expr& dh, const Tensor& upstream_c) {
    if (layer_.cell.kind == Kind::lstm) {
      Expr dc = cell_.read(dc_.before());
      if (upstream_c.valid()) dc = dc + cell_.read(upstream_c);
      write_lstm_gradients(cell_, layer_.cell, trace, dh, dc, gates_.input, dc_.after());
    } else if (layer_.cell.kind == Kind::gru) {
      const Tensor direct = sizes_.matrix(sizes_.units);
      write_gru_gradients(cell_, trace, dh, gates_, direct);
      MatrixMap& map = bypass_.emplace(sizes_.batch, sizes_.units, pool_);
      map.write(dh_.after(), map.read(dh_.after()) + map.read(direct));
    } else {
      const Expr h = cell_.read(trace.cell_output);
      cell_.write(gates_.input, layer_.cell.kind == Kind::relu ? select(h > 0, dh, 0) : dh * tanh_slope(h));
    }
  }

  const RecurrentLayer& layer_;
  const LayerSizes& sizes_;
  ThreadPool& pool_;
  History dh_;
  History dc_;
  GateGradients gates_;
  Tensor projected_;
  std::optional<MatrixMap> gathering_;
  std::optional<MatrixProduct> unprojection_;
  MatrixMap cell_;
  MatrixProduct recurrence_;
  /// Adds the part of a GRU's gradient that passes no gate's weights.
  std::optional<MatrixMap> bypass_;
};

/// The gradient of weights, in the layout that they have, from what they multiplied and the gradient of the product.
Factor weight_gradient(const Factor& weights, const Tensor& left, const Tensor& upstream, ThreadPool& pool) {
  if (!weights.matrix.valid()) return {};
  return {weights.is_transposed ? outer_product_sum(upstream, left, pool) : outer_product_sum(left, upstream, pool),
          weights.is_transposed};
}

Tensor input_gradient(const RecurrentLayer& layer, const Tensor& x, const Tensor& gates, ThreadPool& pool) {
  if (layer.weights.input.matrix.valid()) return product(gates, layer.weights.input.transposed(), {}, pool);
  MatrixMap map(x.shape(), pool);
  Expr sum = map.read(gates, 0);
  for (int64_t gate = 1; gate < layer.cell.gate_count(); ++gate) sum = sum + map.read(gates, gate);
  return map.evaluate(sum).reshaped(x.shape());
}

}  // namespace

History::History(const Tensor& initial, int64_t steps, bool runs_backwards)
    : states_(initial.dtype(), concatenate({steps + 1}, initial.shape())), runs_backwards_(runs_backwards) {
  copy_into(initial, state(runs_backwards ? steps : 0));
}

History::History(const Tensor& initial, const Tensor& states)
    : states_(joined(Tensors{initial, states}, concatenate({states.shape()[0] + 1}, initial.shape()))) {}

Tensor History::state(int64_t index) const {
  return states_.rows(index, index + 1).reshaped(states_.shape().slice(1, states_.rank()));
}

void History::hold(int64_t step, const Tensor& is_within) {
  if (!valid() || !is_within.valid()) return;
  replace_rows(state(runs_backwards_ ? step : step + 1), state(runs_backwards_ ? step + 1 : step),
               is_within.rows(step, step + 1));
}

void clear_padding(const Tensor& sequences, const Tensor& is_within) {
  if (is_within.valid()) replace_rows(sequences, {}, is_within);
}

LayerTrace run_layer(const RecurrentLayer& layer, const Tensor& x, const LayerState& initial, bool keeps_records,
                     ThreadPool& pool) {
  const LayerSizes sizes(layer, x);
  const LayerWeights& weights = layer.weights;
  LayerTrace trace{.h = History(initial.h, sizes.steps, layer.runs_backwards)};
  if (initial.c.valid()) trace.c = History(initial.c, sizes.steps, layer.runs_backwards);
  const bool projects = weights.projection.matrix.valid();
  trace.cell_output = projects ? sizes.sequence(sizes.units) : trace.h.after();
  std::optional<MatrixProduct> projection;
  if (projects) projection.emplace(trace.cell_output, weights.projection, Tensor(), trace.h.after(), pool);

  const Tensor state_terms = sizes.matrix(sizes.gates);
  MatrixProduct recurrence(trace.h.before(), weights.recurrent, weights.recurrent_bias, state_terms, pool);
  MatrixMap cell(sizes.batch, sizes.units, pool);
  GateTerms terms{.input = input_terms(cell, layer, x, pool)};
  for (int64_t gate = 0; gate < layer.cell.gate_count(); ++gate) terms.state.push_back(cell.read(state_terms, gate));
  for (const Expr& record : write_cell(cell, layer.cell, terms, trace)) {
    if (keeps_records) cell.write(trace.records.emplace_back(sizes.sequence(sizes.units)), record);
  }

  sizes.for_each_step(layer.runs_backwards, [&](int64_t step) {
    recurrence.run(step);
    cell.run(step);
    if (projection) projection->run(step);
    trace.h.hold(step, layer.is_within);
    trace.c.hold(step, layer.is_within);
  });
  return trace;
}

LayerGradients backpropagate_layer(const RecurrentLayer& layer, const Tensor& x, const LayerTrace& trace,
                                   const LayerState& each, const LayerState& last, ThreadPool& pool) {
  const LayerSizes sizes(layer, x);
  BackwardSteps steps(layer, sizes, trace, each, last, pool);
  steps.run();
  const GateGradients& gates = steps.gates();
  const LayerWeights& weights = layer.weights;
  return {.x = input_gradient(layer, x, gates.input, pool),
          .initial = steps.initial(),
          .weights = {.input = weight_gradient(weights.input, x, gates.input, pool),
                      .recurrent = weight_gradient(weights.recurrent, trace.h.before(), gates.state, pool),
                      .projection = weight_gradient(weights.projection, trace.cell_output, steps.projected(), pool),
                      .input_bias = weights.input_bias.valid() ? column_sums(gates.input, pool) : Tensor(),
                      .recurrent_bias = weights.recurrent_bias.valid() ? column_sums(gates.state, pool) : Tensor()},
          .peepholes = peephole_gradients(layer.cell, trace.c, gates.input, pool)};
}

LstmStep LstmStep::of(const RecurrentCell& cell, std::span<const Expr> sums, const Expr& previous_c,
                      std::span<const Expr> peepholes, FunctionRef<Expr(const Expr&)> keep) {
  const auto gate = [&](const Expr& sum, Peephole peephole, const Expr& seen) {
    return keep(sigmoid(peepholes.empty() ? sum : sum + seen * peepholes[peephole]));
  };
  const LstmOrder order(cell);
  const Expr forget_sum = cell.forget_bias == 0 ? sums[order.forget] : sums[order.forget] + cell.forget_bias;
  const Expr input = gate(sums[order.input], input_peephole, previous_c);
  const Expr forget = gate(forget_sum, forget_peephole, previous_c);
  const Expr candidate = keep(tanh(sums[order.candidate]));
  const Expr unclipped = input * candidate + forget * previous_c;
  const Expr c = keep(cell.clip > 0 ? max(min(unclipped, cell.clip), -cell.clip) : unclipped);
  const Expr output = gate(sums[order.output], output_peephole, c);
  const Expr squashed = keep(tanh(c));
  return {input, forget, output, candidate, c, squashed, keep(output * squashed)};
}

void write_lstm_gradients(MatrixMap& map, const RecurrentCell& cell, const LayerTrace& trace, const Expr& dh,
                          const Expr& dc, const Tensor& gates, const Tensor& previous_c) {
  const auto record = [&](LayerTrace::LstmRecord which) { return map.read(trace.records[which]); };
  const Expr input = record(LayerTrace::input_gate);
  const Expr forget = record(LayerTrace::forget_gate);
  const Expr output = record(LayerTrace::output_gate);
  const Expr candidate = record(LayerTrace::lstm_candidate);
  const Expr squashed = record(LayerTrace::squashed_cell);

  const Expr d_output = dh * squashed * sigmoid_slope(output);
  const Expr d_cell = with_peephole(map, cell, output_peephole, dc + dh * output * tanh_slope(squashed), d_output);
  const LstmOrder order(cell);
  Exprs d(cell.gate_count(), d_output);
  d[order.input] = d_cell * candidate * sigmoid_slope(input);
  d[order.forget] = d_cell * map.read(trace.c.before()) * sigmoid_slope(forget);
  d[order.candidate] = d_cell * input * tanh_slope(candidate);
  map.write_blocks(gates, d);
  const Expr d_previous = with_peephole(map, cell, input_peephole, d_cell * forget, d[order.input]);
  map.write(previous_c, with_peephole(map, cell, forget_peephole, d_previous, d[order.forget]));
}

Tensors peephole_gradients(const RecurrentCell& cell, const History& c, const Tensor& gates, ThreadPool& pool) {
  if (cell.peepholes.empty()) return {};
  const auto sum = [&](int gate, const Tensor& seen) {
    MatrixMap map(seen.shape(), pool);
    return map.column_sums(map.read(seen) * map.read(gates, gate));
  };
  const LstmOrder order(cell);
  return {sum(order.input, c.before()), sum(order.forget, c.before()), sum(order.output, c.after())};
}

Expr gru_state(const Expr& update, const Expr& candidate, const Expr& previous) {
  return update * (previous - candidate) + candidate;
}

GruGradients::GruGradients(const Expr& dh, const Expr& update_gate, const Expr& candidate_value,
                           const Expr& previous_state)
    : update(dh * (previous_state - candidate_value) * sigmoid_slope(update_gate)),
      candidate(dh * (1 - update_gate) * tanh_slope(candidate_value)),
      previous(dh * update_gate) {}

Expr sigmoid_slope(const Expr& y) { return y * (1 - y); }

}  // namespace runnel
