// Three kernels: one transforms the image's tiles and the filter, one multiplies them at each of the 36 points, and one
// transforms the products back. That takes a quarter of the multiplications, and more trips through memory.

#include "runnel/cuda/winograd.h"

#include <algorithm>
#include <array>

#include "runnel/base/memory.h"
#include "runnel/compute/device.h"
#include "runnel/compute/window/geometry.h"
#include "runnel/cuda/epilogue.h"
#include "runnel/cuda/source.h"
#include "runnel/cuda/tiled_product.h"

namespace runnel::cuda {
namespace {

constexpr int64_t points = 36;
constexpr int64_t tile_size = 4;

// It interpolates at 0, ±a, ±b and infinity. These are better conditioned than ±1 and ±2, and their powers are exact.
constexpr std::string_view common_source = R"cuda(
constexpr float a = 0.75f, b = 1.5f, aa = a * a, bb = b * b;

struct ImageTransform {
  static constexpr int from = 6, to = 6;
  static void apply(const float* d, float* t) {
    const float even_a = fmaf(-bb, d[2], d[4]), odd_a = a * fmaf(-bb, d[1], d[3]);
    const float even_b = fmaf(-aa, d[2], d[4]), odd_b = b * fmaf(-aa, d[1], d[3]);
    t[0] = fmaf(aa * bb, d[0], fmaf(-aa - bb, d[2], d[4]));
    t[1] = even_a + odd_a, t[2] = even_a - odd_a, t[3] = even_b + odd_b, t[4] = even_b - odd_b;
    t[5] = fmaf(aa * bb, d[1], fmaf(-aa - bb, d[3], d[5]));
  }
};
struct FilterTransform {
  static constexpr int from = 3, to = 6;
  static void apply(const float* g, float* t) {
    constexpr float at_a = 1 / (2 * aa * (aa - bb)), at_b = 1 / (2 * bb * (bb - aa));
    const float even_a = fmaf(aa, g[2], g[0]), even_b = fmaf(bb, g[2], g[0]);
    t[0] = g[0] * (1 / (aa * bb));
    t[1] = fmaf(a, g[1], even_a) * at_a, t[2] = fmaf(-a, g[1], even_a) * at_a;
    t[3] = fmaf(b, g[1], even_b) * at_b, t[4] = fmaf(-b, g[1], even_b) * at_b;
    t[5] = g[2];
  }
};
struct ResultTransform {
  static constexpr int from = 6, to = 4;
  static void apply(const float* m, float* y) {
    const float even_a = m[1] + m[2], odd_a = m[1] - m[2], even_b = m[3] + m[4], odd_b = m[3] - m[4];
    y[0] = m[0] + even_a + even_b;
    y[1] = fmaf(a, odd_a, b * odd_b);
    y[2] = fmaf(aa, even_a, bb * even_b);
    y[3] = fmaf(a * aa, odd_a, fmaf(b * bb, odd_b, m[5]));
  }
};

// Along both axes of a square.
template <class T, class Read, class Write> void transform(Read read, Write write) {
  float half[T::from][T::to], line[T::from], result[T::to];
  UNROLL for (int i = 0; i < T::from; ++i) {
    UNROLL for (int j = 0; j < T::from; ++j) line[j] = read(i, j);
    T::apply(line, half[i]);
  }
  UNROLL for (int j = 0; j < T::to; ++j) {
    UNROLL for (int i = 0; i < T::from; ++i) line[i] = half[i][j];
    T::apply(line, result);
    UNROLL for (int i = 0; i < T::to; ++i) write(i, j, result[i]);
  }
}

constexpr Index down = (Height::output + 3) / 4, across = (Width::output + 3) / 4, tiles = batch * down * across;
struct Tile {
  Index image, top, left;
  Tile(Index number) : image(number / across / down), top(number / across % down * 4), left(number % across * 4) {}
  float input(const float* x, int i, int j, Index channel) const {
    const Index row = top + i - Height::pad, column = left + j - Width::pad;
    if (row >= Height::input || column >= Width::input) return 0;
    return x[((image * Height::input + row) * Width::input + column) * inputs + channel];
  }
};

// The input's gradient is a correlation too, with the filter turned around.
float tap(const float* filter, int i, int j, Index input, Index output) {
  return is_gradient ? filter[((8 - 3 * i - j) * outputs + output) * inputs + input]
                     : filter[((3 * i + j) * inputs + input) * outputs + output];
}
)cuda";

constexpr std::string_view inward_source = R"cuda(
extern "C" __global__ void run(const float* x, const float* filter,
                               float* __restrict__ x_points, float* __restrict__ filter_points) {
  start_kernel();
  const Index at = blockIdx.x * 256 + threadIdx.x, pair = at - tiles * inputs;
  if (at < tiles * inputs) {
    const Tile tile(at / inputs);
    transform<ImageTransform>([&](int i, int j) { return tile.input(x, i, j, at % inputs); },
                              [&](int i, int j, float value) { x_points[(6 * i + j) * tiles * inputs + at] = value; });
  } else if (pair < inputs * outputs) {
    transform<FilterTransform>(
        [&](int i, int j) { return tap(filter, i, j, pair / outputs, pair % outputs); },
        [&](int i, int j, float value) { filter_points[(6 * i + j) * inputs * outputs + pair] = value; });
  }
}
)cuda";

