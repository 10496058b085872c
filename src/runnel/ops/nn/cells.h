#pragma once

// Pooling that the `Pool` primitive does not do: with a filter, or keeping where each maximum is.

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "runnel/base/thread_pool.h"
#include "runnel/compute/primitive.h"
#include "runnel/tensor/tensor.h"

namespace runnel {

/// The input pixels that each output pixel reads, in volumes with their channels last.
class Cells {
 public:
  /// The part of one cell that lies along an axis: `count` inputs from `first`, which meets the filter at `first_tap`.
  struct Extent {
    int64_t first = 0;
    int64_t count = 1;
    int64_t first_tap = 0;
  };
  struct Axis {
    int64_t input = 1;
    int64_t dilation = 1;
    int64_t filter_size = 0;
    std::vector<Extent> extents{Extent{}};
  };
  /// Where a pixel's channels start, in the input counting from its cell's `input`, and in a filter.
  struct Tap {
    int64_t input;
    int64_t filter;
  };
  /// The taps are in row-major order.
  struct Cell {
    int64_t output;
    int64_t input;
    std::span<const Tap> taps;
  };
  using Visitor = FunctionRef<void(const Cell&)>;

  Cells(int64_t batch, const Window& window, int64_t channels);

  int64_t channels() const { return channels_; }
  /// The elements of one image of the input, and of the output.
  int64_t input_image_size() const;
  int64_t output_image_size() const;

  void for_each(ThreadPool& pool, Visitor visit) const;

 private:
  int64_t rows_of_image() const { return std::ssize(axes_[0].extents) * std::ssize(axes_[1].extents); }
  void visit_row(int64_t row, std::vector<Tap>& lines, std::vector<Tap>& taps, Visitor visit) const;

  int64_t batch_;
  int64_t channels_;
  std::array<Axis, 3> axes_;
};

/// The place of the maximum of a cell that has no taps.
inline constexpr int64_t no_place = -1;

struct MaximaRequest {
  /// Added to the inputs before they are compared.
  const Tensor* filter = nullptr;
  /// Whether a cell's first value wins if it is NaN. TensorFlow's differs from op to op. Any later NaN is passed over.
  bool keeps_leading_nan = true;
  /// The outputs that are wanted. `places` is int64, and gets the index of the first maximum in the input, or else in
  /// the filter or in its own image.
  Tensor* values = nullptr;
  Tensor* places = nullptr;
  bool within_filter = false;
  bool within_image = false;
};

void find_maxima(const Cells& cells, const Tensor& input, const MaximaRequest& request, ThreadPool& pool);

/// The elements of `array` at these places.
Tensor picked(const Tensor& array, const Tensor& places, ThreadPool& pool);

/// Fills `sums` with the sum of the values for each of its places. The places come in `parts` equal runs, no two of
/// which share one.
void sum_at_places(const Tensor& values, const Tensor& places, int64_t parts, Tensor& sums, ThreadPool& pool);

}  // namespace runnel
