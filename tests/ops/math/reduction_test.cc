#include <cmath>

#include "support/op_testing.h"

namespace runnel {
namespace {

/// The op of this name, as a function of its input and its axes.
auto over_axes(std::string_view name, Attrs attrs = {}) {
  return [=](auto x, auto axes) { return AnyOperand(apply_op(name, {x, axes}, attrs).outputs[0]); };
}

TEST(Reductions, CombineTheAxesThatAreNamed) {
  const Tensor x = tensor<float>({{1, 2, 3}, {4, 5, 6}});
  expect_op(over_axes("Sum"), x, scalar(0), tensor<float>({5, 7, 9}));
  expect_op(over_axes("Mean"), x, scalar(-1), tensor<float>({2, 5}));
  expect_op(over_axes("Prod"), x, tensor<int64_t>({1, 0}), scalar(720.0F));
  expect_op(over_axes("Max", {{"keep_dims", true}}), x, scalar(1), tensor<float>({3, 6}, {2, 1}));
  expect_op(over_axes("Min"), x, zeros<int32_t>({0}), x);
  const Tensor truths = tensor<bool>({{true, false}, {true, false}, {true, true}});
  expect_op(over_axes("All"), truths, scalar(0), tensor<bool>({true, false}));
  expect_op(over_axes("Any"), truths, scalar(0), tensor<bool>({true, true}));
}

TEST(Reductions, KeepTheSpecialCasesOfTensorFlow) {
  expect_op(over_axes("Mean"), zeros<float>({0, 2}), scalar(0), tensor<float>({NAN, NAN}));
  expect_op(over_axes("Mean"), tensor<int32_t>({-3, -4}), scalar(0), scalar(-3));
  expect_op(over_axes("Max"), tensor<float>({1, NAN, 2}), scalar(0), scalar(NAN));
  expect_op(over_axes("Min"), zeros<uint8_t>({0}), scalar(0), scalar(uint8_t{255}));
}

TEST(Reductions, RejectBadAxes) {
  const Tensor x = zeros<float>({2, 3});
  expect_error<InvalidArgument>(over_axes("Sum"), x, scalar(2), "axis 2");
  expect_error<InvalidArgument>(over_axes("Sum"), x, tensor<int32_t>({1, -1}), "twice");
  expect_error<InvalidArgument>(over_axes("Sum"), x, zeros<int32_t>({1, 1}), "a scalar or a vector");
}

TEST(Reductions, GradientsMatchDifferences) {
  for (const char* name : {"Sum", "Mean", "Max", "Min"}) {
    for (const bool keep_dims : {false, true}) {
      SCOPED_TRACE(name);
      expect_gradient_matches_differences(over_axes(name, {{"keep_dims", keep_dims}}), random_tensor<double>({2, 3, 2}),
                                          tensor<int32_t>({0, -1}));
    }
  }
}

TEST(Reductions, TiedMaximaShareTheGradient) {
  Graph graph;
  const auto x = constant<float>(graph, {3, 1, 3});
  const auto [slope] = gradients(math::reduce_max(x), x);
  const Tensor result = Session(graph).run({}, slope);
  expect_near(result, tensor<float>({0.5, 0, 0.5}));
}

TEST(ArgExtreme, FindsTheFirstOfEqualsAndPassesOverNan) {
  const Tensor x = tensor<float>({{1, 7, 7}, {NAN, 2, 9}});
  expect_op(over_axes("ArgMax"), x, scalar(-1), tensor<int64_t>({1, 2}));
  expect_op(over_axes("ArgMin", {{"output_type", DType::int32}}), x, scalar(0), tensor<int32_t>({0, 1, 0}));
  expect_op(over_axes("ArgMax"), tensor<bool>({false, true, true}), scalar(0), scalar(int64_t{1}));
  expect_error<InvalidArgument>(over_axes("ArgMax"), zeros<float>({2, 0}), scalar(1), "is empty");
}

TEST(ArgExtreme, SearchesAMiddleAxisOfManyLines) {
  constexpr int64_t lines = 70;
  Tensor x = zeros<int16_t>({2, 3, lines});
  Tensor expected(DType::int64, {2, lines});
  for (int64_t i = 0; i < 2 * lines; ++i) {
    expected.values<int64_t>()[i] = i % 3;
    x.values<int16_t>()[(i / lines * 3 + i % 3) * lines + i % lines] = 1;
  }
  expect_op(over_axes("ArgMax"), x, scalar(1), expected);
}

}  // namespace
}  // namespace runnel
