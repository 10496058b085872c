#pragma once

// Running a cell over sequences. See docs/sequences.md.

#include "runnel/rnn/cell.h"

namespace runnel::rnn {

/// Options of `dynamic_rnn`.
struct SequenceOptions {
  /// What it lacks at its end is zeros.
  State initial_state;
  /// An integer for each sequence. Past that many steps the outputs are zeros and the state stays as it is.
  AnyOperand lengths;
  /// Whether inputs and results are [time, batch, ...] and not [batch, time, ...]. It saves two transpositions.
  bool time_major = false;
  /// Starts at each sequence's last step. Each output still has the place of its input.
  bool backwards = false;
};

/// What a cell gives over all steps.
template <class T = Any>
struct Unrolled {
  Operand<T> outputs;
  /// That after each sequence's last step.
  State state;
  /// The steps' records, laid out as the outputs are.
  std::vector<AnyOperand> records;
};

/// Options of `bidirectional_rnn`.
struct BidirectionalOptions {
  /// The initial states. What they lack at their ends is zeros.
  State forward_state;
  State backward_state;
  /// As in `SequenceOptions`.
  AnyOperand lengths;
  bool time_major = false;
};

/// What two cells give, one in each direction.
template <class T = Any>
struct Bidirectional {
  /// Those of both, joined along the last axis.
  Operand<T> outputs;
  Unrolled<T> forward;
  Unrolled<T> backward;
};

namespace detail {

Unrolled<> dynamic_rnn(const Cell& cell, const AnyOperand& inputs, const SequenceOptions& options);
Bidirectional<> bidirectional_rnn(const Cell& forward, const Cell& backward, const AnyOperand& inputs,
                                  const BidirectionalOptions& options);
AnyOperand last_output(const AnyOperand& outputs, const AnyOperand& lengths);

template <class T>
Unrolled<T> typed(Unrolled<> unrolled) {
  return {Operand<T>(unrolled.outputs), std::move(unrolled.state), std::move(unrolled.records)};
}

}  // namespace detail

/// Runs `cell` over `inputs`, which are [batch, time, ...]. Both of those sizes may be unknown in a graph, where this
/// is one loop. Pass an `AnyOperand` if the outputs have another element type than the inputs.
template <class T>
Unrolled<T> dynamic_rnn(const Cell& cell, const Operand<T>& inputs, const SequenceOptions& options = {}) {
  return detail::typed<T>(detail::dynamic_rnn(cell, inputs, options));
}

/// Runs one cell forwards over `inputs`, and another backwards.
template <class T>
Bidirectional<T> bidirectional_rnn(const Cell& forward, const Cell& backward, const Operand<T>& inputs,
                                   const BidirectionalOptions& options = {}) {
  Bidirectional<> both = detail::bidirectional_rnn(forward, backward, inputs, options);
  return {Operand<T>(both.outputs), detail::typed<T>(std::move(both.forward)),
          detail::typed<T>(std::move(both.backward))};
}

/// From outputs [batch, time, ...], that at each sequence's last step.
template <class T>
Operand<T> last_output(const Operand<T>& outputs, const AnyOperand& lengths = {}) {
  return Operand<T>(detail::last_output(outputs, lengths));
}

}  // namespace runnel::rnn
