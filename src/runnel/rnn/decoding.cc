#include "runnel/rnn/decoding.h"

#include <algorithm>
#include <limits>

#include "runnel/api/nn.h"
#include "runnel/api/random.h"
#include "runnel/functions/masks.h"
#include "runnel/graph/operators.h"
#include "runnel/rnn/axes.h"
#include "runnel/rnn/scan.h"
#include "runnel/variables/random_key.h"

namespace runnel::rnn {
namespace {

using Operands = std::vector<AnyOperand>;

constexpr float impossible = -std::numeric_limits<float>::infinity();

AnyOperand checked_start(const Decoder& decoder, const AnyOperand& start_tokens) {
  if (!decoder.embed) throw InvalidArgument("a decoder needs a function that embeds its tokens");
  return as_indices(start_tokens, {unknown}, "the start tokens");
}

AnyOperand step_count(Scope scope, const StepLimit& limit) {
  if (const auto* operand = std::get_if<AnyOperand>(&limit)) return as_indices(*operand, {}, "max_length");
  const int64_t steps = std::get<int64_t>(limit);
  if (steps < 0) throw InvalidArgument("max_length cannot be negative, and is {}", steps);
  return constant<int32_t>(scope, std::min<int64_t>(steps, std::numeric_limits<int32_t>::max()));
}

AnyOperand logits_of(const Decoder& decoder, const AnyOperand& outputs) {
  const AnyOperand logits = decoder.logits ? decoder.logits(outputs) : outputs;
  if (logits.shape().rank() != 2) {
    throw InvalidArgument("a decoder's logits must be [rows, vocabulary], not {}", logits.shape());
  }
  const int64_t vocabulary = logits.shape()[1];
  if (decoder.end_token && (*decoder.end_token < 0 || (vocabulary != unknown && *decoder.end_token >= vocabulary))) {
    throw InvalidArgument("the end token {} is not among those of logits {}", *decoder.end_token, logits.shape());
  }
  return logits;
}

/// Where each sequence stands: a row of each operand. A loop carries it flat.
struct Progress {
  State state;
  AnyOperand tokens;
  AnyOperand lengths;
  AnyOperand is_open;

  static Progress start(const Decoder& decoder, const AnyOperand& tokens, const State& initial_state) {
    return {decoder.cell.zero_state(decoder.embed(tokens), initial_state), tokens, zeros_like(tokens),
            fill(pack({size_along(tokens, 0)}), true)};
  }

  static Progress from(Operands flat) {
    const Operands last = take_last(flat, 3);
    return {std::move(flat), last[0], last[1], last[2]};
  }

  Operands flat() const { return joined(state, {tokens, lengths, is_open}); }

  /// Steps the cell for the sequences that are open. The output is the logits.
  Step<> step(const Decoder& decoder) {
    Step<> next = decoder.cell(decoder.embed(tokens), state);
    next.output = logits_of(decoder, next.output);
    for (AnyOperand& record : next.records) record = keep_rows(is_open, record);
    state = select_rows(is_open, next.state, state);
    lengths = lengths + cast<int32_t>(is_open);
    return next;
  }

  void append(const Decoder& decoder, const AnyOperand& picked) {
    tokens = decoder.end_token ? math::select(is_open, picked, *decoder.end_token) : picked;
    if (decoder.end_token) is_open = tokens != *decoder.end_token;
  }
};

/// Both loops carry a `Progress` last.
AnyOperand is_any_open(const Operands& carried) { return math::reduce_any(carried.back()); }

/// The beams are rows, `width` in a row for each of the batch. The loop carries their log probabilities first.
class BeamSearch {
 public:
  BeamSearch(const Decoder& decoder, const BeamOptions& options, AnyOperand batch_size)
      : decoder_(decoder),
        options_(options),
        batch_size_(std::move(batch_size)),
        width_(constant<int32_t>(batch_size_.scope(), options.width)) {}

