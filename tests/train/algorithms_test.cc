#include <algorithm>
#include <array>
#include <cmath>
#include <deque>

#include "runnel/graph/operators.h"
#include "runnel/runtime/eager.h"
#include "runnel/runtime/profile.h"
#include "runnel/runtime/session.h"
#include "runnel/train/gradient_clipping.h"
#include "runnel/train/optimizers.h"
#include "support/errors.h"
#include "support/tensor_testing.h"

namespace runnel::train {
namespace {

using Point = std::array<double, 6>;
constexpr Point start{1, -2, 0.5, 3, -1, 0.25};
constexpr Point steepness{1, 0.5, 3, 0.1, 2, 1};
constexpr int steps = 6;

AnyOperand bowl(const AnyVariable& w) {
  return math::reduce_sum(math::square(w) * to_tensor(steepness, w.dtype()).reshaped(w.shape()));
}

/// Takes the steps down `bowl` on a tape and in graphs, all with one optimizer.
void expect_steps(const Optimizer& optimizer, const Point& expected, const Shape& shape = {3, 2}) {
  SCOPED_TRACE(optimizer.name());
  const Tolerance tolerance{.absolute = 3e-5};
  Eager eager;
  for (const DType dtype : {DType::float32, DType::float64}) {
    const AnyVariable w(constant(eager, to_tensor(start, dtype).reshaped(shape)));
    for (int i = 0; i < steps; ++i) {
      Tape tape;
      optimizer.minimize(tape, bowl(w), {w});
    }
    expect_near(w.read(), to_tensor(expected, dtype).reshaped(shape), tolerance);
  }

  Graph graph;
  const Variable<float> w(graph, tensor<float>(start, shape));
  const Operation step = optimizer.minimize(bowl(w), {w});
  const Operation initialize = initialize_variables(graph);
  Session session(graph);
  for (int round = 0; round < 2; ++round) {  // Initializing again must reset the optimizer too.
    session.run({}, initialize);
    for (int i = 0; i < steps; ++i) session.run({}, step);
    expect_near(session.run({}, w.read()), tensor<float>(expected, shape), tolerance);
  }
}

// The expected values are those of Keras 3's optimizers on TensorFlow 2.19.
TEST(SGD, MatchesKeras) {
  expect_steps(SGD(0.1), {0.262144, -1.062882, 0.002048, 2.657527, -0.046656, 0.065536});
  expect_steps(SGD(0.1, {.momentum = 0.9}), {-0.708974, 0.5132159, 0.196151, 1.999999, 0.3645, -0.1772435});
  expect_steps(SGD(0.1, {.momentum = 0.9, .nesterov = true}),
               {-0.3980181, 0.5097677, 0.03472146, 1.814917, -0.00079995, -0.09950452});
  expect_steps(SGD(0.1 * exponential_decay(2, 0.5), {.momentum = 0.9}),
               {-0.5887433, -0.1304601, -0.6141173, 2.36491, 1.228454, -0.1471858});
}

TEST(AdaGrad, MatchesKeras) {
  expect_steps(AdaGrad(0.3), {0.2048513, -1.043844, 0.003855386, 2.052545, -0.2019107, 0});
}

TEST(AdaDelta, MatchesKeras) {
  expect_steps(AdaDelta(50), {0.6180958, -1.59181, 0.1714115, 2.58321, -0.6180958, 0.01750637});
}

TEST(RMSProp, MatchesKeras) {
  expect_steps(RMSProp(0.05), {0.4707252, -1.429099, 0.07214804, 2.416853, -0.4707252, 0.0002626711});
  expect_steps(RMSProp(0.05, {.momentum = 0.5}), {0.1559184, -1.036742, -0.05839889, 2.003692, -0.1559184, 0.02488628});
  expect_steps(RMSProp(0.05, {.centered = true}), {0.400662, -1.337018, 0.04731717, 2.318635, -0.400662, 6.772342e-05});
  expect_steps(RMSProp(0.05, {.momentum = 0.5, .centered = true}),
               {0.08417798, -0.9081094, -0.05979767, 1.858904, -0.08417796, 0.02721595});
}

TEST(Adam, MatchesKeras) {
  constexpr Point plain{0.4142411, -1.405137, -0.047428, 2.40307, -0.4142409, -0.135308};
  expect_steps(Adam(0.1), plain);
  expect_steps(Adam(0.3, {.beta2 = 0.5, .amsgrad = true}),
               {-0.3421429, -0.3374459, -0.2147386, 1.239281, 0.3421429, 0.09789044});
  expect_steps(Adam(0.1, {.weight_decay = 0.3}), {0.2964724, -1.118299, -0.07655285, 1.94865, -0.2964721, -0.1251716});
  expect_steps(AdamW(0.1), {0.4125188, -1.40099, -0.04787979, 2.396518, -0.4125185, -0.1351781});
  expect_steps(AdamW(0.1, {.decays = [](const AnyVariable& w) { return w.shape().rank() > 1; }}), plain, {6});
}

TEST(Adam, WithNesterovMatchesTensorFlowsOp) {
  expect_steps(Adam(0.1, {.nesterov = true}), {0.2605384, -1.22089, -0.1024709, 2.211161, -0.260538, -0.05253279});
}

TEST(Adafactor, MatchesKeras) {
  expect_steps(Adafactor(0.1), {0.4552604, -0.7986075, 0.01643341, 2.455339, -0.3001832, 0.0611});
  expect_steps(Adafactor(0.5, {.clip_threshold = 0.5, .weight_decay = 0.1}),
               {0.005762896, -0.3172439, -0.0005009808, 0.9028077, -0.005762896, 0.01930791}, {6});
}

TEST(GradientClipping, MatchesKeras) {
  expect_steps(SGD(0.1).with(clip_by_value(-1, 1)), {0.4, -1.4, 0.016, 2.657527, -0.4, 0.065536});
  constexpr Point by_norm{0.7742058, -1.762223, 0.2238265, 2.925643, -0.5924706, 0.1935515};
  expect_steps(SGD(0.1).with(clip_by_norm(1)), by_norm);
  expect_steps(SGD(0.1).with(clip_by_average_norm(1 / 6.0)), by_norm);
  expect_steps(SGD(0.1).with({}).with(clip_by_global_norm(1)), by_norm);
}

TEST(Yogi, FollowsThePublishedAlgorithm) {
  Point w = start;
  for (size_t i = 0; i < w.size(); ++i) {
    double m = 0;
    double v = 0.5;
    for (int t = 1; t <= steps; ++t) {
      const double g = 2 * steepness[i] * w[i];
      m = 0.9 * m + 0.1 * g;
      v -= 0.25 * (v > g * g ? 1 : -1) * g * g;
      w[i] -= 0.1 * std::sqrt(1 - std::pow(0.75, t)) / (1 - std::pow(0.9, t)) * m / (std::sqrt(v) + 1e-3);
    }
  }
  expect_steps(Yogi(0.1, {.beta2 = 0.75, .initial_accumulator = 0.5}), w);
}

/// The paper's algorithm with beta 0.5 and a window of 3, and a search in place of the cubic's root.
Point plain_yellowfin(double rate) {
  struct Average {
    double add(double x, int t) { return (sum = (sum + x) / 2) / (1 - std::pow(0.5, t)); }
    double sum = 0;
  };
  std::array<Average, 6> means;
  std::array<Average, 5> averages;
  auto& [low, high, square, norm, distance] = averages;
  std::deque<double> window;
  Point w = start;
  Point velocity{};
  double momentum = 0;
  for (int t = 1; t <= steps; ++t) {
    double h = 0;
    double of_means = 0;
    for (size_t i = 0; i < w.size(); ++i) {
      const double g = 2 * steepness[i] * w[i];
      h += g * g;
      of_means += std::pow(means[i].add(g, t), 2);
      w[i] += velocity[i] = momentum * velocity[i] - rate * g;
    }
    window.push_back(std::log(h));
    if (window.size() > 3) window.pop_front();
    const double h_min = std::exp(low.add(std::ranges::min(window), t));
    const double range = std::sqrt(std::exp(high.add(std::ranges::max(window), t)) / h_min);
    const double mean_square = square.add(h, t);
    const double d = distance.add(norm.add(std::sqrt(h), t) / mean_square, t);
    double x = 0;
    for (int bit = 1; bit < 50; ++bit) {
      const double next = x + std::pow(0.5, bit);
      if (next * d * d < 2 * std::pow(1 - next, 3) * (mean_square - of_means) / (h_min * h_min)) x = next;
    }
    x = std::max(x, (range - 1) / (range + 1));
    if (t == 1) continue;
    momentum = (momentum + x * x) / 2;
    rate = (rate + (1 - x) * (1 - x) / h_min) / 2;
  }
  return w;
}

TEST(YellowFin, FollowsThePublishedAlgorithm) {
  expect_steps(YellowFin(1, {.initial_rate = 0.05, .beta = 0.5, .window = 3}), plain_yellowfin(0.05));
}

TEST(YellowFin, TunesNothingFromZeroGradients) {
  const Variable w(constant({1.0F, 2.0F}));
  const YellowFin optimizer;
  for (int i = 0; i < 3; ++i) optimizer.apply_gradients({zeros_like(w)}, {w});
  expect_near(w.read(), tensor<float>({1, 2}));
  expect_near(optimizer.slot(w, "rate").read(), scalar(1e-4));
}

std::vector<Optimizer> with_a_lazy_option(bool lazy) {
  return {SGD(0.1, {.momentum = 0.5, .nesterov = true, .lazy = lazy}),
          AdaDelta(50, {.lazy = lazy}),
          RMSProp(0.05, {.lazy = lazy}),
          RMSProp(0.05, {.momentum = 0.5, .centered = true, .lazy = lazy}),
          Adam(0.1, {.nesterov = true, .lazy = lazy}),
          Adam(0.1, {.beta2 = 0.5, .amsgrad = true, .lazy = lazy}),
          AdamW(0.1, {.lazy = lazy, .weight_decay = 0.5}),
          Yogi(0.1, {.lazy = lazy})};
}

std::vector<Optimizer> elementwise_optimizers() {
  std::vector<Optimizer> all = with_a_lazy_option(false);
  all.insert(all.end(), {SGD(0.1), AdaGrad(0.3)});
  return all;
}

std::vector<Optimizer> all_optimizers() {
  std::vector<Optimizer> all = elementwise_optimizers();
  all.insert(all.end(), {Adafactor(0.1), YellowFin(1, {.initial_rate = 0.05})});
  return all;
}

/// The table after two steps, of which the first gathers rows 0, 2 and 2, and the second 1, 2 and 2.
Tensor after_gathering(const Optimizer& optimizer, bool sparse, int step_count = 2, DType dtype = DType::float32) {
  Graph graph;
  const AnyVariable table(constant(graph, to_tensor(start, dtype).reshaped({3, 2})));
  const auto rows = placeholder<int32_t>(graph, "rows", {-1});
  std::vector<Gradient> gradients = optimizer.compute_gradients(math::square(gather(table, rows, 0)), {table});
  EXPECT_TRUE(gradients[0].is_sparse());
  if (!sparse) gradients[0] = gradients[0].dense();
  const Operation step = optimizer.apply_gradients(gradients, {table});
  Session session(graph);
  session.run({}, initialize_variables(graph));
  for (int row = 0; row < step_count; ++row) session.run({{rows, tensor<int32_t>({row, 2, 2})}}, step);
  return session.run({}, cast<float>(table));
}

TEST(SparseGradients, TakeTheStepOfTheirDenseForms) {
  for (const Optimizer& optimizer : all_optimizers()) {
    EXPECT_TRUE(is_near(after_gathering(optimizer, true), after_gathering(optimizer, false))) << optimizer.name();
  }
}

TEST(SparseGradients, LazyStepsChangeOnlyTheirRows) {
  for (const Optimizer& optimizer : with_a_lazy_option(true)) {
    SCOPED_TRACE(optimizer.name());
    const auto once = constant(after_gathering(optimizer, true, 1));
    const auto twice = constant(after_gathering(optimizer, true));
    expect_near(once[1], tensor<float>({start[2], start[3]}), Tolerance{});
    expect_near(twice[0], once[0].tensor(), Tolerance{});
    expect_near(twice[2], constant(after_gathering(optimizer, false))[2].tensor());
  }
}

TEST(SixteenBitVariables, FollowFloat32ToTheirPrecision) {
  for (const Optimizer& optimizer : all_optimizers()) {
    const Tensor expected = after_gathering(optimizer, true);
    EXPECT_TRUE(is_near(after_gathering(optimizer, true, 2, DType::float16), expected, Tolerance{.absolute = 2e-3}))
        << optimizer.name();
    EXPECT_TRUE(is_near(after_gathering(optimizer, true, 2, DType::bfloat16), expected, Tolerance{.absolute = 2e-2}))
        << optimizer.name();
  }
}

TEST(SixteenBitVariables, KeepTheSquaresOfSmallGradients) {
  const AnyVariable w(constant(to_tensor(0, DType::float16)));
  Adam(0.5).apply_gradients({constant(to_tensor(1e-3, DType::float16))}, {w});
  EXPECT_NEAR(cast<float>(w).item(), -0.5, 0.01);
}

TEST(DenseUpdates, AreOnePassOverEachVariable) {
  constexpr int64_t elements = 40'000;
  for (const DType dtype : {DType::float32, DType::bfloat16}) {
    const Tensor values = random_tensor(dtype, {elements}, 1);
    for (const Optimizer& optimizer : elementwise_optimizers()) {
      Graph graph;
      std::vector<AnyVariable> variables;
      std::vector<AnyOperand> gradients;
      std::vector<Feed> feeds;
      for (const char* name : {"a", "b", "c", "d"}) {
        variables.emplace_back(constant(graph, values));
        gradients.push_back(placeholder(graph, name, dtype, {elements}));
        feeds.emplace_back(gradients.back(), values);
      }
      const std::vector step{optimizer.apply_gradients(gradients, variables).node()};
      Session session(graph);
      session.run({}, initialize_variables(graph));
      Profile profile;
      session.run(feeds, {}, step, {.profile = &profile});
      EXPECT_EQ(std::ranges::count_if(profile.steps, [](const Profile::Step& s) { return s.bytes >= elements; }), 4)
          << optimizer.name() << " of " << to_string(dtype);
    }
  }
}

TEST(Optimizers, RefuseSettingsThatMeanNothing) {
  expect_throws([] { Adam(0.1, {.beta2 = 1}); }, "beta2 must be at least 0 and below 1");
  expect_throws([] { AdamW(0.1, {.weight_decay = -1}); }, "weight_decay");
  expect_throws([] { YellowFin(1, {.window = 0}); }, "window");
  expect_throws([] { clip_by_value(1, -1); }, "from 1 to -1");
}

}  // namespace
}  // namespace runnel::train
