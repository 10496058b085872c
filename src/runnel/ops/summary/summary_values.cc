#include "runnel/ops/summary/summary_values.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "runnel/ops/image/codecs.h"
#include "runnel/ops/signal/wav.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {
namespace {

constexpr double largest = std::numeric_limits<double>::max();

/// The buckets, in order: one that ends at each negated limit, one that ends at zero, and one that ends at each limit.
class Buckets {
 public:
  static const Buckets& standard() {
    static const Buckets buckets;
    return buckets;
  }

  size_t count() const { return 2 * limits_.size() + 1; }

  double end_of(size_t bucket) const {
    const size_t side = limits_.size();
    if (bucket == side) return 0;
    return bucket < side ? -limits_[side - 1 - bucket] : limits_[bucket - side - 1];
  }

  size_t bucket_of(double value) const {
    const double magnitude = std::abs(value);
    const size_t below = limits_below_[std::clamp(cell_of(magnitude), first_cell, last_cell) - first_cell];
    const size_t if_negative = limits_.size() - below - (limits_[below] < magnitude);
    const size_t if_positive = limits_.size() + 1 + below + (limits_[below] <= magnitude);
    return std::min(value < 0 ? if_negative : if_positive, count() - 1);
  }

 private:
  // A cell is the numbers that share an exponent and four bits of mantissa. It is at most 6.25% wide, so it holds at
  // most one limit, and a table and one comparison replace a search.
  static constexpr int cell_shift = std::numeric_limits<double>::digits - 1 - 4;
  static constexpr uint64_t first_cell = std::bit_cast<uint64_t>(0x1p-40) >> cell_shift;  // Under the first limit.
  static constexpr uint64_t last_cell = std::bit_cast<uint64_t>(0x1p67) >> cell_shift;    // Over 1e20.
  static uint64_t cell_of(double magnitude) { return std::bit_cast<uint64_t>(magnitude) >> cell_shift; }

  Buckets() {
    limits_.push_back(1e-12);
    while (limits_.back() * 1.1 < 1e20) limits_.push_back(limits_.back() * 1.1);
    limits_.push_back(largest);
    for (uint64_t cell = first_cell; cell <= last_cell; ++cell) {
      const auto start = std::bit_cast<double>(cell << cell_shift);
      limits_below_.push_back(static_cast<uint16_t>(std::ranges::lower_bound(limits_, start) - limits_.begin()));
    }
  }

  std::vector<double> limits_;
  std::vector<uint16_t> limits_below_;
};

/// "tag/image/2", or "tag/image" where there can be only one.
std::string item_tag(std::string_view tag, std::string_view kind, int64_t index, int64_t max_count) {
  return max_count > 1 ? fmt::format("{}/{}/{}", tag, kind, index) : fmt::format("{}/{}", tag, kind);
}

/// An image with no negative value is scaled so that its largest is 255. Any other has zero at 128.
template <class T>
void scale_to_bytes(std::span<const T> image, std::span<const uint8_t> bad_color, std::span<uint8_t> bytes) {
  using Wide = Widened<T>;
  const size_t channels = bad_color.size();
  const auto is_finite = [&](size_t pixel) {
    return std::ranges::all_of(image.subspan(pixel, channels), [](Wide value) { return std::isfinite(value); });
  };
  Wide lowest = 0;
  Wide highest = 0;
  for (size_t pixel = 0; pixel < image.size(); pixel += channels) {
    if (!is_finite(pixel)) continue;
    for (const Wide value : image.subspan(pixel, channels)) {
      lowest = std::min(lowest, value);
      highest = std::max(highest, value);
    }
  }
  constexpr Wide blank = 1e-6;  // Rounding noise is not blown up into a picture.
  const Wide extent = std::max(-lowest, highest);
  const Wide scale = extent < blank ? 0 : (lowest < 0 ? 127 : 255) / extent;
  const Wide offset = lowest < 0 ? 128 : 0;
  for (size_t pixel = 0; pixel < image.size(); pixel += channels) {
    const bool is_good = is_finite(pixel);
    for (size_t i = 0; i < channels; ++i) {
      bytes[pixel + i] = is_good ? static_cast<uint8_t>(image[pixel + i] * scale + offset) : bad_color[i];
    }
  }
}

Tensor as_bytes(const Tensor& image, const Tensor& bad_color) {
  if (image.dtype() == DType::uint8) return image;
  const int64_t channels = image.shape()[2];
  if (bad_color.dtype() != DType::uint8 || bad_color.rank() != 1 || bad_color.size() < channels) {
    throw InvalidArgument("bad_color must be a uint8 vector with an entry for each of the {} channels, but it is {}",
                          channels, bad_color);
  }
  Tensor bytes(DType::uint8, image.shape());
  dispatch<Types<float, double, Half>>(image.dtype(), [&]<class T>() {
    scale_to_bytes(image.values<T>(), bad_color.values<uint8_t>().first(channels), bytes.values<uint8_t>());
  });
  return bytes;
}

}  // namespace

