// Ops on the order of the values in a row.

#include <algorithm>
#include <cmath>
#include <limits>

#include "runnel/graph/gradient_context.h"
#include "runnel/graph/operators.h"
#include "runnel/ops/array/moving.h"
#include "runnel/ops/array/top_k.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/nn/arrays.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {
namespace {

void in_top_k_shape(ShapeContext& c) {
  const Shape predictions = c.with_rank(0, 2, "predictions");
  const Shape targets = c.with_rank(1, 1, "targets");
  if (c.input_count() > 2) c.with_rank(2, 0, "k");
  if (!targets.compatible_with({predictions[0]})) {
    throw InvalidArgument("predictions {} need one target for each row, but there are {}.", predictions, targets[0]);
  }
  c.set_output(0, merge(targets, {predictions[0]}));
}

/// A row with a score that is not finite has no ranking.
bool is_in_top(std::span<const float> scores, int64_t target, int64_t k) {
  if (target < 0 || target >= std::ssize(scores)) return false;
  // Counting a block at a time lets the loop be vectorized and still end early.
  constexpr size_t block = 256;
  const float score_of_target = scores[target];
  int64_t higher = 0;
  for (size_t first = 0; first < scores.size() && higher < k; first += block) {
    int32_t count = 0;
    int32_t not_finite = 0;
    for (const float score : scores.subspan(first, std::min(block, scores.size() - first))) {
      count += score > score_of_target ? 1 : 0;
      not_finite += std::abs(score) <= std::numeric_limits<float>::max() ? 0 : 1;
    }
    if (not_finite > 0) return false;
    higher += count;
  }
  return higher < k;
}

Kernel in_top_k_kernel(const Attrs& attrs) {
  return [fixed_k = attrs.get_or<int64_t>("k", 0)](KernelContext& c) {
    const int64_t k = c.input_count() > 2 ? c.input(2).as_index() : fixed_k;
    const auto scores = c.input(0).values<float>();
    const int64_t classes = c.input(0).shape()[1];
    const Dims targets = c.input(1).as_indices();
    const auto results = c.output(0).values<bool>();
    c.pool().for_ranges(std::ssize(results), classes / 2 + 8, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        results[row] = is_in_top(scores.subspan(row * classes, classes), targets[row], k);
      }
    });
  };
}

void check_position(int64_t n, const Shape& input) {
  if (n >= 0 && (input[-1] == unknown || n < input[-1])) return;
  throw InvalidArgument("n is {}, but must be at least 0 and below the last size of shape {}.", n, input);
}

void nth_element_shape(ShapeContext& c) {
  const Shape& input = c.with_min_rank(0, 1, "input");
  c.with_rank(1, 0, "n");
  if (const std::optional<int64_t> n = c.running() ? std::nullopt : c.index(1)) check_position(*n, input);
  if (input.has_rank()) c.set_output(0, without_axis(input, input.rank() - 1));
}

/// Moves the values that pass to the front, and counts them. It has no branch to mispredict, as `std::partition` does.
template <class T, class Test>
size_t move_to_front(std::span<T> values, const Test& passes) {
  size_t count = 0;
  for (T& place : values) {
    const T value = place;
    place = values[count];
    values[count] = value;
    count += passes(value) ? 1 : 0;
  }
  return count;
}

/// Reorders `values`. NaN counts as the largest.
template <class T>
T nth_smallest(std::span<T> values, size_t n) {
  if constexpr (std::is_floating_point_v<T>) {
    const auto is_number = [](T value) { return !std::isnan(value); };
    const auto numbers = static_cast<size_t>(std::partition(values.begin(), values.end(), is_number) - values.begin());
    if (n >= numbers) return values[n];
    values = values.first(numbers);
  }
  // The library takes over when few values are left, or after more rounds than good pivots would need.
  for (int rounds = 2 * std::bit_width(values.size()); rounds > 0 && values.size() > 4; --rounds) {
    const auto [low, high] = std::minmax(values.front(), values.back());
    const T pivot = std::clamp(values[values.size() / 2], low, high);
    size_t passed = move_to_front(values, [pivot](T value) { return value < pivot; });
    if (n < passed) {
      values = values.first(passed);
      continue;
    }
    if (passed == 0) passed = move_to_front(values, [pivot](T value) { return value == pivot; });
    if (n < passed) return pivot;
    values = values.subspan(passed);
    n -= passed;
  }
  std::nth_element(values.begin(), values.begin() + n, values.end());
  return values[n];
}

