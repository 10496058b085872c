// The forward pass and the input's gradient, as products of image patches with the filter.

#include <algorithm>
#include <memory>
#include <numeric>
#include <vector>

#include "runnel/compute/product/adapters.h"
#include "runnel/compute/window/blocks.h"
#include "runnel/compute/window/conv.h"

namespace runnel {
namespace {

/// One axis of a correlation: a window, with the taps of the filter that it uses and the results that it gives.
struct CorrelationAxis {
  WindowAxis window;
  int64_t first_tap = 0;
  int64_t tap_step = 1;
  int64_t first_result = 0;
  int64_t result_step = 1;
};

/// Input pixels that are a stride apart meet the same taps, so their gradient is a correlation with stride 1 of the
/// output's gradient with those taps, in reverse. `phase` is the first such pixel.
CorrelationAxis gradient_axis(const WindowAxis& forward, int64_t phase) {
  const int64_t common = std::gcd(forward.stride, forward.dilation);
  CorrelationAxis axis{.window = {.input = forward.output,
                                  .output = ceil_div(forward.input - phase, forward.stride),
                                  .size = 0,
                                  .dilation = forward.dilation / common},
                       .tap_step = -forward.stride / common,
                       .first_result = phase,
                       .result_step = forward.stride};
  for (int64_t tap = 0; tap < forward.size; ++tap) {
    const int64_t distance = tap * forward.dilation - forward.pad_before - phase;
    if (distance % forward.stride != 0) continue;
    ++axis.window.size;
    axis.first_tap = tap;
    axis.window.pad_before = distance / forward.stride;
  }
  return axis;
}

/// A window that slides over the source, times some of the filter. A task is a block of pixels by a range of panels.
template <class T>
class Correlation {
 public:
  Correlation(const Conv& conv, const std::array<CorrelationAxis, 3>& axes, const ProductKernels<T>& kernels,
              int threads)
      : kernels_(kernels),
        is_forward_(conv.pass == Conv::Pass::forward),
        groups_(conv.groups),
        sources_((is_forward_ ? conv.input_channels : conv.output_channels) / groups_),
        results_((is_forward_ ? conv.output_channels : conv.input_channels) / groups_),
        window_{axes[0].window, axes[1].window, axes[2].window},
        tasks_(task_count(product_cycles(conv.batch * output_pixels(window_), results_, depth(), kernels_.lanes) *
                              static_cast<double>(groups_),
                          threads)),
        blocks_(conv.batch, window_, sources_ * groups_, wanted_blocks(conv.batch * output_pixels(window_), threads)),
        columns_(results_, kernels_.panel_columns, ceil_div(tasks_, blocks_.count() * groups_)),
        group_parts_(groups_, 1, ceil_div(tasks_, blocks_.count())),
        patches_(box_offsets(blocks_.largest(), blocks_.patch_strides())) {
    lay_out_runs();
    lay_out_results(conv, axes);
    lay_out_taps(conv, axes);
  }

  int64_t packed_size() const { return groups_ * group_size(); }

  void pack(const T* filter, T* packed, ThreadPool& pool) const {
    const int64_t panel = kernels_.panel_columns;
    const int64_t panels = ceil_div(results_, panel);
    const int64_t filter_columns = groups_ * (is_forward_ ? results_ : sources_);
    pool.for_ranges(groups_ * panels, depth() * panel / 4, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t group = i / panels;
        const int64_t column = i % panels * panel;
        const int64_t count = std::min(panel, results_ - column);
        const int64_t width = round_up(count, kernels_.lanes);
        T* to = packed + group * group_size() + column * depth();
        for (const int64_t tap : taps_) {
          const T* corner = filter + first_tap_ + tap + group * (filter_columns / groups_);
          const MatrixView<T> matrix{corner, is_forward_ ? filter_columns : 1, is_forward_ ? 1 : filter_columns};
          kernels_.pack(matrix.at(0, column), sources_, count, to, width);
          to += sources_ * width;
        }
      }
    });
  }