// The transforms smear an infinity or a NaN over a tile, so a result that is not finite is summed again directly.
constexpr std::string_view outward_source = R"cuda(
__noinline__ float direct_sum(const float* x, const float* filter, Tile tile, int i, int j, Index output) {
  float sum = 0;
  _Pragma("unroll 1") for (Index k = 0; k < 9 * inputs; ++k) {
    const int row = k / inputs / 3, column = k / inputs % 3;
    sum = fmaf(tile.input(x, i + row, j + column, k % inputs), tap(filter, row, column, k % inputs, output), sum);
  }
  return sum;
}

extern "C" __global__ void run(const float* x, const float* filter,
                               EPILOGUE_PARAMETERS const float* products, float* __restrict__ y) {
  start_kernel();
  const Index at = blockIdx.x * 256 + threadIdx.x, channel = at % outputs;
  if (at >= tiles * outputs) return;
  const Tile tile(at / outputs);
  float sums[4][4];
  transform<ResultTransform>([&](int i, int j) { return products[(6 * i + j) * tiles * outputs + at]; },
                             [&](int i, int j, float value) { sums[i][j] = value; });
  const auto write = [&](int i, int j, auto sum) {
    if (tile.top + i >= Height::output || tile.left + j >= Width::output) return;
    const Index pixel = (tile.image * Height::output + tile.top + i) * Width::output + tile.left + j;
    store(y + (pixel * outputs + channel), EPILOGUE(Pack<float, 1>{sum()}, pixel, channel));
  };
  bool is_finite = true;
  UNROLL for (int k = 0; k < 16; ++k) is_finite &= fabs(sums[k / 4][k % 4]) < infinity<float>();
  if (is_finite) {
    UNROLL for (int k = 0; k < 16; ++k) write(k / 4, k % 4, [&] { return sums[k / 4][k % 4]; });
  } else {
    _Pragma("unroll 1") for (int k = 0; k < 16; ++k) {
      write(k / 4, k % 4, [&] { return direct_sum(x, filter, tile, k / 4, k % 4, channel); });
    }
  }
}
)cuda";

bool applies_to(const Conv& conv) {
  const auto is_plain_three = [](const WindowAxis& axis) {
    return axis.size == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  const auto& [depth, height, width] = conv.window;
  return conv.dtype == DType::float32 && conv.groups == 1 && conv.pass != Conv::Pass::filter_gradient &&
         depth.size == 1 && depth.input == 1 && depth.output == 1 && depth.pad_before == 0 && is_plain_three(height) &&
         is_plain_three(width);
}

/// With the roles of the input and the output swapped, for the input's gradient.
Conv as_correlation(Conv conv) {
  if (conv.pass == Conv::Pass::forward) return conv;
  std::swap(conv.input_channels, conv.output_channels);
  for (WindowAxis& axis : conv.window) {
    std::swap(axis.input, axis.output);
    axis.pad_before = axis.size - 1 - axis.pad_before;
  }
  return conv;
}

}  // namespace

std::optional<Step> generate_winograd(const Conv& conv, double microseconds_to_beat, const Queue& queue) {
  if (!applies_to(conv)) return std::nullopt;
  const Conv correlation = as_correlation(conv);
  const Window& window = correlation.window;
  const auto [inputs, outputs] = std::pair(correlation.input_channels, correlation.output_channels);
  const int64_t tiles = conv.batch * ceil_div(window[1].output, tile_size) * ceil_div(window[2].output, tile_size);
  const std::array sizes{tiles * inputs, inputs * outputs, tiles * outputs};
  const std::optional<TiledProduct> product =
      as_tiled(MatMul{DType::float32, tiles, outputs, inputs, false, false, {points}, {sizes[0]}, {sizes[1]}});
  if (!product) return std::nullopt;
  const Tiling tiling = choose_tiling(*product, queue);
  // Measured on an H100: each transformed float is written and read, beside a share of the image's.
  constexpr double floats_per_microsecond = 330e3;
  constexpr double microseconds_to_launch = 4;
  const auto floats = static_cast<double>(points * (sizes[0] + sizes[1] + sizes[2]));
  if (tiling.microseconds + floats / floats_per_microsecond + microseconds_to_launch > microseconds_to_beat) {
    return std::nullopt;
  }

  const std::string common = index_types(0) + window_axes(window) +
                             constants({{"batch", conv.batch},
                                        {"inputs", inputs},
                                        {"outputs", outputs},
                                        {"is_gradient", conv.pass != Conv::Pass::forward}}) +
                             std::string(common_source);
  const Step inward = kernel_step(queue, common + std::string(inward_source), {grid_for(sizes[0] + sizes[1])});
  const Step multiply = generate(*product, tiling, queue);
  const Step outward = kernel_step(
      queue, common + epilogue_macros(conv.epilogue, outputs, 1) + std::string(outward_source), {grid_for(sizes[2])});
  std::array<size_t, 4> offsets{};
  for (size_t i = 0; i < sizes.size(); ++i)
    offsets[i + 1] = offsets[i] + round_up(points * sizes[i] * sizeof(float), device_alignment);
  const auto run = [=](const StepArgs& args) {
    const std::array<void*, 3> stages{args.scratch + offsets[0], args.scratch + offsets[1], args.scratch + offsets[2]};
    run_with(inward, args, args.inputs.first(2), std::span(stages).first(2), 0);
    run_with(multiply, args, std::array<const void*, 2>{stages[0], stages[1]}, std::span(stages).last(1), 0);
    run_with(outward, args, args.inputs, std::array{stages[2], args.outputs[0]}, 0);
  };
  return Step{.run = run, .scratch_bytes = offsets.back()};
}

}  // namespace runnel::cuda