Kernel nth_element_kernel(const Attrs& attrs) {
  return [from_largest = attrs.get<bool>("reverse")](KernelContext& c) {
    const int64_t n = c.input(1).as_index();
    check_position(n, c.input(0).shape());
    const Tensor keys = sort_keys(c.input(0), c.pool());
    const int64_t length = keys.shape()[-1];
    Tensor found(keys.dtype(), c.output_shape(0));
    dispatch<SortKeys>(keys.dtype(), [&]<class T>() {
      c.pool().for_ranges(found.size(), 10 * length, [&](int64_t begin, int64_t end) {
        std::vector<T> values(length);
        for (int64_t row = begin; row < end; ++row) {
          std::ranges::copy(keys.values<T>().subspan(row * length, length), values.begin());
          found.values<T>()[row] = nth_smallest<T>(values, from_largest ? length - 1 - n : n);
        }
      });
    });
    c.set_output(0, converted(found, c.output_dtype(0), found.shape(), c.pool()));
  };
}

/// Equal elements share the gradient.
void nth_element_gradient(GradientContext& g) {
  const AnyOperand is_chosen = cast<Any>(g.input(0) == expand_dims(g.output(), -1), {g.output().dtype()});
  g.set(0, is_chosen * expand_dims(g.upstream() / math::sum(is_chosen, -1), -1));
}

void approx_top_k_shape(ShapeContext& c) {
  const float recall = c.attr<float>("recall_target");
  if (!(recall > 0 && recall <= 1)) throw InvalidArgument("recall_target is {}, but must be in (0, 1].", recall);
  const Shape& input = c.with_min_rank(0, 1, "input");
  if (!input.has_rank()) return;
  const int axis = normalize_axis(c.attr<int64_t>("reduction_dimension"), input.rank());
  const int64_t k = c.attr<int64_t>("k");
  if (input[axis] != unknown && k > input[axis]) {
    throw InvalidArgument("k is {}, but must be at most the size of axis {} of shape {}.", k, axis, input);
  }
  for (const int output : {0, 1}) c.set_output(output, with_size(input, axis, k));
}

Tensor negated(const Tensor& tensor, ThreadPool& pool) {
  MatrixMap map(tensor.shape(), pool);
  return map.evaluate(-map.read(tensor)).reshaped(tensor.shape());
}

/// The search is exact, which meets any recall.
Kernel approx_top_k_kernel(const Attrs& attrs) {
  return [attrs](KernelContext& c) {
    const int last = c.input(0).rank() - 1;
    const int axis = normalize_axis(attrs.get<int64_t>("reduction_dimension"), last + 1);
    const auto oriented = [&](const Tensor& x) { return attrs.get<bool>("is_max_k") ? x : negated(x, c.pool()); };
    const Tensor rows = oriented(with_axis_moved(c.input(0), axis, last, c.pool()));
    Tensor values(rows.dtype(), with_size(rows.shape(), last, attrs.get<int64_t>("k")));
    const Tensor places = converted(take_top_k(rows, values, c.pool()), DType::int32, values.shape(), c.pool());
    c.set_output(0, with_axis_moved(oriented(values), last, axis, c.pool()));
    c.set_output(1, with_axis_moved(places, last, axis, c.pool()));
  };
}

/// The flat index of the first element of each line of `x` along an axis, which is kept with size one.
AnyOperand line_starts(const AnyOperand& x, int64_t axis) {
  const AnyOperand places = reshape(math::range(int64_t{0}, size<int64_t>(x), int64_t{1}), shape<int64_t>(x));
  return math::min(places, axis, {.keep_dims = true});
}

