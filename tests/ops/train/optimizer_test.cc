#include <gmock/gmock.h>

#include <array>
#include <string>
#include <vector>

#include "runnel/graph/registry.h"
#include "support/op_testing.h"

namespace runnel {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

/// One update of doubles, with what TensorFlow makes of each `starting_value` and a gradient of {0.5, -1}.
struct Sample {
  std::string name;
  Attrs attrs;
  std::vector<std::array<double, 2>> expected;
};

std::vector<Sample> samples() {
  return {
      {"KerasMomentum", {{"use_nesterov", true}}, {{0.953125, -1.796875}, {0.0625, 0.3125}}},
      {"AdamWithAmsgrad", {}, {{0.925232444, -1.97552588}, {0.5, -0.125}, {1.34375, 1.3125}, {3, 1.3125}}},
      {"AdaMax", {}, {{0.912087912, -1.93956044}, {0.5, -0.34375}, {1, 1}}},
      {"AddSign", {}, {{0.9609375, -1.921875}, {0.5, -0.125}}},
      {"PowerSign", {}, {{0.931357179, -1.86271436}, {0.5, -0.125}}},
      {"Adadelta", {}, {{0.883834953, -1.85059642}, {0.3125, 0.9375}, {1.14772727, 1.44642857}}},
      {"Adagrad", {}, {{0.927831216, -1.90550888}, {0.75, 1.75}}},
      {"AdagradV2", {{"update_slots", false}}, {{0.934699031, -1.88799538}, {0.5, 0.75}}},
      {"RMSProp", {}, {{0.180662475, -2.45824279}, {0.3125, 0.9375}, {0.819337525, 0.458242793}}},
      {"CenteredRMSProp",
       {},
       {{-0.189549722, -1.98447833}, {0.5, -0.5625}, {0.6875, 1.125}, {1.18954972, -0.0155216729}}},
      {"ProximalGradientDescent", {}, {{0.865671642, -1.76119403}}},
      {"ProximalAdagrad", {}, {{0.845958004, -1.81748503}, {0.75, 1.75}}},
      {"AdagradDA", {}, {{-0.019047619, 0}, {1, -0.25}, {2.25, 2.5}}},
      {"Ftrl", {}, {{-0.127458338, -0.667043195}, {0.75, 1.75}, {1.22865102, 7.80960403}}},
      {"FtrlV2", {{"multiply_linear_by_lr", true}}, {{-2.01740787, -1.232294}, {0.75, 1.75}, {2.09779156, 1.56411692}}},
  };
}

Tensor starting_value(size_t variable) {
  constexpr std::array<std::array<double, 2>, 4> values{{{1, -2}, {0.5, 0.75}, {2, 1.5}, {3, 0.25}}};
  return Tensor::from<double>(values[variable], {2});
}

/// Applies an op to variables. Its scalars are 1/8, 2/8 and so on, apart from a step count and a power.
Operation apply_update(const std::string& op, const Attrs& attrs, std::vector<AnyOperand> inputs,
                       const AnyOperand& gradient, const Tensor& indices = {}) {
  const Scope scope = gradient.scope();
  const auto number = [&](double value) { return constant(scope, to_tensor(value, gradient.dtype())); };
  double eighths = 0;
  for (const ArgDef& input : std::span(op_named(op).signature.inputs).subspan(inputs.size())) {
    if (input.name == "grad" || input.name == "delta") {
      inputs.push_back(gradient);
    } else if (input.name == "indices") {
      inputs.push_back(constant(scope, indices));
    } else if (input.name == "global_step") {
      inputs.push_back(constant(scope, scalar<int64_t>(3)));
    } else if (input.name == "lr_power") {
      inputs.push_back(number(op.ends_with("V2") ? -0.25 : -0.5));
    } else {
      inputs.push_back(number(++eighths / 8));
    }
  }
  return apply_op(op, inputs, attrs).operation;
}

/// The values of resource variables after one update.
std::vector<AnyOperand> updated(const std::string& op, const Attrs& attrs, const std::vector<Tensor>& initial,
                                const AnyOperand& gradient, const Tensor& indices = {}) {
  const Scope scope = gradient.scope();
  std::vector<AnyVariable> variables;
  std::vector<AnyOperand> handles;
  std::vector<NodeRef> initializers;
  for (const Tensor& value : initial) {
    handles.push_back(variables.emplace_back(constant(scope, value)).handle());
    initializers.emplace_back(variables.back().initializer());
  }
  const ControlDependencies initialized(scope, initializers);
  const ControlDependencies done(scope, {apply_update(op, attrs, handles, gradient, indices)});
  std::vector<AnyOperand> values(variables.size());
  std::ranges::transform(variables, values.begin(), &AnyVariable::read);
  return values;
}

TEST(Optimizers, StepAsTensorFlowDoes) {
  for (const Sample& sample : samples()) {
    SCOPED_TRACE(sample.name);
    std::vector<Tensor> initial;
    std::vector<Tensor> expected;
    for (const auto& values : sample.expected) {
      initial.push_back(starting_value(initial.size()));
      expected.push_back(Tensor::from<double>(values, {2}));
    }
    const auto f = [&](auto gradient) {
      return updated("ResourceApply" + sample.name, sample.attrs, initial, gradient);
    };
    expect_op(f, tensor<double>({0.5, -1}), expected, Tolerance{.absolute = 1e-8});
  }
}

/// Compares a sparse update at random rows with the dense one on each of those rows in turn.
void expect_same_as_row_by_row(const Sample& sample, DType dtype, int64_t rows, int64_t width, int64_t count) {
  SCOPED_TRACE(fmt::format("{} on {} {}x{}", sample.name, dtype, rows, width));
  Eager eager({.threads = 3});
  std::vector<Tensor> values;
  for (uint64_t seed = 0; seed < sample.expected.size(); ++seed) {
    // Later variables are larger, which keeps a centred variance above zero.
    values.push_back(random_tensor(dtype, {rows, width}, seed, seed < 2 ? 0.1 : 2, seed < 2 ? 0.5 : 3));
  }
  const Tensor gradient = random_tensor(dtype, {count, width}, 7);
  const Tensor indices = random_tensor<int32_t>({count}, 8, 0, static_cast<double>(rows));
  const auto actual =
      updated("ResourceSparseApply" + sample.name, sample.attrs, values, constant(eager, gradient), indices);

  for (int64_t i = 0; i < count; ++i) {
    const int64_t row = indices.values<int32_t>()[i];
    std::vector<Tensor> parts(values.size());
    std::ranges::transform(values, parts.begin(), [&](const Tensor& value) { return value.rows(row, row + 1); });
    const auto next =
        updated("ResourceApply" + sample.name, sample.attrs, parts, constant(eager, gradient.rows(i, i + 1)));
    for (size_t v = 0; v < parts.size(); ++v) copy_elements(dtype, next[v].tensor().data(), parts[v].data(), width);
  }
  for (size_t v = 0; v < values.size(); ++v) expect_near(actual[v], values[v]);
}

TEST(SparseOptimizers, ApplyTheDenseUpdateToEachRowInOrder) {
  for (const Sample& sample : samples()) {
    if (!find_op("ResourceSparseApply" + sample.name)) continue;
    for (const int64_t width : {1, 2, 3}) expect_same_as_row_by_row(sample, DType::float64, 6, width, 9);
  }
}

TEST(SparseOptimizers, TakeAnyTypeWidthAndNumberOfRepeats) {
  const Sample momentum = samples()[0];
  for (const DType dtype : {DType::float16, DType::bfloat16, DType::complex64}) {
    expect_same_as_row_by_row(momentum, dtype, 5, 7, 12);
  }
  expect_same_as_row_by_row(momentum, DType::float32, 1, 1, 40);
  expect_same_as_row_by_row(momentum, DType::float32, 3000, 1, 7000);
  expect_same_as_row_by_row(momentum, DType::float32, 1000, 3, 5000);
  expect_same_as_row_by_row(momentum, DType::float32, 300, 100, 500);
  expect_same_as_row_by_row(momentum, DType::float32, 50, 301, 200);
  expect_same_as_row_by_row(momentum, DType::float32, 2, 70000, 3);
  expect_same_as_row_by_row(momentum, DType::float32, 4, 0, 2);
  expect_same_as_row_by_row(momentum, DType::float32, 4, 2, 0);
}

TEST(SparseOptimizers, CheckShapes) {
  const auto with = [](const Shape& variable, const Shape& slot, const Tensor& indices) {
    return [=](auto gradient) {
      return updated("ResourceSparseApplyAdagrad", {}, {zeros<float>(variable), zeros<float>(slot)}, gradient, indices);
    };
  };
  const Tensor first = tensor<int64_t>({0});
  expect_error<InvalidArgument>(with({3, 2}, {4, 2}, first), zeros<float>({1, 2}), "'accum' has shape [4, 2]");
  expect_error<InvalidArgument>(with({3, 2}, {3, 2}, first), zeros<float>({1, 5}), "must be rows of the variable");
  expect_error<InvalidArgument>(with({3, 2}, {3, 2}, first), zeros<float>({2, 2}), "one for each row");
  expect_error<InvalidArgument>(with({}, {}, first), zeros<float>({1}), "has no rows");
  expect_error<InvalidArgument>(with({3, 0}, {3, 0}, first), zeros<float>({1, 0}), "must not be empty");
  expect_error<InvalidArgument>(with({3}, {3}, scalar(0)), zeros<float>({1}), "indices");
}

TEST(SparseOptimizers, LeaveEarlierReadsAloneAndChangeNothingForABadIndex) {
  Eager eager;
  const Variable<float> v(constant(eager, {1.0F, 2.0F, 3.0F}));
  const auto before = v.read();
  const auto step = [&](const Literal& indices) {
    train::resource_sparse_apply_proximal_gradient_descent(v.handle(), 1.0F, 0.0F, 0.0F, constant(eager, {1.0F, 1.0F}),
                                                           indices);
  };
  EXPECT_THAT([&] { step({0, 3}); }, ThrowsMessage<InvalidArgument>(HasSubstr("index 3, at position 1")));
  EXPECT_THROW(step({0, -1}), InvalidArgument);
  step({2, 2});
  expect_near(v.read(), tensor<float>({1, 2, 1}));
  expect_near(before, tensor<float>({1, 2, 3}));
}

TEST(SparseOptimizers, ARefMayBeItsOwnGradient) {
  Graph graph;
  const auto v = variable<float>(graph, {.shape = {2}});
  const auto stepped = train::sparse_apply_proximal_gradient_descent(v, 1.0F, 0.0F, 0.0F, v, {1, 1});
  Session session(graph);
  EXPECT_THROW(session.run({}, stepped), FailedPrecondition);
  session.run({}, assign(v, {1, 10}));
  expect_near(session.run({}, stepped), tensor<float>({1, -1}));
}

TEST(Optimizers, FollowScalarsThatChangeBetweenRuns) {
  Graph graph;
  const auto x = placeholder<float>(graph, "x", {});
  const auto start = [&](float value) { return assign(variable<float>(graph, {.shape = {1}}), {value}); };
  const auto gradient = constant(graph, {4.0F});
  // The weight is minus the gradient, times its square to the power x.
  const auto dense = train::apply_ftrl(start(0), start(0), start(0), gradient, 1.0F, 0.0F, 0.0F, x);
  const auto sparse = train::sparse_apply_ftrl(start(0), start(0), start(0), gradient, {0}, 1.0F, 0.0F, 0.0F, x);
  const auto proximal = train::apply_proximal_adagrad(start(0), start(0), x, 0.0F, 0.0F, gradient);
  Session session(graph);
  for (const float power : {-0.5F, -0.25F, -0.5F}) {
    const Tensor expected = tensor<float>({power == -0.5F ? -1 : -2});
    expect_near(session.run({{x, scalar(power)}}, dense), expected);
    expect_near(session.run({{x, scalar(power)}}, sparse), expected);
    expect_near(session.run({{x, scalar(-power)}}, proximal), tensor<float>({power}));
  }
  EXPECT_THAT([&] { session.run({{x, scalar(1.0F)}}, sparse); },
              ThrowsMessage<InvalidArgument>(HasSubstr("'lr_power' must be at most 0, but it is 1")));
  EXPECT_THAT([&] { session.run({{x, scalar(0.0F)}}, proximal); },
              ThrowsMessage<InvalidArgument>(HasSubstr("'lr' must be above 0")));
}

}  // namespace
}  // namespace runnel
