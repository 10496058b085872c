// 3 x 3 convolution, of any depth, with stride 1 by Winograd's minimal filtering, which needs 4 (with tiles of 2 x 2)
// or 2.25 (with tiles of 4 x 4) multiplications where the direct method needs 9.
//
// With 32 to 512 channels of uniform random data, the worst error is 1e-6 to 3e-6 of the largest result. That is two to
// six times the direct method's.
//
// The transforms would smear an infinity or a NaN over a tile, so if any result is not finite the direct method runs.

#include <algorithm>
#include <atomic>
#include <memory>

#include "runnel/compute/product/adapters.h"
#include "runnel/compute/window/conv.h"
#include "runnel/compute/window/winograd_tiling.h"

namespace runnel {
namespace {

constexpr int64_t filter_side = Tiling::filter_side;
constexpr int64_t filter_taps = filter_side * filter_side;

Patch filter_patch(int64_t corner, int64_t tap_stride) {
  return {corner, filter_side * tap_stride, tap_stride, {0, filter_side}, {0, filter_side}};
}

/// Shares out the fetching of some arrays between the products of the points. The transforms do so little with each
/// pixel that they would otherwise wait for memory.
class UpcomingArrays {
 public:
  /// Of the planes that a window spans, only the last is new.
  void add_sources(const Tiling& t, const float* images, Range tiles) {
    add(images, t.source_patch(t.place(tiles.begin), t.depth.size - 1),
        t.source_patch(t.place(tiles.end - 1), t.depth.size - 1), t.transforms.tile + 2);
  }
  void add_results(const Tiling& t, const float* images, Range tiles) {
    add(images, t.result_patch(t.place(tiles.begin)), t.result_patch(t.place(tiles.end - 1)), t.transforms.tile);
  }

  bool empty() const { return arrays_.empty(); }

  Upcoming share(int64_t point, int64_t points) const {
    if (arrays_.empty()) return {};
    const int64_t shares = points / std::ssize(arrays_);
    if (point >= shares * std::ssize(arrays_)) return {};
    const Upcoming& array = arrays_[point / shares];
    const int64_t bytes = ceil_div(array.bytes, shares);
    return {array.address + point % shares * bytes, bytes};
  }

 private:
  // More than this would push other data out of L2. It also rules out a few tiles of a very wide image.
  static constexpr int64_t max_bytes = 256 << 10;

  /// The pixels from the corner of `first` to that of `last`, and `margin` rows more.
  void add(const float* array, const Patch& first, const Patch& last, int64_t margin) {
    if (!array) return;
    const int64_t begin = first.corner + std::max<int64_t>(first.rows.begin, 0) * first.row_stride;
    const int64_t end =
        last.corner + (std::min(margin, last.rows.end) - 1) * last.row_stride + margin * last.column_stride;
    const Upcoming part = upcoming_elements(array, begin, end - begin);
    if (part.bytes <= 0 || part.bytes > max_bytes) return;
    arrays_.push_back(part);
  }

  SmallVector<Upcoming, 4> arrays_;
};

/// The forward pass or the input's gradient. A task is a block of tiles by a range of panels.
class WinogradCorrelation {
 public:
  WinogradCorrelation(const Tiling& tiling, int threads) : tiling_(tiling) {
    for (int64_t plane = 0; plane < tiling.depth.size; ++plane)
      planes_.push_back(plane * tiling.padded(tiling.sources));
    const int64_t tasks = task_count(tiling.cycles(), threads);
    const int64_t panel = tiling.products.panel_columns;
    // A block's points should stay in L2, but each block reads the whole filter, which may not.
    const int64_t tile_bytes = tiling.points() * (tiling.source_row() + panel) * int64_t{sizeof(float)};
    is_filter_large_ = tiling.transformed_filter_size() * sizeof(float) > 1 << 20;
    const int64_t block_tiles = is_filter_large_ ? 11 * tile_rows : std::max((384 << 10) / tile_bytes, 3 * tile_rows);
    int64_t blocks = ceil_div(tiling.count, block_tiles);
    const bool by_columns = is_filter_large_ && blocks < 2 * threads && tiling.results >= threads * panel;
    if (!by_columns) blocks = round_up(blocks, std::min<int64_t>(tasks, threads));
    blocks_ = Partition(tiling.count, tiling.count >= 2 * tile_rows * blocks ? tile_rows : 1, blocks);
    columns_ = Partition(tiling.results, panel, by_columns ? tasks : 1);
    is_serial_ = tasks == 1;
  }

