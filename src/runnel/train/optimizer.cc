#include "runnel/train/optimizer.h"

#include <atomic>
#include <set>

#include "runnel/api/train.h"
#include "runnel/autodiff/forward_ops.h"
#include "runnel/graph/function_builder.h"
#include "runnel/graph/operators.h"

namespace runnel::train {
namespace {

const void* identity_of(const AnyVariable& variable) { return OperandId(variable.handle()).source; }

std::vector<AnyOperand> handles_of(const std::vector<AnyVariable>& variables) {
  std::vector<AnyOperand> handles;
  handles.reserve(variables.size());
  for (const AnyVariable& variable : variables) handles.push_back(variable.handle());
  return handles;
}

AnyOperand converted(const AnyOperand& x, DType dtype) {
  return x.dtype() == dtype ? x : cast<Any>(x, {.dst_t = dtype});
}

AnyOperand number(Scope scope, double value, DType dtype) { return constant(scope, to_tensor(value, dtype)); }

TensorSpec spec_of(const Gradient& gradient) {
  if (!gradient.is_sparse()) return {gradient.dense().dtype(), gradient.dense().shape()};
  const AnyOperand& rows = gradient.slices().values;
  const bool has_rows = rows.shape().rank() > 0;
  return {rows.dtype(), has_rows ? concatenate({unknown}, rows.shape().slice(1, rows.shape().rank())) : rows.shape()};
}

// All of this is checked first, so that a mistake in eager code does not leave half of a step taken.
void check_gradients(std::span<const Gradient> gradients, const std::vector<AnyVariable>& variables) {
  if (gradients.size() != variables.size()) {
    throw InvalidArgument("there are {} gradients for {} variables", gradients.size(), variables.size());
  }
  std::set<const void*> seen;
  for (size_t i = 0; i < variables.size(); ++i) {
    const AnyVariable& variable = variables[i];
    if (!seen.insert(identity_of(variable)).second) {
      throw InvalidArgument("variable '{}' is listed twice, and would be stepped twice", variable.name());
    }
    if (!gradients[i].valid()) continue;
    const TensorSpec gradient = spec_of(gradients[i]);
    if (gradient.dtype != variable.dtype() || !gradient.shape.compatible_with(variable.shape())) {
      throw InvalidArgument("variable '{}' is {}{}, but its gradient is {}{}", variable.name(), variable.dtype(),
                            variable.shape(), gradient.dtype, gradient.shape);
    }
  }
}

void check_fraction(std::string_view name, double value) {
  if (!(value >= 0 && value < 1)) throw InvalidArgument("{} must be at least 0 and below 1, not {}", name, value);
}

/// One node that stands for many, so that n ops can wait for n others through 2n edges.
Operation all_of(Scope scope, std::span<const NodeRef> nodes) {
  const ControlDependencies after(scope, nodes);
  return no_op(scope);
}

}  // namespace

AnyOperand LearningRate::operand(Scope scope, DType dtype) const {
  if (const auto* rate = std::get_if<double>(&rate_)) return number(scope, *rate, dtype);
  const auto* variable = std::get_if<AnyVariable>(&rate_);
  return converted(variable ? variable->read() : std::get<AnyOperand>(rate_), dtype);
}

Operation Optimizer::apply(const std::vector<AnyOperand>& gradients, const std::vector<AnyVariable>& variables) {
  return apply(std::vector<Gradient>(gradients.begin(), gradients.end()), variables);
}

Operation Optimizer::apply(std::span<const Gradient> gradients, const std::vector<AnyVariable>& variables) {
  check_gradients(gradients, variables);
  std::map<DType, std::vector<Change>> changes;
  std::vector<NodeRef> computed;
  for (size_t i = 0; i < variables.size(); ++i) {
    if (!gradients[i].valid()) continue;
    changes[variables[i].dtype()].push_back({variables[i], gradients[i]});
    if (gradients[i].is_sparse()) computed.emplace_back(gradients[i].slices().indices);
    computed.emplace_back(gradients[i].is_sparse() ? gradients[i].slices().values : gradients[i].dense());
  }
  if (changes.empty()) {
    throw InvalidArgument("none of the {} variables has a gradient. Check that the loss is computed from them.",
                          variables.size());
  }

  const Scope scope = variables[0].scope();
  check_same_environment(scope.environment());
  const NameScope name(scope, name_);
  std::vector<NodeRef> updates;
  {
    const HoldExactName hold(scope);
    const ControlDependencies after_gradients(scope, {all_of(scope, computed)});
    for (const auto& [dtype, of_one_type] : changes) {
      const std::vector<Operation> added = update(of_one_type, learning_rate_.operand(scope, dtype));
      updates.insert(updates.end(), added.begin(), added.end());
    }
  }
  const ControlDependencies after_updates(scope, updates);
  return finish(scope);
}

Operation Optimizer::minimize(const AnyOperand& loss, const std::vector<AnyVariable>& variables) {
  const std::vector<Gradient> slopes = [&] {
    const HoldExactName hold(loss.scope());
    return sparse_gradients(std::span(&loss, 1), handles_of(variables));
  }();
  // The loss may read variables in ways that no gradient depends on.
  const ControlDependencies after_loss(loss.scope(), {loss});
  return apply(slopes, variables);
}

void Optimizer::minimize(Tape& tape, const AnyOperand& loss, const std::vector<AnyVariable>& variables) {
  apply(tape.sparse_gradient(std::span(&loss, 1), handles_of(variables)), variables);
}

void Optimizer::check_same_environment(Environment& environment) {
  static std::atomic<uint64_t> optimizers_used = 0;
  const bool is_first_use = !environment_;
  if (is_first_use) mark_ = fmt::format("_optimizer_{}", ++optimizers_used);
  // A new graph may have the address of one that is gone, but it has never been asked for this name.
  auto* graph = dynamic_cast<Graph*>(&environment);
  const bool is_new_graph = graph && graph->unique_name(mark_) == mark_;
  if (!is_first_use && (is_new_graph || environment_ != &environment || is_eager_ != environment.is_eager())) {
    throw FailedPrecondition("this {} keeps its state in another graph or eager environment. Make a new optimizer.",
                             name_);
  }
  environment_ = &environment;
  is_eager_ = environment.is_eager();
}

const AnyVariable& Optimizer::slot(const AnyVariable& variable, std::string_view name) {
  const std::pair key(identity_of(variable), std::string(name));
  if (const auto found = slots_.find(key); found != slots_.end()) return found->second.state;
  const OutsideFunctions lasting;
  const Scope scope = variable.scope();
  const NoControlDependencies unordered(scope);
  const AnyOperand zeros = variable.shape().is_known() ? fill(variable.shape(), number(scope, 0, variable.dtype()))
                                                       : zeros_like(variable.read());
  const AnyVariable state(zeros, fmt::format("{}/{}", variable.name(), name));
  return slots_.emplace(key, Slot{variable, state}).first->second.state;
}

Operation Optimizer::finish(Scope scope) { return no_op(scope); }

SGD::SGD(LearningRate rate, SGDOptions options) : Optimizer("SGD", std::move(rate)), options_(options) {
  check_fraction("momentum", options.momentum);
}

std::vector<Operation> SGD::update(std::span<const Change> changes, const AnyOperand& rate) {
  std::vector<Operation> updates;
  for (const auto& [variable, gradient] : changes) {
    if (options_.momentum != 0) {
      updates.push_back(resource_apply_momentum(variable.handle(), slot(variable, "velocity").handle(), rate,
                                                gradient.dense(), options_.momentum,
                                                {.use_nesterov = options_.nesterov}));
    } else if (gradient.is_sparse()) {
      const IndexedSlices& rows = gradient.slices();
      updates.push_back(
          apply_op("ResourceScatterSub", {variable.handle(), rows.indices, rate * rows.values}).operation);
    } else {
      updates.push_back(resource_apply_gradient_descent(variable.handle(), rate, gradient.dense()));
    }
  }
  return updates;
}

Adam::Adam(LearningRate rate, AdamOptions options) : Optimizer("Adam", std::move(rate)), options_(options) {
  check_fraction("beta1", options.beta1);
  check_fraction("beta2", options.beta2);
}

std::vector<Operation> Adam::update(std::span<const Change> changes, const AnyOperand& rate) {
  const Scope scope = changes[0].variable.scope();
  const DType dtype = rate.dtype();
  const AnyOperand beta1 = number(scope, options_.beta1, dtype);
  const AnyOperand beta2 = number(scope, options_.beta2, dtype);
  const AnyOperand epsilon = number(scope, options_.epsilon, dtype);
  const AnyOperand step = converted(steps_taken(scope).read() + 1, dtype);
  const AnyOperand beta1_power = math::pow(beta1, step);
  const AnyOperand beta2_power = math::pow(beta2, step);
  std::vector<Operation> updates;
  for (const auto& [variable, gradient] : changes) {
    const AnyVariable& mean = slot(variable, "mean");
    const AnyVariable& mean_square = slot(variable, "mean_square");
    updates.push_back(resource_apply_adam(variable.handle(), mean.handle(), mean_square.handle(), beta1_power,
                                          beta2_power, rate, beta1, beta2, epsilon, gradient.dense()));
  }
  return updates;
}

Operation Adam::finish(Scope scope) { return steps_taken(scope).assign_add(1); }

const AnyVariable& Adam::steps_taken(Scope scope) {
  if (steps_taken_) return *steps_taken_;
  const OutsideFunctions lasting;
  const NoControlDependencies unordered(scope);
  return steps_taken_.emplace(constant<int64_t>(scope, 0), "steps_taken");
}

}  // namespace runnel::train
