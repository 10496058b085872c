#include <cmath>

#include "support/op_testing.h"

namespace runnel {
namespace {

using Complex = std::complex<double>;

/// The op of this name, as a function of operands.
auto op(std::string_view name, Attrs attrs = {}) {
  return [=](auto... inputs) { return AnyOperand(apply_op(name, {inputs...}, attrs).outputs[0]); };
}

Tensor floats_of(const Literal& values) { return tensor<float>(values); }
Tensor ints_of(const Literal& values) { return tensor<int32_t>(values); }
Tensor bools_of(const Literal& values) { return tensor<bool>(values); }
Tensor strings_of(const Literal& values) { return tensor<std::string>(values); }

TEST(Arithmetic, BroadcastsBothSides) {
  const Tensor column = floats_of({{6}, {12}});
  const Tensor row = floats_of({1, 2, 3});
  expect_op(op("AddV2"), column, row, floats_of({{7, 8, 9}, {13, 14, 15}}));
  expect_op(op("Sub"), column, row, floats_of({{5, 4, 3}, {11, 10, 9}}));
  expect_op(op("Mul"), column, row, floats_of({{6, 12, 18}, {12, 24, 36}}));
  expect_op(op("RealDiv"), column, row, floats_of({{6, 3, 2}, {12, 6, 4}}));
  expect_op(op("Pow"), column, row, floats_of({{6, 36, 216}, {12, 144, 1728}}));
  expect_op(op("SquaredDifference"), column, row, floats_of({{25, 16, 9}, {121, 100, 81}}));
  expect_op(op("Mul"), zeros<float>({0, 1}), row, zeros<float>({0, 3}));
  expect_error<InvalidArgument>(op("Mul"), row, floats_of({1, 2}), "[3]");
}

TEST(Arithmetic, DivRoundsTowardsZeroAndFloorDivRoundsDown) {
  const Tensor x = ints_of({7, -7, 7, -7});
  const Tensor y = ints_of({2, 2, -2, -2});
  expect_op(op("Div"), x, y, ints_of({3, -3, -3, 3}));
  expect_op(op("FloorDiv"), x, y, ints_of({3, -4, -4, 3}));
  expect_op(op("FloorMod"), x, y, ints_of({1, 1, -1, -1}));
  expect_op(op("FloorDiv"), floats_of({7.5, -7.5}), scalar(2.0F), floats_of({3, -4}));
  expect_op(op("FloorMod"), floats_of({7.5, -7.5}), scalar(2.0F), floats_of({1.5, 0.5}));
  expect_error<InvalidArgument>(op("FloorDiv"), x, scalar(0), "division by zero");
}

TEST(Arithmetic, DivNoNanGivesZeroForAZeroDivisor) {
  expect_op(op("DivNoNan"), floats_of({1, NAN, 6}), floats_of({0, 0, 3}), floats_of({0, 0, 2}));
}

TEST(Arithmetic, MaximumAndMinimumPassNanOn) {
  expect_op(op("Maximum"), floats_of({1, NAN, 3}), floats_of({2, 0, NAN}), floats_of({2, NAN, NAN}));
  expect_op(op("Minimum"), floats_of({1, NAN, 3}), floats_of({2, 0, NAN}), floats_of({1, NAN, NAN}));
}

TEST(Arithmetic, AddJoinsStrings) {
  expect_op(op("Add"), strings_of({{"a"}, {"b"}}), strings_of({"x", ""}), strings_of({{"ax", "a"}, {"bx", "b"}}));
}

TEST(AddN, SumsManyTermsOfOneShape) {
  const auto sum = [](auto x, auto y) {
    std::vector<AnyOperand> terms(20, x);
    terms.push_back(y);
    return math::add_n(terms);
  };
  expect_op(sum, ints_of({1, 2}), ints_of({3, 4}), ints_of({23, 44}));
  expect_error<InvalidArgument>(sum, ints_of({1, 2}), ints_of({3}), "does not broadcast");
}

TEST(AddN, SumsTensorListsElementByElement) {
  const auto sum = [](auto x, auto y, auto element_shape) {
    const auto list = [&](auto rows) { return op("TensorListFromTensor")(rows, element_shape); };
    return op("TensorListStack", {{"element_dtype", DType::float32}})(op("AddN")(list(x), list(y)), element_shape);
  };
  expect_op(sum, floats_of({{1}, {2}}), floats_of({{10}, {20}}), ints_of({1}), floats_of({{11}, {22}}));
  expect_error<InvalidArgument>(sum, floats_of({{1}, {2}}), Tensor(floats_of({10}).reshaped({1, 1})), ints_of({1}),
                                "list of 2");
}

TEST(UnaryOps, GiveTheirFunctionsValues) {
  const Tensor x = floats_of({0.25, 4, -1.5, 0});
  expect_op(op("Neg"), x, floats_of({-0.25, -4, 1.5, 0}));
  expect_op(op("Abs"), x, floats_of({0.25, 4, 1.5, 0}));
  expect_op(op("Floor"), x, floats_of({0, 4, -2, 0}));
  expect_op(op("Square"), x, floats_of({0.0625, 16, 2.25, 0}));
  expect_op(op("Sqrt"), x, floats_of({0.5, 2, NAN, 0}));
  expect_op(op("Rsqrt"), x, floats_of({2, 0.5, NAN, INFINITY}));
  expect_op(op("Reciprocal"), x, floats_of({4, 0.25, -2.0 / 3, INFINITY}));
  expect_op(op("Log"), x, floats_of({-std::log(4.0), std::log(4.0), NAN, -INFINITY}));
  expect_op(op("Exp"), floats_of({0, 200, -200}), floats_of({1, INFINITY, 0}));
  expect_op(op("Tanh"), floats_of({0, 200, -200}), floats_of({0, 1, -1}));
  expect_op(op("Sigmoid"), floats_of({0, 200, -200}), floats_of({0.5, 1, 0}));
}

TEST(UnaryOps, SignKeepsNanAndPutsComplexNumbersOnTheUnitCircle) {
  expect_op(op("Sign"), floats_of({-3, 0, 2, NAN}), floats_of({-1, 0, 1, NAN}));
  expect_op(op("Sign"), scalar(Complex(3, -4)), scalar(Complex(0.6, -0.8)));
  expect_op(op("Sign"), scalar(Complex(0)), scalar(Complex(0)));
}

TEST(Cast, ConvertsAsCDoes) {
  expect_op([](auto x) { return cast<int32_t>(x); }, floats_of({-2.7, 2.7}), ints_of({-2, 2}));
  expect_op([](auto x) { return cast<uint8_t>(x); }, ints_of({-1, 257}), tensor<uint8_t>({255, 1}));
  expect_op([](auto x) { return cast<bool>(x); }, floats_of({0, 0.1, NAN}), bools_of({false, true, true}));
  expect_op([](auto x) { return cast<double>(x); }, scalar(Complex(3, 4)), scalar(3.0));
  expect_error<Unimplemented>([](auto x) { return cast<float>(x); }, strings_of({"1"}), "no cast from string");
}

TEST(Cast, TruncatesOnRequest) {
  expect_op([](auto x) { return cast<Half>(x); }, scalar(1.9999F), scalar(Half(2)), Tolerance{});
  expect_op([](auto x) { return cast<Half>(x, {.truncate = true}); }, scalar(1.9999F), scalar(Half(2 - 0x1p-10F)),
            Tolerance{});
}

TEST(Comparisons, AreFalseForNanExceptNotEqual) {
  const Tensor x = floats_of({1, 2, 3, NAN});
  const Tensor y = scalar(2.0F);
  expect_op(op("Less"), x, y, bools_of({true, false, false, false}));
  expect_op(op("LessEqual"), x, y, bools_of({true, true, false, false}));
  expect_op(op("Greater"), x, y, bools_of({false, false, true, false}));
  expect_op(op("GreaterEqual"), x, y, bools_of({false, true, true, false}));
  expect_op(op("Equal"), x, y, bools_of({false, true, false, false}));
  expect_op(op("NotEqual"), x, y, bools_of({true, false, true, true}));
}

TEST(Comparisons, EqualTakesStringsAndOnRequestShapesThatDoNotBroadcast) {
  const Attrs lenient{{"incompatible_shape_error", false}};
  expect_op(op("Equal"), strings_of({"a", "b"}), strings_of("b"), bools_of({false, true}));
  expect_op(op("Equal", lenient), ints_of({1, 2}), ints_of({1, 3}), bools_of({true, false}));
  expect_op(op("Equal", lenient), ints_of({1, 2}), ints_of({1, 2, 3}), scalar(false));
  expect_op(op("NotEqual", lenient), ints_of({1, 2}), ints_of({1, 2, 3}), scalar(true));
}

TEST(Logic, FollowsItsTruthTables) {
  const Tensor x = bools_of({false, false, true, true});
  const Tensor y = bools_of({false, true, false, true});
  expect_op(op("LogicalAnd"), x, y, bools_of({false, false, false, true}));
  expect_op(op("LogicalOr"), x, y, bools_of({false, true, true, true}));
  expect_op(op("LogicalNot"), x, bools_of({true, true, false, false}));
}

TEST(Select, AVectorPicksRowsInTheFirstVersionAndColumnsInTheSecond) {
  const Tensor condition = bools_of({true, false});
  const Tensor t = ints_of({{1, 2}, {3, 4}});
  const Tensor e = ints_of({{5, 6}, {7, 8}});
  expect_op(op("Select"), condition, t, e, ints_of({{1, 2}, {7, 8}}));
  expect_op(op("SelectV2"), condition, t, e, ints_of({{1, 6}, {3, 8}}));
  expect_op(op("SelectV2"), condition, strings_of("yes"), strings_of({"a", "b"}), strings_of({"yes", "b"}));
  expect_error<InvalidArgument>(op("Select"), bools_of({true, false, true}), t, e, "each row");
}

}  // namespace
}  // namespace runnel
