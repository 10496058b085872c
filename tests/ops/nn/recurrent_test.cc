#include <cmath>
#include <limits>
#include <numeric>

#include "by_name.h"

namespace runnel {
namespace {

using Vector = std::vector<double>;

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

/// A network in cuDNN's canonical form, run one sequence and one unit at a time.
struct PlainNetwork {
  std::string mode;
  int64_t layers = 2;
  int64_t directions = 1;
  int64_t projected = 0;
  static constexpr int64_t inputs = 3;
  static constexpr int64_t units = 5;
  static constexpr int64_t steps = 4;

  int64_t gates() const { return mode == "lstm" ? 4 : mode == "gru" ? 3 : 1; }
  int64_t width() const { return projected > 0 ? projected : units; }
  int64_t passes() const { return layers * directions; }
  int64_t matrices_each() const { return 2 * gates() + (projected > 0 ? 1 : 0); }

  Attrs attrs() const {
    return {{"rnn_mode", mode},
            {"direction", directions == 2 ? "bidirectional" : "unidirectional"},
            {"num_proj", projected}};
  }

  /// The matrices, and then the biases.
  std::vector<Tensor> canonical() const {
    std::vector<Tensor> all;
    const auto add = [&](int64_t count, const Shape& shape) {
      while (count-- > 0) all.push_back(random_tensor<double>(shape, all.size() + 1));
    };
    for (int64_t pass = 0; pass < passes(); ++pass) {
      add(gates(), {units, pass < directions ? inputs : directions * width()});
      add(gates(), {units, width()});
      add(projected > 0 ? 1 : 0, {projected, units});
    }
    add(passes() * 2 * gates(), {units});
    return all;
  }

  Attrs canonical_attrs() const {
    Attrs all = attrs();
    all.set("num_params_weights", passes() * matrices_each());
    all.set("num_params_biases", passes() * 2 * gates());
    return all;
  }

  std::vector<Tensor> sizes() const {
    return {scalar(static_cast<int32_t>(layers)), scalar(int32_t{units}), scalar(int32_t{inputs})};
  }

  Tensor params() const {
    std::vector<Tensor> arguments = sizes();
    for (const Tensor& part : canonical()) arguments.push_back(part);
    return run_op("CudnnRNNCanonicalToParamsV2", arguments, canonical_attrs())[0];
  }

  static double dot(const Tensor& matrix, int64_t row, const Vector& x) {
    return std::inner_product(x.begin(), x.end(), matrix.values<double>().begin() + row * std::ssize(x), 0.0);
  }

  void step(const std::vector<Tensor>& all, int64_t pass, const Vector& x, Vector& h, Vector& c) const {
    const Tensor* matrices = &all[pass * matrices_each()];
    const Tensor* biases = &all[passes() * matrices_each() + pass * 2 * gates()];
    Vector next(units);
    for (int64_t u = 0; u < units; ++u) {
      const auto term = [&](int64_t i) {
        return dot(matrices[i], u, i < gates() ? x : h) + biases[i].values<double>()[u];
      };
      const auto sum = [&](int64_t gate) { return term(gate) + term(gates() + gate); };
      if (mode == "lstm") {
        c[u] = logistic(sum(1)) * c[u] + logistic(sum(0)) * std::tanh(sum(2));
        next[u] = logistic(sum(3)) * std::tanh(c[u]);
      } else if (mode == "gru") {
        next[u] = std::lerp(std::tanh(term(2) + logistic(sum(0)) * term(5)), h[u], logistic(sum(1)));
      } else {
        next[u] = mode == "rnn_relu" ? std::max(sum(0), 0.0) : std::tanh(sum(0));
      }
    }
    for (int64_t i = 0; i < width(); ++i) h[i] = projected > 0 ? dot(matrices[2 * gates()], i, next) : next[i];
  }

  static std::span<double> row(Tensor& array, int64_t major, int64_t sequence) {
    return array.values<double>().subspan((major * array.shape()[1] + sequence) * array.shape()[2], array.shape()[2]);
  }
  static Vector copy_of(std::span<const double> values) { return {values.begin(), values.end()}; }

