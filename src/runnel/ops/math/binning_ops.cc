// Ops that find the bin of each value, and that count what each bin holds.

#include <algorithm>
#include <bit>
#include <cmath>
#include <vector>

#include "runnel/ops/array/index_cast.h"
#include "runnel/ops/array/moving.h"
#include "runnel/ops/array/picking.h"
#include "runnel/ops/array/sorted_search.h"
#include "runnel/ops/math/arithmetic.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/math/segments.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {
namespace {

using Countable = Types<int32_t, int64_t, float, double>;

/// Every form of Bincount ends with the inputs size and weights.
int64_t bin_count(const ShapeContext& c, int values_input = 0) {
  const Shape& values = c.shape(values_input);
  const Shape& weights = c.shape(c.input_count() - 1);
  c.with_rank(c.input_count() - 2, 0, "size");
  const std::optional<int64_t> count = c.index(c.input_count() - 2);
  if (count.value_or(0) < 0) throw InvalidArgument("size {} must not be negative", count.value_or(0));
  if (weights.size() > 0 && !weights.compatible_with(values)) {
    throw InvalidArgument("the weights must be empty or have the input's shape {}, not {}", values, weights);
  }
  return count.value_or(unknown);
}

void bincount_rule(ShapeContext& c) { c.set_output(0, {bin_count(c)}); }

void dense_bincount_rule(ShapeContext& c) {
  const Shape& input = c.shape(0);
  const int64_t bins = bin_count(c);
  if (input.rank() > 2) throw InvalidArgument("the input must have rank 2 or less, not shape {}", input);
  if (input.has_rank()) c.set_output(0, input.rank() == 2 ? Shape{input[0], bins} : Shape{bins});
}

void ragged_bincount_rule(ShapeContext& c) {
  const int64_t splits = c.shape(0).size();
  if (splits == 0) throw InvalidArgument("the splits are empty, but must start with a 0");
  c.set_output(0, {splits == unknown ? unknown : splits - 1, bin_count(c, 1)});
}

void sparse_bincount_rule(ShapeContext& c) {
  const int64_t bins = bin_count(c, 1);
  const int64_t rank = c.with_rank(2, 1, "dense_shape")[0];
  if (rank == 0 || !c.shape(0).compatible_with({c.with_rank(1, 1, "values")[0], rank})) {
    throw InvalidArgument(
        "indices {} need a row for each of values {}, and a column for each of dense_shape {}, "
        "which must not be empty",
        c.shape(0), c.shape(1), c.shape(2));
  }
  if (rank != unknown) c.set_output(0, rank == 1 ? Shape{bins} : Shape{c.new_shape(2)[0], bins});
}

/// Values that lie together and are counted in one row of the output. The next run starts at `end`.
struct Run {
  int64_t row;
  int64_t end;
};

std::vector<Run> dense_runs(const KernelContext& c) {
  const Tensor& input = c.input(0);
  if (c.output_shape(0).rank() == 1 || input.size() == 0) return {{0, input.size()}};
  std::vector<Run> runs(input.shape()[0]);
  for (int64_t row = 0; row < std::ssize(runs); ++row) runs[row] = {row, (row + 1) * input.shape()[1]};
  return runs;
}

std::vector<Run> ragged_runs(const KernelContext& c) {
  const std::span<const int64_t> splits = c.input(0).values<int64_t>();
  if (splits.front() != 0 || splits.back() != c.input(1).size() || !std::ranges::is_sorted(splits)) {
    throw InvalidArgument("the splits must rise from 0 to the number of values, {}, but they are {}", c.input(1).size(),
                          c.input(0));
  }
  std::vector<Run> runs(splits.size() - 1);
  for (int64_t row = 0; row < std::ssize(runs); ++row) runs[row] = {row, splits[row + 1]};
  return runs;
}

std::vector<Run> sparse_runs(const KernelContext& c) {
  const std::span<const int64_t> sizes = c.input(2).values<int64_t>();
  std::vector<Run> runs;
  for (int64_t i = 0; i < c.input(1).size(); ++i) {
    const auto index = c.input(0).values<int64_t>().subspan(i * sizes.size(), sizes.size());
    if (!std::ranges::equal(index, sizes, [](int64_t at, int64_t size) { return at >= 0 && at < size; })) {
      throw InvalidArgument("index {} is outside dense_shape {}", c.input(0).rows(i, i + 1), c.input(2));
    }
    const int64_t row = sizes.size() == 1 ? 0 : index[0];
    if (runs.empty() || runs.back().row != row) runs.push_back({.row = row});
    runs.back().end = i + 1;
  }
  return runs;
}

/// Counts the values from `first` up to but not including `last`, and drops those past the last bin.
template <class Index, class T>
void count_range(const Index* values, std::span<const T> weights, bool only_marks, int64_t first, int64_t last,
                 std::span<T> counts) {
  const auto count_with = [&](const auto& update) {
    for (int64_t i = first; i < last; ++i) {
      if (values[i] < std::ssize(counts)) counts[values[i]] = update(counts[values[i]], i);
    }
  };
  if (only_marks) return count_with([](T, int64_t) { return T{1}; });
  if (weights.empty()) return count_with([](T count, int64_t) { return wrapping_sum<T>(count, 1); });
  count_with([&](T count, int64_t i) { return wrapping_sum(count, weights[i]); });
}

void count_runs(const Tensor& values, std::span<const Run> runs, const Tensor& weights, bool only_marks, Tensor& output,
                ThreadPool& pool) {
  if (const int64_t lowest = lowest_index(values); lowest < 0) {
    throw InvalidArgument("the input must not be negative, but it holds {}", lowest);
  }
  const int64_t bins = output.shape()[-1];
  const auto count = [&](int64_t first, int64_t last, Tensor& rows, int64_t row) {
    dispatch<Indices>(values.dtype(), [&]<class Index>() {
      dispatch<Countable>(rows.dtype(), [&]<class T>() {
        count_range(values.values<Index>().data(), weights.values<T>(), only_marks, first, last,
                    rows.values<T>().subspan(row * bins, bins));
      });
    });
  };
  if (output.size() == 0) return;
  if (runs.size() == 1 && output.size() == bins) {
    return total_in_parts(output, only_marks ? ScalarOp::max : ScalarOp::add, values.size(), 2, pool,
                          [&](int64_t first, int64_t last, Tensor& part) {
                            std::ranges::fill(part.bytes(), std::byte{0});
                            count(first, last, part, 0);
                          });
  }
  fill_with(output, Tensor::zeros(output.dtype(), {}), pool);
  const bool shares_rows = std::ranges::adjacent_find(runs, std::greater_equal(), &Run::row) != runs.end();
  const int64_t cycles = 20 + 2 * values.size() / std::max<int64_t>(std::ssize(runs), 1);
  (shares_rows ? ThreadPool::serial() : pool).for_ranges(std::ssize(runs), cycles, [&](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) count(i == 0 ? 0 : runs[i - 1].end, runs[i].end, output, runs[i].row);
  });
}

