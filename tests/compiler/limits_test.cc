// Rewrites that trade memory for time stop before a plan needs far more than the graph as written.

#include "compiler/model.h"

namespace runnel {
namespace {

constexpr size_t megabyte = size_t{1} << 20;

/// Of 64 MB of floats.
Tensor large_shape() { return tensor<int32_t>({4096, 4096}); }

size_t bytes_kept_between_runs(const Segment& segment) {
  size_t bytes = 0;
  for (size_t id = 0; id < segment.places.size(); ++id) {
    const Place::Kind kind = segment.places[id].kind;
    if (kind == Place::Kind::constant || kind == Place::Kind::steady) bytes += segment.trace.arrays[id].bytes();
  }
  return bytes;
}

TEST(Limits, ALoopDoesNotKeepEveryStateThatFollowsFromConstants) {
  for (const int64_t size : {16'000, 100'000}) {
    Model m;
    const auto x = m.input({size});
    const auto [count, state, sum] = while_loop(
        std::tuple{constant(m.graph(), 0), constant<float>(m.graph(), random_tensor<float>({size})), x},
        [](auto i, auto, auto) { return i < 1000; },
        [](auto i, auto s, auto v) { return std::tuple{i + 1, s * 0.5F + 1, v * s}; });
    EXPECT_LT(bytes_kept_between_runs(m.plan({sum})), 40 * megabyte);
  }
}

TEST(Limits, AConstantListIsUnfoldedOnce) {
  constexpr int32_t steps = 300;
  Model m;
  const AnyOperand list = tensor_list_from_tensor(constant<float>(m.graph(), random_tensor<float>({steps, 2})), -1);
  const auto [count, sum] = while_loop(
      std::tuple{constant(m.graph(), 0), m.input({2})}, [&](auto i, auto) { return i < steps; },
      [&](auto i, auto v) { return std::tuple{i + 1, v + tensor_list_get_item<float>(list, i, {2})}; });
  m.expect_same_answers({sum});
  EXPECT_LT(m.plan({sum}).trace.arrays.size(), 20 * steps);
}

TEST(Limits, ALoopThatMakesALongListOnEachPassIsNotUnrolled) {
  Model m;
  const auto [count, last] = while_loop(
      std::tuple{constant(m.graph(), 0), m.input({1000})}, [](auto i, auto) { return i < 200; },
      [](auto i, auto v) {
        return std::tuple{i + 1, v * 0.5F + tensor_list_get_item<float>(tensor_list_from_tensor(v, -1), i, -1)};
      });
  EXPECT_LT(m.plan({last}).trace.arrays.size(), 1000);
}

TEST(Limits, LargeArraysAreNotStackedToBeAddedUp) {
  Model m;
  std::vector<Operand<float>> penalties;
  for (int i = 0; i < 4; ++i) penalties.push_back(math::reduce_sum(math::square(m.input({100, 100}))));
  m.steps({math::add_n(penalties)});
  EXPECT_LT(m.arena_bytes(), sizeof(float) * 100 * 100);
}

TEST(Limits, TheLogitsOfEveryPassAreNotHeldAtOnce) {
  Model m(1);
  const auto w = m.input({2, 100'000});
  const auto [count, state, loss] = while_loop(
      std::tuple{constant(m.graph(), 0), m.input({64, 2}), constant(m.graph(), 0.0F)},
      [](auto i, auto, auto) { return i < 100; },
      [&](auto i, auto h, auto sum) { return std::tuple{i + 1, math::tanh(h), sum + math::reduce_max(matmul(h, w))}; });
  EXPECT_LT(m.plan({loss}).arena_bytes, 400 * megabyte);
}

TEST(Limits, TheNoiseOfEveryPassIsNotDrawnAhead) {
  Model m;
  const auto [count, walk] = while_loop(
      std::tuple{constant(m.graph(), 0), broadcast_to(m.input({}), large_shape())},
      [](auto i, auto) { return i < 100; },
      [](auto i, auto x) { return std::tuple{i + 1, x + random::random_uniform<float>(shape(x))}; });
  EXPECT_LT(m.plan({walk}).arena_bytes, 1000 * megabyte);
}

TEST(Limits, BandsDoNotRunFarAheadOfWhatReadsTheirResults) {
  Model m;
  const auto start = broadcast_to(m.input({}), large_shape());
  const auto [count, state, total] = while_loop(
      std::tuple{constant(m.graph(), 0), start, constant(m.graph(), 0.0F)}, [](auto i, auto, auto) { return i < 100; },
      [](auto i, auto x, auto sum) { return std::tuple{i + 1, nn::softmax(x), sum + math::reduce_max(x)}; });
  EXPECT_LT(m.plan({total}).arena_bytes, 1000 * megabyte);
}

}  // namespace
}  // namespace runnel