  /// Tasks that share a block share its transformed sources too.
  size_t scratch_bytes() const {
    return columns_.parts() > 1 ? tiling_.points() * staggered(tiling_.count * tiling_.source_row()) * sizeof(float)
                                : 0;
  }

  /// Gives one panel after another, each with one matrix for each point.
  void transform_filter(const float* filter, float* to, ThreadPool& pool) const {
    constexpr int64_t chunk = 16;
    const Tiling& t = tiling_;
    const int64_t chunks = ceil_div(t.sources, chunk);
    const int64_t panel = t.products.panel_columns;
    pool.for_ranges(ceil_div(t.results, panel) * chunks, t.depth.size * chunk * panel * t.points() / 2,
                    [&](int64_t begin, int64_t end) {
                      for (int64_t i = begin; i < end; ++i) {
                        const Range rows{i % chunks * chunk, std::min((i % chunks + 1) * chunk, t.sources)};
                        transform_filter_rows(filter, rows, i / chunks * panel, to);
                      }
                    });
  }

  int64_t filter_floats() const { return panel_offset(round_up(tiling_.results, tiling_.products.panel_columns)); }

  /// Returns whether all results were finite.
  bool run(const float* images, const float* filter, const Target<float>& output, const StepArgs& args) const {
    const Tiling& t = tiling_;
    const bool shares_sources = columns_.parts() > 1;
    const int64_t point_stride = staggered((shares_sources ? t.count : blocks_.largest()) * t.source_row());
    auto* shared = reinterpret_cast<float*>(args.scratch);
    if (shares_sources) {
      args.pool.for_ranges(t.count, t.points() * t.source_row() / 2, [&](int64_t begin, int64_t end) {
        t.transform_sources(images, {begin, end}, shared + begin * t.source_row(), point_stride);
      });
    }
    std::atomic<bool> all_finite = true;
    (is_serial_ ? ThreadPool::serial() : args.pool).run(blocks_.parts() * columns_.parts(), [&](int64_t task) {
      const Range tiles = blocks_[task % blocks_.parts()];
      float* points = shares_sources ? shared + tiles.begin * t.source_row()
                                     : workspace<float>(Workspace::left, t.points() * point_stride);
      if (!shares_sources) t.transform_sources(images, tiles, points, point_stride);
      UpcomingArrays upcoming;
      // Otherwise it is the filter that has to come from memory.
      if (!is_filter_large_ && blocks_.parts() > 2) {
        for (const float* array : {output.residual, output.gate, static_cast<const float*>(output.data)})
          upcoming.add_results(t, array, tiles);
        if (tiles.end < t.count) upcoming.add_sources(t, images, blocks_[task + 1]);
      }
      for_each_panel(t.products, columns_[task / blocks_.parts()], [&](int64_t column, int64_t width, int64_t) {
        if (!run_panel(points, point_stride, filter + panel_offset(column), tiles, width, output.at(0, column),
                       upcoming)) {
          all_finite = false;
        }
      });
    });
    return all_finite;
  }

 private:
  int64_t panel_offset(int64_t column) const {
    const int64_t panel = tiling_.products.panel_columns;
    return column / panel * tiling_.points() *
           staggered(tiling_.terms() * std::min(panel, tiling_.padded(tiling_.results)));
  }

  /// Some rows of each plane, in the panel that starts at `column`.
  void transform_filter_rows(const float* filter, Range rows, int64_t column, float* to) const {
    const Tiling& t = tiling_;
    const int64_t count = std::min(t.products.panel_columns, t.results - column);
    const int64_t width = t.padded(count);
    const int64_t tap_stride = staggered(rows.size() * width);
    auto* taps = workspace<float>(Workspace::right, filter_taps * tap_stride);
    for (int64_t plane = 0; plane < t.depth.size; ++plane) {
      for (int64_t tap = 0; tap < filter_taps; ++tap) {
        const int64_t number = plane * filter_taps + tap;
        const float* corner =
            filter + (t.is_reversed ? t.depth.size * filter_taps - 1 - number : number) * t.sources * t.results;
        const MatrixView<float> matrix{corner, t.is_reversed ? 1 : t.results, t.is_reversed ? t.sources : 1};
        t.products.pack(matrix.at(rows.begin, column), rows.size(), count, taps + tap * tap_stride, width);
      }
      t.transforms.filter(taps, filter_patch(0, tap_stride), rows.size() * width,
                          to + panel_offset(column) + (plane * t.sources + rows.begin) * width,
                          staggered(t.terms() * width));
    }
  }

