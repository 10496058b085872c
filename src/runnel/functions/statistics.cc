#include "runnel/functions/statistics.h"

#include "runnel/functions/composing.h"
#include "runnel/graph/operators.h"

namespace runnel::detail {

math::Moments<> moments(const AnyOperand& x, const Literal& axes, const math::MomentsOptions& options) {
  const NameScope name(x.scope(), "moments");
  const AnyOperand wide = widened(x);
  AnyOperand weights = converted_beside(options.weights, wide.dtype(), x);
  if (weights.valid()) weights = broadcast_to(weights, shape(x));
  const auto average = [&](const AnyOperand& terms, bool keep_dims) -> AnyOperand {
    if (!weights.valid()) return math::mean(terms, axes, {keep_dims});
    return math::div_no_nan(math::sum(terms * weights, axes, {keep_dims}), math::sum(weights, axes, {keep_dims}));
  };
  const AnyOperand mean = average(wide, true);
  const AnyOperand variance = average(math::squared_difference(wide, mean), options.keep_dims);
  return {cast_to(options.keep_dims ? mean : with_shape(reshape(mean, shape(variance)), variance.shape()), x.dtype()),
          cast_to(variance, x.dtype())};
}

math::SufficientStatistics<> sufficient_statistics(const AnyOperand& x, const Literal& axes,
                                                   const math::SufficientStatisticsOptions& options) {
  const NameScope name(x.scope(), "sufficient_statistics");
  const AnyOperand shifted = options.shift.valid() ? x - options.shift : x;
  const auto reduced_axes = math::floor_mod(converted_beside(axes, DType::int32, x), math::maximum(rank(x), 1));
  return {.count = cast_to(math::reduce_prod(gather(shape<int64_t>(x), reduced_axes)), x.dtype()),
          .sum = math::sum(shifted, axes, {options.keep_dims}),
          .sum_of_squares = math::sum(math::square(shifted), axes, {options.keep_dims}),
          .shift = options.shift};
}

math::Moments<> moments(const math::SufficientStatistics<>& statistics) {
  const NameScope name(statistics.sum.scope(), "moments");
  const AnyOperand mean = statistics.sum / statistics.count;
  return {statistics.shift.valid() ? mean + statistics.shift : mean,
          statistics.sum_of_squares / statistics.count - math::square(mean)};
}

}  // namespace runnel::detail
