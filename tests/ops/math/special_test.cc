#include <cmath>
#include <limits>

#include "support/named_ops.h"

namespace runnel {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

template <class T>
void expect_function(const std::string& name, double (*reference)(double), double low, double high, double error) {
  std::vector<T> points{0, T(1e-20), T(infinity), std::numeric_limits<T>::quiet_NaN()};
  for (int i = 0; i <= 200; ++i) points.push_back(static_cast<T>(low + (high - low) * i / 200));
  std::vector<T> expected = points;
  for (T& value : expected) value = static_cast<T>(reference(value));
  const Shape shape{std::ssize(points)};
  expect_op(named_op(name), array_of(shape, points), array_of(shape, expected), Tolerance{.relative = error});
  expect_gradient_matches_differences(named_op(name), random_tensor<double>({5}, 1, -0.5, 2));
}

TEST(SpecialFunctions, KeepTheirRelativeAccuracyInTheTails) {
  expect_function<float>("Erf", std::erf, -4, 4, 1e-6);
  expect_function<double>("Erf", std::erf, -6, 6, 1e-14);
  expect_function<float>("Erfc", std::erfc, -4, 9, 1e-5);
  expect_function<double>("Erfc", std::erfc, -6, 26, 1e-13);
  expect_function<float>("Log1p", std::log1p, -1, 3, 1e-6);
  expect_function<double>("Log1p", std::log1p, -1, 3, 1e-15);
}

TEST(Mod, HasTheSignOfTheDividend) {
  const auto f = [](auto x, auto y) { return x % y; };
  expect_op(f, tensor<int32_t>({7, -7, 7}), tensor<int32_t>({3, 3, -3}), tensor<int32_t>({1, -1, 1}));
  expect_op(f, tensor<float>({-7.5, 7.5}), tensor<float>({2, -2}), tensor<float>({-1.5, 1.5}));
  expect_error<InvalidArgument>(f, scalar(1), scalar(0), "zero");
}

TEST(IsNan, AndItsKinTellTheKindsApart) {
  const Tensor x = tensor<double>({1.0, -infinity, std::nan("")});
  expect_op(named_op("IsFinite"), x, tensor<bool>({true, false, false}));
  expect_op(named_op("IsInf"), x, tensor<bool>({false, true, false}));
  expect_op(named_op("IsNan"), x, tensor<bool>({false, false, true}));
}

TEST(LeakyReluAndElu, ChangeOnlyNegativeNumbers) {
  const Tensor x = tensor<double>({-2, 3});
  expect_op(named_op("LeakyRelu", {{"alpha", 0.25F}}), x, tensor<double>({-0.5, 3.0}));
  expect_op(named_op("Elu"), x, tensor<double>({std::expm1(-2.0), 3.0}));
}

}  // namespace
}  // namespace runnel
