#pragma once

// What turns one row of a table into a whole elementwise op.

#include <string_view>

#include "runnel/compute/expr_math.h"
#include "runnel/graph/gradient_context.h"
#include "runnel/graph/op_spec.h"

namespace runnel {

using UnaryRecipe = Expr (*)(Expr x);
using BinaryRecipe = Expr (*)(Expr x, Expr y);
/// The gradient of input `x`, from output `y` and its gradient `dy`.
using UnaryGradient = AnyOperand (*)(AnyOperand x, AnyOperand y, AnyOperand dy);
/// The gradient of `x` or of `y`, from output `z` and its gradient `dz`, before broadcasting is undone.
using BinaryGradient = AnyOperand (*)(AnyOperand x, AnyOperand y, AnyOperand z, AnyOperand dz);

/// In all of these, no gradient flows where none is given.
OpSpec unary_op(std::string_view name, UnaryRecipe recipe, UnaryGradient gradient = nullptr);
/// It broadcasts its inputs. Strings, resources and variants are left to a kernel.
OpSpec binary_op(std::string_view name, BinaryRecipe recipe, BinaryGradient dx = nullptr, BinaryGradient dy = nullptr);
/// Its inputs have one shape.
OpSpec paired_op(std::string_view name, BinaryRecipe recipe, BinaryGradient dx, BinaryGradient dy);

/// Rules that give the output the shape of the first input, the one that all inputs share, and their broadcast.
void same_shape_as_input(ShapeContext& context);
void common_shape_of_inputs(ShapeContext& context);
void broadcast_shape_of_inputs(ShapeContext& context);

/// Reduces `recipe` of input 0 over the axes that are marked.
Work reduction_work(const ShapeContext& context, Map::Reduction reduction, UnaryRecipe recipe = nullptr);

/// Adds no op for a real operand.
AnyOperand conjugate(const AnyOperand& x);

/// `tensor` as a `dtype` array of `shape`, which is `tensor` itself if it is one already.
Tensor converted(const Tensor& tensor, DType dtype, const Shape& shape, ThreadPool& pool);

/// Finds the element of a dense array that broadcasts to each element of a larger one.
class BroadcastIndex {
 public:
  BroadcastIndex(const Shape& from, const Shape& to)
      : sizes_(to.dims()), strides_(broadcast_strides(from, to).strides) {}

  int64_t operator()(int64_t index) const;

 private:
  Dims sizes_;
  Dims strides_;
};

/// The kernel of a `binary_op` on strings.
template <class Result, class Function>
void combine_strings(KernelContext& context, const Function& function) {
  const auto x = context.input(0).values<std::string>();
  const auto y = context.input(1).values<std::string>();
  const BroadcastIndex x_index(context.input(0).shape(), context.output_shape(0));
  const BroadcastIndex y_index(context.input(1).shape(), context.output_shape(0));
  const std::span<Result> results = context.output(0).values<Result>();
  for (int64_t i = 0; i < std::ssize(results); ++i) results[i] = function(x[x_index(i)], y[y_index(i)]);
}

}  // namespace runnel
