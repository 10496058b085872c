#include <cmath>
#include <limits>
#include <set>
#include <string>

#include "support/op_testing.h"

namespace runnel {
namespace {

using Outputs = std::vector<AnyOperand>;
using Tensors = std::vector<Tensor>;

Tensor ints(const Literal& values) { return tensor<int32_t>(values); }
Tensor matrix() { return ints({{1, 2, 3}, {4, 5, 6}}); }

TEST(Placeholder, MustBeFed) {
  Graph graph;
  const auto x = placeholder<float>(graph, "x", {2});
  EXPECT_THROW(Session(graph).run({}, x), InvalidArgument);
}

TEST(PlaceholderWithDefault, PromisesNothingAboutWhatIsFed) {
  Graph graph;
  const auto sizes = placeholder_with_default(constant(graph, {2}), {.shape = {1}});
  const auto filled = fill(sizes, 7);
  EXPECT_EQ(filled.shape(), Shape{unknown});
  Session session(graph);
  expect_near(session.run({}, filled), ints({7, 7}));
  expect_near(session.run({{sizes, ints({3})}}, filled), ints({7, 7, 7}));
}

TEST(Identity, AndItsKinPassValuesAndGradientsOn) {
  const auto f = [](auto x) { return snapshot(ensure_shape(identity(x), {.shape = {unknown, 3}})); };
  expect_op(f, matrix(), matrix());
  expect_error<InvalidArgument>(f, ints({1}), "does not fit the expected [?, 3]");
}

TEST(PreventGradient, RefusesToBeDifferentiated) {
  Graph graph;
  const auto x = placeholder<float>(graph, "x", {});
  EXPECT_THROW(gradients(train::prevent_gradient(x), x), NotFound);
}

TEST(Shape, SizeAndRankDescribeTheInput) {
  expect_op([](auto x) { return Outputs{shape<int64_t>(x), size(x), rank(x)}; }, zeros<float>({2, 0, 3}),
            Tensors{tensor<int64_t>({2, 0, 3}), scalar(0), scalar(3)});
}

TEST(Shape, KeepsKnownSizesThroughShapeArithmetic) {
  Graph graph;
  const auto x = placeholder<float>(graph, "x", {unknown, 4, 6});
  const auto sizes = shape(x);
  EXPECT_EQ(reshape(x, pack({sizes[{0}], sizes[{2}], gather(sizes, 1, 0)})).shape(), (Shape{unknown, 6, 4}));
}

TEST(Reshape, WorksOutOneSize) {
  const auto f = [](auto x, auto sizes) { return reshape(x, sizes); };
  expect_op(f, matrix(), ints({-1, 2}), ints({{1, 2}, {3, 4}, {5, 6}}));
  expect_op(f, zeros<float>({0, 6}), ints({0, -1, 2}), zeros<float>({0, 3, 2}));
  expect_op(f, zeros<float>({0, 6}), ints({-1, 4}), zeros<float>({0, 4}));
  expect_error<InvalidArgument>(f, matrix(), ints({-1, 4}), "6 elements of shape [2, 3] do not make shape [-1, 4]");
  expect_error<InvalidArgument>(f, matrix(), ints({-1, -1}), "only one size");
}

TEST(Squeeze, DropsAxesOfSizeOneThatExpandDimsAdds) {
  expect_op([](auto x) { return Outputs{squeeze(x), squeeze(x, {.squeeze_dims = {-1}}), expand_dims(x, -2)}; },
            zeros<float>({1, 2, 1}), Tensors{zeros<float>({2}), zeros<float>({1, 2}), zeros<float>({1, 2, 1, 1})});
  expect_error<InvalidArgument>([](auto x) { return squeeze(x, {.squeeze_dims = {0}}); }, matrix(),
                                "cannot be squeezed");
}

TEST(BroadcastGradientArgs, ListsTheStretchedAxes) {
  const auto f = [](auto a, auto b) { return apply_op("BroadcastGradientArgs", {a, b}).outputs; };
  expect_op(f, ints({2, 1, 5}), ints({7, 1, 3, 1}), Tensors{ints({0, 2}), ints({1, 3})});
  expect_op(f, ints({1, 2}), ints({1, 2}), Tensors{zeros<int32_t>({0}), zeros<int32_t>({0})});
  expect_error<InvalidArgument>(f, ints({2}), ints({3}), "do not broadcast");
}

TEST(Pack, AddsAnAxisThatUnpackRemoves) {
  const auto packed = [](auto a, auto b) { return pack({a, b}, {.axis = -1}); };
  expect_op(packed, tensor<std::string>({"a", "b"}), tensor<std::string>({"c", "d"}),
            tensor<std::string>({{"a", "c"}, {"b", "d"}}));
  expect_error<InvalidArgument>(packed, ints({1}), ints({1, 2}), "must be the same");
  const auto unpacked = [](auto x) { return unpack(x, {.num = 3, .axis = 1}); };
  expect_op(unpacked, matrix(), Tensors{ints({1, 4}), ints({2, 5}), ints({3, 6})});
  expect_error<InvalidArgument>(unpacked, ints({{1, 2}}), "num is 3");
}

TEST(Concat, JoinsAlongAnyAxis) {
  const auto f = [](auto a, auto b, auto axis) { return concat({a, b}, axis); };
  expect_op(f, matrix(), ints({{7}, {8}}), scalar(-1), ints({{1, 2, 3, 7}, {4, 5, 6, 8}}));
  expect_op(f, zeros<int32_t>({0, 3}), matrix(), scalar(0), matrix());
  expect_error<InvalidArgument>(f, matrix(), ints({{7}, {8}}), scalar(0), "cannot be joined along axis 0");
  expect_error<InvalidArgument>(f, scalar(1), scalar(2), scalar(0), "Use pack");
}

TEST(Split, CutsIntoEqualOrGivenParts) {
  const auto halves = [](auto x, auto axis) { return split(axis, x, {.num_split = 2}); };
  expect_op(halves, matrix(), scalar(0), Tensors{ints({{1, 2, 3}}), ints({{4, 5, 6}})});
  expect_error<InvalidArgument>(halves, matrix(), scalar(1), "2 equal parts");
  const auto parts = [](auto x, auto sizes) { return split_v(x, sizes, 1, {.num_split = 3}); };
  expect_op(parts, matrix(), ints({1, 0, -1}),
            Tensors{ints({{1}, {4}}), zeros<int32_t>({2, 0}), ints({{2, 3}, {5, 6}})});
  expect_error<InvalidArgument>(parts, matrix(), ints({2, 2, -1}), "do not add up");
}

TEST(Transpose, PermutesAxes) {
  const auto f = [](auto x, auto axes) { return transpose(x, axes); };
  expect_op(f, matrix(), ints({1, 0}), ints({{1, 4}, {2, 5}, {3, 6}}));
  expect_error<InvalidArgument>(f, matrix(), ints({1, 1}), "entry 1 is 1");
  expect_error<InvalidArgument>(f, matrix(), ints({0}), "one for each axis");
  expect_op([](auto x) { return math::invert_permutation(x); }, ints({2, 0, 1}), ints({1, 2, 0}));
}

TEST(Tile, RepeatsEachAxis) {
  const auto f = [](auto x, auto multiples) { return tile(x, multiples); };
  expect_op(f, ints({{1, 2}}), ints({2, 2}), ints({{1, 2, 1, 2}, {1, 2, 1, 2}}));
  expect_op(f, matrix(), ints({0, 2}), zeros<int32_t>({0, 6}));
  expect_error<InvalidArgument>(f, matrix(), ints({-1, 2}), "negative");
  expect_error<InvalidArgument>(f, matrix(), tensor<int64_t>({1, int64_t{1} << 62}), "63 bits");
}

TEST(BroadcastTo, StretchesOnlySizesOfOne) {
  const auto f = [](auto x, auto sizes) { return broadcast_to(x, sizes); };
  expect_op(f, ints({{1}, {2}}), ints({1, 2, 2}), ints({{{1, 1}, {2, 2}}}));
  expect_error<InvalidArgument>(f, matrix(), ints({1, 3}), "cannot be broadcast");
  expect_error<InvalidArgument>(f, matrix(), ints({3}), "cannot be broadcast");
}

TEST(Pad, SurroundsWithZerosOrAValue) {
  const auto f = [](auto x, auto paddings) { return pad(x, paddings); };
  expect_op(f, ints({{1, 2}}), ints({{1, 0}, {0, 1}}), ints({{0, 0, 0}, {1, 2, 0}}));
  expect_op([](auto x) { return pad(x, {{2, 1}}, "-"); }, tensor<std::string>({"a"}),
            tensor<std::string>({"-", "-", "a", "-"}));
  expect_error<InvalidArgument>(f, ints({1}), ints({{-1, 0}}), "must not be negative");
}

TEST(Fill, RepeatsOneValue) {
  const auto f = [](auto sizes, auto value) { return fill(sizes, value); };
  expect_op(f, ints({2, 1}), scalar(1.5), tensor<double>({{1.5}, {1.5}}));
  expect_error<InvalidArgument>(f, ints({2, -1}), scalar(1.5), "negative size");
}

TEST(ZerosLike, AndOnesLikeIgnoreTheValues) {
  const auto f = [](auto x) { return Outputs{zeros_like(x), ones_like(x)}; };
  for (const DType dtype : {DType::float32, DType::float16, DType::int64, DType::complex64}) {
    expect_op(f, random_tensor(dtype, {2}, 1), Tensors{to_tensor({0, 0}, dtype), to_tensor({1, 1}, dtype)});
  }
  expect_op([](auto x) { return zeros_like(x); }, tensor<std::string>({"a"}), tensor<std::string>({""}));
}

TEST(OneHot, LeavesIndicesOutOfRangeOff) {
  expect_op([](auto x) { return Outputs{one_hot(x, 2, 5, -1), one_hot(x, 2, 5, -1, {.axis = 0})}; }, ints({1, -1, 2}),
            Tensors{ints({{-1, 5}, {-1, -1}, {-1, -1}}), ints({{-1, -1, -1}, {5, -1, -1}})});
  expect_error<InvalidArgument>([](auto x) { return one_hot(x, -1, 1, 0); }, ints({0}), "must not be negative");
}

TEST(Gather, PicksAlongAnAxis) {
  const auto f = [](auto x, auto indices, auto axis) { return gather(x, indices, axis); };
  expect_op(f, matrix(), ints({1, 1, 0}), scalar(0), ints({{4, 5, 6}, {4, 5, 6}, {1, 2, 3}}));
  expect_op(f, matrix(), scalar(2), scalar(-1), ints({3, 6}));
  expect_op(f, tensor<std::string>({"a", "b"}), ints({{1}, {0}}), scalar(0), tensor<std::string>({{"b"}, {"a"}}));
  expect_error<InvalidArgument>(f, matrix(), ints({0, -1}), scalar(0), "index -1, at position 1");
}

TEST(Gather, GivesEachBatchItsOwnIndices) {
  const auto f = [](auto x, auto indices) { return gather(x, indices, -1, {.batch_dims = 1}); };
  expect_op(f, matrix(), ints({{2, 0}, {1, 1}}), ints({{3, 1}, {5, 5}}));
  expect_error<InvalidArgument>(f, matrix(), ints({{0}}), "batch axes");
}

TEST(Unique, KeepsFirstAppearancesAndEveryNan) {
  const float nan = std::numeric_limits<float>::quiet_NaN();
  const auto f = [](auto x) { return apply_op("UniqueWithCounts", {x}).outputs; };
  expect_op(f, tensor<float>({nan, 0.0F, 2.0F, -0.0F, nan}),
            Tensors{tensor<float>({nan, 0.0F, 2.0F, nan}), ints({0, 1, 2, 1, 3}), ints({1, 2, 1, 1})});
  expect_op(f, zeros<std::string>({0}), Tensors{zeros<std::string>({0}), zeros<int32_t>({0}), zeros<int32_t>({0})});
  expect_error<InvalidArgument>(f, matrix(), "must have rank 1");
}

TEST(Unique, ComparesWholeSlicesAlongAnAxis) {
  expect_op([](auto x, auto axis) { return apply_op("UniqueV2", {x, axis}).outputs; }, ints({{1, 1, 1}, {2, 3, 2}}),
            ints({-1}), Tensors{ints({{1, 1}, {2, 3}}), ints({0, 1, 0})});
}

TEST(Unique, RebuildsALongInputFromItsDistinctValues) {
  const Tensor x = random_tensor<int64_t>({20000}, 1, -3000, 3000);
  const auto [values, places] = unique(constant(x));
  expect_near(gather(values, places, 0), x);
  const std::set<int64_t> distinct(x.values<int64_t>().begin(), x.values<int64_t>().end());
  EXPECT_EQ(values.tensor().size(), std::ssize(distinct));
}

TEST(Gather, OneHotAndSegmentSumAgreeWhenSplitBetweenThreads) {
  Eager eager({.threads = 3});
  const AnyOperand ids = constant(eager, random_tensor<int32_t>({3001}, 1, 0, 50));
  const AnyOperand table = constant(eager, random_tensor<int32_t>({50, 27}));
  const AnyOperand hot = one_hot(ids, 50, 1, 0);
  const AnyOperand rows = gather(table, ids, 0);
  expect_near(rows, matmul(hot, table).tensor());
  expect_near(math::unsorted_segment_sum(rows, ids, 50), matmul(transpose(hot, {1, 0}), rows).tensor());
}

TEST(Range, StopsBeforeTheLimit) {
  const auto f = [](auto start, auto limit, auto delta) { return math::range(start, limit, delta); };
  expect_op(f, scalar(5), scalar(-1), scalar(-3), ints({5, 2}));
  expect_op(f, scalar(0.0), scalar(1.1), scalar(0.5), tensor<double>({0.0, 0.5, 1.0}));
  constexpr int64_t most = std::numeric_limits<int64_t>::max();
  expect_op(f, scalar(-most), scalar(most), scalar(most), tensor<int64_t>({-most, 0}));
  expect_error<InvalidArgument>(f, scalar(0), scalar(1), scalar(0), "do not reach");
  expect_error<InvalidArgument>(f, scalar(0.0), scalar(std::nan("")), scalar(1.0), "do not reach");
}

TEST(UnsortedSegmentSum, AddsRowsAndDropsNegativeIds) {
  const auto f = [](auto x, auto ids) { return math::unsorted_segment_sum(x, ids, 3); };
  expect_op(f, ints({{1, 2}, {3, 4}, {5, 6}, {7, 8}}), ints({2, -1, 0, 2}), ints({{5, 6}, {0, 0}, {8, 10}}));
  expect_error<InvalidArgument>(f, matrix(), ints({0, 3}), "segment id 3 is out of range");
}

}  // namespace
}  // namespace runnel
