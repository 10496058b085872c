#include "support/op_testing.h"

namespace runnel {
namespace {

using Operands = std::vector<AnyOperand>;

/// `body`, applied `times` times over.
Operands repeat(int times, Operands state, const std::function<Operands(const Operands&)>& body) {
  state.push_back(constant(state[0].scope(), 0));
  const auto counted = [&](const Operands& now) {
    Operands next = body(now);
    next.push_back(now.back() + 1);
    return next;
  };
  state = while_loop(state, [&](const Operands& now) { return now.back() < times; }, counted);
  state.pop_back();
  return state;
}

AnyOperand slope(const AnyOperand& y, const AnyOperand& x) { return std::get<0>(gradients(y, x)); }

Tensor values(const Shape& shape, uint64_t seed = 1) { return random_tensor<double>(shape, seed); }

TEST(LoopGradient, FlowsThroughNestedLoopsAndBranches) {
  const auto f = [](auto x, auto w) {
    const auto inner = [&](const Operands& s) {
      return Operands{cond(s.back() < 1, [&] { return s[0] * w; }, [&] { return math::tanh(s[0] + x); })};
    };
    return repeat(2, {x}, [&](const Operands& s) { return repeat(3, {s[0] + w}, inner); });
  };
  expect_gradient_matches_differences(f, values({2}), values({2}, 2));
}

TEST(LoopGradient, MakesNoListOnEachPass) {
  Graph graph;
  const AnyOperand xs = constant(graph, values({3, 2}));
  const AnyOperand inputs = tensor_list_from_tensor(xs, {2});
  const auto cell = [&](const Operands& s) {
    const auto read = [&] { return tensor_list_get_item<double>(inputs, s.back(), {2}) * s[0]; };
    return Operands{
        cond(s.back() < 2, [&] { return call_function(graph, "read", read); }, [&] { return s[0].as<double>(); })};
  };
  const Tensor dxs = Session(graph).run({}, slope(repeat(3, {ones_like(xs[0])}, cell)[0], xs));
  const std::vector<double> x = as_doubles(values({3, 2}));
  expect_near(dxs, tensor<double>({{x[2], x[3]}, {x[0], x[1]}, {0.0, 0.0}}));
  for (const std::string& name : graph.function_names()) {
    const Graph& body = graph.function({name})->body;
    for (int id = 0; id < body.node_count(); ++id) {
      const Node& node = body.node(id);
      const bool makes_it =
          node.op->name() == "TensorListReserve" || node.op->name() == "ZerosLike" || node.op->name() == "AddN";
      EXPECT_FALSE(makes_it && node.outputs[0].dtype == DType::variant) << node.name << " of " << name;
    }
  }
}

TEST(StructureGradient, CanBeDifferentiatedAgain) {
  const auto f = [](auto x, auto w) {
    const auto body = [&](const Operands& s) {
      return Operands{cond(s.back() < 2, [&] { return math::tanh(s[0] * w); }, [&] { return s[0] * s[0]; })};
    };
    const AnyOperand y = repeat(3, {x}, body)[0];
    return Operands{slope(y, x), slope(y, w)};
  };
  expect_gradient_matches_differences(f, values({2}), values({2}, 2));
}

TEST(StructureGradient, CanBeTakenInsideAFunction) {
  const auto f = [](auto x, auto w) {
    const auto descend = [&](const Operands& s) { return Operands{s[0] - slope(math::tanh(s[0] * w), w)}; };
    return repeat(2, {x}, descend);
  };
  expect_gradient_matches_differences(f, values({2}), values({2}, 2));
}

class StatefulGradient : public testing::Test {
 protected:
  Tensor run(const AnyOperand& value) {
    Session session(graph_);
    session.run({}, initialize_variables(graph_));
    return session.run({}, value);
  }

