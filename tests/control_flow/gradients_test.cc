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

TEST(CallGradient, KeepsTheUsesOfOneTensorApart) {
  const auto f = [](auto x, auto w) {
    const auto layer = [&](const AnyOperand& a, const AnyOperand& b) {
      return Operands{math::tanh(matmul(a, w)) * b, a};
    };
    return call_function(x.scope(), "layer", layer, x, x);
  };
  expect_gradient_matches_differences(f, values({2, 3}), values({3, 3}, 2));
}

TEST(BranchGradient, FollowsTheBranchTakenAndIsZeroForTheRest) {
  const auto f = [](auto p, auto x, auto y) {
    return cond(p, [&] { return math::tanh(x) * x; }, [&] { return math::exp(y); });
  };
  for (const bool p : {true, false}) expect_gradient_matches_differences(f, scalar(p), values({3}), values({2, 2}));
  const auto g = [](auto i, auto x, auto y) {
    return switch_case(i, [&] { return x * y; }, [&] { return x; }, [&] { return y * y; });
  };
  for (const int i : {0, 1, 5}) expect_gradient_matches_differences(g, scalar(i), values({3}), values({3}, 2));
}

TEST(BranchGradient, FlowsThroughSwitchAndMerge) {
  const auto f = [](auto p, auto x, auto y) {
    const auto xs = switch_(x, p);
    return merge({xs.output_true * switch_(y, p).output_true, math::exp(xs.output_false)}).output;
  };
  const auto called = [&](auto p, auto x, auto y) { return call_function(x.scope(), "f", f, p, x, y); };
  for (const bool p : {true, false}) {
    expect_gradient_matches_differences(f, scalar(p), values({3}), values({3}, 2));
    expect_gradient_matches_differences(called, scalar(p), values({3}), values({3}, 2));
  }
}

TEST(LoopGradient, AccumulatesForWhatTheBodyCaptures) {
  for (const int times : {0, 1, 4}) {
    const auto f = [times](auto x, auto w) {
      return repeat(times, {x}, [&](const Operands& s) { return Operands{math::tanh(matmul(s[0], w))}; });
    };
    expect_gradient_matches_differences(f, values({2, 3}), values({3, 3}, 2));
  }
}

TEST(LoopGradient, FollowsStateThatIsShiftedOrOverwritten) {
  const auto f = [](auto x, auto y) {
    return repeat(4, {x, y, zeros_like(x), y},
                  [](const Operands& s) { return Operands{s[1], s[0] * s[1], s[0], s[3]}; })[2];
  };
  expect_gradient_matches_differences(f, values({2}), values({2}, 2));
}

TEST(LoopGradient, FollowsStateThatGrows) {
  const auto f = [](auto x) {
    return repeat(3, {x}, [&](const Operands& s) { return Operands{concat({s[0] * s[0], x}, 0)}; });
  };
  expect_gradient_matches_differences(f, values({2}));
}

TEST(LoopGradient, FlowsThroughNestedLoopsAndBranches) {
  const auto f = [](auto x, auto w) {
    const auto inner = [&](const Operands& s) {
      return Operands{cond(s.back() < 1, [&] { return s[0] * w; }, [&] { return math::tanh(s[0] + x); })};
    };
    return repeat(2, {x}, [&](const Operands& s) { return repeat(3, {s[0] + w}, inner); });
  };
  expect_gradient_matches_differences(f, values({2}), values({2}, 2));
}

TEST(LoopGradient, FlowsThroughTheListsOfARecurrentLayer) {
  const auto f = [](auto xs, auto w) {
    const AnyOperand row = constant(xs.scope(), {2});
    const AnyOperand inputs = tensor_list_from_tensor(xs, row);
    const auto cell = [&](const Operands& s) {
      const AnyOperand h = math::tanh(s[0] * w + tensor_list_get_item<double>(inputs, s.back(), row));
      return Operands{h, tensor_list_set_item(s[1], s.back(), h)};
    };
    const AnyOperand outputs = tensor_list_reserve(row, 3, {.element_dtype = DType::float64});
    return tensor_list_stack<double>(repeat(3, {zeros_like(w), outputs}, cell)[1], row);
  };
  expect_gradient_matches_differences(f, values({3, 2}), values({2}, 2));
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

TEST_F(StatefulGradient, IsRefusedWhereARandomNumberWouldBeDrawnAgain) {
  const auto noise = [&] { return random::random_uniform<double>(shape(x_)); };
  const auto y = call_function(graph_, "noisy", [&] { return x_ * noise(); });
  expect_throws<Unimplemented>([&] { gradients(y, x_); }, "node 'RandomUniform' (RandomUniform) of function 'noisy'");
  const auto [square, unused] = call_function(graph_, "beside", [&] { return std::tuple{x_ * x_, noise()}; });
  expect_near(run(slope(square, x_)), scalar(6.0));
}

TEST_F(StatefulGradient, IsRefusedWhereAVariableMayHaveChanged) {
  const auto scale = [&] { return x_ * w_; };
  const auto before = call_function(graph_, "reads", scale);
  const auto changing = call_function(graph_, "writes", [&] {
    w_.assign_add(1);
    return scale();
  });
  expect_throws<Unimplemented>([&] { gradients(changing, x_); }, "variable 'w/VarHandleOp' again");
  expect_throws<Unimplemented>([&] { gradients(before, x_); }, "'StatefulPartitionedCall_1'");
  expect_near(run(slope(call_function(graph_, "reads", scale), x_)), scalar(2.0));
}

}  // namespace
}  // namespace runnel
