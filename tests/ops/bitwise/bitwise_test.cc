#include <algorithm>
#include <bit>

#include "runnel/tensor/dispatch.h"
#include "support/named_ops.h"

namespace runnel {
namespace {

/// Compares an op with `reference`, on a length that leaves part of a vector over.
template <class T>
void expect_like(const char* name, const Tensor& x, const Tensor& y, T (*reference)(T, T)) {
  Tensor expected(dtype_of<T>, x.shape());
  std::ranges::transform(x.values<T>(), y.values<T>(), expected.values<T>().begin(), reference);
  expect_op(named_op(name), x, y, expected);
}

template <class T>
int clamped_shift(T shift) {
  return static_cast<int>(std::clamp<T>(shift, 0, 8 * sizeof(T) - 1));
}

template <class T>
void expect_like_operators() {
  // Bytes drawn one at a time reach the highest bits.
  const Tensor x = random_tensor<uint8_t>({67 * sizeof(T)}, 1, 0, 256).reinterpreted(dtype_of<T>, {67});
  const Tensor y = random_tensor<T>({67}, 2);
  expect_like<T>("BitwiseAnd", x, y, [](T a, T b) -> T { return a & b; });
  expect_like<T>("BitwiseOr", x, y, [](T a, T b) -> T { return a | b; });
  expect_like<T>("BitwiseXor", x, y, [](T a, T b) -> T { return a ^ b; });
  expect_like<T>("LeftShift", x, y, [](T a, T b) -> T { return static_cast<uint64_t>(a) << clamped_shift(b); });
  expect_like<T>("RightShift", x, y, [](T a, T b) -> T { return a >> clamped_shift(b); });

  Tensor inverted = x.copy();
  for (T& value : inverted.values<T>()) value = ~value;
  expect_op(named_op("Invert"), x, inverted);
  Tensor ones(DType::uint8, x.shape());
  std::ranges::transform(x.values<T>(), ones.values<uint8_t>().begin(), std::popcount<std::make_unsigned_t<T>>);
  expect_op(named_op("PopulationCount"), x, ones);
}

TEST(Bitwise, AgreesWithTheOperatorsOnEveryType) {
  []<class... T>(Types<T...>) { (expect_like_operators<T>(), ...); }(Integers());
}

TEST(Bitwise, Broadcasts) {
  expect_op(named_op("LeftShift"), scalar(1), tensor<int32_t>({-1, 4, 40}), tensor<int32_t>({1, 16, INT32_MIN}));
  expect_error<InvalidArgument>(named_op("BitwiseOr"), zeros<int32_t>({2}), zeros<int32_t>({3}), "broadcast");
}

}  // namespace
}  // namespace runnel