  void run(const T* source, const T* packed, const Target<T>& output, ThreadPool& pool) const {
    const int64_t count = blocks_.count() * group_parts_.parts() * columns_.parts();
    (tasks_ == 1 ? ThreadPool::serial() : pool).run(count, [&](int64_t task) {
      const Range columns = columns_[task % columns_.parts()];
      task /= columns_.parts();
      const Range groups = group_parts_[task % group_parts_.parts()];
      const WindowBlocks::Block block = blocks_[task / group_parts_.parts()];
      const T* corner = depth() > 0 ? blocks_.input(block, source) : source;
      for (int64_t group = groups.begin; group < groups.end; ++group) {
        const LeftRows<T> left{corner + group * sources_, {.table = patches_.data()}, runs_, run_length_};
        Target<T> target = output.at(first_result_ + block.offset(result_strides_), group * results_);
        if (!result_offsets_.empty()) target.rows.table = result_offsets_.data();
        multiply_block(kernels_, left, {{packed + group * group_size()}, true}, target, block.pixels(), columns);
      }
    });
  }

 private:
  int64_t depth() const { return tap_count(window_) * sources_; }
  int64_t group_size() const { return depth() * round_up(results_, kernels_.lanes); }

  /// Threads share out the filter if it is larger than the images, and otherwise the pixels.
  int64_t wanted_blocks(int64_t pixels, int threads) const {
    constexpr int64_t max_block_pixels = 1024;
    const bool by_columns = results_ * tap_count(window_) > 2 * pixels && results_ >= threads * kernels_.panel_columns;
    const int64_t cache_bytes = by_columns ? 1 << 20 : 256 << 10;
    const int64_t pixel_bytes = groups_ * (sources_ + (by_columns ? 1 : results_)) * int64_t{sizeof(T)};
    const int64_t blocks = ceil_div(pixels, std::clamp(cache_bytes / pixel_bytes, 8 * tile_rows, max_block_pixels));
    if (by_columns) return blocks;
    return round_up(std::max(blocks, std::min(tasks_, pixels / (8 * tile_rows))), std::min<int64_t>(tasks_, threads));
  }

  /// The taps along the width are one run where they are adjacent, which keeps runs long for images of few channels.
  void lay_out_runs() {
    const bool rows_are_runs = groups_ == 1 && window_[2].dilation == 1 && depth() > 0;
    runs_ =
        box_offsets({1, window_[0].size, window_[1].size, rows_are_runs ? 1 : window_[2].size}, blocks_.tap_strides());
    run_length_ = rows_are_runs ? window_[2].size * sources_ : sources_;
  }

  void lay_out_results(const Conv& conv, const std::array<CorrelationAxis, 3>& axes) {
    PixelIndex sizes{conv.batch};
    for (int i = 0; i < 3; ++i) sizes[i + 1] = is_forward_ ? conv.window[i].output : conv.window[i].input;
    const PixelIndex dense = result_strides_ = pixel_strides(sizes, results_ * groups_);
    for (int i = 0; i < 3; ++i) {
      first_result_ += axes[i].first_result * dense[i + 1];
      result_strides_[i + 1] *= axes[i].result_step;
    }
    if (result_strides_ != dense) result_offsets_ = box_offsets(blocks_.largest(), result_strides_);
  }

  void lay_out_taps(const Conv& conv, const std::array<CorrelationAxis, 3>& axes) {
    PixelIndex strides = pixel_strides({1, conv.window[0].size, conv.window[1].size, conv.window[2].size},
                                       sources_ * results_ * groups_);
    for (int i = 0; i < 3; ++i) {
      first_tap_ += axes[i].first_tap * strides[i + 1];
      strides[i + 1] *= axes[i].tap_step;
    }
    taps_ = box_offsets({1, window_[0].size, window_[1].size, window_[2].size}, strides);
  }