  Graph graph_;
  Operand<double> x_ = constant(graph_, 3.0);
  Variable<double> w_{graph_, 2.0, "w"};
};

TEST_F(StatefulGradient, ReachesVariablesAndRepeatsNoEffect) {
  const Variable<int32_t> passes(graph_, 0);
  const auto body = [&](const Operands& s) {
    const auto scale = [&] {
      passes.assign_add(1);
      return s[0] * w_;
    };
    return Operands{cond(s.back() < 3, scale, [&] { return s[0]; })};
  };
  const auto [dw] = gradients(repeat(4, {x_}, body)[0], w_);
  Session session(graph_);
  session.run({}, initialize_variables(graph_));
  expect_near(session.run({}, dw), scalar(36.0));  // The slope of 3 w^3.
  expect_near(session.run({}, passes.read()), scalar(3));
}

TEST_F(StatefulGradient, UsesTheRandomNumbersThatTheResultDid) {
  const auto body = [&](const Operands& s) { return Operands{s[0] * random::random_uniform<double>(shape(x_))}; };
  const AnyOperand y = identity(call_function(graph_, "noisy", [&] { return repeat(3, {x_}, body)[0]; }));
  const AnyOperand first = slope(y, x_);
  const AnyOperand again = slope(y * y, x_);
  Graph imported;
  import_graph_def(imported, export_graph_def(graph_));
  for (Graph* graph : {&graph_, &imported}) {
    const auto in_it = [&](const AnyOperand& operand) { return graph->operand(to_string(operand.endpoint())); };
    const auto [value, dy, dyy] = Session(*graph).run({}, in_it(y), in_it(first), in_it(again));
    expect_near(dy, scalar(value.item<double>() / 3));
    expect_near(dyy, scalar(2 * value.item<double>() * dy.item<double>()));
  }
}

TEST_F(StatefulGradient, CanBeFetchedLaterInAPartialRun) {
  const auto body = [&](const Operands& s) { return Operands{s[0] * random::random_uniform<double>(shape(x_))}; };
  const AnyOperand y = repeat(3, {x_}, body)[0];
  const AnyOperand dy = placeholder<double>(graph_, "dy", {});
  const std::array fetches{y.endpoint(), gradients(Operands{y}, Operands{x_}, Operands{dy})[0].endpoint()};
  Session session(graph_);
  PartialRun run = session.start_partial_run(std::array{dy.endpoint()}, fetches);
  const double value = run.run({}, std::span(fetches).first(1))[0].item<double>();
  expect_near(run.run(std::array{Feed(dy, scalar(3.0))}, std::span(fetches).last(1))[0], scalar(value));
}

TEST_F(StatefulGradient, UsesTheValuesThatVariablesHadAtTheTime) {
  const auto body = [&](const Operands& s) {
    w_.assign_add(1);
    return Operands{s[0] * w_};
  };
  const AnyOperand y = repeat(2, {x_}, body)[0];
  const Operation reset = w_.assign(100);
  const AnyOperand dx = slope(y, x_);
  Session session(graph_);
  session.run({}, initialize_variables(graph_));
  expect_near(session.run({}, reset, dx), scalar(12.0));
  expect_near(session.run({}, w_.read()), scalar(100.0));
}

TEST_F(StatefulGradient, ASecondGradientKeepsNothingTwice) {
  const AnyOperand y = repeat(2, {x_}, [&](const Operands& s) { return Operands{math::tanh(s[0] * w_)}; })[0];
  const Tensor first = run(slope(y, x_));
  expect_near(run(slope(y, x_)), first);
  EXPECT_NE(graph_.find("While/extended"), nullptr);
  EXPECT_EQ(graph_.find("While/extended/extended"), nullptr);
}

TEST(CallGradient, KeepsTheShapeOfOneValueInEachTypeThatIsAskedFor) {
  Graph graph;
  const auto x = placeholder<float>(graph, "x", {-1, -1});
  const auto body = [&] {
    const auto twice = x * 2;
    // The gradient of the concatenation asks for the shape in int64, and then that of the mean in the default int32.
    const auto mean = math::reduce_mean(twice);
    return mean + math::reduce_sum(concat({twice, x}, 0));
  };
  const AnyOperand dx = slope(call_function(graph, "body", body), x);
  expect_near(Session(graph).run({{x, tensor<float>({{1, 2}})}}, dx), tensor<float>({{4, 4}}));
}

TEST(CallGradient, IsRefusedForAFunctionThatCallsItself) {
  Graph graph;
  import_graph_def(graph, R"(
      node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
      node { name: "y" op: "again" input: "x" }
      library { function {
        signature { name: "again" input_arg { name: "a" type: DT_FLOAT } output_arg { name: "b" type: DT_FLOAT } }
        node_def { name: "call" op: "again" input: "a" }
        ret { key: "b" value: "call:b:0" } } })");
  expect_throws<Unimplemented>([&] { gradients(graph.operand("y"), graph.operand("x")); }, "calls itself");
}

}  // namespace
}  // namespace runnel
