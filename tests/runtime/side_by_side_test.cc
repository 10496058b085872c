// Passes of a loop that share nothing run on several threads, and give what they would one after another.

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <algorithm>

#include "runnel/compiler/passes.h"
#include "runnel/runtime/profile.h"
#include "runtime/plan_testing.h"

namespace runnel {
namespace {

using Work = std::function<AnyOperand(const AnyOperand&)>;

/// A sum over `length` elements, so that data decides both the sizes in a pass and how long it takes.
AnyOperand sum_of_sines(const AnyOperand& length) {
  const ControlDependencies in_frame(length.scope(), {length});
  return math::reduce_sum(math::sin(cast<float>(math::range(0, length, 1))), 0);
}

/// Long enough to be worth a thread on any machine.
constexpr int32_t long_pass = 100'000;

/// A graph that maps some work over a fed vector of integers.
class Mapping {
 public:
  Graph graph;
  const Operand<int32_t> items = placeholder<int32_t>(graph, "items", {unknown});
  // Fed, so that no shape tells it.
  const Operand<int32_t> count = placeholder<int32_t>(graph, "count", {});

  /// As `tf.map_fn` spells it.
  AnyOperand with_lists(const Work& work) {
    const AnyOperand inputs = tensor_list_from_tensor(items, -1);
    const AnyOperand outputs = tensor_list_reserve(constant(graph, -1), size(items), {.element_dtype = DType::float32});
    const Operands last = while_loop(
        Operands{constant(graph, 0), outputs}, [&](const Operands& s) { return s[0] < count; },
        [&](const Operands& s) {
          const AnyOperand result = work(tensor_list_get_item<int32_t>(inputs, s[0], -1));
          return Operands{s[0] + 1, tensor_list_set_item(s[1], s[0], result)};
        });
    return tensor_list_stack<float>(last[1], shape(count));
  }

  /// As TensorFlow 1's does.
  AnyOperand with_arrays(const Work& work) {
    const auto inside = [](const AnyOperand& x) { return enter(x, {.frame_name = "map", .is_constant = true}); };
    const auto new_array = [&](DType dtype) {
      return apply_op("TensorArrayV3", {size(items)}, {{"dtype", dtype}, {"element_shape", Shape()}}).outputs;
    };
    const auto inputs = new_array(DType::int32);
    const auto outputs = new_array(DType::float32);
    const AnyOperand all = math::range(0, size(items), 1);
    const AnyOperand filled = apply_op("TensorArrayScatterV3", {inputs[0], all, items, inputs[1]}).outputs[0];
    const Operands last = frame_loop(
        graph, "map", {constant(graph, 0), outputs[1]}, [&](const Operands& s) { return s[0] < inside(count); },
        [&](const Operands& s) {
          const AnyOperand item =
              apply_op("TensorArrayReadV3", {inside(inputs[0]), s[0], inside(filled)}, {{"dtype", DType::int32}})
                  .outputs[0];
          return Operands{s[0] + beside(s[0], 1),
                          apply_op("TensorArrayWriteV3", {inside(outputs[0]), s[0], work(item), s[1]}).outputs[0]};
        });
    return apply_op("TensorArrayGatherV3", {outputs[0], all, last[1]}, {{"dtype", DType::float32}}).outputs[0];
  }

  AnyOperand summing(const Work& work) {
    return while_loop(
        Operands{constant(graph, 0), constant(graph, 0.0F)}, [&](const Operands& s) { return s[0] < count; },
        [&](const Operands& s) { return Operands{s[0] + 1, s[1] + work(gather(items, s[0], 0))}; })[1];
  }

  Tensor run(Session& session, const AnyOperand& result, const std::vector<int32_t>& values,
             const RunOptions& options = {}, int32_t extra_passes = 0) const {
    const auto length = static_cast<int32_t>(values.size());
    const std::array<Feed, 2> feeds{
        {{items, Tensor::from<int32_t>(values, {length})}, {count, scalar(length + extra_passes)}}};
    return session.run(feeds, std::array{result.endpoint()}, {}, options)[0];
  }

