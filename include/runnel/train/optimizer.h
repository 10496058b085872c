#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "runnel/autodiff/tape.h"
#include "runnel/variables/variable.h"

namespace runnel::train {

/// A number, a scalar operand such as a placeholder, or a scalar variable, which each step reads.
class LearningRate {
 public:
  LearningRate(double rate) : rate_(rate) {}
  LearningRate(const AnyOperand& rate) : rate_(rate) {}
  LearningRate(const AnyVariable& rate) : rate_(rate) {}

  AnyOperand operand(Scope scope, DType dtype) const;

 private:
  std::variant<double, AnyOperand, AnyVariable> rate_;
};

/// Changes variables so as to lower a loss. Eager code takes a step with each call. In a graph a call gives an
/// operation, and each run of that is a step. An optimizer serves one graph or eager context, from one thread at a
/// time.
class Optimizer {
 public:
  virtual ~Optimizer() = default;
  Optimizer(const Optimizer&) = delete;
  Optimizer& operator=(const Optimizer&) = delete;

  /// Steps each variable by its gradient, once every gradient has been computed. A variable whose gradient is an
  /// invalid operand stays as it is. Throws `InvalidArgument` if that goes for all of them.
  Operation apply(const std::vector<AnyOperand>& gradients, const std::vector<AnyVariable>& variables);
  /// The same for gradients that may be sparse. The step is the one that their dense forms would give.
  Operation apply(std::span<const Gradient> gradients, const std::vector<AnyVariable>& variables);

  /// A step down a graph's `loss`. A run that also fetches the loss gets its value from before the step.
  Operation minimize(const AnyOperand& loss, const std::vector<AnyVariable>& variables);
  /// A step down an eager `loss`, which was computed while `tape` recorded.
  void minimize(Tape& tape, const AnyOperand& loss, const std::vector<AnyVariable>& variables);

  /// For later calls. A graph's existing operations keep the rate that they were built with.
  void set_learning_rate(LearningRate rate) { learning_rate_ = std::move(rate); }

 protected:
  struct Change {
    const AnyVariable& variable;
    const Gradient& gradient;
  };

  Optimizer(std::string name, LearningRate rate) : name_(std::move(name)), learning_rate_(std::move(rate)) {}

  /// State that goes with a variable: another of its type and shape, which starts as zeros.
  const AnyVariable& slot(const AnyVariable& variable, std::string_view name);

 private:
  /// Gives the updates for variables of one type, which `rate` has too.
  virtual std::vector<Operation> update(std::span<const Change> changes, const AnyOperand& rate) = 0;
  /// Whatever is done once in a step, after every update.
  virtual Operation finish(Scope scope);

  void check_same_environment(Environment& environment);

  struct Slot {
    AnyVariable owner;  // Keeps the address in the key from being reused.
    AnyVariable state;
  };

  std::string name_;
  LearningRate learning_rate_;
  std::map<std::pair<const void*, std::string>, Slot> slots_;
  const Environment* environment_ = nullptr;  // Only compared: it may be gone.
  bool is_eager_ = false;
  std::string mark_;
};

struct SGDOptions {
  /// How much of the velocity is left after a step. Zero gives plain gradient descent, which keeps no state, and
  /// touches only the rows that a sparse gradient names.
  double momentum = 0;
  bool nesterov = false;
};

/// velocity = momentum * velocity + gradient, and then variable -= rate * velocity.
class SGD final : public Optimizer {
 public:
  explicit SGD(LearningRate rate = 0.01, SGDOptions options = {});

 private:
  std::vector<Operation> update(std::span<const Change> changes, const AnyOperand& rate) override;

  SGDOptions options_;
};

/// The defaults are Keras's.
struct AdamOptions {
  double beta1 = 0.9;
  double beta2 = 0.999;
  /// Added to the root of the mean square before that is corrected for its bias, as in TensorFlow.
  double epsilon = 1e-7;
};

/// Steps by the running mean of the gradient, over the root of the running mean of its square.
class Adam final : public Optimizer {
 public:
  explicit Adam(LearningRate rate = 0.001, AdamOptions options = {});

 private:
  std::vector<Operation> update(std::span<const Change> changes, const AnyOperand& rate) override;
  Operation finish(Scope scope) override;
  const AnyVariable& steps_taken(Scope scope);

  AdamOptions options_;
  std::optional<AnyVariable> steps_taken_;
};

}  // namespace runnel::train
