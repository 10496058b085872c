#pragma once

#include <gtest/gtest.h>

#include <vector>

#include "runnel/base/function_ref.h"
#include "runnel/compute/expr_math.h"
#include "runnel/compute/step.h"
#include "runnel/tensor/tensor.h"

namespace runnel::map_testing {

/// Runs `check` once for each instruction set that this machine has.
void for_each_instruction_set(FunctionRef<void()> check);

/// A vector of `dtype`, which is real or bool and must be able to hold the values, to within a rounding.
Tensor from_doubles(DType dtype, const std::vector<double>& values);
std::vector<double> to_doubles(const Tensor& tensor);

/// Writes into `outputs`, which may be among `inputs`.
void run_step(const Primitive& primitive, const std::vector<Tensor>& inputs, std::vector<Tensor> outputs,
              ThreadPool& pool = ThreadPool::serial());

/// Gives each output as a vector.
std::vector<Tensor> run_map(const Map& map, const std::vector<Tensor>& inputs, ThreadPool& pool = ThreadPool::serial());

/// A `Map` of `recipes` over `inputs`, broadcast.
Map broadcasting_map(const std::vector<Tensor>& inputs, std::vector<Expr> recipes);

/// `function` of each element.
Tensor map_unary(FunctionRef<Expr(const Expr&)> function, const Tensor& x);

template <class T>
Tensor vector_of(std::initializer_list<T> values) {
  return Tensor::from<T>(values, {std::ssize(values)});
}

}  // namespace runnel::map_testing
