#include <gmock/gmock.h>

#include <cmath>
#include <thread>

#include "runnel/graph/resources.h"
#include "support/op_testing.h"

namespace runnel {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

Operand<Resource> handle(Scope scope, const std::string& name, DType dtype = DType::float32,
                         Shape shape = Shape::unknown_rank()) {
  return var_handle_op(scope, {.shared_name = name, .dtype = dtype, .shape = std::move(shape)});
}

Operand<float> ref(Graph& graph, Shape shape) { return variable<float>(graph, {.shape = std::move(shape)}); }

/// The values of variables that start as `initial`, after `update` has been given their handles.
template <class Update>
std::vector<AnyOperand> after(const std::vector<AnyOperand>& initial, const Update& update) {
  const std::vector<AnyVariable> variables(initial.begin(), initial.end());
  const Scope scope = initial[0].scope();
  std::vector<AnyOperand> handles;
  std::vector<NodeRef> initializers;
  for (const AnyVariable& variable : variables) {
    handles.push_back(variable.handle());
    initializers.emplace_back(variable.initializer());
  }
  const ControlDependencies initialized(scope, initializers);
  const ControlDependencies updated(scope, {update(handles)});
  std::vector<AnyOperand> values;
  for (const AnyVariable& variable : variables) values.push_back(variable.read());
  return values;
}

TEST(ResourceVariable, AssignAddAndSubWorkOnEveryKindOfNumber) {
  const auto add = [](auto x, auto y) { return after({x}, [&](auto& v) { return assign_add_variable_op(v[0], y); }); };
  const auto sub = [](auto x, auto y) { return after({x}, [&](auto& v) { return assign_sub_variable_op(v[0], y); }); };
  for (const DType dtype : {DType::float32, DType::float16, DType::complex128, DType::uint8, DType::int64}) {
    expect_op(add, to_tensor({5, 7}, dtype), to_tensor({1, 2}, dtype), to_tensor({6, 9}, dtype));
    expect_op(sub, to_tensor({5, 7}, dtype), to_tensor({1, 2}, dtype), to_tensor({4, 5}, dtype));
  }
  expect_op(add, zeros<float>({0, 3}), zeros<float>({0, 3}), zeros<float>({0, 3}));
  expect_error<InvalidArgument>(add, zeros<float>({2}), zeros<float>({}), "must be the same");
  expect_error<InvalidArgument>(add, zeros<float>({2}), zeros<int32_t>({2}), "holds float32");
}

TEST(ResourceVariable, AssignReplacesAValueOfAnyType) {
  const auto f = [](auto x, auto y) { return after({x}, [&](auto& v) { return assign_variable_op(v[0], y); }); };
  for (const DType dtype : {DType::float32, DType::bfloat16, DType::int16, DType::qint8}) {
    expect_op(f, to_tensor({1, 2}, dtype), to_tensor({3, 4}, dtype), to_tensor({3, 4}, dtype));
  }
  expect_op(f, tensor<std::string>("old"), tensor<std::string>("new"), tensor<std::string>("new"));
}

TEST(ResourceVariable, ShapeMayChangeUnlessItIsValidated) {
  Eager eager;
  const auto v = handle(eager, "v");
  assign_variable_op(v, {1.0F, 2.0F}, {.validate_shape = true});
  EXPECT_THROW(assign_variable_op(v, 3.0F, {.validate_shape = true}), InvalidArgument);
  assign_variable_op(v, zeros<float>({3, 1}));
  expect_near(variable_shape(v), tensor<int32_t>({3, 1}));
  EXPECT_THROW(assign_variable_op(v, zeros<int32_t>({3, 1})), InvalidArgument);
  EXPECT_THROW(read_variable_op<double>(v), InvalidArgument);
}

TEST(ResourceVariable, EachOpHasTensorFlowsCodeForAMissingValue) {
  Eager eager;
  const auto v = handle(eager, "weights");
  EXPECT_FALSE(var_is_initialized_op(v).item());
  EXPECT_THAT([&] { read_variable_op<float>(v); }, ThrowsMessage<FailedPrecondition>(HasSubstr("'weights'")));
  EXPECT_THROW(disable_copy_on_read(v), FailedPrecondition);
  EXPECT_THROW(assign_add_variable_op(v, 1.0F), NotFound);
  EXPECT_THROW(variable_shape(v), NotFound);
  EXPECT_THROW(destroy_resource_op(v, {.ignore_lookup_error = false}), NotFound);
  EXPECT_THROW(train::resource_apply_gradient_descent(v, 1.0F, 1.0F), Internal);
  EXPECT_NO_THROW(destroy_resource_op(v));
}

TEST(ResourceVariable, HandlesOfOneNameShareAValueUntilItIsDestroyed) {
  Eager eager;
  assign_variable_op(handle(eager, "v"), 2.0F);
  EXPECT_EQ(read_variable_op<float>(handle(eager, "v")).item(), 2);
  EXPECT_FALSE(var_is_initialized_op(handle(eager, "other")).item());
  destroy_resource_op(handle(eager, "v"));
  EXPECT_FALSE(var_is_initialized_op(handle(eager, "v")).item());
}

TEST(ResourceVariable, AnUnnamedOneBelongsToItsNodeAndAnAnonymousOneToItsRun) {
  for (const std::string_view name : {std::string_view(), anonymous_name}) {
    Graph graph;
    const auto v = handle(graph, std::string(name));
    const auto twin = handle(graph, std::string(name));
    const auto has_value = var_is_initialized_op(v);
    const Operation set = assign_variable_op(v, 1.0F);
    Session session(graph);
    session.run({}, has_value, set);
    EXPECT_EQ(session.run({}, has_value, set).item<bool>(), name.empty());
    EXPECT_FALSE(session.run({}, var_is_initialized_op(twin)).item<bool>());
  }
}

TEST(ResourceVariable, ImportedNodesWithNoSharedNameAreOneVariableAsInTensorFlow) {
  Graph graph;
  const auto imported = [&](std::string name) {
    const Node& node = graph.add({.name = std::move(name),
                                  .op = &op_named("VarHandleOp"),
                                  .attrs = {{"dtype", DType::int32}, {"shape", Shape()}}});
    return AnyOperand(Endpoint{&node, 0});
  };
  Session session(graph);
  session.run({}, assign_variable_op(imported("first"), 7));
  EXPECT_EQ(session.run({}, read_variable_op<int32_t>(imported("second"))).item<int32_t>(), 7);
}

TEST(ResourceVariable, ARunGoesByTheValueAndNotByTheDeclaredShape) {
  Graph graph;
  const auto v = handle(graph, "v", DType::float32, {3});
  const auto x = placeholder<float>(graph, "x");
  const Operation set = assign_variable_op(v, x);
  const auto sizes = variable_shape(v);
  const auto doubled = read_variable_op<float>(v) * 2;
  EXPECT_EQ(fill(sizes, 0).shape(), Shape({3}));
  Session session(graph);
  for (const int64_t size : {3, 3, 2, 5}) {
    session.run({{x, zeros<float>({size})}}, set);
    const auto [actual_sizes, actual] = session.run({}, sizes, doubled);
    EXPECT_EQ(actual_sizes.as_index(), size);
    expect_near(actual, zeros<float>({size}));
  }
}

TEST(ResourceVariable, AGraphKnowsTheDeclaredShape) {
  Graph graph;
  const auto v = handle(graph, "v", DType::float32, {2, -1});
  EXPECT_EQ(read_variable_op<float>(v).shape(), Shape({2, -1}));
  EXPECT_EQ(variable_shape(v).shape(), Shape({2}));
  EXPECT_THROW(assign_variable_op(v, zeros<float>({3, 1})), InvalidArgument);
}

TEST(ResourceVariable, ConcurrentAddsAreNotLost) {
  Graph graph;
  const Variable<int32_t> counts(graph, zeros<int32_t>({100}));
  const Operation add = counts.assign_add(fill({100}, constant(graph, 1)));
  Session session(graph);
  session.run({}, counts.initializer());
  const auto add_often = [&] {
    for (int i = 0; i < 200; ++i) session.run({}, add);
  };
  {
    const std::jthread other(add_often);
    add_often();
  }
  EXPECT_THAT(session.run({}, counts.read()).as_indices(), testing::Each(400));
}

TEST(RefVariable, AssignmentsPassTheRefOn) {
  Graph graph;
  const auto v = ref(graph, {2});
  const auto chain = assign_sub(assign_add(assign(v, {1, 2}), {10, 20}), {1, 1});
  Session session(graph);
  EXPECT_FALSE(session.run({}, is_variable_initialized(v)).item<bool>());
  EXPECT_THROW(session.run({}, assign_add(v, {1, 1})), FailedPrecondition);
  for (int run = 0; run < 3; ++run) expect_near(session.run({}, chain), tensor<float>({10, 21}));
  expect_near(session.run({}, v), tensor<float>({10, 21}));
}

TEST(RefVariable, EvenTheFirstValueMustHaveTheDeclaredShape) {
  Graph graph;
  const auto v = ref(graph, {3});
  const auto x = placeholder<float>(graph, "x");
  Session session(graph);
  EXPECT_THROW(session.run({{x, zeros<float>({2})}}, assign(v, x)), InvalidArgument);
  EXPECT_EQ(session.run({{x, zeros<float>({2})}}, assign(v, x, {.validate_shape = false})).shape(), Shape({2}));
}

TEST(RefVariable, OneWithNoElementsNeedsNoInitializer) {
  Graph graph;
  const auto v = ref(graph, {0, 2});
  EXPECT_EQ(Session(graph).run({}, v).shape(), Shape({0, 2}));
}

TEST(RefVariable, OneNameCannotHaveTwoTypes) {
  Graph graph;
  const auto bytes = variable<int8_t>(graph, {.shape = {}, .shared_name = "v"});
  const auto reals = variable<double>(graph, {.shape = {}, .shared_name = "v"});
  Session session(graph);
  session.run({}, assign(bytes, 1));
  EXPECT_THROW(session.run({}, reals + 1), InvalidArgument);
}

TEST(ApplyGradientDescent, StepsAgainstTheGradient) {
  const auto f = [](auto w, auto rate, auto g) {
    return after({w}, [&](auto& v) { return train::resource_apply_gradient_descent(v[0], rate, g); });
  };
  expect_op(f, tensor<double>({1, 2}), scalar(0.5), tensor<double>({4, -2}), tensor<double>({-1, 3}));
  expect_error<InvalidArgument>(f, zeros<float>({2}), zeros<float>({1}), zeros<float>({2}), "'alpha' must be a scalar");
}

TEST(ApplyGradientDescent, TheRefFormGivesTheVariable) {
  Graph graph;
  const auto stepped = train::apply_gradient_descent(assign(ref(graph, {2}), {1, 2}), 0.5, {4, -2});
  expect_near(Session(graph).run({}, stepped), tensor<float>({-1, 3}));
}

TEST(ApplyMomentum, NesterovLooksOneStepAhead) {
  for (const bool nesterov : {false, true}) {
    const auto f = [&](auto w, auto velocity, auto g) {
      return after({w, velocity}, [&](auto& v) {
        return train::resource_apply_momentum(v[0], v[1], 0.25, g, 0.5, {.use_nesterov = nesterov});
      });
    };
    // The velocity becomes 4 * 0.5 + 6.
    expect_op(f, scalar(10.0F), scalar(4.0F), scalar(6.0F), std::vector{scalar(nesterov ? 7.5F : 8.0F), scalar(8.0F)});
  }
}

TEST(ApplyAdam, MatchesItsFormula) {
  const Tensor w = random_tensor<float>({37}, 1);
  const Tensor m = random_tensor<float>({37}, 2);
  const Tensor v = random_tensor<float>({37}, 3, 0, 1);
  const Tensor g = random_tensor<float>({37}, 4);
  for (const bool nesterov : {false, true}) {
    std::vector expected{w.copy(), m.copy(), v.copy()};
    for (int i = 0; i < 37; ++i) {
      const float slope = g.values<float>()[i];
      const float mean = expected[1].values<float>()[i] = 0.9F * m.values<float>()[i] + 0.1F * slope;
      const float square = expected[2].values<float>()[i] = 0.8F * v.values<float>()[i] + 0.2F * slope * slope;
      const float direction = nesterov ? 0.9F * mean + 0.1F * slope : mean;
      expected[0].values<float>()[i] -= 0.01F * 0.6F / 0.19F * direction / (std::sqrt(square) + 0.001F);
    }
    const auto f = [&](auto w0, auto m0, auto v0, auto slope) {
      return after({w0, m0, v0}, [&](auto& h) {
        return train::resource_apply_adam(h[0], h[1], h[2], 0.81, 0.64, 0.01, 0.9, 0.8, 0.001, slope,
                                          {.use_nesterov = nesterov});
      });
    };
    expect_op(f, w, m, v, g, expected);
    expect_error<InvalidArgument>(f, w, m, zeros<float>({5}), g, "'v' has shape [5]");
  }
}

}  // namespace
}  // namespace runnel
