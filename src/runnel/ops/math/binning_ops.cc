// Ops that find the bin of each value, and that count what each bin holds.

#include <algorithm>
#include <vector>

#include "runnel/ops/array/moving.h"
#include "runnel/ops/math/segments.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {
namespace {

using Countable = Types<int32_t, int64_t, float, double>;

int64_t bin_count(const ShapeContext& c) {
  c.with_rank(1, 0, "size");
  const std::optional<int64_t> count = c.index(1);
  if (count.value_or(0) < 0) throw InvalidArgument("size {} must not be negative", count.value_or(0));
  if (c.shape(2).size() > 0 && !c.shape(2).compatible_with(c.shape(0))) {
    throw InvalidArgument("the weights must be empty or have the input's shape {}, not {}", c.shape(0), c.shape(2));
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

/// Each row of a matrix output counts the same row of the input. Values past the last bin are dropped.
Kernel bincount_kernel(const Attrs& attrs) {
  return [only_marks = attrs.get_or("binary_output", false)](KernelContext& c) {
    const Dims values = c.input(0).as_indices();
    if (const int64_t lowest = values.empty() ? 0 : std::ranges::min(values); lowest < 0) {
      throw InvalidArgument("the input must not be negative, but it holds {}", lowest);
    }
    Tensor& output = c.output(0);
    const int64_t bins = output.shape()[-1];
    const int64_t row_length = output.rank() == 2 ? c.input(0).shape()[1] : std::ssize(values);
    dispatch<Countable>(output.dtype(), [&]<class T>() {
      const std::span<const T> weights = c.input(2).values<T>();
      std::ranges::fill(output.values<T>(), 0);
      T* counts = output.values<T>().data();
      for (int64_t start = 0; start < std::ssize(values); start += row_length, counts += bins) {
        for (int64_t i = start; i < start + row_length; ++i) {
          if (values[i] >= bins) continue;
          counts[values[i]] = only_marks ? 1 : wrapping_sum<T>(counts[values[i]], weights.empty() ? 1 : weights[i]);
        }
      }
    });
  };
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
      {.name = "Bincount", .shape = bincount_rule, .kernel = bincount_kernel},
      {.name = "DenseBincount", .shape = dense_bincount_rule, .kernel = bincount_kernel},
      {.name = "Bucketize", .shape = [](ShapeContext& c) { c.set_output(0, c.shape(0)); }, .kernel = bucketize_kernel},
      {.name = "LowerBound", .shape = bound_rule, .kernel = plain_kernel([](KernelContext& c) {
                                                    bound_kernel(c, false);
                                                  })},
      {.name = "UpperBound", .shape = bound_rule, .kernel = plain_kernel([](KernelContext& c) {
                                                    bound_kernel(c, true);
                                                  })}};
}

}  // namespace runnel
