#pragma once

#include <string>
#include <vector>

#include "support/op_testing.h"

namespace runnel {

using Ints = std::vector<int64_t>;
using Expected = std::vector<Tensor>;

/// An op as the checks of op_testing.h take it. It gives its first `count` outputs.
inline auto by_name(std::string name, Attrs attrs = {}, size_t count = 1) {
  return [=](const auto&... inputs) {
    std::vector<AnyOperand> outputs = apply_op(name, {inputs...}, attrs).outputs;
    outputs.resize(count);
    return outputs;
  };
}

/// All the outputs of an op that is run at once.
inline std::vector<Tensor> run_op(std::string_view name, const std::vector<Tensor>& inputs, const Attrs& attrs = {}) {
  std::vector<AnyOperand> operands;
  for (const Tensor& input : inputs) operands.push_back(constant(input));
  std::vector<Tensor> outputs;
  for (const AnyOperand& output : apply_op(name, operands, attrs).outputs) outputs.push_back(output.tensor());
  return outputs;
}

inline Tensor floats_of(const Shape& shape, const Literal& values) { return tensor<float>(values).reshaped(shape); }

}  // namespace runnel
