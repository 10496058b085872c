#pragma once

// What functions, branches and loops take and give: an operand, a vector of operands, a tuple of operands, or nothing.

#include <functional>
#include <span>
#include <tuple>
#include <type_traits>
#include <vector>

#include "runnel/graph/environment.h"

namespace runnel::detail {

using Operands = std::vector<AnyOperand>;
/// A callable over operands, with its types erased.
using FlatFunction = std::function<Operands(std::span<const AnyOperand>)>;

/// Takes a `Value` apart into untyped operands, and puts it together again.
template <class Value>
struct Parts;

template <class T>
struct Parts<Operand<T>> {
  static Operands flatten(const Operand<T>& value) { return {value}; }
  static Operand<T> rebuild(const Results& flat) { return Operand<T>(flat.outputs[0]); }
};

template <class T>
struct Parts<std::vector<Operand<T>>> {
  static Operands flatten(const std::vector<Operand<T>>& value) { return {value.begin(), value.end()}; }
  static std::vector<Operand<T>> rebuild(const Results& flat) { return {flat.outputs.begin(), flat.outputs.end()}; }
};

template <class... T>
struct Parts<std::tuple<Operand<T>...>> {
  static Operands flatten(const std::tuple<Operand<T>...>& value) {
    return std::apply([](const auto&... operands) { return Operands{operands...}; }, value);
  }
  static std::tuple<Operand<T>...> rebuild(const Results& flat) {
    [[maybe_unused]] auto next = flat.outputs.begin();
    return {Operand<T>(*next++)...};
  }
};

/// A callable that gives nothing is run for its effects, so its caller gets something to run or to wait for.
template <>
struct Parts<void> {
  static Operation rebuild(const Results& flat) { return flat.operation; }
};

template <>
struct Parts<Operation> : Parts<void> {
  static Operands flatten(Operation /*value*/) { return {}; }
};

template <class Value>
using PartsOf = Parts<std::remove_cvref_t<Value>>;

template <class F>
Operands flat_result(const F& f) {
  if constexpr (std::is_void_v<decltype(f())>) {
    f();
    return {};
  } else {
    return PartsOf<decltype(f())>::flatten(f());
  }
}

/// `f`, which takes a `Value`, or if that is a tuple its members. It must outlive the result.
template <class Value, class F>
FlatFunction flat_function(const F& f) {
  return [&f](std::span<const AnyOperand> operands) {
    const Value value = Parts<Value>::rebuild({.outputs = {operands.begin(), operands.end()}});
    if constexpr (requires { std::tuple_size<Value>::value; }) {
      return flat_result([&] { return std::apply(f, value); });
    } else {
      return flat_result([&] { return f(value); });
    }
  };
}

}  // namespace runnel::detail
