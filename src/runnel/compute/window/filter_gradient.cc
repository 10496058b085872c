// The filter's gradient, as the product of the transposed patches with the output's gradient.

#include <algorithm>
#include <vector>

#include "runnel/compute/window/blocks.h"
#include "runnel/compute/window/conv.h"

namespace runnel {
namespace {

/// A task adds a range of blocks of pixels into some rows of one partial sum of the filter.
template <class T>
class FilterGradient {
 public:
  FilterGradient(const Conv& conv, int threads)
      : kernels_(product_kernels<T>()),
        groups_(conv.groups),
        sources_(conv.input_channels / groups_),
        results_(conv.output_channels / groups_),
        rows_(tap_count(conv.window) * sources_),
        cycles_(product_cycles(rows_ * groups_, results_, conv.batch * output_pixels(conv.window), kernels_.lanes)),
        blocks_(conv.batch, conv.window, conv.input_channels, wanted_blocks(conv)),
        sums_(blocks_.count(), 1, wanted_sums()),
        row_parts_(rows_, tile_rows, wanted_row_parts(threads)) {
    const Window& w = conv.window;
    result_strides_ = pixel_strides({conv.batch, w[0].output, w[1].output, w[2].output}, conv.output_channels);
    for (const int64_t tap : box_offsets({1, w[0].size, w[1].size, w[2].size}, blocks_.tap_strides())) {
      for (int64_t channel = 0; channel < sources_; ++channel) row_offsets_.push_back(tap + channel);
    }
    const PixelIndex sizes = blocks_.largest();
    runs_ = box_offsets({sizes[0], sizes[1], sizes[2], 1}, blocks_.patch_strides());
  }

  size_t scratch_bytes() const { return sums_.parts() > 1 ? sums_.parts() * size() * sizeof(T) : 0; }

  void operator()(const StepArgs& args) const {
    T* output = static_cast<T*>(args.outputs[0]);
    T* sums = sums_.parts() > 1 ? reinterpret_cast<T*>(args.scratch) : output;
    args.pool.run(sums_.parts() * row_parts_.parts(), [&](int64_t task) {
      const int64_t sum = task / row_parts_.parts();
      for (int64_t block = sums_[sum].begin; block < sums_[sum].end; ++block) {
        add_block(args, blocks_[block], row_parts_[task % row_parts_.parts()],
                  {.data = sums + sum * size(), .rows = {.stride = columns()}, .accumulate = block > sums_[sum].begin});
      }
    });
    if (sums_.parts() == 1) return;
    args.pool.for_ranges(size(), sums_.parts() / 2, [&](int64_t begin, int64_t end) {
      kernels_.sum(sums + begin, sums_.parts(), size(), end - begin, {.data = output + begin});
    });
  }

 private:
  int64_t columns() const { return groups_ * results_; }
  int64_t size() const { return rows_ * columns(); }
  int64_t wanted_sums() const { return partial_sum_count(cycles_, ceil_div(size(), kernels_.lanes)); }

  /// Every row of the filter passes over a block, so it should stay in the cache.
  int64_t wanted_blocks(const Conv& conv) const {
    constexpr int64_t cache_bytes = 128 << 10;
    const int64_t pixel_bytes = (conv.input_channels + conv.output_channels) * int64_t{sizeof(T)};
    const int64_t block_pixels = std::clamp<int64_t>(cache_bytes / pixel_bytes, 256, 1024);
    return round_up(ceil_div(conv.batch * output_pixels(conv.window), block_pixels), wanted_sums());
  }

  /// Each part copies the same input again, so there are no more than it takes to keep the threads busy.
  int64_t wanted_row_parts(int threads) const {
    return ceil_div(std::min<int64_t>(task_count(cycles_, threads), threads), sums_.parts());
  }

  void add_block(const StepArgs& args, const WindowBlocks::Block& block, Range rows, const Target<T>& sum) const {
    const T* corner = blocks_.input(block, static_cast<const T*>(args.inputs[0]));
    const T* upstream = static_cast<const T*>(args.inputs[1]) + block.offset(result_strides_);
    for (int64_t group = 0; group < groups_; ++group) {
      const LeftRows<T> left{.data = corner + group * sources_,
                             .rows = {.table = row_offsets_.data() + rows.begin},
                             .runs = std::span(runs_).first(block.pixels() / block.sizes[3]),
                             .run_length = block.sizes[3],
                             .step = blocks_.patch_strides()[3]};
      multiply_block(kernels_, left, {{upstream + group * results_, columns()}, false, rows_},
                     sum.at(rows.begin * columns(), group * results_), rows.size(), {0, results_});
    }
  }

  const ProductKernels<T>& kernels_;
  int64_t groups_;
  int64_t sources_;  // Input channels of each group.
  int64_t results_;  // Output channels of each group.
  int64_t rows_;
  double cycles_;
  WindowBlocks blocks_;
  Partition sums_;
  Partition row_parts_;
  PixelIndex result_strides_{};
  std::vector<int64_t> row_offsets_;
  std::vector<int64_t> runs_;
};

}  // namespace

template <class T>
Step prepare_direct_filter_gradient(const Conv& conv, const StepOptions& options) {
  FilterGradient<T> gradient(conv, options.threads);
  Step step{.scratch_bytes = gradient.scratch_bytes()};
  step.run = std::move(gradient);
  return step;
}

template Step prepare_direct_filter_gradient<float>(const Conv&, const StepOptions&);
template Step prepare_direct_filter_gradient<double>(const Conv&, const StepOptions&);

}  // namespace runnel
