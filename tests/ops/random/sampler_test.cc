#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numbers>

#include "ops/random/sampling.h"
#include "runnel/base/file.h"
#include "support/test_files.h"

namespace runnel {
namespace {

constexpr int sample_count = 5003;
constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

/// Kolmogorov and Smirnov's test, at a level of one in a thousand. For counts, only the top of each step is compared.
void expect_distribution(const Tensor& samples, const std::function<double(double)>& cdf) {
  Eager eager;
  Tensor sorted = cast<double>(constant(eager, samples)).tensor().copy();
  const std::span<double> values = sorted.values<double>();
  std::ranges::sort(values);
  const auto count = static_cast<double>(values.size());
  double gap = 0;
  for (size_t i = 1; i <= values.size(); ++i) {
    if (i < values.size() && values[i] == values[i - 1]) continue;
    gap = std::max(gap, std::abs(cdf(values[i - 1]) - static_cast<double>(i) / count));
  }
  EXPECT_LT(gap, 1.95 / std::sqrt(count));
}

std::function<double(double)> sum_of(const std::function<double(int)>& mass) {
  return [mass](double k) {
    double sum = 0;
    for (int i = 0; i <= k; ++i) sum += mass(i);
    return sum;
  };
}

Attrs giving(DType dtype) { return {{"dtype", dtype}}; }

TEST(RejectionSamplers, FollowTensorFlowsStreams) {
  expect_near(sample("StatelessRandomGammaV2", {ints({2, 3}), known_seed(), doubles({0.5, 1, 30})}),
              doubles({{1.5499231494046128, 0.45336410486256024, 30.472609314877623},
                       {1.6865087938628505, 0.10236997270018179, 32.09562832619187}}));
  expect_near(
      sample("StatelessRandomPoisson", {ints({3, 3}), known_seed(), doubles({2, 10, 5000})}, giving(DType::int32)),
      ints({{0, 11, 4931}, {1, 13, 4947}, {1, 7, 5022}}));
  expect_near(sample("StatelessRandomBinomial", {ints({3, 3}), known_seed(), doubles(100), doubles({0.05, 0.4, 0.95})}),
              longs({{8, 38, 92}, {4, 44, 97}, {7, 35, 94}}));
  expect_near(sample("StatelessParameterizedTruncatedNormal", {ints({2, 3}), known_seed(), doubles(0), doubles(1),
                                                               doubles({-2.0, 0.5, 3.0}), doubles({2, 1, 9})}),
              doubles({{0.5278684414155569, 0.8329183413369164, 3.2125551782177633},
                       {0.9311649829545875, 0.9762997116492659, 3.1285882579752156}}));
}

TEST(RandomGamma, HasItsDistributionBelowAtAndAboveOne) {
  const auto draw = [](double alpha) {
    return sample("RandomGamma", {ints({sample_count}), doubles(alpha)}, {{"seed", 1}});
  };
  expect_distribution(draw(0.5), [](double x) { return std::erf(std::sqrt(x)); });
  expect_distribution(draw(1), [](double x) { return 1 - std::exp(-x); });
  expect_distribution(draw(2), [](double x) { return 1 - (1 + x) * std::exp(-x); });
}

TEST(RandomPoisson, HasItsDistributionAtLowAndHighRates) {
  for (const double rate : {0.5, 9.0, 40.0}) {
    expect_distribution(sample("RandomPoisson", {ints({sample_count}), doubles(rate)}, {{"seed", 1}}),
                        sum_of([=](int k) { return std::pow(rate, k) * std::exp(-rate) / std::tgamma(k + 1); }));
  }
}

TEST(RandomPoisson, EndsForRatesThatItsTypeCannotHold) {
  const auto draw = [](const Literal& rates, DType dtype) {
    return sample("StatelessRandomPoisson", {ints({3}), known_seed(), doubles(rates)}, giving(dtype));
  };
  constexpr int32_t most = std::numeric_limits<int32_t>::max();
  expect_near(draw({-1.0, 1e12, infinity}, DType::int32), ints({0, most, 0}));
  expect_near(draw({0.0, not_a_number, infinity}, DType::float64), doubles({0.0, not_a_number, infinity}));
}

TEST(StatelessRandomBinomial, HasItsDistributionForRareAndCommonSuccesses) {
  constexpr int trials = 60;
  for (const double p : {0.05, 0.3, 0.6, 0.9}) {
    const auto mass = [=](int k) {
      return std::pow(p, k) * std::pow(1 - p, trials - k) * std::tgamma(trials + 1) / std::tgamma(k + 1) /
             std::tgamma(trials - k + 1);
    };
    expect_distribution(
        sample("StatelessRandomBinomial", {ints({sample_count}), known_seed(), doubles(trials), doubles(p)}),
        sum_of(mass));
  }
}

TEST(StatelessRandomBinomial, TakesCertainAndUndefinedParameters) {
  const auto draw = [](const Literal& shape) {
    return sample("StatelessRandomBinomial",
                  {ints(shape), known_seed(), doubles({5.0, 5.0, 0.0, not_a_number}), doubles({0.0, 1.0, 0.5, 0.5})},
                  giving(DType::float64));
  };
  expect_near(draw({4}), doubles({0.0, 5.0, 0.0, not_a_number}));
  EXPECT_EQ(draw({0, 4}).size(), 0);
  EXPECT_THROW(draw({4, 2}), InvalidArgument);
}

Tensor bounded_normal(double deviation, double low, double high) {
  return sample("ParameterizedTruncatedNormal",
                {ints({sample_count}), doubles(0), doubles(deviation), doubles(low), doubles(high)}, {{"seed", 1}});
}

TEST(ParameterizedTruncatedNormal, HasItsDistributionForWideNarrowAndFarBounds) {
  for (const std::array<double, 2> bounds : {std::array{-2.0, 1.0}, {0.5, 1.0}, {3.0, infinity}, {-infinity, -2.0}}) {
    const auto mass_to = [&](double x) {
      return std::erf(x / std::numbers::sqrt2) - std::erf(bounds[0] / std::numbers::sqrt2);
    };
    expect_distribution(bounded_normal(1, bounds[0], bounds[1]),
                        [&](double x) { return mass_to(x) / mass_to(bounds[1]); });
  }
}

TEST(ParameterizedTruncatedNormal, RejectsParametersThatLeaveNothingToDraw) {
  EXPECT_THROW(bounded_normal(0, -1, 1), InvalidArgument);
  EXPECT_THROW(bounded_normal(1, 1, 1), InvalidArgument);
  EXPECT_THROW(bounded_normal(1, not_a_number, 1), InvalidArgument);
  EXPECT_THROW(bounded_normal(1e-300, 1e300, infinity), InvalidArgument);
}

TEST(Multinomial, FollowsTheSeededStreamAndSkipsInfiniteLogits) {
  expect_near(
      sample("StatelessMultinomial", {doubles({{0.0, 1.0, 2.0}, {1.0, -infinity, 1.0}}), ints(5), known_seed()}),
      longs({{2, 0, 2, 2, 2}, {2, 2, 2, 2, 0}}));
  expect_distribution(sample("Multinomial", {zeros<float>({3001, 7}), ints(3)}, {{"seed", 1}}),
                      [](double k) { return (k + 1) / 7; });
  EXPECT_THROW(sample("Multinomial", {zeros<float>({2, 0}), ints(3)}), InvalidArgument);
}

Attrs sampler_attrs(int64_t sampled, bool unique) {
  return {{"num_true", 2}, {"num_sampled", sampled}, {"unique", unique}, {"range_max", 10}, {"seed", 7},
          {"seed2", -11}};
}

Tensor true_classes() { return longs({{0, 3}, {3, 9}}); }

TEST(CandidateSamplers, FollowTensorFlowsStreamsFromRunToRun) {
  const auto expect_runs = [](std::string_view op, const Attrs& attrs, const Literal& first, const Literal& second) {
    Eager eager;
    expect_near(apply_to(eager, op, {true_classes()}, attrs)[0].tensor(), longs(first));
    expect_near(apply_to(eager, op, {true_classes()}, attrs)[0].tensor(), longs(second));
  };
  Attrs attrs = sampler_attrs(5, false);
  expect_runs("UniformCandidateSampler", attrs, {8, 0, 9, 3, 1}, {0, 5, 3, 6, 3});
  expect_runs("LogUniformCandidateSampler", attrs, {2, 1, 1, 3, 0}, {3, 7, 5, 3, 5});
  expect_runs("LearnedUnigramCandidateSampler", attrs, {8, 5, 4, 6, 9}, {3, 6, 3, 0, 6});
  attrs.set("unigrams", std::vector<float>{1, 2, 3, 4, 5, 6, 7, 8, 9, 10});
  expect_runs("FixedUnigramCandidateSampler", attrs, {5, 6, 5, 9, 7}, {6, 8, 2, 9, 5});
}

TEST(CandidateSamplers, DrawNoClassTwiceIfUnique) {
  Tensor all = sample("LogUniformCandidateSampler", {true_classes()}, sampler_attrs(10, true));
  std::ranges::sort(all.values<int64_t>());
  expect_near(all, longs({0, 1, 2, 3, 4, 5, 6, 7, 8, 9}));
  EXPECT_THROW(sample("LogUniformCandidateSampler", {true_classes()}, sampler_attrs(11, true)), InvalidArgument);
  EXPECT_THROW(sample("UniformCandidateSampler", {longs({{0, 10}})}, sampler_attrs(1, true)), InvalidArgument);
}

TEST(FixedUnigramCandidateSampler, ReadsWeightsFromAFileAfterTheReservedIds) {
  const TempFolder folder;
  const std::string path = folder / "vocabulary.csv";
  const auto expected_counts = [&](std::string_view text, int64_t sampled, bool unique) {
    write_file(path, {text});
    Attrs attrs = sampler_attrs(sampled, unique);
    attrs.set("vocab_file", path);
    attrs.set("num_reserved_ids", 8);
    attrs.set("distortion", 0.5F);
    Eager eager;
    return apply_to(eager, "FixedUnigramCandidateSampler", {true_classes()}, attrs)[1].tensor();
  };
  expect_near(expected_counts("a,1\r\n\nb,c, 9\n", 4, false), tensor<float>({{0, 0}, {0, 3}}));
  EXPECT_THROW(expected_counts("a,1\nb,9\n", 3, true), InvalidArgument);
  EXPECT_THROW(expected_counts("a,1\nb,many\n", 1, false), InvalidArgument);
  EXPECT_THROW(expected_counts("a,1\n", 1, false), InvalidArgument);
}

TEST(ComputeAccidentalHits, FindsTheCandidatesThatAreTrue) {
  Eager eager;
  const auto hits = apply_to(eager, "ComputeAccidentalHits", {true_classes(), longs({9, 5, 3})}, {{"num_true", 2}});
  expect_near(hits[0].tensor(), ints({0, 1, 1}));
  expect_near(hits[1].tensor(), longs({2, 2, 0}));
  EXPECT_EQ(hits[2].tensor().values<float>()[2], std::numeric_limits<float>::lowest());
}

}  // namespace
}  // namespace runnel
