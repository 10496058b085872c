#include "gradients/table.h"

namespace runnel::gradient_table {

GRADIENT_ROWS(basic_array) {
  for (const char* name : {"Identity", "Snapshot"}) row(name, {normal({2, 3})});
  row("IdentityN", {normal({2}), ints({1}), normal({})});
  row("EnsureShape", {normal({2, 3})}, {{"shape", Shape{unknown, 3}}});
  row("PlaceholderWithDefault", {normal({2})}, {{"shape", Shape{unknown}}});
  row("Fill", {ints({2, 3}), normal({})});

  row("Reshape", {normal({2, 3}), ints({3, -1})});
  row("ExpandDims", {normal({2, 3}), ints(-1)});
  row("Squeeze", {normal({1, 3, 1})}, {{"squeeze_dims", Ints{2}}});
  row("Transpose", {normal({2, 3, 4}), ints({-1, 0, 1})});
  row("Tile", {normal({2, 3}), ints({3, 2})});
  row("BroadcastTo", {normal({3, 1}), ints({2, 3, 2})});
  row("Reverse", {normal({2, 3}), bools({false, true})});
  row("ReverseV2", {normal({2, 3}), ints({-1})});
  row("MatrixBandPart", {normal({2, 3, 4}), longs(1), longs(0)});

  row("Pack", {normal({2, 3}), normal({2, 3})}, {{"axis", -1}});
  row("Unpack", {normal({2, 3})}, {{"num", 3}, {"axis", 1}});
  row("Unpack", {normal({2, 3})}, {{"num", 2}}).outputs({1});
  row("Concat", {ints(0), normal({2, 3}), normal({1, 3})});
  row("ConcatV2", {normal({2, 3}), normal({2, 1}), ints(-1)});
  row("Split", {ints(1), normal({2, 4})}, {{"num_split", 2}});
  row("SplitV", {normal({2, 4}), ints({1, -1, 2}), ints(-1)}, {{"num_split", 3}}).outputs({2});

  row("Pad", {normal({2, 3}), ints({{1, 0}, {2, 1}})});
  row("PadV2", {normal({2, 3}), ints({{1, 0}, {2, 1}}), normal({})}).only({0});
  for (const char* mode : {"REFLECT", "SYMMETRIC"}) {
    row("MirrorPad", {normal({2, 3}), ints({{1, 1}, {2, 1}})}, {{"mode", mode}});
    row("MirrorPadGrad", {normal({4, 6}), ints({{1, 1}, {2, 1}})}, {{"mode", mode}});
  }

  const Tensor margins = ints({{1, 0}, {0, 1}});
  row("SpaceToBatch", {normal({1, 3, 3, 1}), margins}, {{"block_size", 2}});
  row("BatchToSpace", {normal({4, 2, 2, 1}), margins}, {{"block_size", 2}});
  row("SpaceToBatchND", {normal({1, 3, 2, 1}), ints({2, 3}), margins});
  row("BatchToSpaceND", {normal({6, 2, 1, 1}), ints({2, 3}), margins});
  row("SpaceToDepth", {normal({1, 2, 4, 2})}, {{"block_size", 2}});
  row("DepthToSpace", {normal({1, 4, 2, 1})}, {{"block_size", 2}, {"data_format", "NCHW"}});

  row("Slice", {normal({3, 4}), ints({1, 2}), ints({-1, 1})});
  const Tensor begin = ints({1, 3});
  const Tensor end = ints({2, 0});
  const Tensor strides = ints({1, -2});
  row("StridedSlice", {normal({3, 4}), begin, end, strides}, {{"shrink_axis_mask", 1}});
  row("StridedSlice", {normal({3, 2})}, [](const Operands& x) { return x[0][-1] * x[0][0] * x[0][2]; });
  row("StridedSliceGrad", {ints({3, 4}), begin, end, strides, normal({1, 2})});
  row("TensorStridedSliceUpdate", {normal({3, 4}), begin, end, strides, normal({1, 2})});

  row("Gather", {normal({3, 2}), ints({{2, 0}, {2, 2}})});
  row("GatherV2", {normal({3, 2}), longs(1), ints(0)},
      [](const Operands& x) { return op("GatherV2", {x[0], x[1], 0}); });
  row("GatherV2", {normal({2, 3, 2}), ints({{2, 0}, {2, 2}}), ints(-2)});
  row("GatherV2", {normal({2, 2, 3}), ints({{2, 0}, {1, 1}}), ints(2)}, {{"batch_dims", 1}});
  row("GatherNd", {normal({2, 3}), ints({{1}, {1}, {0}})});
  row("GatherNd", {normal({2, 3}), ints({1, 2})});
  row("ScatterNd", {ints({{2}, {0}, {2}}), normal({3, 2}), ints({4, 2})});
  for (const char* name : {"TensorScatterUpdate", "TensorScatterAdd", "TensorScatterSub", "TensorScatterMin",
                           "TensorScatterMax", "ScatterNdNonAliasingAdd"}) {
    row(name, {doubles({1, 2, 3}), ints({{2}, {0}}), doubles({5, -1})});
  }
  row("DynamicPartition", {normal({4, 2}), ints({2, 0, 2, 1})}, {{"num_partitions", 3}});
  for (const char* name : {"DynamicStitch", "ParallelDynamicStitch"}) {
    row(name, {ints({2, 0}), ints(1), normal({2, 2}), normal({2})}, {{"N", 2}});
  }
  row("TopK", {distinct({2, 5})}, {{"k", 2}});
  row("TopKV2", {distinct({2, 20}), ints(3)});
}

}  // namespace runnel::gradient_table
