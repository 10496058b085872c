#include <limits>

#include "support/op_testing.h"

namespace runnel {
namespace {

const Node& node_of(const AnyOperand& operand) { return *operand.endpoint().node; }
const std::string& op_of(const AnyOperand& operand) { return node_of(operand).op->name(); }
/// The constant that was made from an op's literal.
Tensor literal_input(const AnyOperand& result, int input) {
  return node_of(result).inputs[input].node->attrs.get<Tensor>("value");
}

class TypedApi : public testing::Test {
 protected:
  Graph graph;
  Operand<float> x = placeholder<float>(graph, "x");
  Operand<int32_t> n = placeholder<int32_t>(graph, "n", {});
};

TEST_F(TypedApi, ShapesAreInferredAsTheGraphIsBuilt) {
  const Operand<float> product = matmul(constant<float>(graph, {{1}, {2}}), x, {.transpose_b = true});
  EXPECT_EQ(to_string(product.shape()), "[2, ?]");
  EXPECT_EQ(fmt::format("{}", product), "'MatMul:0' float32[2, ?]");
}

TEST_F(TypedApi, ThePlainNameIsTheCurrentVersion) {
  EXPECT_EQ(op_of(math::add(x, x)), "AddV2");
  EXPECT_EQ(op_of(math::add_v2(x, x)), "AddV2");
  EXPECT_EQ(op_of(math::add_v1(x, x)), "Add");
  EXPECT_EQ(op_of(nn::bias_add(x, x)), "BiasAdd");
  EXPECT_EQ(op_of(nn::bias_add_v1(x, x)), "BiasAddV1");
  EXPECT_EQ(op_of(placeholder<float>(graph)), "Placeholder");
  EXPECT_EQ(op_of(switch_(x, true).output_true), "Switch");
}

TEST_F(TypedApi, AnOldVersionWithFewerInputsSharesThePlainName) {
  EXPECT_EQ(op_of(pad(x, {{1, 1}}, 7)), "PadV2");
  EXPECT_EQ(op_of(pad(x, {{1, 1}})), "Pad");
  EXPECT_EQ(op_of(gather(x, n, 1)), "GatherV2");
  EXPECT_EQ(op_of(gather(x, n)), "Gather");
}

TEST_F(TypedApi, DivisionPicksItsOpByType) {
  EXPECT_EQ(op_of(1 / x), "RealDiv");
  EXPECT_EQ(op_of(1 / AnyOperand(n)), "Div");
  EXPECT_EQ(op_of(n % 2), "Mod");
}

TEST_F(TypedApi, FieldsBecomeAttributes) {
  const Attrs& attrs = node_of(nn::conv2d(x, x, {.strides = {1, 2, 2, 1}, .padding = "SAME"})).attrs;
  EXPECT_EQ(attrs.at("strides"), (std::vector<int64_t>{1, 2, 2, 1}));
  EXPECT_EQ(attrs.at("padding"), "SAME");
  EXPECT_EQ(attrs.at("data_format"), "NHWC");
  EXPECT_EQ(node_of(nn::leaky_relu(x, {.alpha = 0.5})).attrs.at("alpha"), 0.5F);
}

TEST_F(TypedApi, AnOutputsTypeIsATemplateArgumentOrAField) {
  EXPECT_EQ(cast<double>(x).dtype(), DType::float64);
  EXPECT_EQ(cast<Any>(x, {.dst_t = DType::int8}).dtype(), DType::int8);
  EXPECT_EQ(shape<Any>(x).dtype(), DType::int32);
  expect_throws([&] { cast<Any>(x); }, "'DstT'");
  expect_throws([&] { shape(x, {.out_type = DType::int64}); }, "Pass Any");
}

TEST_F(TypedApi, ListOutputsAreSplitAmongTheirFields) {
  const auto indices = placeholder<int64_t>(graph, "indices");
  const auto parts = sparse::sparse_split(0, indices, x, indices, {.num_split = 2});
  ASSERT_EQ(parts.output_values.size(), 2);
  EXPECT_EQ(parts.output_values[1].endpoint().index, 3);
  EXPECT_EQ(parts.output_shape[0].endpoint().index, 4);
  EXPECT_EQ(identity_n({x, n, "text"})[2].dtype(), DType::string);
}

TEST_F(TypedApi, ListInputsSetTheirLengths) {
  EXPECT_EQ(node_of(math::add_n(std::vector{x, x, x})).attrs.at("N"), 3);
  EXPECT_EQ(node_of(dynamic_stitch({n, 1}, {x, x})).attrs.at("N"), 2);
  expect_throws([&] { dynamic_stitch({n}, {x, x}); }, "input 'data' of DynamicStitch: it has 2 tensors");
  expect_throws([&] { concat({x}, 0); }, "at least 2 tensors");
}

TEST_F(TypedApi, LiteralsTakeTheOperandsType) {
  expect_near(literal_input(x * 2, 1), scalar(2.0F));
  expect_near(literal_input(1 - cast<uint8_t>(x), 0), scalar<uint8_t>(1));
  expect_near(literal_input(math::add(AnyOperand(x), {{1, 2.5}}), 1), tensor<float>({{1, 2.5}}));
  expect_near(literal_input(math::range(0, cast<int64_t>(n), 1), 2), scalar<int64_t>(1));
}

TEST_F(TypedApi, LoneLiteralsKeepTheirTypeIfTheOpAllowsIt) {
  expect_near(literal_input(reshape(x, {2, -1}), 1), tensor<int32_t>({2, -1}));
  expect_near(literal_input(reshape(x, Shape{2, 3}), 1), tensor<int32_t>({2, 3}));
  expect_near(literal_input(reshape(x, Shape{int64_t{1} << 40}), 1), tensor<int64_t>({int64_t{1} << 40}));
  expect_near(literal_input(reshape(x, Dims{6}), 1), tensor<int64_t>({6}));
  expect_near(literal_input(reshape(x, std::vector<size_t>{6}), 1), tensor<int32_t>({6}));
  expect_near(literal_input(reshape(x, {}), 1), zeros<int32_t>({0}));
  expect_near(literal_input(split(int64_t{1}, x, {.num_split = 1})[0], 0), scalar(1));
}

TEST_F(TypedApi, AListThatHoldsAnOperandIsPacked) {
  const Node& sizes = *node_of(reshape(x, {n, -1})).inputs[1].node;
  EXPECT_EQ(sizes.op->name(), "Pack");
  EXPECT_EQ(sizes.inputs[0], n.endpoint());
}

TEST_F(TypedApi, LiteralsThatDoNotFitAreRefused) {
  expect_throws([&] { cast<uint8_t>(x) + 256; }, "input 'y' of AddV2: 256 is out of the range of uint8");
  expect_throws([&] { AnyOperand(n) * 0.5; }, "0.5 cannot be an element of int32");
  expect_throws([&] { reshape(x, {1.5}); }, "it is float64, but must be one of int32, int64");
  expect_throws([&] { reshape(x, Shape::unknown_rank()); }, "unknown rank");
}

TEST_F(TypedApi, UntypedOperandsAreCheckedAtRunTime) {
  expect_throws([&] { x + AnyOperand(n); }, "node 'AddV2' (AddV2): input 'y' is int32, but input 'x' is float32");
  expect_throws([&] { AnyOperand(n).as<float>(); }, "'n:0' int32[] is not an operand of float32");
  expect_throws([&] { x + AnyOperand(); }, "input 'y' of AddV2: the operand is empty");
  expect_throws([&] { x + Tensor(); }, "the tensor is empty");
}

TEST_F(TypedApi, EnvironmentsDoNotMix) {
  Graph other;
  expect_throws([&] { x + placeholder<float>(other, "y"); }, "'y:0' float32? belongs to another graph");
  expect_throws([&] { x + constant(1.0F); }, "belongs to another graph or eager context");
  expect_throws([&] { apply_op(other, "Neg", std::vector<AnyOperand>{x}); }, "belongs to another graph");
  expect_throws<FailedPrecondition>([&] { x.values(); }, "Fetch it with a Session");
  expect_throws([&] { constant(1).endpoint(); }, "is in no graph");
  expect_throws([&] { placeholder<float>(default_environment(), "x"); }, "needs a graph");
}

TEST_F(TypedApi, AnyOpCanBeAppliedByName) {
  EXPECT_EQ(apply_op("Split", {n, x}, {{"num_split", 3}}).outputs.size(), 3);
  EXPECT_EQ(apply_op(graph, "NoOp").operation.node()->op->name(), "NoOp");
  expect_throws<NotFound>([&] { apply_op("Splat", {x}); }, "'Splat'");
}

TEST_F(TypedApi, UndoingNoBroadcastAddsNoOps) {
  const auto known = placeholder<float>(graph, "known", {2, 3});
  const int before = graph.node_count();
  EXPECT_EQ(sum_to_shape_of(known, known).endpoint(), known.endpoint());
  EXPECT_EQ(graph.node_count(), before);
}

TEST(Eagerly, LiteralsAloneUseTheDefaultEnvironment) {
  const Operand<float> sum = math::add(1, 2.5F);
  EXPECT_EQ(&sum.environment(), &default_environment());
  EXPECT_EQ(sum.item(), 3.5F);
  EXPECT_EQ(to_string(constant({1, 2}) * 2), "int32[2] {2, 4}");
}

TEST(Eagerly, AConstantWrapsTheCallersMemory) {
  std::vector<float> memory{1, 2, 3};
  EXPECT_EQ(constant<float>(Tensor::wrap(std::span(memory), {3})).values().data(), memory.data());
  expect_throws([&] { constant<double>(scalar(1.0F)); }, "is not of type float64");
}

TEST(NestedLists, BecomeTensors) {
  const Tensor matrix = tensor<int16_t>({{1, 2, 3}, {4, 5, 6}});
  EXPECT_EQ(to_string(matrix), "int16[2, 3] {1, 2, 3, 4, 5, 6}");
  expect_near(tensor<int16_t>(std::vector<std::vector<int>>{{1, 2, 3}, {4, 5, 6}}), matrix);
  expect_near(tensor<int16_t>({1, 2, 3, 4, 5, 6}, {2, 3}), matrix);
  EXPECT_EQ(to_string(tensor<std::string>({"a", std::string("bc")})), R"(string[2] {"a", "bc"})");
  EXPECT_EQ(to_string(tensor<std::complex<float>>({1, std::complex<double>(2, -3)})), "complex64[2] {1+0i, 2-3i}");
  EXPECT_EQ(to_string(tensor<bool>(std::vector{true, false})), "bool[2] {true, false}");
  EXPECT_EQ(tensor<uint64_t>(UINT64_MAX).item<uint64_t>(), UINT64_MAX);
  EXPECT_EQ(tensor<float>(7).shape(), Shape());
  EXPECT_EQ(tensor<float>({{{7}}}).shape(), (Shape{1, 1, 1}));
  EXPECT_EQ(tensor<float>({{}, {}}).shape(), (Shape{2, 0}));
}

TEST(NestedLists, MustBeEvenAndInRange) {
  expect_throws([] { tensor<float>({{1, 2}, {3}}); }, "ragged at depth 1");
  expect_throws([] { tensor<float>({1, {2}}); }, "ragged");
  expect_throws([] { tensor<float>("a"); }, R"(the string "a" cannot be an element of float32)");
  expect_throws([] { tensor<uint32_t>(-1); }, "out of the range of uint32");
  expect_throws([] { tensor<int64_t>(UINT64_MAX); }, "18446744073709551615 is out of the range");
  expect_throws([] { tensor<Half>(1e6); }, "out of the range of float16");
  expect_throws([] { tensor<bool>(2); }, "out of the range of bool");
  EXPECT_EQ(tensor<Half>(std::numeric_limits<double>::infinity()).item<Half>().bits, 0x7c00);
}

TEST(Operators, DoArithmetic) {
  const Tensor x = tensor<float>({1, -2, 4});
  expect_op([](auto a) { return (-a * 2 + 1) / 4 - a; }, x, tensor<float>({-1.25, 3.25, -5.75}));
  expect_op([](auto a) { return ((a += 1) *= a) -= 4; }, x, tensor<float>({0, -3, 21}));
  expect_op([](auto a) { return a / 2; }, tensor<int32_t>({7, -7}), tensor<int32_t>({3, -3}));
}

TEST(Operators, Compare) {
  expect_op(
      [](auto a) {
        return pack({(a < 2), a <= 2, (a > 2), a >= 2, a == 2, 2 != a, !(a > 1 && a < 3), a < 2 || a > 2});
      },
      tensor<float>({1, 2, 3}),
      tensor<bool>({{1, 0, 0}, {1, 1, 0}, {0, 0, 1}, {0, 1, 1}, {0, 1, 0}, {1, 0, 1}, {1, 0, 1}, {1, 0, 1}}));
}

TEST(Reductions, TakeAllAxesOrSome) {
  const Tensor x = tensor<float>({{1, 2, 3}, {4, 5, 6}});
  expect_op([](auto a) { return math::reduce_sum(a); }, x, scalar(21.0F));
  expect_op([](auto a) { return math::reduce_prod(a, {.keep_dims = true}); }, x, tensor<float>({{720}}));
  expect_op([](auto a) { return math::reduce_mean(a, {0}); }, x, tensor<float>({2.5, 3.5, 4.5}));
  expect_op([](auto a) { return math::reduce_max(a, -1, {.keep_dims = true}); }, x, tensor<float>({{3}, {6}}));
  expect_op([](auto a) { return math::reduce_min(a, {}); }, x, x);
  expect_op([](auto a) { return std::vector{math::reduce_all(a > 3), math::reduce_any(a > 3)}; }, x,
            std::vector{scalar(false), scalar(true)});
}

TEST(Reductions, SumToShapeUndoesBroadcasting) {
  const auto f = [](auto gradient, auto input) { return sum_to_shape_of(gradient, input); };
  const Tensor gradient = tensor<float>({{1, 2, 3}, {4, 5, 6}});
  expect_op(f, gradient, zeros<float>({3}), tensor<float>({5, 7, 9}));
  expect_op(f, gradient, zeros<float>({2, 1}), tensor<float>({{6}, {15}}));
  expect_op(f, gradient, zeros<float>({}), scalar(21.0F));
  expect_op(f, zeros<float>({0, 3}), zeros<float>({1, 3}), zeros<float>({1, 3}));
}

TEST(Reductions, KeptDimsShapeHasOnesAtTheAxes) {
  const Tensor input = zeros<float>({2, 3, 4});
  const auto fed = [](auto a, auto axes) { return kept_dims_shape(a, axes); };
  expect_op(fed, input, tensor<int64_t>({-1, 0}), tensor<int32_t>({1, 3, 1}));
  expect_op(fed, input, zeros<int32_t>({0}), tensor<int32_t>({2, 3, 4}));
  expect_op(fed, scalar(1.0F), zeros<int32_t>({0}), zeros<int32_t>({0}));
  expect_op([](auto a) { return kept_dims_shape(ensure_shape(a, {.shape = {-1, 3, 4}}), 1); }, input,
            tensor<int32_t>({2, 1, 4}));
}

TEST(Slicing, FollowsNumPy) {
  const Tensor x = tensor<int32_t>({{0, 1, 2, 3}, {4, 5, 6, 7}, {8, 9, 10, 11}});
  expect_op([](auto a) { return a[-1]; }, x, tensor<int32_t>({8, 9, 10, 11}));
  expect_op([](auto a) { return a[{1, 2}]; }, x, scalar(6));
  expect_op([](auto a) { return a[{Slice{1}, Slice{.stop = -2}}]; }, x, tensor<int32_t>({{4, 5}, {8, 9}}));
  expect_op([](auto a) { return a[{0, Slice{.step = -2}}]; }, x, tensor<int32_t>({3, 1}));
  expect_op([](auto a) { return a[{new_axis, ellipsis, 1}]; }, x, tensor<int32_t>({{1, 5, 9}}));
  expect_op([](auto a) { return a[{Slice{2, INT64_MAX}, Slice{}}]; }, x, tensor<int32_t>({{8, 9, 10, 11}}));
}

TEST(Slicing, TakesOperandsAsIndices) {
  const Tensor x = tensor<float>({{0, 1, 2}, {3, 4, 5}});
  const auto f = [](auto a, auto row, auto start) { return a[{row, Slice{start}}]; };
  expect_op(f, x, scalar(1), scalar(1), tensor<float>({4, 5}));
  expect_op(f, x, scalar(-1), scalar<int64_t>(2), tensor<float>({5}));
  expect_error<InvalidArgument>(f, x, scalar(1.0F), scalar(1), "a subscript must be one integer");
  expect_error<InvalidArgument>(f, x, scalar(2), scalar(1), "2");
}

}  // namespace
}  // namespace runnel
