#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runnel/graph/scope.h"
#include "runnel/train/slots.h"
#include "runnel/variables/store.h"

namespace runnel::train {

/// The options of `ExponentialMovingAverage`.
struct MovingAverageOptions {
  /// Averages only the values that updates saw. Otherwise a variable's average starts at its initial value, and that of
  /// any other value at zero.
  bool zero_debias = false;
  /// A count n, such as the global step, which holds the decay to at most (1 + n) / (10 + n).
  std::optional<AnyVariable> num_updates;
  /// A part of the averages' names.
  std::string name = "ExponentialMovingAverage";
};

/// Keeps average = decay * average + (1 - decay) * value, for variables and for other values. Like an optimizer, it is
/// a cheap value whose state is in `Slots`. Averages of 16-bit floats are float32.
class ExponentialMovingAverage {
 public:
  explicit ExponentialMovingAverage(double decay, MovingAverageOptions options = {});

  /// Moves the average of each variable. In a graph, build it under `ControlDependencies` on the training step.
  Operation update(const std::vector<AnyVariable>& variables) const;
  /// Moves the average that is called `name` towards `value`, whose shape must be known.
  Operation update(std::string_view name, const AnyOperand& value) const;

  /// The average of a variable. Throws `NotFound` unless `update` or `swap` has been given it.
  AnyVariable average(const AnyVariable& variable) const;
  /// The average of the values that were given under `name`. Throws `NotFound` if there were none.
  AnyVariable average(Scope scope, std::string_view name) const;
  /// The name of a variable's average, in a checkpoint too.
  std::string average_name(const AnyVariable& variable) const { return slots_.name_of(variable, ""); }

  /// Exchanges each variable with its average, so that the model can be evaluated or exported with the averages. Do it
  /// again to go on training.
  Operation swap(const std::vector<AnyVariable>& variables) const;

 private:
  AnyVariable slot_for(const AnyVariable& variable) const;
  AnyOperand share_of_new_value(Scope scope) const;
  void move(const AnyVariable& average, const AnyOperand& value, AnyOperand share, std::vector<NodeRef>& updates) const;

  double decay_;
  bool zero_debias_;
  std::optional<AnyVariable> num_updates_;
  Slots slots_;
  Weights value_averages_;
};

}  // namespace runnel::train
