#pragma once

// What all optimizers share. The algorithms are in optimizers.h.

#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "runnel/autodiff/tape.h"
#include "runnel/distributed/replicas.h"
#include "runnel/graph/scope.h"
#include "runnel/train/schedule.h"
#include "runnel/train/slots.h"

namespace runnel::train {

class Replication;

/// A number, a schedule, a scalar operand such as a placeholder, or a scalar variable, which each step reads.
class LearningRate {
 public:
  LearningRate(double rate) : rate_(rate) {}
  LearningRate(Schedule rate) : rate_(std::move(rate)) {}
  LearningRate(const AnyOperand& rate) : rate_(rate) {}
  LearningRate(const AnyVariable& rate) : rate_(rate) {}

  /// The rate as a float64 scalar. Only a schedule asks for the `step`.
  AnyOperand operand(Scope scope, FunctionRef<AnyOperand()> step) const;

 private:
  std::variant<double, Schedule, AnyOperand, AnyVariable> rate_;
};

/// Changes all of a step's gradients before they are applied, as clipping does. Each one that it is given is valid.
using GradientTransform = std::function<std::vector<Gradient>(std::vector<Gradient>)>;

/// What a step does with the current `VariableStore`, if there is one.
struct StepOptions {
  /// Adds the store's regularization losses to the loss.
  bool regularize = false;
  /// Runs the store's update ops, such as a batch normalization's.
  bool run_update_ops = true;
  /// Adds one to the global step, last of all. Where several optimizers make up one step, leave it to one of them.
  bool advance_global_step = true;
};

/// How `Optimizer::with_loss_scale` picks its scale.
struct LossScaleOptions {
  double initial = 32768;
  /// The scale doubles after this many steps in a row that were not skipped. Zero keeps it fixed.
  int64_t growth_interval = 2000;
};

/// Variables, as a vector or in braces. Unlike a vector, GCC never takes `{.regularize = true}` for one.
struct VariableList : std::vector<AnyVariable> {
  VariableList(std::vector<AnyVariable> variables) : vector(std::move(variables)) {}
  VariableList(std::initializer_list<AnyVariable> variables) : vector(variables) {}
};

/// One step of an optimizer, as its algorithm sees it.
class Step {
 public:
  /// A variable and its gradient.
  struct Change {
    AnyVariable variable;
    Gradient gradient;
  };

  /// Where the variables are.
  Scope scope() const { return variables_[0].scope(); }
  /// The variables that have gradients.
  const std::vector<Change>& changes() const { return changes_; }
  /// The learning rate, as a float64 scalar.
  const AnyOperand& rate() const { return rate_; }
  /// 1 at the optimizer's first step, 2 at its second, and so on, as a float64 scalar.
  AnyOperand count();

  /// State with the shape and type of `variable`, but float32 for 16-bit floats. It starts full of `initial`.
  AnyVariable slot(const AnyVariable& variable, std::string_view name, double initial = 0) const;
  /// The same with another shape.
  AnyVariable slot(const AnyVariable& variable, std::string_view name, const Shape& shape, double initial) const;
  /// Float64 state of the optimizer as a whole. It is a slot of the first variable that was stepped.
  AnyVariable state(std::string_view name, const Shape& shape = {}, double initial = 0) const;

  /// Makes an assignment a part of the step.
  void add(Operation update) { updates_.emplace_back(update); }

 private:
  friend class Optimizer;

  Step(const Slots& slots, std::span<const AnyVariable> variables, std::vector<Change> changes)
      : slots_(slots), variables_(variables), changes_(std::move(changes)) {}

  const Slots& slots_;
  std::span<const AnyVariable> variables_;
  std::vector<Change> changes_;
  AnyOperand rate_;
  AnyOperand count_;
  std::vector<NodeRef> updates_;
};

/// Changes variables so as to lower a loss. Eager code takes a step with each call. In a graph a call gives an
/// operation, and each run of that is a step.
///
/// It is a cheap value that holds settings, and serves any number of graphs. Its state is in `Slots`.
class Optimizer {
 public:
  /// Adds the updates of one step.
  using Algorithm = std::function<void(Step&)>;

