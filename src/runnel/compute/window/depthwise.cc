#include "runnel/compute/window/depthwise.h"

#include <algorithm>
#include <tuple>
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

/// Neighbouring pixels of a row, which share the sources that their windows have in common.
struct Strip {
  int64_t source;  // Where the first window starts, which may be in the padding.
  int64_t result;
  uint32_t present;  // A bit for each source pixel from there on that is not padding.
};

/// The source is x and the result y, or for the input's gradient dy and dx. Offsets and steps are in elements.
struct Plan {
  int64_t channels = 0;
  int64_t source_step = 0;
  int64_t result_step = 0;
  int64_t source_image = 0;
  int64_t result_row = 0;
  std::vector<std::vector<Tap>> rows;  // For each row of a result's image.
  std::vector<Run> runs;               // A row is covered either by these or by `strips`.
  std::vector<Strip> strips;
  int64_t first_weight = 0;  // Along the width, for strips.
  int64_t weight_step = 0;
  WindowAxis width;
};

/// Whether pixels this many floats apart fall into two of L1's sets, so that not even one row of them would stay there.
constexpr bool crowd_the_cache(int64_t step) { return step * sizeof(float) % 2048 == 0; }

/// Computes some rows, which are numbered across the batch.
template <class T>
using Convolve = void(const Plan& plan, Range rows, const T* source, const T* filter, const Target<T>& target);

/// Adds the share of one such row to the filter's gradient.
template <class T>
using AddFilterGradient = void(const Plan& plan, int64_t row, const T* x, const T* dy, T* sums);

template <class T>
struct Loops {
  Convolve<T>* convolve;
  AddFilterGradient<T>* add_filter_gradient;
};

/// For float windows of one size and stride along the width, with no dilation.
struct StripKernel {
  int64_t pixels;
  int64_t size;
  int64_t stride;
  Loops<float> loops;
};

struct Kernels {
  int64_t lanes;
  std::tuple<Loops<float>, Loops<double>> runs;
  std::span<const StripKernel> strip_kernels;
};

}  // namespace runnel::depthwise
#endif

HWY_BEFORE_NAMESPACE();
namespace runnel::depthwise::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using runnel::HWY_NAMESPACE::AllLanes;
using runnel::HWY_NAMESPACE::for_each_vector;
using runnel::HWY_NAMESPACE::lanes_of;
using runnel::HWY_NAMESPACE::load_once;
using runnel::HWY_NAMESPACE::store_sums;
template <class T>
using TagOf = hn::ScalableTag<T>;
using Tag = TagOf<float>;
using Vector = hn::Vec<Tag>;
constexpr int64_t lanes = lanes_of<Tag>;

/// Some neighbouring pixels of a run.
template <class T>
struct Patch {
  std::span<const Tap> rows;
  std::span<const Tap> columns;
  const T* source;
  const T* filter;
  int64_t result;
};

template <int Pixels, int Vectors, class Access, class T>
HWY_INLINE void convolve_tile(const Plan& plan, const Patch<T>& patch, int64_t channel, const Target<T>& target,
                              Access access) {
  hn::Vec<TagOf<T>> sums[Pixels][Vectors];
  int64_t offsets[Pixels];
  RUNNEL_UNROLL
  for (int pixel = 0; pixel < Pixels; ++pixel) {
    offsets[pixel] = patch.result + pixel * plan.result_step;
    RUNNEL_UNROLL
    for (int i = 0; i < Vectors; ++i) sums[pixel][i] = hn::Zero(TagOf<T>());
  }
  for (const Tap& row : patch.rows) {
    for (const Tap& column : patch.columns) {
      const T* const source = patch.source + (row.source + column.source + channel);
      const T* const weights = patch.filter + (row.weight + column.weight + channel);
      RUNNEL_UNROLL
      for (int i = 0; i < Vectors; ++i) {
        const hn::Vec<TagOf<T>> weight = access.load(TagOf<T>(), weights + i * lanes_of<TagOf<T>>);
        RUNNEL_UNROLL
        for (int pixel = 0; pixel < Pixels; ++pixel) {
          sums[pixel][i] =
              hn::MulAdd(access.load(TagOf<T>(), source + pixel * plan.source_step + i * lanes_of<TagOf<T>>), weight,
                         sums[pixel][i]);
        }
      }
    }
  }
  store_sums(sums, target, offsets, channel, access);
}

