#include "runnel/compute/resampling.h"

#include <algorithm>

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runnel/compute/resampling.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include "runnel/compute/map/lanes-inl.h"
#include "runnel/compute/widening-inl.h"
// clang-format on

// Highway compiles this file once for each instruction set, and they all share this type.
#ifndef RUNNEL_COMPUTE_RESAMPLING_TYPES
#define RUNNEL_COMPUTE_RESAMPLING_TYPES
namespace runnel::resampling {

struct Loops {
  int64_t lanes;
  int64_t reach;  // The elements of the source that one shuffle chooses from.
  RowResampler::Loop by_pixels;
  RowResampler::Loop by_shuffles;
};

template <class T>
using PixelLoop = void (*)(std::span<const T>, const Sample&, std::span<const Sample>, std::span<float>);
struct PixelLoops {
  PixelLoop<float> floats;
  PixelLoop<uint8_t> bytes;
};

}  // namespace runnel::resampling
#endif

HWY_BEFORE_NAMESPACE();
namespace runnel::resampling::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using map::HWY_NAMESPACE::AllLanes;
using map::HWY_NAMESPACE::FirstLanes;
using map::HWY_NAMESPACE::for_each_vector;
using map::HWY_NAMESPACE::lanes_of;
using runnel::HWY_NAMESPACE::load_widened;
using Method = RowResampler::Method;
using Piece = RowResampler::Piece;
using Plan = RowResampler::Plan;
using Tag = hn::ScalableTag<float>;
using Vector = hn::Vec<Tag>;
using NumberTag = hn::RebindToSigned<Tag>;
constexpr int64_t lanes = lanes_of<Tag>;
constexpr int64_t reach = HWY_TARGET == HWY_AVX3 ? 2 * lanes : lanes;

HWY_INLINE Vector load_shuffled(const float* from, hn::Vec<NumberTag> places) {
#if HWY_TARGET == HWY_AVX3
  return Vector{_mm512_permutex2var_ps(hn::LoadU(Tag(), from).raw, places.raw, hn::LoadU(Tag(), from + lanes).raw)};
#else
  return hn::TableLookupLanes(hn::LoadU(Tag(), from), hn::IndicesFromVec(Tag(), places));
#endif
}

template <class V>
HWY_INLINE V between(V from, V to, V share) {
  return from + (to - from) * share;
}

/// Results are stored in order, so what one stores past its own end the next overwrites.
template <class V>
HWY_INLINE void store_in_order(V values, float* to, const float* end) {
  const hn::DFromV<V> tag;
  if (end - to >= lanes_of<hn::DFromV<V>>) return hn::StoreU(values, tag, to);
  FirstLanes{end - to}.store(values, tag, to);
}

template <Method TheMethod>
void resample_by_pixels(const Plan& plan, const float* source, float* result) {
  const int64_t channels = plan.channels;
  const float* const end = result + plan.result_size;
  const float* weights = plan.weights.data();
  for (const Piece piece : plan.pieces) {
    for (int64_t channel = 0; channel < channels; channel += lanes) {
      const float* const first = source + piece.source + channel;
      Vector value = hn::Zero(Tag());
      if constexpr (TheMethod == Method::interpolation) {
        value = between(hn::LoadU(Tag(), first), hn::LoadU(Tag(), first + (piece.taps - 1) * channels),
                        hn::Set(Tag(), *weights));
      } else {
        for (int64_t tap = 0; tap < piece.taps; ++tap) {
          value = hn::MulAdd(hn::LoadU(Tag(), first + tap * channels), hn::Set(Tag(), weights[tap]), value);
        }
      }
      store_in_order(value, result + piece.result + channel, end);
    }
    weights += TheMethod == Method::interpolation ? 1 : piece.taps;
  }
}