  Expected run(Tensor x, const Tensor& first_h, const Tensor& first_c, std::span<const int32_t> lengths) const {
    const std::vector<Tensor> all = canonical();
    Tensor last_h = first_h.copy();
    Tensor last_c = first_c.copy();
    for (int64_t layer = 0; layer < layers; ++layer) {
      Tensor y = zeros<double>({steps, std::ssize(lengths), directions * width()});
      for (int64_t direction = 0; direction < directions; ++direction) {
        const int64_t pass = layer * directions + direction;
        for (int64_t b = 0; b < std::ssize(lengths); ++b) {
          Vector h = copy_of(row(last_h, pass, b));
          Vector c = copy_of(row(last_c, pass, b));
          for (int64_t i = 0; i < lengths[b]; ++i) {
            const int64_t t = direction == 0 ? i : lengths[b] - 1 - i;
            step(all, pass, copy_of(row(x, t, b)), h, c);
            std::ranges::copy(h, row(y, t, b).begin() + direction * width());
          }
          std::ranges::copy(h, row(last_h, pass, b).begin());
          std::ranges::copy(c, row(last_c, pass, b).begin());
        }
      }
      x = y;
    }
    return {x, last_h, mode == "lstm" ? last_c : scalar(0.0)};
  }

  /// `input`, `input_h`, `input_c` and `params`, for a batch of three.
  std::vector<Tensor> arguments() const {
    return {random_tensor<double>({steps, 3, inputs}, 101), random_tensor<double>({passes(), 3, width()}, 102),
            random_tensor<double>({passes(), 3, units}, 103), params()};
  }
};

const Tolerance tight{.absolute = 1e-11};

Tensor batch_major(const Tensor& array) { return run_op("Transpose", {array, tensor<int32_t>({1, 0, 2})})[0]; }
Tensor as(DType dtype, const Tensor& array) { return run_op("Cast", {array}, {{"DstT", dtype}})[0]; }

TEST(CudnnRNN, EachCellMatchesAPlainLoopOverSequencesOfAnyLength) {
  const Tensor lengths = tensor<int32_t>({4, 0, 2});
  for (const PlainNetwork& network :
       {PlainNetwork{"lstm"}, {"lstm", 2, 2, 2}, {"gru", 2, 2}, {"rnn_relu"}, {"rnn_tanh", 1, 2}}) {
    SCOPED_TRACE(network.mode);
    const std::vector<Tensor> in = network.arguments();
    expect_op(by_name("CudnnRNNV3", network.attrs(), 3), in[0], in[1], in[2], in[3], lengths,
              network.run(in[0], in[1], in[2], lengths.values<int32_t>()), tight);
  }
}

TEST(CudnnRNN, EarlierVersionsRunEveryStepInAnyType) {
  const PlainNetwork network{"lstm"};
  std::vector<Tensor> in = network.arguments();
  const Tensor expected = network.run(in[0], in[1], in[2], std::vector{4, 4, 4})[0];
  expect_near(run_op("CudnnRNN", in)[0], expected, tight);
  for (const auto& [dtype, error] : {std::pair{DType::float32, 1e-5}, {DType::float16, 1e-2}}) {
    for (Tensor& input : in) input = as(dtype, input);
    expect_near(run_op("CudnnRNNV2", in)[0], as(dtype, expected), Tolerance{.absolute = error});
  }
}

TEST(CudnnRNN, TakesTheBatchFirstAndIgnoresWhatPadsASequence) {
  const PlainNetwork network{"gru", 1, 2};
  std::vector<Tensor> in = network.arguments();
  const Tensor lengths = tensor<int32_t>({4, 3, 2});
  const Expected expected = network.run(in[0], in[1], in[2], lengths.values<int32_t>());
  in[0].values<double>().back() = std::numeric_limits<double>::quiet_NaN();
  Attrs attrs = network.attrs();
  attrs.set("time_major", false);
  expect_op(by_name("CudnnRNNV3", attrs, 2), batch_major(in[0]), batch_major(in[1]), in[2], in[3], lengths,
            Expected{batch_major(expected[0]), batch_major(expected[1])}, tight);
}

TEST(CudnnRNN, DropsBetweenLayersOnlyInTraining) {
  // Each layer passes its input on, so the output shows the mask.
  const Tensor state = zeros<float>({2, 1000, 1});
  const std::vector<Tensor> in{as(DType::float32, random_tensor<int32_t>({1, 1000, 1}, 1, 1, 2)), state, state,
                               tensor<float>({1, 0, 1, 0, 0, 0, 0, 0})};
  Attrs attrs{{"rnn_mode", "rnn_relu"}, {"dropout", 0.75F}, {"seed", 1}};
  const Tensor dropped = run_op("CudnnRNN", in, attrs)[0];
  const auto kept = std::ranges::count(dropped.values<float>(), 4.0F);
  EXPECT_EQ(kept + std::ranges::count(dropped.values<float>(), 0.0F), 1000);
  EXPECT_NEAR(kept, 250, 60);
  EXPECT_FALSE(identical(run_op("CudnnRNN", in, attrs)[0], dropped));
  attrs.set("is_training", false);
  expect_near(run_op("CudnnRNN", in, attrs)[0], in[0]);
}

TEST(CudnnRNN, SkipsTheInputWeightsOnRequest) {
  const Tensor state = floats_of({1, 1, 1}, {2});
  expect_op(by_name("CudnnRNN", {{"rnn_mode", "rnn_relu"}, {"input_mode", "auto_select"}}), floats_of({1, 1, 1}, {5}),
            state, state, tensor<float>({3, 10, 100}), floats_of({1, 1, 1}, {121}));
}

TEST(CudnnRNN, WithNoStepsKeepsItsState) {
  const std::vector<Tensor> in = PlainNetwork{"lstm"}.arguments();
  expect_op(by_name("CudnnRNN", {}, 3), zeros<double>({0, 3, 3}), in[1], in[2], in[3],
            Expected{zeros<double>({0, 3, 5}), in[1], in[2]});
}

TEST(CudnnRNN, RejectsWhatDoesNotFit) {
  const std::vector<Tensor> in = PlainNetwork{"lstm"}.arguments();
  expect_error<InvalidArgument>(by_name("CudnnRNN"), in[0], in[1], in[2], zeros<double>({7}), "need 440 numbers");
  expect_error<InvalidArgument>(by_name("CudnnRNNV3"), in[0], in[1], in[2], in[3], tensor<int32_t>({1, 5, 1}),
                                "from 0 to the 4 steps");
}

TEST(CudnnRNNBackprop, GivesTheGradientsOfOneStep) {
  const auto one = [](float value) { return floats_of({1, 1, 1}, {value}); };
  // h = relu(2 * 5 + 3 * 7), and its two gradients come to 10.
  const std::vector<Tensor> forward{one(5), one(7), scalar(0.0F), tensor<float>({2, 3, 0, 0})};
  for (const std::string version : {"", "V2", "V3"}) {
    std::vector<Tensor> in = forward;
    if (version == "V3") in.push_back(tensor<int32_t>({1}));
    in.insert(in.end(), {one(31), one(31), scalar(0.0F), one(4), one(6), scalar(0.0F), zeros<float>({0})});
    if (!version.empty()) in.push_back(zeros<int8_t>({0}));
    const std::vector<Tensor> gradients = run_op("CudnnRNNBackprop" + version, in, {{"rnn_mode", "rnn_relu"}});
    expect_near(gradients[0], one(20));
    expect_near(gradients[1], one(30));
    expect_near(gradients[3], tensor<float>({50, 70, 10, 10}));
  }
}

TEST(CudnnRNNParams, SplitIntoWhatTheyWerePackedFrom) {
  const PlainNetwork network{"lstm", 2, 2, 2};
  std::vector<Tensor> in = network.sizes();
  Attrs counting = network.attrs();
  counting.set("T", DType::float64);
  counting.set("S", DType::int64);
  expect_near(run_op("CudnnRNNParamsSize", in, counting)[0], tensor<int64_t>({network.params().size()}));
  in.push_back(network.params());
  const std::vector<Tensor> parts = run_op("CudnnRNNParamsToCanonicalV2", in, network.canonical_attrs());
  EXPECT_TRUE(std::ranges::equal(parts, network.canonical(), identical));
}

TEST(CudnnRNNParams, HaveTheMatricesBeforeTheBiases) {
  const Attrs attrs{{"rnn_mode", "rnn_tanh"}, {"num_params", 2}};
  const Tensor params = tensor<float>({1, 2, 3, 4, 5});
  const Expected parts{tensor<float>({{1, 2}}), tensor<float>({{3}}), tensor<float>({4}), tensor<float>({5})};
  expect_op(by_name("CudnnRNNParamsToCanonical", attrs, 4), scalar(1), scalar(1), scalar(2), params, parts);
  expect_op(by_name("CudnnRNNCanonicalToParams", attrs), scalar(1), scalar(1), scalar(2), parts[0], parts[1], parts[2],
            parts[3], params);
  expect_error<InvalidArgument>(by_name("CudnnRNNCanonicalToParams", attrs), scalar(2), scalar(1), scalar(2), parts[0],
                                parts[1], parts[2], parts[3], "this network has 4 and 4");
}

/// From `x` to `b`, for 3 inputs and 19 units.
std::vector<Tensor> lstm_arguments(const Shape& x) {
  std::vector<Tensor> all;
  for (const Shape& shape : {x, {2, 19}, {2, 19}, {22, 76}, {19}, {19}, {19}, {76}}) {
    all.push_back(random_tensor<float>(shape, all.size() + 1));
  }
  return all;
}

TEST(BlockLSTM, RepeatsTheCellAndZeroesTheUnusedSteps) {
  const Attrs attrs{{"use_peephole", true}, {"cell_clip", 0.5F}};
  std::vector<Tensor> in = lstm_arguments({3, 2, 3});
  std::vector<Tensor> cell = in;
  in.insert(in.begin(), scalar(int64_t{2}));
  const std::vector<Tensor> sequences = run_op("BlockLSTM", in, attrs);
  for (const int64_t step : {0, 1}) {
    cell[0] = in[1].rows(step, step + 1).reshaped({2, 3});
    const std::vector<Tensor> outputs = run_op("LSTMBlockCell", cell, attrs);
    for (size_t i = 0; i < outputs.size(); ++i)
      expect_near(sequences[i].rows(step, step + 1).reshaped({2, 19}), outputs[i]);
    cell[1] = outputs[1];
    cell[2] = outputs[6];
  }
  EXPECT_EQ(std::ranges::max(sequences[1].values<float>()), 0.5F);
  expect_near(sequences[6].rows(2, 3), zeros<float>({1, 2, 19}));
  in[0] = scalar(int64_t{4});
  EXPECT_THROW(run_op("BlockLSTM", in, attrs), InvalidArgument);
}

TEST(GRUBlockCell, ResetsTheStateBeforeItsProduct) {
  // Both gates are a half, so the candidate is tanh(1 * 0.25 + 4 / 2 * 0.5).
  const auto candidate = std::tanh(1.25F);
  const Tensor half = tensor<float>({{0.5F}});
  expect_op(by_name("GRUBlockCell", {}, 4), tensor<float>({{1}}), tensor<float>({{4}}), zeros<float>({2, 2}),
            tensor<float>({{0.25F}, {0.5F}}), zeros<float>({2}), zeros<float>({1}),
            Expected{half, half, tensor<float>({{candidate}}), tensor<float>({{2 + candidate / 2}})});
}

}  // namespace
}  // namespace runnel
