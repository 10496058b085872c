#include "runnel/train/optimizer.h"

#include <cmath>
#include <set>

#include "runnel/autodiff/forward_ops.h"
#include "runnel/distributed/shares.h"
#include "runnel/graph/control_flow.h"
#include "runnel/graph/function_builder.h"
#include "runnel/summary/summaries.h"
#include "runnel/train/loss_scale.h"
#include "runnel/train/numbers.h"
#include "runnel/train/replication.h"
#include "runnel/variables/store.h"

namespace runnel::train {
namespace {

constexpr std::string_view count_slot = "steps";

std::vector<AnyOperand> handles_of(const std::vector<AnyVariable>& variables) {
  std::vector<AnyOperand> handles;
  handles.reserve(variables.size());
  for (const AnyVariable& variable : variables) handles.push_back(variable.handle());
  return handles;
}

std::vector<AnyVariable> trainable_variables(Scope scope) {
  if (const VariableStore* store = VariableStore::current(scope)) return store->trainable();
  throw FailedPrecondition("there is no VariableStore to take variables from. Make one first, or list the variables.");
}

/// What a step lowers the sum of.
std::vector<AnyOperand> losses_for(const AnyOperand& loss, const StepOptions& options) {
  const VariableStore* store = options.regularize ? VariableStore::current(loss.scope()) : nullptr;
  std::vector<AnyOperand> losses = store ? store->regularization_losses() : std::vector<AnyOperand>();
  losses.push_back(loss);
  return losses;
}

TensorSpec spec_of(const Gradient& gradient) {
  if (!gradient.is_sparse()) return {gradient.dense().dtype(), gradient.dense().shape()};
  const AnyOperand& rows = gradient.slices().values;
  const bool has_rows = rows.shape().rank() > 0;
  return {rows.dtype(), has_rows ? concatenate({unknown}, row_shape(rows)) : rows.shape()};
}

// All of this is checked first, so that a mistake in eager code does not leave half of a step taken.
std::vector<Step::Change> checked_changes(std::span<const Gradient> gradients, std::span<const AnyVariable> variables) {
  if (gradients.size() != variables.size()) {
    throw InvalidArgument("there are {} gradients for {} variables", gradients.size(), variables.size());
  }
  std::vector<Step::Change> changes;
  std::set<OperandId> seen;
  for (size_t i = 0; i < variables.size(); ++i) {
    const AnyVariable& variable = variables[i];
    if (!seen.emplace(variable.handle()).second) {
      throw InvalidArgument("variable '{}' is listed twice, and would be stepped twice", variable.name());
    }
    if (!gradients[i].valid()) continue;
    if (!(floats | complexes).contains(variable.dtype())) {
      throw InvalidArgument("variable '{}' is {}, which cannot be trained", variable.name(), variable.dtype());
    }
    const TensorSpec gradient = spec_of(gradients[i]);
    if (gradient.dtype != variable.dtype() || !gradient.shape.compatible_with(variable.shape())) {
      throw InvalidArgument("variable '{}' is {}{}, but its gradient is {}{}", variable.name(), variable.dtype(),
                            variable.shape(), gradient.dtype, gradient.shape);
    }
    changes.push_back({variable, gradients[i]});
  }
  if (changes.empty()) {
    throw InvalidArgument("none of the {} variables has a gradient. Check that the loss is computed from them.",
                          variables.size());
  }
  return changes;
}

std::vector<Step::Change> transformed(const std::vector<Step::Change>& changes, const GradientTransform& transform) {
  std::vector<AnyVariable> variables;
  std::vector<Gradient> gradients;
  for (const auto& [variable, gradient] : changes) {
    variables.push_back(variable);
    gradients.push_back(gradient);
  }
  return checked_changes(transform_whole_tables(transform, std::move(gradients), variables), variables);
}

/// One node that stands for all that the updates wait for, so that n ops can wait for n others through 2n edges.
Operation when_ready(const Step& step) {
  std::vector<NodeRef> computed;
  const auto wait_for = [&](const AnyOperand& operand) { computed.emplace_back(in_current_environment(operand)); };
  wait_for(step.rate());
  for (const auto& [variable, gradient] : step.changes()) {
    if (gradient.is_sparse()) wait_for(gradient.slices().indices);
    wait_for(gradient.is_sparse() ? gradient.slices().values : gradient.dense());
  }
  return run_after(step.scope(), computed);
}

Operation finish_step(Scope scope, std::vector<NodeRef> updates, const StepOptions& options, bool is_across_ranks) {
  VariableStore* store = VariableStore::current(scope);
  // A function runs the updates that were traced in it anyway, and cannot wait for those outside.
  if (store && options.run_update_ops && !FunctionBuilder::tracing(scope.environment())) {
    for (const Operation update : store->update_ops()) updates.emplace_back(update);
  }
  if (store && options.run_update_ops && is_across_ranks) {
    const ControlDependencies after_own_updates(scope, updates);
    updates.emplace_back(distributed::average_variables(scope, store->variables(collections::batch_statistics)));
  }
  const ControlDependencies after_updates(scope, updates);
  return store && options.advance_global_step ? store->global_step().assign_add(1) : no_op(scope);
}

}  // namespace

AnyOperand LearningRate::operand(Scope scope, FunctionRef<AnyOperand()> step) const {
  if (const auto* number = std::get_if<double>(&rate_)) return constant(scope, *number);
  if (const auto* schedule = std::get_if<Schedule>(&rate_)) return (*schedule)(step());
  const auto* variable = std::get_if<AnyVariable>(&rate_);
  const AnyOperand rate = variable ? variable->read() : std::get<AnyOperand>(rate_);
  if (rate.shape().rank() > 0) throw InvalidArgument("a learning rate must be a scalar, not {}", rate.shape());
  return cast_to(rate, DType::float64);
}

AnyOperand Step::count() {
  if (!count_.valid()) {
    const AnyVariable taken = state(count_slot);
    count_ = taken.read() + 1;
    add(taken.assign(count_));
  }
  return count_;
}

AnyVariable Step::slot(const AnyVariable& variable, std::string_view name, double initial) const {
  if (variable.shape().is_known()) return slot(variable, name, variable.shape(), initial);
  return slots_.get(variable, name, [&] { return zeros_like(widened(variable.read())) + initial; });
}

AnyVariable Step::slot(const AnyVariable& variable, std::string_view name, const Shape& shape, double initial) const {
  if (!shape.is_known()) {
    throw InvalidArgument("{} needs to know the shape of variable '{}', which is {}", slots_.owner(), variable.name(),
                          variable.shape());
  }
  if (shape != variable.shape()) check_not_shard(variable, slots_.owner());
  return slots_.get(variable, name,
                    [&] { return init::constant(initial)(scope(), shape, working_type(variable.dtype())); });
}

AnyVariable Step::state(std::string_view name, const Shape& shape, double initial) const {
  // The list may have grown, or been reordered, since the first step.
  for (const AnyVariable& variable : variables_) {
    if (const std::optional<AnyVariable> found = slots_.find(variable, name)) return *found;
  }
  return slots_.get(variables_[0], name, [&] { return init::constant(initial)(scope(), shape, DType::float64); });
}

Optimizer::Optimizer(std::string name, LearningRate rate, Algorithm algorithm)
    : slots_(std::move(name)), learning_rate_(std::move(rate)), algorithm_(std::move(algorithm)) {
  if (!algorithm_) throw InvalidArgument("optimizer '{}' has no algorithm", slots_.owner());
}

Optimizer Optimizer::named(std::string name) const {
  Optimizer copy = *this;
  copy.slots_ = Slots(std::move(name));
  return copy;
}

Optimizer Optimizer::with(GradientTransform transform) const {
  Optimizer copy = *this;
  if (transform) copy.transforms_.push_back(std::move(transform));
  return copy;
}

Optimizer Optimizer::across_ranks(distributed::AveragingOptions options) const {
  check_at_least(options.bucket_bytes, 0, "bucket_bytes");
  Optimizer copy = *this;
  copy.replication_ = std::make_shared<Replication>(options);
  return copy;
}

Optimizer Optimizer::with_rate_summary(std::string tag) const {
  Optimizer copy = *this;
  copy.rate_tag_ = std::move(tag);
  return copy;
}

Optimizer Optimizer::with_loss_scale(LossScaleOptions options) const {
  if (!std::isfinite(options.initial) || options.initial < 1) {
    throw InvalidArgument("the initial loss scale must be finite and at least 1, not {}", options.initial);
  }
  check_at_least(options.growth_interval, 0, "growth_interval");
  Optimizer copy = *this;
  copy.loss_scale_ = options;
  return copy;
}

Operation Optimizer::minimize(const AnyOperand& loss, const VariableList& variables, StepOptions options) const {
  const std::vector<Gradient> gradients = compute_gradients(loss, variables, options);
  // The loss may read variables in ways that no gradient depends on.
  const ControlDependencies after_loss(loss.scope(), {loss});
  return apply_gradients(gradients, variables, options);
}

Operation Optimizer::minimize(const AnyOperand& loss, StepOptions options) const {
  return minimize(loss, trainable_variables(loss.scope()), options);
}

void Optimizer::minimize(Tape& tape, const AnyOperand& loss, const VariableList& variables, StepOptions options) const {
  apply_gradients(compute_gradients(tape, loss, variables, options), variables, options);
}

void Optimizer::minimize(Tape& tape, const AnyOperand& loss, StepOptions options) const {
  minimize(tape, loss, trainable_variables(loss.scope()), options);
}

std::vector<Gradient> Optimizer::compute_gradients(const AnyOperand& loss, const std::vector<AnyVariable>& variables,
                                                   StepOptions options) const {
  const HoldExactName hold(loss.scope());
  const std::vector<AnyOperand> losses = losses_for(loss, options);
  const auto differentiate = [&](std::span<const AnyOperand> upstream) {
    return sparse_gradients(losses, handles_of(variables), upstream);
  };
  if (!loss_scale_ || variables.empty()) return differentiate({});
  return LossScale(Step(slots_, variables, {}), *loss_scale_).gradients(losses, differentiate);
}

std::vector<Gradient> Optimizer::compute_gradients(Tape& tape, const AnyOperand& loss,
                                                   const std::vector<AnyVariable>& variables,
                                                   StepOptions options) const {
  const std::vector<AnyOperand> losses = losses_for(loss, options);
  const auto differentiate = [&](std::span<const AnyOperand> upstream) {
    return tape.sparse_gradient(losses, handles_of(variables), upstream);
  };
  if (!loss_scale_ || variables.empty()) return differentiate({});
  return LossScale(Step(slots_, variables, {}), *loss_scale_).gradients(losses, differentiate);
}

Operation Optimizer::apply_gradients(const std::vector<AnyOperand>& gradients,
                                     const std::vector<AnyVariable>& variables, StepOptions options) const {
  return apply_gradients(std::vector<Gradient>(gradients.begin(), gradients.end()), variables, options);
}

Operation Optimizer::apply_gradients(std::span<const Gradient> gradients, const std::vector<AnyVariable>& variables,
                                     StepOptions options) const {
  const bool is_across_ranks =
      !variables.empty() && (replication_ || distributed::SharedStep::is_open(variables[0].scope()));
  std::vector<Gradient> averages;
  if (is_across_ranks) {
    const HoldExactName hold(variables[0].scope());
    if (replication_) replication_->start_alike(variables);
    gradients = averages = distributed::average_gradients(
        gradients, variables, replication_ ? replication_->options : distributed::AveragingOptions());
  }
  Step step(slots_, variables, checked_changes(gradients, variables));
  const NameScope name_scope(step.scope(), name());
  add_updates(step);
  return finish_step(step.scope(), std::move(step.updates_), options, is_across_ranks);
}

void Optimizer::add_updates(Step& step) const {
  const Scope scope = step.scope();
  const HoldExactName hold(scope);
  // Clipping would hide an overflow, so this comes first.
  const bool is_across_ranks = replication_ || distributed::SharedStep::is_open(scope);
  const AnyOperand is_finite = loss_scale_ ? LossScale(step, *loss_scale_).judge(step, is_across_ranks) : AnyOperand();
  for (const GradientTransform& transform : transforms_) step.changes_ = transformed(step.changes_, transform);
  bool must_count = false;
  step.rate_ = learning_rate_.operand(scope, [&]() -> AnyOperand {
    VariableStore* store = VariableStore::current(scope);
    must_count = !store;
    return store ? store->global_step().read() : step.state(count_slot).read();
  });
  if (!rate_tag_.empty()) summary::scalar(rate_tag_, step.rate_);
  const ControlDependencies after_gradients(scope, {when_ready(step)});
  const auto take = [&](Step& taken) {
    if (must_count) taken.count();
    algorithm_(taken);
  };
  if (!loss_scale_) return take(step);
  // A branch runs its own updates, and nothing outside it can wait for them.
  Step guarded = step;
  step.add(cond(is_finite, [&] { take(guarded); }, [] {}));
}

AnyVariable Optimizer::slot(const AnyVariable& variable, std::string_view name) const {
  if (const std::optional<AnyVariable> found = slots_.find(variable, name)) return *found;
  throw NotFound("there is no slot '{}'. An optimizer makes its slots in its first step.",
                 slots_.name_of(variable, name));
}

}  // namespace runnel::train
