// Sparse and ragged tensors, and the segment and binning ops that feature columns use with them.

#include "support/named_ops.h"

namespace runnel {
namespace {

using Tensors = std::vector<Tensor>;

TEST(SparseFillEmptyRows, OrdersRowsAndFillsTheEmptyOnes) {
  const auto f = named_op("SparseFillEmptyRows");
  const Tensor indices = longs({{2, 1}, {0, 3}});
  expect_op(f, indices, texts({"a", "b"}), longs({3, 4}), text("-"),
            Tensors{longs({{0, 3}, {1, 0}, {2, 1}}), texts({"b", "-", "a"}), tensor<bool>({false, true, false}),
                    longs({2, 0})});
  expect_error<InvalidArgument>(f, indices, texts({"a", "b"}), longs({2, 4}), text("-"), "there are 2 rows");
}

TEST(SparseReshape, KeepsEachEntrysPlaceInRowMajorOrder) {
  const auto f = named_op("SparseReshape");
  expect_op(f, longs({{0, 2}, {1, 1}}), longs({2, 3}), longs({-1, 2}), Tensors{longs({{1, 0}, {2, 0}}), longs({3, 2})});
  expect_error<InvalidArgument>(f, longs({{0, 2}}), longs({2, 3}), longs({-1, 4}), "cannot reshape");
}

TEST(SparseToDense, PlacesValuesAndChecksIndices) {
  const auto f = named_op("SparseToDense");
  expect_op(f, longs({{0, 1}, {1, 0}}), longs({2, 2}), longs({5, 6}), scalar<int64_t>(-1), longs({{-1, 5}, {6, -1}}));
  expect_error<InvalidArgument>(f, longs({1, 1}), longs({2}), scalar(1), scalar(0), "repeated or out of order");
  expect_error<InvalidArgument>(f, longs({2}), longs({2}), scalar(1), scalar(0), "outside shape [2]");
}

TEST(SparseCross, TakesOneValueFromEachInput) {
  expect_op(
      named_op("SparseCrossV2",
               {{"N", 1}, {"sparse_types", std::vector{DType::string}}, {"dense_types", std::vector{DType::int64}}}),
      longs({{1, 0}, {1, 1}}), texts({"a", "b"}), longs({2, 2}), longs({{7}, {8}}), text("x"),
      Tensors{longs({{1, 0}, {1, 1}}), texts({"ax8", "bx8"}), longs({2, 2})});
}

TEST(RaggedTensorToTensor, PadsAndCrops) {
  const auto by = [](std::vector<std::string> types) {
    return named_op("RaggedTensorToTensor", {{"row_partition_types", std::move(types)}});
  };
  expect_op(by({"ROW_SPLITS"}), longs({-1, 2}), longs({1, 2, 3, 4}), scalar<int64_t>(9), longs({0, 3, 3, 4}),
            longs({{1, 2}, {9, 9}, {4, 9}}));
  expect_op(by({"FIRST_DIM_SIZE", "VALUE_ROWIDS"}), scalar(-1), longs({{1, 2}}), longs({8, 9}), scalar<int64_t>(2),
            longs({1}), longs({{{8, 9}}, {{1, 2}}}));
  expect_error<InvalidArgument>(by({"ROW_SPLITS"}), scalar(-1), longs({1}), scalar<int64_t>(0), longs({0, 2}),
                                "cover 2 values");
}

TEST(SparseSegment, CombinesChosenRows) {
  const Tensor data = tensor<float>({{1, 2}, {3, 6}});
  expect_op(named_op("SparseSegmentSum"), data, longs({0, 1, 1}), longs({0, 0, 2}),
            tensor<float>({{4, 8}, {0, 0}, {3, 6}}));
  expect_op(named_op("SparseSegmentMeanWithNumSegments"), data, longs({0, 1}), longs({0, 0}), scalar(2),
            tensor<float>({{2, 4}, {0, 0}}));
  expect_error<InvalidArgument>(named_op("SparseSegmentSum"), data, longs({2}), longs({0}), "index 2, at position 0");
}

TEST(Binning, FindsAndCountsBins) {
  expect_op(named_op("DenseBincount"), longs({{0, 2, 0}, {1, 5, 1}}), scalar<int64_t>(3), zeros<float>({0}),
            tensor<float>({{2, 0, 1}, {0, 2, 0}}));
  expect_error<InvalidArgument>(named_op("Bincount"), tensor<int32_t>({-1}), scalar(2), zeros<float>({0}), "negative");
  expect_op(named_op("Bucketize", {{"boundaries", std::vector<float>{0, 10}}}), longs({-1, 0, 11}),
            tensor<int32_t>({0, 1, 2}));
  expect_op(named_op("LowerBound"), longs({{1, 3, 3}}), longs({{3, 4}}), tensor<int32_t>({{1, 3}}));
  expect_op(named_op("UpperBound"), longs({{1, 3, 3}}), longs({{3, 0}}), tensor<int32_t>({{3, 0}}));
}

}  // namespace
}  // namespace runnel
