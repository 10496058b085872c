// Cuts pooling into rows of windows, and brings each type to one that has kernels.

#include "runnel/compute/window/pool.h"

#include <algorithm>
#include <limits>

#include "runnel/compute/product/adapters.h"
#include "runnel/compute/product/block.h"
#include "runnel/compute/window/geometry.h"
#include "runnel/compute/window/pool_kernels.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {
namespace {

bool is_gradient(const Pool& pool) {
  return pool.pass == Pool::Pass::max_gradient || pool.pass == Pool::Pass::average_gradient;
}

bool is_idle(const Pool& pool) {
  return pool.batch == 0 || pool.channels == 0 ||
         (is_gradient(pool) ? input_pixels(pool.window) : output_pixels(pool.window)) == 0;
}

void check_windows(const Window& window) {
  for (const WindowAxis& axis : window) {
    if (axis.dilation != 1) throw Unimplemented("pooling takes no dilation, but got {}.", axis.dilation);
    if (axis.output > 0 && (covered(axis, 0).size() <= 0 || covered(axis, axis.output - 1).size() <= 0)) {
      throw InvalidArgument("a pooling window of size {} covers none of the {} inputs. Use less padding.", axis.size,
                            axis.input);
    }
  }
}

bool covers_each_input_once(const WindowAxis& axis, std::span<const Range> cells) {
  if (cells.empty()) return covers_each_input_once(axis);
  int64_t next = 0;
  return std::ranges::all_of(cells, [&](Range cell) { return cell.begin == std::exchange(next, cell.end); }) &&
         next == axis.input;
}

template <class T>
class Pooling {
 public:
  Pooling(const Pool& pool, PoolCells cells, T lowest, T tie_distance = 0)
      : pool_(pool),
        cells_(std::move(cells)),
        lanes_(pool.channels, pool.window[2].stride),
        kernel_(pool_kernel<T>(pool.pass)),
        lowest_(lowest),
        tie_distance_(tie_distance) {
    for (int axis = 0; axis < 3; ++axis) {
      accumulates_ |= is_gradient(pool) && !covers_each_input_once(pool.window[axis], cells_[axis]);
    }
  }

  void operator()(const StepArgs& args) const {
    const Window& w = pool_.window;
    const int64_t image_rows = w[2].output > 0 ? w[0].output * w[1].output : 0;
    // This is the time to fetch a line from another core. Threads that shared the input's making should share its
    // reading.
    constexpr int64_t line_cycles = 48;
    int64_t row_cycles = ceil_div<int64_t>(w[2].output * pool_.channels * sizeof(T), cache_line_bytes) * line_cycles;
    for (const WindowAxis& axis : w) row_cycles *= std::min(axis.size, axis.input);
    if (!accumulates_) {
      return args.pool.for_ranges(pool_.batch * image_rows, row_cycles,
                                  [&](int64_t begin, int64_t end) { run_rows(args, {begin, end}); });
    }
    const int64_t image_size = input_pixels(w) * pool_.channels;
    args.pool.for_ranges(pool_.batch, image_rows * row_cycles, [&](int64_t begin, int64_t end) {
      for (int64_t image = begin; image < end; ++image) {
        std::fill_n(static_cast<T*>(args.outputs[0]) + image * image_size, image_size, T{0});
        run_rows(args, {image * image_rows, (image + 1) * image_rows});
      }
    });
  }

 private:
  Range inputs_of(int axis, int64_t output) const {
    return cells_[axis].empty() ? covered(pool_.window[axis], output) : cells_[axis][output];
  }

  void run_rows(const StepArgs& args, Range rows) const {
    const Window& w = pool_.window;
    PoolRow<T> row{.width = w[2],
                   .cells = cells_[2],
                   .lanes = &lanes_,
                   .channels = pool_.channels,
                   .x = static_cast<const T*>(args.inputs[0]),
                   .dx = static_cast<T*>(args.outputs[0]),
                   .tie_distance = tie_distance_,
                   .lowest = lowest_,
                   .gate_by_input = pool_.gate_by_input,
                   .accumulate = accumulates_};
    auto* offsets =
        workspace<int64_t>(Workspace::left, std::min(w[0].size, w[0].input) * std::min(w[1].size, w[1].input));
    for (int64_t index = rows.begin; index < rows.end; ++index) {
      const int64_t image = index / w[1].output / w[0].output;
      const Range planes = inputs_of(0, index / w[1].output % w[0].output);
      const Range lines = inputs_of(1, index % w[1].output);
      size_t count = 0;
      for (int64_t z = planes.begin; z < planes.end; ++z) {
        for (int64_t y = lines.begin; y < lines.end; ++y) {
          offsets[count++] = ((image * w[0].input + z) * w[1].input + y) * w[2].input * pool_.channels;
        }
      }
      if (count == 0) continue;
      row.input_rows = {offsets, count};
      const int64_t start = index * w[2].output * pool_.channels;
      if (is_gradient(pool_)) {
        row.dy = static_cast<const T*>(args.inputs[pool_.pass == Pool::Pass::max_gradient ? 1 : 0]) + start;
      } else {
        row.y = static_cast<T*>(args.outputs[0]) + start;
      }
      if (tie_distance_ > 0) row.maxima = static_cast<const T*>(args.inputs[2]) + start;
      kernel_(row);
    }
  }

