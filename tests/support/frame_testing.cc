#include "support/frame_testing.h"

#include "runnel/graph/call.h"
#include "runnel/graph/graph.h"
#include "runnel/graph/scope.h"

namespace runnel {
namespace {

AnyOperand applied(std::string_view op, std::initializer_list<AnyOperand> inputs, Attrs attrs = {}) {
  return apply_op(op, inputs, std::move(attrs)).outputs[0];
}

}  // namespace

FrameValues frame_loop(int passes, FrameValues state, const FrameValues& constants,
                       const std::function<FrameValues(const FrameValues& state, const FrameValues& constants)>& body) {
  Graph& graph = *state[0].endpoint().node->graph;
  const std::string name = graph.unique_name("frame");
  const auto enter = [&](const AnyOperand& value, bool is_constant) {
    return applied("Enter", {value}, {{"frame_name", name}, {"is_constant", is_constant}});
  };
  state.push_back(graph.constant(scalar(0)));
  for (AnyOperand& value : state) value = enter(value, false);
  FrameValues inner;
  for (const AnyOperand& value : constants) inner.push_back(enter(value, true));
  const AnyOperand limit = enter(graph.constant(scalar(passes)), true);

  const NoControlDependencies inside(graph);
  std::vector<const Node*> merges;
  for (const AnyOperand& value : state) {
    merges.push_back(&graph.add(
        {.name = graph.unique_name(name + "/Merge"), .op = &op_named("Merge"), .inputs = {value.endpoint(), {}}}));
  }
  const AnyOperand goes_on = applied("LoopCond", {applied("Less", {AnyOperand(Endpoint{merges.back(), 0}), limit})});
  FrameValues exits;
  for (size_t i = 0; i < state.size(); ++i) {
    const FrameValues ways = apply_op("Switch", {AnyOperand(Endpoint{merges[i], 0}), goes_on}).outputs;
    exits.push_back(applied("Exit", {ways[0]}));
    state[i] = applied("Identity", {ways[1]});
  }
  const ControlDependencies in_body(graph, {state.back()});
  FrameValues next = body(state, inner);
  next.push_back(applied("AddV2", {state.back(), graph.constant(scalar(1))}));
  for (size_t i = 0; i < next.size(); ++i)
    graph.close_loop(*merges[i], 1, applied("NextIteration", {next[i]}).endpoint());
  exits.pop_back();
  return exits;
}

AnyOperand switch_and_merge(const AnyOperand& predicate, const FrameValues& inputs,
                            const std::function<AnyOperand(const FrameValues&)>& if_true,
                            const std::function<AnyOperand(const FrameValues&)>& if_false) {
  const auto branch = [&](int output, const std::function<AnyOperand(const FrameValues&)>& function) {
    FrameValues inner;
    for (const AnyOperand& input : inputs) inner.push_back(apply_op("Switch", {input, predicate}).outputs[output]);
    const AnyOperand pivot = applied("Identity", {apply_op("Switch", {predicate, predicate}).outputs[output]});
    const ControlDependencies in_branch(predicate.scope(), {pivot});
    return function(inner);
  };
  return applied("Merge", {branch(0, if_false), branch(1, if_true)});
}

}  // namespace runnel
