#include "runnel/metrics/metric.h"

#include "runnel/graph/function_builder.h"
#include "runnel/graph/scope.h"

namespace runnel::metrics {

Metric::Metric(std::string name, Shape totals_shape, Totals totals, Value value)
    : name_(std::move(name)),
      totals_shape_(std::move(totals_shape)),
      totals_(std::move(totals)),
      value_(std::move(value)) {
  if (!totals_ || !value_) throw InvalidArgument("metric '{}' needs a function for its totals and its value", name_);
  if (!totals_shape_.is_known()) {
    throw InvalidArgument("the totals of metric '{}' need a known shape, not {}", name_, totals_shape_);
  }
}

Metric Metric::named(std::string name) const { return {std::move(name), totals_shape_, totals_, value_}; }

Metric Metric::map(std::function<Batch(Batch)> change) const {
  return {name_, totals_shape_,
          [totals = totals_, change = std::move(change)](const Batch& batch) { return totals(change(batch)); }, value_};
}

AnyOperand Metric::totals_of(const Batch& batch) const {
  if (!batch.predictions.valid()) throw InvalidArgument("metric '{}' was given no predictions", name_);
  const NameScope name(batch.predictions.scope(), "metric");
  const HoldExactName hold(batch.predictions.scope());
  AnyOperand totals = totals_(batch);
  if (totals.dtype() != DType::float64 || !totals.shape().compatible_with(totals_shape_)) {
    throw InvalidArgument("the totals of metric '{}' must be float64{}, not {}{}", name_, totals_shape_, totals.dtype(),
                          totals.shape());
  }
  return totals;
}

Operand<double> Metric::compute(const AnyOperand& predictions, const AnyOperand& targets,
                                const AnyOperand& weights) const {
  return value_(totals_of({predictions, targets, weights})).as<double>();
}

StreamingMetric Metric::streaming(Scope scope) const {
  const OutsideFunctions lasting;
  return {*this,
          AnyVariable(scope, {DType::float64, totals_shape_}, init::zeros(), name_ + "/totals", {.local = true})};
}

Operation StreamingMetric::update(const AnyOperand& predictions, const AnyOperand& targets,
                                  const AnyOperand& weights) const {
  return totals_.assign_add(metric_.totals_of({predictions, targets, weights}));
}

Operand<double> StreamingMetric::value() const { return metric_.value_(totals_.read()).as<double>(); }

Operation StreamingMetric::reset() const {
  return totals_.assign(init::zeros()(totals_.scope(), totals_.shape(), DType::float64));
}

}  // namespace runnel::metrics
