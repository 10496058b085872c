#pragma once

// Branches, loops and calls, written once for graphs and for eager code. See docs/control-flow.md.
//
// On eager operands they are plain C++ control flow. In a graph each callable is traced into a function: the operands
// and variables of the enclosing graph that it uses are captured, and its stateful ops all run, in program order.
// A callable gives an operand, a tuple or vector of operands, or nothing, in which case the result is an `Operation`.

#include <string_view>

#include "runnel/graph/structured.h"

namespace runnel {
namespace detail {

Results flat_cond(const AnyOperand& predicate, const FlatFunction& if_true, const FlatFunction& if_false);
Results flat_switch_case(const AnyOperand& index, const std::vector<FlatFunction>& branches);
Results flat_while_loop(const Operands& state, const FlatFunction& test, const FlatFunction& body);
Results flat_call(Scope scope, std::string_view name, const FlatFunction& function, const Operands& arguments);

}  // namespace detail

/// The result of `if_true()` or of `if_false()`, as a boolean scalar decides. Only that one's ops run.
///
///     auto y = cond(x > 0, [&] { return math::log(x); }, [&] { return x * w; });
template <class True, class False>
auto cond(const AnyOperand& predicate, const True& if_true, const False& if_false) {
  return detail::PartsOf<decltype(if_true())>::rebuild(detail::flat_cond(
      predicate, detail::flat_function<std::tuple<>>(if_true), detail::flat_function<std::tuple<>>(if_false)));
}

/// The result of the branch that an int32 scalar picks, or of the last one if it is out of range.
template <class First, class... Rest>
auto switch_case(const AnyOperand& index, const First& first, const Rest&... rest) {
  return detail::PartsOf<decltype(first())>::rebuild(detail::flat_switch_case(
      index, {detail::flat_function<std::tuple<>>(first), detail::flat_function<std::tuple<>>(rest)...}));
}

/// Replaces `state` with `body(state)` for as long as `test(state)`, a boolean scalar, is true, and gives the last one.
///
///     auto [count, power] = while_loop(std::tuple{constant(scope, 0), x},
///                                      [&](auto i, auto) { return i < n; },
///                                      [&](auto i, auto y) { return std::tuple{i + 1, y * x}; });
///
/// The state keeps its types. Its shapes may change, and a graph then traces `body` again with those sizes unknown.
template <class State, class Test, class Body>
State while_loop(const State& state, const Test& test, const Body& body) {
  using Parts = detail::PartsOf<State>;
  return Parts::rebuild(detail::flat_while_loop(Parts::flatten(state), detail::flat_function<State>(test),
                                                detail::flat_function<State>(body)));
}

/// `function(arguments...)`, which a graph holds as one node that calls a function called `name`.
template <class F, class... T>
auto call_function(Scope scope, std::string_view name, const F& function, const Operand<T>&... arguments) {
  return detail::PartsOf<decltype(function(arguments...))>::rebuild(
      detail::flat_call(scope, name, detail::flat_function<std::tuple<Operand<T>...>>(function), {arguments...}));
}

}  // namespace runnel
