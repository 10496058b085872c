// Softmax, its loss, and the resampling of rows.

#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <numeric>

#include "compute/product_testing.h"
#include "runnel/compute/instruction_set.h"
#include "runnel/compute/resampling.h"

namespace runnel {
namespace {

TEST(SoftmaxStep, ShortRowsGoInBatchesAndKeepNaNToThemselves) {
  constexpr int64_t rows = 70;
  for (const int64_t columns : {1, 3, 17, 128, 129}) {
    Values x = fine_values(rows * columns, 1);
    x[5 * columns] = std::numeric_limits<double>::quiet_NaN();
    Values logs(x.size());
    Values shares(x.size());
    for (int64_t row = 0; row < rows * columns; row += columns) {
      double sum = 0;
      for (int64_t i = row; i < row + columns; ++i) sum += std::exp(x[i]);
      for (int64_t i = row; i < row + columns; ++i) shares[i] = std::exp(logs[i] = x[i] - std::log(sum));
    }
    expect_step(Softmax{DType::float32, rows, columns, false}, DType::float32, {x}, shares, 1e-6);
    expect_step(Softmax{DType::float64, rows, columns, true}, DType::float64, {x}, logs, 1e-13);
  }
}

TEST(CrossEntropyStep, ALossIsExactWhereItsProbabilityUnderflows) {
  const std::vector<float> logits{0, 0, 0, -300};
  const std::vector<int32_t> labels{0, 1};
  std::vector<float> losses(2);
  std::vector<float> gradient(4);
  run_primitive(CrossEntropy{DType::float32, DType::int32, 2, 2}, {logits.data(), labels.data()},
                {losses.data(), gradient.data()}, ThreadPool::serial());
  EXPECT_FLOAT_EQ(losses[0], std::log(2.0F));
  EXPECT_EQ(losses[1], 300);
  EXPECT_EQ(gradient, (std::vector<float>{-0.5, 0.5, 1, -1}));
}

using Method = RowResampler::Method;

/// What follows the source is NaN, which no result may show.
void expect_resampled(std::span<const PixelSpan> pixels, int64_t width, int64_t channels, Method method) {
  std::vector<float> source(width * channels);
  std::iota(source.begin(), source.end(), 0.0F);
  std::vector<float> expected;
  for (const PixelSpan& pixel : pixels) {
    for (int64_t channel = 0; channel < channels; ++channel) {
      const auto tap = [&](int64_t i) { return source[(pixel.first + i) * channels + channel]; };
      float sum = 0;
      for (int64_t i = 0; i < pixel.count; ++i) sum += tap(i) * pixel.weights[i];
      expected.push_back(method == Method::weighted_sum ? sum
                                                        : std::lerp(tap(0), tap(pixel.count - 1), *pixel.weights));
    }
  }
  source.resize(source.size() + RowResampler::slack, std::numeric_limits<float>::quiet_NaN());
  for (const InstructionSet& set : available_instruction_sets()) {
    const ForceInstructionSet force(set);
    std::vector<float> result(expected.size());
    RowResampler(pixels, channels, method)(source.data(), result.data());
    EXPECT_EQ(result, expected) << set.name << ", " << channels << " channels";
  }
}

TEST(RowResampler, TakesPixelsOfAnyWidthFromAnyPlaces) {
  constexpr std::array weights{0.25F, 0.5F, 2.0F, -1.0F};
  constexpr int64_t width = 50;
  for (const int64_t channels : {1, 3, 8, 17}) {
    for (const int64_t step : {0, 1, 3, 49}) {
      for (const auto& [method, least, most] :
           {std::tuple{Method::weighted_sum, 0, 3}, {Method::interpolation, 1, 2}}) {
        std::vector<PixelSpan> pixels(37);
        for (int64_t i = 0; i < std::ssize(pixels); ++i) {
          const int64_t first = i * step % width;
          pixels[i] = {first, std::min(least + i % (most + 1 - least), width - first), &weights[i % 2]};
        }
        expect_resampled(pixels, width, channels, method);
      }
    }
  }
}

}  // namespace
}  // namespace runnel
