// What a plan must preserve of resource variables and ref variables.

#include <thread>

#include "runtime/plan_testing.h"

namespace runnel {
namespace {

RUNNEL_PLAN_SUITE(ResourceVariables);
RUNNEL_PLAN_SUITE(RefVariables);

TEST_P(ResourceVariables, AReadIsASnapshot) {
  const Variable<float> v(graph, {1, 2});
  const auto before = v.read();
  const Operation add = v.assign_add({10, 10});
  const auto between = v.read();
  const Operation replace = v.assign(before * 3 + between);
  const auto after = v.read();
  const auto product = matmul(reshape(before, {1, 2}), reshape(after, {2, 1}));
  session.run({}, v.initializer());
  const auto [first, second, third, mixed] = session.run({}, before, between, after, product, add, replace);
  expect_near(first, tensor<float>({1, 2}));
  expect_near(second, tensor<float>({11, 12}));
  expect_near(third, tensor<float>({14, 18}));
  expect_near(mixed, tensor<float>({{50}}));
}

TEST_P(ResourceVariables, AnUpdateMayReadItsOwnVariableOutOfOrder) {
  const Variable<float> v(graph, {1, 2, 3});
  const Operation subtract_first = v.assign_sub(slice(v.read(), {0}, {1}) * constant(graph, {1.0F, 1.0F, 1.0F}));
  const auto after = v.read();
  session.run({}, v.initializer());
  expect_near(session.run({}, after, subtract_first), tensor<float>({0, 1, 2}));
}

TEST_P(ResourceVariables, TwoVariablesCanBeSwapped) {
  const Variable<float> a(graph, {1, 2});
  const Variable<float> b(graph, {3, 4});
  const auto old_a = a.read();
  const auto old_b = b.read();
  const Operation set_a = a.assign(old_b);
  const Operation set_b = b.assign(old_a);
  const auto both = concat({a.read(), b.read()}, 0);
  session.run({}, initialize_variables(graph));
  expect_near(session.run({}, both, set_a, set_b), tensor<float>({3, 4, 1, 2}));
  expect_near(session.run({}, both, set_a, set_b), tensor<float>({1, 2, 3, 4}));
}

TEST_P(ResourceVariables, WhatIsDerivedFromAVariableFollowsItsValueAndShape) {
  const auto handle = var_handle_op(graph, {.dtype = DType::float32, .shape = Shape::unknown_rank()});
  const auto value = placeholder<float>(graph, "value");
  const Operation assign = assign_variable_op(handle, value);
  const auto x = placeholder<float>(graph, "x");
  const auto y = matmul(x, read_variable_op<float>(handle) * 2);
  const auto run_with = [&](const Tensor& weights) {
    session.run({{value, weights}}, assign);
    return session.run({{x, tensor<float>({{1, 1}})}}, y);
  };
  expect_throws<FailedPrecondition>([&] { session.run({{x, tensor<float>({{1, 1}})}}, y); }, "no value");
  expect_near(run_with(tensor<float>({{1}, {2}})), tensor<float>({{6}}));
  expect_near(run_with(tensor<float>({{2}, {2}})), tensor<float>({{8}}));
  expect_near(run_with(tensor<float>({{1, 0}, {2, 1}})), tensor<float>({{6, 2}}));
  expect_throws([&] { run_with(zeros<float>({3, 1})); }, "(MatMul)");
  expect_near(run_with(tensor<float>({{0}, {1}})), tensor<float>({{2}}));
}

TEST_P(ResourceVariables, ConcurrentUpdatesAllCountAndReadsAreNeverTorn) {
  const Variable v(constant<float>(graph, zeros<float>({4096})));
  const auto read = v.read();
  const auto spread = math::reduce_max(read) - math::reduce_min(read);
  const Operation increment = v.assign_add(fill(constant(graph, {4096}), 1.0F));
  session.run({}, v.initializer());
  {
    std::vector<std::jthread> threads;
    for (int i = 0; i < 4; ++i) {
      threads.emplace_back([&] {
        for (int run = 0; run < 200; ++run) {
          EXPECT_EQ(session.run({}, spread, increment).item<float>(), 0);
          EXPECT_EQ(session.run({}, spread).item<float>(), 0);
        }
      });
    }
  }
  EXPECT_EQ(session.run({}, read).values<float>()[0], 800);
}

TEST_P(ResourceVariables, AWriteThroughAnotherHandleIsSeen) {
  const auto handle = [&] {
    return var_handle_op(graph, {.shared_name = "v", .dtype = DType::int32, .shape = Shape{}});
  };
  const auto first = handle();
  const auto picked = merge({handle()}).output;  // Not a constant to the compiler.
  session.run({}, assign_variable_op(first, 1));
  const auto before = read_variable_op<int32_t>(first);
  const ControlDependencies after_read(graph, {before});
  const ControlDependencies after_write(graph, {assign_add_variable_op(picked, 1)});
  const auto after = read_variable_op<int32_t>(first);
  for (int run = 1; run < 3; ++run) EXPECT_EQ(session.run({}, before * 10 + after).item<int32_t>(), run * 11 + 1);
}

TEST_P(RefVariables, ARefIsReadWhenItsConsumerRuns) {
  const auto v = variable<float>(graph, {.shape = Shape{}});
  session.run({}, assign(v, 1.0F));
  const ControlDependencies after_write(graph, {assign(v, 5.0F)});
  expect_near(session.run({}, v * 2), scalar(10.0F));
}

TEST_P(RefVariables, ReadersRunBeforeWritersWhereEdgesLeaveItOpen) {
  const auto v = variable<float>(graph, {.shape = Shape{}});
  const auto increment = assign_add(v, 1.0F);
  const auto doubled = identity(v) * 2;
  session.run({}, assign(v, 1.0F));
  for (const float old : {1.0F, 2.0F}) {
    const auto [written, read] = session.run({}, increment, doubled);
    expect_near(written, scalar(old + 1));
    expect_near(read, scalar(old * 2));
  }
}

TEST_P(RefVariables, AnIdentitySeesLaterWrites) {
  const auto v = variable<float>(graph, {.shape = Shape{}});
  session.run({}, assign(v, 1.0F));
  const auto alias = identity(v);
  const auto before = -alias;
  const ControlDependencies after_read(graph, {before});
  const ControlDependencies after_write(graph, {assign(v, 5.0F)});
  const auto [old_value, new_value] = session.run({}, before, -alias);
  expect_near(old_value, scalar(-1.0F));
  expect_near(new_value, scalar(-5.0F));
}

TEST_P(RefVariables, AWriteNeverReachesTheConstantItStartedFrom) {
  const auto v = variable<float>(graph, {.shape = Shape{}});
  const auto start = assign(v, 1.0F);
  for (int run = 0; run < 2; ++run) {
    expect_near(session.run({}, start), scalar(1.0F));
    session.run({}, assign_add(v, 1.0F));
  }
}

TEST_P(RefVariables, OneWithNoValueOrThatIsFedIsAnError) {
  const auto v = variable<float>(graph, {.shape = Shape{}});
  expect_throws<FailedPrecondition>([&] { session.run({}, v + 1); }, "has no value");
  expect_throws([&] { session.run({{v, scalar(1.0F)}}, assign(v, 2.0F)); }, "cannot be fed");
}

}  // namespace
}  // namespace runnel
