#pragma once

#include <string>
#include <vector>

#include "support/op_testing.h"

namespace runnel {

/// A callable for the checks of op_testing.h that applies one op and gives all of its outputs.
inline auto named_op(const std::string& name, const Attrs& attrs = {}) {
  return [=](auto... inputs) {
    const Results results = apply_op(name, {inputs...}, attrs);
    return std::vector<AnyOperand>(results.outputs.begin(), results.outputs.end());
  };
}

template <Element T = float>
Tensor array_of(const Shape& shape, const std::vector<T>& values) {
  return Tensor::from<T>(values, shape);
}

}  // namespace runnel
