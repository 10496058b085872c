#include "runnel/compute/window/depthwise.h"

#include <algorithm>
#include <vector>

#include "runnel/base/memory.h"
#include "runnel/compute/product/block.h"
#include "runnel/compute/window/geometry.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runnel/compute/window/depthwise.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include "runnel/compute/product/store-inl.h"
// clang-format on

// Highway compiles this file once for each instruction set, and they all share these types.
#ifndef RUNNEL_COMPUTE_WINDOW_DEPTHWISE_TYPES
#define RUNNEL_COMPUTE_WINDOW_DEPTHWISE_TYPES
namespace runnel::depthwise {

/// A tap of the filter and the pixel that it meets, as offsets in elements.
struct Tap {
  int64_t source;
  int64_t weight;
};

/// Evenly spaced pixels of a row that meet the same taps, so that none of them has to look out for padding.
struct Run {
  int64_t first;
  int64_t count;
  std::vector<Tap> taps;  // Those of the first pixel.
};

/// The source is x and the result y, or for the input's gradient dy and dx. Offsets and steps are in elements.
struct Plan {
  int64_t channels = 0;
  int64_t source_step = 0;
  int64_t result_step = 0;
  int64_t source_image = 0;
  int64_t result_row = 0;
  std::vector<std::vector<Tap>> rows;  // For each row of a result's image.
  std::vector<Run> runs;
};

/// Each works on one row, which is numbered across the batch.
struct Kernels {
  void (*convolve)(const Plan& plan, int64_t row, const float* source, const float* filter,
                   const Target<float>& target);
  void (*add_filter_gradient)(const Plan& plan, int64_t row, const float* x, const float* dy, float* sums);
};

}  // namespace runnel::depthwise
#endif

HWY_BEFORE_NAMESPACE();
namespace runnel::depthwise::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using runnel::HWY_NAMESPACE::AllLanes;
using runnel::HWY_NAMESPACE::for_each_vector;
using runnel::HWY_NAMESPACE::store_sums;
using Tag = hn::ScalableTag<float>;
using Vector = hn::Vec<Tag>;
constexpr int64_t lanes = runnel::HWY_NAMESPACE::lanes_of<Tag>;

/// Some neighbouring pixels of a run.
struct Patch {
  std::span<const Tap> rows;
  std::span<const Tap> columns;
  const float* source;
  const float* filter;
  int64_t result;
};

template <int Pixels, int Vectors, class Access>
HWY_INLINE void convolve_tile(const Plan& plan, const Patch& patch, int64_t channel, const Target<float>& target,
                              Access access) {
  Vector sums[Pixels][Vectors];
  int64_t offsets[Pixels];
  RUNNEL_UNROLL
  for (int pixel = 0; pixel < Pixels; ++pixel) {
    offsets[pixel] = patch.result + pixel * plan.result_step;
    RUNNEL_UNROLL
    for (int i = 0; i < Vectors; ++i) sums[pixel][i] = hn::Zero(Tag());
  }
  for (const Tap& row : patch.rows) {
    for (const Tap& column : patch.columns) {
      const float* const source = patch.source + (row.source + column.source + channel);
      const float* const weights = patch.filter + (row.weight + column.weight + channel);
      RUNNEL_UNROLL
      for (int i = 0; i < Vectors; ++i) {
        const Vector weight = access.load(Tag(), weights + i * lanes);
        RUNNEL_UNROLL
        for (int pixel = 0; pixel < Pixels; ++pixel) {
          sums[pixel][i] =
              hn::MulAdd(access.load(Tag(), source + pixel * plan.source_step + i * lanes), weight, sums[pixel][i]);
        }
      }
    }
  }
  store_sums(sums, target, offsets, channel, access);
}

