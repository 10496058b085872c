#pragma once

// Making up arrays, and comparing them.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runnel/tensor/tensor.h"

namespace runnel {

/// A floating-point element may be off by `absolute + relative * |expected|`. `Tolerance{}` asks for equality.
struct Tolerance {
  double absolute = 0;
  double relative = 0;
};

/// What a few roundings in `dtype` come to, for values near one.
Tolerance default_tolerance(DType dtype);

/// Nothing if type and shape are the same and each element is near enough. NaN matches NaN, and an infinity only
/// itself. Elements that are not floating-point must be equal.
std::optional<std::string> find_difference(const Tensor& actual, const Tensor& expected,
                                           std::optional<Tolerance> tolerance = {});
/// Throws `Internal` with any difference.
void require_near(const Tensor& actual, const Tensor& expected, std::optional<Tolerance> tolerance = {});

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
