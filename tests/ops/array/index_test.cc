#include "support/named_ops.h"

namespace runnel {
namespace {

using Tensors = std::vector<Tensor>;

Tensor ints(const Literal& values) { return tensor<int32_t>(values); }
Tensor matrix() { return ints({{1, 2, 3}, {4, 5, 6}}); }

TEST(Where, ListsThePositionsThatAreNotZero) {
  expect_op(named_op("Where"), tensor<float>({{0, 2}, {-1, 0}}), tensor<int64_t>({{0, 1}, {1, 0}}));
  expect_op(named_op("Where"), scalar(true), zeros<int64_t>({1, 0}));
}

TEST(GatherNd, PicksElementsOrSlices) {
  expect_op(named_op("GatherNd"), matrix(), ints({{1, 2}, {0, 0}}), ints({6, 1}));
  expect_op(named_op("GatherNd"), matrix(), ints({1}), ints({4, 5, 6}));
  expect_error<InvalidArgument>(named_op("GatherNd"), matrix(), ints({{0, 3}}), "out of range");
  expect_op(named_op("GatherNd", {{"bad_indices_policy", "IGNORE"}}), matrix(), ints({{0, 3}, {0, 1}}), ints({0, 2}));
}

TEST(ScatterNd, SumsUpdatesThatShareAPlace) {
  expect_op(named_op("ScatterNd"), ints({{2}, {0}, {2}}), ints({1, 2, 3}), ints({4}), ints({2, 0, 4, 0}));
  expect_error<InvalidArgument>(named_op("ScatterNd"), ints({{4}}), ints({1}), ints({4}), "out of range");
}

TEST(ResourceGather, ReadsRowsOfAVariable) {
  Eager eager;
  const AnyOperand handle =
      apply_op(eager, "VarHandleOp", {}, {{"dtype", DType::int32}, {"shape", Shape{2, 3}}}).outputs[0];
  apply_op("AssignVariableOp", {handle, constant(eager, matrix())});
  const auto pick = [&](DType dtype, int64_t batch_dims) {
    return apply_op("ResourceGather", {handle, constant(eager, {1, 0})}, {{"dtype", dtype}, {"batch_dims", batch_dims}})
        .outputs[0];
  };
  expect_near(pick(DType::int32, 0), ints({{4, 5, 6}, {1, 2, 3}}));
  expect_near(pick(DType::int32, 1), ints({2, 4}));
  EXPECT_THROW(pick(DType::float32, 0), InvalidArgument);
}

TEST(DynamicStitch, TheLastSliceForAPlaceWins) {
  expect_op(named_op("DynamicStitch"), ints({0, 3}), ints({3, 1}), ints({5, 6}), ints({7, 8}), ints({5, 8, 0, 7}));
  expect_error<InvalidArgument>(named_op("DynamicStitch"), ints({-1}), ints({5}), "negative");
}

TEST(DynamicPartition, KeepsTheOrderWithinEachPart) {
  const auto f = named_op("DynamicPartition", {{"num_partitions", 3}});
  expect_op(f, ints({5, 6, 7}), ints({2, 0, 2}), Tensors{ints({6}), zeros<int32_t>({0}), ints({5, 7})});
  expect_error<InvalidArgument>(f, ints({5}), ints({3}), "out of range");
}

TEST(TopK, BreaksTiesByPosition) {
  expect_op(named_op("TopKV2"), ints({{1, 7, 7}, {4, 5, 6}}), scalar(2),
            Tensors{ints({{7, 7}, {6, 5}}), ints({{1, 2}, {2, 1}})});
  expect_error<InvalidArgument>(named_op("TopKV2"), matrix(), scalar(4), "k is 4");
}

TEST(MatrixBandPart, ANegativeCountKeepsAWholeSide) {
  expect_op(named_op("MatrixBandPart"), matrix(), scalar(-1), scalar(0), ints({{1, 0, 0}, {4, 5, 0}}));
  expect_op(named_op("MatrixBandPart"), matrix(), scalar(0), scalar(1), ints({{1, 2, 0}, {0, 5, 6}}));
  expect_error<InvalidArgument>(named_op("MatrixBandPart"), matrix(), scalar(3), scalar(0), "num_lower");
}

TEST(Reverse, TakesEachAxisOnce) {
  expect_op(named_op("ReverseV2"), matrix(), ints({-1}), ints({{3, 2, 1}, {6, 5, 4}}));
  expect_error<InvalidArgument>(named_op("ReverseV2"), matrix(), ints({1, -1}), "twice");
}

TEST(SpaceToDepth, IsUndoneByDepthToSpace) {
  const Tensor spread = array_of({1, 2, 4, 1}, {1, 2, 3, 4, 5, 6, 7, 8});
  const Tensor deep = array_of({1, 1, 2, 4}, {1, 2, 5, 6, 3, 4, 7, 8});
  expect_op(named_op("SpaceToDepth", {{"block_size", 2}}), spread, deep);
  expect_op(named_op("DepthToSpace", {{"block_size", 2}}), deep, spread);
  expect_error<InvalidArgument>(named_op("SpaceToDepth", {{"block_size", 3}}), spread, "multiple");
}

TEST(SpaceToBatch, PadsAndIsUndoneByCropping) {
  const Tensor batched = ints({{0, 2}, {0, 5}, {1, 3}, {4, 6}});
  expect_op(named_op("SpaceToBatchND"), matrix(), ints({2}), ints({{1, 0}}), batched);
  expect_op(named_op("BatchToSpaceND"), batched, ints({2}), ints({{1, 0}}), matrix());
  expect_error<InvalidArgument>(named_op("SpaceToBatchND"), matrix(), ints({0}), ints({{1, 0}}), "at least 1");
}

TEST(MirrorPad, RepeatsTheEdgeOnlyIfSymmetric) {
  const auto reflect = named_op("MirrorPad", {{"mode", "REFLECT"}});
  expect_op(reflect, ints({1, 2, 3}), ints({{2, 1}}), ints({3, 2, 1, 2, 3, 2}));
  expect_op(named_op("MirrorPad", {{"mode", "SYMMETRIC"}}), ints({1, 2, 3}), ints({{2, 1}}), ints({2, 1, 1, 2, 3, 3}));
  expect_error<InvalidArgument>(reflect, ints({1, 2, 3}), ints({{3, 0}}), "too large");
}

}  // namespace
}  // namespace runnel
