#pragma once

#include <span>
#include <vector>

#include "runnel/base/function_ref.h"
#include "runnel/compute/primitive.h"
#include "runnel/graph/kernel_context.h"
#include "runnel/graph/shape_context.h"

namespace runnel {

/// An op as one primitive. The primitive's outputs are the op's outputs other than refs, and then `updates`.
/// A ref output passes on the op's first input.
struct Work {
  Primitive primitive;
  /// The op's input that each input of the primitive reads. A resource or a ref stands for its variable's contents.
  std::vector<int> inputs;
  /// The inputs whose variables a `Map` overwrites, in one atomic step.
  std::vector<int> updates;
};

/// An op as several primitives in a row, each with one output. Arrays are numbered: first the op's inputs, and then
/// the result of each stage.
struct Stages {
  struct Stage {
    Primitive primitive;
    std::vector<int> inputs;
    TensorSpec result;
    /// Either of these takes the place of the primitive.
    Kernel kernel;
    Tensor constant;
    /// The result overwrites the variable that is the stage's first input.
    bool is_update = false;
  };

  explicit Stages(const ShapeContext& context) : input_count(context.input_count()) {}

  /// Gives the number of the result.
  int add(Primitive primitive, std::vector<int> inputs, TensorSpec result);

  // These are only for `OpSpec::device_stages`, in which an input that is a variable stands for its contents.

  /// A little work on the host, such as checking indices. It sees only `inputs`, and may throw or use the op's state.
  int add_on_host(Kernel kernel, std::vector<int> inputs, TensorSpec result);
  int add_constant(Tensor value);
  /// A `PlaceRows` whose table is a variable.
  void add_update(PlaceRows primitive, std::vector<int> inputs);

  int input_count;
  std::vector<Stage> list;
  /// The array that each of the op's outputs is, under the shape that the rule gave it.
  std::vector<int> outputs;
};

/// A `Map` over `shape` whose inputs are the op's `inputs`, broadcast. `recipes` gets one `Expr` for each of those.
Work elementwise(const ShapeContext& context, const Shape& shape, std::vector<int> inputs,
                 FunctionRef<std::vector<Expr>(std::span<const Expr>)> recipes);

}  // namespace runnel
