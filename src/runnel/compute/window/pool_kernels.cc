#include "runnel/compute/window/pool_kernels.h"

#include <algorithm>
#include <array>
#include <bit>
#include <tuple>

#include "runnel/compute/window/geometry.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runnel/compute/window/pool_kernels.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include "runnel/compute/product/store-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace runnel::HWY_NAMESPACE {
namespace {

template <class T>
struct Pooling {
  using Tag = hn::ScalableTag<T>;
  using Vector = hn::Vec<Tag>;

  /// The part of one window that lies in the input, for one vector of channels.
  struct Taps {
    std::span<const int64_t> rows;
    int64_t begin;
    int64_t end;
    int64_t step;
    int64_t columns;

    HWY_INLINE Taps shifted(int64_t by) const { return {rows, begin + by, end + by, step, columns}; }
    HWY_INLINE int64_t first() const { return rows[0] + begin; }
    HWY_INLINE int64_t count() const { return std::ssize(rows) * columns; }
    template <class Body>
    HWY_INLINE void for_each(const Body& body) const {
      for (const int64_t row : rows) {
        for (int64_t at = row + begin; at < row + end; at += step) body(at);
      }
    }
  };

  /// Moves one tap of several windows in the input, and leaves the lanes between them alone.
  struct SpacedLanes {
    FirstLanes span;
    hn::Mask<Tag> is_used;

    HWY_INLINE Vector load(Tag tag, const T* from) const {
      // Some processors do not fetch ahead of masked loads.
      constexpr uintptr_t bytes_ahead = 1024;
      __builtin_prefetch(std::bit_cast<const void*>(std::bit_cast<uintptr_t>(from) + bytes_ahead));
      return span.load(tag, from);
    }
    HWY_INLINE void store(Vector values, Tag tag, T* to) const {
#if HWY_TARGET == HWY_AVX3
      hn::BlendedStore(values, hn::And(is_used, hn::FirstN(tag, span.count)), tag, to);
#else
      span.store(hn::IfThenElse(is_used, values, load(tag, to)), tag, to);
#endif
    }
  };

  /// Moves the outputs of those windows, to or from the lanes that they have in the input.
  struct PackedLanes {
    FirstLanes span;
    const WindowLanes& lanes;

    static HWY_INLINE Vector shuffled(Vector values, const int32_t* table) {
      const hn::RebindToSigned<Tag> numbers;
      const auto indices = hn::And(hn::LoadU(numbers, table), hn::Set(numbers, lanes_of<Tag> - 1));
      return hn::TableLookupLanes(values, hn::IndicesFromVec(Tag(), indices));
    }
    HWY_INLINE Vector load(Tag tag, const T* from) const {
      return shuffled(span.load(tag, from), lanes.of_input.data());
    }
    HWY_INLINE void store(Vector values, Tag tag, T* to) const {
      span.store(shuffled(values, lanes.of_output.data()), tag, to);
    }
  };

  /// Calls `body(taps, offset_in_the_output_row, input_access, output_access)` for each vector of the output.
  template <class Body>
  static HWY_INLINE void for_each_window(const PoolRow<T> row, const Body& body) {
    const WindowAxis& width = row.width;
    const int64_t channels = row.channels;
    const bool share_vectors = row.cells.empty() && (width.stride + 1) * channels <= lanes_of<Tag>;
    const int64_t most_together = share_vectors ? (lanes_of<Tag> / channels - 1) / width.stride + 1 : 1;
    const int64_t whole_end = share_vectors ? (width.input + width.pad_before - width.size) / width.stride + 1 : 0;
    for (int64_t window = 0; window < width.output; ++window) {
      const Range inputs = row.cells.empty() ? covered(width, window) : row.cells[window];
      if (inputs.size() <= 0) continue;
      Taps taps{row.input_rows, inputs.begin * channels, inputs.end * channels, channels, inputs.size()};
      if constexpr (std::is_same_v<T, float> && (lanes_of<Tag>) > 1) {
        if (share_vectors && inputs.size() == width.size) {
          const int64_t last = std::min(whole_end, width.output);
          const int64_t count = std::min(most_together, last - window);
          const hn::RebindToSigned<Tag> numbers;
          const auto is_used = hn::LoadU(numbers, row.lanes->of_input.data()) > hn::Set(numbers, -1);
          const SpacedLanes input{{((count - 1) * width.stride + 1) * channels}, hn::RebindMask(Tag(), is_used)};
          const PackedLanes output{{count * channels}, *row.lanes};
          for (; window + count <= last; window += count, taps = taps.shifted(count * width.stride * channels)) {
            body(taps, window * channels, input, output);
          }
          --window;
          continue;
        }
      }
      for_each_vector(Tag(), channels, [&](int64_t channel, auto access) RUNNEL_VECTOR_LAMBDA {
        body(taps.shifted(channel), window * channels + channel, access, access);
      });
    }
  }

  template <class Access>
  static HWY_INLINE void give_share(const PoolRow<T>& row, int64_t at, Vector share, const Access& input) {
    input.store(row.accumulate ? input.load(Tag(), row.dx + at) + share : share, Tag(), row.dx + at);
  }

  /// As in TensorFlow, a NaN is passed over.
  static void max(const PoolRow<T>& given) {
    const PoolRow<T> row = given;
    for_each_window(row, [&](const Taps& taps, int64_t out, auto input, auto output) RUNNEL_VECTOR_LAMBDA {
      Vector best = hn::Set(Tag(), row.lowest);
      taps.for_each([&](int64_t at) RUNNEL_VECTOR_LAMBDA { best = at_least(input.load(Tag(), row.x + at), best); });
      output.store(best, Tag(), row.y + out);
    });
  }

