// Assertions, ordering, nested state, callbacks, scopes, and the errors that building a graph can raise.

#include <gmock/gmock.h>

#include <cmath>
#include <stdexcept>

#include "runnel/runnel.h"
#include "support/op_testing.h"
#include "support/test_files.h"

namespace runnel {
namespace {

using Outputs = std::vector<AnyOperand>;
using Tensors = std::vector<Tensor>;
using testing::ElementsAre;
using testing::HasSubstr;

Tensor doubled(const Tensor& x) { return (constant(x) * 2).tensor(); }

TEST(Assertions, QuoteTheFirstElementThatFails) {
  const auto f = [](auto x) { return after({assert_less(x, {5, 2}, {.message = "too big"})}, x); };
  expect_op(f, tensor<int32_t>({{4, 1}}), tensor<int32_t>({{4, 1}}));
  expect_op(f, zeros<int32_t>({0, 2}), zeros<int32_t>({0, 2}));
  expect_error<InvalidArgument>(f, tensor<int32_t>({{4, 1}, {3, 7}}),
                                "[too big] [x < y does not hold at element] [3] [x] [7] [y] [2]");
}

TEST(Assertions, EachPassesAndFailsOnItsOwnSideOfZero) {
  using Check = std::function<void(const AnyOperand&)>;
  const std::vector<std::pair<Check, std::array<bool, 3>>> passes_below_at_above{
      {[](auto x) { assert_that(x != 0); }, {true, false, true}},
      {[](auto x) { assert_equal(x, 0); }, {false, true, false}},
      {[](auto x) { assert_none_equal(x, 0); }, {true, false, true}},
      {[](auto x) { assert_less_equal(x, 0); }, {true, true, false}},
      {[](auto x) { assert_greater(x, 0); }, {false, false, true}},
      {[](auto x) { assert_greater_equal(x, 0); }, {false, true, true}},
      {[](auto x) { assert_near(x, 1e-7); }, {false, true, false}},
      {[](auto x) { assert_near(x, 0.75, {.absolute = 0.1, .relative = 1}); }, {false, true, true}},
      {[](auto x) { assert_positive(x); }, {false, false, true}},
      {[](auto x) { assert_negative(x); }, {true, false, false}},
      {[](auto x) { assert_non_positive(x); }, {true, true, false}},
      {[](auto x) { assert_non_negative(x); }, {false, true, true}},
  };
  for (const auto& row : passes_below_at_above) {
    for (int i = 0; i < 3; ++i) {
      const std::string error = error_of([&] { row.first(constant<float>({i - 1})); });
      EXPECT_THAT(error, HasSubstr(row.second[i] ? "no error" : "assertion failed"));
    }
  }
  assert_equal(constant({"a"}), "a");
  assert_near(constant(INFINITY), INFINITY);
  expect_throws([] { assert_near(constant(1.0F), INFINITY); }, "x near y");
}

TEST(Ordering, GroupAndAfterRunWhatTheyAreGiven) {
  Graph graph;
  const Variable<int32_t> count(graph, 0);
  const Operation both = group(graph, {count.assign_add(1), count.assign_add(10)});
  const auto [x, y] = after({count.assign_add(100)}, std::pair{constant(graph, 1), constant(graph, 2.0F)});
  Session session(graph);
  session.run({}, count.initializer());
  session.run({}, group(graph, std::vector{both}));
  expect_near(session.run({}, y), scalar(2.0F));
  expect_near(session.run({}, count.read()), scalar(111));
}

TEST(Printed, GoesToTheLogTheFirstFewTimes) {
  std::vector<std::string> lines;
  set_log_callback([&](LogLevel, std::string_view text) { lines.emplace_back(text); });
  Graph graph;
  const auto y = printed(constant(graph, {1, 2, 3}), {.message = "x is ", .first_n = 2, .summarize = 2});
  Session session(graph);
  for (int run = 0; run < 3; ++run) expect_near(session.run({}, y), tensor<int32_t>({1, 2, 3}));
  set_log_callback(nullptr);
  EXPECT_THAT(lines, ElementsAre(HasSubstr("x is [1 2...]"), HasSubstr("x is")));
}

TEST(Loops, StopAtTheirMaximum) {
  const auto f = [](auto x, auto most) {
    return while_loop(x, [](auto y) { return y < 100; }, [](auto y) { return y * 2; }, {.maximum_iterations = most});
  };
  expect_op(f, scalar(1.0F), scalar(3), scalar(8.0F));
  expect_op(f, scalar(1.0F), scalar(int64_t{50}), scalar(128.0F));
  expect_op([&](auto x) { return f(x, 0); }, scalar(1.0F), scalar(1.0F));
  expect_gradient_matches_differences([&](auto x) { return f(x, 3); }, scalar(1.5));
}

TEST(Loops, KeepTheirShapeInvariants) {
  const auto grow = [](const AnyOperand& x, const LoopOptions& options) {
    return while_loop(x, [](auto y) { return size(y) < 8; }, [](auto y) { return concat({y, y}, 0); }, options);
  };
  const Tensor row = tensor<float>({{1, 2}});
  expect_op([&](auto x) { return grow(x, {.shape_invariants = {{-1, 2}}}); }, row,
            tensor<float>({{1, 2}, {1, 2}, {1, 2}, {1, 2}}));
  expect_error<InvalidArgument>([&](auto x) { return grow(x, {.shape_invariants = {{1, 2}}}); }, row,
                                "has shape [2, 2], which breaks its invariant, [1, 2]");
  Graph graph;
  const AnyOperand x = placeholder<float>(graph, "x");
  EXPECT_EQ(grow(x, {.shape_invariants = {{-1, 2}}}).shape(), Shape({-1, 2}));
  EXPECT_FALSE(std::get<0>(gradients(grow(x, {.differentiable = false}), x)).valid());
}

struct Nested {
  std::pair<AnyOperand, std::array<AnyOperand, 2>> counts;
  std::vector<std::tuple<AnyOperand, AnyOperand>> pairs;
  SparseOperand<> sparse;