template <int Pixels, int Vectors, class T>
void convolve_patch(const Plan& plan, const Patch<T> patch, const Target<T> target) {
  int64_t done = 0;
  for (; done + Vectors * lanes_of<TagOf<T>> <= plan.channels; done += Vectors * lanes_of<TagOf<T>>) {
    convolve_tile<Pixels, Vectors>(plan, patch, done, target, AllLanes());
  }
  for_each_vector(TagOf<T>(), plan.channels - done, [&](int64_t channel, auto access) RUNNEL_VECTOR_LAMBDA {
    convolve_tile<Pixels, 1>(plan, patch, done + channel, target, access);
  });
}

// Eight sums at once hide the latency of two multiply-add units.
template <class T>
void convolve_row(const Plan& plan, int64_t row, const T* source, const T* filter, const Target<T>& target) {
  constexpr int tile_pixels = 4;
  source += row / std::ssize(plan.rows) * plan.source_image;
  for (const Run& run : plan.runs) {
    const auto patch = [&](int64_t pixel) {
      return Patch<T>{plan.rows[row % plan.rows.size()], run.taps,
                      run.taps.empty() ? source : source + pixel * plan.source_step, filter,
                      row * plan.result_row + run.first + pixel * plan.result_step};
    };
    int64_t pixel = 0;
    for (; pixel + tile_pixels <= run.count; pixel += tile_pixels)
      convolve_patch<tile_pixels, 2>(plan, patch(pixel), target);
    for (; pixel < run.count; ++pixel) convolve_patch<1, 4>(plan, patch(pixel), target);
  }
}

template <class T>
void convolve_runs(const Plan& plan, Range rows, const T* source, const T* filter, const Target<T>& target) {
  for (int64_t row = rows.begin; row < rows.end; ++row) convolve_row(plan, row, source, filter, target);
}

/// Adds one row of the filter times the sources of a strip, of which each is loaded once.
template <int Pixels, int Size, int Stride>
HWY_INLINE void add_filter_row(Vector (&sums)[Pixels][1], const float* source, int64_t at, int64_t step,
                               uint32_t present, const Vector (&weights)[Size]) {
  RUNNEL_UNROLL
  for (int column = 0; column < (Pixels - 1) * Stride + Size; ++column, at += step) {
    const bool may_be_padding = column < Size / 2 || column > (Pixels - 1) * Stride + Size / 2;
    if (may_be_padding && !(present >> column & 1)) continue;
    const Vector value = load_once(Tag(), source + at);
    RUNNEL_UNROLL
    for (int tap = 0; tap < Size; ++tap) {
      const int pixel = (column - tap) / Stride;
      if (pixel * Stride + tap != column || pixel < 0 || pixel >= Pixels) continue;
      sums[pixel][0] = hn::MulAdd(value, weights[tap], sums[pixel][0]);
    }
  }
}