  Beams run(const AnyOperand& start_tokens) const {
    Operands start = Progress::start(decoder_, start_tokens, options_.initial_state).flat();
    for (AnyOperand& x : start) x = detail::tile_for_beam_search(x, options_.width);
    // The beams begin alike, so only one may count, or they would all pick the same token.
    const AnyOperand first_only = one_hot(zeros_like(start_tokens), width_, 0.0F, impossible);
    auto [carried, recorded] = run_scan({.steps = step_count(start_tokens.scope(), options_.max_length),
                                         .carried = joined({as_rows(first_only)}, start),
                                         .goes_on = is_any_open,
                                         .body = [&](auto&, auto&, const Operands& now) { return pass(now); }},
                                        batch_size_);
    const AnyOperand parents = take_last(recorded, 1)[0];
    for (AnyOperand& x : recorded) x = move_first_axis(detail::gather_tree(x, parents), 2);
    const Progress end = Progress::from({carried.begin() + 1, carried.end()});
    return {.tokens = recorded[0].as<int32_t>(),
            .lengths = by_batch(end.lengths).as<int32_t>(),
            .log_probabilities = by_batch(carried[0]).as<float>(),
            .scores = by_batch(carried[0] / penalty(math::maximum(end.lengths, 1))).as<float>(),
            .state = end.state,
            .records = {recorded.begin() + 1, recorded.end()}};
  }

 private:
  AnyOperand as_rows(const AnyOperand& x) const { return with_leading_axes(x, 2, {batch_size_ * width_}); }
  AnyOperand by_batch(const AnyOperand& x) const { return with_leading_axes(x, 1, {batch_size_, width_}); }

  AnyOperand penalty(const AnyOperand& lengths) const { return options_.length_penalty(cast<float>(lengths)); }

  /// A beam that has ended goes on in one way only, with the end token and at no cost.
  AnyOperand token_log_probabilities(const AnyOperand& logits, const AnyOperand& is_open) const {
    const AnyOperand open = nn::log_softmax(cast_to(logits, DType::float32));
    if (!decoder_.end_token) return select_rows(is_open, open, constant(logits.scope(), impossible));
    return select_rows(is_open, open, one_hot(*decoder_.end_token, size_along(logits, 1), 0.0F, impossible));
  }

  /// Records the tokens, the cell's records and the parents.
  Pass pass(const Operands& carried) const {
    Progress beams = Progress::from({carried.begin() + 1, carried.end()});
    const Step<> next = beams.step(decoder_);
    const AnyOperand vocabulary = size_along(next.output, 1);
    const AnyOperand totals = expand_dims(carried[0], 1) + token_log_probabilities(next.output, beams.is_open);
    const AnyOperand scores = totals / expand_dims(penalty(math::maximum(beams.lengths, 1)), 1);

    const AnyOperand candidates = pack({batch_size_, width_ * vocabulary});
    const AnyOperand best = nn::top_k(reshape(scores, candidates), width_).indices;
    const AnyOperand parents = best / vocabulary;
    const AnyOperand parent_rows = as_rows(parents + expand_dims(range(0, batch_size_, 1) * width_, 1));
    const AnyOperand kept = as_rows(gather(reshape(totals, candidates), best, 1, {.batch_dims = 1}));

    Operands flat = beams.flat();
    for (AnyOperand& x : flat) x = gather(x, parent_rows, 0);
    beams = Progress::from(flat);
    beams.append(decoder_, as_rows(best % vocabulary));
    beams.is_open = beams.is_open && kept > impossible;

    Operands recorded{by_batch(beams.tokens)};
    for (const AnyOperand& record : next.records) recorded.push_back(by_batch(gather(record, parent_rows, 0)));
    return {joined({kept}, beams.flat()), joined(recorded, {parents})};
  }