template <Method TheMethod>
void resample_by_shuffles(const Plan& plan, const float* source, float* result) {
  const int64_t channels = plan.channels;
  const float* const end = result + plan.result_size;
  const float* weights = plan.weights.data();
  const int32_t* numbers = plan.lanes.data();
  for (const Piece piece : plan.pieces) {
    const float* const first = source + piece.source;
    const auto places = hn::LoadU(NumberTag(), numbers);
    const auto taps = hn::LoadU(NumberTag(), numbers + lanes);
    const auto has_tap = [&](int32_t tap)
                             RUNNEL_VECTOR_LAMBDA { return hn::RebindMask(Tag(), taps > hn::Set(NumberTag(), tap)); };
    Vector value = hn::Zero(Tag());
    if constexpr (TheMethod == Method::interpolation) {
      const Vector from = load_shuffled(first, places);
      const Vector to = hn::IfThenElse(has_tap(1), load_shuffled(first + (piece.taps - 1) * channels, places), from);
      value = between(from, to, hn::LoadU(Tag(), weights));
      weights += lanes;
    } else {
      // A weight of zero would not keep out an infinity.
      for (int32_t tap = 0; tap < piece.taps; ++tap, weights += lanes) {
        const Vector term = hn::IfThenElseZero(has_tap(tap), load_shuffled(first + tap * channels, places));
        value = hn::MulAdd(term, hn::LoadU(Tag(), weights), value);
      }
    }
    store_in_order(value, result + piece.result, end);
    numbers += 2 * lanes;
  }
}

template <class T>
void blend_each_pixel(std::span<const T> image, const Sample& y, std::span<const Sample> columns,
                      std::span<float> result) {
  using PixelTag = hn::CappedTag<float, 4>;
  constexpr int64_t step = lanes_of<PixelTag>;
  const PixelTag tag;
  const int64_t channels = std::ssize(result) / std::ssize(columns);
  const auto down = hn::Set(tag, y.share);
  const float* const end = result.data() + result.size();
  // The last channels go first, so that what is stored past them is overwritten.
  for (int64_t channel = (channels - 1) / step * step; channel >= 0; channel -= step) {
    const T* const top = &image[y.lower + channel];
    const T* const bottom = &image[y.upper + channel];
    const int64_t readable = std::ssize(image) - y.upper - channel;
    for (int64_t at = channel; const Sample& x : columns) {
      const auto blend = [&](auto access) RUNNEL_VECTOR_LAMBDA {
        const auto across = [&](const T* row) RUNNEL_VECTOR_LAMBDA {
          return between(load_widened(tag, row + x.lower, access), load_widened(tag, row + x.upper, access),
                         hn::Set(tag, x.share));
        };
        return between(across(top), across(bottom), down);
      };
      const bool is_near_end = x.upper + step > readable;
      store_in_order(HWY_UNLIKELY(is_near_end) ? blend(FirstLanes{readable - x.upper}) : blend(AllLanes()),
                     result.data() + at, end);
      at += channels;
    }
  }
}

template <Method TheMethod>
constexpr Loops loops{lanes, reach, resample_by_pixels<TheMethod>, resample_by_shuffles<TheMethod>};

}  // namespace

Loops loops_for(Method method) {
  return method == Method::interpolation ? loops<Method::interpolation> : loops<Method::weighted_sum>;
}

PixelLoops pixel_loops() { return {blend_each_pixel<float>, blend_each_pixel<uint8_t>}; }

