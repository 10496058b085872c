// Sums of chosen rows by sorted segment ids, which is how sparse features look up their embeddings.

#include <algorithm>
#include <cmath>
#include <vector>

#include "runnel/api/core.h"
#include "runnel/graph/gradient_context.h"
#include "runnel/graph/operators.h"
#include "runnel/ops/array/moving.h"
#include "runnel/ops/array/picking.h"
#include "runnel/ops/math/segments.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {
namespace {

/// What a segment's sum is divided by.
enum class Divisor { one, count, root_of_count };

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

template <class T>
void divide_row(T* row, int64_t width, Divisor divisor, int64_t count) {
  if constexpr (std::is_floating_point_v<T>) {
    if (divisor == Divisor::one || count <= 1) return;
    const T by = divisor == Divisor::count ? static_cast<T>(count) : std::sqrt(static_cast<T>(count));
    for (int64_t i = 0; i < width; ++i) row[i] /= by;
  }
}

/// The 16-bit floats are summed as floats, and rounded once.
template <class T>
void add_widened(const T* row, Widened<T>* sum, int64_t width) {
  if constexpr (std::is_same_v<T, Widened<T>>) {
    add_row(row, sum, width);
  } else {
    for (int64_t i = 0; i < width; ++i) sum[i] += row[i];
  }
}

template <class T>
void sum_segments(const T* data, const Dims& rows, const Dims& ids, Divisor divisor, Tensor& output, ThreadPool& pool) {
  const int64_t segments = output.shape()[0];
  const int64_t width = output.size() / segments;
  T* const results = output.values<T>().data();
  pool.for_ranges(segments, (10 + width / 2) * (1 + std::ssize(ids) / segments), [&](int64_t first, int64_t last) {
    std::vector<Widened<T>> sum(width);
    size_t next = std::ranges::lower_bound(ids, first) - ids.begin();
    for (int64_t segment = first; segment < last; ++segment) {
      std::ranges::fill(sum, 0);
      int64_t count = 0;
      for (; next < ids.size() && ids[next] == segment; ++next, ++count) {
        add_widened(data + rows[next] * width, sum.data(), width);
      }
      divide_row(sum.data(), width, divisor, count);
      for (int64_t i = 0; i < width; ++i) results[segment * width + i] = static_cast<T>(sum[i]);
    }
  });
}

void sparse_segment_kernel(KernelContext& c, Divisor divisor) {
  const Tensor& data = c.input(0);
  const Dims rows = c.input(1).as_indices();
  const Dims ids = c.input(2).as_indices();
  const int64_t needed = count_sorted_segments(ids, c.input(2));
  Tensor& output = c.input_count() > 3 ? c.output(0) : c.allocate_output(0, with_size(data.shape(), 0, needed));
  check_rows(ids, output.shape()[0], "segment id");
  check_rows(rows, data.shape()[0]);
  if (output.size() == 0) return;
  dispatch<Reals>(data.dtype(),
                  [&]<class T>() { sum_segments(data.values<T>().data(), rows, ids, divisor, output, c.pool()); });
}

/// Adds each segment's gradient, over its divisor, to the `rows` of `output` that it was made of.
void spread_gradient(const KernelContext& c, Divisor divisor, const Dims& rows, Tensor& output) {
  const Tensor& upstream = c.input(0);
  const Dims ids = c.input(2).as_indices();
  check_rows(ids, upstream.shape()[0], "segment id");
  if (output.size() == 0) return;
  const int64_t width = output.size() / output.shape()[0];
  std::vector<int64_t> counts(upstream.shape()[0]);
  for (const int64_t id : ids) ++counts[id];
  dispatch<Floats>(upstream.dtype(), [&]<class T>() {
    std::vector<Widened<T>> shares(upstream.values<T>().begin(), upstream.values<T>().end());
    for (size_t id = 0; id < counts.size(); ++id) divide_row(&shares[id * width], width, divisor, counts[id]);
    std::vector<Widened<T>> sums(output.size());
    for (size_t i = 0; i < ids.size(); ++i) add_row(&shares[ids[i] * width], &sums[rows[i] * width], width);
    std::ranges::transform(sums, output.values<T>().begin(), [](Widened<T> sum) { return static_cast<T>(sum); });
  });
}

void sparse_segment_grad_kernel(KernelContext& c, Divisor divisor) {
  Tensor& output = c.output(0);
  if (output.shape()[0] == 0) return;
  const Dims rows = c.input(1).as_indices();
  check_rows(rows, output.shape()[0]);
  spread_gradient(c, divisor, rows, output);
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
  std::vector<std::pair<int64_t, int64_t>> uses(rows.size());
  for (int64_t i = 0; i < std::ssize(rows); ++i) uses[i] = {rows[i], i};
  std::ranges::sort(uses);
  std::vector<int64_t> used;
  for (const auto& [row, place] : uses) {
    if (used.empty() || used.back() != row) used.push_back(row);
    rows[place] = std::ssize(used) - 1;
  }
  spread_gradient(c, divisor, rows, c.allocate_output(0, with_size(c.input(0).shape(), 0, std::ssize(used))));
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
