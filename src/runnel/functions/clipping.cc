#include "runnel/functions/clipping.h"

#include <algorithm>

#include "runnel/functions/composing.h"
#include "runnel/graph/operators.h"

namespace runnel {
namespace {

Gradient with_distinct_rows(const Gradient& gradient) {
  return gradient.is_sparse() ? sum_repeated_rows(gradient.slices()) : gradient;
}

AnyOperand stored_values(const Gradient& gradient) {
  return gradient.is_sparse() ? gradient.slices().values : gradient.dense();
}

Gradient with_values(const Gradient& gradient, const AnyOperand& values) {
  if (!gradient.is_sparse()) return values;
  return IndexedSlices{values, gradient.slices().indices, gradient.slices().dense_shape};
}

/// The square root has no slope at zero, where this gives one of zero.
AnyOperand norm_from_squares(const AnyOperand& squares) {
  const Operand<bool> is_zero = squares == 0;
  return math::select(is_zero, 0, math::sqrt(math::select(is_zero, 1, squares)));
}

AnyOperand shrinkage(const AnyOperand& norm, const AnyOperand& limit) {
  return math::select(norm <= limit, 1, limit / math::select(norm == 0, 1, norm));
}

AnyOperand limit_for_count(const Literal& average, const Operand<int64_t>& count, const AnyOperand& x) {
  const DType dtype = x.dtype() == DType::float64 ? DType::float64 : DType::float32;
  return converted_beside(average, dtype, x) * cast_to(count, dtype);
}

/// `gradients` must have distinct rows.
AnyOperand norm_of_all(std::span<const Gradient> gradients) {
  std::vector<AnyOperand> squares;
  DType dtype = DType::float32;
  for (const Gradient& gradient : gradients) {
    if (!gradient.valid()) continue;
    squares.push_back(math::reduce_sum(math::square(widened(stored_values(gradient)))));
    if (squares.back().dtype() == DType::float64) dtype = DType::float64;
  }
  if (squares.empty()) throw InvalidArgument("a global norm needs at least one valid operand or gradient");
  for (AnyOperand& square : squares) square = cast_to(square, dtype);
  return norm_from_squares(math::add_n(squares));
}

std::vector<Gradient> each_with_distinct_rows(std::span<const Gradient> gradients) {
  std::vector<Gradient> result(gradients.size());
  std::ranges::transform(gradients, result.begin(), with_distinct_rows);
  return result;
}

}  // namespace

IndexedSlices sum_repeated_rows(const IndexedSlices& slices) {
  const auto [rows, places] = unique(slices.indices);
  return {math::unsorted_segment_sum(slices.values, places, size(rows)), rows, slices.dense_shape};
}

AnyOperand detail::clip_by_norm(const AnyOperand& x, const Literal& max_norm, const Literal* axes) {
  return composite(x.scope(), "clip_by_norm", [&] {
    const AnyOperand wide = widened(x);
    const AnyOperand squares = math::square(wide);
    const AnyOperand norm =
        norm_from_squares(axes ? math::sum(squares, *axes, {.keep_dims = true}) : math::reduce_sum(squares));
    return cast_to(wide * shrinkage(norm, converted_beside(max_norm, norm.dtype(), x)), x.dtype());
  });
}

AnyOperand detail::clip_by_average_norm(const AnyOperand& x, const Literal& max_norm) {
  return composite(x.scope(), "clip_by_average_norm",
                   [&] { return clip_by_norm(x, limit_for_count(max_norm, size<int64_t>(x), x), nullptr); });
}

namespace math {

Gradient clip_by_value(const Gradient& gradient, double low, double high) {
  if (!(low <= high)) throw InvalidArgument("cannot clip to the range from {} to {}, which is empty", low, high);
  if (!gradient.valid()) return gradient;
  const Gradient distinct = low <= 0 && high >= 0 ? with_distinct_rows(gradient) : gradient.dense();
  return with_values(distinct, clip_by_value(stored_values(distinct), low, high));
}

Gradient clip_by_norm(const Gradient& gradient, const Literal& max_norm) {
  if (!gradient.valid()) return gradient;
  const Gradient distinct = with_distinct_rows(gradient);
  return with_values(distinct, clip_by_norm(stored_values(distinct), max_norm));
}

Gradient clip_by_average_norm(const Gradient& gradient, const Literal& max_norm) {
  if (!gradient.is_sparse()) return gradient.valid() ? clip_by_average_norm(gradient.dense(), max_norm) : gradient;
  const IndexedSlices& slices = gradient.slices();
  return clip_by_norm(gradient, limit_for_count(max_norm, prod(slices.dense_shape, 0).as<int64_t>(), slices.values));
}

AnyOperand global_norm(std::span<const Gradient> gradients) { return norm_of_all(each_with_distinct_rows(gradients)); }

GloballyClipped<Gradient> clip_by_global_norm(std::span<const Gradient> gradients, const Literal& max_norm) {
  std::vector<Gradient> distinct = each_with_distinct_rows(gradients);
  const AnyOperand norm = norm_of_all(distinct);
  // An infinite norm would otherwise turn the finite elements to zeros, and hide that anything went wrong.
  const AnyOperand factor = shrinkage(norm, converted_beside(max_norm, norm.dtype(), norm)) + (norm - norm);
  for (Gradient& gradient : distinct) {
    if (!gradient.valid()) continue;
    const AnyOperand values = stored_values(gradient);
    gradient = with_values(gradient, values * cast_to(factor, values.dtype()));
  }
  return {std::move(distinct), norm};
}

}  // namespace math
}  // namespace runnel
