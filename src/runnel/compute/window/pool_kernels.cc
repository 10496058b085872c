#include "runnel/compute/window/pool_kernels.h"

#include <algorithm>
#include <tuple>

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

    HWY_INLINE int64_t first() const { return rows[0] + begin; }
    HWY_INLINE int64_t count() const { return std::ssize(rows) * ((end - begin) / step); }
    template <class Body>
    HWY_INLINE void for_each(const Body& body) const {
      for (const int64_t row : rows) {
        for (int64_t at = row + begin; at < row + end; at += step) body(at);
      }
    }
  };

  /// Calls `body(taps, offset_in_the_output_row, access)` for each vector of the output.
  template <class Body>
  static HWY_INLINE void for_each_window(const PoolRow<T> row, const Body& body) {
    for (int64_t window = 0; window < row.width.output; ++window) {
      const int64_t left = window * row.width.stride - row.width.pad_before;
      const int64_t begin = std::max<int64_t>(left, 0) * row.channels;
      const int64_t end = std::min(left + row.width.size, row.width.input) * row.channels;
      for_each_vector(Tag(), row.channels, [&](int64_t channel, auto access) RUNNEL_VECTOR_LAMBDA {
        body(Taps{row.input_rows, begin + channel, end + channel, row.channels}, window * row.channels + channel,
             access);
      });
    }
  }

  /// As in TensorFlow, a NaN is passed over.
  static void max(const PoolRow<T>& given) {
    const PoolRow<T> row = given;
    for_each_window(row, [&](const Taps& taps, int64_t out, auto access) RUNNEL_VECTOR_LAMBDA {
      Vector best = hn::Set(Tag(), row.lowest);
      taps.for_each([&](int64_t at) RUNNEL_VECTOR_LAMBDA { best = at_least(access.load(Tag(), row.x + at), best); });
      access.store(best, Tag(), row.y + out);
    });
  }

  /// As in TensorFlow, the gradient goes to the first of equal maxima, and to a NaN only if that comes first.
  static void max_gradient(const PoolRow<T>& given) {
    const PoolRow<T> row = given;
    for_each_window(row, [&](const Taps& taps, int64_t out, auto access) RUNNEL_VECTOR_LAMBDA {
      // Taps are told apart by their number, in integer lanes of the same width.
      const hn::RebindToSigned<Tag> numbers;
      Vector best = access.load(Tag(), row.x + taps.first());
      auto best_number = hn::Zero(numbers);
      auto number = hn::Zero(numbers);
      taps.for_each([&](int64_t at) RUNNEL_VECTOR_LAMBDA {
        const Vector x = access.load(Tag(), row.x + at);
        const auto is_better = x > best;
        best = at_least(x, best);
        best_number = hn::IfThenElse(hn::RebindMask(numbers, is_better), number, best_number);
        number += hn::Set(numbers, 1);
      });
      Vector dy = access.load(Tag(), row.dy + out);
      if (row.gate_by_input) dy = hn::IfThenElseZero(best > hn::Zero(Tag()), dy);
      number = hn::Zero(numbers);
      taps.for_each([&](int64_t at) RUNNEL_VECTOR_LAMBDA {
        const Vector share = hn::IfThenElseZero(hn::RebindMask(Tag(), number == best_number), dy);
        access.store(row.accumulate ? access.load(Tag(), row.dx + at) + share : share, Tag(), row.dx + at);
        number += hn::Set(numbers, 1);
      });
    });
  }

  static void average(const PoolRow<T>& given) {
    const PoolRow<T> row = given;
    for_each_window(row, [&](const Taps& taps, int64_t out, auto access) RUNNEL_VECTOR_LAMBDA {
      Vector sum = hn::Zero(Tag());
      taps.for_each([&](int64_t at) RUNNEL_VECTOR_LAMBDA { sum += access.load(Tag(), row.x + at); });
      access.store(sum / hn::Set(Tag(), static_cast<T>(taps.count())), Tag(), row.y + out);
    });
  }

  static void average_gradient(const PoolRow<T>& given) {
    const PoolRow<T> row = given;
    for_each_window(row, [&](const Taps& taps, int64_t out, auto access) RUNNEL_VECTOR_LAMBDA {
      const Vector share = access.load(Tag(), row.dy + out) / hn::Set(Tag(), static_cast<T>(taps.count()));
      taps.for_each([&](int64_t at) RUNNEL_VECTOR_LAMBDA {
        access.store(row.accumulate ? access.load(Tag(), row.dx + at) + share : share, Tag(), row.dx + at);
      });
    });
  }

  static PoolKernel<T> kernel(Pool::Pass pass) {
    if constexpr (std::is_floating_point_v<T>) {
      if (pass == Pool::Pass::average) return average;
      if (pass == Pool::Pass::average_gradient) return average_gradient;
    }
    return pass == Pool::Pass::max ? max : max_gradient;
  }
};

}  // namespace

std::tuple<PoolKernel<float>, PoolKernel<double>, PoolKernel<int64_t>, PoolKernel<uint64_t>> pool_kernels(
    Pool::Pass pass) {
  return {Pooling<float>::kernel(pass), Pooling<double>::kernel(pass), Pooling<int64_t>::kernel(pass),
          Pooling<uint64_t>::kernel(pass)};
}

}  // namespace runnel::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel {

HWY_EXPORT(pool_kernels);

template <class T>
PoolKernel<T> pool_kernel(Pool::Pass pass) {
  return std::get<PoolKernel<T>>(HWY_DYNAMIC_DISPATCH(pool_kernels)(pass));
}

template PoolKernel<float> pool_kernel(Pool::Pass);
template PoolKernel<double> pool_kernel(Pool::Pass);
template PoolKernel<int64_t> pool_kernel(Pool::Pass);
template PoolKernel<uint64_t> pool_kernel(Pool::Pass);

}  // namespace runnel
#endif