  auto members() const { return std::tie(counts, pairs, sparse); }
};

TEST(NestedStructures, PassThroughLoopsAndBranches) {
  const auto f = [](auto x) {
    const Nested first{{x, {x + 1, x + 2}}, {{x + 3, x + 4}, {x + 5, x + 6}}, to_sparse(stack({x, x + 7}))};
    const auto body = [](Nested state) {
      state.counts.first += 1;
      std::swap(state.pairs[0], state.pairs[1]);
      return state;
    };
    const Nested last = while_loop(first, [](const Nested& state) { return state.counts.first < 3; }, body);
    const Nested picked = cond(x == 0, [&] { return last; }, [&] { return first; });
    return Outputs{picked.counts.first, picked.counts.second[1], std::get<1>(picked.pairs[0]), to_dense(picked.sparse)};
  };
  expect_op(f, scalar(0), Tensors{scalar(3), scalar(2), scalar(6), tensor<int32_t>({0, 7})});
}

TEST(Callback, RunsEagerlyInGraphsAndInLoops) {
  expect_op([](auto x) { return callback<float>(doubled, x + 1, x.shape(), {.pure = true}) + 1; },
            tensor<float>({1, 2}), tensor<float>({5, 7}));
  const auto looped = [](auto x) {
    return while_loop(x, [](auto y) { return y < 5; }, [](auto y) { return callback<float>(doubled, y, {}); });
  };
  expect_op(looped, scalar(1.0F), scalar(8.0F));
  const auto swapped = [](auto x, auto y) {
    const HostFunction swap = [](std::span<const Tensor> in) { return Tensors{in[1], in[0]}; };
    return callback(x.scope(), swap, {x, y}, {{DType::string}, {DType::int32}}).outputs;
  };
  expect_op(swapped, scalar(1), tensor<std::string>({"a"}), Tensors{tensor<std::string>({"a"}), scalar(1)});
}

TEST(Callback, WithEffectsRunsEveryTime) {
  Graph graph;
  int calls = 0;
  const HostFunction count = [&](std::span<const Tensor>) { return ++calls, Tensors(); };
  const Operation tick = callback(graph, count, {}, {}).operation;
  Session session(graph);
  for (int run = 0; run < 3; ++run) session.run({}, tick);
  EXPECT_EQ(calls, 3);
}

TEST(Callback, ErrorsBecomeTheRuns) {
  const auto calling = [](const std::function<Tensor(const Tensor&)>& function) {
    return [function](auto x) { return callback<float>(function, x, {}); };
  };
  const Tensor one = scalar(1.0F);
  expect_error<NotFound>(calling([](const Tensor&) -> Tensor { throw NotFound("no such word"); }), one, "no such word");
  expect_error<Unknown>(calling([](const Tensor&) -> Tensor { throw std::runtime_error("oops"); }), one, "oops");
  expect_error<InvalidArgument>(calling([](const Tensor&) { return zeros<float>({2}); }), one,
                                "is float32[2], but was declared as float32[]");
}

TEST(Callback, LivesAsLongAsItsGraphWhichCannotBeExported) {
  const auto token = std::make_shared<int>();
  {
    Graph graph;
    const auto y = callback<float>([token](const Tensor& x) { return x; }, constant(graph, 1.0F));
    expect_near(Session(graph).run({}, y), scalar(1.0F));
    EXPECT_EQ(token.use_count(), 2);
    expect_throws<Unimplemented>([&] { export_graph_def(graph); }, "C++ callback");
  }
  callback<float>([token](const Tensor& x) { return x; }, constant(1.0F));
  EXPECT_EQ(token.use_count(), 1);
}

TEST(Callback, CanBeGivenAGradient) {
  const auto f = [](auto x) {
    return with_gradient([](auto y) { return callback<double>(doubled, y); },
                         [](auto, auto, auto dy) { return dy * 2; }, x);
  };
  expect_gradient_matches_differences(f, random_tensor<double>({3}));
}

TEST(ScopeState, TellsWhatTheGuardsAskFor) {
  Graph graph;
  const auto x = placeholder<float>(graph, "x");
  EXPECT_EQ(current_state(graph).random_seed, std::nullopt);
  const NameScope name(graph, "block");
  const DeviceScope device(graph, "/device:CPU:0");
  const ColocateWith beside(graph, x);
  const ControlDependencies waiting(graph, {x});
  const ContainerScope container(graph, "trial");
  const RandomSeed seed(graph, 7);
  const ScopeState state = current_state(graph);
  EXPECT_EQ(state.environment, &graph);
  EXPECT_EQ(state.name_prefix, "block/");
  EXPECT_EQ(state.device, "/device:CPU:0");
  EXPECT_FALSE(state.device_function);
  EXPECT_THAT(state.colocated_with, ElementsAre("x"));
  EXPECT_THAT(state.control_dependencies, ElementsAre(x.endpoint().node));
  EXPECT_EQ(state.container, "trial");
  EXPECT_EQ(state.random_seed, 7);
}

TEST(ScopeState, AttributesGoWhereTheyApply) {
  Graph graph;
  const auto x = placeholder<float>(graph, "x");
  const AttributeScope attributes(graph, {{"_note", "kept"}, {"alpha", 0.5F}});
  const auto attrs_of = [](const AnyOperand& y) { return y.endpoint().node->attrs; };
  EXPECT_EQ(attrs_of(-x).get<std::string>("_note"), "kept");
  EXPECT_EQ(attrs_of(-x).find("alpha"), nullptr);
  EXPECT_EQ(attrs_of(nn::leaky_relu(x)).get<float>("alpha"), 0.5F);
  EXPECT_EQ(attrs_of(nn::leaky_relu(x, {.alpha = 0.25F})).get<float>("alpha"), 0.25F);
  const ContainerScope container(graph, "trial");
  EXPECT_EQ(attrs_of(Variable<float>(graph, 1).handle()).get<std::string>("container"), "trial");
}

TEST(ScopeState, DeviceFunctionsApplyFromTheOutermostIn) {
  Graph graph;
  const auto adding = [](const char* part) {
    return [part](const NodeSpec& node) {
      return to_string(DeviceSpec::parse(node.device).merged_with(DeviceSpec::parse(part)));
    };
  };
  const DeviceScope device(graph, "/job:worker/cpu:0");
  const DeviceChooser outer(graph, adding("/task:1/device:GPU:*"));
  const DeviceChooser inner(graph, adding("/replica:0/task:2"));
  EXPECT_EQ(constant(graph, 1).endpoint().node->device, "/job:worker/replica:0/task:2/device:GPU:0");
}

TEST(Mistakes, ThrowWithTheirCause) {
  Graph graph;
  Graph other;
  const auto x = placeholder<float>(graph, "x", {2, 3});
  const TempFolder folder;
  expect_throws<NotFound>([&] { const CheckpointReader reader(folder / "missing"); }, "missing");
  expect_throws([&] { x + constant(other, 1.0F); }, "belongs to another graph");
  expect_throws([&] { placeholder<float>(graph, "no spaces"); }, "'no spaces'");
  expect_throws([&] { placeholder<float>(graph, "x"); }, "'x'");
  expect_throws([&] { x.as<int32_t>(); }, "int32");
  expect_throws([] { dtype_from_number(99); }, "99");
  expect_throws([] { DeviceSpec::parse("/task:first"); }, "device name '/task:first': 'first' is not a number");
  expect_throws([] { DeviceSpec::parse("/disk:0"); }, "'disk:0' is not a job, replica, task or device");
  expect_throws([&] { x[{ellipsis, 0, ellipsis}]; }, "ellipsis");
  expect_throws([&] { x[2]; }, "index 2");
  expect_throws([] { const Shape shape{2, -3}; }, "-3");
  expect_throws([&] { x + constant<float>(graph, {1, 2}); }, "[2, 3] and [2]");
}

}  // namespace
}  // namespace runnel