  /// An optimizer of your own.
  Optimizer(std::string name, LearningRate rate, Algorithm algorithm);

  /// The middle part of its slots' names.
  const std::string& name() const { return slots_.owner(); }
  /// A copy under another name, which so has state of its own.
  Optimizer named(std::string name) const;
  /// A copy that passes the gradients through `transform`, after any others. An empty one changes nothing.
  Optimizer with(GradientTransform transform) const;
  /// A copy for data-parallel training, in which every rank takes each step. The gradients are averaged over the ranks
  /// before any transform sees them. The variables start as the chief's: in a graph when they are initialized, and
  /// eagerly before the first update. See docs/distributed.md.
  Optimizer across_ranks(distributed::AveragingOptions options = {}) const;
  /// A copy whose steps also add a scalar summary of the learning rate to the store, for `summary::merge_all`.
  Optimizer with_rate_summary(std::string tag = "learning_rate") const;
  /// A copy for training in float16, whose small gradients would round to zero. It multiplies the loss by a scale and
  /// divides the gradients by it. A step with a gradient that is not finite trains nothing, and halves the scale.
  /// That is the float64 slot "loss_scale" of the first variable.
  Optimizer with_loss_scale(LossScaleOptions options = {}) const;
  /// The rate that later calls will use.
  const LearningRate& learning_rate() const { return learning_rate_; }
  /// For later calls. A graph's existing operations keep the rate that they were built with.
  void set_learning_rate(LearningRate rate) { learning_rate_ = std::move(rate); }

  /// A step down a graph's `loss`. A run that also fetches the loss gets its value from before the step.
  Operation minimize(const AnyOperand& loss, const VariableList& variables, StepOptions options = {}) const;
  /// The same for the trainable variables of the current `VariableStore`.
  Operation minimize(const AnyOperand& loss, StepOptions options = {}) const;
  /// A step down an eager `loss`, which was computed while `tape` recorded.
  void minimize(Tape& tape, const AnyOperand& loss, const VariableList& variables, StepOptions options = {}) const;
  /// The same for the trainable variables of the current `VariableStore`.
  void minimize(Tape& tape, const AnyOperand& loss, StepOptions options = {}) const;

  /// The first half of `minimize`: a gradient for each variable, which is sparse where it can be.
  std::vector<Gradient> compute_gradients(const AnyOperand& loss, const std::vector<AnyVariable>& variables,
                                          StepOptions options = {}) const;
  /// The same for an eager `loss`.
  std::vector<Gradient> compute_gradients(Tape& tape, const AnyOperand& loss, const std::vector<AnyVariable>& variables,
                                          StepOptions options = {}) const;
  /// The second half. No variable changes until every gradient has been computed and transformed. One whose gradient
  /// is not valid stays as it is. Throws `InvalidArgument` if that goes for all of them.
  Operation apply_gradients(std::span<const Gradient> gradients, const std::vector<AnyVariable>& variables,
                            StepOptions options = {}) const;
  /// The same for dense gradients.
  Operation apply_gradients(const std::vector<AnyOperand>& gradients, const std::vector<AnyVariable>& variables,
                            StepOptions options = {}) const;

  /// A variable's state by its name, such as "m". Throws `NotFound` if no step has made it.
  AnyVariable slot(const AnyVariable& variable, std::string_view name) const;

 private:
  void add_updates(Step& step) const;

  Slots slots_;
  LearningRate learning_rate_;
  Algorithm algorithm_;
  std::vector<GradientTransform> transforms_;
  std::string rate_tag_;
  std::optional<LossScaleOptions> loss_scale_;
  std::shared_ptr<Replication> replication_;  // Null unless it works across ranks.
};

}  // namespace runnel::train
