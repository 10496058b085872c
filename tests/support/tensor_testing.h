#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <optional>
#include <source_location>
#include <vector>

#include "runnel/graph/literal.h"

namespace runnel {

/// A floating-point element may be off by `absolute + relative * |expected|`. `Tolerance{}` asks for equality.
struct Tolerance {
  double absolute = 0;
  double relative = 0;
};

/// What a few roundings in `dtype` come to, for values near one.
Tolerance default_tolerance(DType dtype);

/// Whether type and shape are the same and each element is near enough. NaN matches NaN, and an infinity only itself.
/// Elements that are not floating-point must be equal.
testing::AssertionResult is_near(const Tensor& actual, const Tensor& expected, std::optional<Tolerance> tolerance = {});

void expect_near(const Tensor& actual, const Tensor& expected, std::optional<Tolerance> tolerance = {},
                 std::source_location caller = std::source_location::current());
/// For an eager operand.
void expect_near(const AnyOperand& actual, const Tensor& expected, std::optional<Tolerance> tolerance = {},
                 std::source_location caller = std::source_location::current());

/// Drawn evenly from `low` up to `high`, the same on every platform. Integers are rounded down.
Tensor random_tensor(DType dtype, const Shape& shape, uint64_t seed, double low, double high);
/// Reals and the parts of complex numbers lie in [-1, 1), integers in [-100, 100) or [0, 100).
Tensor random_tensor(DType dtype, const Shape& shape, uint64_t seed);

template <Element T>
Tensor random_tensor(const Shape& shape, uint64_t seed = 1) {
  return random_tensor(dtype_of<T>, shape, seed);
}
template <Element T>
Tensor random_tensor(const Shape& shape, uint64_t seed, double low, double high) {
  return random_tensor(dtype_of<T>, shape, seed, low, high);
}

/// A complex tensor's memory as reals, with one more axis of size two. Any other tensor is returned as it is.
Tensor real_parts(const Tensor& tensor);
/// The elements of `real_parts`, which must be floating-point.
std::vector<double> as_doubles(const Tensor& tensor);

}  // namespace runnel
