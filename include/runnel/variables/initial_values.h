#pragma once

// Random starting weights, scaled so that a layer keeps the variance of what passes through it.
// A weight's last axis is its outputs and the one before is its inputs. Any others are a convolution's window.
// A `RandomSeed` makes the values repeatable.

#include "runnel/graph/operand.h"

namespace runnel::train {

/// Uniform, with variance 2 / (inputs + outputs). It suits linear, sigmoid and tanh layers.
AnyOperand glorot_uniform(Scope scope, const Shape& shape, DType dtype);
/// Truncated normal, with variance 2 / inputs. It suits layers that a ReLU follows.
AnyOperand he_normal(Scope scope, const Shape& shape, DType dtype);

template <Element T = float>
Operand<T> glorot_uniform(Scope scope, const Shape& shape) {
  return Operand<T>(glorot_uniform(scope, shape, dtype_of<T>));
}

template <Element T = float>
Operand<T> he_normal(Scope scope, const Shape& shape) {
  return Operand<T>(he_normal(scope, shape, dtype_of<T>));
}

}  // namespace runnel::train
