// Ops that rearrange a sparse tensor, which is a matrix of indices, a vector of values and a shape.

#include <algorithm>
#include <numeric>
#include <vector>

#include "runnel/api/core.h"
#include "runnel/graph/gradient_context.h"
#include "runnel/graph/operators.h"
#include "runnel/ops/array/moving.h"
#include "runnel/ops/array/picking.h"
#include "runnel/ops/array/row_copier.h"
#include "runnel/ops/array/unravel.h"
#include "runnel/ops/math/arithmetic.h"
#include "runnel/ops/sparse/coo.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {
namespace {

void fill_rows_rule(ShapeContext& c) {
  const CooSizes input = CooSizes::of(c, 0);
  if (input.rank == 0) throw InvalidArgument("a sparse tensor of rank 0 has no rows");
  c.with_rank(3, 0, "default_value");
  c.set_output(0, {unknown, input.rank});
  c.set_output(1, {unknown});
  const Shape dense = c.running() ? Shape::unknown_rank() : c.shape_value(2);
  c.set_output(2, {dense[0]});
  c.set_output(3, {input.count});
}

/// A ragged tensor's row ids and number of rows serve as the indices and shape of a sparse vector.
void fill_ragged_rows_rule(ShapeContext& c) {
  const Shape entries = merge(c.with_rank(0, 1, "value_rowids"), c.with_rank(1, 1, "values"));
  c.with_rank(2, 0, "nrows");
  c.with_rank(3, 0, "default_value");
  for (const int output : {0, 1, 2}) c.set_output(output, {unknown});
  c.set_output(3, entries);
}

void fill_rows_kernel(KernelContext& c) {
  const std::span<const int64_t> indices = c.input(0).values<int64_t>();
  const int64_t count = c.input(1).size();
  const int64_t rank = c.input(2).size();
  const int64_t rows = c.input(2).values<int64_t>()[0];
  if (rows < 0) throw InvalidArgument("there cannot be {} rows", rows);
  const std::span<bool> is_empty = c.allocate_output(2, {rows}).values<bool>();
  std::vector<int64_t> places(rows);  // First the length of each row, and then where its next entry goes.
  for (int64_t i = 0; i < count; ++i) {
    const int64_t row = indices[i * rank];
    if (row < 0 || row >= rows) throw InvalidArgument("entry {} is in row {}, but there are {} rows", i, row, rows);
    ++places[row];
  }
  const int64_t total = count + std::ranges::count(places, 0);
  Tensor& new_indices = c.allocate_output(0, with_size(c.input(0).shape(), 0, total));
  Tensor& new_values = c.allocate_output(1, {total});
  const RowCopier copy_default(c.input(3), new_values, 1);
  int64_t* const written = new_indices.values<int64_t>().data();
  for (int64_t row = 0, next = 0; row < rows; ++row) {
    is_empty[row] = places[row] == 0;
    if (is_empty[row]) {
      std::fill_n(written + next * rank, rank, 0);
      written[next * rank] = row;
      copy_default(0, next);
    }
    next += std::max<int64_t>(std::exchange(places[row], next), 1);
  }
  const RowCopier copy_value(c.input(1), new_values, 1);
  const std::span<int64_t> moved_to = c.output(3).values<int64_t>();
  for (int64_t i = 0; i < count; ++i) {
    moved_to[i] = places[indices[i * rank]]++;
    for (int64_t axis = 0; axis < rank; ++axis) written[moved_to[i] * rank + axis] = indices[i * rank + axis];
    copy_value(i, moved_to[i]);
  }
}

void fill_rows_gradient(GradientContext& g) {
  const Results gradients = apply_op("SparseFillEmptyRowsGrad", {g.output(3), g.upstream(1)});
  g.set(1, gradients.outputs[0]);
  g.set(3, gradients.outputs[1]);
}

void fill_rows_grad_rule(ShapeContext& c) {
  c.with_rank(1, 1, "grad_values");
  c.set_output(0, c.with_rank(0, 1, "reverse_index_map"));
  c.set_output(1, {});
}

void fill_rows_grad_kernel(KernelContext& c) {
  const Tensor& upstream = c.input(1);
  const std::span<const int64_t> moved_to = c.input(0).values<int64_t>();
  check_rows(moved_to, upstream.size(), "reverse_index_map's entry");
  std::vector<bool> is_default(upstream.size(), true);
  for (const int64_t place : moved_to) is_default[place] = false;
  gather_rows(upstream, AroundAxis(upstream.shape(), 0), moved_to, c.output(0), c.pool());
  dispatch<Numbers>(upstream.dtype(), [&]<class T>() {
    Widened<T> sum{};
    const std::span<const T> values = upstream.values<T>();
    for (size_t i = 0; i < values.size(); ++i) {
      if (is_default[i]) sum = wrapping_sum<Widened<T>>(sum, values[i]);
    }
    c.output(1).values<T>()[0] = static_cast<T>(sum);
  });
}

void reshape_rule(ShapeContext& c) {
  const Shape indices = c.with_rank(0, 2, "input_indices");
  if (!c.with_rank(1, 1, "input_shape").compatible_with({indices[1]})) {
    throw InvalidArgument("indices of shape {} do not suit an input_shape of shape {}", indices, c.shape(1));
  }
  const Shape new_shape = c.with_rank(2, 1, "new_shape");
  c.set_output(0, {indices[0], new_shape[0]});
  c.set_output(1, new_shape);
}

Shape known_shape(const Dims& dims, std::string_view what) {
  if (std::ranges::any_of(dims, [](int64_t size) { return size < 0; })) {
    throw InvalidArgument("{} {} has a negative size", what, dims);
  }
  return dims;
}

/// `wanted`, with its -1 made whatever gives it as many elements as `from`.
Shape completed_shape(const Shape& from, const Dims& wanted) {
  Dims dims = wanted;
  if (const auto open = std::ranges::find(dims, unknown); open != dims.end()) {
    *open = 1;
    const int64_t others = known_shape(dims, "but for one -1, the new shape").size();
    if (others == 0) throw InvalidArgument("the -1 in {} could be any size, since another is 0", wanted);
    *open = from.size() / others;
  }
  Shape shape = known_shape(dims, "the new shape");
  if (shape.size() != from.size()) throw InvalidArgument("cannot reshape {} to {}", from, wanted);
  return shape;
}

void reshape_kernel(KernelContext& c) {
  const Shape from = known_shape(c.input(1).as_indices(), "input_shape");
  const Shape to = completed_shape(from, c.input(2).as_indices());
  std::ranges::copy(to, c.output(1).values<int64_t>().begin());
  if (from == to) return c.set_output(0, c.input(0));
  const int64_t count = c.input(0).shape()[0];
  int64_t* written = c.output(0).values<int64_t>().data();
  if (count > 0 && from.size() == 0) throw InvalidArgument("shape {} has no room for {} entries", from, count);
  if (count == 0 || to.rank() == 0) return;
  const Unravel unravel(to);
  c.pool().for_ranges(count, 2 * int64_t{from.rank() + to.rank()}, [&](int64_t first, int64_t last) {
    const int64_t* index = c.input(0).values<int64_t>().data() + first * from.rank();
    int64_t* next = written + first * to.rank();
    for (int64_t entry = first; entry < last; ++entry) {
      uint64_t flat = 0;  // Unsigned, since the indices are not checked.
      for (const int64_t size : from) flat = flat * size + *index++;
      next = unravel(flat, next);
    }
  });
}

void to_dense_rule(ShapeContext& c) {
  const Shape& indices = c.shape(0);
  if (indices.rank() > 2) throw InvalidArgument("sparse_indices must have rank 2 or less, not shape {}", indices);
  c.with_rank(3, 0, "default_value");
  const Shape dense = c.new_shape(1);
  c.set_output(0, dense);
  if (!c.running()) return;
  if (dense.rank() != (indices.rank() == 2 ? indices[1] : 1)) {
    throw InvalidArgument("indices of shape {} do not suit output shape {}", indices, dense);
  }
  if (const Shape each{indices.is_scalar() ? 1 : indices[0]}; !c.shape(2).is_scalar() && c.shape(2) != each) {
    throw InvalidArgument("sparse_values must be a scalar or have shape {}, not {}", each, c.shape(2));
  }
}

Kernel to_dense_kernel(const Attrs& attrs) {
  return [must_be_ordered = attrs.get<bool>("validate_indices")](KernelContext& c) {
    Tensor& dense = c.output(0);
    fill_with(dense, c.input(3), c.pool());
    const int64_t count = c.input(0).rank() == 0 ? 1 : c.input(0).shape()[0];
    const Tensor flat = flat_places(c.input(0), count, dense.shape(), /*ignores_bad=*/true, c.pool());
    const auto refusal = [&](int64_t entry, std::string_view problem) {
      const Dims index = c.input(0).view(entry * dense.rank(), {dense.rank()}).as_indices();
      return InvalidArgument("index {} of entry {} {}", index, entry, problem);
    };
    with_row_copier(c.input(2), dense, 1, [&, places = flat.values<int64_t>(), step = c.input(2).rank()](auto copy) {
      for (int64_t entry = 0, previous = -1; entry < std::ssize(places); previous = places[entry++]) {
        if (places[entry] < 0) throw refusal(entry, "is outside shape " + to_string(dense.shape()));
        if (must_be_ordered && places[entry] <= previous) {
          throw refusal(entry, "is repeated or out of order. Sort the entries, or turn off validate_indices.");
        }
        copy(entry * step, places[entry]);
      }
    });
  };
}

void to_dense_gradient(GradientContext& g) {
  const AnyOperand rank = size(g.input(1));
  const AnyOperand indices = reshape(g.input(0), pack({zeros_like(rank) - 1, rank}));
  const AnyOperand at_entries = apply_op("GatherNd", {g.upstream(), indices}).outputs[0];
  g.set(2, sum_to_shape_of(at_entries, g.input(2)));
  g.set(3, math::reduce_sum(g.upstream()) - math::reduce_sum(at_entries));
}

}  // namespace

OpTable sparse_layout_ops() {
  return {
      {.name = "SparseFillEmptyRows",
       .shape = fill_rows_rule,
       .kernel = plain_kernel(fill_rows_kernel),
       .gradient = fill_rows_gradient},
      {.name = "SparseFillEmptyRowsGrad", .shape = fill_rows_grad_rule, .kernel = plain_kernel(fill_rows_grad_kernel)},
      {.name = "RaggedFillEmptyRows",
       .shape = fill_ragged_rows_rule,
       .kernel = plain_kernel(fill_rows_kernel),
       .gradient = fill_rows_gradient},
      {.name = "RaggedFillEmptyRowsGrad", .shape = fill_rows_grad_rule, .kernel = plain_kernel(fill_rows_grad_kernel)},
      {.name = "SparseReshape", .shape = reshape_rule, .kernel = plain_kernel(reshape_kernel), .gradient = no_gradient},
      {.name = "SparseToDense", .shape = to_dense_rule, .kernel = to_dense_kernel, .gradient = to_dense_gradient}};
}

}  // namespace runnel
