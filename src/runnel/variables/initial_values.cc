#include "runnel/variables/initial_values.h"

#include <algorithm>
#include <cmath>

#include "runnel/api/random.h"
#include "runnel/graph/operators.h"

namespace runnel::train {
namespace {

/// How many weights lead into one unit, and out of one.
struct Fans {
  double in;
  double out;
};

Fans fans_of(const Shape& shape) {
  if (!shape.is_known()) throw InvalidArgument("initial weights need a known shape, not {}", shape);
  const auto at_least_one = [](int64_t size) { return static_cast<double>(std::max<int64_t>(size, 1)); };
  const double size = at_least_one(shape.size());
  if (shape.rank() < 2 || shape.size() == 0) return {size, size};
  return {size / at_least_one(shape[-1]), size / at_least_one(shape[-2])};
}

}  // namespace

AnyOperand glorot_uniform(Scope scope, const Shape& shape, DType dtype) {
  const Fans fans = fans_of(shape);
  const double limit = std::sqrt(6 / (fans.in + fans.out));
  const NameScope name(scope, "glorot_uniform");
  return random::random_uniform<Any>(constant(scope, shape), {.dtype = dtype}) * (2 * limit) - limit;
}

AnyOperand he_normal(Scope scope, const Shape& shape, DType dtype) {
  // The standard deviation of a unit normal that is cut off at -2 and 2.
  constexpr double truncated_deviation = 0.8796256610342398;
  const double deviation = std::sqrt(2 / fans_of(shape).in);
  const NameScope name(scope, "he_normal");
  return random::truncated_normal<Any>(constant(scope, shape), {.dtype = dtype}) * (deviation / truncated_deviation);
}

}  // namespace runnel::train
