#pragma once

#include <memory>
#include <string>
#include <utility>

#include "runnel/graph/structured.h"

namespace runnel {
namespace detail {

/// The plans of one callable.
class Traces {
 public:
  explicit Traces(std::string name);

  Results call(Scope scope, const FlatFunction& function, const Operands& arguments) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace detail

/// A callable over operands that runs as one compiled plan. See docs/control-flow.md.
///
///     TracedFunction layer([&](Operand<float> x) { return nn::relu(matmul(x, w) + b); });
///     auto y = layer(x);
///
/// On eager operands, the callable is traced once for each set of element types and ranks, with the sizes unknown, and
/// later calls run no C++ of its own. The variables that it uses stay live; tensors and numbers are frozen. While a
/// tape records, it runs op by op instead. On a graph's operands it is `call_function`. Any thread may call it.
template <class F>
class TracedFunction {
 public:
  explicit TracedFunction(F function, std::string name = "function")
      : function_(std::move(function)), traces_(std::move(name)) {}

  template <class First, class... Rest>
  auto operator()(const Operand<First>& first, const Operand<Rest>&... rest) const {
    return call(first.scope(), first, rest...);
  }
  /// For a callable that takes nothing.
  auto operator()(Scope scope) const { return call(scope); }

 private:
  template <class... T>
  auto call(Scope scope, const Operand<T>&... arguments) const {
    return detail::PartsOf<decltype(function_(arguments...))>::rebuild(
        traces_.call(scope, detail::flat_function<std::tuple<Operand<T>...>>(function_), {arguments...}));
  }

  F function_;
  detail::Traces traces_;
};

}  // namespace runnel
