#include <cmath>
#include <complex>
#include <numbers>

#include "support/named_ops.h"

namespace runnel {
namespace {

using Complex = std::complex<float>;
using std::numbers::pi;

Tensor singles(const Literal& values) { return tensor<float>(values); }
Tensor doubles(const Literal& values) { return tensor<double>(values); }

/// Checks floats and doubles, at `points` and their negatives, to a few roundings of the result.
void expect_function(const char* name, double (*reference)(double), std::vector<float> points) {
  for (size_t i = points.size(); i-- > 0;) points.push_back(-points[i]);
  std::vector<double> expected(points.size());
  std::ranges::transform(points, expected.begin(), reference);
  expect_op(named_op(name), singles(points), singles(expected), Tolerance{.relative = 1e-6});
  expect_op(named_op(name), doubles(points), doubles(expected), Tolerance{.relative = 2e-15});
}

TEST(Functions, KeepTheirRelativeAccuracyOverTheWholeRange) {
  const std::vector<float> points{0, 1e-30F, 1e-4F, 0.3F, 0.999999F, 1,        1.000001F,
                                  2, 2.5F,   7.9F,  80,   1e20F,     INFINITY, NAN};
  expect_function("Asin", std::asin, points);
  expect_function("Acos", std::acos, points);
  expect_function("Atan", std::atan, points);
  expect_function("Sinh", std::sinh, points);
  expect_function("Cosh", std::cosh, points);
  expect_function("Asinh", std::asinh, points);
  expect_function("Acosh", std::acosh, points);
  expect_function("Atanh", std::atanh, points);
  expect_function("Lgamma", std::lgamma, points);
  expect_function("Sign", [](double x) { return x > 0 ? 1 : x < 0 ? -1 : x; }, points);
  expect_function("Ceil", std::ceil, points);
  expect_function("Round", std::nearbyint, points);
  expect_function("Softplus", [](double x) { return x > 700 ? x : std::log1p(std::exp(x)); }, points);
  expect_function("Cosh", std::cosh, {89});
}

/// The doubles come from other polynomials than the floats do.
void expect_floats_near_doubles(const char* name, double low, double high, Tolerance tolerance) {
  std::vector<float> points{0, 1e-6F, 1e-3F, NAN};
  for (int i = 0; i < 700; ++i) points.push_back(static_cast<float>(std::lerp(low, high, (i + 0.5) / 700)));
  const AnyOperand expected = cast<float>(named_op(name)(constant(doubles(points)))[0]);
  SCOPED_TRACE(name);
  expect_op(named_op(name), singles(points), expected.tensor(), tolerance);
}

TEST(Functions, HaveFloatsThatAreNearTheirDoubles) {
  const Tolerance relative{.relative = 2e-6};
  for (const char* name : {"BesselI0", "BesselI1", "BesselI0e", "BesselI1e", "Dawsn", "FresnelCos", "FresnelSin"}) {
    expect_floats_near_doubles(name, -12, 9, relative);
  }
  for (const char* name : {"BesselK0", "BesselK1", "BesselK0e", "BesselK1e"})
    expect_floats_near_doubles(name, -1, 20, relative);
  for (const char* name : {"BesselJ0", "BesselJ1", "BesselY0", "BesselY1", "Expint", "Spence"}) {
    expect_floats_near_doubles(name, -2, 30, {.absolute = 4e-7, .relative = 2e-6});
  }
  for (const char* name : {"Erfinv", "Ndtri"}) expect_floats_near_doubles(name, -1.1, 1.1, {.relative = 5e-7});
}

TEST(Erfinv, UndoesErf) {
  expect_op(named_op("Erfinv"), doubles({std::erf(1e-9), std::erf(-0.4), std::erf(1.5), 1.0, 2.0}),
            doubles({1e-9, -0.4, 1.5, HUGE_VAL, std::nan("")}), Tolerance{.relative = 1e-14});
  const std::vector<double> quantiles{-HUGE_VAL, -12.5, -6, -3, -2.9, -1, 0, 1};
  std::vector<double> probabilities = quantiles;
  for (double& value : probabilities) value = std::erfc(-value / std::numbers::sqrt2) / 2;
  expect_op(named_op("Ndtri"), singles(probabilities), singles(quantiles), Tolerance{.relative = 5e-7});
}

// The values that are written out are TensorFlow's.
TEST(Functions, MeetKnownValues) {
  const Tolerance close{.relative = 1e-13};
  constexpr double euler = std::numbers::egamma;
  constexpr double ln2 = std::numbers::ln2;
  expect_op(named_op("Digamma"), doubles({1.0, -0.5, -3.0}), doubles({-euler, 2 - euler - 2 * ln2, std::nan("")}),
            close);
  expect_op(named_op("Spence"), doubles({0.0, 0.5, 1.0, 2.0}),
            doubles({pi * pi / 6, pi * pi / 12 - ln2 * ln2 / 2, 0.0, -pi * pi / 12}), close);
  expect_op(named_op("Expint"), doubles({0.5, 41.0, 43.0}),
            doubles({0.45421990486317354, 1.6006649143245042e+16, 1.1263482901669666e+17}), close);
  expect_op(named_op("Dawsn"), doubles({-1.0, 6.4, 6.6}),
            doubles({-0.5380795069127684, 0.07911593591113374, 0.0766589702289143}), close);
  expect_op(named_op("FresnelCos"), doubles({-1.0, 2.1, 30.5}),
            doubles({-0.779893400376823, 0.5815641350608339, 0.4960094672174812}), close);
  expect_op(named_op("FresnelSin"), doubles({-1.0, 2.1, 30.5}),
            doubles({-0.4382591473903547, 0.37427335937810363, 0.5096433300548732}), close);
  expect_op(named_op("BesselJ1"), doubles({9.0}), doubles({std::cyl_bessel_j(1.0, 9.0)}), close);
  expect_op(named_op("Igamma"), scalar(1.0), doubles({0, 2}), doubles({0.0, -std::expm1(-2.0)}), close);
  expect_op(named_op("Betainc"), doubles({2, 3}), scalar(1.0), scalar(0.5), doubles({0.25, 0.125}), close);
  expect_error<InvalidArgument>(named_op("Betainc"), doubles({2, 3}), doubles({1}), scalar(0.5), "one shape");
}

/// Checks `function` of doubles, and more loosely of floats, at 100 points up to `high`.
template <class Function>
void expect_curve(const Function& function, double high, double (*reference)(double), Tolerance tolerance) {
  std::vector<double> points;
  std::vector<double> expected;
  for (int i = 1; i <= 100; ++i) expected.push_back(reference(points.emplace_back(static_cast<float>(high * i / 101))));
  expect_op(function, doubles(points), doubles(expected), tolerance);
  expect_op(function, singles(points), singles(expected), Tolerance{.absolute = 4e-7, .relative = 2e-6});
}

TEST(Bessel, DoublesMeetTheStandardLibrary) {
  const Tolerance relative{.relative = 2e-14};
  const Tolerance absolute{.absolute = 1e-14};
  expect_curve(named_op("BesselI1"), 30, [](double x) -> double { return std::cyl_bessel_il(1, x); }, relative);
  expect_curve(named_op("BesselK0"), 30, [](double x) -> double { return std::cyl_bessel_kl(0, x); }, relative);
  expect_curve(named_op("BesselJ0"), 30, [](double x) -> double { return std::cyl_bessel_jl(0, x); }, absolute);
  expect_curve(named_op("BesselY1"), 30, [](double x) -> double { return std::cyl_neumannl(1, x); }, absolute);
}

template <class T>
void expect_leading_terms_at_the_extremes(Tolerance tolerance) {
  const double least = std::numeric_limits<T>::min();
  const double most = std::numeric_limits<T>::max();
  const auto expect = [&](const char* name, double x, double y) {
    SCOPED_TRACE(name);
    expect_op(named_op(name), scalar(static_cast<T>(x)), scalar(static_cast<T>(y)), tolerance);
  };
  const double logarithm = std::log(least) - std::numbers::ln2 + std::numbers::egamma;
  expect("BesselK0", least, -logarithm);
  expect("BesselK1", least, 1 / least);
  expect("BesselY0", least, 2 / pi * logarithm);
  expect("BesselY1", least, -2 / pi / least);
  expect("BesselI0e", most, 1 / std::sqrt(2 * pi) / std::sqrt(most));
  expect("BesselK1e", most, std::sqrt(pi / 2) / std::sqrt(most));
  for (const char* name : {"BesselI0", "BesselI1", "Expint"}) expect(name, most, HUGE_VAL);
}

TEST(Bessel, AndExpintReachBothEndsOfTheType) {
  expect_leading_terms_at_the_extremes<float>({.relative = 2e-6});
  expect_leading_terms_at_the_extremes<double>({.relative = 2e-14});
}

/// The op, with constants for its first inputs.
auto with_parameters(const char* name, auto... parameters) {
  return [=](auto x) { return named_op(name)(zeros_like(x) + parameters..., x); };
}

TEST(IncompleteIntegrals, MeetTheirClosedFormsOnBothSidesOfThePeak) {
  const Tolerance close{.relative = 1e-13};
  expect_curve(with_parameters("Igamma", 0.5), 9, [](double x) { return std::erf(std::sqrt(x)); }, close);
  expect_curve(with_parameters("Igammac", 0.5), 40, [](double x) { return std::erfc(std::sqrt(x)); }, close);
  expect_curve(with_parameters("Igammac", 3.0), 40, [](double x) { return (1 + x + x * x / 2) * std::exp(-x); }, close);
  expect_curve(
      with_parameters("Betainc", 0.5, 0.5), 1, [](double x) { return 2 / pi * std::asin(std::sqrt(x)); }, close);
  expect_curve(with_parameters("Betainc", 9.0, 2.0), 1, [](double x) { return std::pow(x, 9) * (10 - 9 * x); }, close);
  // At a = 1, the slope is Ei(-x) - (log(x) + euler) e^-x.
  const auto slope = [](double x) { return std::expint(-x) - (std::log(x) + std::numbers::egamma) * std::exp(-x); };
  expect_curve(with_parameters("IgammaGradA", 1.0), 20, slope, close);
}

TEST(Igammac, TendsToAMultipleOfTheExponentialIntegralForATinyParameter) {
  const auto over_parameter = [](auto x) { return with_parameters("Igammac", 0x1p-60)(x)[0] * 0x1p60; };
  expect_curve(over_parameter, 2, [](double x) { return -std::expint(-x); }, Tolerance{.relative = 1e-13});
}

TEST(Igamma, IsNanWhereItsSeriesCannotSettle) {
  const auto at_peak = [](double a) { return with_parameters("Igamma", a)(constant(doubles({a})))[0].tensor(); };
  EXPECT_NEAR(at_peak(1e8).values<double>()[0], 0.5 + 1 / (3 * std::sqrt(2 * pi * 1e8)), 1e-6);
  EXPECT_TRUE(std::isnan(at_peak(1e20).values<double>()[0]));
}

TEST(Functions, GiveTheSameBitsWhateverTheNeighboursAre) {
  const auto expect_alike = [](const auto& function, const Tensor& x, double intruder) {
    std::vector<double> mixed;
    for (const double value : x.values<double>()) mixed.insert(mixed.end(), {value, intruder});
    const AnyOperand beside = function(constant(doubles(mixed)))[0][Slice{.step = 2}];
    EXPECT_PRED2(identical, beside.tensor(), function(constant(x))[0].tensor());
  };
  const Tensor x = random_tensor<double>({200}, 1, 1.5, 6);
  expect_alike(named_op("Sin"), x, 1e300);
  expect_alike([](auto a) { return named_op("Igamma")(a, a + 0.5); }, x, 5000);
  expect_alike([](auto q) { return named_op("Zeta")(math::select(q < 7, zeros_like(q) + 3, q), q); }, x, 7.5);
}

TEST(Zeta, TakesNoLongerFarBelowZero) {
  expect_op(named_op("Zeta"), scalar(2.0), doubles({1.0, -0.5, 0.5 - 0x1p50, -3.0}),
            doubles({pi * pi / 6, pi * pi / 2 + 4, pi * pi, HUGE_VAL}), Tolerance{.relative = 1e-13});
}

TEST(Complex, IsTakenApartAndPutTogether) {
  const Tensor z = Tensor::from<Complex>(std::vector<Complex>{{3e30F, 4e30F}, {-1, 0}, {NAN, INFINITY}}, {3});
  const Tensor real = singles({3e30F, -1.0F, NAN});
  const Tensor imaginary = singles({4e30F, 0.0F, INFINITY});
  expect_op(named_op("Complex"), real, imaginary, z);
  expect_op(named_op("Real"), z, real);
  expect_op(named_op("Imag"), z, imaginary);
  expect_op(named_op("ComplexAbs"), z, singles({5e30F, 1.0F, INFINITY}));
  expect_op(named_op("Angle"), z, singles({std::atan2(4.0, 3.0), pi, std::nan("")}));
  expect_op(named_op("Sin"), scalar(Complex(0, 1)), scalar(Complex(0, std::sinh(1.0F))));
}

TEST(Complex, TakesTensorFlowsSideOfABranchCut) {
  const Tensor below = scalar(Complex(-4, -0.0F));
  expect_op(named_op("Log1p"), below, scalar(Complex(std::log(3.0F), -std::numbers::pi_v<float>)));
  expect_op(named_op("Rsqrt"), below, scalar(Complex(0, -0.5F)));
}

TEST(Xlogy, AndItsKinAreZeroWhateverTheOtherSideIs) {
  for (const char* name : {"Xlogy", "Xlog1py", "Xdivy"}) {
    expect_op(named_op(name), scalar(0.0F), singles({0.0F, -1.0F, NAN}), zeros<float>({3}));
  }
  expect_op(named_op("MulNoNan"), singles({INFINITY, 2.0F}), singles({0, 3}), singles({0, 6}));
}

TEST(Rounding, GoesTheWayThatEachOpSays) {
  expect_op(named_op("Round"), longs({-3, 5}), longs({-3, 5}));
  expect_op(named_op("TruncateDiv"), singles({7, -7}), scalar(2.0F), singles({3, -3}));
  expect_op(named_op("NextAfter"), scalar(1.0F), singles({0, 2}), singles({1 - 0x1p-24, 1 + 0x1p-23}), Tolerance{});
  expect_op(named_op("ClipByValue"), singles({-1.0F, 5.0F, NAN}), scalar(0.0F), singles({1, 2, 3}),
            singles({0.0F, 2.0F, NAN}));
  expect_error<InvalidArgument>(named_op("ClipByValue"), singles({1, 2}), singles({0}), scalar(1.0F), "a bound");
  expect_op(named_op("ApproximateEqual"), doubles({1, 1}), doubles({1.000001, 1.1}), tensor<bool>({true, false}));
}

TEST(CumulativeLogsumexp, DoesNotOverflow) {
  expect_op(named_op("CumulativeLogsumexp", {{"exclusive", true}}), singles({-INFINITY, 1000.0F, 1000.0F, 0.0F}),
            scalar(0), singles({-HUGE_VAL, -HUGE_VAL, 1000.0, 1000 + std::numbers::ln2}));
}

TEST(Vectors, HaveNormsAndCrossProducts) {
  expect_op(named_op("EuclideanNorm"), tensor<Half>({{300, -400}}), scalar(1), tensor<Half>({500}));
  expect_op(named_op("Cross"), longs({1, 2, 3}), longs({4, 5, 6}), longs({-3, 6, -3}));
  expect_error<InvalidArgument>(named_op("Cross"), longs({1, 2}), longs({4, 5}), "3 elements");
}

TEST(LinSpace, IncludesBothEnds) {
  expect_op(named_op("LinSpace"), scalar(1.0F), scalar(2.0F), scalar(3), singles({1.0, 1.5, 2.0}));
  expect_op(named_op("LinSpace"), scalar(1.0F), scalar(2.0F), scalar(1), singles({1}));
  expect_error<InvalidArgument>(named_op("LinSpace"), scalar(1.0F), scalar(2.0F), scalar(0), "at least 1");
}

// The values are TensorFlow's.
TEST(SobolSample, FollowsJoeAndKuosSequence) {
  const auto f = named_op("SobolSample");
  expect_op(f, scalar(3), scalar(3), scalar(0), singles({{0.5, 0.5, 0.5}, {0.75, 0.25, 0.25}, {0.25, 0.75, 0.75}}));
  expect_op(f, scalar(4), scalar(1), scalar(1000), singles({{0.7197265625, 0.5966796875, 0.0185546875, 0.1767578125}}),
            Tolerance{});
  const auto last_axis = [&](auto... inputs) { return f(inputs...)[0][{ellipsis, -1}]; };
  expect_op(last_axis, scalar(3667), scalar(2), scalar(100000), singles({0.27054595947265625, 0.5205459594726562}),
            Tolerance{});
  expect_error<InvalidArgument>(f, scalar(3668), scalar(1), scalar(0), "dim must be from 1 to 3667");
  expect_error<InvalidArgument>(f, scalar(1), scalar(2), scalar(INT32_MAX - 2), "skip");
}

}  // namespace
}  // namespace runnel
