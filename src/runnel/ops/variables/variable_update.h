#pragma once

// What the ops that read and change variables share, whether a ref or a resource names the variable.

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "runnel/compute/expr.h"
#include "runnel/graph/op_spec.h"
#include "runnel/graph/variable_state.h"

namespace runnel {

/// The contents of the variable that an input names. Where it has no value, TensorFlow's code depends on the op.
TensorSpec variable_contents(const ShapeContext& context, int input, Code if_unset);

/// Throws `InvalidArgument` if a variable is known to hold another type than the op's.
void check_variable_type(DType held, DType wanted);

/// The shape of the variable of `dtype` that input 0 names, which is also given to a ref output.
Shape shape_to_update(ShapeContext& context, DType dtype);

/// Holds the variable that a kernel's input 0 names, which must have a value of `dtype`. Another run may have replaced
/// that value since the rule ran, so its shape has to be checked again.
class LockedVariable {
 public:
  LockedVariable(const KernelContext& context, DType dtype);

  const Tensor& value() const { return lock_.value(variable_); }
  Tensor& writable() { return lock_.writable(variable_); }

 private:
  VariableState& variable_;
  VariableLock lock_;
};

/// An elementwise change to some variables of one shape, which are the op's first inputs.
struct VariableUpdate {
  std::string_view ref_op;  // Empty if there is no such form.
  std::string_view resource_op;
  int variable_count = 1;
  /// The input that has the variables' shape. The remaining ones are scalars.
  int delta_input = 1;
  /// The variables' new values, from all of the op's inputs.
  std::vector<Expr> (*new_values)(std::span<const Expr> inputs, const Attrs& attrs) = nullptr;
  /// The error of the resource form for a variable with no value. The ref form's is `FailedPrecondition`.
  Code if_unset = Code::failed_precondition;
  /// A scalar input that seldom changes. `new_values` gets it as a constant, and so can choose cheaper arithmetic.
  std::optional<int> constant_input;
  /// Throws if a scalar is out of range. It gets a number for each input, which is zero for the others.
  void (*check_scalars)(std::span<const double> inputs, const Attrs& attrs) = nullptr;

  bool is_scalar(int input) const { return input >= variable_count && input != delta_input; }
  /// `new_values`, where the `constant_input`, if there is one, is `constant`.
  std::vector<Expr> recipes(std::span<const Expr> inputs, const Attrs& attrs, double constant) const;
};

/// The only element of a tensor of real floats.
double real_scalar(const Tensor& tensor);

/// Adds the ref form and the resource form of the update.
void add_update_ops(OpTable& table, const VariableUpdate& update);

}  // namespace runnel