template <int Pixels, int Vectors>
void convolve_patch(const Plan& plan, const Patch patch, const Target<float> target) {
  int64_t done = 0;
  for (; done + Vectors * lanes <= plan.channels; done += Vectors * lanes) {
    convolve_tile<Pixels, Vectors>(plan, patch, done, target, AllLanes());
  }
  for_each_vector(Tag(), plan.channels - done, [&](int64_t channel, auto access) RUNNEL_VECTOR_LAMBDA {
    convolve_tile<Pixels, 1>(plan, patch, done + channel, target, access);
  });
}

// Eight sums at once hide the latency of two multiply-add units.
void convolve(const Plan& plan, int64_t row, const float* source, const float* filter, const Target<float>& target) {
  constexpr int tile_pixels = 4;
  source += row / std::ssize(plan.rows) * plan.source_image;
  for (const Run& run : plan.runs) {
    const auto patch = [&](int64_t pixel) {
      return Patch{plan.rows[row % plan.rows.size()], run.taps,
                   run.taps.empty() ? source : source + pixel * plan.source_step, filter,
                   row * plan.result_row + run.first + pixel * plan.result_step};
    };
    int64_t pixel = 0;
    for (; pixel + tile_pixels <= run.count; pixel += tile_pixels)
      convolve_patch<tile_pixels, 2>(plan, patch(pixel), target);
    for (; pixel < run.count; ++pixel) convolve_patch<1, 4>(plan, patch(pixel), target);
  }
}

void add_products(const Plan& plan, int64_t count, const float* x, const float* dy, float* sums) {
  for_each_vector(Tag(), plan.channels, [&](int64_t channel, auto access) RUNNEL_VECTOR_LAMBDA {
    Vector sum = access.load(Tag(), sums + channel);
    for (int64_t pixel = 0; pixel < count; ++pixel) {
      sum = hn::MulAdd(access.load(Tag(), x + pixel * plan.source_step + channel),
                       access.load(Tag(), dy + pixel * plan.result_step + channel), sum);
    }
    access.store(sum, Tag(), sums + channel);
  });
}

void add_filter_gradient(const Plan& plan, int64_t row, const float* x, const float* dy, float* sums) {
  x += row / std::ssize(plan.rows) * plan.source_image;
  for (const Tap& line : plan.rows[row % plan.rows.size()]) {
    for (const Run& run : plan.runs) {
      for (const Tap& column : run.taps) {
        add_products(plan, run.count, x + line.source + column.source, dy + row * plan.result_row + run.first,
                     sums + line.weight + column.weight);
      }
    }
  }
}

}  // namespace

Kernels kernels() { return {convolve, add_filter_gradient}; }

}  // namespace runnel::depthwise::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel {
namespace depthwise {
namespace {

HWY_EXPORT(kernels);

/// One axis of the window, seen from the result.
struct Axis {
  WindowAxis window;
  bool is_backward;

  int64_t sources() const { return is_backward ? window.output : window.input; }
  int64_t results() const { return is_backward ? window.input : window.output; }

