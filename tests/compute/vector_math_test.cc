#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <random>

#include "compute/map_testing.h"
#include "runnel/compute/expr_functions.h"

namespace runnel::map_testing {
namespace {

/// The first few points are the special ones and a mixture of the rest.
constexpr int leading_points = 60;

/// Numbers of every magnitude, denormals too, many in the ranges where the functions bend, and the special ones.
template <class T>
Tensor sample_points() {
  using Limits = std::numeric_limits<T>;
  std::vector<double> points{0, 1, Limits::denorm_min(), Limits::min(), Limits::max(), INFINITY, NAN};
  std::mt19937_64 random(1);
  const auto fraction = [&] { return static_cast<double>(random() >> 11) * 0x1p-53; };
  const double lowest_exponent = Limits::min_exponent - Limits::digits;
  for (int i = 0; i < 1500; ++i) {
    points.push_back(std::exp2(std::lerp(lowest_exponent, Limits::max_exponent, fraction())));
    for (const double range : {0.5, 2.0, 20.0, -lowest_exponent * 0.7}) points.push_back(range * fraction());
  }
  // The sine and cosine pass through zero near these.
  for (int i = 1; i < 400; ++i) points.push_back(i * std::numbers::pi / 2);
  // Near these the inverse functions change their formulas or grow steep.
  for (int i = 1; i < Limits::digits; ++i) points.insert(points.end(), {1 - std::exp2(-i), 0.5 + std::exp2(-i)});
  for (size_t i = points.size(); i-- > 0;) points.push_back(-points[i]);
  return from_doubles(dtype_of<T>, points);
}

template <class T>
double error_in_ulp(T actual, long double exact) {
  using Limits = std::numeric_limits<T>;
  const T rounded = static_cast<T>(exact);
  if (std::isnan(rounded) || std::isnan(actual)) return std::isnan(rounded) == std::isnan(actual) ? 0 : INFINITY;
  if (std::isinf(rounded) || std::signbit(rounded) != std::signbit(actual))
    return actual == rounded && actual != 0 ? 0 : INFINITY;
  const int exponent = std::max(std::ilogb(rounded), Limits::min_exponent - 1);
  return static_cast<double>(std::ldexp(std::abs(actual - exact), Limits::digits - 1 - exponent));
}

/// The limit grows by `growth` times the square of the argument.
template <class T>
void expect_within(double limit, Expr (*function)(const Expr&), long double (*exact)(long double), double growth = 0) {
  const Tensor points = sample_points<T>();
  const std::span<const T> x = points.values<T>();
  std::vector<long double> expected;
  for (const T point : x) expected.push_back(exact(point));
  for_each_instruction_set([&] {
    const Tensor results = map_unary(function, points);
    const std::span<const T> y = results.values<T>();
    for (size_t i = 0; i < x.size(); ++i) {
      const double allowed = limit + growth * std::fmin(x[i] * x[i], 1000);
      ASSERT_LE(error_in_ulp(y[i], expected[i]), allowed) << "at " << x[i] << " it gives " << y[i];
    }
  });
}

void expect_within(double limit, Expr (*function)(const Expr&), long double (*exact)(long double)) {
  expect_within<float>(limit, function, exact);
  expect_within<double>(limit, function, exact);
}

TEST(VectorMath, ExpIsWithinOneAndAHalfUlp) { expect_within(1.5, runnel::exp, expl); }
TEST(VectorMath, LogIsWithinOneAndAHalfUlp) { expect_within(1.5, runnel::log, logl); }
TEST(VectorMath, RsqrtIsWithinOneAndAHalfUlp) {
  expect_within(1.5, runnel::rsqrt, [](long double x) { return 1 / sqrtl(x); });
}
TEST(VectorMath, TanhIsWithinThreeUlp) { expect_within(3, runnel::tanh, tanhl); }
TEST(VectorMath, FloorIsExact) { expect_within(0, runnel::floor, floorl); }

TEST(VectorMath, RoundIsExact) { expect_within(0, runnel::round, nearbyintl); }
TEST(VectorMath, Expm1IsWithinTwoAndAHalfUlp) { expect_within(2.5, runnel::expm1, expm1l); }
TEST(VectorMath, ErfcLosesAtMostAnUlpForEachUnitOfItsExponent) {
  expect_within<float>(8, runnel::erfc, erfcl, 1);
  expect_within<double>(24, runnel::erfc, erfcl, 1);
}
TEST(VectorMath, FloatErfIsWithinSevenUlp) { expect_within<float>(7, runnel::erf, erfl); }
TEST(VectorMath, Log1pIsWithinTwoUlp) { expect_within(2, runnel::log1p, log1pl); }
TEST(VectorMath, ArcsineIsWithinTwoAndAHalfUlp) { expect_within(2.5, runnel::asin, asinl); }
TEST(VectorMath, ArccosineIsWithinOneAndAHalfUlp) { expect_within(1.5, runnel::acos, acosl); }
TEST(VectorMath, ArctangentIsWithinTwoAndAHalfUlp) { expect_within(2.5, runnel::atan, atanl); }
TEST(VectorMath, SineIsWithinTwoUlp) { expect_within(2, runnel::sin, sinl); }
TEST(VectorMath, CosineIsWithinTwoUlp) { expect_within(2, runnel::cos, cosl); }
TEST(VectorMath, TangentIsWithinFourUlp) { expect_within(4, runnel::tan, tanl); }

/// Tries each of some sample points with each, and with the numbers at which a power changes its sign.
template <class T>
void expect_pairs_within(double limit, Expr (*function)(const Expr&, const Expr&),
                         long double (*exact)(long double, long double)) {
  const Tensor all = sample_points<T>();
  std::vector<T> points{2, -2, 3, -3, 0.5, -0.5};
  for (const T point : all.values<T>().first(leading_points)) points.insert(points.end(), {point, -point});
  const int64_t count = std::ssize(points);
  const std::vector inputs{Tensor::from<T>(points, {count, 1}), Tensor::from<T>(points, {count})};
  std::vector<long double> expected;
  for (int64_t i = 0; i < count * count; ++i) expected.push_back(exact(points[i / count], points[i % count]));
  const Map map = broadcasting_map(inputs, {function(Expr::input(0, dtype_of<T>), Expr::input(1, dtype_of<T>))});
  for_each_instruction_set([&] {
    const Tensor results = run_map(map, inputs)[0];
    for (int64_t i = 0; i < results.size(); ++i) {
      ASSERT_LE(error_in_ulp(results.values<T>()[i], expected[i]), limit)
          << "at " << points[i / count] << ", " << points[i % count];
    }
  });
}

TEST(VectorMath, Atan2IsWithinThreeUlp) {
  expect_pairs_within<float>(3, runnel::atan2, atan2l);
  expect_pairs_within<double>(3, runnel::atan2, atan2l);
}

TEST(VectorMath, FloatPowIsWithinJustOverHalfAnUlp) { expect_pairs_within<float>(0.51, runnel::pow, powl); }

TEST(VectorMath, DoublePowIsWithinOneAndAHalfUlp) { expect_pairs_within<double>(1.5, runnel::pow, powl); }

/// The exponent is one number for the whole array.
template <int Numerator, int Denominator = 1>
void expect_fixed_power_within_bounds() {
  constexpr double exponent = static_cast<double>(Numerator) / Denominator;
  const auto power = [](const Expr& x) { return pow(x, exponent); };
  const auto exact = [](long double x) { return powl(x, exponent); };
  expect_within<float>(0.51, power, exact);
  expect_within<double>(1.5, power, exact);
}

TEST(VectorMath, PowKeepsItsBoundsForOneExponent) {
  expect_fixed_power_within_bounds<2>();
  expect_fixed_power_within_bounds<3>();
  expect_fixed_power_within_bounds<-1>();
  expect_fixed_power_within_bounds<1, 2>();
  expect_fixed_power_within_bounds<-7>();
  // Bases near the square root of two then give results near the ends of the range, where the error is largest.
  expect_fixed_power_within_bounds<4001, 2>();
}

TEST(VectorMath, FloorModRoundsOnlyWhenItChangesTheSign) {
  const auto exact = [](long double x, long double y) {
    const long double remainder = fmodl(x, y);
    return remainder != 0 && (remainder < 0) != (y < 0) ? remainder + y : remainder;
  };
  expect_pairs_within<float>(0.5, floor_mod, exact);
  expect_pairs_within<double>(0.5, floor_mod, exact);
  expect_within(
      0.5, [](const Expr& x) { return floor_mod(x, -0.375); },
      [](long double x) {
        const long double remainder = fmodl(x, 0.375);
        return remainder > 0 ? remainder - 0.375 : remainder;
      });
}

TEST(VectorMath, SigmoidIsWithinThreeUlp) {
  expect_within(3, sigmoid, [](long double x) { return 1 / (1 + expl(-x)); });
}

std::vector<double> run_softmax(DType dtype, const std::vector<double>& logits, int64_t columns, bool log) {
  const Tensor x = from_doubles(dtype, logits);
  run_step(Softmax{.dtype = dtype, .rows = x.size() / columns, .columns = columns, .log = log}, {x}, {x});
  return to_doubles(x);
}

void expect_softmax_matches_definition(DType dtype, int64_t columns, double tolerance) {
  // The second row would overflow if it were not shifted.
  std::vector<double> logits;
  for (int64_t i = 0; i < 2 * columns; ++i) logits.push_back((i < columns ? -20 : 800) + (i % columns * 7 % 11) * 0.5);
  double sum = 0;
  for (int64_t i = 0; i < columns; ++i) sum += std::exp(logits[i]);
  const std::vector<double> probabilities = run_softmax(dtype, logits, columns, false);
  const std::vector<double> logs = run_softmax(dtype, logits, columns, true);
  for (int64_t i = 0; i < 2 * columns; ++i) {
    const double expected = std::exp(logits[i % columns]) / sum;
    ASSERT_NEAR(probabilities[i], expected, tolerance * expected) << columns << " columns";
    ASSERT_NEAR(logs[i], std::log(expected), tolerance * (1 - std::log(expected))) << columns << " columns";
  }
}

TEST(SoftmaxPrimitive, MatchesItsDefinitionInPlace) {
  for_each_instruction_set([] {
    for (const int64_t columns : {1, 3, 10, 16, 17, 100}) {
      expect_softmax_matches_definition(DType::float32, columns, 1e-6);
      expect_softmax_matches_definition(DType::float64, columns, 1e-14);
      expect_softmax_matches_definition(DType::float16, columns, 1e-3);
    }
    expect_softmax_matches_definition(DType::float32, 3001, 2e-6);
  });
}

TEST(SoftmaxPrimitive, IgnoresMinusInfinityAndSpreadsNan) {
  for_each_instruction_set([] {
    for (const int64_t columns : {2, 40}) {
      std::vector<double> logits(2 * columns, -INFINITY);
      logits[1] = logits[columns] = 5;
      logits[columns + 1] = NAN;
      const std::vector<double> result = run_softmax(DType::float32, logits, columns, false);
      for (int64_t i = 0; i < columns; ++i) {
        EXPECT_EQ(result[i], i == 1 ? 1 : 0);
        EXPECT_TRUE(std::isnan(result[columns + i]));
      }
    }
  });
}

}  // namespace
}  // namespace runnel::map_testing