void interpolate(const float* from, const float* to, float share, std::span<float> result) {
  for_each_vector(Tag(), std::ssize(result), [&](int64_t i, auto access) RUNNEL_VECTOR_LAMBDA {
    access.store(between(access.load(Tag(), from + i), access.load(Tag(), to + i), hn::Set(Tag(), share)), Tag(),
                 result.data() + i);
  });
}

}  // namespace runnel::resampling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel {
namespace resampling {
namespace {

HWY_EXPORT(loops_for);
HWY_EXPORT(interpolate);
HWY_EXPORT(pixel_loops);

using Method = RowResampler::Method;

int64_t weight_count(int64_t taps, Method method) { return method == Method::interpolation ? 1 : taps; }

/// How many of `pixels` one shuffle can serve.
size_t count_neighbours(std::span<const PixelSpan> pixels, int64_t channels, const Loops& loops) {
  int64_t lowest = pixels[0].first;
  int64_t highest = lowest;
  size_t count = 1;
  for (; count < pixels.size() && static_cast<int64_t>(count + 1) * channels <= loops.lanes; ++count) {
    lowest = std::min(lowest, pixels[count].first);
    highest = std::max(highest, pixels[count].first);
    if ((highest + 1 - lowest) * channels > loops.reach) break;
  }
  return count;
}

void add_shuffle(std::span<const PixelSpan> pixels, int64_t result, int64_t lanes, Method method,
                 RowResampler::Plan& plan) {
  const int64_t channels = plan.channels;
  const int64_t lowest = std::ranges::min(pixels, {}, &PixelSpan::first).first;
  const int64_t taps = std::ranges::max(pixels, {}, &PixelSpan::count).count;
  plan.pieces.push_back({lowest * channels, result, taps});
  const size_t first_weight = plan.weights.size();
  plan.weights.resize(first_weight + weight_count(taps, method) * lanes);
  plan.lanes.resize(plan.lanes.size() + 2 * lanes);
  int32_t* const places = &plan.lanes.end()[-2 * lanes];
  for (int64_t lane = 0; const PixelSpan& pixel : pixels) {
    for (int64_t channel = 0; channel < channels; ++channel, ++lane) {
      places[lane] = static_cast<int32_t>((pixel.first - lowest) * channels + channel);
      places[lanes + lane] = static_cast<int32_t>(pixel.count);
      for (int64_t tap = 0; tap < weight_count(pixel.count, method); ++tap) {
        plan.weights[first_weight + tap * lanes + lane] = pixel.weights[tap];
      }
    }
  }
}

RowResampler::Loop fill_plan(std::span<const PixelSpan> pixels, Method method, RowResampler::Plan& plan) {
  const Loops loops = HWY_DYNAMIC_DISPATCH(loops_for)(method);
  // A shuffle pays only if it serves several pixels. Those in the middle are typical.
  const bool shuffles =
      !pixels.empty() && count_neighbours(pixels.subspan(pixels.size() / 2), plan.channels, loops) > 1;
  plan.pieces.reserve(pixels.size());
  for (int64_t result = 0; !pixels.empty();) {
    const size_t count = shuffles ? count_neighbours(pixels, plan.channels, loops) : 1;
    if (shuffles) {
      add_shuffle(pixels.first(count), result, loops.lanes, method, plan);
    } else {
      const PixelSpan& pixel = pixels[0];
      plan.pieces.push_back({pixel.first * plan.channels, result, pixel.count});
      plan.weights.insert(plan.weights.end(), pixel.weights, pixel.weights + weight_count(pixel.count, method));
    }
    pixels = pixels.subspan(count);
    result += static_cast<int64_t>(count) * plan.channels;
  }
  return shuffles ? loops.by_shuffles : loops.by_pixels;
}

PixelLoops chosen_pixel_loops() { return HWY_DYNAMIC_DISPATCH(pixel_loops)(); }
auto interpolation_loop() { return HWY_DYNAMIC_DISPATCH(interpolate); }

}  // namespace
}  // namespace resampling

RowResampler::RowResampler(std::span<const PixelSpan> pixels, int64_t channels, Method method)
    : plan_{.channels = channels, .result_size = std::ssize(pixels) * channels},
      loop_(resampling::fill_plan(pixels, method, plan_)) {}

void blend_pixels(std::span<const float> image, const Sample& y, std::span<const Sample> columns,
                  std::span<float> result) {
  resampling::chosen_pixel_loops().floats(image, y, columns, result);
}

void blend_pixels(std::span<const uint8_t> image, const Sample& y, std::span<const Sample> columns,
                  std::span<float> result) {
  resampling::chosen_pixel_loops().bytes(image, y, columns, result);
}

void interpolate_rows(const float* from, const float* to, float share, std::span<float> result) {
  resampling::interpolation_loop()(from, to, share, result);
}

}  // namespace runnel
#endif
