// What the compiler accepts of the typed API, and what it refuses.

#include <gtest/gtest.h>

#include <type_traits>

#include "runnel/runnel.h"

namespace runnel {
namespace {

using Float = Operand<float>;
using Int = Operand<int32_t>;
using Bool = Operand<bool>;

template <class X, class Y>
using Sum = decltype(std::declval<X>() + std::declval<Y>());
template <class X, class Y>
concept Adds = requires { typename Sum<X, Y>; };

static_assert(std::is_same_v<Sum<Float, Float>, Float> && std::is_same_v<Sum<AnyOperand, AnyOperand>, AnyOperand>);
static_assert(std::is_same_v<Sum<AnyOperand, Float>, Float> && std::is_same_v<Sum<Float, Tensor>, Float>);
static_assert(std::is_same_v<Sum<int, Float>, Float> && std::is_same_v<Sum<Float, std::vector<double>>, Float>);
static_assert(std::is_same_v<Sum<Operand<uint8_t>, int64_t>, Operand<uint8_t>>);
static_assert(!Adds<Float, Int> && !Adds<Float, Operand<double>> && !Adds<Bool, Bool>);
static_assert(!Adds<Int, double> && !Adds<Float, bool> && !Adds<Float, const char*> && !Adds<Float, Operation>);
static_assert(!Adds<Float, std::complex<float>> && Adds<Operand<std::complex<double>>, float>);

static_assert(std::is_same_v<decltype(math::add(1, 2.0F)), Float> && std::is_same_v<decltype(math::exp(1)), Float>);
static_assert(std::is_same_v<decltype(Float() < 1), Bool> && std::is_same_v<decltype(Float()[0]), Float>);
static_assert(std::is_same_v<decltype(cast<int32_t>(Float())), Int> && std::is_same_v<decltype(shape(Float())), Int>);
static_assert(std::is_same_v<decltype(concat({Float(), Float()}, 0)), Float>);
static_assert(std::is_same_v<decltype(split(0, Float(), {.num_split = 2})), std::vector<Float>>);
static_assert(std::is_same_v<decltype(unique(Float()).y), Float> && std::is_same_v<decltype(unique(Float()).idx), Int>);
static_assert(std::is_same_v<decltype(constant({{1.0F}, {2.0F}})), Float> &&
              std::is_same_v<decltype(no_op()), Operation>);

template <class X>
concept HasExp = requires(X x) { math::exp(x); };
template <class X>
concept IsCondition = requires(X x) { select(x, 1, 2); };
template <class X>
concept IsShape = requires(X x) { reshape(Float(), x); };
template <class X>
concept IsList = requires(X x) { math::add_n(x); };
template <class X>
concept HasMean = requires(X x) { math::reduce_mean(x); };
template <class T>
concept IsShapeType = requires { shape<T>(Float()); };
template <class X>
concept CastsToNothing = requires(X x) { cast(x); };
template <class X>
concept SplitsWithNoCount = requires(X x) { split(0, x); };

static_assert(HasExp<Float> && HasExp<AnyOperand> && !HasExp<Int>);
static_assert(IsCondition<Bool> && IsCondition<bool> && !IsCondition<Float> && !IsCondition<int>);
static_assert(IsShape<Shape> && IsShape<Dims> && IsShape<std::vector<size_t>> && !IsShape<Float> && !IsShape<double>);
static_assert(IsList<std::vector<Float>> && IsList<std::span<const AnyOperand>> && !IsList<Float>);
static_assert(HasMean<Float> && !HasMean<Bool>);
static_assert(IsShapeType<int64_t> && IsShapeType<Any> && !IsShapeType<float>);
static_assert(!CastsToNothing<Float> && !SplitsWithNoCount<Float>);

static_assert(std::is_convertible_v<Float, AnyOperand> && !std::is_convertible_v<AnyOperand, Float>);
static_assert(std::is_constructible_v<Float, AnyOperand> && !std::is_constructible_v<Float, Int>);
static_assert(!std::is_convertible_v<Float, Subscript> && !std::is_convertible_v<double, Subscript>);

template <class Attributes>
const Attributes& given();

TEST(GeneratedApi, EveryOpHasAFunction) {
  const AnyOperand x;
  const std::vector<AnyOperand> list;
#define SAMPLE_CALL(name, ...) std::is_class_v<decltype(__VA_ARGS__)> ? (name) : "",
  const std::vector<const char*> names{
#include "sample_calls.inc"
  };
  ASSERT_EQ(names.size(), op_count());
  for (int i = 0; i < op_count(); ++i) EXPECT_EQ(names[i], op_at(i).name());
}

}  // namespace
}  // namespace runnel
