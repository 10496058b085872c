#pragma once

// A C++ function as an op.
//
// A graph owns its copy of the function, and cannot be written to a file. No gradient flows through it unless
// `with_gradient` gives it one. For an op that can be saved, see graph/custom_op.h.

#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "runnel/graph/environment.h"

namespace runnel {

/// It may keep its arguments, but must not change them. Several threads may call it at once.
using HostFunction = std::function<std::vector<Tensor>(std::span<const Tensor>)>;

/// Options of `callback`.
struct CallbackOptions {
  /// The results depend on the arguments alone, and the function has no effects. Calls may then be dropped, merged,
  /// moved out of loops or made while a plan is prepared.
  bool pure = false;
};

/// Runs `function` on the values of `inputs`. What it gives is checked against `results`, whose shapes may be partial.
/// What it throws becomes the run's error: an `Error` keeps its code, and anything else is `Unknown`.
Results callback(Scope scope, HostFunction function, const std::vector<AnyOperand>& inputs,
                 const std::vector<TensorSpec>& results, CallbackOptions options = {});

/// The same for a function from one tensor to one tensor of `T`s: `callback<float>(smooth, x, x.shape())`.
template <Element T>
Operand<T> callback(std::function<Tensor(const Tensor&)> function, const AnyOperand& x,
                    Shape shape = Shape::unknown_rank(), CallbackOptions options = {}) {
  HostFunction listed = [function = std::move(function)](std::span<const Tensor> values) {
    std::vector<Tensor> results;
    results.push_back(function(values[0]));
    return results;
  };
  return Operand<T>(callback(x.scope(), std::move(listed), {x}, {{dtype_of<T>, std::move(shape)}}, options).outputs[0]);
}

}  // namespace runnel
