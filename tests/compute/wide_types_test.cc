// Integers and complex numbers, in arrays long enough for whole vectors and a tail.

#include <complex>
#include <random>

#include "compute/map_testing.h"
#include "runnel/compute/expr_functions.h"
#include "runnel/tensor/dispatch.h"

namespace runnel::map_testing {
namespace {

using Wide = __int128_t;
using Complex = std::complex<long double>;
constexpr int64_t count = 211;

/// The first half are of any size, and the rest have half as many bits. None is zero.
template <class T>
Tensor random_integers(int seed) {
  std::mt19937_64 random(seed);
  Tensor numbers(dtype_of<T>, {count});
  for (int64_t i = 0; i < count; ++i) {
    const auto number = static_cast<T>(static_cast<T>(random()) >> (i < count / 2 ? seed : 4 * sizeof(T)));
    numbers.values<T>()[i] = number == 0 ? 3 : number;
  }
  numbers.values<T>()[seed] = std::numeric_limits<T>::lowest() + std::is_unsigned_v<T>;
  return numbers;
}

template <class T>
void expect_integers(Expr (*function)(const Expr&, const Expr&), Wide (*exact)(Wide, Wide)) {
  const Tensor a = random_integers<T>(0);
  for (const Tensor& b : {random_integers<T>(5), vector_of<T>({7}), vector_of<T>({static_cast<T>(-1)}),
                          vector_of<T>({static_cast<T>(-100)})}) {
    const Expr result = cast(function(Expr::input(0, a.dtype()), Expr::input(1, a.dtype())), a.dtype());
    std::vector<T> expected;
    for (int64_t i = 0; i < count; ++i) {
      expected.push_back(static_cast<T>(exact(a.values<T>()[i], b.values<T>()[i % b.size()])));
    }
    for_each_instruction_set([&] {
      const Tensor actual = run_map(broadcasting_map({a, b}, {result}), {a, b})[0];
      ASSERT_TRUE(identical(actual, Tensor::from<T>(expected, {count}))) << sizeof(T) << " bytes";
    });
  }
}

void expect_integers(Expr (*function)(const Expr&, const Expr&), Wide (*exact)(Wide, Wide)) {
  [&]<class... T>(Types<T...>) { (expect_integers<T>(function, exact), ...); }(Integers());
}

Wide floor_remainder(Wide a, Wide b) { return (a % b + b) % b; }

TEST(IntegerArrays, DivideExactlyWhateverTheirSize) {
  expect_integers(operator/, [](Wide a, Wide b) { return a / b; });
  expect_integers(floor_mod, floor_remainder);
  expect_integers(floor_div, [](Wide a, Wide b) { return (a - floor_remainder(a, b)) / b; });
}

TEST(IntegerArrays, WrapAndCompare) {
  expect_integers(operator-, [](Wide a, Wide b) { return a - b; });
  expect_integers(operator*, [](Wide a, Wide b) { return static_cast<Wide>(__uint128_t(a) * __uint128_t(b)); });
  expect_integers(operator<, [](Wide a, Wide b) -> Wide { return a < b; });
  expect_integers([](const Expr& a, const Expr& b) { return select(a <= b, b, a); },
                  [](Wide a, Wide b) { return std::max(a, b); });
}

TEST(IntegerArrays, AreRaisedToPowersThatWrap) {
  expect_integers([](const Expr& a, const Expr& b) { return pow(a, b & Expr::constant(0x55, b.dtype())); },
                  [](Wide a, Wide b) {
                    __uint128_t power = 1;
                    for (int i = 0; i < (b & 0x55); ++i) power *= a;
                    return static_cast<Wide>(power);
                  });
  for_each_instruction_set([] {
    EXPECT_THROW(map_unary([](const Expr& x) { return pow(x, x); }, random_integers<int32_t>(1)), InvalidArgument);
  });
}

template <class T>
void expect_wrapping_totals() {
  Tensor x = random_integers<T>(0);
  uint64_t sum = 0;
  uint64_t product = 1;
  for (T& term : x.values<T>()) {
    term |= 1;  // Even factors would soon leave zero.
    sum += static_cast<uint64_t>(term);
    product *= static_cast<uint64_t>(term);
  }
  const auto [least, most] = std::ranges::minmax(x.values<T>());
  Map map = broadcasting_map({x}, {Expr::input(0, x.dtype())});
  const auto expect_total = [&](ReduceOp op, T total) {
    map.reduction = {op, {true}};
    for_each_instruction_set([&] { EXPECT_PRED2(identical, run_map(map, {x})[0], vector_of({total})); });
  };
  expect_total(ReduceOp::sum, static_cast<T>(sum));
  expect_total(ReduceOp::product, static_cast<T>(product));
  expect_total(ReduceOp::min, least);
  expect_total(ReduceOp::max, most);
}

TEST(IntegerArrays, HaveTotalsThatWrap) {
  []<class... T>(Types<T...>) { (expect_wrapping_totals<T>(), ...); }(Integers());
}

TEST(IntegerArrays, FindOneZeroDivisorAmongMany) {
  Tensor divisors = random_integers<int32_t>(1);
  divisors.values<int32_t>()[70] = 0;
  for_each_instruction_set(
      [&] { EXPECT_THROW(map_unary([](const Expr& x) { return 5 / x; }, divisors), InvalidArgument); });
}

/// Points of many sizes, on the cuts of the inverse functions, and with parts whose squares do not fit.
template <class T>
Tensor complex_points() {
  constexpr T huge = std::numeric_limits<T>::max() / 8;
  std::vector<std::complex<T>> points{{2, 0},    {2, -0.0},    {-2, 0},       {-2, -0.0},    {0, 2},
                                      {-0.0, 2}, {huge, huge}, {8 / huge, 0}, {INFINITY, 1}, {1, 1e-4}};
  std::mt19937 random(1);
  const auto part = [&] { return std::ldexp(static_cast<T>(random() % 2001) / 999 - 1, 4 - int(random() % 12)); };
  while (points.size() < count) points.push_back({part(), part()});
  return Tensor::from<std::complex<T>>(points, {count});
}

template <class T>
void expect_complexes(Expr (*function)(const Expr&), Complex (*exact)(const Complex&)) {
  const Tensor points = complex_points<T>();
  for_each_instruction_set([&] {
    const Tensor results = map_unary([&](const Expr& z) { return cast(function(z), z.dtype()); }, points);
    for (int64_t i = 0; i < count; ++i) {
      const Complex z = points.values<std::complex<T>>()[i];
      const Complex actual = results.values<std::complex<T>>()[i];
      const Complex expected = std::complex<T>(exact(z));
      if (!std::isfinite(std::abs(expected))) {
        ASSERT_FALSE(std::isfinite(std::abs(actual))) << z;
      } else {
        ASSERT_LE(std::abs(actual - expected), 8 * std::numeric_limits<T>::epsilon() * std::abs(expected)) << z;
      }
    }
  });
}

void expect_complexes(Expr (*function)(const Expr&), Complex (*exact)(const Complex&)) {
  expect_complexes<float>(function, exact);
  expect_complexes<double>(function, exact);
}

TEST(ComplexArrays, AreWithinEightUlpOfTheModulus) {
  expect_complexes(runnel::sqrt, std::sqrt);
  expect_complexes(runnel::exp, std::exp);
  expect_complexes(runnel::log, std::log);
  expect_complexes(runnel::sin, std::sin);
  expect_complexes(runnel::cos, std::cos);
  expect_complexes(runnel::tanh, std::tanh);
  expect_complexes(runnel::asin, std::asin);
  expect_complexes(runnel::acos, std::acos);
  expect_complexes(runnel::atan, std::atan);
  expect_complexes(runnel::abs, [](const Complex& z) { return Complex(std::abs(z)); });
  expect_complexes([](const Expr& z) { return (z - 3) / conj(z); },
                   [](const Complex& z) { return (z - 3.0L) / std::conj(z); });
}

}  // namespace
}  // namespace runnel::map_testing
