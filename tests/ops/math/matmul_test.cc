#include <complex>

#include "support/op_testing.h"

namespace runnel {
namespace {

using Complex = std::complex<double>;

TEST(MatMul, MultipliesRowsByColumns) {
  const Tensor a = tensor<float>({{1, 2, 3}, {4, 5, 6}});
  expect_op([](auto x, auto y) { return matmul(x, y); }, a, tensor<float>({{1}, {0}, {2}}), tensor<float>({{7}, {16}}));
  expect_op([](auto x) { return matmul(x, x, {.transpose_b = true}); }, a, tensor<float>({{14, 32}, {32, 77}}));
  expect_op([](auto x) { return matmul(x, x, {.transpose_a = true}); }, tensor<int64_t>({{1, -2}, {3, 4}}),
            tensor<int64_t>({{10, 10}, {10, 20}}));
}

TEST(MatMul, AnEmptyInnerAxisGivesZeros) {
  expect_op([](auto x, auto y) { return matmul(x, y); }, Tensor(DType::float32, {2, 0}), Tensor(DType::float32, {0, 3}),
            Tensor::zeros(DType::float32, {2, 3}));
}

TEST(MatMul, RejectsShapesThatDoNotFit) {
  const auto f = [](auto x, auto y) { return matmul(x, y); };
  expect_error<InvalidArgument>(f, random_tensor<float>({2, 3}), random_tensor<float>({2, 3}), "3 columns");
  expect_error<InvalidArgument>(f, random_tensor<float>({3}), random_tensor<float>({3, 3}), "the left side");
}

TEST(BatchMatMul, OnlyLaterVersionsBroadcast) {
  const Tensor a = tensor<float>({{{1, 2}}, {{3, 4}}});
  const Tensor b = tensor<float>({{{1}, {10}}});
  expect_op([](auto x, auto y) { return linalg::batch_matmul_v2(x, y); }, a, b, tensor<float>({{{21}}, {{43}}}));
  expect_error<InvalidArgument>([](auto x, auto y) { return linalg::batch_matmul_v1(x, y); }, a, b, "batch axes");
}

TEST(BatchMatMul, ConjugatesWhereMatMulOnlyTransposes) {
  const auto matrix = [](Complex value) { return Tensor::from<Complex>({&value, 1}, {1, 1}); };
  expect_op([](auto x) { return linalg::batch_matmul_v2(x, x, {.adj_x = true}); }, matrix({3, 4}), matrix(25));
  expect_op([](auto x) { return matmul(x, x, {.transpose_a = true}); }, matrix({3, 4}), matrix({-7, 24}));
}

TEST(BatchMatMul, WidensBytesBeforeItMultiplies) {
  expect_op([](auto x, auto y) { return linalg::batch_matmul_v3<int32_t>(x, y); }, tensor<int8_t>({{-100, -100}}),
            tensor<uint8_t>({{200}, {200}}), tensor<int32_t>({{-40000}}));
}

TEST(MatMul, GradientsMatchDifferences) {
  for (const DType dtype : {DType::float64, DType::complex128}) {
    for (const int form : {0, 1, 2, 3}) {
      const bool ta = form & 1;
      const bool tb = form & 2;
      const Shape a = ta ? Shape{3, 2} : Shape{2, 3};
      const Shape b = tb ? Shape{1, 3} : Shape{3, 1};
      expect_gradient_matches_differences(
          [&](auto x, auto y) { return matmul(x, y, {.transpose_a = ta, .transpose_b = tb}); },
          random_tensor(dtype, a, 1), random_tensor(dtype, b, 2));
      expect_gradient_matches_differences(
          [&](auto x, auto y) { return linalg::batch_matmul_v2(x, y, {.adj_x = ta, .adj_y = tb}); },
          random_tensor(dtype, concatenate({2, 1}, a), 1), random_tensor(dtype, concatenate({2}, b), 2));
    }
  }
}

}  // namespace
}  // namespace runnel
