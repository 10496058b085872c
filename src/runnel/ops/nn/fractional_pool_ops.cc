// Pooling by a ratio that need not be whole, over cells whose borders are drawn at random (Graham, "Fractional
// Max-Pooling", 2014). Given seeds, the borders are the ones that TensorFlow draws.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "runnel/base/memory.h"
#include "runnel/compute/window/pool.h"
#include "runnel/graph/call.h"
#include "runnel/graph/gradient_context.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/nn/window.h"
#include "runnel/ops/random/random_stream.h"

namespace runnel {
namespace {

void check_attributes(const ShapeContext& c) {
  const auto& ratios = c.attr<std::vector<float>>("pooling_ratio");
  if (ratios.size() != 4 || !std::ranges::all_of(ratios, [](float ratio) { return ratio >= 1; })) {
    throw InvalidArgument("pooling_ratio is {}, but needs 4 numbers of at least 1.", c.attrs().at("pooling_ratio"));
  }
  if (ratios.front() != 1 || ratios.back() != 1) {
    throw Unimplemented("pooling_ratio is {}, but must be 1 for the batch and the channels.",
                        c.attrs().at("pooling_ratio"));
  }
  if (!c.attr<bool>("deterministic") && (c.attr<int64_t>("seed") != 0 || c.attr<int64_t>("seed2") != 0)) {
    throw InvalidArgument("seed and seed2 must be zero unless deterministic is set.");
  }
}

void forward_shape(ShapeContext& c) {
  check_attributes(c);
  Dims sizes = c.with_rank(0, 4, "value").dims();
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] == unknown) continue;
    const float ratio = c.attr<std::vector<float>>("pooling_ratio")[axis];
    // TensorFlow divides in single precision.
    const float size = static_cast<float>(sizes[axis]) / ratio;
    if (size < 1) {
      throw InvalidArgument("value {} is smaller than the pooling ratio of {} along axis {}.", c.shape(0), ratio, axis);
    }
    if (size < static_cast<float>(sizes[axis])) sizes[axis] = static_cast<int64_t>(size);
  }
  c.set_output(0, sizes);
  for (const int axis : {1, 2}) c.set_output(axis, {sizes[axis] == unknown ? unknown : sizes[axis] + 1});
}

/// Cells of the two nearest whole sizes, in shuffled order.
void shuffle_borders(int64_t length, Philox& stream, std::span<int64_t> borders) {
  const std::span<int64_t> sizes = borders.subspan(1);
  const int64_t count = std::ssize(sizes);
  for (int64_t i = 0; i < count; ++i) sizes[i] = length / count + (i < length % count ? 1 : 0);
  RandomNumbers numbers(stream);
  for (int64_t i = 0; i + 1 < count; ++i) std::swap(sizes[i], sizes[i + numbers.word() % (count - i)]);
  stream = stream.skipped(ceil_div<uint64_t>(count, std::tuple_size_v<Philox::Block>));
  borders[0] = 0;
  std::partial_sum(borders.begin(), borders.end(), borders.begin());
}

/// Evenly spaced borders with one random phase, rounded.
void space_borders(int64_t length, Philox& stream, std::span<int64_t> borders) {
  const int64_t count = std::ssize(borders) - 1;
  const int64_t least = length / count;
  const double spacing = static_cast<double>(length) / static_cast<double>(count);
  // A later phase would make the first cell too large, or the last too small.
  const double latest = std::min(static_cast<double>(least + 2) / spacing - 1,
                                 static_cast<double>(length + 1 - least) / spacing - static_cast<double>(count - 1));
  const double phase = RandomNumbers(stream).uniform_double() * latest;
  stream = stream.skipped(1);
  for (int64_t i = 1; i < count; ++i) {
    borders[i] = static_cast<int64_t>(std::ceil(spacing * (static_cast<double>(i) + phase))) - 1;
  }
  borders.front() = 0;
  borders.back() = length;
}

/// A deterministic op starts each run at the same place, even if it has no seeds.
Philox starting_stream(const Attrs& attrs, const KernelContext& c) {
  return NodeSeeds(attrs).reserve(c,
                                  attrs.get<bool>("deterministic") ? 0 : c.output_shape(1)[0] + c.output_shape(2)[0]);
}

std::vector<Range> cells_between(const Tensor& sequence, int64_t length, int64_t count, bool overlaps) {
  const auto borders = sequence.values<int64_t>();
  if (std::ssize(borders) <= count || std::ranges::min(borders) < 0) {
    throw InvalidArgument("a pooling sequence for {} cells needs {} borders, none negative, but is {}.", count,
                          count + 1, sequence);
  }
  std::vector<Range> cells(count);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t end = std::min(std::min(borders[i + 1], length) + (overlaps ? 1 : 0), length);
    cells[i] = {std::min(borders[i], end), end};
  }
  return cells;
}

