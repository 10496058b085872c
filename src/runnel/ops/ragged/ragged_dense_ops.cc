// Padding a ragged tensor into a dense one.

#include <algorithm>
#include <string>
#include <vector>

#include "runnel/api/core.h"
#include "runnel/api/math.h"
#include "runnel/graph/gradient_context.h"
#include "runnel/graph/operators.h"
#include "runnel/ops/array/moving.h"
#include "runnel/ops/array/picking.h"
#include "runnel/ops/array/row_copier.h"
#include "runnel/ops/ragged/row_splits.h"

namespace runnel {
namespace {

constexpr int first_partition_input = 3;

/// How the inputs from `first_partition_input` on divide the values, from the outermost axis inwards.
struct Partitions {
  explicit Partitions(const Attrs& attrs) {
    const auto& types = attrs.get<std::vector<std::string>>("row_partition_types");
    has_row_count = !types.empty() && types[0] == "FIRST_DIM_SIZE";
    for (size_t i = has_row_count; i < types.size(); ++i) {
      if (types[i] != "ROW_SPLITS" && types[i] != "VALUE_ROWIDS") {
        throw InvalidArgument("partition {} is {:?}, and must be ROW_SPLITS or VALUE_ROWIDS", i, types[i]);
      }
      is_splits.push_back(types[i] == "ROW_SPLITS");
    }
    if (is_splits.empty() || (!has_row_count && !is_splits[0])) {
      throw InvalidArgument("the partitions must start with ROW_SPLITS, or with FIRST_DIM_SIZE and then one more");
    }
    if (const int64_t count = attrs.get<int64_t>("num_row_partition_tensors"); count != std::ssize(types)) {
      throw InvalidArgument("there are {} partition types for {} tensors", types.size(), count);
    }
  }

  int ragged_rank() const { return static_cast<int>(is_splits.size()); }
  int input_of(int level) const { return first_partition_input + has_row_count + level; }

