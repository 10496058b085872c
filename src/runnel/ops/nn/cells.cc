#include "runnel/ops/nn/cells.h"

#include <algorithm>
#include <cstring>
#include <limits>

#include "runnel/base/memory.h"
#include "runnel/compute/map/scalar_math.h"
#include "runnel/ops/array/moving.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {
namespace {

Cells::Axis axis_of(const WindowAxis& window) {
  Cells::Axis axis{.input = window.input, .dilation = window.dilation, .filter_size = window.size, .extents = {}};
  for (int64_t output = 0; output < window.output; ++output) {
    const int64_t start = output * window.stride - window.pad_before;
    const int64_t first_tap = ceil_div(std::max<int64_t>(-start, 0), window.dilation);
    const int64_t last_tap =
        std::min(ceil_div(std::max<int64_t>(window.input - start, 0), window.dilation), window.size);
    axis.extents.push_back(
        {start + first_tap * window.dilation, std::max<int64_t>(last_tap - first_tap, 0), first_tap});
  }
  return axis;
}

template <class T>
T plus(T a, T b) {
  return static_cast<T>(map::wrapping(a) + map::wrapping(b));
}

template <class T>
Widened<T> lowest() {
  if constexpr (std::is_same_v<T, Half>) return -0x1.ffcp15F;
  if constexpr (std::is_same_v<T, BFloat16>) return -0x1.fep127F;
  return std::numeric_limits<Widened<T>>::lowest();
}

/// One channel of any type.
template <class T>
struct OneLane {
  using Values = Widened<T>;
  using Numbers = size_t;
  static constexpr int count = 1;

  static Values load(const T* from) { return *from; }
  static Values load_sum(const T* a, const T* b) { return plus(*a, *b); }
  static void store(Values values, T* to) { *to = static_cast<T>(values); }
  static size_t number(Numbers numbers, int) { return numbers; }
};

/// The float channels that fill a vector of every processor's.
struct FloatLanes {
  static constexpr int count = 4;
  using Values [[gnu::vector_size(count * sizeof(float))]] = float;
  using Numbers [[gnu::vector_size(count * sizeof(float))]] = uint32_t;

  static Values load(const float* from) {
    Values values;
    std::memcpy(&values, from, sizeof values);
    return values;
  }
  static Values load_sum(const float* a, const float* b) { return load(a) + load(b); }
  static void store(Values values, float* to) { std::memcpy(to, &values, sizeof values); }
  static size_t number(Numbers numbers, int lane) { return numbers[lane]; }
};

/// Calls `body.operator()<Lanes>(channel)` for groups of lanes that cover the channels.
template <class T, class Body>
void for_each_lanes(int64_t channels, const Body& body) {
  int64_t channel = 0;
  if constexpr (std::is_same_v<T, float>) {
    for (; channel + FloatLanes::count <= channels; channel += FloatLanes::count) {
      body.template operator()<FloatLanes>(channel);
    }
  }
  for (; channel < channels; ++channel) body.template operator()<OneLane<T>>(channel);
}

template <class T>
class MaximumFinder {
 public:
  MaximumFinder(const Cells& cells, const Tensor& input, const MaximaRequest& request)
      : cells_(cells),
        request_(request),
        input_(input.values<T>().data()),
        filter_(request.filter ? request.filter->values<T>().data() : nullptr),
        values_(request.values ? request.values->values<T>().data() : nullptr),
        places_(request.places ? request.places->values<int64_t>().data() : nullptr) {}

  void operator()(const Cells::Cell& cell) const {
    if (cell.taps.empty()) return store_nothing(cell.output);
    if (places_) return find<true>(cell);
    find<false>(cell);
  }

 private:
  template <bool KeepsPlaces>
  void find(const Cells::Cell cell) const {
    const auto start = request_.within_filter ? &Cells::Tap::filter : &Cells::Tap::input;
    const int64_t origin = KeepsPlaces ? origin_of(cell) : 0;
    for_each_lanes<T>(cells_.channels(), [&]<class Lanes>(int64_t channel) {
      const T* x = input_ + cell.input + channel;
      using Values = typename Lanes::Values;
      auto best = static_cast<Values>(Values{} + lowest<T>());
      if (request_.keeps_leading_nan) best = Lanes::load(x + cell.taps[0].input);
      typename Lanes::Numbers number{};
      typename Lanes::Numbers winner{};
      for (const Cells::Tap& tap : cell.taps) {
        const Values value =
            filter_ ? Lanes::load_sum(x + tap.input, filter_ + tap.filter + channel) : Lanes::load(x + tap.input);
        if constexpr (KeepsPlaces) winner = value > best ? number : winner;
        best = value > best ? value : best;
        number += 1;
      }
      if (values_) Lanes::store(best, values_ + cell.output + channel);
      for (int lane = 0; KeepsPlaces && lane < Lanes::count; ++lane) {
        places_[cell.output + channel + lane] = origin + cell.taps[Lanes::number(winner, lane)].*start + channel + lane;
      }
    });
  }