  bool run_panel(const float* points, int64_t point_stride, const float* panel, Range tiles, int64_t count,
                 const Target<float>& output, const UpcomingArrays& upcoming) const {
    const Tiling& t = tiling_;
    const int64_t width = t.padded(count);
    const int64_t matrix_size = t.terms() * width;
    const int64_t sum_stride = staggered(tiles.size() * width);
    auto* sums = workspace<float>(Workspace::sums, t.points() * sum_stride);
    const PointUsers point_users(t, tiles, width);
    PanelProduct<float> product{.left = {.rows = {.stride = t.source_row()}, .runs = planes_, .run_length = t.sources},
                                .panel_stride = width,
                                .target = {.rows = {.stride = width}},
                                .columns = count,
                                .prefetch_target = true};
    for (int64_t point = 0; point < t.points(); ++point) {
      const PointUsers::Rows* users = point_users.of(point);
      product.rows = users ? std::ssize(users->sources) : tiles.size();
      product.left.data = points + point * point_stride;
      product.left.rows.table = users ? users->sources.data() : nullptr;
      product.panel = panel + point * staggered(matrix_size);
      product.target.data = sums + point * sum_stride;
      product.target.rows.table = users ? users->results.data() : nullptr;
      product.upcoming = upcoming.empty() ? upcoming_elements(product.panel, matrix_size, matrix_size)
                                          : upcoming.share(point, t.points());
      t.products.multiply(product);
    }
    bool all_finite = true;
    t.for_each_tile(tiles, [&](int64_t i, const Tiling::Place& at) {
      all_finite &= t.transforms.output(sums + i * width, sum_stride, count, output, t.result_patch(at));
    });
    return all_finite;
  }

  Tiling tiling_;
  Dims planes_;  // Where each starts in a row of transformed sources.
  Partition blocks_;
  Partition columns_;
  bool is_serial_ = false;
  bool is_filter_large_ = false;
};

/// A task adds a range of blocks of tiles into some panels of one partial sum of the transformed filter.
class WinogradFilterGradient {
 public:
  WinogradFilterGradient(const Tiling& tiling, int threads)
      : tiling_(tiling), point_size_(staggered(tiling.terms() * tiling.padded(tiling.results))) {
    constexpr int64_t block_tiles = 48;
    const int64_t sums = partial_sum_count(tiling.cycles(), tiling.transformed_filter_size() / tiling.products.lanes);
    blocks_ = Partition(tiling.count, 1, round_up(ceil_div(tiling.count, block_tiles), sums));
    sums_ = Partition(blocks_.parts(), 1, sums);
    columns_ = Partition(tiling.results, tiling.products.lanes, ceil_div<int64_t>(threads, sums_.parts()));
  }

  size_t scratch_bytes() const { return sums_.parts() * sum_size() * sizeof(float); }

  /// Returns whether all results were finite.
  bool run(const StepArgs& args) const {
    auto* sums = reinterpret_cast<float*>(args.scratch);
    args.pool.run(sums_.parts() * columns_.parts(), [&](int64_t task) {
      const int64_t sum = task / columns_.parts();
      for (int64_t block = sums_[sum].begin; block < sums_[sum].end; ++block) {
        add_block(args, blocks_[block], columns_[task % columns_.parts()], sums + sum * sum_size(),
                  block > sums_[sum].begin);
      }
    });
    const Tiling& t = tiling_;
    std::atomic<bool> all_finite = true;
    args.pool.for_ranges(t.terms(), sums_.parts() * t.points() * t.results / 2, [&](int64_t begin, int64_t end) {
      if (!finish_rows(sums, {begin, end}, static_cast<float*>(args.outputs[0]))) all_finite = false;
    });
    return all_finite;
  }

 private:
  // In a narrower panel, going from one tile to the next by a table costs more than it saves.
  static constexpr int64_t min_width_to_skip = 32;

  int64_t sum_size() const { return tiling_.points() * point_size_; }

