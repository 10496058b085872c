#include <gtest/gtest.h>

#include <cmath>
#include <complex>
#include <limits>

#include "compute/product_testing.h"

namespace runnel {
namespace {

using enum Epilogue::Activation;
constexpr Epilogue everything{.scale = true, .bias = true, .residual = true, .activation = relu6, .gate = true};

/// The offset of each matrix of one side, in the order of the output's.
std::vector<int64_t> matrix_offsets(const Shape& batch, const Dims& strides) {
  std::vector<int64_t> offsets{0};
  for (int axis = 0; axis < batch.rank(); ++axis) {
    std::vector<int64_t> longer;
    for (const int64_t offset : offsets) {
      for (int64_t i = 0; i < batch[axis]; ++i) longer.push_back(offset + i * strides[axis]);
    }
    offsets = longer;
  }
  return offsets;
}

template <class T>
void add_reference(const MatMul& p, const T* a, const T* b, T* sums) {
  for (int64_t row = 0; row < p.m; ++row) {
    for (int64_t i = 0; i < p.k; ++i) {
      const T factor = a[p.transpose_a ? i * p.m + row : row * p.k + i];
      for (int64_t j = 0; j < p.n; ++j) sums[row * p.n + j] += factor * b[p.transpose_b ? j * p.k + i : i * p.n + j];
    }
  }
}

template <class T = double>
void expect_product(const MatMul& p) {
  SCOPED_TRACE(fmt::format("{} x {} x {}, transposed {} {}", p.m, p.n, p.k, p.transpose_a, p.transpose_b));
  constexpr int64_t parts = std::is_same_v<T, double> ? 1 : 2;
  const std::vector<int64_t> a = matrix_offsets(p.batch, p.a_batch_strides);
  const std::vector<int64_t> b = matrix_offsets(p.batch, p.b_batch_strides);
  std::vector<Values> inputs{coarse_values(parts * (a.back() + p.m * p.k), 1, p.dtype),
                             coarse_values(parts * (b.back() + p.k * p.n), 2, p.dtype)};
  Values expected(parts * a.size() * p.m * p.n);
  for (size_t i = 0; i < a.size(); ++i) {
    add_reference(p, reinterpret_cast<T*>(inputs[0].data()) + a[i], reinterpret_cast<T*>(inputs[1].data()) + b[i],
                  reinterpret_cast<T*>(expected.data()) + i * p.m * p.n);
  }
  apply_epilogue(p.epilogue, p.n, inputs, expected);
  expect_step(p, p.dtype, inputs, expected);
}

template <class T = double>
void expect_each_transposition(MatMul product) {
  for (const int form : {0, 1, 2, 3}) {
    product.transpose_a = form & 1;
    product.transpose_b = form & 2;
    expect_product<T>(product);
  }
}

TEST(MatMulStep, HandlesEveryTailOfRowsAndColumns) {
  for (const DType dtype : {DType::float32, DType::float64}) {
    for (int64_t m = 1; m <= 7; ++m) {
      for (const int64_t n : {1, 3, 8, 16, 24, 32, 47, 64, 81})
        expect_product({.dtype = dtype, .m = m, .n = n, .k = 5});
    }
  }
}

TEST(MatMulStep, ReadsEitherSideTransposed) {
  expect_each_transposition({.dtype = DType::float32, .m = 29, .n = 83, .k = 37});
  expect_each_transposition({.dtype = DType::float64, .m = 11, .n = 35, .k = 19});
}

TEST(MatMulStep, TurnsOverALargeTransposedLeftSide) {
  expect_product({.dtype = DType::float32, .m = 515, .n = 520, .k = 3, .transpose_a = true});
}

TEST(MatMulStep, MultipliesMatricesAndVectors) {
  expect_each_transposition({.dtype = DType::float32, .m = 1, .n = 131, .k = 301, .epilogue = everything});
  expect_each_transposition({.dtype = DType::float32, .m = 131, .n = 1, .k = 301, .epilogue = everything});
  expect_each_transposition({.dtype = DType::float64, .m = 1, .n = 1, .k = 77});
  expect_each_transposition({.dtype = DType::float32, .m = 9, .n = 21, .k = 1});
}

TEST(MatMulStep, FinishesOnlyWholeSumsWhenItCutsTheDepth) {
  expect_each_transposition({.dtype = DType::float32, .m = 7, .n = 20, .k = 6001, .epilogue = everything});
  expect_product({.dtype = DType::float32, .m = 26, .n = 200, .k = 530, .epilogue = everything});
}

TEST(MatMulStep, SharesTallAndWideOutputsBetweenThreads) {
  expect_each_transposition({.dtype = DType::float32, .m = 811, .n = 18, .k = 33, .epilogue = everything});
  expect_each_transposition({.dtype = DType::float32, .m = 13, .n = 900, .k = 40, .epilogue = everything});
}

TEST(MatMulStep, AppliesEachPartOfTheEpilogue) {
  for (const Epilogue& epilogue :
       {Epilogue{.scale = true}, Epilogue{.bias = true}, Epilogue{.residual = true}, Epilogue{.activation = relu},
        Epilogue{.activation = relu6}, Epilogue{.gate = true}}) {
    expect_product({.dtype = DType::float32, .m = 8, .n = 69, .k = 90, .epilogue = epilogue});
  }
}

TEST(MatMulStep, ActivationsKeepNaN) {
  const double nan = std::numeric_limits<double>::quiet_NaN();
  Values expected(16, nan);
  expected.resize(32, 0);
  for (const Epilogue::Activation activation : {relu, relu6}) {
    expect_step(MatMul{.dtype = DType::float32, .m = 2, .n = 16, .k = 1, .epilogue = {.activation = activation}},
                DType::float32, {{nan, -1}, Values(16, 1)}, expected);
  }
}

TEST(MatMulStep, BroadcastsBatches) {
  for (const DType dtype : {DType::float32, DType::int32, DType::float16}) {
    const MatMul base{.dtype = dtype, .m = 3, .n = 5, .k = 17, .batch = {2, 3}};
    for (const auto& [a, b] : {std::pair<Dims, Dims>{{153, 51}, {255, 85}}, {{153, 51}, {0, 0}}, {{51, 0}, {0, 85}}}) {
      MatMul product = base;
      product.a_batch_strides = a;
      product.b_batch_strides = b;
      expect_each_transposition(product);
    }
  }
  for (const int64_t n : {1, 20}) {
    expect_product({DType::float32, 10, n, 30, false, false, {40}, {300}, {30 * n}, everything});
  }
}

TEST(MatMulStep, TakesEveryNumericType) {
  for (const DType dtype : {DType::float16, DType::bfloat16, DType::int8, DType::uint16, DType::int32, DType::uint64}) {
    expect_each_transposition({.dtype = dtype, .m = 4, .n = 7, .k = 33});
  }
  for (const DType dtype : {DType::complex64, DType::complex128}) {
    expect_each_transposition<std::complex<double>>({dtype, 4, 9, 7, false, false, {2}, {28}, {63}});
  }
  expect_each_transposition<std::complex<double>>({DType::complex64, 2, 131, 17, false, false, {2}, {34}, {0}});
  expect_each_transposition<std::complex<double>>({.dtype = DType::complex128, .m = 3, .n = 17, .k = 16});
  expect_each_transposition<std::complex<double>>({DType::complex64, 37, 1, 17, false, false, {2}, {629}, {17}});
  EXPECT_THROW(prepare(MatMul{.dtype = DType::string, .m = 1, .n = 1, .k = 1}, {}), Unimplemented);
  EXPECT_THROW(prepare(MatMul{.dtype = DType::float64, .m = 1, .n = 1, .k = 1, .epilogue = everything}, {}),
               Unimplemented);
}

TEST(MatMulStep, TilesIntegersAndNarrowFloats) {
  for (const DType dtype : {DType::int32, DType::int64, DType::bfloat16, DType::float16}) {
    expect_each_transposition({.dtype = dtype, .m = 15, .n = 117, .k = 19});
    expect_each_transposition({.dtype = dtype, .m = 7, .n = 1, .k = 70});
    expect_each_transposition({.dtype = dtype, .m = 1, .n = 9, .k = 70});
    expect_each_transposition({dtype, 2, 3, 17, false, false, {3}, {34}, {51}});
  }
  expect_product({.dtype = DType::int32, .m = 7, .n = 20, .k = 6001});
}

TEST(MatMulStep, DoesManyTinyProductsSideBySide) {
  for (const DType dtype : {DType::float32, DType::float64}) {
    expect_each_transposition({dtype, 3, 3, 3, false, false, {291}, {9}, {9}});
    expect_each_transposition({dtype, 2, 1, 4, false, false, {70}, {0}, {4}});
    expect_each_transposition({dtype, 5, 4, 6, false, false, {2, 31}, {930, 30}, {0, 24}});
    expect_each_transposition({dtype, 1, 1, 3, false, false, {101}, {3}, {3}});
    expect_each_transposition({dtype, 9, 17, 1, false, false, {19}, {9}, {17}});
    expect_each_transposition({dtype, 2, 2, 17, false, false, {45}, {34}, {34}});
    expect_each_transposition({dtype, 1, 1, 13, false, false, {333}, {0}, {13}});
    expect_product({.dtype = dtype, .m = 1003, .n = 2, .k = 12});
    expect_product({.dtype = dtype, .m = 20003, .n = 2, .k = 3});
  }
  expect_product({DType::float32, 2, 2, 2, false, false, {3001}, {4}, {4}, everything});
  expect_product({.dtype = DType::float32, .m = 1003, .n = 3, .k = 3, .epilogue = everything});
}

TEST(MatMulStep, WhatFollowsANarrowRowReachesNoResult) {
  constexpr int64_t batch = 3, m = 3, n = 3, k = 40;
  Values right(batch * k * n, 1);
  Values expected(batch * m * n, k);
  right[k * n] = std::numeric_limits<double>::quiet_NaN();
  for (int64_t row = m; row < 2 * m; ++row) expected[row * n] = right[k * n];
  expect_step(MatMul{DType::float32, m, n, k, true, false, {batch}, {m * k}, {k * n}}, DType::float32,
              {Values(batch * m * k, 1), right}, expected);
}

TEST(MatMulStep, EmptySumsAreZero) {
  expect_each_transposition({.dtype = DType::float32, .m = 7, .n = 17, .k = 0, .epilogue = {.bias = true}});
  expect_each_transposition({.dtype = DType::int64, .m = 2, .n = 3, .k = 0});
  expect_each_transposition<std::complex<double>>({.dtype = DType::complex64, .m = 2, .n = 3, .k = 0});
  expect_product({.dtype = DType::float32, .m = 0, .n = 3, .k = 2});
}

TEST(MatMulStep, RoundsAlikeOnAnyNumberOfThreads) {
  for (const MatMul& p : {MatMul{DType::float32, 9, 30, 5000}, MatMul{DType::float32, 50, 260, 600}}) {
    const std::vector<Values> inputs{fine_values(p.m * p.k, 1), fine_values(p.k * p.n, 2)};
    EXPECT_EQ(run_step(p, p.dtype, inputs, p.m * p.n, {}), run_step(p, p.dtype, inputs, p.m * p.n, {.threads = 4}));
  }
}

}  // namespace
}  // namespace runnel
