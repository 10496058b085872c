#include <algorithm>
#include <cmath>

#include "support/named_ops.h"

namespace runnel {
namespace {

Tensor ints(const Literal& values) { return tensor<int32_t>(values); }
Tensor singles(const Literal& values) { return tensor<float>(values); }

TEST(Segment, ReducesRunsAndFillsTheGaps) {
  const Tensor data = singles({{1, -2}, {3, -4}, {5, 6}});
  const Tensor ids = ints({0, 0, 2});
  expect_op(named_op("SegmentSum"), data, ids, singles({{4, -6}, {0, 0}, {5, 6}}));
  expect_op(named_op("SegmentMean"), data, ids, singles({{2, -3}, {0, 0}, {5, 6}}));
  expect_op(named_op("SegmentProd"), data, ids, singles({{3, 8}, {1, 1}, {5, 6}}));
  expect_op(named_op("SegmentMax"), data, ids, singles({{3, -2}, {0, 0}, {5, 6}}));
  expect_op(named_op("SegmentMin"), data, ids, singles({{1, -4}, {0, 0}, {5, 6}}));
  expect_op(named_op("SegmentMean"), zeros<float>({0, 2}), zeros<int32_t>({0}), zeros<float>({0, 2}));
  expect_op(named_op("SegmentMean"), zeros<int8_t>({256}), zeros<int32_t>({256}), zeros<int8_t>({1}));
  expect_error<InvalidArgument>(named_op("SegmentSum"), data, ints({1, 0, 2}), "must be sorted");
  expect_error<InvalidArgument>(named_op("SegmentSum"), data, ints({0, 1}), "one for each row");
}

TEST(SegmentV2, GivesEmptySegmentsTheIdentity) {
  const Tensor data = ints({2, 3, -4});
  const Tensor ids = longs({1, 1, 2});
  const Tensor count = scalar(4);
  expect_op(named_op("SegmentSumV2"), data, ids, count, ints({0, 5, -4, 0}));
  expect_op(named_op("SegmentProdV2"), data, ids, count, ints({1, 6, -4, 1}));
  expect_op(named_op("SegmentMaxV2"), data, ids, count, ints({INT32_MIN, 3, -4, INT32_MIN}));
  expect_op(named_op("SegmentMinV2"), data, ids, count, ints({INT32_MAX, 2, -4, INT32_MAX}));
  expect_error<InvalidArgument>(named_op("SegmentSumV2"), data, ids, scalar(2), "segment id 2 is out of range");
}

TEST(Segment, ANanIsTheExtremeWhereverItLies) {
  const double nan = std::nan("");
  const Tensor data = tensor<float>({nan, 1, 2, nan, 3, 4});
  const Tensor ids = tensor<int32_t>({0, 0, 1, 1, 2, 2});
  expect_op(named_op("SegmentMax"), data, ids, tensor<float>({nan, nan, 4}));
  expect_op(named_op("UnsortedSegmentMin"), data, ids, scalar(3), tensor<float>({nan, nan, 3}));
}

TEST(UnsortedSegment, DropsNegativeIds) {
  const Tensor ids = ints({2, -1, 2});
  expect_op(named_op("UnsortedSegmentProd"), singles({2, 3, 4}), ids, scalar(3), singles({1, 1, 8}));
  expect_op(named_op("UnsortedSegmentMax"), tensor<Half>({2, 9, 4}), ids, scalar(3), tensor<Half>({-65504, -65504, 4}));
  expect_error<InvalidArgument>(named_op("UnsortedSegmentMin"), singles({2, 3, 4}), ids, scalar(2), "out of range");
}

TEST(Segment, AgreesWithAPlainLoopWhenSplitBetweenThreads) {
  for (const int64_t width : {1, 35}) {
    constexpr int64_t rows = 4000;
    constexpr int32_t count = 1500;
    const Tensor data = random_tensor<int32_t>({rows, width});
    Tensor ids = random_tensor<int32_t>({rows}, 2, 0, count);
    std::ranges::sort(ids.values<int32_t>());
    Tensor sums = zeros<int32_t>({count, width});
    for (int64_t i = 0; i < data.size(); ++i) {
      sums.values<int32_t>()[ids.values<int32_t>()[i / width] * width + i % width] += data.values<int32_t>()[i];
    }
    for (const char* name : {"SegmentSumV2", "UnsortedSegmentSum"}) {
      expect_op(named_op(name), data, ids, scalar(count), sums);
    }
  }
}

TEST(Bincount, AndUnsortedSumsCombineThePartsOfALongInput) {
  const Tensor ids = random_tensor<int32_t>({40'001}, 1, 0, 9);
  const Tensor weights = random_tensor<int64_t>({40'001});
  Tensor sums = zeros<int64_t>({9});
  for (int64_t i = 0; i < ids.size(); ++i)
    sums.values<int64_t>()[ids.values<int32_t>()[i]] += weights.values<int64_t>()[i];
  expect_op(named_op("Bincount"), ids, scalar(7), weights, sums.rows(0, 7));
  expect_op(named_op("UnsortedSegmentSum"), weights, ids, scalar(9), sums);
}

TEST(Bounds, MatchTheStandardSearchesForRowsOfAnyLength) {
  const Tensor values = random_tensor<int32_t>({1, 43}, 2, -12, 12);
  for (const int64_t length : {0, 1, 2, 7, 8, 33}) {
    Tensor sorted = random_tensor<int32_t>({1, length}, 1, -10, 10);
    const std::span<int32_t> row = sorted.values<int32_t>();
    std::ranges::sort(row);
    Tensor lower = values.copy();
    Tensor upper = values.copy();
    for (int32_t& x : lower.values<int32_t>()) x = static_cast<int32_t>(std::ranges::lower_bound(row, x) - row.begin());
    for (int32_t& x : upper.values<int32_t>()) x = static_cast<int32_t>(std::ranges::upper_bound(row, x) - row.begin());
    expect_op(named_op("LowerBound"), sorted, values, lower);
    expect_op(named_op("UpperBound"), sorted, values, upper);
  }
}

TEST(SparseSegmentGradV2, GivesOnlyTheRowsThatWereUsed) {
  const auto f = named_op("SparseSegmentMeanGradV2");
  const Tensor upstream = singles({{1}, {2}});
  expect_op(f, upstream, ints({3, 1, 3}), ints({0, 0, 1}), scalar(5),
            std::vector{singles({{0.5}, {2.5}}), ints({1, 3})});
  expect_error<InvalidArgument>(f, upstream, ints({5}), ints({0}), scalar(5), "index 5");
}

TEST(Bincount, CountsEachRowOfARaggedOrSparseTensor) {
  const Tensor values = ints({1, 1, 7, 0});
  const Tensor none = zeros<float>({0});
  const Tensor counts = singles({{0, 2}, {0, 0}, {1, 0}});
  expect_op(named_op("RaggedBincount"), longs({0, 3, 3, 4}), values, scalar(2), none, counts);
  expect_error<InvalidArgument>(named_op("RaggedBincount"), longs({0, 9, 4}), values, scalar(2), none, "must rise");
  const Tensor indices = longs({{0, 0}, {0, 1}, {0, 2}, {2, 0}});
  expect_op(named_op("SparseBincount"), indices, values, longs({3, 3}), scalar(2), none, counts);
  expect_error<InvalidArgument>(named_op("SparseBincount"), indices, values, longs({2, 3}), scalar(2), none, "outside");
}

TEST(HistogramFixedWidth, PutsOutliersInTheEndBins) {
  const auto f = named_op("HistogramFixedWidth");
  expect_op(f, singles({-INFINITY, 1.0F, INFINITY, 4.9F}), singles({0, 5}), scalar(5), ints({1, 1, 0, 0, 2}));
  expect_error<InvalidArgument>(f, singles({NAN}), singles({0, 5}), scalar(5), "NaN");
  expect_error<InvalidArgument>(f, singles({1}), singles({5, 5}), scalar(5), "must rise");
}

}  // namespace
}  // namespace runnel
