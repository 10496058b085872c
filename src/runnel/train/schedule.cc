#include "runnel/train/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "runnel/graph/function_builder.h"
#include "runnel/train/numbers.h"

namespace runnel::train {
namespace {

/// A schedule that depends only on how many times `steps` have passed.
Schedule over(int64_t steps, Schedule::Formula of_progress) {
  const auto length = static_cast<double>(steps);
  check_positive(length, "a schedule's number of steps");
  return Schedule(
      [length, formula = std::move(of_progress)](const AnyOperand& step) { return formula(step / length); });
}

AnyOperand between(double from, double to, const AnyOperand& share) { return from + (to - from) * share; }

}  // namespace

Schedule::Schedule(double value)
    : formula_([value](const AnyOperand& step) { return constant<double>(step.scope(), value); }) {}

Schedule::Schedule(Formula formula) : formula_(std::move(formula)) {
  if (!formula_) throw InvalidArgument("a schedule's formula is empty");
}

Operand<double> Schedule::operator()(const AnyOperand& step) const {
  return cast_to(formula_(cast_to(step, DType::float64)), DType::float64).as<double>();
}

double Schedule::at(int64_t step) const {
  const OutsideFunctions at_once;
  return (*this)(constant(step)).item();
}

Schedule Schedule::starting_at(int64_t first_step) const {
  return Schedule([*this, first = static_cast<double>(first_step)](const AnyOperand& step) -> AnyOperand {
    return math::select_v2(step < first, 1.0, (*this)(math::maximum(step - first, 0)));
  });
}

Schedule Schedule::times(const Schedule& other) const {
  return Schedule([*this, other](const AnyOperand& step) -> AnyOperand {
    const Operand<double> first = (*this)(step);
    return first * other(step);
  });
}

Schedule exponential_decay(int64_t period, double factor, ExponentialDecayOptions options) {
  check_positive(factor, "the factor of an exponential decay");
  return over(period, [=](const AnyOperand& periods) {
    return math::pow(factor, options.staircase ? math::floor(periods) : periods);
  });
}

Schedule luong_decay(int64_t steps, LuongDecayOptions options) {
  check_positive(static_cast<double>(steps), "a schedule's number of steps");
  check_fraction(options.start, "start");
  check_positive(options.periods, "periods");
  const auto first_step = static_cast<int64_t>(options.start * static_cast<double>(steps));
  const int64_t period = std::max<int64_t>((steps - first_step) / options.periods, 1);
  return exponential_decay(period, 0.5, {.staircase = true}).starting_at(first_step);
}

Schedule cosine_decay(int64_t steps, CosineDecayOptions options) {
  return over(steps, [=](const AnyOperand& progress) {
    return between(options.end, 1, (1 + math::cos(std::numbers::pi * math::minimum(progress, 1))) / 2);
  });
}

Schedule polynomial_decay(int64_t steps, PolynomialDecayOptions options) {
  check_positive(options.power, "power");
  return over(steps, [=](const AnyOperand& progress) {
    const AnyOperand done =
        options.cycle ? progress / math::maximum(math::ceil(progress), 1) : math::minimum(progress, 1);
    return between(options.end, 1, math::pow(1 - done, options.power));
  });
}

Schedule rsqrt_decay(int64_t steps) {
  return over(steps, [](const AnyOperand& progress) { return math::rsqrt(math::maximum(progress, 1)); });
}

Schedule triangular_cycle(int64_t steps, double low, double high) {
  return over(steps, [=](const AnyOperand& progress) {
    return between(high, low, math::abs(math::floor_mod(progress, 2) - 1));
  });
}

Schedule piecewise_constant(std::vector<int64_t> boundaries, std::vector<double> values) {
  if (values.size() != boundaries.size() + 1) {
    throw InvalidArgument("{} boundaries need {} values, not {}", boundaries.size(), boundaries.size() + 1,
                          values.size());
  }
  if (const auto pair = std::ranges::adjacent_find(boundaries, std::greater_equal()); pair != boundaries.end()) {
    throw InvalidArgument("the boundaries must rise, but {} is followed by {}", pair[0], pair[1]);
  }
  return Schedule([boundaries = std::move(boundaries), values = std::move(values)](const AnyOperand& step) {
    AnyOperand value = constant<double>(step.scope(), values[0]);
    for (size_t i = 0; i < boundaries.size(); ++i) {
      value = math::select_v2(step > static_cast<double>(boundaries[i]), values[i + 1], value);
    }
    return value;
  });
}

Schedule linear_warm_up(int64_t steps, double start) {
  return over(steps, [=](const AnyOperand& progress) { return between(start, 1, math::minimum(progress, 1)); });
}

Schedule exponential_warm_up(int64_t steps, double start) {
  check_positive(start, "the start of an exponential warm-up");
  return over(steps, [=](const AnyOperand& progress) { return math::pow(start, 1 - math::minimum(progress, 1)); });
}

}  // namespace runnel::train
