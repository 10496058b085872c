// Sums of chosen rows by sorted segment ids, which is how sparse features look up their embeddings.

#include <algorithm>
#include <vector>

#include "runnel/api/core.h"
#include "runnel/compute/map/folds.h"
#include "runnel/compute/map/values.h"
#include "runnel/graph/gradient_context.h"
#include "runnel/graph/operators.h"
#include "runnel/ops/array/key_sort.h"
#include "runnel/ops/array/moving.h"
#include "runnel/ops/array/picking.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/math/segments.h"

namespace runnel {
namespace {

/// Input 3, if there is one, is the number of rows to give.
void sparse_segment_rule(ShapeContext& c) {
  const Shape& data = c.with_min_rank(0, 1, "data");
  if (!c.with_rank(1, 1, "indices").compatible_with(c.with_rank(2, 1, "segment_ids"))) {
    throw InvalidArgument("there are {} indices and {} segment ids, which must be as many", c.shape(1)[0],
                          c.shape(2)[0]);
  }
  std::optional<int64_t> rows;
  if (c.input_count() > 3) {
    c.with_rank(3, 0, "the number of rows");
    rows = c.index(3);
    if (rows.value_or(0) < 0)
      throw InvalidArgument("the number of rows must not be negative, but is {}", rows.value_or(0));
  }
  if (data.has_rank()) c.set_output(0, with_size(data, 0, rows.value_or(unknown)));
}

/// Input 1 as int64. Throws unless each is below `count`.
Tensor checked_rows(const KernelContext& c, int64_t count) {
  Tensor rows = wide_indices(c.input(1), c.pool());
  if (lowest_index(c.input(1)) < 0 || highest_index(c.input(1)) >= count) check_rows(rows.values<int64_t>(), count);
  return rows;
}

/// Gives `sums` of this shape to `set`, and then as output 0. The 16-bit floats are summed as floats, and rounded once.
void set_sums(KernelContext& c, const Shape& shape, FunctionRef<void(Tensor& sums)> set) {
  const DType computed = map::computed_type(c.output_dtype(0));
  Tensor sums = computed == c.output_dtype(0) && c.output_shape(0).is_known() ? c.output(0) : Tensor(computed, shape);
  if (sums.size() > 0) set(sums);
  c.set_output(0, converted(sums, c.output_dtype(0), shape, c.pool()));
}

/// Sets the rows of `sums` that the placement serves.
void sum_into(Tensor& sums, const Tensor& terms, map::Placement placement) {
  placement.columns = sums.size() / sums.shape()[0];
  std::ranges::fill(sums.rows(placement.first, placement.last).bytes(), std::byte{0});
  map::PlacedFold(ScalarOp::add, sums.dtype())(sums.data(), terms.data(), placement);
}

void sum_segments(const Tensor& data, std::span<const int64_t> rows, std::span<const int64_t> ids, Divisor divisor,
                  Tensor& sums, ThreadPool& pool) {
  const int64_t segments = sums.shape()[0];
  const int64_t cycles = (4 + sums.size() / segments / 4) * (1 + std::ssize(ids) / segments);
  pool.for_ranges(segments, cycles, [&](int64_t first, int64_t last) {
    const std::span<const int64_t> own(std::ranges::lower_bound(ids, first), std::ranges::lower_bound(ids, last));
    const std::span<const int64_t> sources = rows.subspan(own.data() - ids.data(), own.size());
    if (data.dtype() == sums.dtype()) {
      sum_into(sums, data, {.places = own, .sources = sources.data(), .first = first, .last = last});
    } else {
      // The table may be far larger than the part that is used.
      const Tensor used = gathered(data, 0, sources, ThreadPool::serial());
      sum_into(sums, converted(used, sums.dtype(), used.shape(), ThreadPool::serial()),
               {.places = own, .first = first, .last = last});
    }
    if (divisor != Divisor::one) divide_rows(sums, first, count_ids(own, first, last), divisor);
  });
}

void sparse_segment_kernel(KernelContext& c, Divisor divisor) {
  const Tensor& data = c.input(0);
  const Tensor wide_ids = wide_indices(c.input(2), c.pool());
  const auto ids = wide_ids.values<int64_t>();
  const int64_t needed = count_sorted_segments(ids, c.input(2));
  const Shape shape = c.input_count() > 3 ? c.output_shape(0) : with_size(data.shape(), 0, needed);
  if (needed > shape[0]) check_rows(ids, shape[0], "segment id");
  const Tensor rows = checked_rows(c, data.shape()[0]);
  set_sums(c, shape, [&](Tensor& sums) { sum_segments(data, rows.values<int64_t>(), ids, divisor, sums, c.pool()); });
}

/// Each segment's gradient over its divisor.
Tensor shares_of_segments(const KernelContext& c, std::span<const int64_t> ids, Divisor divisor, DType dtype) {
  Tensor shares = converted(c.input(0), dtype, c.input(0).shape(), c.pool());
  if (divisor == Divisor::one) return shares;
  if (!shares.is_unique()) shares = shares.copy();
  std::vector<int64_t> counts(shares.shape()[0]);
  for (const int64_t id : ids) ++counts[id];
  divide_rows(shares, 0, counts, divisor);
  return shares;
}

/// Adds each segment's share to the `rows` that it was made of, among `count`.
void spread_gradient(KernelContext& c, Divisor divisor, std::span<const int64_t> rows, int64_t count) {
  const Tensor wide_ids = wide_indices(c.input(2), c.pool());
  const auto ids = wide_ids.values<int64_t>();
  check_rows(ids, c.input(0).shape()[0], "segment id");
  set_sums(c, with_size(c.input(0).shape(), 0, count), [&](Tensor& sums) {
    const Tensor shares = shares_of_segments(c, ids, divisor, sums.dtype());
    const int64_t width = sums.size() / count;
    share_rows(count, width, (count + std::ssize(rows)) * width, c.pool(), [&](int64_t first, int64_t last) {
      sum_into(sums, shares, {.places = rows, .sources = ids.data(), .first = first, .last = last});
    });
  });
}

void sparse_segment_grad_kernel(KernelContext& c, Divisor divisor) {
  const int64_t count = c.output(0).shape()[0];
  if (count > 0) spread_gradient(c, divisor, checked_rows(c, count).values<int64_t>(), count);
}

void used_rows_grad_rule(ShapeContext& c) {
  sparse_segment_rule(c);
  if (c.output(0).has_rank()) c.set_output(0, with_size(c.output(0), 0, unknown));
  c.set_output(1, {unknown});
}

/// Gives only the rows that were used, in order, and their numbers.
void used_rows_grad_kernel(KernelContext& c, Divisor divisor) {
  Dims rows = c.input(1).as_indices();
  check_rows(rows, c.input(3).as_index());
  std::vector<Keyed> memory(2 * rows.size());
  const std::span<Keyed> uses = std::span(memory).first(rows.size());
  for (int64_t i = 0; i < std::ssize(rows); ++i) uses[i] = {static_cast<uint64_t>(rows[i]), i};
  sort_by_key(uses, std::span(memory).last(rows.size()));
  std::vector<int64_t> used;
  for (const Keyed& use : uses) {
    if (used.empty() || used.back() != rows[use.place]) used.push_back(rows[use.place]);
    rows[use.place] = std::ssize(used) - 1;
  }
  spread_gradient(c, divisor, rows, std::ssize(used));
  c.set_output(1, Tensor::from_indices(c.output_dtype(1), used, {std::ssize(used)}));
}

}  // namespace

OpTable sparse_segment_ops() {
  OpTable ops;
  const auto add = [&](Divisor divisor, std::string_view name, std::string_view with_count, std::string_view grad,
                       std::string_view used_rows_grad) {
    const auto kernel_of = [divisor](void (*kernel)(KernelContext&, Divisor)) {
      return [=](const Attrs&) -> Kernel { return [=](KernelContext& c) { kernel(c, divisor); }; };
    };
    const auto gradient = [grad](GradientContext& g) {
      g.set(0, apply_op(grad, {g.upstream(), g.input(1), g.input(2), gather(shape(g.input(0)), 0, 0)}).outputs[0]);
    };
    for (const std::string_view forward : {name, with_count}) {
      ops.push_back({.name = forward,
                     .shape = sparse_segment_rule,
                     .kernel = kernel_of(sparse_segment_kernel),
                     .gradient = gradient});
    }
    ops.push_back({.name = grad, .shape = sparse_segment_rule, .kernel = kernel_of(sparse_segment_grad_kernel)});
    ops.push_back({.name = used_rows_grad, .shape = used_rows_grad_rule, .kernel = kernel_of(used_rows_grad_kernel)});
  };
  add(Divisor::one, "SparseSegmentSum", "SparseSegmentSumWithNumSegments", "SparseSegmentSumGrad",
      "SparseSegmentSumGradV2");
  add(Divisor::count, "SparseSegmentMean", "SparseSegmentMeanWithNumSegments", "SparseSegmentMeanGrad",
      "SparseSegmentMeanGradV2");
  add(Divisor::root_of_count, "SparseSegmentSqrtN", "SparseSegmentSqrtNWithNumSegments", "SparseSegmentSqrtNGrad",
      "SparseSegmentSqrtNGradV2");
  return ops;
}

}  // namespace runnel
