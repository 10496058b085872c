#include <algorithm>
#include <cmath>
#include <numeric>
#include <string>

#include "support/named_ops.h"

namespace runnel {
namespace {

using Tensors = std::vector<Tensor>;
using Ints = std::vector<int64_t>;

Tensor ints(const Literal& values) { return tensor<int32_t>(values); }
Tensor longs(const Literal& values) { return tensor<int64_t>(values); }
Tensor matrix() { return ints({{1, 2, 3}, {4, 5, 6}}); }

TEST(MatrixDiagPart, PadsShortDiagonalsOnTheSideThatAlignSays) {
  const auto aligned = [](const char* align) { return named_op("MatrixDiagPartV3", {{"align", align}}); };
  expect_op(named_op("MatrixDiagPart"), matrix(), ints({1, 5}));
  expect_op(aligned("RIGHT_LEFT"), matrix(), ints({-1, 2}), scalar(9), ints({{9, 3}, {2, 6}, {1, 5}, {4, 9}}));
  expect_op(aligned("LEFT_RIGHT"), matrix(), ints({-1, 2}), scalar(9), ints({{3, 9}, {2, 6}, {1, 5}, {9, 4}}));
  expect_error<InvalidArgument>(aligned("LEFT_LEFT"), matrix(), scalar(3), scalar(0), "have no diagonal 3");
  expect_error<InvalidArgument>(aligned("LEFT_LEFT"), matrix(), ints({1, 0}), scalar(0), "lower diagonal");
}

TEST(MatrixDiag, MakesTheSmallestMatricesThatHoldTheBand) {
  const auto f = named_op("MatrixDiagV3");
  expect_op(f, ints({1, 2}), scalar(1), scalar(-1), scalar(-1), scalar(9), ints({{9, 1, 9}, {9, 9, 2}, {9, 9, 9}}));
  expect_op(f, ints({1, 2}), scalar(1), scalar(2), scalar(-1), scalar(9), ints({{9, 1, 9}, {9, 9, 2}}));
  expect_op(named_op("MatrixDiag"), zeros<float>({2, 0}), zeros<float>({2, 0, 0}));
  expect_error<InvalidArgument>(f, ints({1, 2}), scalar(0), scalar(3), scalar(3), scalar(0), "At most one side");
}

TEST(MatrixSetDiag, LeavesTheRestAlone) {
  expect_op(named_op("MatrixSetDiagV3"), matrix(), ints({{7, 8}, {9, 0}}), ints({-1, 0}), ints({{7, 2, 3}, {9, 8, 6}}));
  expect_error<InvalidArgument>(named_op("MatrixSetDiag"), matrix(), ints({1, 2, 3}), "need [2]");
}

TEST(Diag, IsUndoneByDiagPart) {
  const Tensor values = random_tensor<float>({2, 3});
  expect_op(named_op("Diag"), ints({1, 2}), ints({{1, 0}, {0, 2}}));
  expect_op([](auto x) { return linalg::diag_part(linalg::diag(x)); }, values, values);
  expect_error<InvalidArgument>(named_op("DiagPart"), matrix(), "two halves");
}

TEST(Roll, AddsTheShiftsOfOneAxis) {
  expect_op(named_op("Roll"), matrix(), ints({5, 1, -1}), ints({1, 0, -1}), ints({{6, 4, 5}, {3, 1, 2}}));
  expect_op(named_op("Roll"), zeros<float>({0, 2}), ints({1, 1}), ints({0, 1}), zeros<float>({0, 2}));
}

TEST(ReverseSequence, FlipsTheStartOfEachEntry) {
  expect_op(named_op("ReverseSequence", {{"seq_dim", 1}}), matrix(), ints({2, 3}), ints({{2, 1, 3}, {6, 5, 4}}));
  const auto steps_first = named_op("ReverseSequence", {{"seq_dim", 0}, {"batch_dim", 1}});
  expect_op(steps_first, matrix(), ints({0, 2, 1}), ints({{1, 5, 3}, {4, 2, 6}}));
  expect_error<InvalidArgument>(steps_first, matrix(), ints({0, 3, 1}), "from 0 to 2");
}

TEST(ExtractImagePatches, ReadsZerosOutsideTheImage) {
  const auto patches = [](const char* padding, const Ints& rates) {
    return named_op(
        "ExtractImagePatches",
        {{"ksizes", Ints{1, 1, 2, 1}}, {"strides", Ints{1, 2, 1, 1}}, {"rates", rates}, {"padding", padding}});
  };
  const Tensor image = matrix().reshaped({1, 2, 3, 1});
  expect_op(patches("VALID", {1, 1, 1, 1}), image, ints({1, 2, 2, 3}).reshaped({1, 1, 2, 2}));
  expect_op(patches("SAME", {1, 1, 2, 1}), image, ints({0, 2, 1, 3, 2, 0}).reshaped({1, 1, 3, 2}));
  expect_error<InvalidArgument>(patches("VALID", {1, 1, 9, 1}), image, "does not fit");
}

TEST(TileGrad, SumsTheRepeats) {
  Eager eager;
  const auto fold = [&](const Tensor& multiples) {
    return apply_op("TileGrad", {constant(eager, matrix()), constant(eager, multiples)}).outputs[0];
  };
  expect_near(fold(ints({2, 1})), ints({{5, 7, 9}}));
  expect_near(fold(ints({1, 3})), ints({{6}, {15}}));
  EXPECT_THROW(fold(ints({1, 2})), InvalidArgument);
}

TEST(ConjugateTranspose, ConjugatesOnlyComplexNumbers) {
  using Complex = std::complex<float>;
  expect_op(named_op("ConjugateTranspose"), array_of<Complex>({2, 2}, {{1, 2}, {3, 4}, {5, 6}, {7, 8}}), ints({1, 0}),
            array_of<Complex>({2, 2}, {{1, -2}, {5, -6}, {3, -4}, {7, -8}}));
  expect_op(named_op("ConjugateTranspose"), matrix(), ints({1, 0}), ints({{1, 4}, {2, 5}, {3, 6}}));
}

TEST(Bitcast, TakesBytesFromAnyAddress) {
  const auto f = [](auto x) { return apply_op("Bitcast", {x[Slice{1}]}, {{"type", DType::int16}}).outputs[0]; };
  expect_op(f, tensor<uint8_t>({9, 1, 2}), scalar<int16_t>(513));
  expect_error<InvalidArgument>(f, tensor<uint8_t>({9, 1, 2, 3}), "must end in that size");
}

TEST(UnravelIndex, GivesARowForEachAxis) {
  expect_op(named_op("UnravelIndex"), ints({2, 5, -1}), ints({3, 3}), ints({{0, 1, 2}, {2, 2, 2}}));
  expect_error<InvalidArgument>(named_op("UnravelIndex"), scalar(9), ints({3, 3}), "out of range");
}

TEST(InplaceAdd, WrapsItsIndicesAndLeavesItsInput) {
  expect_op(named_op("InplaceAdd"), ints({1, 2, 3}), ints({-1, 3, 2}), ints({10, 20, 30}), ints({21, 2, 43}));
}

TEST(ListDiff, KeepsRepeatsInOrder) {
  expect_op(named_op("ListDiff"), ints({4, 1, 4, 2}), ints({1, 7, 1}), Tensors{ints({4, 4, 2}), ints({0, 2, 3})});
}

TEST(CheckNumerics, SaysWhatItFound) {
  const Attrs message{{"message", "logits"}};
  const Tensor large = tensor<double>({1e308, 1e308});
  expect_op(named_op("CheckNumerics", message), large, large);
  expect_error<InvalidArgument>(named_op("CheckNumerics", message), tensor<float>({NAN, 1.0F, INFINITY}),
                                "logits : Tensor had Inf and NaN values");
  expect_error<InvalidArgument>(named_op("CheckNumericsV2", message), scalar(-INFINITY), "had -Inf values");
}

TEST(EditDistance, DividesByTheLengthOfTheTruth) {
  expect_op(named_op("EditDistance"), longs({{0, 0}, {0, 1}, {1, 0}}), tensor<std::string>({"a", "b", "c"}),
            longs({2, 2}), longs({{0, 0}, {0, 1}, {2, 0}}), tensor<std::string>({"a", "c", "d"}), longs({4, 2}),
            tensor<float>({0.5F, INFINITY, 1.0F, 0.0F}));
}

float plain_edit_distance(std::span<const int32_t> a, std::span<const int32_t> b) {
  std::vector<int> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const int32_t symbol : a) {
    int diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      diagonal = std::exchange(row[j], std::min({row[j] + 1, row[j - 1] + 1, diagonal + (symbol != b[j - 1])}));
    }
  }
  return static_cast<float>(row.back());
}

TEST(EditDistance, MatchesThePlainTableAcrossWordBoundaries) {
  Eager eager;
  uint64_t seed = 0;
  for (const int64_t a_length : {1, 7, 63, 64, 65, 200}) {
    for (const int64_t b_length : {1, 9, 64, 150}) {
      std::vector<AnyOperand> inputs;
      for (const int64_t length : {a_length, b_length}) {
        inputs.push_back(constant(eager, zeros<int64_t>({length, 2})));
        inputs.push_back(constant(eager, random_tensor<int32_t>({length}, ++seed, 0, 3)));
        inputs.push_back(constant<int64_t>(eager, {int64_t{1}, length}));
      }
      EXPECT_EQ(apply_op("EditDistance", inputs, {{"normalize", false}}).outputs[0].tensor().item<float>(),
                plain_edit_distance(inputs[1].tensor().values<int32_t>(), inputs[4].tensor().values<int32_t>()));
    }
  }
}

}  // namespace
}  // namespace runnel