  const Decoder& decoder_;
  const BeamOptions& options_;
  AnyOperand batch_size_;
  AnyOperand width_;
};

}  // namespace

Unrolled<> teacher_forcing(const Decoder& decoder, const AnyOperand& start_tokens, const AnyOperand& targets,
                           const TeacherOptions& options) {
  const AnyOperand start = checked_start(decoder, start_tokens);
  const AnyOperand known = as_indices(targets, {start.shape()[0], unknown}, "the targets");
  const AnyOperand fed = concat({expand_dims(start, 1), known}, 1)[{Slice{}, Slice{0, -1}}];
  Unrolled<> unrolled =
      detail::dynamic_rnn(decoder.cell, map_rows(fed, decoder.embed), {options.initial_state, options.lengths});
  unrolled.outputs = map_rows(unrolled.outputs, [&](const AnyOperand& rows) { return logits_of(decoder, rows); });
  if (options.lengths.valid()) {
    const AnyOperand is_present = sequence_mask(options.lengths, size_along(known, 1));
    unrolled.outputs = keep_rows(is_present, unrolled.outputs);
  }
  return unrolled;
}

Sampler greedy() {
  return [](const AnyOperand& logits) { return math::arg_max<int32_t>(logits, -1); };
}

Sampler sampling(double temperature) {
  if (!(temperature > 0)) throw InvalidArgument("the temperature must be positive, not {}. Use greedy().", temperature);
  return [temperature](const AnyOperand& logits) {
    const FreshRandomKeys at_each_run;
    const auto drawn = random::stateless_multinomial<int32_t>(logits / temperature, 1, random_key(logits.scope()));
    return squeeze(drawn, {.squeeze_dims = {1}});
  };
}

Decoded decode(const Decoder& decoder, const AnyOperand& start_tokens, const DecodeOptions& options) {
  if (!options.sampler) throw InvalidArgument("decoding needs a sampler, such as greedy()");
  const NameScope name(start_tokens.scope(), "decode");
  const AnyOperand start = checked_start(decoder, start_tokens);
  const auto body = [&](const AnyOperand& /*time*/, const Operands& /*rows*/, const Operands& carried) {
    Progress progress = Progress::from(carried);
    const Step<> next = progress.step(decoder);
    const AnyOperand logits = keep_rows(progress.is_open, next.output);
    progress.append(decoder, as_indices(options.sampler(logits), start.shape(), "the sampler's tokens"));
    return Pass{progress.flat(), joined({progress.tokens, logits}, next.records)};
  };
  auto [carried, recorded] = run_scan({.steps = step_count(start.scope(), options.max_length),
                                       .carried = Progress::start(decoder, start, options.initial_state).flat(),
                                       .goes_on = decoder.end_token ? is_any_open : nullptr,
                                       .body = body},
                                      size_along(start, 0));
  for (AnyOperand& x : recorded) x = move_first_axis(x, 1);
  const Progress end = Progress::from(carried);
  return {recorded[0].as<int32_t>(), end.lengths.as<int32_t>(), recorded[1], end.state,
          Operands(recorded.begin() + 2, recorded.end())};
}

LengthPenalty no_penalty() {
  return [](const Operand<float>& lengths) { return ones_like(lengths); };
}

LengthPenalty exponential_penalty(double alpha) {
  return [alpha](const Operand<float>& lengths) { return math::pow(lengths, alpha); };
}

LengthPenalty google_penalty(double alpha) {
  return [alpha](const Operand<float>& lengths) { return math::pow((5 + lengths) / 6, alpha); };
}

Beams beam_search(const Decoder& decoder, const AnyOperand& start_tokens, const BeamOptions& options) {
  check_at_least(options.width, 1, "the beam's width");
  if (!options.length_penalty) throw InvalidArgument("a beam search needs a length penalty, such as no_penalty()");
  const NameScope name(start_tokens.scope(), "beam_search");
  const AnyOperand start = checked_start(decoder, start_tokens);
  return BeamSearch(decoder, options, size_along(start, 0)).run(start);
}

AnyOperand detail::tile_for_beam_search(const AnyOperand& x, int64_t width) {
  check_at_least(width, 1, "the beam's width");
  check_min_rank(x, 1, "what is tiled for a beam search", "[batch, ...]");
  std::vector<int64_t> multiples(x.shape().rank() + 1, 1);
  multiples[1] = width;
  return with_leading_axes(tile(expand_dims(x, 1), multiples), 2, {size_along(x, 0) * width});
}

AnyOperand detail::gather_tree(const AnyOperand& values, const AnyOperand& parents) {
  check_min_rank(values, 3, "the values of a tree of beams", "[time, batch, width, ...]");
  const AnyOperand links = as_indices(parents, values.shape().slice(0, 3), "the beams' parents");
  const AnyOperand batch_size = size_along(links, 1);
  const AnyOperand width = size_along(links, 2);
  const auto body = [](const AnyOperand& /*time*/, const Operands& rows, const Operands& beams) {
    return Pass{{gather(rows[0], beams[0], 1, {.batch_dims = 1})}, beams};
  };
  const Pass paths = run_scan({.steps = size_along(links, 0),
                               .inputs = {links},
                               .carried = {broadcast_to(range(0, width, 1), pack({batch_size, width}))},
                               .backwards = true,
                               .body = body},
                              batch_size);
  return gather(values, paths.recorded[0], 2, {.batch_dims = 2});
}

}  // namespace runnel::rnn
