#pragma once

// Activations. Each is a layer as it stands: `dense(10, {.activation = relu})`, or `batch_norm() >> relu`.

#include "runnel/learn/layer.h"

namespace runnel::learn {

/// `max(x, 0)`.
AnyOperand relu(const AnyOperand& x);
/// `min(max(x, 0), 6)`.
AnyOperand relu6(const AnyOperand& x);
/// `relu(x)` and then `relu(-x)`, which doubles the last axis.
AnyOperand crelu(const AnyOperand& x);
/// `x`, or `exp(x) - 1` below zero.
AnyOperand elu(const AnyOperand& x);
/// An `elu` that is scaled so as to keep mean zero and variance one.
AnyOperand selu(const AnyOperand& x);
/// `x` times the probability that a standard normal sample is below it.
AnyOperand gelu(const AnyOperand& x);
/// `x * sigmoid(x)`, also known as SiLU.
AnyOperand swish(const AnyOperand& x);
/// `1 / (1 + exp(-x))`.
AnyOperand sigmoid(const AnyOperand& x);
/// `log(sigmoid(x))`.
AnyOperand log_sigmoid(const AnyOperand& x);
/// The hyperbolic tangent.
AnyOperand tanh(const AnyOperand& x);
/// `log(1 + exp(x))`.
AnyOperand softplus(const AnyOperand& x);
/// `x / (1 + abs(x))`.
AnyOperand softsign(const AnyOperand& x);
/// Probabilities along the last axis.
AnyOperand softmax(const AnyOperand& x);
/// Their logarithms.
AnyOperand log_softmax(const AnyOperand& x);

/// `x`, or `slope * x` below zero.
Layer leaky_relu(double slope = 0.3);
/// The same with a learned slope, "alpha", for each channel. It starts at zero.
Layer prelu();

}  // namespace runnel::learn
