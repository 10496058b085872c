#pragma once

#include <array>
#include <concepts>
#include <span>
#include <tuple>
#include <vector>

#include "runnel/graph/gradient.h"

namespace runnel {

/// Adds to a graph the gradient of the sum of `ys` with respect to each of `xs`, under the name scope "gradients".
///
/// `dys` is empty, or weights each y; an invalid operand in it stands for ones. The gradient for a variable's handle is
/// that for its value. An x that no y depends on gets an invalid operand. Throws `NotFound` if an op between an x and a
/// y has no gradient function. Eager code uses a `Tape` instead.
std::vector<AnyOperand> gradients(std::span<const AnyOperand> ys, std::span<const AnyOperand> xs,
                                  std::span<const AnyOperand> dys = {});

/// The same, but an x of which only some rows were gathered gets indexed slices, which cost nothing for the other rows.
std::vector<Gradient> sparse_gradients(std::span<const AnyOperand> ys, std::span<const AnyOperand> xs,
                                       std::span<const AnyOperand> dys = {});

class Tape;

/// A variable, as opposed to one read of it.
template <class X>
concept HasHandle = requires(const X& x) {
  { x.handle() } -> std::convertible_to<AnyOperand>;
};

/// What a gradient can be taken with respect to: an operand or a variable.
template <class X>
concept GradientSource = HasHandle<X> || std::derived_from<X, AnyOperand>;

namespace detail {

template <GradientSource X>
AnyOperand source_operand(const X& x) {
  if constexpr (HasHandle<X>) {
    return x.handle();
  } else {
    return x;
  }
}

template <GradientSource... Xs>
auto typed_gradients(const std::vector<AnyOperand>& gradients) {
  auto next = gradients.begin();
  return std::tuple<Operand<typename Xs::element_type>...>{Operand<typename Xs::element_type>(*next++)...};
}

AnyOperand graph_jacobian(const AnyOperand& y, const AnyOperand& x);
AnyOperand tape_jacobian(Tape& tape, const AnyOperand& y, const AnyOperand& x);

}  // namespace detail

/// The same for one y, as a tuple of operands of the xs' types: `auto [dw, db] = gradients(loss, w, b)`.
template <GradientSource... Xs>
auto gradients(const AnyOperand& y, const Xs&... xs) {
  const std::array<AnyOperand, sizeof...(Xs)> sources{detail::source_operand(xs)...};
  return detail::typed_gradients<Xs...>(gradients(std::span(&y, 1), sources));
}

/// The gradient of each element of a real `y`, under y's axes and then x's. It is zeros if y does not depend on x.
/// A run takes one backward pass for each element.
template <GradientSource X>
auto jacobian(const AnyOperand& y, const X& x) {
  return Operand<typename X::element_type>(detail::graph_jacobian(y, detail::source_operand(x)));
}

}  // namespace runnel
