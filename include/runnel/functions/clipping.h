#pragma once

// Limits on the size of operands and gradients. `math::clip_by_value` of an operand is an op.
//
// A sparse gradient stays sparse, and is clipped as its dense form would be: repeated rows are added up first.
// An invalid gradient counts for nothing and stays invalid. A limit is a number or a scalar operand.

#include <span>
#include <vector>

#include "runnel/graph/gradient.h"
#include "runnel/graph/literal.h"

namespace runnel {
namespace detail {

AnyOperand clip_by_norm(const AnyOperand& x, const Literal& max_norm, const Literal* axes);
AnyOperand clip_by_average_norm(const AnyOperand& x, const Literal& max_norm);

}  // namespace detail

namespace math {

/// `x`, scaled down if need be so that its Euclidean norm is at most `max_norm`.
template <class T>
Operand<T> clip_by_norm(const Operand<T>& x, const Literal& max_norm) {
  return Operand<T>(detail::clip_by_norm(x, max_norm, nullptr));
}

/// The same for each slice along `axes`: with `-1`, for each row.
template <class T>
Operand<T> clip_by_norm(const Operand<T>& x, const Literal& max_norm, const Literal& axes) {
  return Operand<T>(detail::clip_by_norm(x, max_norm, &axes));
}

/// `x`, scaled down if need be so that its Euclidean norm over its number of elements is at most `max_norm`.
template <class T>
Operand<T> clip_by_average_norm(const Operand<T>& x, const Literal& max_norm) {
  return Operand<T>(detail::clip_by_average_norm(x, max_norm));
}

/// Clamps each element. A sparse gradient becomes dense if zero is outside the range.
Gradient clip_by_value(const Gradient& gradient, double low, double high);
/// `clip_by_norm` for a gradient that may be sparse.
Gradient clip_by_norm(const Gradient& gradient, const Literal& max_norm);
/// `clip_by_average_norm` for a gradient that may be sparse.
Gradient clip_by_average_norm(const Gradient& gradient, const Literal& max_norm);

/// The Euclidean norm of all the elements together: float64 if any of them is, and otherwise float32.
AnyOperand global_norm(std::span<const Gradient> gradients);
template <class T>
AnyOperand global_norm(const std::vector<Operand<T>>& xs) {
  return global_norm(std::vector<Gradient>(xs.begin(), xs.end()));
}

/// What `clip_by_global_norm` gives.
template <class Value>
struct GloballyClipped {
  std::vector<Value> values;
  /// The global norm before clipping.
  AnyOperand norm;
};

/// Scales all by one factor, so that their global norm is at most `max_norm`. If it is not finite, all become NaN.
GloballyClipped<Gradient> clip_by_global_norm(std::span<const Gradient> gradients, const Literal& max_norm);
template <class T>
GloballyClipped<Operand<T>> clip_by_global_norm(const std::vector<Operand<T>>& xs, const Literal& max_norm) {
  const auto [values, norm] = clip_by_global_norm(std::vector<Gradient>(xs.begin(), xs.end()), max_norm);
  GloballyClipped<Operand<T>> result{.norm = norm};
  for (const Gradient& value : values) result.values.emplace_back(value.dense());
  return result;
}

}  // namespace math

/// The same tensor, with each row named once.
IndexedSlices sum_repeated_rows(const IndexedSlices& slices);

}  // namespace runnel