/// The cells between the borders of the rows and of the columns.
class Grid {
 public:
  Grid(const Attrs& attrs, const Shape& input, const Shape& output, const Tensor& rows, const Tensor& columns)
      : pool_{.batch = input[0], .channels = input[3]} {
    for (const int axis : {1, 2}) {
      cells_[axis] =
          cells_between(axis == 1 ? rows : columns, input[axis], output[axis], attrs.get<bool>("overlapping"));
      WindowAxis& window = pool_.window[axis] = {.input = input[axis], .output = output[axis]};
      for (const Range cell : cells_[axis]) window.size = std::max(window.size, cell.size());
    }
  }

  /// As in TensorFlow, integers are averaged as integers, but their gradient is shared out in doubles.
  Tensor run(Pool::Pass pass, std::initializer_list<Tensor> inputs, const Shape& shape, ThreadPool& threads) const {
    const DType dtype = inputs.begin()->dtype();
    Pool pool = pool_;
    pool.pass = pass;
    pool.dtype = pass == Pool::Pass::average_gradient && integers.contains(dtype) ? DType::float64 : dtype;
    const Tensor first = converted(*inputs.begin(), pool.dtype, inputs.begin()->shape(), threads);
    Tensor result(pool.dtype, shape);
    run_uneven_pool(pool, cells_, std::array{first.data(), std::rbegin(inputs)->data()}, result.data(), threads);
    return converted(result, dtype, shape, threads);
  }

 private:
  Pool pool_;
  PoolCells cells_;
};

OpSpec forward_op(std::string_view name, Pool::Pass pass, void (*gradient)(GradientContext&)) {
  const auto kernel = [pass](const Attrs& attrs) -> Kernel {
    return [pass, attrs](KernelContext& c) {
      const Tensor& input = c.input(0);
      const auto draw = attrs.get<bool>("pseudo_random") ? space_borders : shuffle_borders;
      Philox stream = starting_stream(attrs, c);
      for (const int axis : {1, 2}) draw(input.shape()[axis], stream, c.output(axis).values<int64_t>());
      const Grid grid(attrs, input.shape(), c.output_shape(0), c.output(1), c.output(2));
      c.set_output(0, grid.run(pass, {input}, c.output_shape(0), c.pool()));
    };
  };
  return {.name = name, .shape = forward_shape, .kernel = kernel, .gradient = gradient, .traits = {.impure = true}};
}

void max_gradient(GradientContext& g) {
  g.set(0, apply_with_window("FractionalMaxPoolGrad", {g.input(0), g.output(0), g.upstream(), g.output(1), g.output(2)},
                             g.attrs()));
}

void average_gradient(GradientContext& g) {
  const AnyOperand sizes = apply_op("Shape", {g.input(0)}, {{"out_type", DType::int64}}).outputs[0];
  g.set(0, apply_with_window("FractionalAvgPoolGrad", {sizes, g.upstream(), g.output(1), g.output(2)}, g.attrs()));
}

/// Both gradient ops end with `out_backprop` and the two sequences.
void set_gradient_shape(ShapeContext& c, const Shape& input) {
  const Shape dy = c.with_rank(c.input_count() - 3, 4, "out_backprop");
  check_matches_result(dy, {input[0], unknown, unknown, input[3]}, "out_backprop");
  if (c.running() && dy.size() == 0 && input.size() != 0) {
    throw InvalidArgument("out_backprop {} is empty, but the input {} was not.", dy, input);
  }
  c.set_output(0, input);
}

Grid gradient_grid(const Attrs& attrs, const KernelContext& c) {
  const int dy = c.input_count() - 3;
  return {attrs, c.output_shape(0), c.input(dy).shape(), c.input(dy + 1), c.input(dy + 2)};
}

void max_grad_shape(ShapeContext& c) {
  check_matches_result(c.shape(2), c.with_rank(1, 4, "orig_output"), "out_backprop");
  set_gradient_shape(c, c.with_rank(0, 4, "orig_input"));
}

Kernel max_grad_kernel(const Attrs& attrs) {
  return [attrs](KernelContext& c) {
    c.set_output(0, gradient_grid(attrs, c).run(Pool::Pass::max_gradient, {c.input(0), c.input(2)}, c.output_shape(0),
                                                c.pool()));
  };
}

Kernel average_grad_kernel(const Attrs& attrs) {
  return [attrs](KernelContext& c) {
    c.set_output(0,
                 gradient_grid(attrs, c).run(Pool::Pass::average_gradient, {c.input(1)}, c.output_shape(0), c.pool()));
  };
}

}  // namespace

OpTable fractional_pool_ops() {
  return {
      forward_op("FractionalMaxPool", Pool::Pass::max, max_gradient),
      forward_op("FractionalAvgPool", Pool::Pass::average, average_gradient),
      {.name = "FractionalMaxPoolGrad", .shape = max_grad_shape, .kernel = max_grad_kernel},
      {.name = "FractionalAvgPoolGrad",
       .shape = [](ShapeContext& c) { set_gradient_shape(c, spelled_shape(c, 0, 4, "orig_input_tensor_shape")); },
       .kernel = average_grad_kernel},
  };
}

}  // namespace runnel
