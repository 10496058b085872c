#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "support/op_testing.h"

namespace runnel {

/// An op by its name, as a callable for the checks of op_testing.h. It gives all the op's outputs.
inline auto named_op(std::string_view name, const Attrs& attrs = {}) {
  return [op = std::string(name), attrs](const auto&... inputs) { return apply_op(op, {inputs...}, attrs).outputs; };
}

template <Element T = float>
Tensor array_of(const Shape& shape, const std::vector<T>& values) {
  return Tensor::from<T>(values, shape);
}

inline Tensor text(std::string value) { return scalar(std::move(value)); }
inline Tensor texts(std::initializer_list<std::string> values) {
  return Tensor::from<std::string>({values.begin(), values.size()}, {std::ssize(values)});
}
inline Tensor longs(const Literal& values) { return tensor<int64_t>(values); }

}  // namespace runnel
