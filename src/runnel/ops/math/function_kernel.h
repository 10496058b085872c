#pragma once

// Kernels for the elementwise functions that have no recipe.

#include <span>
#include <type_traits>
#include <utility>

#include "runnel/ops/math/elementwise.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {

/// Integers wrap round, which in C++ only wide unsigned ones do.
template <class T>
using Arithmetic = std::conditional_t<std::is_integral_v<T>, uint64_t, Widened<T>>;

/// Broadcasts the inputs, converts them to `computed`, and has the threads call `function` on matching pieces of them
/// and of the result. Each element takes about `cycles`.
void compute_in_pieces(KernelContext& c, DType computed, int64_t cycles,
                       FunctionRef<void(std::span<const Tensor> arguments, Tensor& result)> function);

/// A kernel that calls `function`, whose parameters are all `T`s, for each element.
template <class T, class... Parameters>
auto function_kernel(T (*function)(Parameters...)) {
  return [function](const Attrs&) -> Kernel {
    return [function](KernelContext& c) {
      constexpr int64_t cycles = 200;
      compute_in_pieces(c, dtype_of<T>, cycles, [function](std::span<const Tensor> arguments, Tensor& result) {
        const std::span<T> values = result.values<T>();
        [&]<size_t... I>(std::index_sequence<I...>) {
          for (size_t i = 0; i < values.size(); ++i) values[i] = function(arguments[I].template values<T>()[i]...);
        }(std::index_sequence_for<Parameters...>());
      });
    };
  };
}

/// `op`, which was made with a null recipe, with `kernel` instead.
OpSpec kernel_op(OpSpec op, std::function<Kernel(const Attrs&)> kernel);
/// `op`, but with `kernel` in place of its recipe for `dtypes`.
OpSpec with_kernel_for(DTypeSet dtypes, std::function<Kernel(const Attrs&)> kernel, OpSpec op);
/// An op whose recipe is only as precise as a float, so that doubles go through `function`.
OpSpec fitted_op(std::string_view name, double (*function)(double), UnaryRecipe recipe, UnaryGradient gradient);

}  // namespace runnel