  Pool pool_;
  PoolCells cells_;
  WindowLanes lanes_;
  PoolKernel<T> kernel_;
  T lowest_;
  T tie_distance_;
  bool accumulates_ = false;
};

/// Pools arrays of `pool.dtype` as `T`.
template <class T>
Step prepare_as(const Pool& pool, const PoolCells& cells, const StepOptions& options,
                T lowest = std::numeric_limits<T>::lowest()) {
  Step step{.run = Pooling<T>(pool, cells, lowest)};
  const DType dtype = unquantized(pool.dtype);
  if (dtype == dtype_of<T>) return step;
  const int64_t x = pool.batch * input_pixels(pool.window) * pool.channels;
  const int64_t y = pool.batch * output_pixels(pool.window) * pool.channels;
  if (pool.pass == Pool::Pass::max_gradient) return through_type(dtype, dtype_of<T>, step, {x, y}, x, options);
  return through_type(dtype, dtype_of<T>, step, {is_gradient(pool) ? y : x}, is_gradient(pool) ? x : y, options);
}

Step prepare_cells(const Pool& pool, const PoolCells& cells, const StepOptions& options) {
  const DType dtype = unquantized(pool.dtype);
  const bool is_average = pool.pass == Pool::Pass::average || pool.pass == Pool::Pass::average_gradient;
  const bool averages_integers = pool.pass == Pool::Pass::average && !cells[2].empty();
  const DTypeSet supported = floats | (averages_integers ? DType::int32 | DType::int64
                                       : is_average      ? floats
                                                         : integers);
  if (!supported.contains(dtype)) throw_unsupported(pool.dtype, supported);
  if (is_idle(pool)) return idle_step();

  constexpr int64_t min_byte_channels = 32;  // Fewer would leave most of a vector unused.
  if (size_of(dtype) == 1 && pool.pass == Pool::Pass::max && pool.channels >= min_byte_channels) {
    return dtype == DType::int8 ? prepare_as<int8_t>(pool, cells, options) : prepare_as<uint8_t>(pool, cells, options);
  }
  switch (dtype) {
    case DType::float32:
      return prepare_as<float>(pool, cells, options);
    case DType::float64:
      return prepare_as<double>(pool, cells, options);
    case DType::float16:
      return prepare_as<float>(pool, cells, options, -0x1.ffcp15F);
    case DType::bfloat16:
      return prepare_as<float>(pool, cells, options, -0x1.fep127F);
    case DType::uint64:
      return prepare_as<uint64_t>(pool, cells, options);
    default:
      // A float holds any short integer, but sums of gradients have to wrap.
      if (size_of(dtype) <= 2 && !is_gradient(pool)) return prepare_as<float>(pool, cells, options);
      return prepare_as<int64_t>(pool, cells, options);
  }
}

}  // namespace

Step prepare(const Pool& pool, const StepOptions& options) {
  if (!is_idle(pool)) check_windows(pool.window);
  return prepare_cells(pool, {}, options);
}

void run_uneven_pool(const Pool& pool, const PoolCells& cells, std::span<const void* const> inputs, void* output,
                     ThreadPool& threads) {
  const Step step = prepare_cells(pool, cells, {.threads = threads.threads()});
  ScratchBuffer scratch;
  step.run({inputs, {&output, 1}, scratch.reserve(step.scratch_bytes), threads});
}

void run_tied_max_gradient(const Pool& pool, float tie_distance, std::span<const void* const> inputs, void* output,
                           ThreadPool& threads) {
  if (is_idle(pool)) return;
  check_windows(pool.window);
  Pooling<float>(pool, {}, 0, tie_distance)({inputs, {&output, 1}, nullptr, threads});
}

}  // namespace runnel
