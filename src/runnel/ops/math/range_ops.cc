#include <cmath>
#include <type_traits>

#include "runnel/ops/array/moving.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {
namespace {

/// TensorFlow rounds each step of the 16-bit floats' arithmetic, which changes even the length of a range.
template <class T>
Widened<T> rounded(Widened<T> value) {
  return static_cast<T>(value);
}

template <class T>
double count_steps(Widened<T> start, Widened<T> limit, Widened<T> delta) {
  if constexpr (std::is_integral_v<T>) {
    // The distance between two signed numbers fits only an unsigned one.
    const auto distance = [](T a, T b) {
      return static_cast<uint64_t>(std::max(a, b)) - static_cast<uint64_t>(std::min(a, b));
    };
    const uint64_t steps = start == limit ? 0 : (distance(start, limit) - 1) / distance(0, delta) + 1;
    return static_cast<double>(steps);
  } else {
    return std::ceil(std::abs(rounded<T>(rounded<T>(limit - start) / delta)));
  }
}

template <class T>
int64_t range_length(Widened<T> start, Widened<T> limit, Widened<T> delta) {
  const bool approaches = delta > 0 ? start <= limit : start >= limit;
  const double steps = delta != 0 && approaches ? count_steps<T>(start, limit, delta) : INFINITY;
  if (steps < 0x1p63) return static_cast<int64_t>(steps);
  throw InvalidArgument("steps of {} from {} do not reach {} in a number that fits 63 bits. Check the sign of delta.",
                        delta, start, limit);
}

void range_rule(ShapeContext& c) {
  for (int i = 0; i < 3; ++i) check_loose_scalar(c, i, "each of start, limit and delta");
  int64_t length = unknown;
  if (c.value(0) != nullptr && c.value(1) != nullptr && c.value(2) != nullptr) {
    dispatch<Reals>(c.dtype(0), [&]<class T>() {
      length = range_length<T>(c.value(0)->item<T>(), c.value(1)->item<T>(), c.value(2)->item<T>());
    });
  }
  c.set_output(0, {length});
}

template <class T>
void fill_range(T start, T delta, std::span<T> values) {
  for (size_t i = 0; i < values.size(); ++i) {
    if constexpr (std::is_integral_v<T>) {
      values[i] = static_cast<T>(static_cast<uint64_t>(start) + i * static_cast<uint64_t>(delta));
    } else {
      values[i] = static_cast<T>(start + rounded<T>(rounded<T>(static_cast<Widened<T>>(i)) * delta));
    }
  }
}

void range_kernel(KernelContext& c) {
  dispatch<Reals>(c.output_dtype(0),
                  [&]<class T>() { fill_range(c.input(0).item<T>(), c.input(2).item<T>(), c.output(0).values<T>()); });
}

void lin_space_rule(ShapeContext& c) {
  for (int i = 0; i < 3; ++i) c.with_rank(i, 0, "each of start, stop and num");
  const std::optional<int64_t> count = c.index(2);
  if (count.value_or(1) < 1) throw InvalidArgument("num must be at least 1, not {}", count.value_or(1));
  c.set_output(0, {count.value_or(unknown)});
}

void lin_space_kernel(KernelContext& c) {
  dispatch<Floats>(c.output_dtype(0), [&]<class T>() {
    const std::span<T> values = c.output(0).values<T>();
    const T start = c.input(0).item<T>();
    const T stop = c.input(1).item<T>();
    const auto steps = static_cast<Widened<T>>(std::max<size_t>(values.size() - 1, 1));
    fill_range(start, static_cast<T>(rounded<T>(stop - start) / rounded<T>(steps)), values);
    values.back() = stop;
    values.front() = start;
  });
}

}  // namespace

OpTable range_ops() {
  return {
      {.name = "Range", .shape = range_rule, .kernel = plain_kernel(range_kernel), .gradient = no_gradient},
      {.name = "LinSpace", .shape = lin_space_rule, .kernel = plain_kernel(lin_space_kernel), .gradient = no_gradient}};
}

}  // namespace runnel
