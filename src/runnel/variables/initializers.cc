#include "runnel/variables/initializers.h"

#include <algorithm>
#include <cmath>

#include "runnel/functions/checks.h"
#include "runnel/functions/composing.h"
#include "runnel/graph/operators.h"
#include "runnel/variables/store_state.h"

namespace runnel {
namespace init {
namespace {

AnyOperand sizes_of(Scope scope, const Shape& shape) {
  if (!shape.is_known()) throw InvalidArgument("initial values need a known shape, not {}", shape);
  return runnel::constant<int64_t>(scope, shape);
}

AnyOperand filled(const Shape& shape, const AnyOperand& value) { return fill(sizes_of(value.scope(), shape), value); }

AnyOperand fitted(const AnyOperand& values, const Shape& shape, DType dtype) {
  const int64_t count = values.shape().size();
  if (count == 1) return filled(shape, reshape(cast_to(values, dtype), Shape()));
  if (count != unknown && shape.is_known() && count != shape.size()) {
    throw InvalidArgument("initial values of shape {} cannot fill shape {}", values.shape(), shape);
  }
  return shape.is_known() ? reshape(cast_to(values, dtype), shape) : cast_to(values, dtype);
}

AnyOperand draw(std::string_view op, Scope scope, const Shape& shape, DType dtype) {
  if (!floats.contains(dtype)) throw InvalidArgument("this initializer gives floats, not {}", dtype);
  return apply_op(op, {sizes_of(scope, shape), initial_key(scope)}, {{"dtype", dtype}}).outputs[0];
}

Initializer bell_curve(std::string_view op, double mean, double stddev) {
  check_not_negative(stddev, "a standard deviation");
  return [=](Scope scope, const Shape& shape, DType dtype) { return draw(op, scope, shape, dtype) * stddev + mean; };
}

/// How many weights lead into one unit, or out of one.
double fan_of(const Shape& shape, Fan fan) {
  const auto size = static_cast<double>(std::max<int64_t>(shape.size(), 1));
  if (shape.rank() < 2 || shape.size() <= 0) return size;
  const double in = size / static_cast<double>(shape[-1]);
  const double out = size / static_cast<double>(shape[-2]);
  if (fan == Fan::average) return (in + out) / 2;
  return fan == Fan::in ? in : out;
}

Initializer with_variance(double variance, Distribution distribution) {
  // The standard deviation of a unit normal that is cut off at -2 and 2.
  constexpr double truncated_deviation = 0.8796256610342398;
  if (distribution == Distribution::uniform) return uniform(-std::sqrt(3 * variance), std::sqrt(3 * variance));
  if (distribution == Distribution::normal) return normal(0, std::sqrt(variance));
  return truncated_normal(0, std::sqrt(variance) / truncated_deviation);
}

}  // namespace

Initializer zeros() {
  return [](Scope scope, const Shape& shape, DType dtype) {
    return filled(shape, runnel::constant(scope, Tensor::zeros(dtype, {})));
  };
}

Initializer ones() { return constant(1.0); }

Initializer constant(double value) { return constant(scalar(value)); }

Initializer constant(const Tensor& values) {
  return [values = values.copy()](Scope scope, const Shape& shape, DType dtype) {
    return fitted(runnel::constant(scope, values), shape, dtype);
  };
}

Initializer constant(const AnyOperand& values) {
  if (values.is_eager()) return constant(values.tensor());
  return [values](Scope /*scope*/, const Shape& shape, DType dtype) { return fitted(values, shape, dtype); };
}

Initializer identity(double gain) {
  return [gain](Scope scope, const Shape& shape, DType dtype) {
    if (shape.rank() != 2) throw InvalidArgument("an identity must be a matrix, not of shape {}", shape);
    const AnyOperand diagonal = constant(gain)(scope, {std::min(shape[0], shape[1])}, dtype);
    return apply_op("MatrixSetDiag", {zeros()(scope, shape, dtype), diagonal}).outputs[0];
  };
}

Initializer uniform(double low, double high) {
  if (!(low <= high)) throw InvalidArgument("a uniform distribution cannot go from {} up to {}", low, high);
  return [=](Scope scope, const Shape& shape, DType dtype) -> AnyOperand {
    if (!integers.contains(dtype)) return draw("StatelessRandomUniform", scope, shape, dtype) * (high - low) + low;
    const auto bound = [&](double value) { return constant(std::ceil(value))(scope, {}, DType::int64); };
    const Results drawn =
        apply_op("StatelessRandomUniformInt", {sizes_of(scope, shape), initial_key(scope), bound(low), bound(high)});
    return cast_to(drawn.outputs[0], dtype);
  };
}

Initializer normal(double mean, double stddev) { return bell_curve("StatelessRandomNormal", mean, stddev); }

Initializer truncated_normal(double mean, double stddev) {
  return bell_curve("StatelessTruncatedNormal", mean, stddev);
}

Initializer orthogonal(double gain) {
  return [gain](Scope scope, const Shape& shape, DType dtype) -> AnyOperand {
    if (shape.rank() < 2 || !shape.is_known() || !floats.contains(dtype)) {
      throw InvalidArgument("orthogonal values need floats with two or more known axes, not {}{}", dtype, shape);
    }
    if (shape.size() == 0) return zeros()(scope, shape, dtype);
    const int64_t columns = shape[-1];
    const int64_t rows = shape.size() / columns;
    const DType wide = dtype == DType::float64 ? dtype : DType::float32;
    const AnyOperand tall = normal(0, 1)(scope, {std::max(rows, columns), std::min(rows, columns)}, wide);
    const std::vector<AnyOperand> qr = apply_op("Qr", {tall}).outputs;
    // With these signs, every orthogonal matrix is as likely as any other.
    const AnyOperand q = qr[0] * math::sign(apply_op("MatrixDiagPart", {qr[1]}).outputs[0]) * gain;
    return fitted(rows < columns ? apply_op("Transpose", {q, runnel::constant(scope, {1, 0})}).outputs[0] : q, shape,
                  dtype);
  };
}

Initializer variance_scaling(VarianceScalingOptions options) {
  check_positive(options.scale, "the scale of a variance");
  return [options](Scope scope, const Shape& shape, DType dtype) {
    return with_variance(options.scale / fan_of(shape, options.fan), options.distribution)(scope, shape, dtype);
  };
}

Initializer glorot_uniform() { return variance_scaling({.fan = Fan::average, .distribution = Distribution::uniform}); }

Initializer glorot_normal() { return variance_scaling({.fan = Fan::average}); }

Initializer he_uniform() { return variance_scaling({.scale = 2, .distribution = Distribution::uniform}); }

Initializer he_normal() { return variance_scaling({.scale = 2}); }

Initializer lecun_uniform() { return variance_scaling({.distribution = Distribution::uniform}); }

Initializer lecun_normal() { return variance_scaling(); }

}  // namespace init

namespace regularizers {

Regularizer l1(double weight) {
  return [weight](const AnyOperand& x) { return math::reduce_sum(math::abs(x)) * weight; };
}

Regularizer l2(double weight) {
  return [weight](const AnyOperand& x) { return math::reduce_sum(math::square(x)) * weight; };
}

Regularizer l1_l2(double l1_weight, double l2_weight) {
  return [=](const AnyOperand& x) { return l1(l1_weight)(x) + l2(l2_weight)(x); };
}

}  // namespace regularizers
}  // namespace runnel
