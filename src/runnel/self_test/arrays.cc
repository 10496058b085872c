#include "runnel/self_test/arrays.h"

#include <cmath>
#include <random>

#include "runnel/tensor/dispatch.h"

namespace runnel {
namespace {

bool is_close(double actual, double expected, Tolerance tolerance) {
  if (std::isnan(expected)) return std::isnan(actual);
  if (std::isinf(expected)) return actual == expected;
  return std::abs(actual - expected) <= tolerance.absolute + (tolerance.relative * std::abs(expected));
}

/// The flat positions of the elements that do not match.
std::vector<int64_t> mismatches(const Tensor& actual, const Tensor& expected, Tolerance tolerance) {
  std::vector<int64_t> found;
  if (identical(actual, expected)) return found;
  if (!(floats | complexes).contains(expected.dtype())) {
    for (int64_t i = 0; i < expected.size(); ++i) {
      if (!identical(actual.view(i, {}), expected.view(i, {}))) found.push_back(i);
    }
    return found;
  }
  const std::vector<double> got = as_doubles(actual);
  const std::vector<double> wanted = as_doubles(expected);
  const int64_t parts = std::ssize(wanted) / expected.size();
  for (int64_t i = 0; i < std::ssize(wanted); ++i) {
    const bool is_listed = !found.empty() && found.back() == i / parts;
    if (!is_listed && !is_close(got[i], wanted[i], tolerance)) found.push_back(i / parts);
  }
  return found;
}

}  // namespace

Tolerance default_tolerance(DType dtype) {
  if (dtype == DType::float16) return {2e-3, 2e-3};
  if (dtype == DType::bfloat16) return {1.6e-2, 1.6e-2};
  if (dtype == DType::float64 || dtype == DType::complex128) return {1e-12, 1e-12};
  return {1e-6, 1e-5};
}

std::optional<std::string> find_difference(const Tensor& actual, const Tensor& expected,
                                           std::optional<Tolerance> tolerance) {
  const auto both = [&] { return fmt::format("\n  actual: {}\nexpected: {}", actual, expected); };
  if (actual.dtype() != expected.dtype() || actual.shape() != expected.shape()) {
    return "the types or shapes differ" + both();
  }
  const std::vector<int64_t> wrong =
      mismatches(actual, expected, tolerance.value_or(default_tolerance(actual.dtype())));
  if (wrong.empty()) return std::nullopt;
  return fmt::format("{} of {} elements differ, first number {}: {} should be {}{}", wrong.size(), actual.size(),
                     wrong[0], actual.view(wrong[0], {}), expected.view(wrong[0], {}), both());
}

void require_near(const Tensor& actual, const Tensor& expected, std::optional<Tolerance> tolerance) {
  if (const std::optional<std::string> difference = find_difference(actual, expected, tolerance)) {
    throw Internal("{}", *difference);
  }
}

Tensor random_tensor(DType dtype, const Shape& shape, uint64_t seed, double low, double high) {
  // The standard fixes this engine's bits, but not what its distributions make of them.
  std::mt19937_64 engine(seed);
  Tensor result(dtype, shape);
  Tensor parts = real_parts(result);
  dispatch<Join<Reals, Types<bool>>>(unquantized(parts.dtype()), [&]<class T>() {
    for (T& element : parts.values<T>()) {
      const double value = low + ((high - low) * std::ldexp(static_cast<double>(engine() >> 11), -53));
      element = T(static_cast<Widened<T>>(std::is_integral_v<T> ? std::floor(value) : value));
    }
  });
  return result;
}

Tensor random_tensor(DType dtype, const Shape& shape, uint64_t seed) {
  if (dtype == DType::boolean) return random_tensor(dtype, shape, seed, 0, 2);
  if ((floats | complexes).contains(dtype)) return random_tensor(dtype, shape, seed, -1, 1);
  return random_tensor(dtype, shape, seed, unsigned_integers.contains(unquantized(dtype)) ? 0 : -100, 100);
}

Tensor real_parts(const Tensor& tensor) {
  if (!complexes.contains(tensor.dtype())) return tensor;
  const DType part = tensor.dtype() == DType::complex64 ? DType::float32 : DType::float64;
  return tensor.reinterpreted(part, concatenate(tensor.shape(), {2}));
}

std::vector<double> as_doubles(const Tensor& tensor) {
  const Tensor parts = real_parts(tensor);
  std::vector<double> values;
  dispatch<Floats>(parts.dtype(),
                   [&]<class T>() { values.assign(parts.values<T>().begin(), parts.values<T>().end()); });
  return values;
}

}  // namespace runnel
