#include <algorithm>
#include <numeric>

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

/// Where pieces are a few elements each, a strided copy of each input is faster than a call for each piece.
Step prepare_columnwise(const Concat& concat, int64_t row_size) {
  std::vector<StridedCopy> copies;
  int64_t offset = 0;
  for (const int64_t width : concat.widths) {
    copies.emplace_back(concat.dtype, Shape{concat.rows, width}, Strided{0, {width, 1}},
                        Strided{offset, {row_size, 1}});
    offset += width;
  }
  return {.run = [copies = std::move(copies)](const StepArgs& args) {
    for (size_t i = 0; i < copies.size(); ++i) copies[i](args.inputs[i], args.outputs[0], args.pool);
  }};
}

}  // namespace

Step prepare(const Concat& concat, const StepOptions& /*options*/) {
  constexpr size_t min_piece_bytes = 64;
  const int64_t row_size = std::accumulate(concat.widths.begin(), concat.widths.end(), int64_t{0});
  if (concat.rows == 0 || row_size == 0) return {.run = [](const StepArgs&) {}};
  const bool has_short_pieces = row_size * size_of(concat.dtype) < min_piece_bytes * concat.widths.size();
  return concat.rows > 1 && has_short_pieces ? prepare_columnwise(concat, row_size)
                                             : Step{.run = PiecewiseConcat(concat)};
}

}  // namespace runnel
