#pragma once

#include <array>
#include <memory>
#include <span>
#include <vector>

#include "runnel/autodiff/gradients.h"
#include "runnel/graph/environment.h"

namespace runnel {

/// Records the eager ops that its thread runs while it lives, so that they can be differentiated.
///
///     Tape tape;
///     tape.watch(x);
///     auto [dx, dw] = tape.gradient(math::reduce_sum(x * w), x, w);  // `w` is a variable, and needs no `watch`.
///
/// It keeps the inputs and outputs of each op that depends on a watched operand or on a variable, so let it last for
/// one step of training only. An outer tape records the gradients of an inner one, which gives higher derivatives.
class Tape final : private OpRecorder {
 public:
  Tape();
  ~Tape() override;

  /// Records what is computed from `x` from now on. Throws unless `x` is eager, and of a type that has gradients.
  void watch(const AnyOperand& x);

  /// As `gradients` does for a graph. It may be called many times, and the tape does not record its own gradients.
  /// Throws `InvalidArgument` for an x that is not a variable, nor watched, nor computed from either.
  std::vector<AnyOperand> gradient(std::span<const AnyOperand> ys, std::span<const AnyOperand> xs,
                                   std::span<const AnyOperand> dys = {});

  template <GradientSource... Xs>
  auto gradient(const AnyOperand& y, const Xs&... xs) {
    const std::array<AnyOperand, sizeof...(Xs)> sources{detail::source_operand(xs)...};
    return detail::typed_gradients<Xs...>(gradient(std::span(&y, 1), sources));
  }

  /// As `sparse_gradients` does for a graph.
  std::vector<Gradient> sparse_gradient(std::span<const AnyOperand> ys, std::span<const AnyOperand> xs,
                                        std::span<const AnyOperand> dys = {});

  /// As `jacobian` does for a graph.
  template <GradientSource X>
  auto jacobian(const AnyOperand& y, const X& x) {
    return Operand<typename X::element_type>(detail::tape_jacobian(*this, y, detail::source_operand(x)));
  }

 private:
  void record(const Op& op, const Attrs& attrs, std::span<const AnyOperand> inputs,
              std::span<const AnyOperand> outputs) override;

  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace runnel