/// One vector of channels of some strips of some rows of an image.
template <int Pixels, int Size, int Stride>
HWY_NOINLINE void convolve_channels(const Plan& plan, std::span<const std::vector<Tap>> rows,
                                    std::span<const Strip> strips, const float* source, const float* filter,
                                    const Target<float>& target) {
  const int64_t step = plan.channels;
  const int64_t weight_step = plan.weight_step;
  int64_t result = 0;
  for (const std::vector<Tap>& taps : rows) {
    for (const Strip& strip : strips) {
      Vector sums[Pixels][1];
      RUNNEL_UNROLL
      for (int pixel = 0; pixel < Pixels; ++pixel) sums[pixel][0] = hn::Zero(Tag());
      for (const Tap& row : taps) {
        Vector weights[Size];
        RUNNEL_UNROLL
        for (int tap = 0; tap < Size; ++tap) weights[tap] = hn::LoadU(Tag(), filter + (row.weight + tap * weight_step));
        add_filter_row<Pixels, Size, Stride>(sums, source, row.source + strip.source, step, strip.present, weights);
      }
      int64_t offsets[Pixels];
      RUNNEL_UNROLL
      for (int pixel = 0; pixel < Pixels; ++pixel) offsets[pixel] = result + strip.result + pixel * step;
      store_sums(sums, target, offsets, 0, AllLanes());
    }
    result += plan.result_row;
  }
}

template <int Pixels, int Size, int Stride>
void convolve_strips(const Plan& plan, Range rows, const float* source, const float* filter,
                     const Target<float>& target) {
  // Rows that share their sources are done together, while those are in L1. More would defeat the prefetchers.
  const bool is_crowded = crowd_the_cache(plan.channels);
  const int64_t band_rows = is_crowded ? 1 : 4;
  const size_t band_strips = is_crowded ? 1 : plan.strips.size();
  const int64_t height = std::ssize(plan.rows);
  for (int64_t row = rows.begin, count = 0; row < rows.end; row += count) {
    count = std::min({band_rows, rows.end - row, height - row % height});
    const auto band = std::span(plan.rows).subspan(row % height, count);
    const float* image = source + row / height * plan.source_image;
    for (size_t strip = 0; strip < plan.strips.size(); strip += band_strips) {
      for (int64_t next = 0; next < plan.channels; next += lanes) {
        // The last vector overlaps the one before it if the channels are not a whole number of them.
        const int64_t channel = std::min(next, plan.channels - lanes);
        convolve_channels<Pixels, Size, Stride>(plan, band, {&plan.strips[strip], band_strips}, image + channel,
                                                filter + plan.first_weight + channel,
                                                target.at(row * plan.result_row, channel));
      }
    }
  }
}

/// Slides a window of `x` along a row in registers, and adds its products with `dy` to one row of the filter.
template <int Size, int Stride, class Access>
HWY_INLINE void slide_window(const Plan& plan, const float* x, const float* dy, float* sums, Access access) {
  const int64_t step = plan.channels;
  const int64_t inputs = plan.width.input;
  int64_t column = -plan.width.pad_before;
  Vector window[Size];
  const auto advance = [&]() RUNNEL_VECTOR_LAMBDA {
    RUNNEL_UNROLL
    for (int tap = 0; tap + 1 < Size; ++tap) window[tap] = window[tap + 1];
    window[Size - 1] = column >= 0 && column < inputs ? access.load(Tag(), x + column * step) : hn::Zero(Tag());
    ++column;
  };
  Vector totals[Size];
  RUNNEL_UNROLL
  for (int tap = 0; tap < Size; ++tap) window[tap] = totals[tap] = hn::Zero(Tag());
  RUNNEL_UNROLL
  for (int tap = Stride; tap < Size; ++tap) advance();
  for (int64_t at = 0; at < plan.result_row; at += step) {
    RUNNEL_UNROLL
    for (int tap = 0; tap < Stride; ++tap) advance();
    const Vector upstream = access.load(Tag(), dy + at);
    RUNNEL_UNROLL
    for (int tap = 0; tap < Size; ++tap) totals[tap] = hn::MulAdd(window[tap], upstream, totals[tap]);
  }
  RUNNEL_UNROLL
  for (int tap = 0; tap < Size; ++tap) {
    access.store(access.load(Tag(), sums + tap * step) + totals[tap], Tag(), sums + tap * step);
  }
}