  std::vector<Tap> taps(int64_t result, int64_t source_stride, int64_t weight_stride) const {
    std::vector<Tap> taps;
    for (int64_t tap = 0; tap < window.size; ++tap) {
      const int64_t shift = tap * window.dilation - window.pad_before;
      if (is_backward && (result - shift) % window.stride != 0) continue;
      const int64_t source = is_backward ? (result - shift) / window.stride : result * window.stride + shift;
      if (source >= 0 && source < sources()) taps.push_back({source * source_stride, tap * weight_stride});
    }
    return taps;
  }
};

std::vector<Run> find_runs(const Axis& width, int64_t phases, int64_t channels) {
  std::vector<Run> runs;
  for (int64_t phase = 0; phase < std::min(phases, width.results()); ++phase) {
    for (int64_t pixel = phase; pixel < width.results(); pixel += phases) {
      std::vector<Tap> taps = width.taps(pixel, channels, channels);
      if (pixel > phase && std::ranges::equal(taps, runs.back().taps, {}, &Tap::weight, &Tap::weight)) {
        ++runs.back().count;
      } else {
        runs.push_back({pixel * channels, 1, std::move(taps)});
      }
    }
  }
  return runs;
}

Plan make_plan(const Conv& conv) {
  const bool is_backward = conv.pass == Conv::Pass::input_gradient;
  const Axis depth{conv.window[0], is_backward};
  const Axis height{conv.window[1], is_backward};
  const Axis width{conv.window[2], is_backward};
  const int64_t channels = conv.input_channels;
  const int64_t source_row = width.sources() * channels;
  const int64_t filter_row = width.window.size * channels;
  const int64_t phases = is_backward ? width.window.stride : 1;
  Plan plan{.channels = channels,
            .source_step = is_backward ? channels : width.window.stride * channels,
            .result_step = phases * channels,
            .source_image = depth.sources() * height.sources() * source_row,
            .result_row = width.results() * channels,
            .runs = find_runs(width, phases, channels)};
  for (int64_t z = 0; z < depth.results(); ++z) {
    const std::vector<Tap> planes = depth.taps(z, height.sources() * source_row, height.window.size * filter_row);
    for (int64_t y = 0; y < height.results(); ++y) {
      std::vector<Tap>& taps = plan.rows.emplace_back();
      for (const Tap& line : height.taps(y, source_row, filter_row)) {
        for (const Tap& plane : planes) taps.push_back({plane.source + line.source, plane.weight + line.weight});
      }
    }
  }
  return plan;
}

/// Shares of the rows are summed apart and then added in order, so the result does not depend on the threads.
Step filter_gradient_step(Plan plan, Kernels kernels, int64_t rows, int64_t size, int64_t row_cycles) {
  const int64_t shares = std::min<int64_t>(rows, 16);
  const auto run = [=, plan = std::move(plan)](const StepArgs& args) {
    auto* const sums = reinterpret_cast<float*>(args.scratch);
    args.pool.for_ranges(shares, rows / shares * row_cycles, [&](int64_t first, int64_t last) {
      std::fill(sums + first * size, sums + last * size, 0.0F);
      for (int64_t share = first; share < last; ++share) {
        for (int64_t row = rows * share / shares; row < rows * (share + 1) / shares; ++row) {
          kernels.add_filter_gradient(plan, row, static_cast<const float*>(args.inputs[0]),
                                      static_cast<const float*>(args.inputs[1]), sums + share * size);
        }
      }
    });
    product_kernels<float>().sum(sums, shares, size, size, {.data = static_cast<float*>(args.outputs[0])});
  };
  return {.run = run, .scratch_bytes = shares * size * sizeof(float)};
}

Step prepare_step(const Conv& conv) {
  const Kernels chosen = HWY_DYNAMIC_DISPATCH(kernels)();
  Plan plan = make_plan(conv);
  const int64_t rows = conv.batch * std::ssize(plan.rows);
  const int64_t row_cycles = ceil_div(plan.result_row * tap_count(conv.window), 6);
  if (conv.pass == Conv::Pass::filter_gradient)
    return filter_gradient_step(std::move(plan), chosen, rows, filter_size(conv), row_cycles);
  return {.run = [=, plan = std::move(plan), epilogue = conv.epilogue](const StepArgs& args) {
    const Target<float> target = output_target<float>(args, epilogue, plan.channels);
    args.pool.for_ranges(rows, row_cycles, [&](int64_t first, int64_t last) {
      for (int64_t row = first; row < last; ++row) {
        chosen.convolve(plan, row, static_cast<const float*>(args.inputs[0]), static_cast<const float*>(args.inputs[1]),
                        target);
      }
    });
  }};
}

}  // namespace
}  // namespace depthwise

Step prepare_depthwise_conv(const Conv& conv) { return depthwise::prepare_step(conv); }

}  // namespace runnel
#endif
