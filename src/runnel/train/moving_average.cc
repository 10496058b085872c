#include "runnel/train/moving_average.h"

#include "runnel/train/numbers.h"

namespace runnel::train {
namespace {

/// Adds the ops of `make`, and one that stands for those which it lists.
Operation grouped(Scope scope, std::string_view name, FunctionRef<void(std::vector<NodeRef>&)> make) {
  const NameScope name_scope(scope, name);
  std::vector<NodeRef> parts;
  {
    const HoldExactName hold(scope);
    make(parts);
  }
  return run_after(scope, parts);
}

Scope scope_of(const std::vector<AnyVariable>& variables) {
  if (variables.empty()) throw InvalidArgument("a moving average was given no variables");
  return variables[0].scope();
}

DType type_of_average(std::string_view name, DType dtype) {
  if (!floats.contains(dtype)) throw InvalidArgument("'{}' is {}, but only floats can be averaged", name, dtype);
  return working_type(dtype);
}

}  // namespace

ExponentialMovingAverage::ExponentialMovingAverage(double decay, MovingAverageOptions options)
    : decay_(decay),
      zero_debias_(options.zero_debias),
      num_updates_(std::move(options.num_updates)),
      slots_(options.name),
      value_averages_(std::move(options.name)) {
  check_fraction(decay, "decay");
}

Operation ExponentialMovingAverage::update(const std::vector<AnyVariable>& variables) const {
  const Scope scope = scope_of(variables);
  for (const AnyVariable& variable : variables) slot_for(variable);  // A mistake is found before anything changes.
  return grouped(scope, slots_.owner(), [&](std::vector<NodeRef>& updates) {
    const AnyOperand share = share_of_new_value(scope);
    for (const AnyVariable& variable : variables) move(slot_for(variable), variable.read(), share, updates);
  });
}

Operation ExponentialMovingAverage::update(std::string_view name, const AnyOperand& value) const {
  const AnyVariable average = value_averages_.get(
      value.scope(), name, value.shape(),
      {.dtype = type_of_average(name, value.dtype()), .initializer = init::zeros(), .trainable = false});
  return grouped(value.scope(), slots_.owner(), [&](std::vector<NodeRef>& updates) {
    move(average, value, share_of_new_value(value.scope()), updates);
  });
}

AnyVariable ExponentialMovingAverage::average(const AnyVariable& variable) const {
  if (const std::optional<AnyVariable> found = slots_.find(variable, "")) return *found;
  throw NotFound("variable '{}' has no moving average. Pass it to update first.", variable.name());
}

AnyVariable ExponentialMovingAverage::average(Scope scope, std::string_view name) const {
  const std::string full_name = fmt::format("{}/{}", value_averages_.full_name(scope), name);
  for (const AnyVariable& average : value_averages_.variables()) {
    if (average.name() == full_name) return average;
  }
  throw NotFound("no moving average is called '{}'. Pass a value to update first.", name);
}

Operation ExponentialMovingAverage::swap(const std::vector<AnyVariable>& variables) const {
  for (const AnyVariable& variable : variables) slot_for(variable);
  return grouped(scope_of(variables), "swap_averages", [&](std::vector<NodeRef>& updates) {
    for (const AnyVariable& variable : variables) {
      const AnyVariable average = slot_for(variable);
      const AnyOperand value = cast_to(variable.read(), average.dtype());
      const AnyOperand averaged = cast_to(average.read(), variable.dtype());
      const ControlDependencies after_reads(variable.scope(), {value, averaged});
      updates.emplace_back(variable.assign(averaged));
      updates.emplace_back(average.assign(value));
    }
  });
}

AnyVariable ExponentialMovingAverage::slot_for(const AnyVariable& variable) const {
  if (const std::optional<AnyVariable> found = slots_.find(variable, "")) return *found;
  const DType dtype = type_of_average(variable.name(), variable.dtype());
  AnyVariable average = slots_.get(variable, "", [&] { return cast_to(variable.read(), dtype); });
  if (VariableStore* store = VariableStore::current(variable.scope())) {
    store->collect(collections::moving_average_variables, variable);
  }
  return average;
}

AnyOperand ExponentialMovingAverage::share_of_new_value(Scope scope) const {
  if (!num_updates_) return constant(scope, 1 - decay_);
  const AnyOperand count = cast_to(num_updates_->read(), DType::float64);
  return 1 - math::minimum((1 + count) / (10 + count), decay_);
}

void ExponentialMovingAverage::move(const AnyVariable& average, const AnyOperand& value, AnyOperand share,
                                    std::vector<NodeRef>& updates) const {
  if (zero_debias_) {
    // The same average of ones is the weight of the values so far, whatever the decays were.
    const AnyVariable weight = slots_.get(average, "weight", [&] { return constant(average.scope(), 0.0); });
    const AnyOperand old_weight = weight.read();
    const AnyOperand new_weight = old_weight + (1 - old_weight) * share;
    updates.emplace_back(weight.assign(new_weight));
    share /= new_weight;
  }
  const AnyOperand gap = average.read() - cast_to(value, average.dtype());
  updates.emplace_back(average.assign_sub(gap * cast_to(share, average.dtype())));
}

}  // namespace runnel::train
