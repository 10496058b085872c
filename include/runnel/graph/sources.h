#pragma once

// Where operands start: constants and placeholders.

#include <initializer_list>
#include <string_view>
#include <type_traits>

#include "runnel/graph/call.h"

namespace runnel {
namespace detail {

/// `T`, or the type of an `A` if no `T` was asked for.
template <class T, class A>
using ConstantType = Shared<0, Operand<std::conditional_t<std::is_void_v<T>, Any, T>>, A>;
template <class T, class A>
using Constant = Operand<std::conditional_t<std::is_void_v<T>, Shared<0, A>, ConstantType<T, A>>>;

AnyOperand make_placeholder(Scope scope, std::string_view name, DType dtype, Shape shape);

}  // namespace detail

/// An operand that holds a number, a string, a nested list, a vector, a shape or a tensor: `constant(graph, 2.0F)`,
/// `constant<float>(eager, {{1, 2}, {3, 4}})`. With no `T`, the elements keep their C++ type, which the compiler knows
/// unless they are a tensor's or are in braces of mixed types or more than two deep.
template <class T = void, class A = Literal>
detail::Constant<T, A> constant(Scope scope, const A& value) {
  using Result = detail::Constant<T, A>;
  return Result(detail::to_operand(value, dtype_of<typename Result::element_type>, &scope.environment()));
}
template <class T = void, class A>
detail::Constant<T, A> constant(Scope scope, std::initializer_list<A> values) {
  return constant<T>(scope, std::span(values.begin(), values.size()));
}
template <class T = void, class A>
detail::Constant<T, A> constant(Scope scope, std::initializer_list<std::initializer_list<A>> rows) {
  return constant<T>(scope, std::span(rows.begin(), rows.size()));
}

/// The same, in the default eager environment.
template <class T = void, class A = Literal>
detail::Constant<T, A> constant(const A& value) {
  return constant<T>(default_environment(), value);
}
template <class T = void, class A>
detail::Constant<T, A> constant(std::initializer_list<A> values) {
  return constant<T>(default_environment(), values);
}
template <class T = void, class A>
detail::Constant<T, A> constant(std::initializer_list<std::initializer_list<A>> rows) {
  return constant<T>(default_environment(), rows);
}

/// An input of a graph, called exactly `name`, that each run must feed. A size of -1 is left open.
template <Element T>
Operand<T> placeholder(Scope scope, std::string_view name, Shape shape = Shape::unknown_rank()) {
  return Operand<T>(detail::make_placeholder(scope, name, dtype_of<T>, std::move(shape)));
}
inline AnyOperand placeholder(Scope scope, std::string_view name, DType dtype, Shape shape = Shape::unknown_rank()) {
  return detail::make_placeholder(scope, name, dtype, std::move(shape));
}

}  // namespace runnel