  /// Adds up the partial sums, and turns them into taps. Returns whether those are finite.
  bool finish_rows(float* sums, Range rows, float* filter) const {
    const Tiling& t = tiling_;
    const int64_t width = t.padded(t.results);
    for (int64_t point = 0; point < t.points() && sums_.parts() > 1; ++point) {
      float* first = sums + point * point_size_ + rows.begin * width;
      t.products.sum(first, sums_.parts(), sum_size(), rows.size() * width, {first});
    }
    bool all_finite = true;
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const int64_t corner = (row / t.sources * filter_taps * t.sources + row % t.sources) * t.results;
      all_finite &= t.transforms.filter_adjoint(sums + row * width, point_size_, t.results, {.data = filter},
                                                filter_patch(corner, t.sources * t.results));
    }
    return all_finite;
  }

  void add_block(const StepArgs& args, Range tiles, Range columns, float* sum, bool accumulate) const {
    const Tiling& t = tiling_;
    const auto* x = static_cast<const float*>(args.inputs[0]);
    const auto* dy = static_cast<const float*>(args.inputs[1]);
    const int64_t source_stride = staggered(tiles.size() * t.source_row());
    auto* sources = workspace<float>(Workspace::left, t.points() * source_stride);
    t.transform_sources(x, tiles, sources, source_stride);
    UpcomingArrays upcoming;
    if (const Range next{tiles.end, std::min(tiles.end + tiles.size(), t.count)}; next.size() > 0) {
      upcoming.add_sources(t, x, next);
      upcoming.add_results(t, dy, next);
    }
    for_each_panel(t.products, columns, [&](int64_t column, int64_t count, int64_t width) {
      const int64_t upstream_stride = staggered(tiles.size() * width);
      auto* upstream = workspace<float>(Workspace::sums, t.points() * upstream_stride);
      t.for_each_tile(tiles, [&](int64_t i, const Tiling::Place& at) {
        t.transforms.upstream(dy + column, t.result_patch(at), count, upstream + i * width, upstream_stride);
      });
      const PointUsers point_users(t, tiles, width);
      PanelProduct<float> product{.left = {.rows = {.stride = 1}, .step = t.source_row()},
                                  .panel_stride = width,
                                  .target = {.rows = {.stride = t.padded(t.results)}, .accumulate = accumulate},
                                  .rows = t.sources,
                                  .columns = width,
                                  .prefetch_target = true};
      for (int64_t point = 0; point < t.points(); ++point) {
        const PointUsers::Rows* users = width >= min_width_to_skip ? point_users.of(point) : nullptr;
        product.left.runs = users ? users->sources : single_run;
        product.left.run_length = users ? 1 : tiles.size();
        product.panel = upstream + point * upstream_stride;
        product.panel_runs = users ? users->results.data() : nullptr;
        product.upcoming = upcoming.share(point, t.points());
        add_planes(product, sources + point * source_stride, sum + point * point_size_ + column);
      }
    });
  }

  void add_planes(PanelProduct<float>& product, const float* sources, float* sum) const {
    const Tiling& t = tiling_;
    for (int64_t plane = 0; plane < t.depth.size; ++plane) {
      product.left.data = sources + plane * t.padded(t.sources);
      product.target.data = sum + plane * t.sources * t.padded(t.results);
      t.products.multiply(product);
    }
  }

