#include "runnel/rnn/attention.h"

#include <cmath>
#include <numeric>

#include "rnn/rnn_testing.h"
#include "runnel/rnn/decoding.h"

namespace runnel::rnn {
namespace {

// The reference works on one query at a time, with plain loops.
using Vector = std::vector<double>;
using Score = std::function<double(const Vector& query, const Vector& value)>;

constexpr int64_t batch = 3, positions = 4, depth = 3, units = 2;
constexpr std::array<int, batch> lengths{4, 2, 0};

Tensor memory(DType dtype = DType::float32) { return wave({batch, positions, depth}, 20, dtype); }
Vector weights(int64_t size, int index) { return as_doubles(wave({size}, index)); }
double dot(const Vector& a, const Vector& b) { return std::inner_product(a.begin(), a.end(), b.begin(), 0.0); }

Vector row(const Tensor& rows, int64_t index) {
  const Vector all = as_doubles(rows);
  return {all.begin() + index * rows.shape()[-1], all.begin() + (index + 1) * rows.shape()[-1]};
}

Vector joined(Vector a, const Vector& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

/// The product with the model's variable number `index`.
Vector times(const Vector& x, int index, int64_t columns = units) {
  const Vector matrix = weights(std::ssize(x) * columns, index);
  Vector y(columns);
  for (size_t i = 0; i < matrix.size(); ++i) y[i % columns] += x[i / columns] * matrix[i];
  return y;
}

struct Found {
  Vector context = Vector(depth);
  Vector alignments = Vector(positions);
};

Found look_up(const Score& score, const Vector& query, int64_t sequence) {
  Found found;
  const auto value = [&](int i) { return row(memory(), sequence * positions + i); };
  if (lengths[sequence] == 0) return {.alignments = Vector(positions, 1.0 / positions)};
  for (int i = 0; i < lengths[sequence]; ++i) found.alignments[i] = std::exp(score(query, value(i)));
  const double total = std::reduce(found.alignments.begin(), found.alignments.end());
  for (int i = 0; i < positions; ++i) {
    found.alignments[i] /= total;
    for (int j = 0; j < depth; ++j) found.context[j] += found.alignments[i] * value(i)[j];
  }
  return found;
}

Score luong_score(int index, double scale = 1) {
  return [=](const Vector& query, const Vector& value) { return scale * dot(query, times(value, index)); };
}

Score bahdanau_score(const Vector& v, const Vector& bias) {
  return [=](const Vector& query, const Vector& value) {
    Vector hidden = times(value, 0);
    for (int i = 0; i < units; ++i) hidden[i] = std::tanh(hidden[i] + times(query, 1)[i] + bias[i]);
    return dot(v, hidden);
  };
}

/// With two queries for each sequence, as a beam search of width two has.
void expect_scores(const Attention& attention, const Score& score) {
  const Tensor queries = wave({2 * batch, units}, 30);
  Found all{{}, {}};
  for (int i = 0; i < 2 * batch; ++i) {
    const Found found = look_up(score, row(queries, i), i / 2);
    all = {joined(all.context, found.context), joined(all.alignments, found.alignments)};
  }
  const Model model = [&](const Operands& in) {
    const auto [context, alignments] = attention({in[0], in[1]})(in[2]);
    return Operands{context, alignments};
  };
  expect_everywhere(
      model, {memory(), tensor<int>(lengths), queries},
      {tensor<float>(all.context, {2 * batch, depth}), tensor<float>(all.alignments, {2 * batch, positions})});
}

TEST(LuongAttention, FollowsThePaper) {
  expect_scores(luong_attention(units), luong_score(0));
  expect_scores(luong_attention(units, {.scale = true}), luong_score(0, weights(1, 1)[0]));
}

TEST(BahdanauAttention, FollowsThePaper) {
  Vector v = weights(units, 2);
  expect_scores(bahdanau_attention(units), bahdanau_score(v, Vector(units)));
  const double factor = weights(1, 3)[0] / std::sqrt(dot(v, v));
  for (double& element : v) element *= factor;
  expect_scores(bahdanau_attention(units, {.normalize = true}), bahdanau_score(v, weights(units, 4)));
}

TEST(Attention, TakesAnyScoreAndProbability) {
  const Attention plain{
      .score = [](auto& queries, auto& keys) { return linalg::batch_matmul_v2(queries, keys, {.adj_y = true}); },
      .probability = [](const AnyOperand& scores) { return 2 * scores; }};
  const Attended found = plain({constant<float>(tensor<float>({{{1, 0}, {1, 2}}}))})(constant<float>({{1, 1}}));
  expect_near(found.alignments, tensor<float>({{2, 6}}));
  expect_near(found.context, tensor<float>({{8, 12}}));
}

/// A cell whose output is its input through the model's variable number 2.
Cell linear_cell() {
  const Weights own("linear");
  return Cell({}, [=](const AnyOperand& x, const State&) {
    return Step<>{matmul(x, own.get(x.scope(), "kernel", {x.shape()[1], units}, {.dtype = x.dtype()}))};
  });
}

TEST(AttentionWrapper, FeedsTheAttentionOfAllMechanismsToTheNextStep) {
  constexpr int64_t steps = 2;
  const Tensor inputs = wave({batch, steps, 1}, 40);
  Vector outputs, alignments;
  for (int sequence = 0; sequence < batch; ++sequence) {
    Vector attention(1 + 2);
    for (int step = 0; step < steps; ++step) {
      const Vector query = times(joined(row(inputs, sequence * steps + step), attention), 2);
      const Found first = look_up(luong_score(0), query, sequence), second = look_up(luong_score(1), query, sequence);
      attention = joined(times(joined(query, first.context), 3, 1), times(joined(query, second.context), 4, 2));
      outputs = joined(outputs, attention);
      alignments = joined(alignments, second.alignments);
    }
  }
  const AttentionWrapper wrapper(linear_cell(), {luong_attention(units), luong_attention(units)},
                                 {.layer_sizes = {1, 2}, .record_alignments = true});
  const Model model = [&](const Operands& in) {
    const Unrolled<> unrolled = dynamic_rnn(wrapper(in[1], in[2]), in[0]);
    return Operands{unrolled.outputs, unrolled.records[1]};
  };
  expect_everywhere(model, {inputs, memory(), tensor<int>(lengths)},
                    {tensor<float>(outputs, {batch, steps, 3}), tensor<float>(alignments, {batch, steps, positions})});
}

TEST(AttentionWrapper, CanGiveTheCellsOwnOutputAndChooseItsInput) {
  const Cell inner = gru_cell(units);
  const Attention attention = bahdanau_attention(5);
  const AttentionWrapper wrapper(inner, attention,
                                 {.cell_input = [](auto& input, auto&) { return input; }, .output_attention = false});
  const auto values = constant<float>(memory());
  const Cell cell = wrapper(values);
  const Unrolled<float> unrolled = dynamic_rnn(cell, values);
  expect_near(unrolled.outputs, dynamic_rnn(inner, values).outputs.tensor(), six_digits);
  expect_near(unrolled.state[1], attention({values})(unrolled.state[0]).context.tensor(), six_digits);
  EXPECT_EQ(cell.variables().size(), 6U);
}

TEST(AttentionWrapper, HasGradients) {
  const AttentionWrapper wrapper(lstm_cell(units),
                                 {luong_attention(units, {.scale = true}), bahdanau_attention(3, {.normalize = true})},
                                 {.layer_sizes = {2, 2}, .record_alignments = true});
  const Model model = [&](const Operands& in) {
    const Unrolled<> unrolled = dynamic_rnn(wrapper(in[0], in[1]), in[2]);
    return Operands{unrolled.outputs, unrolled.records[0]};
  };
  expect_gradients_everywhere(model,
                              {memory(DType::float64), tensor<int>(lengths), wave({batch, 2, 1}, 5, DType::float64)});
}

TEST(AttentionWrapper, GivesABeamSearchTheSameWithATiledMemory) {
  const AttentionWrapper wrapper(gru_cell(units), luong_attention(units), {.record_alignments = true});
  const Model model = [&](const Operands& in) {
    Operands results;
    for (const int64_t copies : {1, 2}) {
      const Decoder decoder{.cell = wrapper(tile_for_beam_search(in[0], copies), tile_for_beam_search(in[1], copies)),
                            .embed = [](const AnyOperand& tokens) { return one_hot(tokens, depth, 1.0F, 0.0F); }};
      const Beams beams = beam_search(decoder, zeros_like(in[1]), {.max_length = 3, .width = 2});
      results.insert(results.end(), {beams.scores, beams.records[0]});
    }
    return results;
  };
  const std::vector<Tensor> results = run_everywhere(model, {memory(), tensor<int>(lengths)});
  expect_near(results[0], results[2], six_digits);
  expect_near(results[1], results[3], six_digits);
}

TEST(AttentionWrapper, NamesWhatIsWrong) {
  const auto values = constant<float>(memory());
  const Attention luong = luong_attention(units);
  expect_throws([&] { luong({values[0]}); }, "[batch, positions, depth]");
  expect_throws([&] { luong({values})(values[0]); }, "equally many rows");
  expect_throws([&] { dynamic_rnn(AttentionWrapper(gru_cell(5), luong)(values), values); }, "its queries have 5");
  expect_throws([&] { AttentionWrapper(gru_cell(2), luong, {.layer_sizes = {1, 2}}); }, "2 attention layers for 1");
  expect_throws([&] { AttentionWrapper(gru_cell(2), luong)(std::vector<Memory>()); }, "0 memories for 1");
}

}  // namespace
}  // namespace runnel::rnn