  const ProductKernels<T>& kernels_;
  bool is_forward_;
  int64_t groups_;
  int64_t sources_;  // Channels that each group reads.
  int64_t results_;  // Channels that each group writes.
  Window window_;
  int64_t tasks_;
  WindowBlocks blocks_;
  Partition columns_;
  Partition group_parts_;
  std::vector<int64_t> patches_;
  std::vector<int64_t> runs_;
  int64_t run_length_ = 0;
  int64_t first_result_ = 0;
  PixelIndex result_strides_{};
  std::vector<int64_t> result_offsets_;  // Empty if the results are consecutive.
  int64_t first_tap_ = 0;
  std::vector<int64_t> taps_;
};

template <class T>
std::vector<Correlation<T>> correlations_of(const Conv& conv, const ProductKernels<T>& kernels, int threads) {
  const Window& w = conv.window;
  std::vector<Correlation<T>> parts;
  if (conv.pass == Conv::Pass::forward) {
    parts.emplace_back(conv, std::array<CorrelationAxis, 3>{{{w[0]}, {w[1]}, {w[2]}}}, kernels, threads);
    return parts;
  }
  for (int64_t z = 0; z < std::min(w[0].stride, w[0].input); ++z) {
    for (int64_t y = 0; y < std::min(w[1].stride, w[1].input); ++y) {
      for (int64_t x = 0; x < std::min(w[2].stride, w[2].input); ++x) {
        parts.emplace_back(conv, std::array{gradient_axis(w[0], z), gradient_axis(w[1], y), gradient_axis(w[2], x)},
                           kernels, threads);
      }
    }
  }
  return parts;
}

/// Everything that decides the packed bytes. Which taps a phase of the gradient takes depends on the window.
template <class T>
std::string packing_name(const Conv& conv) {
  const bool is_forward = conv.pass == Conv::Pass::forward;
  std::string name =
      fmt::format("filter {} forward={} {}x{}/{} {}/{}", dtype_of<T>, is_forward, conv.input_channels,
                  conv.output_channels, conv.groups, product_kernels<T>().panel_columns, product_kernels<T>().lanes);
  for (const WindowAxis& axis : conv.window) {
    name += is_forward ? fmt::format(" {}", axis.size)
                       : fmt::format(" {},{},{},{},{}", axis.size, axis.stride, axis.dilation, axis.pad_before,
                                     std::min(axis.stride, axis.input));
  }
  return name;
}

}  // namespace

template <class T>
Step prepare_direct_conv(const Conv& conv, const StepOptions& options, const ProductKernels<T>& kernels) {
  const auto parts =
      std::make_shared<const std::vector<Correlation<T>>>(correlations_of<T>(conv, kernels, options.threads));
  Packing packing{.name = options.steady_weights ? packing_name<T>(conv) : ""};
  for (const Correlation<T>& part : *parts) packing.bytes += part.packed_size() * sizeof(T);
  packing.pack = [parts](const void* filter, void* packed, ThreadPool& pool) {
    T* to = static_cast<T*>(packed);
    for (const Correlation<T>& part : *parts) {
      part.pack(static_cast<const T*>(filter), to, pool);
      to += part.packed_size();
    }
  };
  const int64_t channels = conv.pass == Conv::Pass::forward ? conv.output_channels : conv.input_channels;
  auto run = [parts, channels, epilogue = conv.epilogue](const StepArgs& args) {
    const Target<T> output = output_target<T>(args, epilogue, channels);
    const T* packed = static_cast<const T*>(args.inputs[1]);
    for (const Correlation<T>& part : *parts) {
      part.run(static_cast<const T*>(args.inputs[0]), packed, output, args.pool);
      packed += part.packed_size();
    }
  };
  return with_packing_as_needed({.run = std::move(run), .packing = std::move(packing)}, options);
}

template Step prepare_direct_conv<float>(const Conv&, const StepOptions&, const ProductKernels<float>&);
template Step prepare_direct_conv<double>(const Conv&, const StepOptions&, const ProductKernels<double>&);

}  // namespace runnel
