// Sparse tensors in coordinate form, and ragged ones.

#include <algorithm>
#include <numeric>

#include "support/named_ops.h"

namespace runnel {
namespace {

using Tensors = std::vector<Tensor>;
using Operands = std::vector<AnyOperand>;

TEST(SparseReorder, SortsStablyHoweverWidelyTheIndicesAreSpread) {
  constexpr int64_t count = 2500;
  for (const double spread : {4.0, 1e5, 9e18}) {
    const Tensor indices = random_tensor<int64_t>({count, 3}, 7, 0, spread);
    const auto index_of = [&](int64_t entry) { return indices.values<int64_t>().subspan(3 * entry, 3); };
    std::vector<int64_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    const AnyOperand numbers = constant(order);
    std::ranges::stable_sort(order, std::ranges::lexicographical_compare, index_of);
    const Operands sorted = named_op("SparseReorder")(AnyOperand(constant(indices)), numbers,
                                                      AnyOperand(constant(longs({INT64_MAX, INT64_MAX, INT64_MAX}))));
    expect_near(sorted[1], Tensor::from<int64_t>(order, {count}));
  }
}

TEST(SparseConcat, InterleavesRowsAndSparseSplitUndoesIt) {
  const Tensors parts{longs({{0, 1}, {1, 0}}), longs({{0, 0}}), texts({"a", "b"}), texts({"c"}),
                      longs({2, 2}),           longs({2, 1})};
  const Tensors whole{longs({{0, 1}, {0, 2}, {1, 0}}), texts({"a", "c", "b"}), longs({2, 3})};
  const auto join = named_op("SparseConcat", {{"concat_dim", -1}});
  expect_op(join, parts[0], parts[1], parts[2], parts[3], parts[4], parts[5], whole);
  expect_op(named_op("SparseSplit", {{"num_split", 2}}), longs(1), whole[0], whole[1], whole[2], parts);
  expect_error<InvalidArgument>(join, parts[0], parts[1], parts[2], parts[3], parts[4], longs({3, 1}),
                                "may differ only");
}

TEST(SparseSlice, ClipsTheBoxToTheShape) {
  expect_op(named_op("SparseSlice"), longs({{0, 1}, {1, 2}}), texts({"a", "b"}), longs({2, 3}), longs({1, 1}),
            longs({INT64_MAX, INT64_MAX}), Tensors{longs({{0, 1}}), texts({"b"}), longs({1, 2})});
}

TEST(SparseAdd, DropsOnlySumsThatAreSmall) {
  expect_op(named_op("SparseAdd"), longs({{0}, {1}, {2}}), longs({1, 5, 5}), longs({4}), longs({{1}, {2}, {3}}),
            longs({-4, -7, 1}), longs({4}), longs(2), Tensors{longs({{0}, {2}, {3}}), longs({1, -2, 1}), longs({4})});
}

TEST(SparseReduceMax, IgnoresTheZerosThatAreNotStored) {
  const Tensor indices = longs({{2, 0}, {0, 1}, {2, 1}});
  const Tensor values = tensor<float>({-3, 4, -1});
  expect_op(named_op("SparseReduceMax"), indices, values, longs({3, 2}), scalar(1), tensor<float>({4, 0, -1}));
  expect_op(named_op("SparseReduceMaxSparse", {{"keep_dims", true}}), indices, values, longs({3, 2}), scalar(1),
            Tensors{longs({{0, 0}, {2, 0}}), tensor<float>({4, -1}), longs({3, 1})});
  expect_error<InvalidArgument>(named_op("SparseReduceMax"), indices, values, longs({2, 2}), scalar(1), "is outside");
}

TEST(SparseTensorDenseMatMul, MatchesTheDenseProduct) {
  const Tensor indices = random_tensor<int64_t>({40, 2}, 1, 0, 9);
  for (const DType dtype : {DType::float32, DType::float64}) {
    for (const int64_t width : {1, 3, 83}) {
      const Tensor values = random_tensor(dtype, {40}, 2);
      const Tensor b = random_tensor(dtype, {9, width}, 3);
      const AnyOperand a = scatter_nd(constant(indices), constant(values), longs({9, 9}));
      const AnyOperand expected = apply_op("MatMul", {a, constant(b)}, {{"transpose_a", true}}).outputs[0];
      expect_op(named_op("SparseTensorDenseMatMul", {{"adjoint_a", true}}), indices, values, longs({9, 9}), b,
                expected.tensor());
    }
  }
  expect_error<InvalidArgument>(named_op("SparseTensorDenseMatMul"), longs({{0, -1}}), tensor<float>({1}),
                                longs({1, 1}), tensor<float>({{1}}), "is outside");
}

TEST(SetOperation, SortsAndDeduplicatesEachRow) {
  const auto with = [](const char* name) { return named_op("DenseToSparseSetOperation", {{"set_operation", name}}); };
  const Tensor a = longs({{3, 1, 3}, {2, 2, 2}});
  expect_op(with("a-b"), a, longs({{1, 0}}), longs({2}), longs({2, 1}),
            Tensors{longs({{0, 0}, {0, 1}}), longs({1, 3}), longs({2, 2})});
  expect_op(with("UNION"), a, longs({{1, 0}}), longs({0}), longs({2, 1}),
            Tensors{longs({{0, 0}, {0, 1}, {1, 0}, {1, 1}}), longs({1, 3, 0, 2}), longs({2, 2})});
}

TEST(RaggedCountSparseOutput, SumsTheWeightsOfValuesBelowTheLimit) {
  expect_op(named_op("RaggedCountSparseOutput", {{"binary_output", false}, {"maxlength", 5}}), longs({0, 0, 4}),
            longs({3, 9, 1, 3}), longs({1, 2, 4, 8}), Tensors{longs({{1, 1}, {1, 3}}), longs({4, 9}), longs({2, 5})});
}

TEST(SerializeManySparse, IsUndoneByDeserializeSparse) {
  const Tensors batch{longs({{0, 1}, {2, 0}}), texts({"a", "b"}), longs({3, 2})};
  for (const DType form : {DType::string, DType::variant}) {
    const auto f = [=](auto... parts) {
      const AnyOperand packed = named_op("SerializeManySparse", {{"out_type", form}})(parts...)[0];
      return named_op("DeserializeSparse", {{"dtype", DType::string}})(packed);
    };
    expect_op(f, batch[0], batch[1], batch[2], batch);
  }
}

// The expected hashes are TensorFlow's.
TEST(SparseCrossHashed, ReadsTheLowHalfOfAnInteger) {
  const auto f = [](auto... inputs) {
    const Attrs attrs{
        {"N", 1}, {"sparse_types", std::vector{DType::int64}}, {"dense_types", std::vector{DType::string}}};
    return named_op("SparseCrossHashed", attrs)(inputs...)[1];
  };
  for (const bool is_strong : {false, true}) {
    const int64_t hash = is_strong ? 7416817866948046074 : 2702500425823200983;
    expect_op(f, longs({{0, 0}, {0, 1}}), longs({int64_t{5}, (int64_t{1} << 40) + 5}), longs({1, 2}),
              texts({"a"}).reshaped({1, 1}), longs(0), scalar(is_strong), longs({1, 2}), longs({hash, hash}));
  }
}

TEST(RaggedGather, TakesIndicesOfAnyRank) {
  const auto to_rank = [](int rank) { return named_op("RaggedGather", {{"OUTPUT_RAGGED_RANK", rank}}); };
  const Tensor splits = longs({0, 2, 3});
  const Tensor values = texts({"a", "b", "c"});
  expect_op(to_rank(0), splits, values, scalar(0), texts({"a", "b"}));
  expect_op(to_rank(2), splits, values, longs({{1, 0}}),
            Tensors{longs({0, 2}), longs({0, 1, 3}), texts({"c", "a", "b"})});
  expect_error<InvalidArgument>(to_rank(0), splits, values, scalar(2), "index 2 is not in [0, 2)");
}

TEST(RaggedRange, ReachesTheEndsOfItsType) {
  const auto f = named_op("RaggedRange");
  expect_op(f, longs({INT64_MIN, int64_t{3}}), longs(INT64_MAX), longs(INT64_MAX),
            Tensors{longs({0, 3, 4}), longs({INT64_MIN, int64_t{-1}, INT64_MAX - 1, int64_t{3}})});
  expect_error<InvalidArgument>(f, longs(INT64_MIN), longs(INT64_MAX), longs(1), "too long");
}

TEST(RaggedTensorToVariant, GivesRowsThatCanBeZeroedAddedAndStacked) {
  const auto f = [](auto... parts) {
    const AnyOperand rows = named_op("RaggedTensorToVariant", {{"batched_input", true}})(parts...)[0];
    const AnyOperand doubled = named_op("AddN")(rows, AnyOperand(zeros_like(rows)), rows)[0];
    return named_op("RaggedTensorFromVariant",
                    {{"input_ragged_rank", -1}, {"output_ragged_rank", 2}, {"Tvalues", DType::int64}})(doubled);
  };
  const Tensor outer = longs({0, 0, 2, 3});
  const Tensor inner = longs({0, 1, 1, 3});
  expect_op(f, outer, inner, longs({1, 2, 3}), Tensors{outer, inner, longs({2, 4, 6})});
  expect_error<InvalidArgument>(f, outer, inner, longs({1, 2}), "must rise from 0 to 2");
}

}  // namespace
}  // namespace runnel
