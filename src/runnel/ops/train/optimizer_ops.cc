// Optimizers' dense updates. The arithmetic is grouped as TensorFlow groups it, so that the rounding is the same.

#include <tuple>

#include "runnel/compute/expr_math.h"
#include "runnel/graph/op_spec.h"
#include "runnel/ops/variables/variable_update.h"

namespace runnel {
namespace {

std::vector<Expr> gradient_descent(std::span<const Expr> in, const Attrs& /*attrs*/) {
  const auto& [variable, rate, gradient] = std::tie(in[0], in[1], in[2]);
  return {variable - gradient * rate};
}

std::vector<Expr> momentum(std::span<const Expr> in, const Attrs& attrs) {
  const auto& [variable, old_velocity, rate, gradient, decay] = std::tie(in[0], in[1], in[2], in[3], in[4]);
  const Expr velocity = old_velocity * decay + gradient;
  const Expr step = attrs.get<bool>("use_nesterov") ? gradient * rate + velocity * decay * rate : velocity * rate;
  return {variable - step, velocity};
}

std::vector<Expr> adam(std::span<const Expr> in, const Attrs& attrs) {
  const auto& [variable, old_mean, old_mean_square, beta1_power, beta2_power, rate, beta1, beta2, epsilon, gradient] =
      std::tie(in[0], in[1], in[2], in[3], in[4], in[5], in[6], in[7], in[8], in[9]);
  const Expr corrected_rate = rate * sqrt(1 - beta2_power) / (1 - beta1_power);
  const Expr mean = old_mean + (gradient - old_mean) * (1 - beta1);
  const Expr mean_square = old_mean_square + (square(gradient) - old_mean_square) * (1 - beta2);
  const Expr direction = attrs.get<bool>("use_nesterov") ? gradient * (1 - beta1) + beta1 * mean : mean;
  return {variable - direction * corrected_rate / (sqrt(mean_square) + epsilon), mean, mean_square};
}

}  // namespace

OpTable optimizer_ops() {
  // What TensorFlow's optimizer ops report for a resource variable with no value.
  constexpr Code if_unset = Code::internal;
  OpTable table;
  // The two names, the number of variables, and the gradient's place among the inputs.
  add_update_ops(table, {"ApplyGradientDescent", "ResourceApplyGradientDescent", 1, 2, gradient_descent, if_unset});
  add_update_ops(table, {"ApplyMomentum", "ResourceApplyMomentum", 2, 3, momentum, if_unset});
  add_update_ops(table, {"ApplyAdam", "ResourceApplyAdam", 3, 9, adam, if_unset});
  return table;
}

}  // namespace runnel
