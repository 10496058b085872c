#pragma once

// The numbers that optimizers, schedules and averages are set up with.

#include <string_view>

#include "runnel/functions/composing.h"
#include "runnel/graph/operators.h"

namespace runnel::train {

/// What to compute with, and to keep state in, for values of `dtype`. In 16 bits, a decay of 0.999 may round to 1 and
/// the square of a small gradient to 0.
inline DType working_type(DType dtype) {
  return dtype == DType::float16 || dtype == DType::bfloat16 ? DType::float32 : dtype;
}

inline AnyOperand filled(Scope scope, const Shape& shape, DType dtype, double value) {
  const AnyOperand element = constant(scope, to_tensor(value, dtype));
  return shape.is_scalar() ? element : fill(shape, element);
}

/// One step of an exponential moving average.
template <class Decay>
AnyOperand moved_towards(const AnyOperand& average, const AnyOperand& value, const Decay& decay) {
  return average + (value - average) * (1 - decay);
}

inline void check_fraction(std::string_view name, double value) {
  if (!(value >= 0 && value < 1)) throw InvalidArgument("{} must be at least 0 and below 1, not {}", name, value);
}

inline void check_positive(std::string_view name, double value) {
  if (!(value > 0)) throw InvalidArgument("{} must be above 0, not {}", name, value);
}

inline void check_not_negative(std::string_view name, double value) {
  if (!(value >= 0)) throw InvalidArgument("{} must be at least 0, not {}", name, value);
}

}  // namespace runnel::train
