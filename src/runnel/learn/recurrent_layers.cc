#include "runnel/learn/recurrent_layers.h"

#include "runnel/graph/operators.h"
#include "runnel/learn/layer_parts.h"
#include "runnel/rnn/sequence.h"

namespace runnel::learn {
namespace {

/// One cell, and the way that it goes.
struct Direction {
  rnn::Cell cell;
  bool backwards;
  /// Then the last output needs no list of all of them, nor its gradient.
  bool state_starts_with_output = false;

  size_t state_size() const { return cell.definition().state.size(); }

  rnn::Unrolled<> run(const AnyOperand& x, const AnyOperand& lengths, rnn::State state,
                      const RecurrentOptions& options) const {
    const rnn::DropoutRates& rates = options.dropout;
    const bool drops = current_mode() == Mode::training && std::max({rates.input, rates.output, rates.state}) > 0;
    rnn::Unrolled<> result =
        rnn::dynamic_rnn(drops ? rnn::with_dropout(cell, rates) : cell, x,
                         {.initial_state = std::move(state), .lengths = lengths, .backwards = backwards});
    check_freezing();
    if (options.return_sequences) return result;
    if (state_starts_with_output && !(drops && std::max(rates.output, rates.state) > 0)) {
      result.outputs = result.state[0];
    } else {
      result.outputs = backwards ? result.outputs[{Slice{}, 0}] : rnn::last_output(result.outputs, lengths);
    }
    return result;
  }

  /// A cell reads its variables itself, so no gradient can be kept from them once they are trainable.
  void check_freezing() const {
    if (!layer_context().is_frozen) return;
    for (const AnyVariable& variable : cell.variables()) {
      if (!variable.role().trainable) continue;
      throw FailedPrecondition(
          "it is frozen, but '{}' is trainable already. Freeze it before its first use in a store.", variable.name());
    }
  }
};

Operands run_directions(const std::vector<Direction>& directions, const Operands& inputs,
                        const RecurrentOptions& options) {
  auto next = inputs.begin() + 1;
  const AnyOperand lengths = next != inputs.end() && integers.contains(next->dtype()) ? *next++ : AnyOperand();
  Operands outputs;
  Operands states;
  for (const Direction& direction : directions) {
    const auto first = next;
    next += std::min<ptrdiff_t>(direction.state_size(), inputs.end() - next);
    const rnn::Unrolled<> result = direction.run(inputs[0], lengths, {first, next}, options);
    outputs.push_back(result.outputs);
    states.insert(states.end(), result.state.begin(), result.state.end());
  }
  if (next != inputs.end()) throw InvalidArgument("it was given more than the {} parts of its state", states.size());
  Operands results{outputs.size() == 1 ? outputs[0] : concat(outputs, -1)};
  if (options.return_state) results.insert(results.end(), states.begin(), states.end());
  return results;
}

Layer recurrent_layer(const char* kind, const std::vector<Direction>& directions, const RecurrentOptions& options) {
  for (const double rate : {options.dropout.input, options.dropout.output, options.dropout.state}) {
    check_share(rate, "a dropout rate");
  }
  return named_or(options.name, kind,
                  [=](const Operands& inputs) { return run_directions(directions, inputs, options); });
}

Layer built_in(const char* kind, const rnn::Cell& cell, const RecurrentOptions& options) {
  return recurrent_layer(kind, {{.cell = cell, .backwards = options.backwards, .state_starts_with_output = true}},
                         options);
}

}  // namespace

Layer recurrent(rnn::Cell cell, RecurrentOptions options) {
  return recurrent_layer("recurrent", {{std::move(cell), options.backwards}}, options);
}

Layer bidirectional(rnn::Cell forward, rnn::Cell backward, RecurrentOptions options) {
  return recurrent_layer("bidirectional",
                         {{std::move(forward), options.backwards}, {std::move(backward), !options.backwards}}, options);
}

Layer simple_rnn(int64_t units, RecurrentOptions options, rnn::BasicOptions cell) {
  return built_in("simple_rnn", rnn::basic_cell(units, std::move(cell)), options);
}

Layer gru(int64_t units, RecurrentOptions options, rnn::GRUOptions cell) {
  return built_in("gru", rnn::gru_cell(units, std::move(cell)), options);
}

Layer lstm(int64_t units, RecurrentOptions options, rnn::LSTMOptions cell) {
  return built_in("lstm", rnn::lstm_cell(units, std::move(cell)), options);
}

}  // namespace runnel::learn