template <int Size, int Stride>
void add_by_sliding(const Plan& plan, int64_t row, const float* x, const float* dy, float* sums) {
  x += row / std::ssize(plan.rows) * plan.source_image;
  dy += row * plan.result_row;
  const std::span<const Tap> lines = plan.rows[row % plan.rows.size()];
  for_each_vector(Tag(), plan.channels, [&](int64_t channel, auto access) RUNNEL_VECTOR_LAMBDA {
    for (const Tap& line : lines) {
      slide_window<Size, Stride>(plan, x + line.source + channel, dy + channel, sums + line.weight + channel, access);
    }
  });
}

template <int Pixels, int Size, int Stride>
constexpr StripKernel strip{
    Pixels, Size, Stride, {convolve_strips<Pixels, Size, Stride>, add_by_sliding<Size, Stride>}};

// Seven sums and seven weights fit in 16 registers. Four are for narrow images, and for those that seven divide badly.
constexpr StripKernel strip_kernels[] = {strip<7, 3, 1>, strip<7, 3, 2>, strip<7, 5, 1>, strip<7, 5, 2>, strip<7, 7, 1>,
                                         strip<4, 3, 1>, strip<4, 3, 2>, strip<4, 5, 1>, strip<4, 5, 2>};

template <class T>
void add_products(const Plan& plan, int64_t count, const T* x, const T* dy, T* sums) {
  for_each_vector(TagOf<T>(), plan.channels, [&](int64_t channel, auto access) RUNNEL_VECTOR_LAMBDA {
    hn::Vec<TagOf<T>> sum = access.load(TagOf<T>(), sums + channel);
    for (int64_t pixel = 0; pixel < count; ++pixel) {
      sum = hn::MulAdd(access.load(TagOf<T>(), x + pixel * plan.source_step + channel),
                       access.load(TagOf<T>(), dy + pixel * plan.result_step + channel), sum);
    }
    access.store(sum, TagOf<T>(), sums + channel);
  });
}

