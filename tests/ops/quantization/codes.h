#pragma once

#include <string>
#include <vector>

#include "support/op_testing.h"

namespace runnel {

using Tensors = std::vector<Tensor>;

template <Element T>
Tensor codes(DType dtype, const Literal& values) {
  const Tensor integers = tensor<T>(values);
  return integers.reinterpreted(dtype, integers.shape());
}
inline Tensor qu8(const Literal& values) { return codes<uint8_t>(DType::quint8, values); }
inline Tensor qi8(const Literal& values) { return codes<int8_t>(DType::qint8, values); }
inline Tensor qi32(const Literal& values) { return codes<int32_t>(DType::qint32, values); }
inline Tensor reals(const Literal& values) { return tensor<float>(values); }

/// An op on a list of inputs, since these ops take up to fifteen.
struct Applying {
  std::string name;
  Tensors inputs;
  Attrs attrs = {};

  /// Compares as many outputs as are expected.
  void gives(const Tensors& expected) const { op_testing::check_op(as_case(expected)); }
  void fails(std::string_view text, Code code = Code::invalid_argument) const {
    op_testing::check_error(as_case({Tensor()}), code, text);
  }

 private:
  op_testing::Case as_case(const Tensors& expected) const {
    const auto function = [this, count = std::ssize(expected)](Scope, std::span<const AnyOperand> operands) {
      const Results results = apply_op(name, operands, attrs);
      return op_testing::Outputs(results.outputs.begin(), results.outputs.begin() + count);
    };
    return {.function = function, .inputs = inputs, .expected = expected};
  }
};

}  // namespace runnel
