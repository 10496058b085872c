#pragma once

#include "runnel/train/optimizers.h"

namespace runnel::train {

/// One variable's part in a step. It hides from an algorithm whether that works on the whole variable or on some rows,
/// and shows a variable of 16-bit floats as float32.
class Update {
 public:
  struct Options {
    bool lazy = false;
    double weight_decay = 0;
    VariableFilter decays;
  };

  Update(Step& step, const Step::Change& change, const Options& options);

  const AnyOperand& gradient() const { return gradient_; }
  /// A number or a scalar operand, in the gradient's type.
  AnyOperand scalar(double value) const;
  AnyOperand scalar(const AnyOperand& value) const;

  AnyVariable slot(std::string_view name, double initial = 0) const { return step_.slot(variable_, name, initial); }
  AnyOperand read(const AnyVariable& variable) const;
  /// Gives `value` back.
  AnyOperand write(const AnyVariable& variable, const AnyOperand& value);
  /// Moves a running average towards `value`, and gives the new one.
  AnyOperand average(const AnyVariable& slot, const AnyOperand& value, const AnyOperand& decay);
  /// The variable, less its weight decay.
  AnyOperand decayed_value() const;
  /// Takes `amount` and the weight decay from the variable.
  void subtract(const AnyOperand& amount);

  bool is_by_rows() const { return rows_.valid(); }
  /// Whether a training op can make the update. That is one pass even in eager code, where nothing is fused. The ops
  /// have no weight decay, and their slots have the variable's type.
  bool suits_op() const { return weight_decay_ == 0 && gradient_.dtype() == variable_.dtype(); }
  /// What a training op takes besides the variable and the gradient.
  struct OpInputs {
    std::vector<AnyVariable> slots;
    std::vector<AnyOperand> before_gradient;
    std::vector<AnyOperand> after_gradient;
    Attrs attrs;
  };
  /// Makes the update with "ResourceApply" or "ResourceSparseApply", followed by `algorithm`.
  void run_op(std::string_view algorithm, OpInputs inputs);

 private:
  Step& step_;
  const AnyVariable& variable_;
  double weight_decay_;
  AnyOperand gradient_;
  AnyOperand rows_;
};

/// The step of `SGD` with momentum. The rate and the momentum are scalars.
void step_with_momentum(Update& update, const AnyOperand& rate, const AnyOperand& momentum, bool nesterov);

}  // namespace runnel::train
