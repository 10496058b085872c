// Every op's tests rest on the harness, so it must be seen to fail.

#include <gtest/gtest-spi.h>

#include <cmath>

#include "support/op_testing.h"

namespace runnel {
namespace {

TEST(Harness, ComparesTypesShapesAndSpecialValues) {
  const Tensor special = tensor<float>({NAN, INFINITY, 1});
  EXPECT_TRUE(is_near(tensor<float>({NAN, INFINITY, 1.000001}), special));
  EXPECT_FALSE(is_near(tensor<float>({NAN, INFINITY, 1.000001}), special, Tolerance{}));
  EXPECT_FALSE(is_near(tensor<float>({0, INFINITY, 1}), special));
  EXPECT_FALSE(is_near(tensor<float>({NAN, -INFINITY, 1}), special));
  EXPECT_FALSE(is_near(tensor<float>({NAN, INFINITY, NAN}), special));
  EXPECT_FALSE(is_near(scalar(1.0), scalar(1.0F)));
  EXPECT_FALSE(is_near(tensor<float>({1}), scalar(1.0F)));
  EXPECT_FALSE(is_near(scalar(INT64_MAX), scalar(INT64_MAX - 1)));
}

TEST(Harness, NoticesAWrongValueInAnyMode) {
  const auto differs_in_graphs = [](auto x) { return x.is_eager() ? x : -x; };
  testing::TestPartResultArray failures;
  {
    const testing::ScopedFakeTestPartResultReporter catcher(&failures);
    expect_op(differs_in_graphs, scalar(1.0F), scalar(1.0F));
  }
  ASSERT_GT(failures.size(), 0);
  EXPECT_NE(std::string_view(failures.GetTestPartResult(0).message()).find("should be"), std::string_view::npos);
}

TEST(Harness, NoticesAMissingError) {
  EXPECT_NONFATAL_FAILURE(expect_throws([] {}, "anything"), "it threw nothing");
}

TEST(Harness, NoticesAWrongGradient) {
  expect_gradient_matches_differences([](auto x) { return x * x; }, random_tensor<float>({3}));
  expect_gradient_matches_differences([](auto x) { return x * x; }, random_tensor<std::complex<double>>({3}));
  EXPECT_FATAL_FAILURE(
      expect_gradient_matches_differences([](auto x) { return x * stop_gradient(x); }, random_tensor<double>({3})),
      "for input 0");
}

}  // namespace
}  // namespace runnel
