// Optimizers' updates. Each is one recipe, which serves ref and resource variables, whole or by rows. The arithmetic is
// grouped as TensorFlow groups it, so that the rounding is the same. Those with a sparse form also take plain numbers.

#include <array>
#include <cmath>
#include <concepts>
#include <tuple>

#include "runnel/graph/op_spec.h"
#include "runnel/ops/train/row_update.h"
#include "runnel/ops/train/shrinkage.h"
#include "runnel/ops/variables/variable_update.h"

namespace runnel {
namespace {

using Inputs = std::span<const Expr>;

/// The attributes that choose between forms of a recipe.
struct Choices {
  explicit Choices(const Attrs& attrs)
      : use_nesterov(attrs.get_or("use_nesterov", false)),
        update_slots(attrs.get_or("update_slots", true)),
        multiply_linear_by_lr(attrs.get_or("multiply_linear_by_lr", false)) {}

  bool use_nesterov;
  bool update_slots;
  bool multiply_linear_by_lr;
};

// What recipes do to an `Expr`, for plain numbers.

using runnel::abs, runnel::pow, runnel::rsqrt, runnel::select, runnel::sqrt, runnel::square;
using std::abs, std::sqrt;

auto square(std::floating_point auto x) { return x * x; }
auto rsqrt(std::floating_point auto x) { return 1 / std::sqrt(x); }
auto pow(std::floating_point auto x, double power) { return std::pow(x, static_cast<decltype(x)>(power)); }
auto select(bool condition, std::floating_point auto a, auto b) { return condition ? a : static_cast<decltype(a)>(b); }

double constant_in(double number) { return number; }
double constant_in(const Expr& number) { return number.constant_value(); }
auto cast_like(std::floating_point auto x, auto /*other*/) { return x; }
Expr cast_like(const Expr& x, const Expr& other) { return cast(x, other.dtype()); }

template <class X>
X moved_towards(const X& average, const X& value, const X& decay) {
  return average + (value - average) * (1 - decay);
}

/// The same average, with the other rounding.
template <class X>
X blended(const X& average, const X& value, const X& decay) {
  return average * decay + value * (1 - decay);
}

/// Unlike `max`, it passes over a `value` that is NaN.
Expr raised_to(const Expr& peak, const Expr& value) { return select(peak < value, value, peak); }

std::vector<Expr> gradient_descent(Inputs in, const Attrs& /*attrs*/) {
  const auto& [variable, rate, gradient] = std::tie(in[0], in[1], in[2]);
  return {variable - gradient * rate};
}

constexpr auto momentum = []<class X>(std::span<const X> in, Choices choices) {
  const auto& [variable, old_velocity, rate, gradient, decay] = std::tie(in[0], in[1], in[2], in[3], in[4]);
  const X velocity = old_velocity * decay + gradient;
  const X step = choices.use_nesterov ? gradient * rate + velocity * decay * rate : velocity * rate;
  return std::array{variable - step, velocity};
};

constexpr auto keras_momentum = []<class X>(std::span<const X> in, Choices choices) {
  const auto& [variable, old_velocity, rate, gradient, decay] = std::tie(in[0], in[1], in[2], in[3], in[4]);
  const X push = gradient * rate;
  const X velocity = old_velocity * decay - push;
  return std::array{variable + (choices.use_nesterov ? velocity * decay - push : velocity), velocity};
};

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

constexpr auto adadelta = []<class X>(std::span<const X> in, Choices /*choices*/) {
  const auto& [variable, old_gradient_square, step_square, rate, decay, epsilon, gradient] =
      std::tie(in[0], in[1], in[2], in[3], in[4], in[5], in[6]);
  const X gradient_square = blended(old_gradient_square, square(gradient), decay);
  const X step = sqrt(step_square + epsilon) * rsqrt(gradient_square + epsilon) * gradient;
  return std::array{variable - step * rate, gradient_square, blended(step_square, square(step), decay)};
};

/// The second version has an epsilon before the gradient.
constexpr auto adagrad = []<class X>(std::span<const X> in, Choices choices) {
  const auto& [variable, old_squares, rate, gradient] = std::tie(in[0], in[1], in[2], in.back());
  const X squares = choices.update_slots ? old_squares + square(gradient) : old_squares;
  const X push = gradient * rate;
  return std::array{variable - (in.size() > 4 ? push / (sqrt(squares) + in[3]) : push * rsqrt(squares)), squares};
};

constexpr auto rms_prop = []<class X>(std::span<const X> in, Choices /*choices*/) {
  const auto& [variable, old_mean_square, old_velocity, rate, decay, inertia, epsilon, gradient] =
      std::tie(in[0], in[1], in[2], in[3], in[4], in[5], in[6], in[7]);
  const X mean_square = moved_towards(old_mean_square, square(gradient), decay);
  const X velocity = old_velocity * inertia + gradient * rate / sqrt(mean_square + epsilon);
  return std::array{variable - velocity, mean_square, velocity};
};

constexpr auto centered_rms_prop = []<class X>(std::span<const X> in, Choices /*choices*/) {
  const auto& [variable, old_mean, old_mean_square, old_velocity, rate, decay, inertia, epsilon, gradient] =
      std::tie(in[0], in[1], in[2], in[3], in[4], in[5], in[6], in[7], in[8]);
  const X mean = moved_towards(old_mean, gradient, decay);
  const X mean_square = moved_towards(old_mean_square, square(gradient), decay);
  const X velocity = old_velocity * inertia + gradient * rate / sqrt(mean_square - square(mean) + epsilon);
  return std::array{variable - velocity, mean, mean_square, velocity};
};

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
auto in_force(const auto& l1) { return select(l1 > 0, l1, 0); }

template <class X>
X proximal_step(const X& variable, const X& gradient, const X& rate, const X& l1, const X& l2) {
  return shrunk(variable - gradient * rate, rate * in_force(l1)) / (1 + l2 * rate);
}

constexpr auto proximal_gradient_descent = []<class X>(std::span<const X> in, Choices /*choices*/) {
  const auto& [variable, rate, l1, l2, gradient] = std::tie(in[0], in[1], in[2], in[3], in[4]);
  return std::array{proximal_step(variable, gradient, rate, l1, l2)};
};

constexpr auto proximal_adagrad = []<class X>(std::span<const X> in, Choices /*choices*/) {
  const auto& [variable, old_squares, rate, l1, l2, gradient] = std::tie(in[0], in[1], in[2], in[3], in[4], in[5]);
  const X squares = old_squares + square(gradient);
  return std::array{proximal_step(variable, gradient, rate * rsqrt(squares), l1, l2), squares};
};

constexpr auto adagrad_dual_averaging = []<class X>(std::span<const X> in, Choices /*choices*/) {
  const auto& [old_sum, old_squares, gradient, rate, l1, l2] = std::tie(in[1], in[2], in[3], in[4], in[5], in[6]);
  const X steps = cast_like(in[7], gradient);
  const X sum = old_sum + gradient;
  const X squares = old_squares + square(gradient);
  return std::array{-rate * shrunk(sum, steps * in_force(l1)) / (l2 * (steps * rate) + sqrt(squares)), sum, squares};
};

/// The second version has an L2 shrinkage before the power, which is a constant.
constexpr auto ftrl = []<class X>(std::span<const X> in, Choices choices) {
  const auto& [variable, old_squares, old_linear, gradient, rate, l1, l2] =
      std::tie(in[0], in[1], in[2], in[3], in[4], in[5], in[6]);
  const double power = -constant_in(in.back());
  const auto root = [&](const X& x) { return power == 0.5 ? sqrt(x) : pow(x, power); };
  const X squares = old_squares + square(gradient);
  const X new_root = root(squares);
  const X growth = new_root - root(old_squares);
  const X push = in.size() > 8 ? gradient + 2 * in[7] * variable : gradient;

  const bool is_scaled = choices.multiply_linear_by_lr;
  const X linear = old_linear + (is_scaled ? push * rate - growth * variable : push - growth / rate * variable);
  const X threshold = is_scaled ? l1 * rate : l1;
  const X curvature = is_scaled ? new_root + 2 * l2 * rate : new_root / rate + 2 * l2;
  const X excess = select(linear < 0, -threshold, threshold) - linear;
  return std::array{select(abs(linear) > threshold, excess / curvature, 0), squares, linear};
};

template <const auto& Recipe>
std::vector<Expr> as_recipes(Inputs in, const Attrs& attrs) {
  const auto values = Recipe(in, Choices(attrs));
  return {values.begin(), values.end()};
}

template <const auto& Recipe, class T>
void update_elements(const ElementUpdates& job, Choices choices) {
  constexpr size_t variable_count = std::tuple_size_v<decltype(Recipe(std::span<const T>(), choices))>;
  constexpr size_t most_inputs = 9;
  std::array<T, most_inputs> in{};
  std::ranges::transform(job.numbers, in.begin(), [](double number) { return static_cast<T>(number); });
  for (const int64_t entry : job.entries) {
    for (int64_t column = 0; column < job.width; ++column) {
      const auto held = [&, at = job.rows[entry] * job.width + column](size_t variable) -> T& {
        return reinterpret_cast<T*>(job.variables[variable])[at];
      };
      in[job.gradient_input] = static_cast<const T*>(job.gradient)[entry * job.width + column];
#pragma GCC unroll 4
      for (size_t i = 0; i < variable_count; ++i) in[i] = held(i);
      const auto values = Recipe(std::span<const T>(in.data(), job.numbers.size()), choices);
#pragma GCC unroll 4
      for (size_t i = 0; i < variable_count; ++i) held(i) = values[i];
    }
  }
}

template <const auto& Recipe>
ElementLoop element_loop(const Attrs& attrs) {
  return [choices = Choices(attrs)](const ElementUpdates& job) {
    (job.dtype == DType::float32 ? update_elements<Recipe, float> : update_elements<Recipe, double>)(job, choices);
  };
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
  const auto add = [&](const VariableUpdate& update, const RowForms& rows, ElementLoop (*loop)(const Attrs&)) {
    add_update_ops(table, update);
    add_row_update_ops(table, update, rows, loop);
  };
  using enum EmptyRows;
  add({"ApplyMomentum", "ResourceApplyMomentum", 2, 3, as_recipes<momentum>, if_unset},
      {"SparseApplyMomentum", "ResourceSparseApplyMomentum", allowed}, element_loop<momentum>);
  add({"", "ResourceApplyKerasMomentum", 2, 3, as_recipes<keras_momentum>, if_unset},
      {"", "ResourceSparseApplyKerasMomentum", allowed}, element_loop<keras_momentum>);
  add({"ApplyAdadelta", "ResourceApplyAdadelta", 3, 6, as_recipes<adadelta>, if_unset},
      {"SparseApplyAdadelta", "ResourceSparseApplyAdadelta", allowed}, element_loop<adadelta>);
  add({"ApplyRMSProp", "ResourceApplyRMSProp", 3, 7, as_recipes<rms_prop>, if_unset},
      {"SparseApplyRMSProp", "ResourceSparseApplyRMSProp", allowed}, element_loop<rms_prop>);
  add({"ApplyCenteredRMSProp", "ResourceApplyCenteredRMSProp", 4, 8, as_recipes<centered_rms_prop>, if_unset},
      {"SparseApplyCenteredRMSProp", "ResourceSparseApplyCenteredRMSProp", allowed}, element_loop<centered_rms_prop>);
  add({"ApplyAdagrad", "ResourceApplyAdagrad", 2, 3, as_recipes<adagrad>, if_unset},
      {"SparseApplyAdagrad", "ResourceSparseApplyAdagrad", refused}, element_loop<adagrad>);
  add({"ApplyAdagradV2", "ResourceApplyAdagradV2", 2, 4, as_recipes<adagrad>, if_unset},
      {"SparseApplyAdagradV2", "ResourceSparseApplyAdagradV2", refused}, element_loop<adagrad>);
  add({"ApplyAdagradDA", "ResourceApplyAdagradDA", 3, 3, as_recipes<adagrad_dual_averaging>, if_unset},
      {"SparseApplyAdagradDA", "ResourceSparseApplyAdagradDA", refused}, element_loop<adagrad_dual_averaging>);
  add({"ApplyProximalGradientDescent", "ResourceApplyProximalGradientDescent", 1, 4,
       as_recipes<proximal_gradient_descent>, if_unset},
      {"SparseApplyProximalGradientDescent", "ResourceSparseApplyProximalGradientDescent", refused},
      element_loop<proximal_gradient_descent>);
  add({"ApplyProximalAdagrad", "ResourceApplyProximalAdagrad", 2, 5, as_recipes<proximal_adagrad>, if_unset,
       std::nullopt, check_proximal_adagrad},
      {"SparseApplyProximalAdagrad", "ResourceSparseApplyProximalAdagrad", refused}, element_loop<proximal_adagrad>);
}

void add_ftrl(OpTable& table) {
  const auto add = [&](std::string_view ref_op, std::string_view resource_op, int power_input, const RowForms& rows) {
    VariableUpdate update{ref_op, resource_op, 3, 3, as_recipes<ftrl>, if_unset, power_input};
    add_update_ops(table, update);
    update.check_scalars = check_ftrl;  // TensorFlow's dense forms take any scalars.
    add_row_update_ops(table, update, rows, element_loop<ftrl>);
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
