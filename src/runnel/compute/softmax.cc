#include <algorithm>

#include "runnel/compute/map/loops.h"
#include "runnel/compute/step.h"
#include "runnel/tensor/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runnel/compute/softmax.cc"
#include <hwy/foreach_target.h>

#include "runnel/compute/map/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runnel::map::HWY_NAMESPACE {
namespace {

/// The sum of e^(x - shift). Each term is also stored, unless `terms` is null.
template <class D, class T>
HWY_INLINE hn::Vec<D> sum_of_powers(D d, const T* x, hn::Vec<D> shift, T* terms, int64_t count) {
  // Summing in two levels keeps the rounding error of a long row small.
  constexpr int64_t part_size = 64 * lanes_of<D>;
  auto total = hn::Zero(d);
  for (int64_t start = 0; start < count; start += part_size) {
    auto part = hn::Zero(d);
    const int64_t end = std::min(start + part_size, count);
    int64_t done = start;
    // Several at once overlap in the pipeline.
    const auto interleaved = [&](auto... i) RUNNEL_VECTOR_LAMBDA {
      const hn::Vec<D> powers[] = {vector_math::exp(d, hn::Sub(hn::LoadU(d, x + done + i * lanes_of<D>), shift))...};
      if (terms) (hn::StoreU(powers[i], d, terms + done + i * lanes_of<D>), ...);
      part = hn::Add(part, (powers[i] + ...));
    };
    for (; (lanes_of<D>) > 4 && done + 4 * lanes_of<D> <= end; done += 4 * lanes_of<D>) interleaved(0, 1, 2, 3);
    for_each_vector(d, end - done, [&](int64_t i, auto lanes) RUNNEL_VECTOR_LAMBDA {
      const auto powers = vector_math::exp(d, hn::Sub(lanes.load(d, x + done + i), shift));
      if (terms) lanes.store(powers, d, terms + done + i);
      part = hn::Add(part, lanes.pad(d, powers, hn::Zero(d)));
    });
    total = hn::Add(total, part);
  }
  return hn::SumOfLanes(d, total);
}

/// It may miss a NaN, which still reaches the whole row through the sum.
template <class D, class T>
HWY_INLINE hn::Vec<D> largest_of(D d, const T* x, int64_t count) {
  auto largest = hn::Set(d, -std::numeric_limits<T>::infinity());
  for_each_vector(d, count, [&](int64_t i, auto lanes) RUNNEL_VECTOR_LAMBDA {
    largest = hn::Max(largest, lanes.pad(d, lanes.load(d, x + i), largest));
  });
  return hn::MaxOfLanes(d, largest);
}

/// What to take from a row's shifted logits, or else to multiply their powers by.
template <class D>
HWY_INLINE hn::Vec<D> correction_for(D d, hn::Vec<D> sum, bool log) {
  return log ? vector_math::log(d, sum) : hn::Div(hn::Set(d, 1), sum);
}

template <class D, class T>
HWY_INLINE void long_row(D d, const T* x, T* y, int64_t count, bool log) {
  const auto largest = largest_of(d, x, count);
  const auto correction = correction_for(d, sum_of_powers(d, x, largest, log ? nullptr : y, count), log);
  for_each_vector(d, count, [&](int64_t i, auto lanes) RUNNEL_VECTOR_LAMBDA {
    const auto result =
        log ? hn::Sub(hn::Sub(lanes.load(d, x + i), largest), correction) : hn::Mul(lanes.load(d, y + i), correction);
    lanes.store(result, d, y + i);
  });
}

constexpr int64_t batch_elements = 1024;
constexpr int64_t batch_rows = 64;
constexpr int64_t max_short_columns = 128;

/// A short row would wait for each of its own steps in turn. So each step is done for a batch of rows, and the powers
/// and logarithms are taken in whole vectors, whichever rows those span.
template <class D, class T>
void short_rows(D d, const T* x, T* y, int64_t rows, int64_t columns, bool log) {
  HWY_ALIGN T shifted[batch_elements + lanes_of<D>];
  HWY_ALIGN T powers[batch_elements];
  HWY_ALIGN T corrections[batch_rows];
  for (int64_t row = 0, at = 0; row < rows; ++row, at += columns) {
    const auto largest = largest_of(d, x + at, columns);
    // What is stored past the end of a row, the next one overwrites.
    for_each_vector(d, columns, [&](int64_t i, auto lanes) RUNNEL_VECTOR_LAMBDA {
      hn::StoreU(hn::Sub(lanes.load(d, x + at + i), largest), d, shifted + at + i);
    });
  }
  for_each_vector(d, rows * columns, [&](int64_t i, auto lanes) RUNNEL_VECTOR_LAMBDA {
    hn::Store(vector_math::exp(d, lanes.load(d, shifted + i)), d, powers + i);
  });
  for (int64_t row = 0, at = 0; row < rows; ++row, at += columns) {
    auto sum = hn::Zero(d);
    for_each_vector(d, columns,
                    [&](int64_t i, auto lanes) RUNNEL_VECTOR_LAMBDA { sum += lanes.load(d, powers + at + i); });
    corrections[row] = hn::GetLane(hn::SumOfLanes(d, sum));
  }
  for_each_vector(d, rows, [&](int64_t i, auto lanes) RUNNEL_VECTOR_LAMBDA {
    hn::Store(correction_for(d, lanes.load(d, corrections + i), log), d, corrections + i);
  });
  const T* const terms = log ? shifted : powers;
  for (int64_t row = 0, at = 0; row < rows; ++row, at += columns) {
    const auto correction = hn::Set(d, corrections[row]);
    for_each_vector(d, columns, [&](int64_t i, auto lanes) RUNNEL_VECTOR_LAMBDA {
      const auto term = lanes.load(d, terms + at + i);
      lanes.store(log ? hn::Sub(term, correction) : hn::Mul(term, correction), d, y + at + i);
    });
  }
}

template <class T>
void softmax_rows(const void* input, void* output, int64_t rows, int64_t columns, bool log) {
  using D = hn::ScalableTag<T>;
  const T* x = static_cast<const T*>(input);
  T* y = static_cast<T*>(output);
  if (columns > max_short_columns) {
    for (int64_t at = 0; at < rows * columns; at += columns) long_row(D(), x + at, y + at, columns, log);
    return;
  }
  const int64_t batch = std::min(batch_rows, batch_elements / columns);
  for (int64_t row = 0; row < rows; row += batch) {
    short_rows(D(), x + row * columns, y + row * columns, std::min(batch, rows - row), columns, log);
  }
}

}  // namespace

