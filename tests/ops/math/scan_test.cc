#include "support/op_testing.h"

namespace runnel {
namespace {

auto sums(int axis, bool exclusive = false, bool reverse = false) {
  return [=](const AnyOperand& x) { return math::cumsum(x, axis, {.exclusive = exclusive, .reverse = reverse}); };
}

auto products(int axis, bool exclusive = false, bool reverse = false) {
  return [=](const AnyOperand& x) { return math::cumprod(x, axis, {.exclusive = exclusive, .reverse = reverse}); };
}

/// Its rows have no zero, one and two.
Tensor with_zeros() { return tensor<double>({{2, -1, 0.5, 3}, {1.5, 0, 2, -2}, {2, 0, 3, 0}}); }

TEST(Scan, RunsAlongAnyAxisFromEitherEnd) {
  const Tensor x = tensor<float>({{1, 2, 3}, {4, 5, 6}});
  expect_op(sums(0), x, tensor<float>({{1, 2, 3}, {5, 7, 9}}));
  expect_op(sums(-1, true, true), x, tensor<float>({{5, 3, 0}, {11, 6, 0}}));
  expect_op(products(1, true), x, tensor<float>({{1, 1, 2}, {1, 4, 20}}));
  expect_op(products(0, false, true), x, tensor<float>({{4, 10, 18}, {4, 5, 6}}));
  expect_op(sums(1), zeros<float>({2, 0}), zeros<float>({2, 0}));
}

/// Sums along the middle axis, rounding after each term.
template <class T>
void expect_plain_sums(const Shape& shape, bool exclusive, bool reverse) {
  const Tensor x = random_tensor<T>(shape);
  Tensor expected(x.dtype(), shape);
  for (int64_t line = 0; line < shape[0] * shape[2]; ++line) {
    T total{};
    for (int64_t i = 0; i < shape[1]; ++i) {
      const int64_t at = (line / shape[2] * shape[1] + (reverse ? shape[1] - 1 - i : i)) * shape[2] + line % shape[2];
      const T before = std::exchange(total, static_cast<T>(total + x.values<T>()[at]));
      expected.values<T>()[at] = exclusive ? before : total;
    }
  }
  expect_op(sums(1, exclusive, reverse), x, expected, Tolerance{});
}

TEST(Scan, AddsInOrderHoweverManyLinesGoTogether) {
  for (const Shape& shape : {Shape{7, 90, 1}, Shape{3, 90, 3}, Shape{3, 200, 67}}) {
    expect_plain_sums<float>(shape, false, true);
    expect_plain_sums<int64_t>(shape, true, false);
    expect_plain_sums<Half>(shape, true, true);
  }
}

TEST(Scan, HalvesOverflowAndUnderflowAtEachStep) {
  expect_op(sums(0), tensor<Half>({60000, 60000, -60000}), tensor<Half>({60000, INFINITY, INFINITY}));
  expect_op(products(0), tensor<Half>({0x1p-14, 0x1p-14, 0x1p15}), tensor<Half>({0x1p-14, 0, 0}), Tolerance{});
}

TEST(Scan, IntegersWrapRound) {
  expect_op(sums(0), tensor<int32_t>({INT32_MAX, 1}), tensor<int32_t>({INT32_MAX, INT32_MIN}));
  expect_op(products(0), tensor<uint16_t>({65535, 65535}), tensor<uint16_t>({65535, 1}));
}

TEST(Scan, RefusesAnAxisOutOfRange) { expect_error<InvalidArgument>(sums(-1), scalar(1.0F), "out of range"); }

TEST(Scan, GradientsAreRightAtZeros) {
  for (const bool exclusive : {false, true}) {
    for (const bool reverse : {false, true}) {
      expect_gradient_matches_differences(sums(0, exclusive, reverse), with_zeros());
      expect_gradient_matches_differences(products(1, exclusive, reverse), with_zeros());
    }
  }
  expect_gradient_matches_differences(products(0), random_tensor<std::complex<double>>({3, 2}));
}

TEST(Prod, GradientIsRightAtZerosAndOverAnyAxes) {
  const auto over = [](std::vector<int32_t> axes) { return [=](const AnyOperand& x) { return math::prod(x, axes); }; };
  expect_gradient_matches_differences(over({-1}), with_zeros());
  expect_gradient_matches_differences(over({}), scalar(2.0));
  expect_gradient_matches_differences(over({2, 0}), random_tensor<std::complex<double>>({2, 3, 2, 1}));
}

}  // namespace
}  // namespace runnel
