#include "runnel/rnn/sequence.h"

#include "runnel/functions/masks.h"
#include "runnel/graph/operators.h"
#include "runnel/rnn/axes.h"
#include "runnel/rnn/scan.h"

namespace runnel::rnn::detail {

Unrolled<> dynamic_rnn(const Cell& cell, const AnyOperand& inputs, const SequenceOptions& options) {
  check_min_rank(inputs, 2, "a recurrent network's inputs",
                 options.time_major ? "[time, batch, ...]" : "[batch, time, ...]");
  const NameScope name(inputs.scope(), "rnn");
  const AnyOperand by_time = options.time_major ? inputs : move_first_axis(inputs, 1);
  const AnyOperand steps = size_along(by_time, 0);
  const AnyOperand batch_size = size_along(by_time, 1);
  const bool has_lengths = options.lengths.valid();
  const AnyOperand lengths =
      has_lengths ? as_indices(options.lengths, {by_time.shape()[1]}, "the sequences' lengths") : AnyOperand();
  const AnyOperand prepared = map_rows(by_time, [&](const AnyOperand& rows) { return cell.prepare(rows); });
  const AnyOperand batch = fill(pack({batch_size}), Tensor::zeros(inputs.dtype(), {}));

  const auto body = [&](const AnyOperand& time, const State& rows, const State& state) {
    const Step<> next = cell.step_prepared(rows[0], state);
    return Pass{has_lengths ? select_rows(time < lengths, next.state, state) : next.state,
                joined({next.output}, next.records)};
  };
  auto [state, recorded] = run_scan({.steps = steps,
                                     .inputs = {prepared},
                                     .carried = cell.zero_state(batch, options.initial_state),
                                     .backwards = options.backwards,
                                     .body = body},
                                    batch_size);
  for (AnyOperand& x : recorded) {
    if (has_lengths) x = keep_rows(move_first_axis(sequence_mask(lengths, steps), 1), x);
    if (!options.time_major) x = move_first_axis(x, 1);
  }
  return {recorded[0], state, {recorded.begin() + 1, recorded.end()}};
}

Bidirectional<> bidirectional_rnn(const Cell& forward, const Cell& backward, const AnyOperand& inputs,
                                  const BidirectionalOptions& options) {
  const Unrolled<> there =
      detail::dynamic_rnn(forward, inputs, {options.forward_state, options.lengths, options.time_major});
  const Unrolled<> back =
      detail::dynamic_rnn(backward, inputs, {options.backward_state, options.lengths, options.time_major, true});
  return {concat({there.outputs, back.outputs}, -1), there, back};
}

AnyOperand last_output(const AnyOperand& outputs, const AnyOperand& lengths) {
  check_min_rank(outputs, 2, "the outputs", "[batch, time, ...]");
  if (!lengths.valid()) return outputs[{Slice{}, -1}];
  const AnyOperand counts = as_indices(lengths, {outputs.shape()[0]}, "the sequences' lengths");
  // An empty sequence gets the first output, which is zeros.
  const AnyOperand last = math::maximum(math::minimum(counts, size_along(outputs, 1)) - 1, 0);
  return gather(outputs, last, 1, {.batch_dims = 1});
}

}  // namespace runnel::rnn::detail
