#pragma once

#include <string>
#include <string_view>

#include "runnel/graph/graph.h"
#include "runnel/graph/sources.h"

namespace runnel {

/// A tensor that can change, whose element type is known only at run time. Copies name the same variable.
///
/// It may be passed wherever an operand may, and is read there. A read is a snapshot, which later updates leave alone.
///
/// An eager variable has its initial value at once, and lives as long as its copies. In a graph each session has its
/// own value, from when it runs `initializer()` or `initialize_variables`. An update happens only in a run that asks
/// for it. Within a run, the reads and updates of a variable happen in the order in which they were added to the graph.
class AnyVariable {
 public:
  using element_type = Any;

  /// It goes where `initial_value` is, and takes its type and shape.
  explicit AnyVariable(const AnyOperand& initial_value, std::string_view name = "Variable");

  const std::string& name() const { return name_; }
  DType dtype() const { return contents_.dtype; }
  const Shape& shape() const { return contents_.shape; }
  Scope scope() const { return handle_.scope(); }
  /// The resource that ops such as `resource_gather` take.
  const Operand<Resource>& handle() const { return handle_; }
  Operation initializer() const { return initializer_; }

  AnyOperand read() const;
  /// The value must have the variable's type and shape.
  Operation assign(const Literal& value) const;
  Operation assign_add(const Literal& value) const;
  Operation assign_sub(const Literal& value) const;

 private:
  Operation update(std::string_view op, const Literal& value, Attrs attrs = {}) const;

  std::string name_;
  TensorSpec contents_;
  Operand<Resource> handle_;
  Operation initializer_;
};

/// A variable whose element type the compiler checks.
template <Element T>
class Variable : public AnyVariable {
 public:
  using element_type = T;

  explicit Variable(const Operand<T>& initial_value, std::string_view name = "Variable")
      : AnyVariable(initial_value, name) {}
  /// `Variable<float> bias(graph, {0, 0, 0}, "bias")`.
  Variable(Scope scope, const Literal& initial_value, std::string_view name = "Variable")
      : AnyVariable(constant<T>(scope, initial_value), name) {}

  Operand<T> read() const { return Operand<T>(AnyVariable::read()); }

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

}  // namespace runnel