  /// As in TensorFlow, the gradient goes to the first of equal maxima, and to a NaN only if that comes first.
  static void max_gradient(const PoolRow<T>& given) {
    if constexpr (std::is_same_v<T, float>) {
      if (given.maxima) return tied_gradient(given);
    }
    const PoolRow<T> row = given;
    for_each_window(row, [&](const Taps& taps, int64_t out, auto input, auto output) RUNNEL_VECTOR_LAMBDA {
      // Taps are told apart by their number, in integer lanes of the same width.
      const hn::RebindToSigned<Tag> numbers;
      Vector best = input.load(Tag(), row.x + taps.first());
      auto best_number = hn::Zero(numbers);
      auto number = hn::Zero(numbers);
      taps.for_each([&](int64_t at) RUNNEL_VECTOR_LAMBDA {
        const Vector x = input.load(Tag(), row.x + at);
        const auto is_better = x > best;
        best = at_least(x, best);
        best_number = hn::IfThenElse(hn::RebindMask(numbers, is_better), number, best_number);
        number += hn::Set(numbers, 1);
      });
      Vector dy = output.load(Tag(), row.dy + out);
      if (row.gate_by_input) dy = hn::IfThenElseZero(best > hn::Zero(Tag()), dy);
      number = hn::Zero(numbers);
      taps.for_each([&](int64_t at) RUNNEL_VECTOR_LAMBDA {
        give_share(row, at, hn::IfThenElseZero(hn::RebindMask(Tag(), number == best_number), dy), input);
        number += hn::Set(numbers, 1);
      });
    });
  }

  static void tied_gradient(const PoolRow<T>& given) {
    const PoolRow<T> row = given;
    for_each_window(row, [&](const Taps& taps, int64_t out, auto input, auto output) RUNNEL_VECTOR_LAMBDA {
      const Vector best = output.load(Tag(), row.maxima + out);
      const Vector dy = output.load(Tag(), row.dy + out);
      taps.for_each([&](int64_t at) RUNNEL_VECTOR_LAMBDA {
        const auto is_tie = hn::Abs(input.load(Tag(), row.x + at) - best) < hn::Set(Tag(), row.tie_distance);
        give_share(row, at, hn::IfThenElseZero(is_tie, dy), input);
      });
    });
  }

  static HWY_INLINE Vector divided(Vector values, int64_t count) {
    if constexpr (std::is_floating_point_v<T>) {
      return values / hn::Set(Tag(), static_cast<T>(count));
    } else {
      std::array<T, lanes_of<Tag>> each;
      hn::StoreU(values, Tag(), each.data());
      for (T& value : each) value /= count;
      return hn::LoadU(Tag(), each.data());
    }
  }

  static void average(const PoolRow<T>& given) {
    const PoolRow<T> row = given;
    for_each_window(row, [&](const Taps& taps, int64_t out, auto input, auto output) RUNNEL_VECTOR_LAMBDA {
      Vector sum = hn::Zero(Tag());
      taps.for_each([&](int64_t at) RUNNEL_VECTOR_LAMBDA { sum += input.load(Tag(), row.x + at); });
      output.store(divided(sum, taps.count()), Tag(), row.y + out);
    });
  }

  static void average_gradient(const PoolRow<T>& given) {
    const PoolRow<T> row = given;
    for_each_window(row, [&](const Taps& taps, int64_t out, auto input, auto output) RUNNEL_VECTOR_LAMBDA {
      const Vector share = output.load(Tag(), row.dy + out) / hn::Set(Tag(), static_cast<T>(taps.count()));
      taps.for_each([&](int64_t at) RUNNEL_VECTOR_LAMBDA { give_share(row, at, share, input); });
    });
  }

  static PoolKernel<T> kernel(Pool::Pass pass) {
    if constexpr (std::is_signed_v<T>) {
      if (pass == Pool::Pass::average) return average;
    }
    if constexpr (std::is_floating_point_v<T>) {
      if (pass == Pool::Pass::average_gradient) return average_gradient;
    }
    return pass == Pool::Pass::max ? max : max_gradient;
  }
};

}  // namespace

using PoolKernels = std::tuple<PoolKernel<float>, PoolKernel<double>, PoolKernel<int64_t>, PoolKernel<uint64_t>,
                               PoolKernel<int8_t>, PoolKernel<uint8_t>>;

/// Bytes have only the maximum.
PoolKernels pool_kernels(Pool::Pass pass) {
  return {Pooling<float>::kernel(pass),    Pooling<double>::kernel(pass), Pooling<int64_t>::kernel(pass),
          Pooling<uint64_t>::kernel(pass), Pooling<int8_t>::max,          Pooling<uint8_t>::max};
}

}  // namespace runnel::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel {

HWY_EXPORT(pool_kernels);

WindowLanes::WindowLanes(int64_t channels, int64_t stride) : of_output() {
  of_input.fill(-1);
  int32_t output = 0;
  for (int64_t first = 0; first + channels <= max_lanes; first += stride * channels) {
    for (int64_t lane = first; lane < first + channels; ++lane) {
      of_output[output] = static_cast<int32_t>(lane);
      of_input[lane] = output++;
    }
  }
}

template <class T>
PoolKernel<T> pool_kernel(Pool::Pass pass) {
  return std::get<PoolKernel<T>>(HWY_DYNAMIC_DISPATCH(pool_kernels)(pass));
}

template PoolKernel<float> pool_kernel(Pool::Pass);
template PoolKernel<double> pool_kernel(Pool::Pass);
template PoolKernel<int64_t> pool_kernel(Pool::Pass);
template PoolKernel<uint64_t> pool_kernel(Pool::Pass);
template PoolKernel<int8_t> pool_kernel(Pool::Pass);
template PoolKernel<uint8_t> pool_kernel(Pool::Pass);

}  // namespace runnel
#endif