  int64_t origin_of(const Cells::Cell& cell) const {
    if (request_.within_filter) return 0;
    if (!request_.within_image) return cell.input;
    return cell.input - cell.output / cells_.output_image_size() * cells_.input_image_size();
  }

  void store_nothing(int64_t output) const {
    if (values_) std::fill_n(values_ + output, cells_.channels(), static_cast<T>(lowest<T>()));
    if (places_) std::fill_n(places_ + output, cells_.channels(), no_place);
  }

  const Cells& cells_;
  const MaximaRequest& request_;
  const T* input_;
  const T* filter_;
  T* values_;
  int64_t* places_;
};

}  // namespace

Cells::Cells(int64_t batch, const Window& window, int64_t channels) : batch_(batch), channels_(channels) {
  // Images with no elements may be of any size, and have no cells to list.
  const bool is_empty = batch == 0 || channels == 0 || std::ranges::count(window, 0, &WindowAxis::output) > 0;
  if (is_empty) {
    batch_ = 0;
  } else {
    std::ranges::transform(window, axes_.begin(), axis_of);
  }
}

int64_t Cells::input_image_size() const { return axes_[0].input * axes_[1].input * axes_[2].input * channels_; }

int64_t Cells::output_image_size() const { return rows_of_image() * std::ssize(axes_[2].extents) * channels_; }

void Cells::for_each(ThreadPool& pool, Visitor visit) const {
  if (batch_ == 0 || output_image_size() == 0) return;
  constexpr int64_t tap_cycles = 8;
  int64_t row_cycles = std::ssize(axes_[2].extents) * (channels_ + tap_cycles);
  for (const Axis& axis : axes_) row_cycles *= std::max<int64_t>(axis.extents[axis.extents.size() / 2].count, 1);
  pool.for_ranges(batch_ * rows_of_image(), row_cycles, [&](int64_t begin, int64_t end) {
    std::vector<Tap> lines;
    std::vector<Tap> taps;
    for (int64_t row = begin; row < end; ++row) visit_row(row, lines, taps, visit);
  });
}

void Cells::visit_row(int64_t row, std::vector<Tap>& lines, std::vector<Tap>& taps, Visitor visit) const {
  const auto& [depth, height, width] = axes_;
  const int64_t image = row / rows_of_image();
  const Extent& planes = depth.extents[row % rows_of_image() / std::ssize(height.extents)];
  const Extent& rows = height.extents[row % std::ssize(height.extents)];
  lines.clear();
  for (int64_t z = 0; z < planes.count; ++z) {
    const int64_t plane = image * depth.input + planes.first + z * depth.dilation;
    for (int64_t y = 0; y < rows.count; ++y) {
      lines.push_back({(plane * height.input + rows.first + y * height.dilation) * width.input,
                       ((planes.first_tap + z) * height.filter_size + rows.first_tap + y) * width.filter_size});
    }
  }
  int64_t output = row * std::ssize(width.extents) * channels_;
  const Extent* listed = nullptr;
  for (const Extent& columns : width.extents) {
    // Most cells have the taps of the one before.
    if (!listed || listed->count != columns.count || listed->first_tap != columns.first_tap) {
      listed = &columns;
      taps.resize(lines.size() * columns.count);
      Tap* next = taps.data();
      for (const Tap& line : lines) {
        for (int64_t x = 0; x < columns.count; ++x) {
          *next++ = {(line.input + x * width.dilation) * channels_, (line.filter + columns.first_tap + x) * channels_};
        }
      }
    }
    visit({output, taps.empty() ? 0 : columns.first * channels_, taps});
    output += channels_;
  }
}

void find_maxima(const Cells& cells, const Tensor& input, const MaximaRequest& request, ThreadPool& pool) {
  dispatch<Reals>(input.dtype(), [&]<class T>() { cells.for_each(pool, MaximumFinder<T>(cells, input, request)); });
}

Tensor picked(const Tensor& array, const Tensor& places, ThreadPool& pool) {
  Tensor result(array.dtype(), places.shape());
  gather_rows(array, AroundAxis({array.size()}, 0), places.values<int64_t>(), result, pool);
  return result;
}

void sum_at_places(const Tensor& values, const Tensor& places, int64_t parts, Tensor& sums, ThreadPool& pool) {
  fill_with(sums, Tensor::zeros(sums.dtype(), {}), pool);
  if (places.size() == 0) return;
  const int64_t count = places.size() / parts;
  const int64_t* at = places.values<int64_t>().data();
  dispatch<Reals>(values.dtype(), [&]<class T>() {
    const T* from = values.values<T>().data();
    T* to = sums.values<T>().data();
    pool.for_ranges(parts, 4 * count, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin * count; i < end * count; ++i) {
        if (at[i] != no_place) to[at[i]] = plus(to[at[i]], from[i]);
      }
    });
  });
}

}  // namespace runnel
