#include "runnel/rnn/decoding.h"

#include <algorithm>
#include <cmath>

#include "rnn/rnn_testing.h"
#include "runnel/runtime/eager.h"
#include "runnel/runtime/session.h"

namespace runnel::rnn {
namespace {

// A language of three tokens, where the odds of the next depend on the sum of all that the cell has been fed.
constexpr int end = 0;
constexpr int vocabulary = 3;
constexpr int max_length = 4;
constexpr std::array<std::array<float, vocabulary>, 5> odds{{{0.33F, 0.45F, 0.22F},
                                                             {0.11F, 0.29F, 0.60F},
                                                             {0.52F, 0.31F, 0.17F},
                                                             {0.07F, 0.80F, 0.13F},
                                                             {0.71F, 0.19F, 0.10F}}};

Decoder summing_decoder(std::optional<int32_t> end_token = end) {
  return {.cell = summing_cell(),
          .embed = [](const AnyOperand& tokens) { return expand_dims(cast<float>(tokens), 1); },
          .logits =
              [](const AnyOperand& sums) {
                const auto rows = cast<int32_t>(sums[{Slice{}, 0}]) % std::ssize(odds);
                return gather(math::log(constant<float>(sums.scope(), odds)), rows, 0);
              },
          .end_token = end_token};
}

struct Sentence {
  std::vector<int> tokens;
  double log_probability = 0;
  double score = 0;
};

/// Every sentence that has ended or is as long as it may be.
void list_sentences(const Sentence& start, int sum, std::vector<Sentence>& all) {
  for (int token = 0; token < vocabulary; ++token) {
    Sentence longer{start.tokens, start.log_probability + std::log(odds[sum % odds.size()][token])};
    longer.tokens.push_back(token);
    if (token == end || longer.tokens.size() == max_length) {
      all.push_back(longer);
    } else {
      list_sentences(longer, sum + token, all);
    }
  }
}

Model search(int64_t width, const LengthPenalty& penalty = no_penalty()) {
  return [=](const Operands& in) {
    const Beams beams = beam_search(summing_decoder(), in[0], {{in[1]}, max_length, width, penalty});
    return Operands{beams.tokens, beams.lengths,  beams.log_probabilities,
                    beams.scores, beams.state[0], beams.records[0]};
  };
}

void expect_exhaustive(const LengthPenalty& penalty, const std::function<double(double)>& divisor) {
  constexpr int64_t width = 31;  // As many as there are sentences.
  std::vector<int> tokens, lengths;
  std::vector<double> log_probabilities, scores, sums, fed;
  for (const auto& [start, sum] : {std::pair{0, 0}, {1, 2}}) {
    std::vector<Sentence> all;
    list_sentences({}, start + sum, all);
    for (Sentence& one : all) one.score = one.log_probability / divisor(static_cast<double>(one.tokens.size()));
    std::ranges::sort(all, std::greater(), &Sentence::score);
    for (const Sentence& one : all) {
      lengths.push_back(static_cast<int>(one.tokens.size()));
      log_probabilities.push_back(one.log_probability);
      scores.push_back(one.score);
      sums.push_back(sum);
      for (size_t i = 0; i < max_length; ++i) {
        tokens.push_back(i < one.tokens.size() ? one.tokens[i] : end);
        fed.push_back(i == 0 ? start : i < one.tokens.size() ? one.tokens[i - 1] : 0);
        sums.back() += fed.back();
      }
    }
  }
  expect_everywhere(search(width, penalty), {tensor<int>({0, 1}), tensor<float>({{0}, {2}})},
                    {tensor<int>(tokens, {2, width, max_length}), tensor<int>(lengths, {2, width}),
                     tensor<float>(log_probabilities, {2, width}), tensor<float>(scores, {2, width}),
                     tensor<float>(sums, {2 * width, 1}), tensor<float>(fed, {2, width, max_length, 1})});
}

TEST(BeamSearch, MatchesAnExhaustiveSearchWithEachPenalty) {
  expect_exhaustive(no_penalty(), [](double) { return 1; });
  expect_exhaustive(exponential_penalty(1.5), [](double length) { return std::pow(length, 1.5); });
  expect_exhaustive(google_penalty(0.6), [](double length) { return std::pow((5 + length) / 6, 0.6); });
}

TEST(BeamSearch, KeepsABeamThatEndedEarlyAndFindsWhatGreedMisses) {
  const std::vector inputs{tensor<int>({0}), tensor<float>({{0}})};
  expect_near(run_everywhere(search(1), inputs)[0], tensor<int>({{{1, 2, 1, end}}}));
  const std::vector<Tensor> two = run_everywhere(search(2), inputs);
  expect_near(two[0], tensor<int>({{{end, end, end, end}, {1, 2, 1, end}}}));
  expect_near(two[1], tensor<int>({{1, 4}}));
}

TEST(BeamSearch, StopsOnceAllHaveEnded) {
  const Beams beams = beam_search(summing_decoder(), constant({4}), {.max_length = 1'000'000, .width = 1});
  expect_near(beams.tokens, tensor<int>({{{end}}}));
}

TEST(BeamSearch, ScoresSpareBeamsAsImpossible) {
  const Beams beams = beam_search(summing_decoder(std::nullopt), constant({0}), {.max_length = 1, .width = 4});
  expect_near(math::exp(beams.scores), tensor<float>({{0.45, 0.33, 0.22, 0}}), six_digits);
}

TEST(GatherTree, FollowsParentsBackwards) {
  expect_everywhere(
      [](const Operands& in) { return Operands{gather_tree(in[0], in[1])}; },
      {tensor<int>({{{1, 2, 3}}, {{4, 5, 6}}, {{7, 8, 9}}}), tensor<int>({{{0, 0, 0}}, {{0, 1, 1}}, {{2, 1, 0}}})},
      {tensor<int>({{{2, 2, 1}}, {{6, 5, 4}}, {{7, 8, 9}}})});
}

TEST(TileForBeamSearch, RepeatsEachRow) {
  expect_near(tile_for_beam_search(constant({{1, 2}, {3, 4}}), 2), tensor<int>({{1, 2}, {1, 2}, {3, 4}, {3, 4}}));
}

TEST(Decode, GreedilyUntilTheLastSequenceHasEndedAndAsTeacherForcingWould) {
  const Model model = [](const Operands& in) {
    const Decoded decoded = decode(summing_decoder(), in[0], {.max_length = in[1]});
    const Unrolled<> forced = teacher_forcing(summing_decoder(), in[0], decoded.tokens, {.lengths = decoded.lengths});
    return Operands{decoded.tokens, decoded.lengths, decoded.state[0],   decoded.logits,
                    forced.outputs, forced.state[0], decoded.records[0], forced.records[0]};
  };
  const std::vector<Tensor> results = run_everywhere(model, {tensor<int>({1, 2, 3}), scalar(9)});
  expect_near(results[0], tensor<int>({{2, 1, end}, {end, end, end}, {1, end, end}}));
  expect_near(results[1], tensor<int>({3, 1, 2}));
  expect_near(results[2], tensor<float>({{4}, {2}, {4}}));
  expect_near(results[3], results[4]);
  expect_near(results[2], results[5]);
  expect_near(results[6], results[7]);
  expect_near(run_everywhere(model, {tensor<int>({1}), scalar(2)})[0], tensor<int>({{2, 1}}));
  expect_near(run_everywhere(model, {tensor<int>({1}), scalar(0)})[0], zeros<int>({1, 0}));
}

TEST(Decode, SamplesEachStepAfreshAtTheTemperature) {
  constexpr int count = 4000;
  Decoder constant_odds = summing_decoder(std::nullopt);
  constant_odds.embed = [](const AnyOperand& tokens) { return expand_dims(cast<float>(tokens * 0), 1); };
  Eager eager;
  const VariableStore store(eager, {.seed = 1});
  const auto tokens =
      decode(constant_odds, constant(eager, zeros<int>({count})), {.max_length = 2, .sampler = sampling(0.5)}).tokens;
  const auto share = [](const auto& condition) { return math::reduce_mean(cast<float>(condition)).item(); };
  const double total = 0.33 * 0.33 + 0.45 * 0.45 + 0.22 * 0.22;
  EXPECT_NEAR(share(tokens == 1), 0.45 * 0.45 / total, 0.03);
  EXPECT_LT(share(tokens[{Slice{}, 0}] == tokens[{Slice{}, 1}]), 0.5);
}

TEST(Decode, SamplesAnewAtEachRunOfAGraph) {
  Graph graph;
  const VariableStore store(graph, {.seed = 1});
  const auto tokens = decode(summing_decoder(std::nullopt), constant(graph, {0}), {.sampler = sampling()}).tokens;
  Session session(graph);
  session.run({}, store.initializer());
  EXPECT_FALSE(is_near(session.run({}, tokens), session.run({}, tokens)));
}

TEST(Decode, HasGradientsThroughItsLogitsAsTeacherForcingHas) {
  const Cell cell = gru_cell(vocabulary);
  const Model model = [&](const Operands& in) {
    const Decoder decoder{
        .cell = cell, .embed = [](auto& tokens) { return one_hot(tokens, vocabulary, 1.0, 0.0); }, .end_token = 2};
    return Operands{decode(decoder, in[1], {.initial_state = {in[0]}, .max_length = 3}).logits,
                    teacher_forcing(decoder, in[1], in[2], {.initial_state = {in[0]}}).outputs};
  };
  expect_gradients_everywhere(
      model, {wave({2, vocabulary}, 7, DType::float64), tensor<int>({0, 1}), tensor<int>({{1, 2}, {0, 1}})});
}

TEST(Decode, NamesWhatIsWrong) {
  const auto start = constant({0});
  expect_throws([&] { decode(summing_decoder(3), start); }, "end token 3");
  expect_throws([&] { decode(summing_decoder(), start, {.max_length = -1}); }, "negative");
  expect_throws([&] { decode(summing_decoder(), constant(0)); }, "start tokens must be integers of shape [?]");
  expect_throws([&] { decode({.cell = gru_cell(2)}, start); }, "embeds");
  expect_throws([&] { beam_search(summing_decoder(), start, {.width = 0}); }, "at least 1");
  expect_throws([] { sampling(0); }, "positive");
}

}  // namespace
}  // namespace runnel::rnn
