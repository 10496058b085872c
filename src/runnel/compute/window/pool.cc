// Cuts pooling into rows of windows, and brings each type to one that has kernels.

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

void check_windows(const Window& window) {
  for (const WindowAxis& axis : window) {
    if (axis.dilation != 1) throw Unimplemented("pooling takes no dilation, but got {}.", axis.dilation);
    if (axis.output > 0 && (covered(axis, 0).size() <= 0 || covered(axis, axis.output - 1).size() <= 0)) {
      throw InvalidArgument("a pooling window of size {} covers none of the {} inputs. Use less padding.", axis.size,
                            axis.input);
    }
  }
}

template <class T>
class Pooling {
 public:
  Pooling(const Pool& pool, T lowest)
      : pool_(pool),
        kernel_(pool_kernel<T>(pool.pass)),
        lowest_(lowest),
        accumulates_(is_gradient(pool) && !std::ranges::all_of(pool.window, covers_each_input_once)) {}

  void operator()(const StepArgs& args) const {
    const Window& w = pool_.window;
    const int64_t image_rows = w[2].output > 0 ? w[0].output * w[1].output : 0;
    // This is the time to fetch a line from another core. Threads that shared the input's making should share its
    // reading.
    constexpr int64_t line_cycles = 48;
    int64_t row_cycles = w[2].output * ceil_div<int64_t>(pool_.channels * sizeof(T), cache_line_bytes) * line_cycles;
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
  void run_rows(const StepArgs& args, Range rows) const {
    const Window& w = pool_.window;
    PoolRow<T> row{.width = w[2],
                   .channels = pool_.channels,
                   .x = static_cast<const T*>(args.inputs[0]),
                   .dx = static_cast<T*>(args.outputs[0]),
                   .lowest = lowest_,
                   .gate_by_input = pool_.gate_by_input,
                   .accumulate = accumulates_};
    auto* offsets =
        workspace<int64_t>(Workspace::left, std::min(w[0].size, w[0].input) * std::min(w[1].size, w[1].input));
    for (int64_t index = rows.begin; index < rows.end; ++index) {
      const int64_t image = index / w[1].output / w[0].output;
      const Range planes = covered(w[0], index / w[1].output % w[0].output);
      const Range lines = covered(w[1], index % w[1].output);
      size_t count = 0;
      for (int64_t z = planes.begin; z < planes.end; ++z) {
        for (int64_t y = lines.begin; y < lines.end; ++y) {
          offsets[count++] = ((image * w[0].input + z) * w[1].input + y) * w[2].input * pool_.channels;
        }
      }
      row.input_rows = {offsets, count};
      const int64_t start = index * w[2].output * pool_.channels;
      if (is_gradient(pool_)) {
        row.dy = static_cast<const T*>(args.inputs[pool_.pass == Pool::Pass::max_gradient ? 1 : 0]) + start;
      } else {
        row.y = static_cast<T*>(args.outputs[0]) + start;
      }
      kernel_(row);
    }
  }

  Pool pool_;
  PoolKernel<T> kernel_;
  T lowest_;
  bool accumulates_;
};

/// Pools arrays of `pool.dtype` as `T`.
template <class T>
Step prepare_as(const Pool& pool, const StepOptions& options, T lowest = std::numeric_limits<T>::lowest()) {
  Step step{.run = Pooling<T>(pool, lowest)};
  const DType dtype = unquantized(pool.dtype);
  if (dtype == dtype_of<T>) return step;
  const int64_t x = pool.batch * input_pixels(pool.window) * pool.channels;
  const int64_t y = pool.batch * output_pixels(pool.window) * pool.channels;
  if (pool.pass == Pool::Pass::max_gradient) return through_type(dtype, dtype_of<T>, step, {x, y}, x, options);
  return through_type(dtype, dtype_of<T>, step, {is_gradient(pool) ? y : x}, is_gradient(pool) ? x : y, options);
}

}  // namespace

Step prepare(const Pool& pool, const StepOptions& options) {
  const DType dtype = unquantized(pool.dtype);
  const bool is_average = pool.pass == Pool::Pass::average || pool.pass == Pool::Pass::average_gradient;
  const DTypeSet supported = is_average ? floats : floats | integers;
  if (!supported.contains(dtype)) throw_unsupported(pool.dtype, supported);
  if (pool.batch == 0 || pool.channels == 0) return idle_step();
  if ((is_gradient(pool) ? input_pixels(pool.window) : output_pixels(pool.window)) == 0) return idle_step();
  check_windows(pool.window);

  switch (dtype) {
    case DType::float32:
      return prepare_as<float>(pool, options);
    case DType::float64:
      return prepare_as<double>(pool, options);
    case DType::float16:
      return prepare_as<float>(pool, options, -0x1.ffcp15F);
    case DType::bfloat16:
      return prepare_as<float>(pool, options, -0x1.fep127F);
    case DType::uint64:
      return prepare_as<uint64_t>(pool, options);
    default:
      // A float holds any short integer, but sums of gradients have to wrap.
      if (size_of(dtype) <= 2 && !is_gradient(pool)) return prepare_as<float>(pool, options);
      return prepare_as<int64_t>(pool, options);
  }
}

}  // namespace runnel
