#include <sys/mman.h>
#include <unistd.h>

#include <cmath>
#include <limits>
#include <numeric>

#include "compute/map_testing.h"
#include "compute/vector_testing.h"
#include "runnel/compute/expr_functions.h"
#include "runnel/compute/map/program.h"

namespace runnel::map_testing {
namespace {

using Complex = std::complex<float>;
constexpr int32_t lowest_int = std::numeric_limits<int32_t>::lowest();

Expr input(int index, DType dtype = DType::float32) { return Expr::input(index, dtype); }

Tensor map_binary(Expr (*function)(const Expr&, const Expr&), const Tensor& a, const Tensor& b) {
  return run_map(broadcasting_map({a, b}, {function(input(0, a.dtype()), input(1, b.dtype()))}), {a, b})[0];
}

Tensor map_cast(const Tensor& x, DType dtype) {
  return map_unary([&](const Expr& element) { return cast(element, dtype); }, x);
}

Tensor reduce(ReduceOp op, const Tensor& x, SmallVector<bool, 8> axes, ThreadPool& pool = ThreadPool::serial()) {
  Map map = broadcasting_map({x}, {input(0, x.dtype())});
  map.reduction = {op, std::move(axes)};
  return run_map(map, {x}, pool)[0];
}

Tensor filled(DType dtype, const Shape& shape, double value) {
  return from_doubles(dtype, std::vector(shape.size(), value)).reshaped(shape);
}

#define EXPECT_IDENTICAL(actual, expected) EXPECT_PRED2(identical, actual, expected)

TEST(Map, AProductIsRoundedBeforeItIsAdded) {
  const double x = 1 + 0x1p-13;  // Its square is 1 + 2^-12 + 2^-26, and float has no room for the last term.
  for_each_instruction_set([&] {
    const auto excess = [](const Expr& element) { return element * element + -(1 + 0x1p-12); };
    EXPECT_IDENTICAL(map_unary(excess, filled(DType::float32, {300}, x)), filled(DType::float32, {300}, 0));
  });
}

TEST(Map, MultiplyAddTakesArraysAndConstants) {
  for_each_instruction_set([] {
    const auto formula = [](const Expr& x) {
      const Expr three = Expr::constant(3, DType::float32);
      return multiply_add(multiply_add(x, three, x), x, three);
    };
    for (const int64_t size : {1, 300}) {
      EXPECT_IDENTICAL(map_unary(formula, filled(DType::float32, {size}, 5)), filled(DType::float32, {size}, 103));
    }
  });
}

TEST(Expr, SubstitutionKeepsWhatWasShared) {
  const Expr shared = exp(input(0));
  const std::vector<Expr> replaced = substitute(std::vector{shared + 1, shared * 2}, std::vector{input(3) - input(4)});
  EXPECT_EQ(replaced[0].args()[0].identity(), replaced[1].args()[0].identity());
  EXPECT_EQ(replaced[0].args()[0].args()[0].args()[1].input_index(), 4);
}

TEST(Expr, OnlyIntegerDivisionAndPowersCanFail) {
  const Expr n = input(0, DType::int32);
  EXPECT_TRUE(can_fail(cast(n / n, DType::float32) + 1));
  EXPECT_TRUE(can_fail(floor_mod(n, n)));
  EXPECT_TRUE(can_fail(pow(n, n)));
  EXPECT_FALSE(can_fail(n * n));
  EXPECT_FALSE(can_fail(pow(input(0), 2) / input(1)));
}

TEST(Expr, RejectsMixedTypes) { EXPECT_THROW(input(0) + input(1, DType::int32), InvalidArgument); }

TEST(Map, RejectsAnOperationThatItsTypeLacks) {
  EXPECT_THROW(map_unary([](const Expr& x) { return exp(x); }, vector_of({1})), Unimplemented);
  EXPECT_THROW(map_binary(max, vector_of({Complex(1)}), vector_of({Complex(1)})), Unimplemented);
}

TEST(Map, IntegersWrap) {
  for_each_instruction_set([] {
    EXPECT_IDENTICAL(map_binary(operator-, vector_of({lowest_int, 0}), vector_of({1})), vector_of({0x7fffffff, -1}));
    EXPECT_IDENTICAL(map_binary(operator*, vector_of<uint16_t>({65535}), vector_of<uint16_t>({65535})),
                     vector_of<uint16_t>({1}));
    EXPECT_IDENTICAL(map_binary(operator/, vector_of({lowest_int}), vector_of({-1})), vector_of({lowest_int}));
    EXPECT_IDENTICAL(map_binary(floor_mod, vector_of({lowest_int}), vector_of({-1})), vector_of({0}));
    EXPECT_IDENTICAL(map_binary(pow, vector_of<int8_t>({3, 2}), vector_of<int8_t>({5})), vector_of<int8_t>({-13, 32}));
  });
}

TEST(Map, IntegerErrorsAreThrown) {
  EXPECT_THROW(map_binary(operator/, vector_of({1, 2}), vector_of({1, 0})), InvalidArgument);
  EXPECT_THROW(map_binary(pow, vector_of({1, 2}), vector_of({-1})), InvalidArgument);
}

TEST(Map, CastsBetweenEveryPairOfTypes) {
  const std::array dtypes{DType::float32, DType::float64, DType::float16,   DType::bfloat16,   DType::int8,
                          DType::int16,   DType::int32,   DType::int64,     DType::uint8,      DType::uint16,
                          DType::uint32,  DType::uint64,  DType::complex64, DType::complex128, DType::boolean};
  std::vector<double> counting(37);
  std::iota(counting.begin(), counting.end(), 0);
  std::vector<double> truths(counting.size(), 1);
  truths[0] = 0;
  for_each_instruction_set([&] {
    for (const DType from : dtypes) {
      const Tensor source = map_cast(from_doubles(DType::float64, counting), from);
      for (const DType to : dtypes) {
        const bool via_bool = from == DType::boolean || to == DType::boolean;
        EXPECT_EQ(to_doubles(map_cast(map_cast(source, to), DType::float64)), via_bool ? truths : counting)
            << to_string(from) << " to " << to_string(to);
      }
    }
  });
}

TEST(Map, FloatsThatDoNotFitAnIntegerGiveTheLowest) {
  for_each_instruction_set([] {
    EXPECT_IDENTICAL(map_cast(vector_of({-2.7F, 2.7F, 3e9F, -INFINITY, NAN}), DType::int32),
                     vector_of({-2, 2, lowest_int, lowest_int, lowest_int}));
  });
}

TEST(Map, NarrowFloatsRoundToEvenAndKeepSpecialValues) {
  const std::vector<double> values{1 + 0x1p-8, 1 + 0x3p-8, 1 + 0x1p-11, 1 + 0x3p-11, 65520,
                                   3.4e38,     1e-7,       -INFINITY,   NAN};
  for_each_instruction_set([&] {
    for (const DType dtype : {DType::float16, DType::bfloat16}) {
      EXPECT_IDENTICAL(map_cast(from_doubles(DType::float32, values), dtype), from_doubles(dtype, values));
    }
  });
}

TEST(Map, CastsToTypesOfEightAndFourBits) {
  const auto through = [](DType dtype, const std::vector<double>& values) {
    return to_doubles(map_cast(map_cast(from_doubles(DType::float64, values), dtype), DType::float64));
  };
  using Doubles = std::vector<double>;
  EXPECT_EQ(through(DType::float8_e5m2, {0, 1.125, -1.375, 0x1p-16, 6e4, 7e4}),
            (Doubles{0, 1, -1.5, 0x1p-16, 57344, INFINITY}));
  EXPECT_EQ(through(DType::float8_e4m3fn, {1.125, -0x1p-9, 0x1p-10, 460}), (Doubles{1.125, -0x1p-9, 0, 448}));
  EXPECT_TRUE(std::isnan(through(DType::float8_e4m3fn, {470})[0]));
  EXPECT_EQ(through(DType::int4, {-8, 7, 9}), (Doubles{-8, 7, -7}));
  EXPECT_EQ(through(DType::uint4, {15, 17}), (Doubles{15, 1}));
}

TEST(Map, TruncatingCastDropsLowBits) {
  const auto truncate = [](const Expr& x) { return truncating_cast(x, DType::bfloat16); };
  EXPECT_EQ(to_doubles(map_unary(truncate, vector_of({1.99999F, -1.99999F}))), (std::vector{2 - 0x1p-7, 0x1p-7 - 2}));
}

TEST(Map, AComparisonSeesNarrowFloatsRounded) {
  const Tensor x = from_doubles(DType::float16, {2048, 2});
  EXPECT_IDENTICAL(map_unary([](const Expr& element) { return element + 1 == element; }, x), vector_of({true, false}));
}

TEST(Map, RoundsNarrowFloatsInTheMiddleOfAChainAndAtItsEnd) {
  for (const DType dtype : {DType::float16, DType::bfloat16}) {
    const Tensor x = from_doubles(dtype, [] {
      std::vector<double> values(511);
      for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<double>(i) / 7 - 30;
      return values;
    }());
    const std::vector<double> stored = to_doubles(x);
    std::vector<double> squares = stored;
    for (double& value : squares) value *= value;
    std::vector<double> expected = to_doubles(from_doubles(dtype, squares));
    for (size_t i = 0; i < expected.size(); ++i) expected[i] = std::floor(expected[i]) - stored[i];
    for_each_instruction_set([&] {
      EXPECT_IDENTICAL(map_unary([](const Expr& v) { return floor(v * v) - v; }, x), from_doubles(dtype, expected));
    });
  }
}

TEST(Map, AChainTakesASignOrGivesItsOwn) {
  std::vector<double> values(511);
  std::vector<double> taken(values.size());
  std::vector<double> given(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    const double value = values[i] = static_cast<double>(i) - 200;
    taken[i] = std::copysign(value + 9, value) + 1;
    given[i] = std::copysign(2, value + 9) + value;
  }
  for (const DType dtype : {DType::float32, DType::float64}) {
    const Tensor x = from_doubles(dtype, values);
    const auto take = [](const Expr& v) { return copy_sign(v + 9, v) + 1; };
    const auto give = [&](const Expr& v) { return copy_sign(Expr::constant(2, dtype), v + 9) + v; };
    for_each_instruction_set([&] {
      EXPECT_IDENTICAL(map_unary(take, x), from_doubles(dtype, taken));
      EXPECT_IDENTICAL(map_unary(give, x), from_doubles(dtype, given));
    });
  }
}

TEST(Map, ComputesOnComplexNumbers) {
  const Tensor z = vector_of({Complex(3, 4)});
  EXPECT_IDENTICAL(map_unary([](const Expr& x) { return abs(x); }, z), vector_of({5.0F}));
  EXPECT_IDENTICAL(map_unary([](const Expr& x) { return x * conj(x) + x; }, z), vector_of({Complex(28, 4)}));
}

TEST(Map, TakesMoreLiveValuesThanFitOnTheStack) {
  std::vector<Expr> terms;
  for (int i = 1; i <= 100; ++i) terms.push_back(input(0) * i);
  const Expr forwards = std::accumulate(terms.begin(), terms.end(), input(0));
  const Expr both_ways = std::accumulate(terms.rbegin(), terms.rend(), forwards);
  const Tensor ones = filled(DType::float32, {1500}, 1);
  EXPECT_IDENTICAL(run_map(broadcasting_map({ones}, {both_ways}), {ones})[0], filled(DType::float32, {1500}, 10101));
}

TEST(Map, SkipsOnlyTheSidesOfASelectThatABlockNeverTakes) {
  // Stretches of several blocks below -1, up to 0 and above, and then a lone element of each among others.
  std::vector<double> values(40'000);
  for (size_t i = 0; i < values.size(); ++i) values[i] = std::min(static_cast<double>(i) / 7000 - 2, 1.5);
  values[30'000] = -1.5;
  values[34'001] = -0.5;
  values.back() = -0.25;
  const Tensor x = from_doubles(DType::float64, values);
  const Expr element = input(0, DType::float64);
  const Expr shared = tanh(element);
  const Expr inner = select(element < -1, sin(shared), cos(element) + shared);
  const std::vector<Expr> recipes{select(element < 0, exp(inner), log(element) * 2 + shared), inner};
  for_each_instruction_set([&] {
    // As an output too, the inner choice is needed everywhere.
    for (const int outputs : {1, 2}) {
      const auto results = run_map(broadcasting_map({x}, {recipes.begin(), recipes.begin() + outputs}), {x});
      for (size_t i = 0; i < values.size(); ++i) {
        const double v = values[i];
        const double chosen = v < -1 ? std::sin(std::tanh(v)) : std::cos(v) + std::tanh(v);
        const double expected = v < 0 ? std::exp(chosen) : std::log(v) * 2 + std::tanh(v);
        ASSERT_TRUE(v == 0 || std::abs(results[0].values<double>()[i] - expected) < 1e-13) << i;
        ASSERT_TRUE(outputs == 1 || std::abs(results[1].values<double>()[i] - chosen) < 1e-13) << i;
      }
    }
  });
}

TEST(Map, ThrowsFromASideOfASelectThatIsNeverTaken) {
  const auto guarded = [](const Expr& n) { return select(n == 0, 1, exp(exp(cast(5 / n, DType::float32)))); };
  EXPECT_THROW(map_unary(guarded, vector_of({0, 0})), InvalidArgument);
}

/// Compares the sum of a dense array and a broadcast one, whose blocks are gathered by a `Shuffle`, with a plain loop.
void expect_shuffled_sum(DType dtype, const Shape& shape, const Shape& part) {
  std::vector<double> counting(part.size());
  std::iota(counting.begin(), counting.end(), 0);
  const std::vector inputs{filled(dtype, shape, 1), from_doubles(dtype, counting).reshaped(part)};
  const Map map = broadcasting_map(inputs, {input(0, dtype) + input(1, dtype)});
  std::vector<double> expected(shape.size(), 1);
  for (int64_t i = 0; i < shape.size(); ++i) {
    for (int64_t axis = shape.rank() - 1, rest = i; axis >= 0; rest /= shape[axis--]) {
      expected[i] += static_cast<double>(rest % shape[axis] * map.inputs[1].layout.strides[axis]);
    }
  }
  EXPECT_NE(map::Program(map, {}).shuffles.empty(), has_vectors());
  for_each_instruction_set([&] { EXPECT_TRUE(to_doubles(run_map(map, inputs)[0]) == expected); });
}

TEST(Map, BroadcastsAlongShortRowsByShuffles) {
  for (const DType dtype : {DType::float32, DType::int64}) {
    expect_shuffled_sum(dtype, {2001, 3}, {2001, 1});
    expect_shuffled_sum(dtype, {333, 17}, {333, 1});
    expect_shuffled_sum(dtype, {301, 8, 2}, {301, 1, 2});
    expect_shuffled_sum(dtype, {41, 3}, {41, 1});
  }
}

TEST(Map, ALongLoopMayOverwriteItsInputsInEitherOrder) {
  for (const int first : {0, 1}) {
    const std::vector<Tensor> arrays{filled(DType::float32, {5000}, 3), filled(DType::float32, {5000}, 5)};
    const Expr doubled = input(0) * 2;
    run_step(broadcasting_map(arrays, {doubled, doubled + input(1)}), arrays, {arrays[first], arrays[1 - first]});
    EXPECT_IDENTICAL(arrays[first], filled(DType::float32, {5000}, 6));
    EXPECT_IDENTICAL(arrays[1 - first], filled(DType::float32, {5000}, 11));
  }
}

/// A page whose neighbours cannot be touched.
class GuardedPage {
 public:
  GuardedPage() { mprotect(start_ + size_, size_, PROT_READ | PROT_WRITE); }
  ~GuardedPage() { munmap(start_, 3 * size_); }

  Tensor last(DType dtype, int64_t count) {
    return Tensor::wrap(dtype, {count}, start_ + 2 * size_ - count * size_of(dtype));
  }

 private:
  size_t size_ = sysconf(_SC_PAGESIZE);
  char* start_ = static_cast<char*>(mmap(nullptr, 3 * size_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
};

void expect_stays_inside(DType dtype, int64_t count) {
  GuardedPage source;
  GuardedPage destination;
  const Tensor x = source.last(dtype, count);
  const Tensor y = destination.last(dtype, count);
  const Expr element = input(0, dtype);
  for (const Expr& recipe : {element + 1, (element + 1) * 1, exp(element), select(element < 1, 1, element)}) {
    run_step(broadcasting_map({x}, {recipe}), {x}, {y});
    EXPECT_IDENTICAL(y, filled(dtype, {count}, 1));
  }
  EXPECT_IDENTICAL(reduce(ReduceOp::max, x, {true}), filled(dtype, {1}, 0));
  run_step(Softmax{.dtype = dtype, .rows = 1, .columns = count}, {x}, {y});
  EXPECT_IDENTICAL(y, filled(dtype, {count}, 1.0 / count));
}

TEST(Map, TouchesNothingPastAnArray) {
  for_each_instruction_set([] {
    for (const DType dtype : {DType::float32, DType::float64, DType::float16}) {
      for (const int64_t count : {1, 2, 3, 7, 9, 15, 17, 131}) expect_stays_inside(dtype, count);
    }
  });
}

TEST(MapReduction, OfNothingIsTheIdentity) {
  const Tensor nothing(DType::float32, {0, 1});
  EXPECT_IDENTICAL(reduce(ReduceOp::sum, nothing, {true, false}), vector_of({0.0F}));
  EXPECT_IDENTICAL(reduce(ReduceOp::product, nothing, {true, false}), vector_of({1.0F}));
  EXPECT_IDENTICAL(reduce(ReduceOp::max, nothing, {true, false}), vector_of({-INFINITY}));
  EXPECT_TRUE(std::isnan(reduce(ReduceOp::mean, nothing, {true, false}).item<float>()));
  EXPECT_IDENTICAL(reduce(ReduceOp::mean, Tensor(DType::int32, {0}), {true}), vector_of({0}));
  EXPECT_IDENTICAL(reduce(ReduceOp::all, Tensor(DType::boolean, {0}), {true}), vector_of({true}));
}

TEST(MapReduction, AccumulatesNarrowTypesInWiderOnes) {
  EXPECT_EQ(to_doubles(reduce(ReduceOp::sum, filled(DType::bfloat16, {4096}, 1), {true}))[0], 4096);
  EXPECT_IDENTICAL(reduce(ReduceOp::mean, filled(DType::int8, {50}, 120), {true}), vector_of<int8_t>({120}));
}

TEST(MapReduction, LongSumsStayAccurateAndDoNotDependOnTheThreads) {
  const Tensor tenths = filled(DType::float32, {3, 100'000, 3}, 0.1);
  ThreadPool three(3);
  for_each_instruction_set([&] {
    for (const SmallVector<bool, 8>& axes :
         {SmallVector<bool, 8>{true, true, true}, {true, true, false}, {false, true, false}}) {
      const Tensor means = reduce(ReduceOp::mean, tenths, axes);
      // Adding them one after another is off by a hundredth.
      for (const float mean : means.values<float>()) EXPECT_NEAR(mean, 0.1, 1e-6);
      EXPECT_IDENTICAL(reduce(ReduceOp::mean, tenths, axes, three), means);
    }
  });
}

TEST(Map, ThreadsShareOneLoop) {
  std::vector<double> counting(300'000);
  std::iota(counting.begin(), counting.end(), 0);
  const std::vector<Tensor> inputs{from_doubles(DType::float32, counting).reshaped({100'000, 3}),
                                   vector_of({0.0F, -1.0F, -2.0F})};
  ThreadPool three(3);
  const Tensor sums = run_map(broadcasting_map(inputs, {input(0) + input(1)}), inputs, three)[0];
  for (double& value : counting) value -= std::fmod(value, 3);
  EXPECT_TRUE(to_doubles(sums) == counting);
}

}  // namespace
}  // namespace runnel::map_testing
