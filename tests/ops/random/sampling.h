#pragma once

#include <string_view>
#include <vector>

#include "support/op_testing.h"

namespace runnel {

/// An op of given tensors, run eagerly. A stateful op carries on where the last call left it.
inline std::vector<AnyOperand> apply_to(Eager& eager, std::string_view op, const std::vector<Tensor>& inputs,
                                        const Attrs& attrs = {}) {
  std::vector<AnyOperand> operands;
  operands.reserve(inputs.size());
  for (const Tensor& input : inputs) operands.push_back(constant(eager, input));
  const Results results = apply_op(op, operands, attrs);
  return {results.outputs.begin(), results.outputs.end()};
}

/// The first output, which must be the same on one thread and on three.
inline Tensor sample(std::string_view op, const std::vector<Tensor>& inputs, const Attrs& attrs = {}) {
  Eager serial({.threads = 1});
  Eager threaded({.threads = 3});
  Tensor samples = apply_to(serial, op, inputs, attrs)[0].tensor();
  EXPECT_TRUE(identical(samples, apply_to(threaded, op, inputs, attrs)[0].tensor())) << op;
  return samples;
}

inline Tensor ints(const Literal& values) { return tensor<int32_t>(values); }
inline Tensor longs(const Literal& values) { return tensor<int64_t>(values); }
inline Tensor doubles(const Literal& values) { return tensor<double>(values); }

/// The seed for which the tests have TensorFlow 2.19's samples.
inline Tensor known_seed() { return ints({3, -4}); }

}  // namespace runnel
