#pragma once

// Reductions, products and counts that are made of several ops.

#include <optional>
#include <vector>

#include "runnel/graph/gradient.h"
#include "runnel/graph/literal.h"

namespace runnel {
namespace math {

/// Options of `reduce_logsumexp` and `count_nonzero`.
struct ReduceOptions {
  /// Leaves each reduced axis in place, with size one.
  bool keep_dims = false;
};

/// Options of `bin_counts`.
struct BinOptions {
  /// What each value adds to its bin, with the values' shape. Empty means one.
  AnyOperand weights;
  /// There are at least this many bins.
  int32_t min_length = 0;
  /// Values from this on are left out.
  std::optional<int32_t> max_length;
};

}  // namespace math

namespace detail {

AnyOperand reduce_logsumexp(const AnyOperand& x, const Literal* axes, math::ReduceOptions options);
AnyOperand bin_counts(const AnyOperand& values, DType dtype, const math::BinOptions& options);
AnyOperand range(const Literal& start, const AnyOperand& limit);
AnyOperand tensor_dot(const AnyOperand& a, const Literal& b, const Literal& a_axes, const Literal& b_axes);
AnyOperand tensor_dot(const AnyOperand& a, const Literal& b, const Literal& count);
AnyOperand trace(const AnyOperand& x);

}  // namespace detail

namespace math {

/// `log(reduce_sum(exp(x)))`, without overflow.
template <class T>
Operand<T> reduce_logsumexp(const Operand<T>& x) {
  return Operand<T>(detail::reduce_logsumexp(x, nullptr, {}));
}
template <class T>
Operand<T> reduce_logsumexp(const Operand<T>& x, const Literal& axes, ReduceOptions options = {}) {
  return Operand<T>(detail::reduce_logsumexp(x, &axes, options));
}

/// How many elements are not zero, false or the empty string.
Operand<int64_t> count_nonzero(const AnyOperand& x);
Operand<int64_t> count_nonzero(const AnyOperand& x, const Literal& axes, ReduceOptions options = {});

/// The share of the elements that are zero. It is NaN if there are none.
Operand<float> zero_fraction(const AnyOperand& x);

/// Whether just one of the two is true.
Operand<bool> logical_xor(const Literal& x, const Literal& y);

/// How often each integer from zero up to the greatest of `values` appears among them.
template <Element T = int32_t>
Operand<T> bin_counts(const AnyOperand& values, const BinOptions& options = {}) {
  return Operand<T>(detail::bin_counts(values, dtype_of<T>, options));
}

/// 0, 1, ... up to but not including `limit`.
template <class T>
Operand<T> range(const Operand<T>& limit) {
  return Operand<T>(detail::range(0, limit));
}

/// `start`, `start + 1`, ... up to but not including `limit`.
template <class T>
Operand<T> range(const Literal& start, const Operand<T>& limit) {
  return Operand<T>(detail::range(start, limit));
}

/// A scalar times a gradient. A sparse one stays sparse, and an invalid one invalid.
Gradient scalar_mul(const Literal& factor, const Gradient& gradient);

}  // namespace math

namespace linalg {

/// Sums the products over `a_axes` of `a` paired with `b_axes` of `b`. The result has the other axes of `a`, and then
/// those of `b`. The axes may be operands.
template <class T>
Operand<T> tensor_dot(const Operand<T>& a, const Literal& b, const Literal& a_axes, const Literal& b_axes) {
  return Operand<T>(detail::tensor_dot(a, b, a_axes, b_axes));
}

/// The same over the last `count` axes of `a` and the first `count` of `b`.
template <class T>
Operand<T> tensor_dot(const Operand<T>& a, const Literal& b, const Literal& count) {
  return Operand<T>(detail::tensor_dot(a, b, count));
}

/// The sum of the diagonal of each matrix in the last two axes.
template <class T>
Operand<T> trace(const Operand<T>& x) {
  return Operand<T>(detail::trace(x));
}

}  // namespace linalg
}  // namespace runnel
