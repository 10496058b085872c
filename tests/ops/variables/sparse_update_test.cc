#include <chrono>
#include <future>

#include "support/op_testing.h"

namespace runnel {
namespace {

Tensor ints(const Literal& values) { return tensor<int32_t>(values); }
Tensor doubles(const Literal& values) { return tensor<double>(values); }

/// The value of a variable that starts as the first operand, after `op` has been given it and the others.
auto after_op(const std::string& op, const Attrs& attrs = {}) {
  return [=](auto initial, auto... rest) {
    const AnyVariable variable(initial);
    const ControlDependencies initialized(initial.scope(), {variable.initializer()});
    const ControlDependencies updated(initial.scope(), {apply_op(op, {variable.handle(), rest...}, attrs).operation});
    return variable.read();
  };
}

TEST(ResourceScatter, AppliesRepeatedIndicesInOrder) {
  const auto check = [](const std::string& op, const Literal& expected) {
    for (const DType dtype : {DType::float32, DType::float16, DType::int64}) {
      expect_op(after_op(op), to_tensor({24, 5, 3}, dtype), ints({0, 2, 0}), to_tensor({4, 1, 2}, dtype),
                to_tensor(expected, dtype));
    }
  };
  check("ResourceScatterUpdate", {2, 5, 1});
  check("ResourceScatterAdd", {30, 5, 4});
  check("ResourceScatterSub", {18, 5, 2});
  check("ResourceScatterMul", {192, 5, 3});
  check("ResourceScatterDiv", {3, 5, 3});
  check("ResourceScatterMin", {2, 5, 1});
  check("ResourceScatterMax", {24, 5, 3});
}

TEST(ResourceScatter, SpreadsAScalarAndChecksShapesAndDivisors) {
  const auto add = after_op("ResourceScatterAdd");
  expect_op(add, ints({{1, 2}, {3, 4}}), ints({1}), scalar(10), ints({{1, 2}, {13, 14}}));
  expect_error<InvalidArgument>(add, ints({{1, 2}, {3, 4}}), ints({1}), ints({1, 2}), "need [1, 2]");
  const auto divide = after_op("ResourceScatterDiv");
  expect_error<InvalidArgument>(divide, ints({1}), ints({0}), ints({0}), "by zero");
  expect_error<InvalidArgument>(divide, doubles({1}), ints({0}), doubles({0}), "by zero");
  expect_op(divide, ints({INT32_MIN}), ints({0}), ints({-1}), ints({INT32_MIN}));
}

TEST(ResourceScatter, ABadIndexLeavesTheVariableAndItsReadsAsTheyWere) {
  Eager eager;
  const Variable<int32_t> v(constant(eager, {1, 2, 3}));
  const auto before = v.read();
  EXPECT_THROW(resource_scatter_update(v.handle(), {0, 3}, {7, 8}), InvalidArgument);
  expect_near(v.read(), ints({1, 2, 3}));
  resource_scatter_nd_update(v.handle(), {{0}, {3}}, {7, 8}, {.bad_indices_policy = "IGNORE"});
  expect_near(v.read(), ints({7, 2, 3}));
  expect_near(before, ints({1, 2, 3}));
  expect_near(resource_gather_nd<int32_t>(v.handle(), {{2}, {0}}), ints({3, 7}));
}

TEST(Scatter, ARefMayBeItsOwnUpdates) {
  Graph graph;
  const auto v = variable<int32_t>(graph, {.shape = {3}});
  Session session(graph);
  session.run({}, assign(v, {1, 2, 3}));
  expect_near(session.run({}, scatter_update(v, {1, 2, 0}, v)), ints({3, 1, 2}));
  expect_near(session.run({}, strided_slice_assign(v, {2}, {-4}, {-1}, v)), ints({2, 1, 3}));
}

TEST(TensorScatter, ChangesACopyAndHasGradients) {
  for (const char* op : {"TensorScatterUpdate", "TensorScatterAdd", "TensorScatterSub", "TensorScatterMax"}) {
    const auto f = [&](auto x, auto at, auto updates) { return apply_op(op, {x, at, updates}).outputs[0]; };
    expect_gradient_matches_differences(f, doubles({1, 2, 3}), ints({2, 0}), doubles({5, -1}));
    expect_error<InvalidArgument>(f, doubles({1, 2}), ints({{2}}), doubles({5}), "out of range");
  }
  const auto f = [](auto x, auto at, auto updates) { return tensor_scatter_update(x, at, updates); };
  expect_op(f, tensor<std::string>({{"a", "b"}}), ints({{0, 1}}), tensor<std::string>({"c"}),
            tensor<std::string>({{"a", "c"}}));
}

TEST(TensorScatter, SharesLongRowsBetweenThreads) {
  Graph graph;
  const auto at = placeholder<int32_t>(graph, "at", {3, 1});
  const auto sum = tensor_scatter_add(fill(constant(graph, {2, 30001}), 0), at, fill(constant(graph, {3, 30001}), 1));
  expect_near(Session(graph, {.threads = 2}).run({{at, ints({{1}, {0}, {1}})}}, math::reduce_sum(sum, 1)),
              ints({30001, 60002}));
}

TEST(TensorStridedSliceUpdate, BroadcastsTheValue) {
  const auto f = [](auto x, auto value) {
    return tensor_strided_slice_update(x, {0, 1}, {2, 2}, {1, 1}, value, {.shrink_axis_mask = 2});
  };
  expect_op(f, ints({{1, 2}, {3, 4}}), ints({8, 9}), ints({{1, 8}, {3, 9}}));
  expect_op(f, ints({{1, 2}, {3, 4}}), scalar(7), ints({{1, 7}, {3, 7}}));
  expect_error<InvalidArgument>(f, ints({{1, 2}, {3, 4}}), ints({{7}, {8}}), "cannot be broadcast");
  expect_gradient_matches_differences(f, doubles({{1, 2}, {3, 4}}), doubles({{5}}));
}

TEST(CountUpTo, StopsAtItsLimit) {
  Eager eager;
  const Variable<int32_t> counter(constant(eager, 1));
  expect_near(resource_count_up_to<int32_t>(counter.handle(), {.limit = 2}), scalar(1));
  EXPECT_THROW(resource_count_up_to<int32_t>(counter.handle(), {.limit = 2}), OutOfRange);
  expect_near(counter.read(), scalar(2));
}

TEST(TemporaryVariable, IsNewInEachRun) {
  Graph graph;
  const auto sum = assign_add(temporary_variable<int32_t>(graph, {.shape = {}, .var_name = "sum"}), 5);
  const auto value = destroy_temporary_variable(sum, {.var_name = "sum"});
  Session session(graph);
  for (int run = 0; run < 2; ++run) expect_near(session.run({}, value), scalar(5));
  EXPECT_THROW(session.run({}, destroy_temporary_variable(sum, {.var_name = "other"})), NotFound);
}

TEST(Mutex, IsHeldUntilItsLockIsGone) {
  Graph graph;
  const auto lock = mutex_lock(mutex_v2(graph, {.shared_name = "m"}));
  const Operation section = consume_mutex_lock(lock);
  Session session(graph);
  Tensor held = session.run({}, lock);
  const std::array fetches{lock.endpoint()};
  EXPECT_THROW(session.run({}, fetches, {}, {.timeout = std::chrono::milliseconds(10)}), DeadlineExceeded);
  auto waiter = std::async(std::launch::async, [&] { session.run({}, section); });
  held.reset();
  waiter.get();
}

}  // namespace
}  // namespace runnel
