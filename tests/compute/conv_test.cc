#include "runnel/compute/window/conv.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

#include "compute/product_testing.h"
#include "compute/vector_testing.h"

namespace runnel {
namespace {

using enum Conv::Pass;
constexpr Epilogue everything{
    .scale = true, .bias = true, .residual = true, .activation = Epilogue::Activation::relu, .gate = true};

Conv conv_of(int64_t batch, int64_t in, int64_t out, WindowAxis height, WindowAxis width, int64_t groups = 1) {
  return {DType::float32, forward, batch, in, out, groups, {WindowAxis{}, height, width}};
}

/// The three arrays of a convolution. A pass computes one from the other two.
struct Arrays {
  Values x;
  Values filter;
  Values y;

  Arrays(const Conv& c, const std::function<Values(int64_t, unsigned)>& fill)
      : x(fill(c.batch * input_pixels(c.window) * c.input_channels, 1)),
        filter(fill(filter_size(c), 2)),
        y(fill(c.batch * output_pixels(c.window) * c.output_channels, 3)) {}

  std::vector<Values> inputs(Conv::Pass pass) const {
    return {pass == input_gradient ? y : x, pass == filter_gradient ? y : filter};
  }

  Values reference(const Conv& c) const {
    Values result(c.pass == forward ? y.size() : c.pass == input_gradient ? x.size() : filter.size());
    const int64_t in = c.input_channels / c.groups;
    const int64_t out = c.output_channels / c.groups;
    double* sums = result.data();
    const double* xs = x.data();
    const double* ws = filter.data();
    const double* ys = y.data();
    for (const Meeting& m : meetings(c.batch, c.window)) {
      for (int64_t i = 0; i < c.input_channels; ++i) {
        const int64_t at_x = m.input * c.input_channels + i;
        for (int64_t o = i / in * out, end = o + out, row = m.tap * in + i % in; o < end; ++o) {
          const int64_t at_y = m.output * c.output_channels + o;
          const int64_t at_w = row * c.output_channels + o;
          if (c.pass == forward) sums[at_y] += xs[at_x] * ws[at_w];
          if (c.pass == input_gradient) sums[at_x] += ys[at_y] * ws[at_w];
          if (c.pass == filter_gradient) sums[at_w] += xs[at_x] * ys[at_y];
        }
      }
    }
    return result;
  }
};

double largest_finite(const Values& values) {
  double largest = 0;
  for (const double value : values) largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  return largest;
}

/// `tolerance` is relative to the largest sum.
void expect_passes(Conv conv, const Arrays& arrays, double tolerance) {
  for (const Conv::Pass pass : {forward, input_gradient, filter_gradient}) {
    SCOPED_TRACE(fmt::format("pass {} from {} to {} channels", static_cast<int>(pass), conv.input_channels,
                             conv.output_channels));
    conv.pass = pass;
    if (pass == filter_gradient) conv.epilogue = {};
    std::vector<Values> inputs = arrays.inputs(pass);
    Values expected = arrays.reference(conv);
    const double scale = largest_finite(expected);
    apply_epilogue(conv.epilogue, pass == forward ? conv.output_channels : conv.input_channels, inputs, expected);
    expect_step(conv, conv.dtype, inputs, expected, tolerance * scale);
  }
}

void expect_exact(Conv conv, const Epilogue& epilogue = {}) {
  conv.epilogue = epilogue;
  expect_passes(conv, Arrays(conv, [&](int64_t n, unsigned seed) { return coarse_values(n, seed, conv.dtype); }), 0);
}

TEST(ConvStep, TakesAnyStrideDilationAndPadding) {
  for (const int64_t stride : {1, 2, 3}) {
    for (const int64_t dilation : {1, 2, 3}) {
      for (const int64_t padding : {0, 1, 4}) {
        SCOPED_TRACE(fmt::format("stride {}, dilation {}, padding {}", stride, dilation, padding));
        expect_exact(
            conv_of(2, 3, 5, sliding(8, 3, stride, padding, 1, dilation), sliding(7, 2, stride, 0, padding, 2)));
        expect_exact(conv_of(1, 2, 3, sliding(3, 1, 2), sliding(9, 3, stride, padding, padding, dilation)));
      }
    }
  }
}

TEST(ConvStep, SlidesAlongOneOrThreeAxes) {
  expect_exact(conv_of(1, 2, 17, {}, sliding(2500, 5, 1, 2, 2)), everything);
  Conv volume = conv_of(2, 3, 4, sliding(5, 2, 2, 1, 0), sliding(6, 3, 1, 1, 1));
  volume.window[0] = sliding(7, 3, 2, 1, 1);
  expect_exact(volume, everything);
}

TEST(ConvStep, KeepsGroupsApart) {
  expect_exact(conv_of(2, 6, 51, sliding(6, 3, 2, 1, 1), sliding(5, 3, 1, 1, 1), 3), everything);
  expect_exact(conv_of(1, 8, 8, sliding(12, 3), sliding(12, 3), 8), everything);
}

TEST(ConvStep, ConvolvesEachChannelByItself) {
  for (const int64_t stride : {1, 2, 3}) {
    expect_exact(conv_of(2, 75, 75, sliding(5, 3, stride, 1, 1), sliding(17, 3, stride, 4, 1, 2), 75), everything);
  }
  Conv volume = conv_of(1, 3, 3, sliding(4, 2), sliding(9, 3, 1, 1, 1), 3);
  volume.window[0] = sliding(5, 3, 2, 1, 1);
  expect_exact(volume);
  Conv doubles = conv_of(1, 19, 19, sliding(4, 2), sliding(13, 3, 2, 1, 1), 19);
  doubles.dtype = DType::float64;
  expect_exact(doubles);
}

TEST(ConvStep, NeighboursShareTheSourcesOfADepthwiseWindow) {
  for (const int64_t size : {3, 5, 7}) {
    for (const int64_t stride : {1, 2}) {
      for (const int64_t width : {8, 13, 27}) {
        SCOPED_TRACE(fmt::format("size {}, stride {}, width {}", size, stride, width));
        const WindowAxis across = sliding(width, size, stride, width % size / 2, size / 2);
        expect_exact(conv_of(2, 19, 19, sliding(5, 3, 1, 1, 1), across, 19), everything);
      }
    }
  }
  expect_exact(conv_of(1, 512, 512, sliding(3, 3, 1, 1, 1), sliding(9, 3, 1, 1, 1), 512), everything);
}

TEST(ConvStep, SharesPixelsOrPanelsBetweenThreads) {
  expect_exact(conv_of(7, 1, 32, sliding(20, 3, 1, 1, 1), sliding(19, 4, 1, 1, 2)), everything);
  expect_exact(conv_of(1, 3, 20, sliding(61, 7, 2, 3, 3), sliding(30, 7, 2, 3, 3)), everything);
  expect_exact(conv_of(1, 70, 200, sliding(4, 3, 2, 1, 1), sliding(4, 3, 1, 1, 1)), everything);
  expect_exact(conv_of(1, 300, 5, sliding(4, 2), sliding(5, 2)), everything);
}

TEST(ConvStep, PointwiseFiltersMayHaveAStride) {
  expect_exact(conv_of(2, 19, 21, sliding(4, 1), sliding(5, 1)), everything);
  expect_exact(conv_of(2, 19, 21, sliding(4, 1, 2), sliding(5, 1, 2)), everything);
}

TEST(ConvStep, TakesEveryType) {
  for (const DType dtype : {DType::float64, DType::float16, DType::bfloat16, DType::int32}) {
    Conv conv = conv_of(2, 4, 18, sliding(5, 3, 2, 1, 1), sliding(4, 2), 2);
    conv.dtype = dtype;
    expect_exact(conv);
  }
  EXPECT_THROW(prepare(Conv{.dtype = DType::complex64}, {}), Unimplemented);
}

TEST(ConvStep, DoesNotWriteOutVastPadding) {
  const WindowAxis axis = sliding(4, 3, 1, 1'000'000, 1'000'000, 1'000'000);
  expect_exact(conv_of(2, 2, 3, axis, axis), everything);
}

TEST(ConvStep, EmptySumsAreZero) {
  expect_exact(conv_of(0, 2, 3, sliding(4, 3), sliding(4, 3)));
  expect_exact(conv_of(2, 2, 3, sliding(2, 3), sliding(4, 3)), everything);
  expect_exact(conv_of(2, 0, 3, sliding(4, 3), sliding(4, 3)));
}

TEST(ConvStep, MatchesTheReferenceOnRandomShapes) {
  std::mt19937 random(1);
  const auto up_to = [&](int64_t limit) { return static_cast<int64_t>(random() % limit) + 1; };
  const auto axis = [&](int64_t limit) {
    const std::array draws{up_to(limit), up_to(4), up_to(3), up_to(4) - 1, up_to(4) - 1, up_to(2)};
    return sliding(draws[0], draws[1], draws[2], draws[3], draws[4], draws[5]);
  };
  for (int trial = 0; trial < 40; ++trial) {
    SCOPED_TRACE(trial);
    const int64_t groups = up_to(2);
    expect_exact({DType::float32,
                  forward,
                  up_to(3),
                  groups * up_to(6),
                  groups * up_to(20),
                  groups,
                  {axis(2), axis(9), axis(12)}},
                 everything);
  }
}

bool goes_by_planes(const Conv& conv) { return prepare_planar_conv<float>(conv).has_value(); }

TEST(PlanarConv, TakesAnyStrideDilationAndPadding) {
  for (const auto& [stride, dilation, padding] : {std::array<int64_t, 3>{1, 1, 1}, {2, 1, 0}, {2, 2, 5}, {3, 2, 1}}) {
    SCOPED_TRACE(fmt::format("stride {}, dilation {}, padding {}", stride, dilation, padding));
    const Conv conv = conv_of(2, 2, 1, sliding(23, 3, 1, 1, 0), sliding(61, 4, stride, padding, 1, dilation));
    EXPECT_EQ(goes_by_planes(conv), has_vectors());
    expect_exact(conv, everything);
  }
}

TEST(PlanarConv, TakesVolumesSmallGroupsAndManyBlocks) {
  Conv volume = conv_of(1, 1, 2, sliding(21, 3, 2, 1, 1), sliding(40, 3, 1, 1, 1));
  volume.window[0] = sliding(13, 3, 2, 1, 0);
  for (const Conv& conv : {volume, conv_of(2, 5, 15, sliding(12, 3, 1, 1, 1), sliding(19, 2), 5),
                           conv_of(1, 1, 1, {}, sliding(60'000, 2, 1, 1, 1))}) {
    EXPECT_EQ(goes_by_planes(conv), has_vectors());
    expect_exact(conv, everything);
  }
  Conv doubles = conv_of(2, 2, 2, sliding(12, 3, 1, 1, 1), sliding(39, 3));
  doubles.dtype = DType::float64;
  expect_exact(doubles);
}

TEST(PlanarConv, KeepsInfinityWithinItsWindows) {
  const Conv conv = conv_of(2, 1, 1, sliding(20, 3), sliding(37, 3));
  EXPECT_EQ(goes_by_planes(conv), has_vectors());
  Arrays arrays(conv, fine_values);
  arrays.x[37 * 6 - 1] = std::numeric_limits<double>::infinity();
  expect_passes(conv, arrays, 1e-5);
}

// The transforms amplify rounding errors. This bounds them, relative to the largest result.
constexpr double winograd_tolerance = 4e-6;

std::string algorithm_of(const Conv& conv) { return prepare(conv, {.steady_weights = true}).packing->name; }

TEST(Winograd, MatchesTheDirectSumsWithLargeTiles) {
  Conv conv = conv_of(5, 32, 48, sliding(11, 3, 1, 1, 1), sliding(15, 3, 1, 0, 2));
  EXPECT_TRUE(algorithm_of(conv).starts_with("winograd 4"));
  conv.epilogue = everything;
  expect_passes(conv, Arrays(conv, fine_values), winograd_tolerance);
}

TEST(Winograd, MatchesTheDirectSumsWithSmallTiles) {
  Conv conv = conv_of(1, 96, 208, sliding(6, 3, 1, 1, 1), sliding(7, 3));
  EXPECT_TRUE(algorithm_of(conv).starts_with("winograd 2"));
  conv.epilogue = everything;
  expect_passes(conv, Arrays(conv, fine_values), winograd_tolerance);
}

TEST(Winograd, TakesAnySizeAndChannelCount) {
  for (const auto& [side, in, out] : {std::array<int64_t, 3>{14, 24, 40}, {13, 35, 67}, {10, 70, 21}}) {
    Conv conv = conv_of(3, in, out, sliding(side, 3, 1, 1, 1), sliding(side + 3, 3, 1, 1, 0));
    EXPECT_TRUE(algorithm_of(conv).starts_with("winograd"));
    conv.epilogue = everything;
    expect_passes(conv, Arrays(conv, fine_values), winograd_tolerance);
  }
}

TEST(Winograd, SumsOverThePlanesOfAVolume) {
  Conv conv = conv_of(2, 20, 32, sliding(8, 3, 1, 1, 1), sliding(10, 3, 1, 1, 1));
  conv.window[0] = sliding(4, 3, 1, 2, 1);
  EXPECT_TRUE(algorithm_of(conv).starts_with("winograd"));
  conv.epilogue = everything;
  expect_passes(conv, Arrays(conv, fine_values), winograd_tolerance);
}

TEST(Winograd, KeepsInfinityAndNaNWithinTheirWindows) {
  const Conv conv = conv_of(2, 32, 32, sliding(12, 3, 1, 1, 1), sliding(16, 3, 1, 1, 1));
  EXPECT_TRUE(algorithm_of(conv).starts_with("winograd"));
  Arrays arrays(conv, fine_values);
  const auto pixel = [](int64_t row, int64_t column) { return (row * 16 + column) * 32; };
  arrays.x[pixel(5, 5)] = arrays.y[pixel(6, 9)] = std::numeric_limits<double>::infinity();
  arrays.x[pixel(17, 2) + 7] = arrays.y[pixel(20, 13) + 3] = std::numeric_limits<double>::quiet_NaN();
  expect_passes(conv, arrays, winograd_tolerance);
}

}  // namespace
}  // namespace runnel
