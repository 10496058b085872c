// Ops that find the bin of each value, and that count what each bin holds.

#include <algorithm>
#include <cmath>
#include <vector>

#include "runnel/ops/array/moving.h"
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

/// Values past the last bin are dropped.
void count_runs(const Dims& values, std::span<const Run> runs, const Tensor& weight_tensor, bool only_marks,
                Tensor& output) {
  if (const int64_t lowest = values.empty() ? 0 : std::ranges::min(values); lowest < 0) {
    throw InvalidArgument("the input must not be negative, but it holds {}", lowest);
  }
  const int64_t bins = output.shape()[-1];
  dispatch<Countable>(output.dtype(), [&]<class T>() {
    const std::span<const T> weights = weight_tensor.values<T>();
    std::ranges::fill(output.values<T>(), 0);
    int64_t i = 0;
    for (const Run run : runs) {
      for (T* const counts = output.values<T>().data() + run.row * bins; i < run.end; ++i) {
        if (values[i] >= bins) continue;
        counts[values[i]] = only_marks ? 1 : wrapping_sum<T>(counts[values[i]], weights.empty() ? 1 : weights[i]);
      }
    }
  });
}

OpSpec bincount_op(std::string_view name, void (*rule)(ShapeContext&), int values_input,
                   std::vector<Run> (*find_runs)(const KernelContext&)) {
  const auto kernel = [=](const Attrs& attrs) -> Kernel {
    return [=, only_marks = attrs.get_or("binary_output", false)](KernelContext& c) {
      count_runs(c.input(values_input).as_indices(), find_runs(c), c.input(c.input_count() - 1), only_marks,
                 c.output(0));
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
  std::vector<int64_t> counts(c.output_shape(0)[0]);
  const auto bins = static_cast<double>(counts.size());
  dispatch<Countable>(c.input(0).dtype(), [&]<class T>() {
    const auto low = static_cast<double>(c.input(1).values<T>()[0]);
    const auto high = static_cast<double>(c.input(1).values<T>()[1]);
    const double step = high / bins - low / bins;
    if (!(step > 0)) throw InvalidArgument("value_range {} must rise by enough for {} bins", c.input(1), bins);
    for (const T value : c.input(0).values<T>()) {
      if (std::isnan(value)) throw InvalidArgument("the values must not hold NaN, but they are {}", c.input(0));
      const double place = (static_cast<double>(value) - low) / step;
      ++counts[static_cast<int64_t>(std::min(std::max(0.0, place), bins - 1))];
    }
  });
  c.set_output(0, Tensor::from_indices(c.output_dtype(0), counts, c.output_shape(0)));
}

/// How many of the sorted values pass `is_before`. It has no branch to mispredict, and is safe on any order.
template <class T, class IsBefore>
int64_t count_before(std::span<const T> sorted, const IsBefore& is_before) {
  size_t first = 0;
  for (size_t count = sorted.size(); count > 0;) {
    const size_t half = count / 2;
    const bool goes_right = is_before(sorted[first + half]);
    first += goes_right ? half + 1 : 0;
    count = goes_right ? count - half - 1 : half;
  }
  return static_cast<int64_t>(first);
}

Kernel bucketize_kernel(const Attrs& attrs) {
  const auto& boundaries = attrs.get<std::vector<float>>("boundaries");
  if (!std::ranges::is_sorted(boundaries))
    throw InvalidArgument("boundaries {} are not sorted", attrs.at("boundaries"));
  return [boundaries](KernelContext& c) {
    dispatch<Countable>(c.input(0).dtype(), [&]<class T>() {
      std::ranges::transform(c.input(0).values<T>(), c.output(0).values<int32_t>().begin(), [&](T value) {
        return static_cast<int32_t>(count_before<float>(boundaries, [&](float bound) { return !(value < bound); }));
      });
    });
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

void bound_kernel(KernelContext& c, bool passes_equals) {
  const int64_t length = c.input(0).shape()[1];
  const int64_t per_row = c.input(1).shape()[1];
  std::vector<int64_t> places(c.input(1).size());
  dispatch<Reals>(c.input(0).dtype(), [&]<class T>() {
    const std::span<const T> sorted = c.input(0).values<T>();
    const std::span<const T> values = c.input(1).values<T>();
    c.pool().for_ranges(std::ssize(values), 60, [&](int64_t first, int64_t last) {
      for (int64_t i = first; i < last; ++i) {
        const Widened<T> value = values[i];
        places[i] = count_before(sorted.subspan(i / per_row * length, length),
                                 [&](Widened<T> entry) { return passes_equals ? !(value < entry) : entry < value; });
      }
    });
  });
  c.set_output(0, Tensor::from_indices(c.output_dtype(0), places, c.input(1).shape()));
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
      {.name = "LowerBound", .shape = bound_rule, .kernel = plain_kernel([](KernelContext& c) {
                                                    bound_kernel(c, false);
                                                  })},
      {.name = "UpperBound", .shape = bound_rule, .kernel = plain_kernel([](KernelContext& c) {
                                                    bound_kernel(c, true);
                                                  })}};
}

}  // namespace runnel