decltype(&softmax_rows<float>) softmax_for(DType dtype) {
  return dtype == DType::float64 ? softmax_rows<double> : softmax_rows<float>;
}

}  // namespace runnel::map::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel::map {

HWY_EXPORT(softmax_for);

static auto find_softmax(DType dtype) { return HWY_DYNAMIC_DISPATCH(softmax_for)(dtype); }

}  // namespace runnel::map

namespace runnel {

Step prepare(const Softmax& softmax, const StepOptions&) {
  if (!floats.contains(softmax.dtype)) throw_unsupported(softmax.dtype, floats);
  if (softmax.rows == 0 || softmax.columns == 0) return {.run = [](const StepArgs&) {}};

  const auto normalize = map::find_softmax(softmax.dtype);
  const size_t width = size_of(softmax.dtype);
  const bool narrow = width < sizeof(float);
  const map::Loop widen = narrow ? map::find_cast(softmax.dtype, DType::float32) : nullptr;
  const map::Loop round = narrow ? map::find_cast(DType::float32, softmax.dtype) : nullptr;
  const auto run = [=](const StepArgs& args) {
    const int64_t columns = softmax.columns;
    args.pool.for_ranges(softmax.rows, 30 + 2 * columns, [&](int64_t begin, int64_t end) {
      const void* x = static_cast<const std::byte*>(args.inputs[0]) + begin * columns * width;
      void* y = static_cast<std::byte*>(args.outputs[0]) + begin * columns * width;
      if (!narrow) return normalize(x, y, end - begin, columns, softmax.log);
      void* wide = args.scratch + begin * columns * sizeof(float);
      widen(wide, x, nullptr, nullptr, (end - begin) * columns, 0);
      normalize(wide, wide, end - begin, columns, softmax.log);
      round(y, wide, nullptr, nullptr, (end - begin) * columns, 0);
    });
  };
  return {.run = run, .scratch_bytes = narrow ? softmax.rows * softmax.columns * sizeof(float) : 0};
}

}  // namespace runnel
#endif
