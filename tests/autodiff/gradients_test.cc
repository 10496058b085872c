#include <gmock/gmock.h>

#include <thread>

#include "support/frame_testing.h"
#include "support/op_testing.h"

namespace runnel {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;
using testing::ThrowsMessage;

using Operands = std::vector<AnyOperand>;

/// An op with real results that TensorFlow cannot differentiate either.
Operand<float> without_gradient(const Operand<float>& x) { return unique(x).y; }

class Gradients : public testing::Test {
 protected:
  Tensor at(float point, const AnyOperand& wanted) {
    return Session(graph_).run({{x_, tensor<float>({point})}}, wanted);
  }
  int count_of(std::string_view op) const {
    int count = 0;
    for (int id = 0; id < graph_.node_count(); ++id) count += graph_.node(id).op->name() == op ? 1 : 0;
    return count;
  }

  Graph graph_;
  Operand<float> x_ = placeholder<float>(graph_, "x", {1});
};

TEST_F(Gradients, PathsThatMeetAreSummedByOneAddN) {
  const auto y = x_ * x_ + x_;
  const int forward_nodes = graph_.node_count();
  const auto [dx] = gradients(y, x_);
  static_assert(std::is_same_v<decltype(dx), const Operand<float>>);
  expect_near(at(3, dx), tensor<float>({7}));
  EXPECT_EQ(count_of("AddN"), 1);
  for (int id = forward_nodes; id < graph_.node_count(); ++id) {
    EXPECT_THAT(graph_.node(id).name, StartsWith("gradients/"));
  }
}

TEST_F(Gradients, AnXMayLieBetweenAnotherAndY) {
  const auto middle = x_ * 3;
  const auto y = middle * middle;
  const auto [dx, dmiddle, again, dy] = gradients(y, x_, middle, middle, y);
  expect_near(at(1, dx), tensor<float>({18}));
  expect_near(at(1, dmiddle), tensor<float>({6}));
  expect_near(at(1, again), tensor<float>({6}));
  expect_near(at(1, dy), tensor<float>({1}));
}

TEST_F(Gradients, DysWeightTheYs) {
  const Operands ys{x_ * 2, x_ * 3};
  expect_near(at(0, gradients(ys, Operands{x_})[0]), tensor<float>({5}));
  expect_near(at(0, gradients(ys, Operands{x_}, Operands{constant(graph_, {10.0F}), {}})[0]), tensor<float>({23}));
}

TEST_F(Gradients, NoneFlowsThroughIntegersOrStopGradient) {
  const auto other = placeholder<float>(graph_, "other");
  for (const auto& y : {other * 2, cast<float>(cast<int32_t>(x_)), without_gradient(stop_gradient(x_))}) {
    EXPECT_FALSE(std::get<0>(gradients(y, x_)).valid());
  }
  expect_near(at(3, std::get<0>(gradients(x_ * stop_gradient(x_), x_))), tensor<float>({3}));
}

TEST_F(Gradients, AnOpWithNoGradientIsAnErrorOnlyOnThePath) {
  const auto blocked = without_gradient(x_);
  const auto y = blocked * 2;
  EXPECT_THAT([&] { gradients(y, x_); }, ThrowsMessage<NotFound>(HasSubstr("node 'Unique' (Unique)")));
  expect_near(at(5, std::get<0>(gradients(y, blocked))), tensor<float>({2}));
  expect_near(at(5, std::get<0>(gradients(x_ * 4, x_))), tensor<float>({4}));
}

TEST_F(Gradients, AnUnusedOutputCountsAsZeros) {
  const auto f = [](auto x) { return split(0, x, {.num_split = 3})[1]; };
  expect_gradient_matches_differences(f, random_tensor<double>({6}));
}

TEST_F(Gradients, CanBeDifferentiatedAgain) {
  const auto [first] = gradients(x_ * x_ * x_, x_);
  const auto [second] = gradients(first, x_);
  expect_near(at(5, second), tensor<float>({30}));
}

TEST_F(Gradients, HaveTheStaticShapeOfTheirX) {
  const auto matrix = placeholder<float>(graph_, "matrix", {-1, 3});
  EXPECT_EQ(std::get<0>(gradients(matrix * placeholder<float>(graph_, "any"), matrix)).shape(), Shape({-1, 3}));
}

TEST_F(Gradients, AllReadsOfAVariableCount) {
  const Variable<float> w(graph_, 3);
  const auto [dw] = gradients(w * w, w);
  Session session(graph_);
  session.run({}, w.initializer());
  EXPECT_EQ(session.run({}, dw).item<float>(), 6);
}

TEST_F(Gradients, DepthIsNotLimitedByTheStack) {
  Operand<float> y = x_;
  for (int i = 0; i < 20'000; ++i) y = identity(y);
  EXPECT_TRUE(std::get<0>(gradients(y, x_)).valid());
}

TEST_F(Gradients, AValueInsideAFrameIsNeitherAnXNorAY) {
  AnyOperand inside;
  const auto body = [&](const Operands& s, const Operands&) { return Operands{inside = s[0] * s[0]}; };
  const AnyOperand y = frame_loop(2, {x_}, {}, body)[0];
  expect_near(at(2, std::get<0>(gradients(y, x_))), tensor<float>({32}));
  expect_throws<InvalidArgument>([&] { gradients(y, inside); }, "inside a loop");
  expect_throws<InvalidArgument>([&] { gradients(inside, x_); }, "inside a loop");
}

TEST_F(Gradients, GatheredRowsStaySparseThroughCopiesCallsAndSums) {
  const Variable<float> table(graph_, {{1, 2}, {3, 4}, {5, 6}});
  const auto rows = [&] { return gather(identity(table), {2, 0}, 0); };
  const Operands ys{call_function(graph_, "rows", rows) * x_, resource_gather<float>(table.handle(), 2)};
  const Gradient sparse = sparse_gradients(ys, Operands{table.handle()})[0];
  ASSERT_TRUE(sparse.is_sparse());
  const Gradient mixed = sparse_gradients(Operands{ys[0], table.read()}, Operands{table.handle()})[0];
  EXPECT_FALSE(mixed.is_sparse());
  Session session(graph_);
  session.run({}, initialize_variables(graph_));
  const auto [indices, dense, with_read] =
      session.run({{x_, tensor<float>({10})}}, sparse.slices().indices, sparse.dense(), mixed.dense());
  EXPECT_THAT(indices.as_indices(), testing::UnorderedElementsAre(0, 2, 2));
  expect_near(dense, tensor<float>({{10, 10}, {0, 0}, {11, 11}}));
  expect_near(with_read, tensor<float>({{11, 11}, {1, 1}, {11, 11}}));
}

TEST(Jacobian, HasTheAxesOfYAndThenThoseOfX) {
  const auto f = [](const AnyOperand& x) {
    return call_function(x.scope(), "f", [&] { return expand_dims(math::exp(x * 0) * x * x[0], 0); });
  };
  const auto either_way = [&](const AnyOperand& x) {
    if (!x.is_eager()) return Operands{jacobian(f(x), x), jacobian(stop_gradient(x), x)};
    Tape tape;
    tape.watch(x);
    return Operands{tape.jacobian(f(x), x), tape.jacobian(stop_gradient(x), x)};
  };
  expect_op(either_way, tensor<double>({2, 3}), std::vector{tensor<double>({{{4, 0}, {3, 2}}}), zeros<double>({2, 2})});
}

TEST_F(Gradients, BadArgumentsAreRefused) {
  Graph other;
  const Operands x{x_};
  EXPECT_THROW(gradients(Operands{}, x), InvalidArgument);
  EXPECT_THROW(gradients(x, x, Operands{x_, x_}), InvalidArgument);
  EXPECT_THROW(gradients(x, x, Operands{constant(graph_, {1.0})}), InvalidArgument);
  EXPECT_THROW(gradients(x, x, Operands{constant(graph_, {1.0F, 2.0F})}), InvalidArgument);
  EXPECT_THROW(gradients(x_, constant(other, 1.0F)), InvalidArgument);
  const auto eager = constant(1.0F);
  EXPECT_THAT([&] { gradients(eager, eager); }, ThrowsMessage<InvalidArgument>(HasSubstr("Tape")));
}

TEST_F(Gradients, OneOfTheWrongShapeIsRefused) {
  const GradientOverride wrong("Neg", [](GradientContext& g) { g.set(0, math::reduce_sum(g.upstream())); });
  EXPECT_THAT([&] { gradients(-x_, x_); }, ThrowsMessage<InvalidArgument>(HasSubstr("for an input of float32[1]")));
}

TEST(Tape, FollowsWatchedOperandsAndEveryVariable) {
  const auto x = constant({1.0F, 2.0F});
  const Variable w(constant(3.0F));
  const Variable unused(constant(3.0F));
  Tape tape;
  tape.watch(x);
  const auto y = math::reduce_sum(x * x * w);
  for (int call = 0; call < 2; ++call) {
    const auto [dx, dw, dunused] = tape.gradient(y, x, w, unused);
    expect_near(dx, tensor<float>({6, 12}));
    EXPECT_EQ(dw.item(), 5);
    EXPECT_FALSE(dunused.valid());
  }
}

TEST(Tape, UsesTheValuesThatWereRead) {
  const Variable w(constant(3.0F));
  Tape tape;
  const auto y = w * w;
  w.assign_add(100);
  EXPECT_EQ(std::get<0>(tape.gradient(y, w)).item(), 6);
}

TEST(Tape, NestedTapesGiveSecondDerivatives) {
  const auto x = constant(5.0);
  Tape outer;
  outer.watch(x);
  Tape inner;
  inner.watch(x);
  const auto [first] = inner.gradient(x * x * x, x);
  EXPECT_EQ(first.item(), 75);
  EXPECT_EQ(std::get<0>(outer.gradient(first, x)).item(), 30);
}

TEST(Tape, ViewsAndStoppedValuesAreOperandsOfTheirOwn) {
  const auto x = constant(3.0F);
  Tape tape;
  tape.watch(x);
  EXPECT_EQ(std::get<0>(tape.gradient(identity(x) * stop_gradient(x), x)).item(), 3);
}

TEST(Tape, KeepsOpsThatPassNoGradient) {
  const auto x = constant(3.5F);
  Tape tape;
  tape.watch(x);
  const auto whole = math::floor(x);
  const auto y = whole * whole;
  const auto [dx, dwhole] = tape.gradient(y, x, whole);
  EXPECT_FALSE(dx.valid());
  EXPECT_EQ(dwhole.item(), 6);
  const GradientOverride straight_through("Floor", [](GradientContext& g) { g.set(0, g.upstream()); });
  EXPECT_EQ(std::get<0>(tape.gradient(y, x)).item(), 6);
}

TEST(Tape, IgnoresOtherThreads) {
  const auto x = constant(3.0F);
  Tape tape;
  tape.watch(x);
  Operand<float> y;
  std::thread([&] { y = x * x; }).join();
  EXPECT_FALSE(std::get<0>(tape.gradient(y, x)).valid());
}

TEST(Tape, MistakesAreErrors) {
  const auto x = constant({3.0F});
  const auto unwatched = constant({2.0F});
  Graph graph;
  Tape tape;
  tape.watch(x);
  EXPECT_THAT([&] { tape.gradient(x * unwatched, unwatched); }, ThrowsMessage<InvalidArgument>(HasSubstr("watch()")));
  EXPECT_THAT([&] { tape.gradient(without_gradient(x), x); }, ThrowsMessage<NotFound>(HasSubstr("Unique")));
  EXPECT_THROW(tape.watch(constant(1)), InvalidArgument);
  EXPECT_THROW(tape.watch(constant(graph, 1.0F)), InvalidArgument);
  expect_near(std::get<0>(tape.gradient(x * 2, x)), tensor<float>({2}));
}

}  // namespace
}  // namespace runnel
