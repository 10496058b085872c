// Dense tables, sparse accumulators, tensor maps, session handles and the older tensor arrays.

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <map>

#include "ops/containers/literal_ops.h"
#include "runnel/ops/containers/dense_table.h"
#include "support/named_ops.h"

namespace runnel {
namespace {

using Outputs = std::vector<AnyOperand>;

RC_GTEST_PROP(DenseTable, ActsLikeAMapThroughRemovalsAndARestore, (const std::vector<int8_t>& steps)) {
  const auto make = [] { return make_dense_table(longs(-1), longs(-2), {DType::int64, {}}, {4, 0.8F}); };
  const auto table = make();
  std::map<int64_t, int64_t> expected;
  for (const int8_t step : steps) {
    const int64_t key = (step & 15) * 8;  // These collide.
    if (step < 0) {
      table->remove(longs({key}));
      expected.erase(key);
    } else {
      table->insert(longs({key}), longs({step}));
      expected[key] = +step;
    }
  }
  const auto restored = make();
  const auto [keys, values] = table->contents();
  restored->assign(keys, values);
  ThreadPool pool(1);
  for (const auto& each : {table, restored}) {
    RC_ASSERT(each->size() == std::ssize(expected));
    for (int64_t key = 0; key < 128; key += 8) {
      Tensor found(DType::int64, {});
      each->find(longs(key), longs(-7), found, pool);
      RC_ASSERT(found.item<int64_t>() == (expected.contains(key) ? expected[key] : -7));
    }
  }
}

TEST(DenseTable, PutsKeysInTheBucketsWhereTensorFlowLooksForThem) {
  const Tensor keys = tensor<std::string>({{"a", "b"}, {"some long key", "c"}, {"d", ""}});
  const auto table =
      make_dense_table(tensor<std::string>({"", ""}), tensor<std::string>({"", "-"}), {DType::int64, {}}, {8, 0.8F});
  table->insert(keys, longs({1, 2, 3}));
  expect_near(table->contents().second.reshaped({8}), longs({0, 0, 0, 0, 0, 1, 3, 2}));
}

TEST(DenseTable, TheOlderOpTakesVectorKeys) {
  Graph graph;
  Session session(graph);
  const AnyOperand table =
      op(graph, "MutableDenseHashTable", {longs({0, 0})}, {{"value_dtype", DType::float32}, {"initial_num_buckets", 4}})
          .outputs[0];
  session.run({}, op(graph, "LookupTableInsert", {table, longs({{0, 1}, {2, 3}}), {1.0F, 2.0F}}).operation);
  const auto find = [&](const Literal& keys) {
    return session.run({}, op(graph, "LookupTableFind", {table, longs(keys), -1.0F}).outputs[0]);
  };
  expect_near(find({{2, 3}, {1, 0}, {0, 1}}), tensor<float>({2, -1, 1}));
  expect_throws([&] { find({{0, 0}}); }, "empty_key");
}

TEST(SparseAccumulator, AveragesEachRowOverTheGradientsThatHadIt) {
  Graph graph;
  Session session(graph);
  const Attrs of_floats{{"dtype", DType::float32}};
  const AnyOperand handle =
      op(graph, "SparseConditionalAccumulator", {}, {{"dtype", DType::float32}, {"shape", Shape{5, 1}}}).outputs[0];
  const auto apply = [&](const Literal& indices, const Literal& rows) {
    session.run({},
                op(graph, "SparseAccumulatorApplyGradient",
                   {handle, longs(0), longs(indices), tensor<float>(rows), longs({5, 1})}, {{"has_known_shape", true}})
                    .operation);
  };
  apply({0, 3}, {{1}, {2}});
  apply({2, 3}, {{5}, {4}});
  expect_throws([&] { apply({5}, {{1}}); }, "index 5 is out of range");
  const Outputs mean = op(graph, "SparseAccumulatorTakeGradient", {handle, 2}, of_floats).outputs;
  const auto [indices, rows, whole] = session.run({}, mean[0], mean[1], mean[2]);
  expect_near(indices, longs({0, 2, 3}));
  expect_near(rows, tensor<float>({{1}, {5}, {3}}));
  expect_near(whole, longs({5, 1}));
}

TEST(TensorMap, IsAValue) {
  const auto f = [](const AnyOperand& x) {
    const auto one = [&](std::string_view name, std::initializer_list<Literal> inputs, Attrs attrs = {}) {
      return op(x.scope(), name, inputs, std::move(attrs)).outputs[0];
    };
    const Attrs of_ints{{"value_dtype", DType::int32}};
    const AnyOperand first = one("TensorMapInsert", {one("EmptyTensorMap", {}), "a", x});
    const AnyOperand second = one("TensorMapInsert", {one("TensorMapInsert", {first, "b", 7}), "a", 8});
    return Outputs{one("TensorMapLookup", {first, "a"}, of_ints), one("TensorMapLookup", {second, "a"}, of_ints),
                   one("TensorMapStackKeys", {second}, {{"key_dtype", DType::string}}),
                   one("TensorMapSize", {one("TensorMapErase", {second, "b"}, of_ints)})};
  };
  expect_op(f, scalar(3), std::vector{scalar(3), scalar(8), tensor<std::string>({"a", "b"}), scalar(1)});
}

TEST(SessionHandle, KeepsATensorUntilItIsDeleted) {
  Graph graph;
  Session session(graph);
  const Tensor handle = session.run({}, op(graph, "GetSessionHandle", {{1, 2}}).outputs[0]);
  const AnyOperand kept = op(graph, "GetSessionTensor", {handle}, {{"dtype", DType::int32}}).outputs[0];
  expect_near(session.run({}, kept), tensor<int32_t>({1, 2}));
  expect_throws([&] { Session(graph).run({}, kept); }, "another session's");
  session.run({}, op(graph, "DeleteSessionTensor", {handle}).operation);
  expect_throws([&] { session.run({}, kept); }, "has been deleted");
}

TEST(SessionHandle, AResourceOneIsFedInPlaceOfItsTensor) {
  Graph graph;
  Session session(graph);
  const auto x = placeholder<int32_t>(graph, "x");
  const Tensor handle = session.run({{x, scalar(4)}}, op(graph, "GetSessionHandleV2", {x + 1}).outputs[0]);
  expect_near(session.run({{x, handle}}, x * 2), scalar(10));
}

TEST(OlderTensorArray, LastsForOneRun) {
  Graph graph;
  Session session(graph);
  const AnyOperand made = op(graph, "TensorArrayV2", {3}, {{"dtype", DType::float32}}).outputs[0];
  const AnyOperand size = op(graph, "TensorArraySizeV2", {made, 0.0F}).outputs[0];
  const auto [handle, count] = session.run({}, made, size);
  expect_near(count, scalar(3));
  expect_throws<NotFound>([&, &stale = handle] { session.run({{made, stale}}, size); }, "another run");
}

}  // namespace
}  // namespace runnel
