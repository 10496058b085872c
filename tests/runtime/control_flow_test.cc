// What a plan must preserve of deadness, calls, loops and branches.

#include "runtime/plan_testing.h"

namespace runnel {
namespace {

RUNNEL_PLAN_SUITE(Deadness);
RUNNEL_PLAN_SUITE(Calls);
RUNNEL_PLAN_SUITE(Loops);
RUNNEL_PLAN_SUITE(PartialRuns);

constexpr DType int32 = DType::int32;

AnyOperand call(const FunctionName& function, const Operands& arguments) {
  return stateful_partitioned_call(arguments, {.tout = {int32}, .f = function})[0];
}

TEST_P(Deadness, MergeGivesTheLiveSideAndADeadFetchIsAnError) {
  const auto taken = placeholder<bool>(graph, "taken", {});
  const auto sides = switch_(constant(graph, 3), taken);
  const auto negated = -sides.output_false;
  const auto merged = merge({negated, -sides.output_true * 10});
  for (const bool side : {false, true, false}) {
    const auto [value, index] = session.run({{taken, scalar(side)}}, merged.output, merged.value_index);
    EXPECT_EQ(value.item<int32_t>(), side ? -30 : -3);
    EXPECT_EQ(index.item<int32_t>(), side ? 1 : 0);
  }
  expect_throws([&] { session.run({{taken, scalar(true)}}, negated); }, "branch that was not taken");
}

TEST_P(Deadness, ItFlowsAlongControlEdgesAndStopsAtATrigger) {
  const auto taken = placeholder<bool>(graph, "taken", {});
  const Variable<int32_t> count(graph, 0);
  const auto sides = switch_(taken, taken);
  const auto on_false = beside(identity(sides.output_false), 7);
  const auto on_true = beside(identity(sides.output_true), 7);
  const Operation increment = assign_add_variable_op(count.handle(), on_true);
  const auto picked = merge({on_false, on_true}).value_index;
  const auto regardless = [&] {
    const Operation trigger = [&] {
      const ControlDependencies after(graph, {increment});
      return control_trigger(graph);
    }();
    const ControlDependencies after(graph, {trigger});
    return read_variable_op<int32_t>(count.handle());
  }();
  session.run({}, count.initializer());
  for (const bool side : {false, true}) {
    const auto [index, total] = session.run({{taken, scalar(side)}}, picked, regardless);
    EXPECT_EQ(index.item<int32_t>(), side ? 1 : 0);
    EXPECT_EQ(total.item<int32_t>(), side ? 7 : 0);
  }
}

TEST_P(Deadness, ItIsResetOnEachPassOfNestedFrames) {
  // Sums i for odd i, and the number of passes of an inner loop up to i for even i.
  const auto limit = placeholder<int32_t>(graph, "limit", {});
  const auto inner_limit = enter(limit, {.frame_name = "outer", .is_constant = true});
  const Operands last = frame_loop(
      graph, "outer", {constant(graph, 0), constant(graph, 0)}, [&](const Operands& s) { return s[0] < inner_limit; },
      [&](const Operands& s) {
        const auto sides = switch_(s[0], math::floor_mod(s[0], beside(s[0], 2)) == beside(s[0], 1));
        const AnyOperand even = identity(sides.output_false);
        const Operands counted = frame_loop(
            graph, "inner", {beside(even, 0), even}, [](const Operands& t) { return t[0] < t[1]; },
            [](const Operands& t) { return Operands{t[0] + beside(t[0], 1), t[1]}; });
        return Operands{s[0] + beside(s[0], 1), s[1] + merge({counted[0], sides.output_true}).output};
      });
  for (const int n : {0, 6, 5}) EXPECT_EQ(session.run({{limit, scalar(n)}}, last[1]).item<int32_t>(), n * (n - 1) / 2);
}

TEST_P(Deadness, AValueMustEnterAndLeaveAFrameProperly) {
  const auto outside = constant(graph, 1);
  const auto inside = enter(outside, {.frame_name = "loop"});
  expect_throws([&] { session.run({}, exit_(inside + outside)); }, "different loop frame");
  EXPECT_EQ(session.run({}, inside).item<int32_t>(), 1);
  expect_throws([&] { session.run({}, exit_(outside)); }, "no loop frame");
}

TEST_P(Calls, ControlInputsPrecedeTheBodyAndWhatFollowsWaitsForItsEffects) {
  const Variable<int32_t> v(graph, 0);
  const FunctionName triple = define_function(graph, "triple", {DType::resource}, [](Graph& body, const Operands& in) {
    return FunctionOutputs{{constant(body, 0)}, {assign_variable_op(in[0], read_variable_op<int32_t>(in[0]) * 3)}};
  });
  const ControlDependencies after_write(graph, {assign_variable_op(v.handle(), 2)});
  const AnyOperand unrelated_result = identity(call(triple, {v.handle()}));
  const ControlDependencies after_call(graph, {unrelated_result});
  EXPECT_EQ(session.run({}, read_variable_op<int32_t>(v.handle())).item<int32_t>(), 6);
}

TEST_P(Calls, ADeadCallRunsNothing) {
  const Variable<int32_t> v(graph, 0);
  const FunctionName mark =
      define_function(graph, "mark", {DType::resource, int32}, [](Graph& body, const Operands& in) {
        return FunctionOutputs{{constant(body, 1)}, {assign_variable_op(in[0], 9)}};
      });
  const auto sides = switch_(constant(graph, 5), false);
  session.run({}, v.initializer());
  EXPECT_EQ(session.run({}, merge({call(mark, {v.handle(), sides.output_true}), AnyOperand(sides.output_false)}).output)
                .item<int32_t>(),
            5);
  EXPECT_EQ(session.run({}, v.read()).item<int32_t>(), 0);
}

TEST_P(Calls, EachCallSiteHasItsOwnFrames) {
  const FunctionName round_up = define_function(graph, "round_up", {int32}, [](Graph& body, const Operands& in) {
    return FunctionOutputs{frame_loop(
        body, "loop", in, [](const Operands& s) { return s[0] < beside(s[0], 10); },
        [](const Operands& s) { return Operands{s[0] + beside(s[0], 4)}; })};
  });
  EXPECT_EQ(session.run({}, call(round_up, {call(round_up, {constant(graph, 1)}) - 5})).item<int32_t>(), 12);
}

TEST_P(Calls, AFunctionMayCallItselfButNotForever) {
  const FunctionName one = define_function(
      graph, "one", {int32}, [](Graph& body, const Operands&) { return FunctionOutputs{{constant(body, 1)}}; });
  const FunctionName more = define_function(graph, "more", {int32}, [](Graph&, const Operands& in) {
    return FunctionOutputs{{in[0] * call({"factorial"}, {in[0] - 1})}};
  });
  const FunctionName factorial = define_function(graph, "factorial", {int32}, [&](Graph&, const Operands& in) {
    return FunctionOutputs{if_(in[0], in, {.tout = {int32}, .then_branch = more, .else_branch = one})};
  });
  const auto n = placeholder<int32_t>(graph, "n", {});
  const AnyOperand result = call(factorial, {n});
  expect_throws<ResourceExhausted>([&] { session.run({{n, scalar(-1)}}, result); }, "recurses more than");
  EXPECT_EQ(session.run({{n, scalar(5)}}, result).item<int32_t>(), 120);
}

TEST_P(Calls, ShapesAreInferredThroughNestedCalls) {
  const FunctionName twice = define_function(
      graph, "twice", {int32}, [](Graph&, const Operands& in) { return FunctionOutputs{{concat({in[0], in[0]}, 0)}}; });
  const FunctionName four_times = define_function(graph, "four_times", {int32}, [&](Graph&, const Operands& in) {
    return FunctionOutputs{{call(twice, {call(twice, in)})}};
  });
  EXPECT_EQ(call(four_times, {placeholder<int32_t>(graph, "x", {3, -1})}).shape(), (Shape{12, unknown}));
}

TEST_P(Calls, WrongArgumentsOrAMissingFunctionAreNamed) {
  const FunctionName same =
      define_function(graph, "same", {int32}, [](Graph&, const Operands& in) { return FunctionOutputs{in}; });
  expect_throws([&] { session.run({}, call(same, {constant(graph, 1.0F)})); }, "'same' takes [int32], not [float32]");
  expect_throws<NotFound>([&] { session.run({}, call({"absent"}, {constant(graph, 1)})); },
                          "no function called 'absent'");
}

TEST_P(Calls, AnErrorFoundWhileFoldingWaitsUntilItsBranchIsTaken) {
  const auto dividing_by = [&](int divisor) {
    return define_function(graph, fmt::format("by_{}", divisor), {int32}, [&](Graph&, const Operands& in) {
      return FunctionOutputs{{math::floor_div(in[0], divisor)}};
    });
  };
  const auto index = placeholder<int32_t>(graph, "index", {});
  const AnyOperand y = case_(index, {constant(graph, 12)},
                             {.tout = {int32}, .branches = {dividing_by(0), dividing_by(2), dividing_by(3)}})[0];
  EXPECT_EQ(session.run({{index, scalar(1)}}, y).item<int32_t>(), 6);
  EXPECT_EQ(session.run({{index, scalar(-1)}}, y).item<int32_t>(), 4);
  expect_throws([&] { session.run({{index, scalar(0)}}, y); }, "(FloorDiv)");
}

/// Loops while the first of the state is below the second.
Operands count_up(Graph& graph, const Operands& start,
                  const std::function<FunctionOutputs(Graph&, const Operands&)>& step) {
  std::vector<DType> types;
  for (const AnyOperand& value : start) types.push_back(value.dtype());
  const auto below = [](Graph&, const Operands& s) { return FunctionOutputs{{s[0] < s[1]}}; };
  return while_(start, {.cond = define_function(graph, "below", types, below),
                        .body = define_function(graph, "step", types, step)});
}

TEST_P(Loops, AWhileFillsAListAndLeavesTheOriginalAlone) {
  const auto n = placeholder<int32_t>(graph, "n", {});
  const auto empty = tensor_list_reserve({2}, n, {.element_dtype = DType::float32});
  const Operands last =
      count_up(graph, {constant(graph, 0), n, empty, constant(graph, {1.0F, 3.0F})}, [](Graph&, const Operands& s) {
        return FunctionOutputs{{s[0] + 1, s[1], tensor_list_set_item(s[2], s[0], s[3]), s[3] * 2}};
      });
  const auto filled = tensor_list_stack<float>(last[2], {2});
  const ControlDependencies after_loop(graph, {filled});
  const auto [rows, original] = session.run({{n, scalar(3)}}, filled, tensor_list_stack<float>(empty, {2}));
  expect_near(rows, tensor<float>({{1, 3}, {2, 6}, {4, 12}}));
  expect_near(original, zeros<float>({3, 2}));
  expect_near(session.run({{n, scalar(0)}}, filled), zeros<float>({0, 2}));
}

TEST_P(Loops, ACarriedValueMayGrowAndValuesMayTradePlaces) {
  const Operands start{constant(graph, 0), constant(graph, 40), constant(graph, {1}), constant(graph, {2})};
  const Operands last = count_up(graph, start, [](Graph&, const Operands& s) {
    return FunctionOutputs{{s[0] + 1, s[1], s[3], concat({s[2], reshape(s[0], {1})}, 0)}};
  });
  const auto [length, total] = session.run({}, size(last[2]), math::reduce_sum(last[3]));
  EXPECT_EQ(length.item<int32_t>(), 21);
  EXPECT_EQ(total.item<int32_t>(), 2 + 20 * 20);  // The odd passes' indices.
}

TEST_P(Loops, HoistedWorkRunsOnlyOnceTheLoopIsEntered) {
  const auto n = placeholder<int32_t>(graph, "n", {});
  const Operands last = count_up(graph, {constant(graph, 0), n}, [](Graph&, const Operands& s) {
    return FunctionOutputs{{s[0] + math::floor_div(10, s[1]), s[1]}};
  });
  EXPECT_EQ(session.run({{n, scalar(0)}}, last[0]).item<int32_t>(), 0);
  EXPECT_EQ(session.run({{n, scalar(3)}}, last[0]).item<int32_t>(), 3);
  EXPECT_EQ(session.run({{n, scalar(5)}}, last[0]).item<int32_t>(), 6);
}

TEST_P(Loops, ABodysEffectsRunOnEveryPassAndItsReadsSeeThem) {
  const Variable<int32_t> v(graph, 1);
  const Operands last =
      count_up(graph, {constant(graph, 0), constant(graph, 5), v.handle()}, [](Graph&, const Operands& s) {
        return FunctionOutputs{{s[0] + 1, s[1], s[2]}, {assign_add_variable_op(s[2], read_variable_op<int32_t>(s[2]))}};
      });
  session.run({}, v.initializer());
  EXPECT_EQ(session.run({}, read_variable_op<int32_t>(last[2])).item<int32_t>(), 32);
}

TEST_P(Loops, AnEndlessLoopEndsAtTheTimeout) {
  const Operands last = count_up(graph, {constant(graph, 0), constant(graph, 1)},
                                 [](Graph&, const Operands& s) { return FunctionOutputs{s}; });
  const std::array fetches{last[0].endpoint()};
  expect_throws<DeadlineExceeded>([&] { session.run({}, fetches, {}, {.timeout = std::chrono::milliseconds(10)}); },
                                  "timed out");
}

std::vector<Endpoint> endpoints(const Operands& operands) {
  std::vector<Endpoint> result;
  for (const AnyOperand& operand : operands) result.push_back(operand.endpoint());
  return result;
}

int32_t fetch_part(PartialRun& run, const std::vector<Feed>& feeds, const AnyOperand& fetch) {
  return run.run(feeds, endpoints({fetch}))[0].item<int32_t>();
}

TEST_P(PartialRuns, CarryDeadnessFromOneCallToTheNext) {
  const auto taken = placeholder<bool>(graph, "taken", {});
  const auto later = placeholder<int32_t>(graph, "later", {});
  const auto sides = switch_(constant(graph, 3), taken);
  const auto merged = merge({sides.output_false + later, sides.output_true * later}).output;
  const auto early = merge({sides.output_false, sides.output_true}).value_index;
  for (const bool side : {false, true}) {
    PartialRun run = session.start_partial_run(endpoints({taken, later}), endpoints({early, merged}));
    EXPECT_EQ(fetch_part(run, {{taken, scalar(side)}}, early), side ? 1 : 0);
    expect_throws([&] { fetch_part(run, {}, merged); }, "'later:0', which has not been fed");
    EXPECT_FALSE(run.is_finished());
    EXPECT_EQ(fetch_part(run, {{later, scalar(10)}}, merged), side ? 30 : 13);
    EXPECT_TRUE(run.is_finished());
  }
  PartialRun dead = session.start_partial_run(endpoints({taken}), endpoints({sides.output_true, early}));
  expect_throws([&] { fetch_part(dead, {{taken, scalar(false)}}, sides.output_true); }, "branch that was not taken");
  expect_throws<FailedPrecondition>([&] { fetch_part(dead, {}, early); }, "earlier call");
}

TEST(PartialRun, ThrowsOnceItsSessionOrItsGraphIsGone) {
  std::optional<Graph> graph(std::in_place);
  std::optional<Session> first(std::in_place, *graph);
  Session second(*graph);
  const auto x = placeholder<int32_t>(*graph, "x", {});
  const auto doubled = x * 2;
  const auto fetches = endpoints({doubled, doubled + 1});
  PartialRun of_first = first->start_partial_run(endpoints({x}), fetches);
  PartialRun of_second = second.start_partial_run(endpoints({x}), fetches);
  for (PartialRun* run : {&of_first, &of_second}) EXPECT_EQ(fetch_part(*run, {{x, scalar(2)}}, doubled), 4);
  const std::array rest{fetches[1]};
  first.reset();
  expect_throws<FailedPrecondition>([&] { of_first.run({}, rest); }, "the session is closed");
  graph.reset();
  expect_throws<FailedPrecondition>([&] { of_second.run({}, rest); }, "graph has been destroyed");
  of_first = std::move(of_second);
  EXPECT_TRUE(of_second.is_finished());  // NOLINT(bugprone-use-after-move): that is what is tested.
}

TEST_P(PartialRuns, FeedALoopFromWhatAnEarlierCallGave) {
  const auto first = placeholder<int32_t>(graph, "first", {});
  const auto second = placeholder<int32_t>(graph, "second", {});
  const auto doubled = first * 2;
  const Operands last = frame_loop(
      graph, "loop", {doubled, second}, [](const Operands& state) { return state[0] > beside(state[0], 0); },
      [](const Operands& state) { return Operands{state[0] - beside(state[0], 1), state[1] + state[0]}; });
  PartialRun run = session.start_partial_run(endpoints({first, second}), endpoints({doubled, last[0], last[1]}));
  const int32_t early = fetch_part(run, {{first, scalar(2)}}, doubled);
  expect_throws([&] { fetch_part(run, {}, last[0]); }, "'second:0', which has not been fed");
  EXPECT_EQ(fetch_part(run, {{second, scalar(early)}}, last[1]), 4 + 4 + 3 + 2 + 1);
  EXPECT_EQ(fetch_part(run, {}, last[0]), 0);
}

TEST_P(PartialRuns, RunEachEffectOnceAndKeepApart) {
  const auto step = placeholder<int32_t>(graph, "step", {});
  const auto scale = placeholder<int32_t>(graph, "scale", {});
  const Variable<int32_t> count(graph, 0);
  session.run({}, assign_variable_op(count.handle(), constant(graph, 0)));
  const Operation increment = assign_add_variable_op(count.handle(), step);
  const auto scaled = [&] {
    const ControlDependencies after(graph, {increment, scale});
    return read_variable_op<int32_t>(count.handle()) * scale;
  }();
  const std::vector targets{increment.node()};
  PartialRun a = session.start_partial_run(endpoints({step, scale}), endpoints({scaled}), targets);
  PartialRun b = session.start_partial_run(endpoints({step, scale}), endpoints({scaled}), targets);
  a.run(std::vector<Feed>{{step, scalar(1)}}, {}, targets);
  expect_throws([&] { a.run(std::vector<Feed>{{step, scalar(1)}}, {}); }, "used already");
  expect_throws([&] { b.run(std::vector<Feed>{{step, scalar(1.0F)}}, {}); }, "takes int32");
  EXPECT_EQ(fetch_part(b, {{step, scalar(2)}, {scale, scalar(10)}}, scaled), 30);
  EXPECT_EQ(fetch_part(a, {{scale, scalar(100)}}, scaled), 300);
}

TEST_P(PartialRuns, ARecvGetsOnlyWhatItsOwnRunSends) {
  Attrs address{{"tensor_name", "t"}, {"send_device", "a"}, {"send_device_incarnation", 1}, {"recv_device", "b"}};
  const auto value = placeholder<int32_t>(graph, "value", {});
  const Operation sending = apply_op("Send", {value}, address).operation;
  address.set("tensor_type", int32);
  const AnyOperand received = apply_op(graph, "Recv", {}, address).outputs[0];
  session.run({{value, scalar(1)}}, sending);
  EXPECT_EQ(session.run({{value, scalar(2)}}, received, sending).item<int32_t>(), 2);

  const RunOptions briefly{.timeout = std::chrono::milliseconds(1)};
  PartialRun run = session.start_partial_run({}, endpoints({received}));
  expect_throws<DeadlineExceeded>([&] { run.run({}, endpoints({received}), {}, briefly); }, "timed out");
}

}  // namespace
}  // namespace runnel
