#include <algorithm>
#include <numeric>

#include "runnel/base/memory.h"
#include "runnel/compute/step.h"
#include "runnel/compute/strided_copy.h"
#include "runnel/tensor/tensor.h"

namespace runnel {
namespace {

/// Writes the output in order, a piece of one input's row at a time.
class PiecewiseConcat {
 public:
  explicit PiecewiseConcat(const Concat& concat)
      : concat_(concat), width_(static_cast<int64_t>(size_of(concat.dtype))) {
    std::inclusive_scan(concat.widths.begin(), concat.widths.end(), std::back_inserter(ends_));
  }

  void operator()(const StepArgs& args) const {
    constexpr int64_t chunk = 64;
    const int64_t size = concat_.rows * ends_.back();
    args.pool.for_ranges((size + chunk - 1) / chunk, chunk * width_ / 16, [&](int64_t first, int64_t last) {
      copy_range(args, first * chunk, std::min(last * chunk, size));
    });
  }

 private:
  void copy_range(const StepArgs& args, int64_t begin, int64_t end) const {
    int64_t row = begin / ends_.back();
    size_t input = std::ranges::upper_bound(ends_, begin % ends_.back()) - ends_.begin();
    for (int64_t skipped = begin % ends_.back() - (ends_[input] - concat_.widths[input]); begin < end; skipped = 0) {
      if (const int64_t count = std::min(concat_.widths[input] - skipped, end - begin); count > 0) {
        const int64_t from = row * concat_.widths[input] + skipped;
        copy_elements(concat_.dtype, static_cast<const std::byte*>(args.inputs[input]) + from * width_,
                      static_cast<std::byte*>(args.outputs[0]) + begin * width_, count);
        begin += count;
      }
      if (++input < ends_.size()) continue;
      input = 0;
      ++row;
    }
  }

  Concat concat_;
  int64_t width_;
  std::vector<int64_t> ends_;
};

/// Where pieces are a few elements each, a strided copy of each input is faster than a call for each piece. The rows go
/// in bands, so that the output stays in the cache from one input to the next.
class ColumnwiseConcat {
 public:
  ColumnwiseConcat(const Concat& concat, int64_t row_size)
      : concat_(concat), width_(static_cast<int64_t>(size_of(concat.dtype))), row_size_(row_size) {
    constexpr int64_t band_bytes = 16384;
    constexpr int64_t least_rows = 32;
    band_rows_ = std::min(concat.rows, std::max(band_bytes / (row_size * width_), least_rows));
    whole_band_ = copies_of(band_rows_);
    if (concat.rows % band_rows_ != 0) short_band_ = copies_of(concat.rows % band_rows_);
  }

  void operator()(const StepArgs& args) const {
    const int64_t cycles = band_rows_ * (row_size_ * width_ / 8 + std::ssize(concat_.widths));
    args.pool.for_ranges(ceil_div(concat_.rows, band_rows_), cycles, [&](int64_t first, int64_t last) {
      for (int64_t row = first * band_rows_; row < last * band_rows_; row += band_rows_) {
        const std::vector<StridedCopy>& copies = row + band_rows_ <= concat_.rows ? whole_band_ : short_band_;
        for (size_t i = 0; i < copies.size(); ++i) {
          copies[i](static_cast<const std::byte*>(args.inputs[i]) + row * concat_.widths[i] * width_,
                    static_cast<std::byte*>(args.outputs[0]) + row * row_size_ * width_, ThreadPool::serial());
        }
      }
    });
  }

 private:
  std::vector<StridedCopy> copies_of(int64_t rows) const {
    std::vector<StridedCopy> copies;
    int64_t offset = 0;
    for (const int64_t width : concat_.widths) {
      copies.emplace_back(concat_.dtype, Shape{rows, width}, Strided{0, {width, 1}}, Strided{offset, {row_size_, 1}});
      offset += width;
    }
    return copies;
  }

  Concat concat_;
  int64_t width_;
  int64_t row_size_;
  int64_t band_rows_ = 0;
  std::vector<StridedCopy> whole_band_;
  std::vector<StridedCopy> short_band_;
};

}  // namespace

Step prepare(const Concat& concat, const StepOptions& /*options*/) {
  constexpr size_t min_piece_bytes = 128;
  const int64_t row_size = std::accumulate(concat.widths.begin(), concat.widths.end(), int64_t{0});
  if (concat.rows == 0 || row_size == 0) return {.run = [](const StepArgs&) {}};
  const bool has_short_pieces = row_size * size_of(concat.dtype) < min_piece_bytes * concat.widths.size();
  return concat.rows > 1 && has_short_pieces ? Step{.run = ColumnwiseConcat(concat, row_size)}
                                             : Step{.run = PiecewiseConcat(concat)};
}

}  // namespace runnel
