// Optimizers' updates. Each is one recipe, which serves ref and resource variables, whole or by rows. The arithmetic is
// grouped as TensorFlow groups it, so that the rounding is the same.

#include <tuple>

#include "runnel/graph/op_spec.h"
#include "runnel/ops/train/row_update.h"
#include "runnel/ops/train/shrinkage.h"
#include "runnel/ops/variables/variable_update.h"

namespace runnel {
namespace {

using Inputs = std::span<const Expr>;

Expr moved_towards(const Expr& average, const Expr& value, const Expr& decay) {
  return average + (value - average) * (1 - decay);
}

/// The same average, with the other rounding.
Expr blended(const Expr& average, const Expr& value, const Expr& decay) {
  return average * decay + value * (1 - decay);
}

/// Unlike `max`, it passes over a `value` that is NaN.
Expr raised_to(const Expr& peak, const Expr& value) { return select(peak < value, value, peak); }

std::vector<Expr> gradient_descent(Inputs in, const Attrs& /*attrs*/) {
  const auto& [variable, rate, gradient] = std::tie(in[0], in[1], in[2]);
  return {variable - gradient * rate};
}

std::vector<Expr> momentum(Inputs in, const Attrs& attrs) {
  const auto& [variable, old_velocity, rate, gradient, decay] = std::tie(in[0], in[1], in[2], in[3], in[4]);
  const Expr velocity = old_velocity * decay + gradient;
  const Expr step = attrs.get<bool>("use_nesterov") ? gradient * rate + velocity * decay * rate : velocity * rate;
  return {variable - step, velocity};
}

std::vector<Expr> keras_momentum(Inputs in, const Attrs& attrs) {
  const auto& [variable, old_velocity, rate, gradient, decay] = std::tie(in[0], in[1], in[2], in[3], in[4]);
  const Expr push = gradient * rate;
  const Expr velocity = old_velocity * decay - push;
  return {variable + (attrs.get<bool>("use_nesterov") ? velocity * decay - push : velocity), velocity};
}

/// Allows for Adam's averages having started at zero.
Expr corrected(const Expr& rate, const Expr& beta1_power, const Expr& beta2_power) {
  return rate * sqrt(1 - beta2_power) / (1 - beta1_power);
}

std::vector<Expr> adam(Inputs in, const Attrs& attrs) {
  const auto& [variable, old_mean, old_mean_square, beta1_power, beta2_power, rate, beta1, beta2, epsilon, gradient] =
      std::tie(in[0], in[1], in[2], in[3], in[4], in[5], in[6], in[7], in[8], in[9]);
  const Expr mean = moved_towards(old_mean, gradient, beta1);
  const Expr mean_square = moved_towards(old_mean_square, square(gradient), beta2);
  const Expr direction = attrs.get<bool>("use_nesterov") ? gradient * (1 - beta1) + beta1 * mean : mean;
  const Expr step = direction * corrected(rate, beta1_power, beta2_power) / (sqrt(mean_square) + epsilon);
  return {variable - step, mean, mean_square};
}

std::vector<Expr> amsgrad(Inputs in, const Attrs& /*attrs*/) {
  const auto& [variable, old_mean, old_mean_square, old_peak] = std::tie(in[0], in[1], in[2], in[3]);
  const auto& [beta1_power, beta2_power, rate, beta1, beta2, epsilon, gradient] =
      std::tie(in[4], in[5], in[6], in[7], in[8], in[9], in[10]);
  const Expr mean = moved_towards(old_mean, gradient, beta1);
  const Expr mean_square = moved_towards(old_mean_square, square(gradient), beta2);
  const Expr peak = raised_to(old_peak, mean_square);
  const Expr step = mean * corrected(rate, beta1_power, beta2_power) / (sqrt(peak) + epsilon);
  return {variable - step, mean, mean_square, peak};
}

std::vector<Expr> adamax(Inputs in, const Attrs& /*attrs*/) {
  const auto& [variable, old_mean, old_peak, beta1_power, rate, beta1, beta2, epsilon, gradient] =
      std::tie(in[0], in[1], in[2], in[3], in[4], in[5], in[6], in[7], in[8]);
  const Expr mean = moved_towards(old_mean, gradient, beta1);
  const Expr peak = raised_to(beta2 * old_peak, abs(gradient));
  return {variable - rate / (1 - beta1_power) * (mean / (peak + epsilon)), mean, peak};
}

std::vector<Expr> adadelta(Inputs in, const Attrs& /*attrs*/) {
  const auto& [variable, old_gradient_square, step_square, rate, decay, epsilon, gradient] =
      std::tie(in[0], in[1], in[2], in[3], in[4], in[5], in[6]);
  const Expr gradient_square = blended(old_gradient_square, square(gradient), decay);
  const Expr step = sqrt(step_square + epsilon) * rsqrt(gradient_square + epsilon) * gradient;
  return {variable - step * rate, gradient_square, blended(step_square, square(step), decay)};
}

/// The second version has an epsilon before the gradient.
std::vector<Expr> adagrad(Inputs in, const Attrs& attrs) {
  const auto& [variable, old_squares, rate, gradient] = std::tie(in[0], in[1], in[2], in.back());
  const Expr squares = attrs.get<bool>("update_slots") ? old_squares + square(gradient) : old_squares;
  const Expr push = gradient * rate;
  return {variable - (in.size() > 4 ? push / (sqrt(squares) + in[3]) : push * rsqrt(squares)), squares};
}

std::vector<Expr> rms_prop(Inputs in, const Attrs& /*attrs*/) {
  const auto& [variable, old_mean_square, old_velocity, rate, decay, inertia, epsilon, gradient] =
      std::tie(in[0], in[1], in[2], in[3], in[4], in[5], in[6], in[7]);
  const Expr mean_square = moved_towards(old_mean_square, square(gradient), decay);
  const Expr velocity = old_velocity * inertia + gradient * rate / sqrt(mean_square + epsilon);
  return {variable - velocity, mean_square, velocity};
}

std::vector<Expr> centered_rms_prop(Inputs in, const Attrs& /*attrs*/) {
  const auto& [variable, old_mean, old_mean_square, old_velocity, rate, decay, inertia, epsilon, gradient] =
      std::tie(in[0], in[1], in[2], in[3], in[4], in[5], in[6], in[7], in[8]);
  const Expr mean = moved_towards(old_mean, gradient, decay);
  const Expr mean_square = moved_towards(old_mean_square, square(gradient), decay);
  const Expr velocity = old_velocity * inertia + gradient * rate / sqrt(mean_square - square(mean) + epsilon);
  return {variable - velocity, mean, mean_square, velocity};
}

/// 1 if the two have the same sign, -1 if they have opposite ones, and 0 if either is zero.
Expr agreement(const Expr& a, const Expr& b) {
  const auto sign = [](const Expr& x) { return select(abs(x) > 0, copy_sign(Expr::constant(1, x.dtype()), x), x); };
  return sign(a) * sign(b);
}

/// AddSign and PowerSign, which differ in how the gradient's agreement with its average scales the step.
template <bool IsPower>
std::vector<Expr> sign_descent(Inputs in, const Attrs& /*attrs*/) {
  const auto& [variable, old_mean, rate, base, sign_weight, decay, gradient] =
      std::tie(in[0], in[1], in[2], in[3], in[4], in[5], in[6]);
  const Expr mean = blended(old_mean, gradient, decay);
  const Expr sign = agreement(gradient, mean);
  const Expr scale = IsPower ? exp(base * sign_weight * sign) : base + sign_weight * sign;
  return {variable - rate * scale * gradient, mean};
}

/// An L1 penalty that is not above zero is none.
Expr in_force(const Expr& l1) { return select(l1 > 0, l1, 0); }

Expr proximal_step(const Expr& variable, const Expr& gradient, const Expr& rate, const Expr& l1, const Expr& l2) {
  return shrunk(variable - gradient * rate, rate * in_force(l1)) / (1 + l2 * rate);
}

std::vector<Expr> proximal_gradient_descent(Inputs in, const Attrs& /*attrs*/) {
  const auto& [variable, rate, l1, l2, gradient] = std::tie(in[0], in[1], in[2], in[3], in[4]);
  return {proximal_step(variable, gradient, rate, l1, l2)};
}

std::vector<Expr> proximal_adagrad(Inputs in, const Attrs& /*attrs*/) {
  const auto& [variable, old_squares, rate, l1, l2, gradient] = std::tie(in[0], in[1], in[2], in[3], in[4], in[5]);
  const Expr squares = old_squares + square(gradient);
  return {proximal_step(variable, gradient, rate * rsqrt(squares), l1, l2), squares};
}

std::vector<Expr> adagrad_dual_averaging(Inputs in, const Attrs& /*attrs*/) {
  const auto& [old_sum, old_squares, gradient, rate, l1, l2] = std::tie(in[1], in[2], in[3], in[4], in[5], in[6]);
  const Expr steps = cast(in[7], gradient.dtype());
  const Expr sum = old_sum + gradient;
  const Expr squares = old_squares + square(gradient);
  return {-rate * shrunk(sum, steps * in_force(l1)) / (l2 * (steps * rate) + sqrt(squares)), sum, squares};
}

/// The second version has an L2 shrinkage before the power, which is a constant.
std::vector<Expr> ftrl(Inputs in, const Attrs& attrs) {
  const auto& [variable, old_squares, old_linear, gradient, rate, l1, l2] =
      std::tie(in[0], in[1], in[2], in[3], in[4], in[5], in[6]);
  const double power = -in.back().constant_value();
  const auto root = [&](const Expr& x) { return power == 0.5 ? sqrt(x) : pow(x, power); };
  const Expr squares = old_squares + square(gradient);
  const Expr new_root = root(squares);
  const Expr growth = new_root - root(old_squares);
  const Expr push = in.size() > 8 ? gradient + 2 * in[7] * variable : gradient;

  const bool is_scaled = attrs.get<bool>("multiply_linear_by_lr");
  const Expr linear = old_linear + (is_scaled ? push * rate - growth * variable : push - growth / rate * variable);
  const Expr threshold = is_scaled ? l1 * rate : l1;
  const Expr curvature = is_scaled ? new_root + 2 * l2 * rate : new_root / rate + 2 * l2;
  const Expr excess = select(linear < 0, -threshold, threshold) - linear;
  return {select(abs(linear) > threshold, excess / curvature, 0), squares, linear};
}

/// NaN meets no bound.
void require(bool holds, std::string_view name, std::string_view bound, double value) {
  if (!holds) throw InvalidArgument("'{}' must be {}, but it is {:g}", name, bound, value);
}

void require_not_negative(std::string_view name, double value) { require(value >= 0, name, "at least 0", value); }

void check_proximal_adagrad(std::span<const double> in, const Attrs& /*attrs*/) {
  require(in[2] > 0, "lr", "above 0", in[2]);
  require_not_negative("l1", in[3]);
  require_not_negative("l2", in[4]);
}

void check_ftrl(std::span<const double> in, const Attrs& attrs) {
  require_not_negative("lr", in[4]);
  require(in[4] > 0 || attrs.get<bool>("multiply_linear_by_lr"), "lr", "above 0", in[4]);
  require_not_negative("l1", in[5]);
  require_not_negative("l2", in[6]);
  if (in.size() > 8) require_not_negative("l2_shrinkage", in[7]);
  require(in.back() <= 0, "lr_power", "at most 0", in.back());
}

/// What TensorFlow's optimizer ops report for a resource variable with no value.
constexpr Code if_unset = Code::internal;

// Each update is its two names, the number of variables, the gradient's place among the inputs, and the recipe.

void add_dense_only(OpTable& table) {
  add_update_ops(table, {"ApplyGradientDescent", "ResourceApplyGradientDescent", 1, 2, gradient_descent, if_unset});
  add_update_ops(table, {"ApplyAdam", "ResourceApplyAdam", 3, 9, adam, if_unset});
  add_update_ops(table, {"", "ResourceApplyAdamWithAmsgrad", 4, 10, amsgrad, if_unset});
  add_update_ops(table, {"ApplyAdaMax", "ResourceApplyAdaMax", 3, 8, adamax, if_unset});
  add_update_ops(table, {"ApplyAddSign", "ResourceApplyAddSign", 2, 6, sign_descent<false>, if_unset});
  add_update_ops(table, {"ApplyPowerSign", "ResourceApplyPowerSign", 2, 6, sign_descent<true>, if_unset});
}

void add_dense_and_sparse(OpTable& table) {
  const auto add = [&](const VariableUpdate& update, const RowForms& rows) {
    add_update_ops(table, update);
    add_row_update_ops(table, update, rows);
  };
  using enum EmptyRows;
  add({"ApplyMomentum", "ResourceApplyMomentum", 2, 3, momentum, if_unset},
      {"SparseApplyMomentum", "ResourceSparseApplyMomentum", allowed});
  add({"", "ResourceApplyKerasMomentum", 2, 3, keras_momentum, if_unset},
      {"", "ResourceSparseApplyKerasMomentum", allowed});
  add({"ApplyAdadelta", "ResourceApplyAdadelta", 3, 6, adadelta, if_unset},
      {"SparseApplyAdadelta", "ResourceSparseApplyAdadelta", allowed});
  add({"ApplyRMSProp", "ResourceApplyRMSProp", 3, 7, rms_prop, if_unset},
      {"SparseApplyRMSProp", "ResourceSparseApplyRMSProp", allowed});
  add({"ApplyCenteredRMSProp", "ResourceApplyCenteredRMSProp", 4, 8, centered_rms_prop, if_unset},
      {"SparseApplyCenteredRMSProp", "ResourceSparseApplyCenteredRMSProp", allowed});
  add({"ApplyAdagrad", "ResourceApplyAdagrad", 2, 3, adagrad, if_unset},
      {"SparseApplyAdagrad", "ResourceSparseApplyAdagrad", refused});
  add({"ApplyAdagradV2", "ResourceApplyAdagradV2", 2, 4, adagrad, if_unset},
      {"SparseApplyAdagradV2", "ResourceSparseApplyAdagradV2", refused});
  add({"ApplyAdagradDA", "ResourceApplyAdagradDA", 3, 3, adagrad_dual_averaging, if_unset},
      {"SparseApplyAdagradDA", "ResourceSparseApplyAdagradDA", refused});
  add({"ApplyProximalGradientDescent", "ResourceApplyProximalGradientDescent", 1, 4, proximal_gradient_descent,
       if_unset},
      {"SparseApplyProximalGradientDescent", "ResourceSparseApplyProximalGradientDescent", refused});
  add({"ApplyProximalAdagrad", "ResourceApplyProximalAdagrad", 2, 5, proximal_adagrad, if_unset, std::nullopt,
       check_proximal_adagrad},
      {"SparseApplyProximalAdagrad", "ResourceSparseApplyProximalAdagrad", refused});
}

void add_ftrl(OpTable& table) {
  const auto add = [&](std::string_view ref_op, std::string_view resource_op, int power_input, const RowForms& rows) {
    VariableUpdate update{ref_op, resource_op, 3, 3, ftrl, if_unset, power_input};
    add_update_ops(table, update);
    update.check_scalars = check_ftrl;  // TensorFlow's dense forms take any scalars.
    add_row_update_ops(table, update, rows);
  };
  add("ApplyFtrl", "ResourceApplyFtrl", 7, {"SparseApplyFtrl", "ResourceSparseApplyFtrl", EmptyRows::refused});
  add("ApplyFtrlV2", "ResourceApplyFtrlV2", 8, {"SparseApplyFtrlV2", "ResourceSparseApplyFtrlV2", EmptyRows::refused});
}

}  // namespace

OpTable optimizer_ops() {
  OpTable table;
  add_dense_only(table);
  add_dense_and_sparse(table);
  add_ftrl(table);
  return table;
}

}  // namespace runnel
