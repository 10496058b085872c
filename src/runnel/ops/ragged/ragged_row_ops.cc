// Ops that make the rows of a ragged tensor, pick some, or list their values by coordinates.

#include <array>
#include <cmath>
#include <utility>
#include <vector>

#include "runnel/graph/operators.h"
#include "runnel/ops/array/moving.h"
#include "runnel/ops/math/arithmetic.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/ragged/ragged.h"
#include "runnel/ops/ragged/row_splits.h"
#include "runnel/ops/sparse/coo.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {
namespace {

/// The shape that the vectors among the inputs share, or that of one row if all are scalars.
Shape range_rows(const ShapeContext& c) {
  Shape rows{unknown};
  int scalars = 0;
  for (int input = 0; input < c.input_count(); ++input) {
    if (c.shape(input).is_scalar()) {
      ++scalars;
    } else {
      rows = merge(rows, c.with_rank(input, 1, "a bound or step that is not a scalar"));
    }
  }
  return scalars == c.input_count() ? Shape{1} : rows;
}

void range_rule(ShapeContext& c) {
  c.set_output(0, {add_sizes(range_rows(c)[0], 1)});
  c.set_output(1, {unknown});
}

template <class T>
int64_t range_length(T start, T limit, T delta) {
  if (delta == 0) throw InvalidArgument("the step from {} to {} must not be zero", start, limit);
  if (delta > 0 ? limit <= start : limit >= start) return 0;
  if constexpr (std::is_integral_v<T>) {
    const auto magnitude = [delta](uint64_t x) { return delta > 0 ? x : -x; };
    const uint64_t steps = (magnitude(static_cast<uint64_t>(limit) - start) - 1) / magnitude(delta);
    if (steps < INT64_MAX) return static_cast<int64_t>(steps) + 1;
  } else {
    const T length = std::ceil((limit - start) / delta);
    if (length < static_cast<T>(INT64_MAX)) return static_cast<int64_t>(length);
  }
  throw InvalidArgument("the range from {} to {} by {} is too long", start, limit, delta);
}

// As in TensorFlow, each value is the one before plus the step, and so gathers rounding errors.
template <class T>
void fill_ranges(KernelContext& c) {
  const Shape rows{c.output_shape(0)[0] - 1};
  std::array<Tensor, 3> inputs;
  for (int i = 0; i < 3; ++i) inputs[i] = converted(c.input(i), dtype_of<T>, rows, c.pool());
  const std::span<const T> starts = inputs[0].values<T>();
  const std::span<const T> limits = inputs[1].values<T>();
  const std::span<const T> deltas = inputs[2].values<T>();
  Places splits(rows[0] + 1);
  for (size_t row = 0; row < starts.size(); ++row) {
    splits[row + 1] = add_sizes(splits[row], range_length(starts[row], limits[row], deltas[row]));
  }
  c.set_output(0, Tensor::from_indices(c.output_dtype(0), splits, c.output_shape(0)));
  Tensor values(dtype_of<T>, {splits.back()});
  T* const written = values.values<T>().data();
  c.pool().for_ranges(rows[0], 2 * mean_row_length(splits), [&](int64_t first, int64_t last) {
    for (int64_t row = first; row < last; ++row) {
      T value = starts[row];
      for (int64_t i = splits[row], end = splits[row + 1]; i < end; ++i) {
        written[i] = std::exchange(value, wrapping_sum(value, deltas[row]));
      }
    }
  });
  c.set_output(1, converted(values, c.output_dtype(1), values.shape(), c.pool()));
}

void range_kernel(KernelContext& c) {
  const DType dtype = c.output_dtype(1) == DType::bfloat16 ? DType::float32 : c.output_dtype(1);
  dispatch<Join<Types<float, double>, Indices>>(dtype, [&]<class T>() { fill_ranges<T>(c); });
}

void gather_rule(ShapeContext& c) {
  const int ragged_rank = c.input_count() - 2;
  const int output_rank = c.output_count() - 1;
  const Shape& values = ragged_values_shape(c, ragged_rank);
  if (output_rank < ragged_rank - 1) {
    throw InvalidArgument("picking rows of ragged rank {} cannot give ragged rank {}", ragged_rank, output_rank);
  }
  const Shape indices = c.with_rank(ragged_rank + 1, output_rank - ragged_rank + 1, "indices");
  for (int level = 0; level < output_rank; ++level) {
    c.set_output(level, {level < indices.rank() ? add_sizes(indices.slice(0, level + 1).size(), 1) : unknown});
  }
  if (values.has_rank()) c.set_output(output_rank, with_size(values, 0, unknown));
}

/// The items from `first` up to but not including `last`: rows of some level, or values.
struct Run {
  int64_t first;
  int64_t last;
};

/// The splits of the rows in `runs`, which then become the runs of those rows' items.
Dims descend(std::vector<Run>& runs, const Dims& splits) {
  Dims picked{0};
  for (Run& run : runs) {
    const int64_t shift = picked.back() - splits[run.first];
    for (int64_t row = run.first; row < run.last; ++row) picked.push_back(splits[row + 1] + shift);
    run = {splits[run.first], splits[run.last]};
  }
  return picked;
}

Tensor joined_runs(const Tensor& values, const std::vector<Run>& runs, ThreadPool& pool) {
  Places starts{0};
  for (const Run& run : runs) starts.push_back(starts.back() + run.last - run.first);
  Tensor result(values.dtype(), with_size(values.shape(), 0, starts.back()));
  if (result.size() == 0) return result;
  const int64_t width = result.size() / starts.back();
  const auto row_bytes = static_cast<int64_t>(width * size_of(values.dtype()));
  pool.for_ranges(std::ssize(runs), 20 + mean_row_length(starts) * row_bytes / 8, [&](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) {
      copy_elements(values.dtype(), values.bytes().data() + runs[i].first * row_bytes,
                    result.bytes().data() + starts[i] * row_bytes, (starts[i + 1] - starts[i]) * width);
    }
  });
  return result;
}

