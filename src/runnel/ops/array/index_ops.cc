// Ops that find, pick or place slices by lists of indices.

#include <algorithm>
#include <numeric>

#include "runnel/graph/gradient_context.h"
#include "runnel/graph/operators.h"
#include "runnel/ops/array/moving.h"
#include "runnel/ops/array/top_k.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {
namespace {

Shape axes_from(const Shape& shape, int64_t first) { return shape.slice(static_cast<int>(first), shape.rank()); }

void copy_row(const Tensor& from, int64_t from_row, Tensor& to, int64_t to_row, int64_t width) {
  const auto bytes = width * static_cast<int64_t>(size_of(from.dtype()));
  if (bytes == 0) return;
  copy_elements(from.dtype(), from.bytes().data() + from_row * bytes, to.bytes().data() + to_row * bytes, width);
}

void where_kernel(KernelContext& c) {
  const Tensor& input = c.input(0);
  const Shape& shape = input.shape();
  const Tensor plain = input.reinterpreted(unquantized(input.dtype()), shape);
  const Tensor flags = converted(plain, DType::boolean, shape, c.pool());
  const auto is_set = flags.values<bool>();
  int64_t* next = c.allocate_output(0, {std::ranges::count(is_set, true), shape.rank()}).values<int64_t>().data();
  Dims position(shape.rank(), 0);
  for (const bool flag : is_set) {
    if (flag) next = std::ranges::copy(position, next).out;
    for (int axis = shape.rank() - 1; axis >= 0 && ++position[axis] == shape[axis]; --axis) position[axis] = 0;
  }
}

/// The shape of the slice of `data` that each element of `indices` stands for.
Shape slice_shape(const Shape& data, const Shape& indices) {
  if (!data.has_rank() || !indices.has_rank()) return Shape::unknown_rank();
  if (data.rank() < indices.rank() || !data.slice(0, indices.rank()).compatible_with(indices)) {
    throw InvalidArgument("the shape {} of the data must start with the shape {} of its indices", data, indices);
  }
  return axes_from(data, indices.rank());
}

int64_t rows_to_hold(const Tensor& indices) {
  const auto values = indices.values<int32_t>();
  if (values.empty()) return 0;
  const auto [low, high] = std::ranges::minmax(values);
  if (low < 0) throw InvalidArgument("index {} must not be negative", low);
  return int64_t{high} + 1;
}

void stitch_rule(ShapeContext& c) {
  const int count = c.input_count() / 2;
  Shape slice = Shape::unknown_rank();
  int64_t rows = 0;
  for (int i = 0; i < count; ++i) {
    slice = merge(slice, slice_shape(c.shape(count + i), c.shape(i)));
    const Tensor* indices = rows == unknown || c.running() ? nullptr : c.value(i);
    rows = indices ? std::max(rows, rows_to_hold(*indices)) : unknown;
  }
  c.set_output(0, concatenate({rows}, slice));
}

void stitch_kernel(KernelContext& c) {
  const int count = c.input_count() / 2;
  int64_t rows = 0;
  for (int i = 0; i < count; ++i) rows = std::max(rows, rows_to_hold(c.input(i)));
  Tensor& output = c.allocate_output(0, with_size(c.output_shape(0), 0, rows));
  if (output.size() == 0) return;
  fill_with(output, Tensor::zeros(output.dtype(), {}), c.pool());
  for (int i = 0; i < count; ++i) {
    int64_t next = 0;
    for (const int32_t row : c.input(i).values<int32_t>())
      copy_row(c.input(count + i), next++, output, row, output.size() / rows);
  }
}

// As in TensorFlow, a slice that a later one overwrote still gets its place's gradient.
void stitch_gradient(GradientContext& g) {
  const int count = g.input_count() / 2;
  for (int i = 0; i < count; ++i) {
    if (g.needs(count + i)) g.set(count + i, gather(g.upstream(), g.input(i), 0));
  }
}

void partition_rule(ShapeContext& c) {
  const Shape slice = slice_shape(c.shape(0), c.shape(1));
  const Tensor* parts = c.running() ? nullptr : c.value(1);
  for (int i = 0; i < c.output_count(); ++i) {
    c.set_output(i, concatenate({parts ? std::ranges::count(parts->values<int32_t>(), i) : unknown}, slice));
  }
}

void partition_kernel(KernelContext& c) {
  const auto parts = c.input(1).values<int32_t>();
  std::vector<Dims> rows(c.output_count());
  for (int64_t i = 0; i < std::ssize(parts); ++i) {
    if (parts[i] < 0 || parts[i] >= c.output_count()) {
      throw InvalidArgument("partition {}, at position {}, is out of range for {} partitions", parts[i], i,
                            rows.size());
    }
    rows[parts[i]].push_back(i);
  }
  for (int i = 0; i < c.output_count(); ++i) {
    Tensor& output = c.allocate_output(i, with_size(c.output_shape(i), 0, std::ssize(rows[i])));
    if (output.size() == 0) continue;
    gather_rows(c.input(0), AroundAxis(with_size(output.shape(), 0, std::ssize(parts)), 0), rows[i], output, c.pool());
  }
}

void partition_gradient(GradientContext& g) {
  const AnyOperand& parts = g.input(1);
  const AnyOperand positions = reshape(math::range(0, size(parts), 1), shape(parts));
  const auto places = dynamic_partition(positions, parts, {.num_partitions = g.output_count()});
  std::vector<AnyOperand> upstream;
  upstream.reserve(g.output_count());
  for (int i = 0; i < g.output_count(); ++i) upstream.push_back(g.upstream(i));
  g.set(0, reshape(dynamic_stitch(places, upstream), shape(g.input(0))));
}

void top_k_rule(ShapeContext& c) {
  const Shape& input = c.with_min_rank(0, 1, "input");
  if (c.input_count() > 1) c.with_rank(1, 0, "k");
  const std::optional<int64_t> k = c.input_count() > 1 ? c.index(1) : c.attr<int64_t>("k");
  if (k && (*k < 0 || (input[-1] != unknown && *k > input[-1]))) {
    throw InvalidArgument("k is {}, but must be from 0 to the last size of shape {}", *k, input);
  }
  if (!input.has_rank()) return;
  for (const int output : {0, 1}) c.set_output(output, with_size(input, input.rank() - 1, k.value_or(unknown)));
}

void top_k_kernel(KernelContext& c) {
  const Tensor places = take_top_k(c.input(0), c.output(0), c.pool());
  c.set_output(1, converted(places, c.output_dtype(1), places.shape(), c.pool()));
}

void top_k_gradient(GradientContext& g) {
  const AnyOperand sizes = shape<int64_t>(g.input(0));
  const AnyOperand count = size<int64_t>(g.input(0));
  const AnyOperand starts = math::range(int64_t{0}, count, math::maximum(sizes[{-1}], 1));
  const AnyOperand places =
      reshape(cast<int64_t>(g.output(1)), pack({size<int64_t>(starts), shape<int64_t>(g.output(1))[{-1}]})) +
      expand_dims(starts, 1);
  g.set(0, reshape(math::unsorted_segment_sum(reshape(g.upstream(), {-1}), reshape(places, {-1}), count), sizes));
}

}  // namespace

OpTable index_ops() {
  OpTable table{
      {.name = "Where",
       .shape = [](ShapeContext& c) { c.set_output(0, {unknown, c.shape(0).rank()}); },
       .kernel = plain_kernel(where_kernel),
       .gradient = no_gradient},
      {.name = "DynamicPartition",
       .shape = partition_rule,
       .kernel = plain_kernel(partition_kernel),
       .gradient = partition_gradient},
  };
  for (const char* name : {"DynamicStitch", "ParallelDynamicStitch"}) {
    table.push_back(
        {.name = name, .shape = stitch_rule, .kernel = plain_kernel(stitch_kernel), .gradient = stitch_gradient});
  }
  for (const char* name : {"TopK", "TopKV2"}) {
    table.push_back(
        {.name = name, .shape = top_k_rule, .kernel = plain_kernel(top_k_kernel), .gradient = top_k_gradient});
  }
  return table;
}

}  // namespace runnel
