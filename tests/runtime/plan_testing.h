#pragma once

#include <gtest/gtest.h>

#include "support/core_api.h"
#include "support/errors.h"
#include "support/function_testing.h"
#include "support/tensor_testing.h"

namespace runnel {

using Operands = std::vector<AnyOperand>;

/// A graph and a session on it, once optimized and once as written.
class PlanTest : public testing::TestWithParam<bool> {
 protected:
  Graph graph;
  Session session{graph, {.threads = 2, .optimize = GetParam()}};
};

/// `for (state = start; keep_going(state); state = step(state))`, spelled with frames. Gives the last state.
inline Operands frame_loop(Graph& graph, const std::string& name, const Operands& start,
                           const std::function<AnyOperand(const Operands&)>& keep_going,
                           const std::function<Operands(const Operands&)>& step) {
  Operands merged;
  for (const AnyOperand& value : start) {
    const Endpoint entered = enter(value, {.frame_name = name}).endpoint();
    merged.emplace_back(Endpoint{&graph.add({graph.unique_name("Merge"), &op_named("Merge"), {entered, {}}})});
  }
  const auto goes_on = loop_cond(keep_going(merged));
  Operands inside;
  Operands last;
  for (const AnyOperand& value : merged) {
    const auto sides = switch_(value, goes_on);
    inside.push_back(identity(sides.output_true));
    last.push_back(exit_(sides.output_false));
  }
  const Operands next = step(inside);
  for (size_t i = 0; i < next.size(); ++i)
    graph.close_loop(*merged[i].endpoint().node, 1, next_iteration(next[i]).endpoint());
  return last;
}

/// A constant that is in the frame of `pivot`, and live when that is.
inline Operand<int32_t> beside(const AnyOperand& pivot, int32_t value) {
  const ControlDependencies after(pivot.scope(), {pivot});
  return constant(pivot.scope(), value);
}

}  // namespace runnel

#define RUNNEL_PLAN_SUITE(Suite)                         \
  class Suite : public PlanTest {};                      \
  INSTANTIATE_TEST_SUITE_P(Plan, Suite, testing::Bool(), \
                           [](const auto& test) { return test.param ? "Optimized" : "AsWritten"; })
