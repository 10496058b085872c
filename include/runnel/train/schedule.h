#pragma once

// Learning rates that change with the step. Each ready-made schedule is a factor, so a rate is a product:
//
//     train::Adam(3e-4 * train::linear_warm_up(100) * train::cosine_decay(9900).starting_at(100))

#include <cstdint>
#include <functional>
#include <vector>

#include "runnel/graph/operand.h"

namespace runnel::train {

/// A number that depends on the step. Steps are counted from 0.
class Schedule {
 public:
  /// Makes the value out of ops. Both it and the step are float64 scalars.
  using Formula = std::function<AnyOperand(const AnyOperand& step)>;

  /// The same value at every step.
  Schedule(double value);
  /// A schedule of your own.
  explicit Schedule(Formula formula);

  /// The value at `step`, which is a scalar of any real type.
  Operand<double> operator()(const AnyOperand& step) const;
  /// The same, worked out at once.
  double at(int64_t step) const;

  /// 1 before `first_step`, and from then on this schedule, from its own step 0.
  Schedule starting_at(int64_t first_step) const;

  /// The product of the two at each step.
  friend Schedule operator*(const Schedule& a, const Schedule& b) { return a.times(b); }

 private:
  Schedule times(const Schedule& other) const;

  Formula formula_;
};

/// The options of `exponential_decay`.
struct ExponentialDecayOptions {
  /// Falls in one jump at the end of each period.
  bool staircase = false;
};

/// factor ^ (step / period).
Schedule exponential_decay(int64_t period, double factor, ExponentialDecayOptions options = {});

/// The options of `luong_decay`.
struct LuongDecayOptions {
  /// The share of the steps that pass before the decay starts.
  double start = 0.5;
  /// How many equal periods the other steps make.
  int periods = 5;
};

/// 1 for the first part of a run of `steps`, and after that halved at the end of each period.
Schedule luong_decay(int64_t steps, LuongDecayOptions options = {});

/// The options of `cosine_decay`.
struct CosineDecayOptions {
  /// The last value.
  double end = 0;
};

/// Half a wave of a cosine, from 1 down to `end` in `steps`.
Schedule cosine_decay(int64_t steps, CosineDecayOptions options = {});

/// The options of `polynomial_decay`.
struct PolynomialDecayOptions {
  /// The last value.
  double end = 0;
  /// 1 gives a straight line.
  double power = 1;
  /// Past the end, stretches the curve to the next multiple of its steps, so that the value jumps up and falls again.
  bool cycle = false;
};

/// end + (1 - end) * (1 - step / steps) ^ power, and then `end`.
Schedule polynomial_decay(int64_t steps, PolynomialDecayOptions options = {});

/// 1 for the first `steps`, and then sqrt(steps / step). Times `linear_warm_up(steps)`, it is the Transformer's.
Schedule rsqrt_decay(int64_t steps);

/// Straight lines from `low` up to `high` in `steps`, down again in as many, and so on.
Schedule triangular_cycle(int64_t steps, double low = 0.3, double high = 3.3);

/// `values[0]` up to and including step `boundaries[0]`, then `values[1]`, and so on. There is one more value than
/// there are boundaries.
Schedule piecewise_constant(std::vector<int64_t> boundaries, std::vector<double> values);

/// A straight line from `start` up to 1 in `steps`, and then 1.
Schedule linear_warm_up(int64_t steps, double start = 0);

/// From `start` up to 1 in `steps`, by the same factor at each, and then 1.
Schedule exponential_warm_up(int64_t steps, double start = 0.01);

}  // namespace runnel::train