  Tiling tiling_;
  int64_t point_size_;
  Partition blocks_;
  Partition sums_;
  Partition columns_;
};

bool suits_winograd(const Conv& conv) {
  const auto is_plain = [](const WindowAxis& axis) { return axis.stride == 1 && axis.dilation == 1; };
  return conv.groups == 1 && std::ranges::all_of(conv.window, is_plain) && conv.window[1].size == filter_side &&
         conv.window[2].size == filter_side;
}

/// The cycles of a method that multiplies `rows` rows by each of `matrices` matrices of the filter.
double estimated_cycles(const Conv& conv, int64_t matrices, int64_t rows, bool is_filter_steady, int64_t lanes) {
  // A model's large filters do not all fit any cache, so each run streams them from memory.
  constexpr double cached_bytes = 1 << 20;
  constexpr double streamed_bytes_per_cycle = 4;
  constexpr double cycles_to_make_vector = 8;
  const bool is_reversed = conv.pass == Conv::Pass::input_gradient;
  const int64_t terms = conv.window[0].size * (is_reversed ? conv.output_channels : conv.input_channels);
  const int64_t width = round_up(is_reversed ? conv.input_channels : conv.output_channels, lanes);
  const auto floats = static_cast<double>(matrices * terms * width);
  const double vectors = floats / static_cast<double>(lanes);
  const double streaming = std::max(floats * sizeof(float) - cached_bytes, 0.0) / streamed_bytes_per_cycle;
  const double multiplying = vectors * static_cast<double>(rows + 1);
  return std::max(multiplying, streaming) + (is_filter_steady ? 0 : vectors * cycles_to_make_vector + streaming);
}

/// The fastest size of tile, or nothing if the direct method is about as fast.
std::optional<Tiling> choose_tiling(const Conv& conv, bool is_filter_steady) {
  constexpr double cycles_to_transform_vector = 8;
  constexpr double fixed_cycles = 5'000;
  constexpr double required_gain = 1.1;
  const int64_t lanes = product_kernels<float>().lanes;
  if (!suits_winograd(conv)) return std::nullopt;
  const int64_t pixels = conv.batch * output_pixels(conv.window);
  double best_cycles = estimated_cycles(conv, filter_taps, pixels, is_filter_steady, lanes) / required_gain;
  std::optional<Tiling> best;
  for (const int64_t tile : {2, 4}) {
    const Tiling tiling(conv, tile);
    const int64_t vectors =
        tiling.count * tiling.points() * ((tiling.source_row() + tiling.padded(tiling.results)) / lanes);
    const double cycles = estimated_cycles(conv, tiling.points(), tiling.count, is_filter_steady, lanes) +
                          cycles_to_transform_vector * static_cast<double>(vectors) + fixed_cycles;
    if (cycles >= best_cycles) continue;
    best_cycles = cycles;
    best.emplace(tiling);
  }
  return best;
}

Step prepare_filter_gradient(const Tiling& tiling, int threads, Step direct) {
  const WinogradFilterGradient gradient(tiling, threads);
  auto run = [gradient, run_direct = std::move(direct.run)](const StepArgs& args) {
    if (!gradient.run(args)) run_direct(args);
  };
  return {.run = std::move(run), .scratch_bytes = std::max(gradient.scratch_bytes(), direct.scratch_bytes)};
}

/// The transform cannot be undone exactly, so the direct method needs the original filter.
Step prepare_correlation(const Conv& conv, const Tiling& tiling, const StepOptions& options, Step direct) {
  const WinogradCorrelation correlation(tiling, options.threads);
  Packing packing{.name = fmt::format("winograd {} reversed={} {}x{}x{} {}", tiling.transforms.tile, tiling.is_reversed,
                                      tiling.depth.size, tiling.sources, tiling.results, tiling.products.panel_columns),
                  .bytes = correlation.filter_floats() * sizeof(float),
                  .pack =
                      [correlation](const void* filter, void* packed, ThreadPool& pool) {
                        correlation.transform_filter(static_cast<const float*>(filter), static_cast<float*>(packed),
                                                     pool);
                      },
                  .needs_original = true};
  auto run = [correlation, channels = tiling.results, epilogue = conv.epilogue,
              run_direct = std::move(direct.run)](const StepArgs& args) {
    const auto* packed = static_cast<const float*>(args.inputs[1]);
    const Target<float> output = output_target<float>(args, epilogue, channels);
    if (correlation.run(static_cast<const float*>(args.inputs[0]), packed, output, args)) return;
    SmallVector<const void*, 6> inputs(args.inputs.first(args.inputs.size() - 1));
    inputs[1] = args.inputs.back();
    run_direct({.inputs = inputs, .outputs = args.outputs, .scratch = args.scratch, .pool = args.pool});
  };
  return with_packing_as_needed({.run = std::move(run),
                                 .scratch_bytes = std::max(correlation.scratch_bytes(), direct.scratch_bytes),
                                 .packing = std::move(packing)},
                                options);
}

}  // namespace

std::optional<Step> prepare_winograd_conv(const Conv& conv, const StepOptions& options,
                                          FunctionRef<Step()> prepare_direct) {
  const bool is_filter_gradient = conv.pass == Conv::Pass::filter_gradient;
  const std::optional<Tiling> tiling = choose_tiling(conv, options.steady_weights && !is_filter_gradient);
  if (!tiling) return std::nullopt;
  if (is_filter_gradient) return prepare_filter_gradient(*tiling, options.threads, prepare_direct());
  return prepare_correlation(conv, *tiling, options, prepare_direct());
}

}  // namespace runnel