OpSpec bincount_op(std::string_view name, void (*rule)(ShapeContext&), int values_input,
                   std::vector<Run> (*find_runs)(const KernelContext&)) {
  const auto kernel = [=](const Attrs& attrs) -> Kernel {
    return [=, only_marks = attrs.get_or("binary_output", false)](KernelContext& c) {
      count_runs(c.input(values_input), find_runs(c), c.input(c.input_count() - 1), only_marks, c.output(0), c.pool());
    };
  };
  return {.name = name, .shape = rule, .kernel = kernel};
}

void histogram_rule(ShapeContext& c) {
  if (!c.shape(1).compatible_with({2})) {
    throw InvalidArgument("value_range must be a vector of two numbers, not of shape {}", c.shape(1));
  }
  c.with_rank(2, 0, "nbins");
  const std::optional<int64_t> bins = c.index(2);
  if (bins.value_or(1) < 1) throw InvalidArgument("nbins must be at least 1, not {}", bins.value_or(1));
  c.set_output(0, {bins.value_or(unknown)});
}

void histogram_kernel(KernelContext& c) {
  Tensor counts(DType::int64, c.output_shape(0));
  const auto bins = static_cast<double>(counts.size());
  dispatch<Countable>(c.input(0).dtype(), [&]<class T>() {
    const auto low = static_cast<double>(c.input(1).values<T>()[0]);
    const auto high = static_cast<double>(c.input(1).values<T>()[1]);
    const double step = high / bins - low / bins;
    if (!(step > 0)) throw InvalidArgument("value_range {} must rise by enough for {} bins", c.input(1), bins);
    total_in_parts(counts, ScalarOp::add, c.input(0).size(), 6, c.pool(),
                   [&](int64_t first, int64_t last, Tensor& part) {
                     const std::span<int64_t> own = part.values<int64_t>();
                     std::ranges::fill(own, 0);
                     for (const T value : c.input(0).values<T>().subspan(first, last - first)) {
                       if (std::isnan(value))
                         throw InvalidArgument("the values must not hold NaN, but they are {}", c.input(0));
                       const double place = (static_cast<double>(value) - low) / step;
                       ++own[static_cast<int64_t>(std::min(std::max(0.0, place), bins - 1))];
                     }
                   });
  });
  c.set_output(0, Tensor::from_indices(c.output_dtype(0), counts.values<int64_t>(), counts.shape()));
}