void approx_top_k_gradient(GradientContext& g) {
  const int64_t axis = g.attr<int64_t>("reduction_dimension");
  const AnyOperand sizes = shape<int64_t>(g.input(0));
  const AnyOperand stride = gather(math::cumprod(sizes, 0, {.exclusive = true, .reverse = true}),
                                   axis < 0 ? size<int64_t>(sizes) + axis : constant(sizes.scope(), axis), 0);
  const AnyOperand places = line_starts(g.input(0), axis) + cast<int64_t>(g.output(1)) * stride;
  g.set(0, reshape(math::unsorted_segment_sum(g.upstream(), places, size<int64_t>(g.input(0))), sizes));
}

/// Neighbours that are fitted with their mean.
template <class T>
struct Level {
  T sum;
  T mean;
  int64_t count;
};

/// Pools adjacent violators: each value starts a level, which absorbs the levels before it while they are lower.
template <class T>
void fit_decreasing(std::span<const T> row, T* fitted, int32_t* segments, std::vector<Level<T>>& levels) {
  levels.clear();
  for (const T value : row) {
    Level<T> level{value, value, 1};
    for (; !levels.empty() && levels.back().mean < level.mean; levels.pop_back()) {
      level.sum += levels.back().sum;
      level.count += levels.back().count;
      level.mean = level.sum / static_cast<T>(level.count);
    }
    levels.push_back(level);
  }
  for (size_t i = 0; i < levels.size(); ++i) {
    fitted = std::fill_n(fitted, levels[i].count, levels[i].mean);
    segments = std::fill_n(segments, levels[i].count, static_cast<int32_t>(i));
  }
}

void isotonic_kernel(KernelContext& c) {
  const Shape& shape = c.input(0).shape();
  const DType dtype = c.output_dtype(0) == DType::float64 ? DType::float64 : DType::float32;
  const Tensor input = converted(c.input(0), dtype, shape, c.pool());
  Tensor fitted(dtype, shape);
  int32_t* segments = c.output(1).values<int32_t>().data();
  const int64_t length = shape.is_scalar() ? 1 : std::max<int64_t>(shape[-1], 1);
  dispatch<Types<float, double>>(dtype, [&]<class T>() {
    c.pool().for_ranges(input.size() / length, 30 * length, [&](int64_t begin, int64_t end) {
      std::vector<Level<T>> levels;
      for (int64_t at = begin * length; at < end * length; at += length) {
        fit_decreasing(input.values<T>().subspan(at, length), &fitted.values<T>()[at], segments + at, levels);
      }
    });
  });
  c.set_output(0, converted(fitted, c.output_dtype(0), shape, c.pool()));
}

void isotonic_shape(ShapeContext& c) {
  for (const int output : {0, 1}) c.set_output(output, c.shape(0));
}

/// Each element gets the mean gradient of its segment.
void isotonic_gradient(GradientContext& g) {
  const AnyOperand segments = line_starts(g.input(0), -1) + cast<int64_t>(g.output(1));
  const auto segment_sums = [&](const AnyOperand& x) {
    return gather(math::unsorted_segment_sum(x, segments, size<int64_t>(x)), segments, 0);
  };
  g.set(0, cast<Any>(segment_sums(g.upstream()) / segment_sums(ones_like(g.upstream())), {g.input(0).dtype()}));
}

}  // namespace

OpTable ranking_ops() {
  return {
      {.name = "InTopK", .shape = in_top_k_shape, .kernel = in_top_k_kernel, .gradient = no_gradient},
      {.name = "InTopKV2", .shape = in_top_k_shape, .kernel = in_top_k_kernel, .gradient = no_gradient},
      {.name = "NthElement",
       .shape = nth_element_shape,
       .kernel = nth_element_kernel,
       .gradient = nth_element_gradient},
      {.name = "ApproxTopK",
       .shape = approx_top_k_shape,
       .kernel = approx_top_k_kernel,
       .gradient = approx_top_k_gradient},
      {.name = "IsotonicRegression",
       .shape = isotonic_shape,
       .kernel = plain_kernel(isotonic_kernel),
       .gradient = isotonic_gradient},
  };
}

}  // namespace runnel
