// Convolution with vectors along the pixels, for channels or groups that are too few to fill one.

#include <algorithm>
#include <utility>
#include <vector>

#include "runnel/compute/window/conv.h"
#include "runnel/compute/window/depthwise.h"
#include "runnel/compute/window/plane_products.h"
#include "runnel/compute/window/planes.h"

namespace runnel {
namespace {

using Array = Planes::Array;

double real(int64_t value) { return static_cast<double>(value); }

/// The channels of one group that a pass reads, and those that it gives. The filter's gradient counts as forward.
struct GroupChannels {
  explicit GroupChannels(const Conv& conv)
      : sources(conv.input_channels / conv.groups), results(conv.output_channels / conv.groups) {
    if (conv.pass == Conv::Pass::input_gradient) std::swap(sources, results);
  }

  int64_t sources;
  int64_t results;
};

/// For one point of the grid. A tile of few results waits for its loads and for its own sums.
double planar_point_cycles(const Conv& conv, int64_t lanes) {
  const GroupChannels channels(conv);
  return real(conv.groups * tap_count(conv.window) * channels.sources) * std::max(0.6 * real(channels.results), 1.5) /
         real(lanes);
}

/// For one pixel of y, by the algorithms whose vectors are along the channels.
double rival_pixel_cycles(const Conv& conv, int64_t lanes) {
  constexpr double partial_store_cycles = 20;
  const GroupChannels channels(conv);
  if (is_depthwise(conv)) {
    return conv.groups < lanes ? 2 * real(tap_count(conv.window)) + partial_store_cycles : 0;
  }
  if (channels.results % lanes == 0 || channels.results > 2 * lanes) return 0;
  const double depth = real(tap_count(conv.window) * channels.sources);
  const double stores = conv.pass == Conv::Pass::filter_gradient ? 0 : partial_store_cycles;
  return real(conv.groups * ceil_div(channels.results, lanes)) * (0.65 * depth + stores);
}

/// A block's planes should stay in L2. Smaller ones are for threads, but have more surroundings for their size.
int64_t wanted_blocks(const Conv& conv, int64_t lanes) {
  constexpr int64_t cache_bytes = 192 << 10;
  constexpr int64_t max_small_blocks = 4;
  const int64_t pixels = conv.batch * output_pixels(conv.window);
  const int64_t elements = conv.batch * input_pixels(conv.window) * conv.input_channels + pixels * conv.output_channels;
  const double cycles = real(pixels) * planar_point_cycles(conv, lanes) + real(elements);
  return round_up(ceil_div<int64_t>(elements * size_of(conv.dtype), cache_bytes),
                  std::min(partial_sum_count(cycles, 1), max_small_blocks));
}

double planar_cycles(const Conv& conv, const Planes& planes, int64_t lanes) {
  constexpr double transposing_cycles = 0.8;
  constexpr double phase_cycles = 1000;  // To set up its copy.
  const double elements = real(planes.plane_count(Array::x) + planes.plane_count(Array::y)) * real(planes.plane_size());
  const double points = real(round_up(planes.span(planes.blocks()[0]), lanes));
  return real(planes.blocks().count()) * (points * planar_point_cycles(conv, lanes) + elements * transposing_cycles +
                                          real(planes.phases() + 1) * phase_cycles);
}

/// The forward pass or the input's gradient. Each phase of the result is the product of some taps of the filter with
/// the source's planes, each from the tap's own distance on.
template <class T>
class PlanarConv {
 public:
  PlanarConv(const Conv& conv, const Planes& planes)
      : kernels_(product_kernels<T>()),
        conv_(conv),
        channels_(conv),
        planes_(planes),
        is_forward_(conv.pass == Conv::Pass::forward),
        phases_(is_forward_ ? 1 : planes.phases()) {
    int64_t weights = 0;
    for (const Planes::Tap& tap : planes.taps()) {
      Phase& phase = phases_[is_forward_ ? 0 : tap.phase];
      phase.weights.push_back(weights);
      phase.sources.push_back(tap.distance + (is_forward_ ? tap.phase * conv.input_channels * planes.plane_size() : 0));
      weights += conv.input_channels / conv.groups * conv.output_channels;
    }
  }

  void operator()(const StepArgs& args) const {
    const Array from = is_forward_ ? Array::x : Array::y;
    const Array to = is_forward_ ? Array::y : Array::x;
    args.pool.run(planes_.blocks().count(), [&](int64_t index) {
      const Planes::Block block = planes_.blocks()[index];
      T* sources = workspace<T>(Workspace::left, planes_.plane_count(from) * planes_.plane_size());
      T* results = workspace<T>(Workspace::sums, planes_.plane_count(to) * planes_.plane_size());
      planes_.read(from, planes_.surroundings(block), args.inputs[0], sources);
      T* next = results;
      for (const Phase& phase : phases_) {
        for (int64_t group = 0; group < conv_.groups; ++group, next += channels_.results * planes_.plane_size()) {
          multiply(phase, group, static_cast<const T*>(args.inputs[1]), sources, next, planes_.span(block));
        }
      }
      planes_.write(to, block, results, args.outputs[0]);
      finish(output_target<T>(args, conv_.epilogue, 0), to, block);
    });
  }

 private:
  /// For each tap, where it starts in the filter and in the source's planes.
  struct Phase {
    std::vector<int64_t> weights;
    std::vector<int64_t> sources;
  };