/// Gives, as output 0, where each of `values` goes in its row of `sorted`.
void set_places(KernelContext& c, const Tensor& sorted, const Tensor& values, bool passes_equals) {
  Tensor places = c.output_dtype(0) == DType::int64 ? c.output(0) : Tensor(DType::int64, values.shape());
  const int64_t length = sorted.shape()[1];
  if (c.output_dtype(0) == DType::int32 && length > INT32_MAX) {
    throw InvalidArgument("places in rows of {} do not fit in int32. Ask for int64.", length);
  }
  const int64_t per_row = values.size() / std::max<int64_t>(sorted.shape()[0], 1);
  c.pool().for_ranges(values.size(), 4 + 2 * std::bit_width<uint64_t>(length), [&](int64_t first, int64_t last) {
    dispatch<Reals>(sorted.dtype(), [&]<class T>() {
      const auto search = passes_equals ? search_sorted<true, T> : search_sorted<false, T>;
      for (int64_t row = first / per_row; first < last; first = ++row * per_row) {
        const int64_t count = std::min(last, (row + 1) * per_row) - first;
        search(sorted.values<T>().subspan(row * length, length), values.values<T>().subspan(first, count),
               &places.values<int64_t>()[first]);
      }
    });
  });
  c.set_output(0, cast_indices(places, c.output_dtype(0), c.pool()));
}

Kernel bucketize_kernel(const Attrs& attrs) {
  const auto& boundaries = attrs.get<std::vector<float>>("boundaries");
  if (!std::ranges::is_sorted(boundaries))
    throw InvalidArgument("boundaries {} are not sorted", attrs.at("boundaries"));
  return [row = Tensor::from<float>(boundaries, {1, std::ssize(boundaries)})](KernelContext& c) {
    const Tensor& values = c.input(0);
    const DType compared = values.dtype() == DType::float64 ? DType::float64 : DType::float32;
    set_places(c, converted(row, compared, row.shape(), c.pool()),
               converted(values, compared, values.shape(), c.pool()),
               /*passes_equals=*/true);
  };
}

void bound_rule(ShapeContext& c) {
  const Shape sorted = c.with_rank(0, 2, "sorted_inputs");
  const Shape values = c.with_rank(1, 2, "values");
  if (!values.compatible_with({sorted[0], unknown})) {
    throw InvalidArgument("sorted_inputs {} and values {} must have as many rows", sorted, values);
  }
  c.set_output(0, values);
}

template <bool PassesEquals>
void bound_kernel(KernelContext& c) {
  set_places(c, c.input(0), c.input(1), PassesEquals);
}

}  // namespace

OpTable binning_ops() {
  return {
      bincount_op("Bincount", bincount_rule, 0, dense_runs),
      bincount_op("DenseBincount", dense_bincount_rule, 0, dense_runs),
      bincount_op("RaggedBincount", ragged_bincount_rule, 1, ragged_runs),
      bincount_op("SparseBincount", sparse_bincount_rule, 1, sparse_runs),
      {.name = "HistogramFixedWidth",
       .shape = histogram_rule,
       .kernel = plain_kernel(histogram_kernel),
       .gradient = no_gradient},
      {.name = "Bucketize", .shape = [](ShapeContext& c) { c.set_output(0, c.shape(0)); }, .kernel = bucketize_kernel},
      {.name = "LowerBound", .shape = bound_rule, .kernel = plain_kernel(bound_kernel<false>)},
      {.name = "UpperBound", .shape = bound_rule, .kernel = plain_kernel(bound_kernel<true>)}};
}

}  // namespace runnel
