// Values that are said to be Keras's come from Keras 3, with `wave` for the inputs and weights.

#include "runnel/rnn/sequence.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "rnn/rnn_testing.h"
#include "runnel/api/nn.h"
#include "runnel/autodiff/gradients.h"
#include "runnel/runtime/eager.h"
#include "runnel/runtime/profile.h"
#include "runnel/runtime/session.h"
#include "runnel/runtime/traced_function.h"

namespace runnel::rnn {
namespace {

Tensor sequences(DType dtype = DType::float32) { return wave({2, 3, 2}, 9, dtype); }

Model outputs_of(const Cell& cell) {
  return [=](const Operands& in) { return Operands{dynamic_rnn(cell, in[0]).outputs}; };
}

void expect_outputs(const Cell& cell, const std::vector<float>& expected) {
  expect_everywhere(outputs_of(cell), {sequences()}, {tensor<float>(expected, {2, 3, 2})});
}

Model sums(const SequenceOptions& options) {
  return [=](const Operands& in) {
    const auto [outputs, state, records] = dynamic_rnn(
        summing_cell(), in[0],
        {.initial_state = {in[1]}, .lengths = in[2], .time_major = options.time_major, .backwards = options.backwards});
    return Operands{outputs, state[0], records[0]};
  };
}

Tensor columns(const Literal& rows) {
  const Tensor matrix = tensor<float>(rows);
  return matrix.reshaped(concatenate(matrix.shape(), {1}));
}

TEST(BasicCell, MatchesKeras) {
  expect_outputs(basic_cell(2), {0.369373, 0.217868, 0.412498, 0.053364, 0.557973, 0.285189, 0.600619, 0.476779,
                                 0.746992, 0.635826, 0.651231, 0.354225});
}

TEST(GRUCell, MatchesKerasInBothForms) {
  expect_outputs(gru_cell(2), {-0.139275, -0.167585, -0.285281, -0.295598, -0.352015, -0.312710, -0.074887, -0.096183,
                               -0.144196, -0.202927, -0.274230, -0.318382});
  expect_outputs(gru_cell(2, {.reset_after = false}),
                 {-0.175371, -0.176785, -0.327787, -0.303107, -0.402362, -0.287760, -0.123556, -0.078682, -0.213802,
                  -0.179704, -0.341272, -0.302566});
}

TEST(LSTMCell, MatchesKeras) {
  expect_outputs(lstm_cell(2), {-0.136981, -0.122371, -0.272055, -0.127047, -0.245684, -0.079411, -0.058775, -0.087100,
                                -0.111582, -0.135740, -0.240389, -0.151797});
  const Transform relu = [](const AnyOperand& x) { return nn::relu(x); };
  expect_outputs(lstm_cell(2, {.activation = relu, .weights = {.use_bias = false}}),
                 {0, 0, 0, 0, 0, 0.014314, 0.052940, 0.005528, 0.060509, 0.003242, 0.033218, 0.001872});
}

TEST(LSTMCell, PeepholesClipsAndProjectionFollowThePaper) {
  constexpr int units = 2;
  constexpr double cell_clip = 0.3;
  constexpr double projection_clip = 0.05;
  const auto kernel = as_doubles(wave({8}, 0)), recurrent = as_doubles(wave({8}, 1)), bias = as_doubles(wave({8}, 2));
  const auto peep = as_doubles(wave({3, units}, 3)), projection = as_doubles(wave({units}, 4));
  const auto sigmoid = [](double x) { return 1 / (1 + std::exp(-x)); };
  const std::vector<double> xs{2, -1, -3, 0.5, 4};
  std::vector<double> hs, c(units);
  for (const double x : xs) {
    double projected = 0;
    for (int u = 0; u < units; ++u) {
      const auto z = [&](int gate) {
        const int column = gate * units + u;
        return x * kernel[column] + (hs.empty() ? 0 : hs.back()) * recurrent[column] + bias[column];
      };
      c[u] = sigmoid(z(1) + peep[units + u] * c[u]) * c[u] + sigmoid(z(0) + peep[u] * c[u]) * std::tanh(z(2));
      c[u] = std::clamp(c[u], -cell_clip, cell_clip);
      projected += sigmoid(z(3) + peep[2 * units + u] * c[u]) * std::tanh(c[u]) * projection[u];
    }
    hs.push_back(std::clamp(projected, -projection_clip, projection_clip));
  }
  const Cell cell = lstm_cell(
      units, {.peepholes = true, .cell_clip = cell_clip, .projection = 1, .projection_clip = projection_clip});
  const Model model = [&](const Operands& in) {
    const Unrolled<> unrolled = dynamic_rnn(cell, in[0]);
    return Operands{unrolled.outputs, unrolled.state[1]};
  };
  expect_everywhere(model, {tensor<float>(xs, {1, 5, 1})}, {tensor<float>(hs, {1, 5, 1}), tensor<float>(c, {1, 2})});
}

TEST(LSTMCell, StartsAsKerasDoesAndNeedsNoStore) {
  const Cell cell = lstm_cell(2, {.forget_bias = 3});
  const auto x = constant<float>(wave({1, 5}, 0));
  const Step<float> step = cell(x, cell.zero_state(x));
  expect_near(step.state[0], step.output.tensor());
  const std::vector<AnyVariable> variables = stacked({cell, cell}).variables();
  ASSERT_EQ(variables.size(), 3U);
  EXPECT_EQ(variables[0].shape(), (Shape{5, 8}));
  expect_near(matmul(variables[1], variables[1], {.transpose_b = true}), tensor<float>({{1, 0}, {0, 1}}), six_digits);
  expect_near(variables[2].read(), tensor<float>({0, 0, 3, 3, 0, 0, 0, 0}));
}

TEST(Cell, NamesWhatIsWrong) {
  const auto x = constant<float>(sequences());
  const auto row = constant<float>(wave({2, 2}, 0));
  expect_throws([] { gru_cell(0); }, "at least 1");
  expect_throws([] { lstm_cell(2, {.projection_clip = 1}); }, "needs a projection");
  expect_throws([] { stacked({}); }, "at least one cell");
  expect_throws([] { with_dropout(gru_cell(2), {.state = 1.5}); }, "from 0 to 1");
  expect_throws([&] { lstm_cell(2)(row, {row}); }, "has 1 operands, but the cell's has 2");
  expect_throws([&] { dynamic_rnn(gru_cell(3), x, {.initial_state = {row}}); }, "[2, 2], but the cell's has [?, 3]");
  expect_throws([&] { dynamic_rnn(gru_cell(2), x, {.initial_state = {x[0]}}); }, "does not fit a batch of 2");
  expect_throws([&] { dynamic_rnn(gru_cell(2), x, {.lengths = constant({1})}); }, "integers of shape [2]");
  expect_throws([&] { dynamic_rnn(gru_cell(2), row); }, "[batch, features]");
  Graph graph;
  expect_throws([&] { dynamic_rnn(gru_cell(2), placeholder<float>(graph, "x", {2, 3, -1})); }, "must be known");
}

TEST(Stacked, MatchesKeras) {
  expect_outputs(stacked({lstm_cell(3), gru_cell(2)}), {0.241368, 0.253820, 0.315750, 0.350085, 0.339249, 0.378629,
                                                        0.245197, 0.243818, 0.343808, 0.351072, 0.365051, 0.390343});
}

TEST(WithResidual, CombinesInputAndOutput) {
  const auto x = constant<float>(sequences());
  const Cell cell = gru_cell(2);
  const Operand<float> plain = dynamic_rnn(cell, x).outputs;
  expect_near(dynamic_rnn(with_residual(cell), x).outputs, (x + plain).tensor());
  expect_near(dynamic_rnn(with_residual(cell, std::minus()), x).outputs, (x - plain).tensor());
}

TEST(WithDropout, DropsOtherElementsAtEachStep) {
  const Cell passing({}, [](const AnyOperand& x, const State&) { return Step<>{x}; });
  const auto kept_by = [&](DropoutRates rates) {
    Graph graph;
    const VariableStore store(graph, {.seed = 1});
    const auto y = dynamic_rnn(with_dropout(passing, rates), fill(constant(graph, {1, 2, 1000}), 1.0F)).outputs;
    Session session(graph);
    session.run({}, initialize_variables(graph));
    return as_doubles(session.run({}, y));
  };
  for (const DropoutRates rates : {DropoutRates{.input = 0.75}, DropoutRates{.output = 0.75}}) {
    const std::vector<double> kept = kept_by(rates);
    EXPECT_EQ(std::set(kept.begin(), kept.end()), (std::set{0.0, 4.0}));
    EXPECT_NEAR(static_cast<double>(std::ranges::count(kept, 4.0)), 500, 80);
    EXPECT_FALSE(std::equal(kept.begin(), kept.begin() + 1000, kept.begin() + 1000));
    EXPECT_EQ(kept, kept_by(rates));
  }
  EXPECT_NE(kept_by({.output = 0.5}), kept_by({.output = 0.5, .seed = 1}));
}

TEST(WithDropout, SparesTheMemoryOfAnLSTM) {
  const Cell cell = lstm_cell(50);
  const auto x = constant<float>(wave({2, 3}, 1));
  const Step<float> plain = cell(x, cell.zero_state(x));
  const Step<float> dropped = with_dropout(cell, {.state = 0.5})(x, cell.zero_state(x));
  expect_near(dropped.output, plain.output.tensor());
  expect_near(dropped.state[1], plain.state[1].tensor());
  EXPECT_GT(std::ranges::count(dropped.state[0].as<float>().values(), 0), 20);
}

TEST(OnDevice, PlacesTheStep) {
  Graph graph;
  const Cell cell = on_device(gru_cell(2), "/device:CPU:0");
  const auto x = placeholder<float>(graph, "x", {-1, 3});
  EXPECT_EQ(cell(x, cell.zero_state(x)).output.endpoint().node->device, "/device:CPU:0");
}

TEST(DynamicRNN, ZeroesOutputsAndKeepsTheStatePastEachLength) {
  const std::vector inputs{columns({{1, 2, 3}, {4, 5, 6}, {7, 8, 9}}), columns({10, 20, 30}),
                           tensor<int64_t>({3, 2, 0})};
  const Tensor records = columns({{1, 2, 3}, {4, 5, 0}, {0, 0, 0}});
  const Tensor state = columns({16, 29, 30});
  expect_everywhere(sums({}), inputs, {columns({{11, 13, 16}, {24, 29, 0}, {0, 0, 0}}), state, records});
  expect_everywhere(sums({.backwards = true}), inputs,
                    {columns({{16, 15, 13}, {29, 25, 0}, {0, 0, 0}}), state, records});
}

TEST(DynamicRNN, TakesTimeFirst) {
  expect_everywhere(sums({.time_major = true}),
                    {columns({{1, 2}, {3, 4}, {5, 6}}), columns({0, 10}), tensor<int>({3, 1})},
                    {columns({{1, 12}, {4, 0}, {9, 0}}), columns({9, 12}), columns({{1, 2}, {3, 0}, {5, 0}})});
}

TEST(DynamicRNN, TakesNoStepsAndNoSequences) {
  expect_everywhere(outputs_of(lstm_cell(3)), {zeros<float>({2, 0, 4})}, {zeros<float>({2, 0, 3})});
  expect_everywhere(outputs_of(lstm_cell(3)), {zeros<float>({0, 2, 4})}, {zeros<float>({0, 2, 3})});
}

TEST(DynamicRNN, KeepsTheSizesThatAGraphKnows) {
  Graph graph;
  const Unrolled<float> unrolled = dynamic_rnn(lstm_cell(3), placeholder<float>(graph, "x", {-1, 7, 4}));
  EXPECT_EQ(unrolled.outputs.shape(), (Shape{-1, 7, 3}));
  EXPECT_EQ(unrolled.state[1].shape(), (Shape{-1, 3}));
}

TEST(DynamicRNN, RunsInATracedFunction) {
  const Cell cell = gru_cell(2);
  const auto x = constant<float>(sequences());
  const TracedFunction traced(
      [&](const Operand<float>& in) { return dynamic_rnn(cell, ensure_shape(in, {.shape = {-1, -1, 2}})).outputs; });
  const Operand<float> first = traced(x);
  expect_near(first, dynamic_rnn(cell, x).outputs.tensor(), six_digits);
}

TEST(DynamicRNN, IsUnrolledWithOneProductForEachWeightsGradient) {
  Graph graph;
  const Cell cell = lstm_cell(32);
  const auto x = placeholder<float>(graph, "x", {-1, -1, 16});
  const auto loss = math::reduce_sum(math::square(dynamic_rnn(cell, x).outputs));
  const auto [slope] = gradients(loss, cell.variables()[1]);
  Session session(graph, {.threads = 1});
  session.run({}, initialize_variables(graph));
  Profile profile;
  session.run(std::array{Feed(x, wave({4, 10, 16}, 0))}, std::array{slope.endpoint()}, {}, {.profile = &profile});
  const auto count = [&](std::string_view work) {
    return std::ranges::count_if(profile.steps, [&](const Profile::Step& step) { return step.work.starts_with(work); });
  };
  EXPECT_EQ(count("TensorList"), 0);
  EXPECT_EQ(count("matmul 32x128x40"), 1);
}

TEST(LastOutput, IsThatOfEachSequencesLastStep) {
  expect_everywhere([](const Operands& in) { return Operands{last_output(in[0]), last_output(in[0], in[1])}; },
                    {columns({{1, 2, 3}, {4, 5, 6}, {0, 0, 0}}), tensor<int>({9, 2, 0})},
                    {columns({3, 6, 0}), columns({3, 5, 0})});
}

TEST(BidirectionalRNN, MatchesKerasWithAMask) {
  const Cell forward = lstm_cell(1), backward = lstm_cell(1);
  const Model model = [&](const Operands& in) {
    const Bidirectional<> both = bidirectional_rnn(forward, backward, in[0], {.lengths = in[1]});
    return Operands{both.outputs, both.forward.state[1], both.backward.state[1]};
  };
  const Tensor outputs = tensor<float>({{{0.008732, -0.011123}, {-0.022921, 0.028721}, {-0.073107, 0.048831}},
                                        {{-0.044782, 0.018327}, {-0.031523, -0.016175}, {0, 0}}});
  expect_everywhere(model, {sequences(), tensor<int>({3, 2})},
                    {outputs, columns({-0.201624, -0.074832}), columns({-0.020246, 0.029771})});
}

TEST(BidirectionalRNN, HasGradientsThroughEveryCell) {
  const Cell forward = stacked({lstm_cell(3, {.peepholes = true, .projection = 2}), with_residual(gru_cell(2))});
  const Cell backward = stacked({basic_cell(3), gru_cell(2, {.reset_after = false})});
  const Model model = [&](const Operands& in) {
    const Bidirectional<> both = bidirectional_rnn(forward, backward, in[0], {.lengths = in[1]});
    return Operands{both.outputs, both.forward.state[1], both.backward.state[0]};
  };
  expect_gradients_everywhere(model, {sequences(DType::float64), tensor<int>({3, 2})});
}

}  // namespace
}  // namespace runnel::rnn
