#include "support/op_testing.h"

namespace runnel {
namespace {

Tensor counting(const Shape& shape) {
  Tensor result(DType::float32, shape);
  float next = 0;
  for (float& value : result.values<float>()) value = ++next;
  return result;
}

Tensor square(float a, float b, float c, float d) { return tensor<float>({a, b, c, d}).reshaped({1, 2, 2, 1}); }

auto maximum(const nn::MaxPoolAttrs& attrs) {
  return [attrs](auto x) { return nn::max_pool_v1(x, attrs); };
}

auto average(const nn::AvgPoolAttrs& attrs) {
  return [attrs](auto x) { return nn::avg_pool(x, attrs); };
}

TEST(Pooling, PaddingCountsForNothing) {
  const Tensor x = counting({1, 3, 3, 1});
  expect_op(maximum({{1, 2, 2, 1}, {1, 2, 2, 1}, "SAME"}), x, square(5, 6, 8, 9));
  expect_op(maximum({{1, 2, 2, 1}, {1, 2, 2, 1}, "EXPLICIT", {0, 0, 1, 0, 1, 0, 0, 0}}), x, square(1, 3, 7, 9));
  expect_op(average({{1, 2, 2, 1}, {1, 2, 2, 1}, "SAME"}), x, square(3, 4.5, 7.5, 9));
}

TEST(Pooling, TakesChannelsFirst) {
  expect_op(average({{1, 1, 2, 1}, {1, 1, 1, 1}, "VALID", "NCHW"}), counting({1, 2, 2, 2}),
            square(2, 3, 6, 7).reshaped({1, 2, 1, 2}));
}

TEST(MaxPool, PoolsRunsOfChannels) {
  expect_op(maximum({{1, 1, 1, 2}, {1, 1, 1, 2}, "VALID"}), counting({1, 2, 1, 4}),
            square(2, 4, 6, 8).reshaped({1, 2, 1, 2}));
  expect_error<Unimplemented>(maximum({{1, 1, 1, 3}, {1, 1, 1, 3}, "VALID"}), counting({1, 2, 1, 4}), "divides");
}

TEST(MaxPool, TakesItsWindowAsInputs) {
  const auto f = [](auto x, auto ksize, auto strides) {
    return nn::max_pool_v2(x, ksize, strides, {.padding = "VALID"});
  };
  const Tensor strides = tensor<int32_t>({1, 1, 1, 1});
  expect_op(f, counting({1, 3, 3, 1}), tensor<int32_t>({1, 2, 2, 1}), strides, square(5, 6, 8, 9));
  expect_error<InvalidArgument>(f, counting({1, 3, 3, 1}), tensor<int32_t>({2, 2}), strides, "ksize");
}

TEST(Pooling, RejectsBadWindows) {
  const Tensor x = counting({2, 3, 3, 2});
  expect_error<InvalidArgument>(maximum({{1, 0, 2, 1}, {1, 1, 1, 1}, "VALID"}), x, "ksize");
  expect_error<InvalidArgument>(maximum({{1, 5, 2, 1}, {1, 1, 1, 1}, "VALID"}), x, "does not fit");
  expect_error<InvalidArgument>(maximum({{1, 2, 2, 1}, {1, 1, 1, 1}, "EXPLICIT", {0, 0, 2, 0, 0, 0, 0, 0}}), x,
                                "less padding");
  expect_error<Unimplemented>(maximum({{2, 1, 1, 1}, {1, 1, 1, 1}, "VALID"}), x, "batch");
  expect_error<Unimplemented>(average({{1, 1, 1, 2}, {1, 1, 1, 2}, "VALID"}), x, "only MaxPool");
}

TEST(AvgPoolGrad, RejectsAGradientOfTheWrongShape) {
  const auto f = [](auto dy) { return nn::avg_pool_grad({1, 9, 9, 1}, dy, {{1, 2, 2, 1}, {1, 2, 2, 1}, "VALID"}); };
  expect_error<InvalidArgument>(f, square(1, 2, 3, 4), "the forward op gives [1, 4, 4, 1]");
}

TEST(MaxPoolGrad, HasGradientsOfEveryOrder) {
  const Tensor x = random_tensor<double>({2, 3, 4, 2});
  const auto f = [](auto input, auto grad) {
    const auto y = nn::max_pool_v1(input, {{1, 2, 2, 1}, {1, 1, 1, 1}, "SAME"});
    const auto dx = nn::max_pool_grad_v1(input, y, grad, {{1, 2, 2, 1}, {1, 1, 1, 1}, "SAME"});
    return nn::max_pool_grad_grad_v1(input, y, dx, {{1, 2, 2, 1}, {1, 1, 1, 1}, "SAME"});
  };
  expect_gradient_matches_differences(f, x, random_tensor<double>(x.shape(), 2));
}

TEST(MaxPoolGrad, MayTakeThePlaceOfItsInput) {
  const auto f = [](auto x) {
    const auto input = x * x;
    const auto y = nn::max_pool_v1(input, {{1, 1, 2, 1}, {1, 1, 2, 1}, "VALID"});
    return -nn::max_pool_grad_v1(input, y, y, {{1, 1, 2, 1}, {1, 1, 2, 1}, "VALID"});
  };
  expect_op(f, square(1, 2, -4, 3), square(0, -4, -16, 0));
}

TEST(Pooling, GradientsMatchDifferences) {
  const Tensor x = random_tensor<double>({2, 3, 4, 2});
  expect_gradient_matches_differences(maximum({{1, 2, 3, 1}, {1, 1, 2, 1}, "SAME"}), x);
  expect_gradient_matches_differences(maximum({{1, 1, 2, 2}, {1, 1, 2, 2}, "VALID", {}, "NCHW"}), x);
  expect_gradient_matches_differences(average({{1, 2, 3, 1}, {1, 1, 2, 1}, "SAME"}), x);
  expect_gradient_matches_differences(
      [](auto dy) { return nn::avg_pool_grad({2, 5, 8, 2}, dy, {{1, 3, 3, 1}, {1, 2, 2, 1}, "SAME"}); }, x);
}

}  // namespace
}  // namespace runnel
