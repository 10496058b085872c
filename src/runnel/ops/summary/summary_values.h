#pragma once

// Makes the values of summaries out of tensors. `serialize_summary` turns them into a message.

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runnel/base/function_ref.h"
#include "runnel/base/thread_pool.h"
#include "runnel/formats/events.h"

namespace runnel {

/// Gives the elements of a tensor of real numbers or bools, in order and a block at a time.
void for_blocks_of_doubles(const Tensor& tensor, FunctionRef<void(std::span<const double>)> use);

/// Counts values in TensorFlow's buckets, which are 10% wide from 1e-12 to 1e20, on both sides of zero.
class HistogramBuilder {
 public:
  HistogramBuilder();

  /// Throws `InvalidArgument` for a value that is not finite.
  void add(std::span<const double> values);
  void add(double value) { add({&value, 1}); }
  /// Each run of empty buckets is joined into one.
  Histogram histogram() const;

 private:
  Histogram totals_;
  std::vector<int64_t> counts_;
};

SummaryValue histogram_value(const std::string& tag, const Tensor& values);

/// The first of `images`, which are [batch, height, width, 1, 3 or 4], as PNGs. Floats are scaled to fill the range of
/// a byte, and a pixel that is not finite gets `bad_color`.
std::vector<SummaryValue> image_values(std::string_view tag, const Tensor& images, int64_t max_count,
                                       const Tensor& bad_color, ThreadPool& pool);

/// The first of `clips`, which are [batch, frames] or [batch, frames, channels], as WAVs.
std::vector<SummaryValue> audio_values(std::string_view tag, const Tensor& clips, int64_t max_count, float sample_rate,
                                       ThreadPool& pool);

/// Metadata that cannot be parsed counts as empty, as in TensorFlow.
SummaryValue tensor_value(const std::string& tag, const Tensor& tensor, std::string_view serialized_metadata);

}  // namespace runnel