template <class T>
void add_filter_gradient(const Plan& plan, int64_t row, const T* x, const T* dy, T* sums) {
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

template <class T>
constexpr Loops<T> run_loops{convolve_runs<T>, add_filter_gradient<T>};

Kernels kernels() { return {lanes, {run_loops<float>, run_loops<double>}, strip_kernels}; }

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
  /// Of the sources, if neither stride nor dilation comes into it.
  int64_t pad_before() const { return is_backward ? window.size - 1 - window.pad_before : window.pad_before; }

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

/// The kernel whose strips cover a row soonest, if any takes this window. No window's middle may be padding.
const StripKernel* choose_strips(const Conv& conv, const Kernels& kernels) {
  const Axis width{conv.window[2], conv.pass == Conv::Pass::input_gradient};
  const WindowAxis& w = width.window;
  const int64_t first_middle = w.size / 2 - width.pad_before();
  const int64_t last_middle = first_middle + (width.results() - 1) * w.stride;
  if (conv.input_channels < kernels.lanes || w.dilation > 1 || (width.is_backward && w.stride > 1) ||
      first_middle < 0 || last_middle >= width.sources()) {
    return nullptr;
  }
  // A strip takes one vector of each pixel, so it would fetch a line again for each vector in it.
  const bool splits_lines = kernels.lanes * sizeof(float) < cache_line_bytes;
  if (splits_lines && crowd_the_cache(conv.input_channels * w.stride) && conv.pass != Conv::Pass::filter_gradient) {
    return nullptr;
  }
  constexpr int64_t overhead_pixels = 2;
  const auto cost = [&](const StripKernel& k) {
    return ceil_div(width.results(), k.pixels) * (k.pixels + overhead_pixels);
  };
  const StripKernel* best = nullptr;
  for (const StripKernel& kernel : kernels.strip_kernels) {
    if (kernel.size != w.size || kernel.stride != w.stride || kernel.pixels > width.results()) continue;
    if (!best || cost(kernel) < cost(*best)) best = &kernel;
  }
  return best;
}

/// The last strip overlaps the one before it if the row is not a whole number of them.
std::vector<Strip> find_strips(const Axis& width, const StripKernel& kernel, int64_t channels) {
  std::vector<Strip> strips;
  for (int64_t next = 0; next < width.results(); next += kernel.pixels) {
    const int64_t pixel = std::min(next, width.results() - kernel.pixels);
    const int64_t first = pixel * kernel.stride - width.pad_before();
    uint32_t present = 0;
    for (int64_t column = 0; column < (kernel.pixels - 1) * kernel.stride + kernel.size; ++column) {
      if (first + column >= 0 && first + column < width.sources()) present |= 1U << column;
    }
    strips.push_back({first * channels, pixel * channels, present});
  }
  return strips;
}

Plan make_plan(const Conv& conv, const StripKernel* strips) {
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
            .first_weight = is_backward ? filter_row - channels : 0,
            .weight_step = is_backward ? -channels : channels,
            .width = width.window};
  if (strips) {
    plan.strips = find_strips(width, *strips, channels);
  } else {
    plan.runs = find_runs(width, phases, channels);
  }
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
template <class T>
Step filter_gradient_step(Plan plan, AddFilterGradient<T>* add, int64_t rows, int64_t size, int64_t row_cycles) {
  constexpr int64_t min_share_rows = 4;
  const int64_t shares = std::clamp<int64_t>(rows / min_share_rows, 1, 16);
  const auto run = [=, plan = std::move(plan)](const StepArgs& args) {
    auto* const sums = reinterpret_cast<T*>(args.scratch);
    args.pool.for_ranges(shares, rows / shares * row_cycles, [&](int64_t first, int64_t last) {
      std::fill(sums + first * size, sums + last * size, T{0});
      for (int64_t share = first; share < last; ++share) {
        for (int64_t row = rows * share / shares; row < rows * (share + 1) / shares; ++row) {
          add(plan, row, static_cast<const T*>(args.inputs[0]), static_cast<const T*>(args.inputs[1]),
              sums + share * size);
        }
      }
    });
    product_kernels<T>().sum(sums, shares, size, size, {.data = static_cast<T*>(args.outputs[0])});
  };
  return {.run = run, .scratch_bytes = shares * size * sizeof(T)};
}

template <class T>
Step prepare_step(const Conv& conv) {
  const Kernels chosen = HWY_DYNAMIC_DISPATCH(kernels)();
  const StripKernel* strips = nullptr;
  Loops<T> loops = std::get<Loops<T>>(chosen.runs);
  if constexpr (std::is_same_v<T, float>) {
    strips = choose_strips(conv, chosen);
    if (strips) loops = strips->loops;
  }
  Plan plan = make_plan(conv, strips);
  const int64_t rows = conv.batch * std::ssize(plan.rows);
  const int64_t row_cycles = ceil_div(plan.result_row * tap_count(conv.window), 6);
  if (conv.pass == Conv::Pass::filter_gradient) {
    return filter_gradient_step(std::move(plan), loops.add_filter_gradient, rows, filter_size(conv), row_cycles);
  }
  return {.run = [=, plan = std::move(plan), epilogue = conv.epilogue](const StepArgs& args) {
    const Target<T> target = output_target<T>(args, epilogue, plan.channels);
    args.pool.for_ranges(rows, row_cycles, [&](int64_t first, int64_t last) {
      loops.convolve(plan, {first, last}, static_cast<const T*>(args.inputs[0]), static_cast<const T*>(args.inputs[1]),
                     target);
    });
  }};
}

}  // namespace
}  // namespace depthwise

template <class T>
Step prepare_depthwise_conv(const Conv& conv) {
  return depthwise::prepare_step<T>(conv);
}

template Step prepare_depthwise_conv<float>(const Conv&);
template Step prepare_depthwise_conv<double>(const Conv&);

}  // namespace runnel
#endif