void gather_kernel(KernelContext& c) {
  const Ragged source(c, c.input_count() - 2);
  const Tensor& indices = c.input(c.input_count() - 1);
  std::vector<Run> runs;
  runs.reserve(indices.size());
  for (const int64_t row : indices.as_indices()) {
    if (row < 0 || row >= source.row_count())
      throw InvalidArgument("index {} is not in [0, {})", row, source.row_count());
    runs.push_back({row, row + 1});
  }
  std::vector<Dims> levels = uniform_levels(indices.shape());
  for (const Dims& splits : source.levels) levels.push_back(descend(runs, splits));
  if (indices.rank() == 0) levels.erase(levels.begin());
  Ragged(std::move(levels), joined_runs(source.values, runs, c.pool())).set_outputs(c);
}

void gather_gradient(GradientContext& g) {
  const int ragged_rank = g.input_count() - 2;
  const AnyOperand splits = cast<int64_t>(value_splits(g, ragged_rank));
  const AnyOperand rows = reshape(g.input(ragged_rank + 1), {-1});
  const AnyOperand starts = gather(splits, rows, 0);
  const AnyOperand sources =
      apply_op("RaggedRange", {starts, gather(splits, rows + 1, 0), ones_like(starts)}).outputs[1];
  g.set_sparse(ragged_rank, {g.upstream(g.output_count() - 1), sources, shape<int64_t>(g.input(ragged_rank))});
}

/// The indices and the dense shape of the sparse tensor that these levels and values of this shape make.
std::pair<Tensor, Tensor> sparse_layout(std::span<const Dims> levels, const Shape& values) {
  Dims sizes{std::ssize(levels[0]) - 1};
  Tensor indices = first_indices(sizes, sizes[0]);
  for (const Dims& splits : levels) {
    indices = indices_within_rows(indices, splits);
    sizes.push_back(longest_row(splits));
  }
  for (const int64_t size : values.slice(1, values.rank())) {
    indices = indices_within_rows(indices, even_splits(indices.shape()[0], values.size() == 0 ? 0 : size));
    sizes.push_back(size);
  }
  return {indices, Tensor::from<int64_t>(sizes, {std::ssize(sizes)})};
}

/// Gives a small tensor's indices and shape as values, since later shapes in a graph depend on them.
void infer_sparse_layout(ShapeContext& c, const Shape& values) {
  if (!values.is_known() || std::max(values.size(), values[0]) > max_inferred_entries) return;
  std::vector<Dims> levels;
  for (int level = 0; level + 1 < c.input_count(); ++level) {
    const Tensor* splits = c.value(level);
    if (!splits || splits->size() > max_inferred_entries) return;
    levels.push_back(splits->as_indices());
  }
  check_levels(levels, values);
  const auto [indices, dense_shape] = sparse_layout(levels, values);
  c.set_value(0, indices);
  c.set_value(2, dense_shape);
}

void to_sparse_rule(ShapeContext& c) {
  const int ragged_rank = c.input_count() - 1;
  const Shape& values = ragged_values_shape(c, ragged_rank);
  CooSizes{values.size(), add_sizes(values.rank(), ragged_rank)}.set_outputs(c);
  if (!c.running()) infer_sparse_layout(c, values);
}

void to_sparse_kernel(KernelContext& c) {
  const Ragged ragged(c, c.input_count() - 1);
  const auto [indices, dense_shape] = sparse_layout(ragged.levels, ragged.values.shape());
  c.set_output(0, indices);
  c.set_output(1, ragged.values.reshaped(c.output_shape(1)));
  c.set_output(2, dense_shape);
}

void to_sparse_gradient(GradientContext& g) {
  const int values = g.input_count() - 1;
  g.set(values, reshape(g.upstream(1), shape<int64_t>(g.input(values))));
}

}  // namespace

OpTable ragged_row_ops() {
  return {{.name = "RaggedRange", .shape = range_rule, .kernel = plain_kernel(range_kernel), .gradient = no_gradient},
          {.name = "RaggedGather",
           .shape = gather_rule,
           .kernel = plain_kernel(gather_kernel),
           .gradient = gather_gradient},
          {.name = "RaggedTensorToSparse",
           .shape = to_sparse_rule,
           .kernel = plain_kernel(to_sparse_kernel),
           .gradient = to_sparse_gradient}};
}

}  // namespace runnel