void for_blocks_of_doubles(const Tensor& tensor, FunctionRef<void(std::span<const double>)> use) {
  constexpr size_t block_size = 1024;
  std::array<double, block_size> block;
  dispatch<Join<Reals, Types<bool>>>(tensor.dtype(), [&]<class T>() {
    for (std::span<const T> rest = tensor.values<T>(); !rest.empty();) {
      const size_t count = std::min(rest.size(), block_size);
      for (size_t i = 0; i < count; ++i) block[i] = static_cast<double>(rest[i]);
      use({block.data(), count});
      rest = rest.subspan(count);
    }
  });
}

HistogramBuilder::HistogramBuilder() : totals_{.min = largest, .max = -largest}, counts_(Buckets::standard().count()) {}

void HistogramBuilder::add(std::span<const double> values) {
  const Buckets& buckets = Buckets::standard();
  // One thread adds in order, so that the sums have TensorFlow's bits.
  for (const double value : values) {
    if (!std::isfinite(value)) throw InvalidArgument("a histogram cannot hold {}", value);
    ++counts_[buckets.bucket_of(value)];
    totals_.min = std::min(totals_.min, value);
    totals_.max = std::max(totals_.max, value);
    totals_.count += 1;
    totals_.sum += value;
    totals_.sum_of_squares += value * value;
  }
}

Histogram HistogramBuilder::histogram() const {
  Histogram histogram = totals_;
  for (size_t i = 0; i < counts_.size(); ++i) {
    if (counts_[i] == 0 && i + 1 < counts_.size() && counts_[i + 1] == 0) continue;
    histogram.limits.push_back(Buckets::standard().end_of(i));
    histogram.counts.push_back(static_cast<double>(counts_[i]));
  }
  return histogram;
}

SummaryValue histogram_value(const std::string& tag, const Tensor& values) try {
  HistogramBuilder builder;
  for_blocks_of_doubles(values, [&](std::span<const double> block) { builder.add(block); });
  return {.tag = tag, .content = builder.histogram()};
} catch (const InvalidArgument&) {
  rethrow_with_context(fmt::format("summary {:?}", tag));
}

std::vector<SummaryValue> image_values(std::string_view tag, const Tensor& images, int64_t max_count,
                                       const Tensor& bad_color, ThreadPool& pool) {
  const Shape& shape = images.shape();
  if (shape.rank() != 4 || (shape[3] != 1 && shape[3] != 3 && shape[3] != 4)) {
    throw InvalidArgument("images must be [batch, height, width, 1, 3 or 4], but their shape is {}", shape);
  }
  if (std::min(shape[1], shape[2]) == 0 || std::max(shape[1], shape[2]) > std::numeric_limits<int32_t>::max()) {
    throw InvalidArgument("the images' height and width must be from 1 to 2^31 - 1, but their shape is {}", shape);
  }
  std::vector<SummaryValue> values(std::min(shape[0], max_count));
  pool.run(std::ssize(values), [&](int64_t i) {
    // Logging is frequent and the files are small, so zlib's fastest level serves best.
    constexpr int compression = 1;
    const Tensor image = images.rows(i, i + 1).reshaped({shape[1], shape[2], shape[3]});
    values[i].tag = item_tag(tag, "image", i, max_count);
    values[i].content = EncodedImage{.height = static_cast<int32_t>(shape[1]),
                                     .width = static_cast<int32_t>(shape[2]),
                                     .channels = static_cast<int32_t>(shape[3]),
                                     .bytes = encode_png(as_bytes(image, bad_color), compression)};
  });
  return values;
}

std::vector<SummaryValue> audio_values(std::string_view tag, const Tensor& clips, int64_t max_count, float sample_rate,
                                       ThreadPool& pool) {
  const Shape& shape = clips.shape();
  if (shape.rank() != 2 && shape.rank() != 3) {
    throw InvalidArgument("audio must be [batch, frames] or [batch, frames, channels], but its shape is {}", shape);
  }
  const bool fits_a_wav = sample_rate > 0 && sample_rate < 0x1p32F;
  if (!fits_a_wav) throw InvalidArgument("sample_rate is {}, but must be positive and under 2^32", sample_rate);
  const int64_t whole_rate = std::max<int64_t>(std::llrint(sample_rate), 1);
  const int64_t channels = shape.rank() == 3 ? shape[2] : 1;
  std::vector<SummaryValue> values(std::min(shape[0], max_count));
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const Tensor clip = clips.rows(i, i + 1).reshaped({shape[1], channels});
    values[i].tag = item_tag(tag, "audio", i, max_count);
    values[i].content = EncodedAudio{.sample_rate = sample_rate,
                                     .channels = channels,
                                     .frames = shape[1],
                                     .bytes = encode_wav(clip, whole_rate, pool),
                                     .content_type = "audio/wav"};
  }
  return values;
}

SummaryValue tensor_value(const std::string& tag, const Tensor& tensor, std::string_view serialized_metadata) {
  SummaryValue value{.tag = tag, .content = tensor};
  try {
    value.metadata = parse_summary_metadata(serialized_metadata);
  } catch (const InvalidArgument&) {
    value.metadata.emplace();
  }
  return value;
}

}  // namespace runnel
