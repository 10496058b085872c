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
