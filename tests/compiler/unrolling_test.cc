// Loops whose passes the shapes count are unrolled, and give the answers of the loop as written.

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <random>

#include "compiler/model.h"
#include "support/errors.h"

namespace runnel {
namespace {

using Operands = std::vector<AnyOperand>;

/// The state after each step of a plain recurrent layer over `xs`, which is [steps, rows, width].
Operand<float> recurrent(Model& m, const Operand<float>& xs, const Operand<float>& w, const Operand<float>& u) {
  const auto steps = static_cast<int32_t>(xs.shape()[0]);
  const AnyOperand inputs = tensor_list_from_tensor(xs, -1);
  const AnyOperand outputs = tensor_list_reserve(constant(m.graph(), -1), steps, {.element_dtype = DType::float32});
  const Operands last = while_loop(
      Operands{constant(m.graph(), 0), zeros_like(xs[0]), outputs}, [&](const Operands& s) { return s[0] < steps; },
      [&](const Operands& s) {
        const auto x = tensor_list_get_item<float>(inputs, s[0], shape(s[1]));
        const auto h = math::tanh((matmul(x, w) + matmul(s[1].as<float>(), u)) * 0.1F);
        return Operands{s[0] + 1, h, tensor_list_set_item(s[2], s[0], h)};
      });
  return tensor_list_stack<float>(last[2], shape(last[1]));
}

Operand<float> recurrent(Model& m, const Operand<float>& xs) {
  const int64_t width = xs.shape()[2];
  return recurrent(m, xs, m.weights({width, width}).read(), m.weights({width, width}).read());
}

TEST(Unrolling, ProductsWithTheInputsAreOneAndListsLeaveNoSteps) {
  Model m;
  const std::string steps = m.steps({recurrent(m, m.input({7, 2, 5}))});
  EXPECT_EQ(count_of("MatMul", steps), 1 + 6) << steps;  // The first state is a constant.
  EXPECT_EQ(count_of("TensorList", steps), 0) << steps;
}

TEST(Unrolling, AWeightsGradientIsOneProduct) {
  Model m;
  const auto w = m.input({24, 24});
  const auto u = m.input({24, 24});
  const auto y = recurrent(m, m.input({6, 2, 24}), w, u);
  const auto [dw, du] = gradients(math::reduce_sum(y * y), w, u);
  const std::string steps = m.steps({dw, du});
  EXPECT_LE(count_of("MatMul", steps), (1 + 6) + 6 + 2) << steps;
}

TEST(Unrolling, TwoDirectionsRunSideBySide) {
  Model m;
  const auto xs = m.input({40, 1, 96});
  m.steps({concat({recurrent(m, xs), reverse(recurrent(m, reverse(xs, {0})), {0})}, 2)});
  EXPECT_EQ(m.forks(), 1);
}

TEST(Unrolling, ALoopThatTheDataEndsOrThatIsVeryLongStillRuns) {
  Graph graph;
  const auto x = placeholder<float>(graph, "x", {});
  const auto doubled = while_loop(x, [](auto v) { return v < 100; }, [](auto v) { return v * 2; });
  const auto [count, sum] = while_loop(
      std::tuple{constant(graph, 0), x}, [](auto i, auto) { return i < 20'000; },
      [](auto i, auto v) { return std::tuple{i + 1, v + 1}; });
  Session session(graph);
  for (const auto& [start, end] : {std::pair{3.0F, 192.0F}, {70.0F, 140.0F}}) {
    const auto [a, b] = session.run({{x, scalar(start)}}, doubled, sum);
    EXPECT_EQ(a.item<float>(), end);
    EXPECT_EQ(b.item<float>(), start + 20'000);
  }
}

TEST(Unrolling, AMisusedListFailsAsItWouldWithout) {
  Graph graph;
  const auto x = placeholder<float>(graph, "x", {3});
  const AnyOperand list = tensor_list_from_tensor(x, -1);
  const auto [count, sum] = while_loop(
      std::tuple{constant(graph, 0), constant(graph, 0.0F)}, [](auto i, auto) { return i < 4; },
      [&](auto i, auto v) { return std::tuple{i + 1, v + tensor_list_get_item<float>(list, i, shape(v))}; });
  Session session(graph);
  expect_throws<InvalidArgument>([&] { session.run({{x, tensor<float>({1, 2, 3})}}, sum); }, "index 3 is out of range");
}

TEST(Unrolling, AListThatOutlivesItsSegmentIsARealOne) {
  Model m;
  const auto x = m.input({4, 3});
  const AnyOperand list = tensor_list_set_item(tensor_list_from_tensor(x * 2, -1), 1, x[0]);
  const auto index = cast<int32_t>(math::arg_max(x[2], 0));
  m.expect_same_answers({tensor_list_get_item<float>(list, index, {3}), tensor_list_stack<float>(list, {3})});
}

TEST(Unrolling, UpdatesInTheBodyKeepTheirOrder) {
  Model m;
  const auto total = m.weights({5});
  const auto x = m.input({5});
  const auto [count, seen] = while_loop(
      std::tuple{constant(m.graph(), 0), x}, [](auto i, auto) { return i < 3; },
      [&](auto i, auto v) {
        total.assign_add(v);
        return std::tuple{i + 1, v * 0.5F + total.read()};
      });
  m.expect_same_answers({seen});
}

RC_GTEST_PROP(Unrolling, StackedLayersAndTheirGradientsGiveTheAnswersAsWritten, (uint32_t seed)) {
  std::mt19937 random(seed);
  const auto size = [&](int limit) { return static_cast<int64_t>(1 + random() % limit); };
  Model m(static_cast<int>(size(3)));
  const auto xs = m.input({size(4), size(5), size(20)});
  const auto w = m.input({xs.shape()[2], xs.shape()[2]});
  auto y = recurrent(m, xs, w, random() % 2 == 0 ? w : m.input(w.shape()));
  if (random() % 4 == 0) y = recurrent(m, reshape(y, shape(xs)), w, w);
  const auto [dx, dw] = gradients(math::reduce_sum(y * y), xs, w);
  m.expect_same_answers({y, dx, dw});
}

}  // namespace
}  // namespace runnel
