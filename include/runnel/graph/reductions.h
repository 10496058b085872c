#pragma once

// Reductions whose axes may be left out, and the shape arithmetic that gradients need to undo them and broadcasting.

#include <initializer_list>

#include "runnel/api/math.h"

namespace runnel {
namespace detail {

/// 0, 1, ... up to the operand's rank.
AnyOperand all_axes(const AnyOperand& operand);

}  // namespace detail

namespace math {

/// Options of `reduce_sum` and the other reductions.
struct ReduceAttrs {
  /// Leaves each reduced axis in place, with size one.
  bool keep_dims = false;
};

/// `reduce_sum(x)` over every axis, `reduce_sum(x, -1)`, `reduce_sum(x, {0, 2}, {.keep_dims = true})`.
template <class Apply>
struct Reduction {
  template <class X = Literal, class Axes = Literal>
  auto operator()(const X& x, const Axes& axes, ReduceAttrs attrs = {}) const -> decltype(Apply()(x, axes, false)) {
    return Apply()(x, axes, attrs.keep_dims);
  }
  /// Without this, `{0}` and `{}` would be taken for attributes.
  template <class X = Literal>
  auto operator()(const X& x, std::initializer_list<int64_t> axes, ReduceAttrs attrs = {}) const
      -> decltype(Apply()(x, 0, false)) {
    return Apply()(x, std::span(axes.begin(), axes.size()), attrs.keep_dims);
  }
  template <class X = Literal>
  auto operator()(const X& x, ReduceAttrs attrs = {}) const -> decltype(Apply()(x, 0, false)) {
    if constexpr (detail::OperandType<X>) {
      return Apply()(x, detail::all_axes(x), attrs.keep_dims);
    } else {
      return (*this)(decltype(Apply()(x, 0, false))(detail::to_operand(x)), attrs);
    }
  }
};

/// The reduction that calls `apply(x, axes, keep_dims)`.
template <class Apply>
consteval Reduction<Apply> reduction_by(Apply /*apply*/) {
  return {};
}

inline constexpr auto reduce_sum = reduction_by(
    [](auto& x, auto&& axes, bool keep) -> decltype(math::sum(x, axes)) { return math::sum(x, axes, {keep}); });
inline constexpr auto reduce_mean = reduction_by(
    [](auto& x, auto&& axes, bool keep) -> decltype(math::mean(x, axes)) { return math::mean(x, axes, {keep}); });
inline constexpr auto reduce_prod = reduction_by(
    [](auto& x, auto&& axes, bool keep) -> decltype(math::prod(x, axes)) { return math::prod(x, axes, {keep}); });
inline constexpr auto reduce_max = reduction_by(
    [](auto& x, auto&& axes, bool keep) -> decltype(math::max(x, axes)) { return math::max(x, axes, {keep}); });
inline constexpr auto reduce_min = reduction_by(
    [](auto& x, auto&& axes, bool keep) -> decltype(math::min(x, axes)) { return math::min(x, axes, {keep}); });
inline constexpr auto reduce_all = reduction_by(
    [](auto& x, auto&& axes, bool keep) -> decltype(math::all(x, axes)) { return math::all(x, axes, {keep}); });
inline constexpr auto reduce_any = reduction_by(
    [](auto& x, auto&& axes, bool keep) -> decltype(math::any(x, axes)) { return math::any(x, axes, {keep}); });

}  // namespace math

/// Undoes broadcasting: sums `gradient` over the axes along which `input` was stretched, and gives it `input`'s shape.
/// It adds no op if the two shapes are known to be equal.
AnyOperand sum_to_shape_of(const AnyOperand& gradient, const AnyOperand& input);
template <Element T>
Operand<T> sum_to_shape_of(const Operand<T>& gradient, const AnyOperand& input) {
  return Operand<T>(sum_to_shape_of(AnyOperand(gradient), input));
}

/// The shape of `input` with a one at each of `axes`: what reducing it with `keep_dims` gives.
Operand<int32_t> kept_dims_shape(const AnyOperand& input, const Literal& axes);

}  // namespace runnel
