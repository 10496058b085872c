#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "runnel/graph/graph.h"
#include "runnel/graph/sources.h"
#include "runnel/variables/initializers.h"
#include "runnel/variables/saveable.h"

namespace runnel {

/// Where a variable lies in a larger one, under whose name it is saved.
struct VariablePart {
  std::string whole_name;
  Shape whole_shape;
  Dims start;
  /// Whether the other parts are on other ranks, as those of a `distributed::ShardedTable` are. Each then has the name
  /// of the whole, so `whole_name` may be left empty.
  bool is_shard = false;
};

/// What a variable is for, which decides the lists of a `VariableStore` that it is in.
struct VariableRole {
  /// Whether optimizers should change it. Local variables and integers are never trainable.
  bool trainable = true;
  /// A local variable, such as a metric's total, is not saved.
  bool local = false;
  std::optional<VariablePart> part;
};

/// A tensor that can change, whose element type is known only at run time. Copies name the same variable.
///
/// It may be passed wherever an operand may, and is read there. A read is a snapshot, which later updates leave alone.
///
/// An eager variable has its initial value at once, and lives as long as its copies. In a graph each session has its
/// own value, from when it runs `initializer()` or `initialize_variables`. An update happens only in a run that asks
/// for it. Within a run, the reads and updates of a variable happen in the order in which they were added to the graph.
///
/// A new variable joins the current `VariableStore`, if there is one. A name that is taken there gets "_1", "_2", ...
class AnyVariable {
 public:
  using element_type = Any;

  /// It goes where `initial_value` is, and takes its type and shape. State that is not learned, such as an optimizer's,
  /// should be given `{.trainable = false}`.
  explicit AnyVariable(const AnyOperand& initial_value, std::string_view name = "Variable", VariableRole role = {});
  /// It starts with what `initializer` gives.
  AnyVariable(Scope scope, const TensorSpec& contents, const Initializer& initializer,
              std::string_view name = "Variable", VariableRole role = {});
  /// The variable behind a resource that exists already, such as a loaded model's. It joins no store.
  static AnyVariable from_handle(const AnyOperand& handle, std::string name, VariableRole role = {},
                                 Operation initializer = {});
  /// The variable of `graph` that a serialized `VariableDef` describes.
  static AnyVariable from_proto(Graph& graph, std::string_view variable_def);
  /// A graph's variable as a serialized `VariableDef`. It adds a read to the graph, which TensorFlow looks for.
  std::string to_proto() const;

  const std::string& name() const { return name_; }
  DType dtype() const { return contents_.dtype; }
  const Shape& shape() const { return contents_.shape; }
  Scope scope() const { return handle_.scope(); }
  /// The resource that ops such as `resource_gather` take.
  const Operand<Resource>& handle() const { return handle_; }
  Operation initializer() const { return initializer_; }
  const VariableRole& role() const { return role_; }
  /// How a checkpoint saves and restores it.
  Saveable saveable() const;

  AnyOperand read() const;
  /// The rows at `indices`, with no copy of the rest. The gradient is sparse.
  AnyOperand gather(const Literal& indices) const;
  /// Whether it has been given a value.
  Operand<bool> is_initialized() const;

  /// The value must have the variable's type and shape.
  Operation assign(const Literal& value) const;
  Operation assign_add(const Literal& value) const;
  Operation assign_sub(const Literal& value) const;

  /// These change the rows at `indices`. `rows` has one for each index, or is a scalar.
  Operation scatter_assign(const Literal& indices, const Literal& rows) const;
  Operation scatter_add(const Literal& indices, const Literal& rows) const;
  Operation scatter_sub(const Literal& indices, const Literal& rows) const;
  Operation scatter_mul(const Literal& indices, const Literal& rows) const;
  Operation scatter_div(const Literal& indices, const Literal& rows) const;
  Operation scatter_min(const Literal& indices, const Literal& rows) const;
  Operation scatter_max(const Literal& indices, const Literal& rows) const;

 private:
  AnyVariable(std::string name, TensorSpec contents, VariableRole role);

  AnyOperand operand_for(const Literal& value, DType dtype) const;
  Operation update(std::string_view op, const Literal& value, Attrs attrs = {}) const;
  Operation scatter(std::string_view op, const Literal& indices, const Literal& rows) const;

  std::string name_;
  TensorSpec contents_;
  VariableRole role_;
  Operand<Resource> handle_;
  Operation initializer_;
};

/// A variable whose element type the compiler checks.
template <Element T>
class Variable : public AnyVariable {
 public:
  using element_type = T;

  explicit Variable(const Operand<T>& initial_value, std::string_view name = "Variable", VariableRole role = {})
      : AnyVariable(initial_value, name, std::move(role)) {}
  /// `Variable<float> bias(graph, {0, 0, 0}, "bias")`.
  Variable(Scope scope, const Literal& initial_value, std::string_view name = "Variable", VariableRole role = {})
      : AnyVariable(constant<T>(scope, initial_value), name, std::move(role)) {}
  /// `Variable<float> w(graph, {784, 10}, init::he_normal(), "w")`.
  Variable(Scope scope, const Shape& shape, const Initializer& initializer, std::string_view name = "Variable",
           VariableRole role = {})
      : AnyVariable(scope, {dtype_of<T>, shape}, initializer, name, std::move(role)) {}
  /// The same variable with a static type. Throws `InvalidArgument` unless the elements are `T`s.
  explicit Variable(AnyVariable variable) : AnyVariable(std::move(variable)) {
    if (dtype() != dtype_of<T>) throw InvalidArgument("variable '{}' is {}, not {}", name(), dtype(), dtype_of<T>);
  }

  Operand<T> read() const { return Operand<T>(AnyVariable::read()); }
  Operand<T> gather(const Literal& indices) const { return Operand<T>(AnyVariable::gather(indices)); }

  template <class A = Literal, class = detail::Shared<0, Operand<T>, A>>
  Operation assign(const A& value) const {
    return AnyVariable::assign(value);
  }
  template <class A = Literal, class = detail::Shared<0, Operand<T>, A>>
  Operation assign_add(const A& value) const {
    return AnyVariable::assign_add(value);
  }
  template <class A = Literal, class = detail::Shared<0, Operand<T>, A>>
  Operation assign_sub(const A& value) const {
    return AnyVariable::assign_sub(value);
  }
};

/// An operation that gives initial values to all of the variables that the graph has so far. An optimizer makes its own
/// when it is first applied, so call this afterwards.
Operation initialize_variables(Graph& graph);
/// An operation that gives these their initial values. Eager variables have them already, and stay as they are.
Operation initialize_variables(Scope scope, const std::vector<AnyVariable>& variables);
/// The names of those that have no value yet.
Operand<std::string> uninitialized_variables(Scope scope, const std::vector<AnyVariable>& variables);

}  // namespace runnel
