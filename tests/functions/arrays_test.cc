// Arrays, masks, maths, statistics, clipping and sets. Values that are not plain to see are TensorFlow's.

#include <cmath>
#include <limits>

#include "runnel/runnel.h"
#include "support/op_testing.h"

namespace runnel {
namespace {

using Outputs = std::vector<AnyOperand>;
using Tensors = std::vector<Tensor>;

constexpr float inf = std::numeric_limits<float>::infinity();

Tensor sample() { return tensor<float>({{1, -2, 0.5}, {0, 3, -1.5}}); }
Tensor counting() { return tensor<int32_t>({{1, 2, 3}, {4, 5, 6}}); }

/// [[0, 7, 0], [8, 0, 9]].
SparseOperand<int32_t> sparse_sample() { return to_sparse(constant({{0, 7, 0}, {8, 0, 9}})); }

/// [[3, 0], [0, 0], [0, 4]], with its first row in two parts.
IndexedSlices repeated_rows() {
  return {constant<float>({{1, 1}, {0, 4}, {2, -1}}), constant<int64_t>({0, 2, 0}), constant<int64_t>({3, 2})};
}

TEST(SparseOperand, GoesToDenseAndBack) {
  expect_near(sparse_sample().indices, tensor<int64_t>({{0, 1}, {1, 0}, {1, 2}}));
  expect_near(to_dense(sparse_sample(), -1), tensor<int32_t>({{-1, 7, -1}, {8, -1, 9}}));
  const Tensor words = tensor<std::string>({"", "a", ""});
  expect_op([](auto x) { return to_dense(to_sparse(x)); }, words, words);
}

TEST(SparseOperand, IsFedInThreeParts) {
  Graph graph;
  const SparseOperand<float> x = sparse_placeholder<float>(graph, "x", 1);
  EXPECT_NE(graph.find("x/dense_shape"), nullptr);
  const Tensor dense = Session(graph).run({{x.indices, tensor<int64_t>({{2}, {0}})},
                                           {x.values, tensor<float>({5, 6})},
                                           {x.dense_shape, tensor<int64_t>({3})}},
                                          to_dense(x));
  expect_near(dense, tensor<float>({6, 0, 5}));
}

TEST(Arrays, ZerosAndOnesTakeAnyShapeAndType) {
  const auto f = [](auto sizes) {
    const Scope scope = sizes.scope();
    return Outputs{zeros(scope, sizes), ones<bool>(scope, {2}), zeros<std::string>(scope, Shape())};
  };
  expect_op(f, tensor<int64_t>({1, 2}),
            Tensors{tensor<float>({{0, 0}}), tensor<bool>({true, true}), scalar(std::string())});
}

TEST(Arrays, AnExactNameGoesToTheResult) {
  Graph graph;
  const auto x = placeholder<float>(graph, "x", {2, 3});
  const ExactName name(graph, "total");
  EXPECT_EQ(math::reduce_logsumexp(x).endpoint().node->name, "total");
}

TEST(Arrays, AreStackedAndTakenApart) {
  expect_op([](auto x) { return stack({x, -x}, -1); }, tensor<int32_t>({1, 2}), tensor<int32_t>({{1, -1}, {2, -2}}));
  expect_near(stack(unstack(constant(counting()), 1)), tensor<int32_t>({{1, 4}, {2, 5}, {3, 6}}));
  expect_op([](auto x) { return split_by_sizes(x, {1, -1}, 1); }, counting(),
            Tensors{tensor<int32_t>({{1}, {4}}), tensor<int32_t>({{2, 3}, {5, 6}})});
  const auto [left, middle, right] = split_evenly<3>(constant(counting()), -1);
  expect_near(middle, tensor<int32_t>({{2}, {5}}));
  expect_error<InvalidArgument>([](auto x) { return split_evenly(x, 2, 1); }, counting(), "3");
  Graph graph;
  expect_throws([&] { unstack(placeholder<float>(graph, "x", {-1})); }, "needs to know the size of axis 0");
}

TEST(Arrays, TransposeWithoutAPermutation) {
  const Tensor x = counting().reshaped({1, 2, 3});
  expect_op([](auto y) { return Outputs{transpose(y), matrix_transpose(y)}; }, x,
            Tensors{tensor<int32_t>({1, 4, 2, 5, 3, 6}, {3, 2, 1}), tensor<int32_t>({1, 4, 2, 5, 3, 6}, {1, 3, 2})});
  Graph graph;
  EXPECT_EQ(matrix_transpose(placeholder<float>(graph, "x", {-1, 2, 3})).shape(), Shape({-1, 3, 2}));
}

TEST(Arrays, OneHotRangesAndGrids) {
  expect_op([](auto i) { return one_hot(i, 3); }, tensor<int32_t>({2, -1}), tensor<float>({{0, 0, 1}, {0, 0, 0}}));
  expect_op([](auto n) { return Outputs{math::range(n), math::range(1, n)}; }, scalar(3),
            Tensors{tensor<int32_t>({0, 1, 2}), tensor<int32_t>({1, 2})});
  expect_op([](auto x, auto y) { return mesh_grid({x, y}); }, tensor<int32_t>({1, 2, 3}), tensor<int32_t>({4, 5}),
            Tensors{tensor<int32_t>({{1, 2, 3}, {1, 2, 3}}), tensor<int32_t>({{4, 4, 4}, {5, 5, 5}})});
  expect_near(mesh_grid({constant({1, 2}), constant({4})}, GridIndexing::ij)[0], tensor<int32_t>({{1}, {2}}));
}

TEST(Arrays, PaddingMakesBlocksDivide) {
  const auto [paddings, crops] = space_to_batch_padding(constant({5, 6}), {3, 4}, {{1, 1}, {0, 1}});
  expect_near(paddings, tensor<int32_t>({{1, 3}, {0, 2}}));
  expect_near(crops, tensor<int32_t>({{0, 2}, {0, 1}}));
  expect_near(space_to_batch_padding(constant({6}), {3}).paddings, tensor<int32_t>({{0, 0}}));
}

TEST(Masks, SequenceMaskIsTrueUpToEachLength) {
  expect_op([](auto n) { return Outputs{sequence_mask(n), sequence_mask<float>(n, 3)}; }, tensor<int64_t>({2, 0}),
            Tensors{tensor<bool>({{true, true}, {false, false}}), tensor<float>({{1, 1, 0}, {0, 0, 0}})});
  expect_op([](auto n) { return sequence_mask(n); }, zeros<int32_t>({0}), zeros<bool>({0, 0}));
  Graph graph;
  EXPECT_EQ(sequence_mask(placeholder<int32_t>(graph, "n", {-1}), 7).shape(), Shape({-1, 7}));
}

TEST(Masks, BooleanMaskKeepsWhatIsTrue) {
  expect_op([](auto x) { return boolean_mask(x, {true, false, true}, 1); }, counting(),
            tensor<int32_t>({{1, 3}, {4, 6}}));
  const AnyOperand x = constant(counting());
  expect_near(boolean_mask(x, x > 4), tensor<int32_t>({5, 6}));
  expect_throws([&] { boolean_mask(x, {true, false, true}); }, "must match one or more axes of [2, 3]");
  expect_gradient_matches_differences([](auto y) { return boolean_mask(y, {false, true}); },
                                      random_tensor<double>({2, 3}));
}

TEST(Masks, RowsAreTakenOutOfSlices) {
  expect_near(Gradient(without_rows(repeated_rows(), {2})).dense(), tensor<float>({{3, 0}, {0, 0}, {0, 0}}));
}

TEST(Maths, LogSumExpDoesNotOverflow) {
  const auto rows = [](auto x) { return math::reduce_logsumexp(x, 1); };
  expect_op(rows, sample(), tensor<float>({1.5045969, 3.0591139}));
  expect_op([](auto x) { return math::reduce_logsumexp(x); }, sample(), scalar(3.250801F));
  expect_op(rows, tensor<float>({{1000, -inf}, {-inf, -inf}, {inf, 0}}), tensor<float>({1000, -inf, inf}));
  expect_gradient_matches_differences(rows, random_tensor<double>({2, 3}));
}

TEST(Maths, Counts) {
  const auto f = [](auto x) {
    return Outputs{math::count_nonzero(x), math::count_nonzero(x, 1, {.keep_dims = true}), math::zero_fraction(x),
                   math::logical_xor(x > 0, {true, false, false})};
  };
  expect_op(f, sample(),
            Tensors{scalar(int64_t{5}), tensor<int64_t>({{3}, {2}}), scalar(1.0F / 6),
                    tensor<bool>({{false, false, true}, {true, true, false}})});
}

TEST(Maths, BinsGrowToFitWithinTheirLimits) {
  const auto f = [](auto x) {
    return Outputs{math::bin_counts(x), math::bin_counts(x, {.min_length = 5}),
                   math::bin_counts<float>(x, {.weights = x * 2, .max_length = 2})};
  };
  expect_op(f, tensor<int32_t>({1, 3, 1}),
            Tensors{tensor<int32_t>({0, 2, 0, 1}), tensor<int32_t>({0, 2, 0, 1, 0}), tensor<float>({0, 4})});
  expect_op([](auto x) { return math::bin_counts(x); }, zeros<int32_t>({0}), zeros<int32_t>({0}));
}

TEST(Maths, TensorDotIsAnEinsum) {
  const Tensor a = random_tensor<float>({2, 3, 4});
  const Tensor b = random_tensor<float>({4, 5, 2}, 2);
  const auto einsum = [&](const char* equation) { return linalg::einsum({a, b}, {.equation = equation}).tensor(); };
  expect_op([](auto x, auto y) { return linalg::tensor_dot(x, y, 1); }, a, b, einsum("abc,cde->abde"));
  expect_op([](auto x, auto y) { return linalg::tensor_dot(x, y, 0); }, a, b, einsum("abc,def->abcdef"));
  expect_op([](auto x, auto y, auto axes) { return linalg::tensor_dot(x, y, {-1, 0}, axes); }, a, b,
            tensor<int32_t>({0, -1}), einsum("abc,cda->bd"));
  expect_throws([&] { linalg::tensor_dot(constant(a), b, 2); }, "cannot pair axes of sizes [3, 4]");
  Graph graph;
  EXPECT_EQ(linalg::tensor_dot(placeholder<float>(graph, "x", {-1, 3, 4}), b, 1).shape(), Shape({-1, 3, 5, 2}));
}

TEST(Maths, TraceAndScalarProduct) {
  expect_op([](auto x) { return linalg::trace(x); }, counting().reshaped({1, 2, 3}), tensor<int32_t>({6}));
  const Gradient doubled = math::scalar_mul(2, repeated_rows());
  EXPECT_TRUE(doubled.is_sparse());
  expect_near(doubled.dense(), tensor<float>({{6, 0}, {0, 0}, {0, 8}}));
}

TEST(Statistics, MomentsComeDirectlyOrFromSums) {
  const auto listed = [](const math::Moments<>& moments) { return Outputs{moments.mean, moments.variance}; };
  const Tensors rows{tensor<float>({-0.1666667, 0.5}), tensor<float>({1.7222222, 3.5})};
  expect_op([&](auto x) { return listed(math::moments(x, {1})); }, sample(), rows);
  const auto from_sums = [&](auto x) {
    return listed(math::moments(math::sufficient_statistics(x, -1, {.shift = constant(x.scope(), 0.25F)})));
  };
  expect_op(from_sums, sample(), rows);
  expect_op([&](auto x, auto w) { return listed(math::moments(x, 1, {.keep_dims = true, .weights = w})); }, sample(),
            tensor<float>({{2, 0, 1}, {0.5, 4, 3}}),
            Tensors{tensor<float>({{0.8333333}, {1}}), tensor<float>({{0.0555556}, {4.7}})});
  expect_gradient_matches_differences([&](auto x) { return listed(math::moments(x, 0)); },
                                      random_tensor<double>({3, 2}));
}

TEST(Clipping, ShortensOnlyWhatIsTooLong) {
  const auto rows = [](auto x) { return math::clip_by_norm(x, 2.5, 1); };
  expect_op(rows, sample(), tensor<float>({{1, -2, 0.5}, {0, 2.236068, -1.118034}}));
  expect_op([](auto x) { return math::clip_by_average_norm(x, 0.5); }, sample(),
            tensor<float>({{0.7385489, -1.4770979, 0.3692745}, {0, 2.2156467, -1.1078234}}));
  expect_op([](auto x) { return math::clip_by_norm(x, 0); }, zeros<float>({2}), zeros<float>({2}));
  expect_gradient_matches_differences(rows, tensor<double>({{0, 0}, {3, 4}, {1, 1}}));
}

TEST(Clipping, SparseGradientsAreClippedAsTheirDenseFormIs) {
  const Gradient sparse = repeated_rows();
  const Tensor fifth = tensor<float>({{0.6, 0}, {0, 0}, {0, 0.8}});
  EXPECT_TRUE(math::clip_by_norm(sparse, 1).is_sparse());
  expect_near(math::clip_by_norm(sparse, 1).dense(), fifth);
  expect_near(math::clip_by_average_norm(sparse, 1.0 / 6).dense(), fifth);
  expect_near(math::clip_by_value(sparse, -2, 2).dense(), tensor<float>({{2, 0}, {0, 0}, {0, 2}}));
  expect_near(math::clip_by_value(sparse, 1, 2).dense(), tensor<float>({{2, 1}, {1, 1}, {1, 2}}));
  EXPECT_FALSE(math::clip_by_norm(Gradient(), 1).valid());
}

TEST(Clipping, GlobalNormScalesAllByOneFactor) {
  const std::vector<Gradient> gradients{repeated_rows(), Gradient(), AnyOperand(constant<float>({12}))};
  expect_near(math::global_norm(gradients), scalar(13.0F));
  const auto [clipped, norm] = math::clip_by_global_norm(gradients, 6.5);
  expect_near(norm, scalar(13.0F));
  expect_near(clipped[0].dense(), tensor<float>({{1.5, 0}, {0, 0}, {0, 2}}));
  EXPECT_FALSE(clipped[1].valid());

  const auto f = [](auto x, auto y) { return math::clip_by_global_norm(Outputs{x, y}, 10).values; };
  expect_op(f, scalar(3.0F), scalar(4.0), Tensors{scalar(3.0F), scalar(4.0)});
  expect_op(f, scalar(inf), scalar(4.0F), Tensors{scalar(NAN), scalar(NAN)});
}

TEST(Sets, TakeDenseAndSparseSidesInEitherOrder) {
  const Operand<int32_t> dense = constant({{7, 1}, {9, 9}});
  expect_near(to_dense(sparse::set_intersection(dense, sparse_sample())), tensor<int32_t>({{7}, {9}}));
  expect_near(to_dense(sparse::set_union(sparse_sample(), sparse_sample())), tensor<int32_t>({{7, 0}, {8, 9}}));
  expect_near(to_dense(sparse::set_difference(sparse_sample(), dense)), tensor<int32_t>({{0}, {8}}));
  expect_near(to_dense(sparse::set_difference(dense, sparse_sample())), tensor<int32_t>({{1}, {0}}));
  expect_near(sparse::set_size(dense), tensor<int32_t>({2, 1}));
  expect_near(sparse::set_size(sparse_sample()), tensor<int32_t>({1, 2}));
}

TEST(Sets, EditDistanceCountsChanges) {
  const auto truth = to_sparse(constant({{7, 1}, {8, 9}}));
  expect_near(sparse::edit_distance(sparse_sample(), truth), tensor<float>({0.5, 0}));
  expect_near(sparse::edit_distance(sparse_sample(), truth, {.normalize = false}), tensor<float>({1, 0}));
}

TEST(Precision, OrdersTheNumericTypes) {
  EXPECT_EQ(most_precise_dtype({DType::int64, DType::float32, DType::float16}), DType::float32);
  EXPECT_EQ(least_precise_dtype({DType::int64, DType::float32, DType::uint8}), DType::uint8);
  expect_throws([] { most_precise_dtype({DType::string}); }, "string has no precision");
  expect_throws([] { least_precise_dtype({}); }, "no types");
}

}  // namespace
}  // namespace runnel
