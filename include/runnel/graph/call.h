#pragma once

// What the generated functions of runnel/api/ are made of.

#include <initializer_list>
#include <limits>
#include <string_view>
#include <vector>

#include "runnel/graph/environment.h"
#include "runnel/graph/literal.h"

namespace runnel {

/// Applies any op by its name. The inputs are flat, and `attrs` need hold only what they do not imply.
/// With no inputs and no scope, it goes to `default_environment()`.
Results apply_op(std::string_view name, std::span<const AnyOperand> inputs, Attrs attrs = {});
Results apply_op(std::string_view name, std::initializer_list<AnyOperand> inputs, Attrs attrs = {});
Results apply_op(Scope scope, std::string_view name, std::span<const AnyOperand> inputs = {}, Attrs attrs = {});

namespace detail {

/// A field of an op's struct of attributes. Its C++ type is the one that `AttrValue` holds for its kind.
struct Field {
  int attr;  // Its place in the signature.
  const void* value;
  DType template_argument = DType::invalid;  // For a type that may be given either way.
};

/// A call of `op_at(op)`, with one input for each of the signature's.
struct Call {
  int op;
  std::initializer_list<Literal> inputs;
  std::initializer_list<Field> fields = {};
  Environment* environment = nullptr;  // For a source that is given a scope.
};

Operation call_for_operation(const Call& call);
AnyOperand call_for_output(const Call& call);
/// The tensors of each of the signature's outputs.
std::vector<std::vector<AnyOperand>> call_for_outputs(const Call& call);

template <class T>
std::vector<Operand<T>> typed_list(const std::vector<AnyOperand>& operands) {
  return std::vector<Operand<T>>(operands.begin(), operands.end());
}

/// The default of a field that has none. It is never defined: the compiler refuses any code that would call it.
template <class T>
[[gnu::error("an attribute that has no default was left out")]] T required();

/// `value` as an operand of `dtype`, or of its own type if that is `invalid`. It goes where the operands in it are, or
/// else to `environment`, or if that is null to the default one.
AnyOperand to_operand(const Literal& value, DType dtype = DType::invalid, Environment* environment = nullptr);

}  // namespace detail
}  // namespace runnel