  int split_loops(const AnyOperand& result) const {
    Resources resources;
    const Subgraph subgraph{.feeds = {items.endpoint(), count.endpoint()}, .fetches = {result.endpoint()}};
    return compile(subgraph, graph, resources, resources, ThreadPool::serial(), /*optimize=*/true).split_loop_count;
  }
};

/// Runs for ever if `length` is 1, and fails if it is negative.
AnyOperand treacherous(const AnyOperand& length) {
  return sum_of_sines(while_loop(length, [](auto n) { return n == 1; }, [](auto n) { return n * n; }));
}

TEST(SideBySide, GivesTheSameBitsOnAnyThreadsAsTheLoopAsWritten) {
  Mapping m;
  const std::array results{m.with_lists(sum_of_sines), m.with_arrays(sum_of_sines), m.summing(sum_of_sines)};
  for (const AnyOperand& result : results) EXPECT_EQ(m.split_loops(result), 1);
  Session as_written(m.graph, {.threads = 1, .optimize = false});
  Session alone(m.graph, {.threads = 1});
  Session pair(m.graph, {.threads = 2});
  Session trio(m.graph, {.threads = 3});
  Session crowd(m.graph, {.threads = 12});  // More than `parallel_iterations`.
  EXPECT_TRUE(rc::check([&] {
    const AnyOperand& result = results[*rc::gen::inRange<size_t>(0, results.size())];
    const auto lengths =
        *rc::gen::container<std::vector<int32_t>>(*rc::gen::inRange(0, 30), rc::gen::element(0, 1, 7, 5'000, 20'000));
    const Tensor expected = m.run(alone, result, lengths);
    expect_near(expected, m.run(as_written, result, lengths), Tolerance{.absolute = 1e-2});
    for (Session* session : {&pair, &trio, &crowd}) RC_ASSERT(identical(m.run(*session, result, lengths), expected));
  }));
}

TEST(SideBySide, AWavesWorkIsDoneBeforeItsStoresAndAllOfItIsProfiled) {
  Mapping m;
  Session session(m.graph, {.threads = 2});
  for (const AnyOperand& result : {m.with_lists(sum_of_sines), m.with_arrays(sum_of_sines)}) {
    const std::vector<int32_t> lengths(4, long_pass);
    Profile profile;
    m.run(session, result, lengths);
    m.run(session, result, lengths, {.profile = &profile});
    std::string order;
    for (const Profile::Call& call : profile.calls) {
      const std::string& work = profile.steps[call.step].work;
      if (work == "TensorListSetItem" || work == "TensorArrayWriteV3") order += "store ";
      const auto is_sine = [](const std::string& node) { return node.find("Sin") != std::string::npos; };
      if (std::ranges::any_of(profile.steps[call.step].nodes, is_sine)) order += "work ";
    }
    EXPECT_EQ(order, "work work work work store store store store ");
  }
}

TEST(SideBySide, TheEarliestPassThatFailsGivesTheError) {
  Mapping m;
  Session session(m.graph, {.threads = 3});
  for (const AnyOperand& result : {m.with_lists(sum_of_sines), m.with_arrays(sum_of_sines), m.summing(sum_of_sines)}) {
    const std::vector<int32_t> sound(6, long_pass);
    const Tensor expected = m.run(session, result, sound);
    expect_throws([&] { m.run(session, result, {long_pass, -11, -22, -33}, {}, 2); }, "-11");
    EXPECT_TRUE(identical(m.run(session, result, sound), expected));
    expect_throws([&] { m.run(session, result, sound, {}, 3); }, "index 6");
    EXPECT_TRUE(identical(m.run(session, result, sound), expected));
  }
}

TEST(SideBySide, AnEndlessPassEndsAtTheTimeoutOrWhenAnEarlierOneFails) {
  Mapping m;
  const AnyOperand result = m.with_lists(treacherous);
  Session session(m.graph, {.threads = 2});
  const auto warm_up = [&] { m.run(session, result, std::vector<int32_t>(3, long_pass)); };
  warm_up();
  expect_throws([&] { m.run(session, result, {-5, 1}); }, "-5");
  warm_up();
  expect_throws<DeadlineExceeded>([&] { m.run(session, result, {1, 1}, {.timeout = std::chrono::milliseconds(10)}); },
                                  "timed out");
}

TEST(SideBySide, PassesMayReadAVariableButNotWriteOne) {
  Mapping m;
  const Variable<float> total(m.graph, 1.0F);
  const AnyOperand reading = m.with_lists([&](const AnyOperand& n) { return sum_of_sines(n) * total.read(); });
  const AnyOperand writing = m.with_lists([&](const AnyOperand& n) {
    assign_add_variable_op(total.handle(), sum_of_sines(n));
    return total.read();
  });
  EXPECT_EQ(m.split_loops(reading), 1);
  EXPECT_EQ(m.split_loops(writing), 0);
}

TEST(SideBySide, RecurrencesAndBodiesThatFuseWholeStayInOnePiece) {
  Mapping m;
  const AnyOperand recurrence = while_loop(
      Operands{constant(m.graph, 0), constant(m.graph, 0.0F)}, [&](const Operands& s) { return s[0] < m.count; },
      [](const Operands& s) { return Operands{s[0] + 1, math::tanh(s[1] + sum_of_sines(s[0]))}; })[1];
  const AnyOperand squares = while_loop(
      Operands{constant(m.graph, 0), constant(m.graph, 0)}, [&](const Operands& s) { return s[0] < m.count; },
      [](const Operands& s) { return Operands{s[0] + 1, s[1] + s[0] * s[0]}; })[1];
  EXPECT_EQ(m.split_loops(recurrence), 0);
  EXPECT_EQ(m.split_loops(squares), 0);
}

}  // namespace
}  // namespace runnel
