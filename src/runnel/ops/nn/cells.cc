#include "runnel/ops/nn/cells.h"

#include <algorithm>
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

/// Finds the maxima of a cell for a block of channels at a time, in loops that the compiler can vectorize.
template <class T>
class MaximumFinder {
 public:
  MaximumFinder(const Cells& cells, const Tensor& input, const MaximaRequest& request)
      : request_(request),
        channels_(cells.channels()),
        input_image_size_(cells.input_image_size()),
        output_image_size_(cells.output_image_size()),
        input_(input.values<T>().data()),
        filter_(request.filter ? request.filter->values<T>().data() : nullptr),
        values_(request.values ? request.values->values<T>().data() : nullptr),
        places_(request.places ? request.places->values<int64_t>().data() : nullptr) {}

  void operator()(int64_t output, Cells::Taps taps) const {
    for (int64_t first = 0; first < channels_; first += block) {
      const int64_t count = std::min(block, channels_ - first);
      Block found;
      compare(taps, first, count, found);
      for (int64_t i = 0; values_ && i < count; ++i) values_[output + first + i] = static_cast<T>(found.best[i]);
      if (places_) store_places(output, taps, first, count, found);
    }
  }

 private:
  static constexpr int64_t block = 128;
  /// In lanes as wide as the values.
  using TapNumber = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
  struct Block {
    std::array<Widened<T>, block> best;
    std::array<TapNumber, block> winners;
  };

  void compare(Cells::Taps taps, int64_t first, int64_t count, Block& found) const {
    for (int64_t i = 0; i < count; ++i) {
      found.best[i] =
          request_.keeps_leading_nan && !taps.empty() ? Widened<T>{input_[taps[0].input + first + i]} : lowest<T>();
      found.winners[i] = 0;
    }
    for (TapNumber number = 0; number < taps.size(); ++number) {
      const T* x = input_ + taps[number].input + first;
      const T* offsets = filter_ ? filter_ + taps[number].filter + first : nullptr;
      const auto challenge = [&](int64_t i, Widened<T> value) {
        const TapNumber wins = value > found.best[i] ? ~TapNumber{0} : 0;
        found.winners[i] = std::max(found.winners[i], number & wins);
        found.best[i] = std::max(found.best[i], value);
      };
      if (offsets) {
        for (int64_t i = 0; i < count; ++i) challenge(i, plus(x[i], offsets[i]));
      } else {
        for (int64_t i = 0; i < count; ++i) challenge(i, x[i]);
      }
    }
  }

  void store_places(int64_t output, Cells::Taps taps, int64_t first, int64_t count, const Block& found) const {
    int64_t* places = places_ + output + first;
    if (taps.empty()) {
      std::fill_n(places, count, no_place);
      return;
    }
    const auto start = request_.within_filter ? &Cells::Tap::filter : &Cells::Tap::input;
    const int64_t origin = request_.within_image ? output / output_image_size_ * input_image_size_ : 0;
    for (int64_t i = 0; i < count; ++i) places[i] = taps[found.winners[i]].*start - origin + first + i;
  }

  const MaximaRequest& request_;
  int64_t channels_;
  int64_t input_image_size_;
  int64_t output_image_size_;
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

void Cells::visit_rows(int64_t rows_together, ThreadPool& pool, Visitor visit) const {
  if (batch_ == 0 || output_image_size() == 0) return;
  constexpr int64_t tap_cycles = 8;
  int64_t row_cycles = std::ssize(axes_[2].extents) * (channels_ + tap_cycles);
  for (const Axis& axis : axes_) row_cycles *= std::max<int64_t>(axis.extents[axis.extents.size() / 2].count, 1);
  pool.for_ranges(batch_ * rows_of_image() / rows_together, rows_together * row_cycles,
                  [&](int64_t begin, int64_t end) {
                    std::vector<Tap> lines;
                    std::vector<Tap> taps;
                    for (int64_t row = begin * rows_together; row < end * rows_together; ++row)
                      visit_row(row, lines, taps, visit);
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
  for (const Extent& columns : width.extents) {
    taps.resize(lines.size() * columns.count);
    Tap* next = taps.data();
    for (const Tap& line : lines) {
      for (int64_t x = 0; x < columns.count; ++x) {
        *next++ = {(line.input + columns.first + x * width.dilation) * channels_,
                   (line.filter + columns.first_tap + x) * channels_};
      }
    }
    visit(output, taps);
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
