#pragma once

// Means and variances, at once or from sums that can be gathered over many batches.

#include "runnel/graph/literal.h"

namespace runnel::math {

/// A mean, and the mean of the squared differences from it.
template <class T = Any>
struct Moments {
  Operand<T> mean;
  Operand<T> variance;

  /// The same operands with another static type.
  template <class U>
  Moments<U> as() const {
    return {Operand<U>(AnyOperand(mean)), Operand<U>(AnyOperand(variance))};
  }
};

/// Sums from which moments follow. Those of batches with the same shift can be added, member by member.
template <class T = Any>
struct SufficientStatistics {
  /// How many elements went into each sum.
  Operand<T> count;
  Operand<T> sum;
  Operand<T> sum_of_squares;
  /// What was subtracted from each element first. It may be empty.
  Operand<T> shift;

  /// The same operands with another static type.
  template <class U>
  SufficientStatistics<U> as() const {
    const auto typed = [](const AnyOperand& x) { return Operand<U>(x); };
    return {typed(count), typed(sum), typed(sum_of_squares), typed(shift)};
  }
};

/// Options of `moments`.
struct MomentsOptions {
  /// Leaves each reduced axis in place, with size one.
  bool keep_dims = false;
  /// How often each element counts. It broadcasts against `x`. Empty means once.
  AnyOperand weights;
};

/// Options of `sufficient_statistics`.
struct SufficientStatisticsOptions {
  /// Leaves each reduced axis in place, with size one.
  bool keep_dims = false;
  /// An estimate of the mean, which keeps the variance from being the small difference of two large sums.
  AnyOperand shift;
};

}  // namespace runnel::math

namespace runnel::detail {

math::Moments<> moments(const AnyOperand& x, const Literal& axes, const math::MomentsOptions& options);
math::SufficientStatistics<> sufficient_statistics(const AnyOperand& x, const Literal& axes,
                                                   const math::SufficientStatisticsOptions& options);
math::Moments<> moments(const math::SufficientStatistics<>& statistics);

}  // namespace runnel::detail

namespace runnel::math {

/// `auto [mean, variance] = moments(x, {0, 1, 2})`. The variance is biased: it divides by the number of elements.
template <class T>
Moments<T> moments(const Operand<T>& x, const Literal& axes, const MomentsOptions& options = {}) {
  return detail::moments(x, axes, options).template as<T>();
}

/// The count, sum and sum of squares of `x` along `axes`.
template <class T>
SufficientStatistics<T> sufficient_statistics(const Operand<T>& x, const Literal& axes,
                                              const SufficientStatisticsOptions& options = {}) {
  return detail::sufficient_statistics(x, axes, options).template as<T>();
}

/// The moments that those sums imply.
template <class T>
Moments<T> moments(const SufficientStatistics<T>& statistics) {
  return detail::moments(statistics.template as<Any>()).template as<T>();
}

}  // namespace runnel::math
