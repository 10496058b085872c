#pragma once

#include <functional>
#include <string>

#include "runnel/variables/variable.h"

namespace runnel::metrics {

/// What a metric looks at. `weights` may be left out, and so may `targets` if the metric needs none.
struct Batch {
  AnyOperand predictions;
  AnyOperand targets;
  /// One number, or one for each example, or one for each value that is counted. Zero leaves a value out.
  AnyOperand weights;
};

class StreamingMetric;

/// A measure of predictions against targets. It is a cheap value with no state, and serves any graph or eager context.
///
/// A metric boils a batch down to totals, and works out its value from those. The totals of several batches are their
/// sum, so a streaming value is that of all the batches as one, however they were cut.
class Metric {
 public:
  /// Gives a batch's totals, as float64.
  using Totals = std::function<AnyOperand(const Batch&)>;
  /// Gives the value for some totals.
  using Value = std::function<AnyOperand(const AnyOperand& totals)>;

  /// A metric of your own, whose totals have `totals_shape`.
  Metric(std::string name, Shape totals_shape, Totals totals, Value value);

  /// What logs and summaries call it.
  const std::string& name() const { return name_; }
  /// The same metric under another name.
  Metric named(std::string name) const;
  /// This metric, of what `change` makes of each batch.
  Metric map(std::function<Batch(Batch)> change) const;

  /// The value for one batch.
  Operand<double> compute(const AnyOperand& predictions, const AnyOperand& targets = {},
                          const AnyOperand& weights = {}) const;
  /// New running totals, which start at zero. They are a local variable of the current `VariableStore`, if there is
  /// one.
  StreamingMetric streaming(Scope scope) const;

 private:
  friend StreamingMetric;

  AnyOperand totals_of(const Batch& batch) const;

  std::string name_;
  Shape totals_shape_;
  Totals totals_;
  Value value_;
};

/// A metric over many batches. Eagerly each call acts at once, and in a graph it gives something to run. Copies share
/// their totals.
class StreamingMetric {
 public:
  /// The metric's name.
  const std::string& name() const { return metric_.name(); }
  /// The float64 variable that the batches are added to.
  const AnyVariable& totals() const { return totals_; }

  /// Adds a batch.
  Operation update(const AnyOperand& predictions, const AnyOperand& targets = {}, const AnyOperand& weights = {}) const;
  /// What `update` would add to the totals, as for summing it over ranks first.
  AnyOperand totals_of(const Batch& batch) const { return metric_.totals_of(batch); }
  /// The value for the batches so far.
  Operand<double> value() const;
  /// Forgets every batch. In a graph it also serves as the initializer.
  Operation reset() const;

 private:
  friend Metric;

  StreamingMetric(Metric metric, AnyVariable totals) : metric_(std::move(metric)), totals_(std::move(totals)) {}

  Metric metric_;
  AnyVariable totals_;
};

}  // namespace runnel::metrics
