#pragma once

// Producing sequences of tokens with a cell: from known targets, one token at a time, or by beam search. A graph gets
// one loop of standard ops, which TensorFlow runs too. See docs/sequences.md.

#include <variant>

#include "runnel/rnn/sequence.h"

namespace runnel::rnn {

/// A model of the next token. Each way to decode also takes `start_tokens`: the first input of each of the batch.
struct Decoder {
  Cell cell;
  /// From int32 tokens [rows] to the cell's inputs.
  Transform embed;
  /// From the cell's outputs to logits [rows, vocabulary]. Without it, they are the outputs.
  Transform logits;
  /// Ends a sequence, and counts towards its length. With none, all sequences have the greatest length.
  std::optional<int32_t> end_token;
};

/// Options of `teacher_forcing`.
struct TeacherOptions {
  /// As in `SequenceOptions`.
  State initial_state;
  AnyOperand lengths;
};

/// The logits [batch, time, vocabulary] for `targets` [batch, time], where each step is fed the target before it.
Unrolled<> teacher_forcing(const Decoder& decoder, const AnyOperand& start_tokens, const AnyOperand& targets,
                           const TeacherOptions& options = {});

/// A number of steps: an integer, or a scalar operand.
using StepLimit = std::variant<int64_t, AnyOperand>;

/// From logits [batch, vocabulary] to an integer token for each of the batch.
using Sampler = Transform;

/// Picks the likeliest token.
Sampler greedy();
/// Draws a token from the softmax of the logits over `temperature`. Each run of a graph draws anew.
Sampler sampling(double temperature = 1);

/// Options of `decode`.
struct DecodeOptions {
  /// What it lacks at its end is zeros.
  State initial_state;
  StepLimit max_length = 100;
  Sampler sampler = greedy();
};

/// Time runs until the last sequence has ended. Past a sequence's end its tokens are the end token and the rest zeros.
struct Decoded {
  /// [batch, time].
  Operand<int32_t> tokens;
  /// [batch].
  Operand<int32_t> lengths;
  /// [batch, time, vocabulary].
  AnyOperand logits;
  /// That after the step which gave each sequence's last token.
  State state;
  /// The cell's records, each [batch, time, ...].
  std::vector<AnyOperand> records;
};

/// Feeds each step the token that the sampler picked at the one before.
Decoded decode(const Decoder& decoder, const AnyOperand& start_tokens, const DecodeOptions& options = {});

/// From lengths to what a sequence's log probability is divided by. It keeps short sequences from always winning.
using LengthPenalty = std::function<Operand<float>(const Operand<float>& lengths)>;

/// One.
LengthPenalty no_penalty();
/// length ^ alpha.
LengthPenalty exponential_penalty(double alpha);
/// ((5 + length) / 6) ^ alpha, from Google's translation system (Wu et al., 2016).
LengthPenalty google_penalty(double alpha);

/// Options of `beam_search`.
struct BeamOptions {
  /// With one row for each of the batch: the search tiles it. What it lacks at its end is zeros.
  State initial_state;
  StepLimit max_length = 100;
  int64_t width = 4;
  LengthPenalty length_penalty = no_penalty();
};

/// The beams of each of the batch, best first. Where there are fewer sequences than beams, the rest score -infinity.
struct Beams {
  /// [batch, width, time], filled up with the end token.
  Operand<int32_t> tokens;
  /// [batch, width].
  Operand<int32_t> lengths;
  /// [batch, width].
  Operand<float> log_probabilities;
  /// [batch, width]: the log probabilities over the length penalty.
  Operand<float> scores;
  /// Each [batch * width, ...].
  State state;
  /// The cell's records along each beam, each [batch, width, time, ...].
  std::vector<AnyOperand> records;
};

/// Keeps the `width` sequences with the best scores at each step, ended ones among them, until all have ended.
Beams beam_search(const Decoder& decoder, const AnyOperand& start_tokens, const BeamOptions& options = {});

namespace detail {

AnyOperand tile_for_beam_search(const AnyOperand& x, int64_t width);
AnyOperand gather_tree(const AnyOperand& values, const AnyOperand& parents);

}  // namespace detail

/// Repeats each row `width` times. A beam search needs it for what its cell uses besides state and attention memory.
template <class T>
Operand<T> tile_for_beam_search(const Operand<T>& x, int64_t width) {
  return Operand<T>(detail::tile_for_beam_search(x, width));
}

/// Follows each last beam back to the start. `parents` [time, batch, width] says which beam of the step before each one
/// went on from. Gives `values` [time, batch, width, ...] as they were along the way.
template <class T>
Operand<T> gather_tree(const Operand<T>& values, const AnyOperand& parents) {
  return Operand<T>(detail::gather_tree(values, parents));
}

}  // namespace runnel::rnn
