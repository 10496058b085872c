#pragma once

// Starting values for variables, and penalties on them. See docs/variables.md.
//
// A weight's last axis is its outputs and the one before is its inputs. Any others are a convolution's window.
// In a `VariableStore`, random values depend only on the store's seed and the variable's name.

#include <cstdint>
#include <functional>

#include "runnel/graph/operand.h"

namespace runnel {

/// Gives a variable's first value.
using Initializer = std::function<AnyOperand(Scope, const Shape&, DType)>;
/// Gives the scalar that a variable's value adds to the loss.
using Regularizer = std::function<AnyOperand(const AnyOperand&)>;

namespace init {

/// Zeros, `false` or empty strings.
Initializer zeros();
/// Ones.
Initializer ones();
/// One number everywhere.
Initializer constant(double value);
/// These elements, in the variable's shape and type. A single one fills it.
Initializer constant(const Tensor& values);
/// The same for what an operand of the variable's environment gives.
Initializer constant(const AnyOperand& values);
/// Ones on the diagonal of a matrix, times `gain`.
Initializer identity(double gain = 1);

/// Uniform from `low` up to `high`. It gives integers too.
Initializer uniform(double low = -0.05, double high = 0.05);
/// Normal.
Initializer normal(double mean = 0, double stddev = 0.05);
/// Normal, with what lies beyond two deviations drawn again.
Initializer truncated_normal(double mean = 0, double stddev = 0.05);
/// A matrix of all axes but the last by the last, whose rows or columns are orthogonal and of length `gain`.
Initializer orthogonal(double gain = 1);

/// Which count of connections divides the variance: those into a unit, those out of one, or their mean.
enum class Fan : uint8_t { in, out, average };
/// What `variance_scaling` draws from.
enum class Distribution : uint8_t { truncated_normal, normal, uniform };

/// Options of `variance_scaling`.
struct VarianceScalingOptions {
  double scale = 1;
  Fan fan = Fan::in;
  Distribution distribution = Distribution::truncated_normal;
};

/// Mean 0 and variance `scale / fan`, so that a layer keeps the variance of what passes through it.
Initializer variance_scaling(VarianceScalingOptions options = {});
/// Variance 2 / (inputs + outputs). They suit linear, sigmoid and tanh layers.
Initializer glorot_uniform();
Initializer glorot_normal();
/// Variance 2 / inputs. They suit layers that a ReLU follows.
Initializer he_uniform();
Initializer he_normal();
/// Variance 1 / inputs. They suit layers that a SELU follows.
Initializer lecun_uniform();
Initializer lecun_normal();

}  // namespace init

namespace regularizers {

/// `weight` times the sum of the magnitudes.
Regularizer l1(double weight = 0.01);
/// `weight` times the sum of the squares, as in Keras: there is no half.
Regularizer l2(double weight = 0.01);
/// The sum of both.
Regularizer l1_l2(double l1_weight, double l2_weight);

}  // namespace regularizers
}  // namespace runnel