  void multiply(const Phase& phase, int64_t group, const T* filter, const T* sources, T* results, int64_t span) const {
    const int64_t filter_row = conv_.output_channels;
    PanelProduct<T> product{.left = {.data = filter + group * (filter_row / conv_.groups),
                                     .rows = {.stride = is_forward_ ? 1 : filter_row},
                                     .runs = phase.weights,
                                     .run_length = channels_.sources,
                                     .step = is_forward_ ? filter_row : 1},
                            .panel_stride = planes_.plane_size(),
                            .panel_runs = phase.sources.data(),
                            .target = {.rows = {.stride = planes_.plane_size()}},
                            .rows = channels_.results};
    for_each_panel(kernels_, {0, span}, [&](int64_t first, int64_t, int64_t padded_count) {
      product.panel = sources + group * channels_.sources * planes_.plane_size() + first;
      product.target.data = results + first;
      product.columns = padded_count;
      kernels_.multiply(product);
    });
  }

  /// Applies the epilogue to whole rows of pixels, along which its vectors repeat.
  void finish(Target<T> target, Array array, const Planes::Block& block) const {
    const bool activates = target.activation != Epilogue::Activation::none;
    if (!target.scale && !target.bias && !target.residual && !target.gate && !activates) return;
    const auto [lines, length] = planes_.lines(array, block);
    const int64_t channels = conv_.groups * channels_.results;
    T* repeated = workspace<T>(Workspace::right, 2 * length);
    for (const T** vector : {&target.scale, &target.bias}) {
      if (*vector == nullptr) continue;
      std::copy_n(std::exchange(*vector, repeated), channels, repeated);
      for (int64_t i = channels; i < length; i *= 2) std::copy_n(repeated, std::min(i, length - i), repeated + i);
      repeated += length;
    }
    for (const int64_t line : lines) kernels_.sum(target.data + line, 1, 0, length, target.at(line, 0));
  }

  const ProductKernels<T>& kernels_;
  Conv conv_;
  GroupChannels channels_;
  Planes planes_;
  bool is_forward_;
  std::vector<Phase> phases_;
};

/// Each weight's gradient is the product of a plane of dy with one of x. Shares of the blocks are summed apart and then
/// added in order, so the result does not depend on the threads.
template <class T>
Step prepare_filter_gradient(const Conv& conv, const Planes& planes) {
  constexpr int64_t max_shares = 16;
  const GroupChannels channels(conv);
  const int64_t plane = planes.plane_size();
  std::vector<int64_t> starts;
  for (const Planes::Tap& tap : planes.taps()) {
    for (int64_t source = 0; source < channels.sources; ++source) {
      starts.push_back((tap.phase * conv.input_channels + source) * plane + tap.distance);
    }
  }
  const Partition shares(planes.blocks().count(), 1, max_shares);
  const int64_t size = filter_size(conv);
  const auto add_block = [=, add = plane_products_kernel<T>()](const StepArgs& args, const Planes::Block& block,
                                                               T* sums) {
    T* x = workspace<T>(Workspace::left, planes.plane_count(Array::x) * plane);
    T* dy = workspace<T>(Workspace::sums, planes.plane_count(Array::y) * plane);
    planes.read(Array::x, planes.surroundings(block), args.inputs[0], x);
    planes.read(Array::y, block, args.inputs[1], dy);
    const auto lines = box_offsets({block.sizes[0], block.sizes[1], block.sizes[2], 1}, planes.strides());
    for (int64_t group = 0; group < conv.groups; ++group) {
      add({.left = x + group * channels.sources * plane,
           .left_starts = starts,
           .right = dy + group * channels.results * plane,
           .right_count = channels.results,
           .right_stride = plane,
           .lines = lines,
           .line_length = block.sizes[3],
           .sums = sums + group * channels.results,
           .sums_stride = conv.output_channels});
    }
  };
  const auto run = [=, &kernels = product_kernels<T>()](const StepArgs& args) {
    T* sums = reinterpret_cast<T*>(args.scratch);
    args.pool.run(shares.parts(), [&](int64_t share) {
      std::fill_n(sums + share * size, size, T{0});
      for (int64_t i = shares[share].begin; i < shares[share].end; ++i) {
        add_block(args, planes.blocks()[i], sums + share * size);
      }
    });
    kernels.sum(sums, shares.parts(), size, size, {.data = static_cast<T*>(args.outputs[0])});
  };
  return {.run = run, .scratch_bytes = shares.parts() * size * sizeof(T)};
}

}  // namespace

template <class T>
std::optional<Step> prepare_planar_conv(Conv conv) {
  conv.dtype = dtype_of<T>;
  const int64_t lanes = product_kernels<T>().lanes;
  const double rival_cycles = real(conv.batch * output_pixels(conv.window)) * rival_pixel_cycles(conv, lanes);
  if (rival_cycles == 0) return std::nullopt;
  const Planes planes(conv, lanes, wanted_blocks(conv, lanes));
  if (planar_cycles(conv, planes, lanes) >= rival_cycles) return std::nullopt;
  if (conv.pass == Conv::Pass::filter_gradient) return prepare_filter_gradient<T>(conv, planes);
  return Step{.run = PlanarConv<T>(conv, planes)};
}

template std::optional<Step> prepare_planar_conv<float>(Conv);
template std::optional<Step> prepare_planar_conv<double>(Conv);

}  // namespace runnel