  bool has_row_count;
  std::vector<bool> is_splits;
};

void to_tensor_rule(ShapeContext& c) {
  const Partitions partitions(c.attrs());
  if (partitions.has_row_count) c.with_rank(first_partition_input, 0, "the number of rows");
  for (int level = 0; level < partitions.ragged_rank(); ++level)
    c.with_rank(partitions.input_of(level), 1, "a partition");
  const Shape& values = c.with_min_rank(1, 1, "values");
  const Shape asked = c.shape_value(0);
  if (!values.has_rank()) return c.set_output(0, asked);
  const Shape element = values.slice(1, values.rank());
  const Shape possible = concatenate(Shape::of_rank(partitions.ragged_rank() + 1), element);
  if (!asked.compatible_with(possible))
    throw InvalidArgument("a ragged tensor of shape {} cannot become {}", possible, asked);
  if (c.shape(2).has_rank() && !broadcast(c.shape(2), element).compatible_with(element)) {
    throw InvalidArgument("a default of shape {} cannot be broadcast to an element's shape {}", c.shape(2), element);
  }
  c.set_output(0, merge(asked, possible));
}

/// The row splits of each ragged axis, checked against one another and the values.
std::vector<Dims> read_levels(const KernelContext& c, const Partitions& partitions) {
  const Tensor& first = c.input(first_partition_input);
  int64_t rows = partitions.has_row_count ? first.as_index() : first.size() - 1;
  if (rows < 0) throw InvalidArgument("the first partition gives {} rows", rows);
  std::vector<Dims> levels;
  for (int level = 0; level < partitions.ragged_rank(); ++level) {
    const Tensor& given = c.input(partitions.input_of(level));
    const Dims& splits = levels.emplace_back(
        partitions.is_splits[level] ? given.as_indices()
                                    : splits_of_row_ids(wide_indices(given, c.pool()).values<int64_t>(), rows));
    if (std::ssize(splits) != rows + 1) throw InvalidArgument("{} rows cannot have {} splits", rows, splits.size());
    rows = splits.back();
    check_row_splits(splits, rows);
  }
  if (rows > c.input(1).shape()[0]) {
    throw InvalidArgument("the partitions cover {} values, but there are only {}", rows, c.input(1).shape()[0]);
  }
  return levels;
}

void fill_with_default(Tensor& dense, const Tensor& fallback, const Shape& element, ThreadPool& pool) {
  if (fallback.size() == 1) return fill_with(dense, fallback.reshaped({}), pool);
  const RowCopier copy_element(fallback, dense, 1);
  for (int64_t i = 0; i < element.size(); ++i) copy_element(broadcast_source(fallback.shape(), element, i), i);
  const RowCopier copy_row(dense, dense, element.size());
  for (int64_t row = 1, rows = dense.size() / element.size(); row < rows; ++row) copy_row(0, row);
}

/// Copies what fits of one row of the first level. `place` counts rows over the dense axes before that level's.
void place_row(std::span<const Dims> levels, const int64_t* sizes, int64_t row, int64_t place, const RowCopier& copy) {
  const int64_t start = levels[0][row];
  const int64_t kept = std::min(*sizes, levels[0][row + 1] - start);
  if (levels.size() == 1) return copy.several(start, place * *sizes, kept);
  for (int64_t i = 0; i < kept; ++i) place_row(levels.subspan(1), sizes + 1, start + i, place * *sizes + i, copy);
}

Kernel to_tensor_kernel(const Attrs& attrs) {
  return [partitions = Partitions(attrs)](KernelContext& c) {
    const std::vector<Dims> levels = read_levels(c, partitions);
    const int64_t rows = std::ssize(levels[0]) - 1;
    Dims dims = c.output_shape(0).dims();
    for (int axis = 0; axis <= partitions.ragged_rank(); ++axis) {
      if (dims[axis] == unknown) dims[axis] = axis == 0 ? rows : longest_row(levels[axis - 1]);
    }
    Tensor& dense = c.output_shape(0).is_known() ? c.output(0) : c.allocate_output(0, dims);
    if (dense.size() == 0) return;
    const Shape element = c.input(1).shape().slice(1, c.input(1).rank());
    fill_with_default(dense, c.input(2), element, c.pool());
    const RowCopier copy(c.input(1), dense, element.size());
    c.pool().for_ranges(std::min(rows, dims[0]), 20 + dense.size() / dims[0] / 4, [&](int64_t first, int64_t last) {
      for (int64_t row = first; row < last; ++row) place_row(levels, &dims[1], row, row, copy);
    });
  };
}

// Padding the values' numbers in the same way shows where each went. Number 0 is the default.
void to_tensor_gradient(GradientContext& g) {
  const AnyOperand count = gather(shape<int64_t>(g.input(1)), 0, 0) + 1;
  const AnyOperand zero = zeros_like(count);
  const AnyOperand numbers = math::range(zero + 1, count, zero + 1);
  const AnyOperand outer_axes = math::range(zero, zero + (Partitions(g.attrs()).ragged_rank() + 1), zero + 1);
  std::vector<AnyOperand> inputs{gather(shape<int64_t>(g.upstream()), outer_axes, 0), numbers, zero};
  for (int i = first_partition_input; i < g.input_count(); ++i) inputs.push_back(g.input(i));
  const AnyOperand sources =
      apply_op("RaggedTensorToTensor", inputs, {{"row_partition_types", g.attrs().at("row_partition_types")}})
          .outputs[0];
  const AnyOperand sums = math::unsorted_segment_sum(g.upstream(), sources, count);
  g.set(1, gather(sums, numbers, 0));
  g.set(2, sum_to_shape_of(gather(sums, 0, 0), g.input(2)));
}

}  // namespace

OpTable ragged_dense_ops() {
  return {{.name = "RaggedTensorToTensor",
           .shape = to_tensor_rule,
           .kernel = to_tensor_kernel,
           .gradient = to_tensor_gradient}};
}

}  // namespace runnel
