#pragma once

#include <tuple>

#include "runnel/graph/structured.h"

namespace runnel {
namespace detail {

/// `gradient` takes the xs, the ys and the dys, in one list.
Results flat_with_gradient(const FlatFunction& function, FlatFunction gradient, const Operands& xs);

}  // namespace detail

/// `function(xs...)`, with `gradient(xs..., y, dy)` in place of the gradient that its ops would give for the xs.
///
///     auto y = with_gradient([](auto x) { return math::log(1 + math::exp(x)); },
///                            [](auto x, auto, auto dy) { return dy * math::sigmoid(x); }, x);
///
/// `function` gives an operand, or a tuple or vector of them, and `y` and `dy` are the same. `gradient` gives one
/// operand for each x. What `function` uses besides the xs gets its gradient as usual. A graph traces `gradient` at
/// once, and a tape keeps a copy of it to call later.
template <class F, class G, class... T>
auto with_gradient(const F& function, const G& gradient, const Operand<T>&... xs) {
  using Arguments = std::tuple<Operand<T>...>;
  using Result = detail::PartsOf<decltype(function(xs...))>;
  const auto flat_gradient = [gradient](std::span<const AnyOperand> all) {
    const auto ys = all.begin() + sizeof...(T);
    const auto dys = ys + ((all.end() - ys) / 2);
    const auto call = [&](const auto&... arguments) {
      return gradient(arguments..., Result::rebuild({.outputs = {ys, dys}}),
                      Result::rebuild({.outputs = {dys, all.end()}}));
    };
    return detail::flat_result(
        [&] { return std::apply(call, detail::Parts<Arguments>::rebuild({.outputs = {all.begin(), ys}})); });
  };
  return Result::rebuild(
      detail::flat_with_gradient(detail::flat_function<Arguments>(function), flat_gradient, {xs...}));
}

}  // namespace runnel
