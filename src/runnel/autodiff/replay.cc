#include "runnel/autodiff/replay.h"

#include <algorithm>
#include <map>

#include "runnel/autodiff/reverse_sweep.h"
#include "runnel/graph/call.h"
#include "runnel/graph/custom_gradient.h"
#include "runnel/graph/op_spec.h"
#include "runnel/graph/scope.h"

namespace runnel {
namespace {

/// Whether the node is how a conditional of `Switch` and `Merge` says that a branch is taken.
bool is_pivot(const Node& node) { return node.op->name() == "Identity" && node.inputs[0].node->op->name() == "Switch"; }

/// The ancestors of `results`, and of the pivots that those wait for. Other control edges only order effects.
std::vector<const Node*> nodes_to_replay(std::span<const Endpoint> results) {
  std::vector<Endpoint> roots(results.begin(), results.end());
  while (true) {
    std::vector<const Node*> nodes = ancestors(roots);
    const size_t known = roots.size();
    for (const Node* node : nodes) {
      for (const Node* control : node->control_inputs) {
        if (is_pivot(*control) && !std::ranges::binary_search(nodes, control->id, {}, &Node::id)) {
          roots.push_back({control, 0});
        }
      }
    }
    if (roots.size() == known) return nodes;
  }
}

void check_repeatable(const Node& node) {
  if (has_effect(node)) {
    throw Unimplemented(
        "the gradient would have to run this op again, which may not give the same values or may repeat an effect. "
        "Apply it outside the function, branch or loop, and use its result inside.");
  }
  if (node.op->spec.traits.is_structure && node.op->name() != "Switch" && node.op->name() != "Merge") {
    throw_frames_unimplemented();
  }
}

Operands copy_node(Graph& graph, const Node& node, Operands inputs) {
  Attrs attrs = node.attrs;
  attrs.erase("_class");
  try {
    return graph.apply(*node.op, inputs, attrs).outputs;
  } catch (const InvalidArgument&) {
    // A branch need not suit the shapes for which it is not taken. If it is taken, the error comes in the run.
    for (AnyOperand& input : inputs) input = hide_shape(input);
    return graph.apply(*node.op, inputs, std::move(attrs)).outputs;
  }
}

}  // namespace

Operands Replay::run(const Function& function, std::span<const AnyOperand> arguments,
                     std::span<const Endpoint> results) {
  if (std::ranges::find(active_, &function) != active_.end()) {
    throw Unimplemented("gradients do not flow through function '{}', which calls itself", function.name);
  }
  active_.push_back(&function);
  std::map<const Node*, Operands> values;
  for (size_t i = 0; i < arguments.size(); ++i) values[function.arguments[i]] = {arguments[i]};
  const auto values_of = [&](std::span<const Endpoint> endpoints) {
    Operands found;
    for (const Endpoint endpoint : endpoints) found.push_back(values.at(endpoint.node)[endpoint.index]);
    return found;
  };
  for (const Node* node : nodes_to_replay(results)) {
    if (values.contains(node)) continue;
    try {
      std::vector<NodeRef> pivots;
      for (const Node* control : node->control_inputs) {
        if (is_pivot(*control)) pivots.emplace_back(values.at(control)[0]);
      }
      const ControlDependencies after(graph(), pivots);
      const auto is_computed = [&](Endpoint input) { return values.contains(input.node); };
      if (!std::ranges::all_of(node->inputs, is_computed)) throw_frames_unimplemented();
      values[node] = run_node(*node, values_of(node->inputs));
    } catch (const Error&) {
      rethrow_with_context(fmt::format("{} of function '{}'", describe_node(node->name, *node->op), function.name));
    }
  }
  active_.pop_back();
  return values_of(results);
}

Operands Replay::run_node(const Node& node, const Operands& inputs) {
  const Structure structure(node, library_);
  switch (structure.kind) {
    case Structure::Kind::call:
      // A function with a gradient of its own stays a call, so that the sweep finds it.
      if (!has_effect(node) && custom_gradient(library_, node.attrs.get<FunctionName>("f"))) {
        return copy_node(graph(), node, inputs);
      }
      return run(*structure.functions[0], inputs, structure.functions[0]->results);
    case Structure::Kind::branch:
      return run_branches(structure, inputs);
    case Structure::Kind::loop:
      return run_loop(structure, inputs);
    case Structure::Kind::none:
      break;
  }
  // These hand their input on, and have already had their effect.
  if (node.op->name() == "Print" || node.op->name().starts_with("CheckNumerics")) return {inputs[0]};
  check_repeatable(node);
  return copy_node(graph(), node, inputs);
}

Operands Replay::run_branches(const Structure& structure, const Operands& inputs) {
  std::vector<FlatFunction> branches;
  for (const auto& function : structure.functions) {
    branches.emplace_back([&](auto) { return run(*function, std::span(inputs).subspan(1), function->results); });
  }
  return add_branches(graph(), structure.selector(), inputs[0], branches).outputs;
}

Operands Replay::run_loop(const Structure& structure, const Operands& inputs) {
  const LoopReplay loop(*this, structure, inputs);
  if (loop.changing().empty()) return inputs;
  const auto test = [&](std::span<const AnyOperand> state) { return loop.test(state); };
  const auto body = [&](std::span<const AnyOperand> state) { return loop.next_state(state); };
  return loop.arguments(add_loop(graph(), loop.first_state(), test, body).outputs);
}

LoopReplay::LoopReplay(Replay& replay, const Structure& loop, Operands inputs)
    : replay_(replay), loop_(loop), inputs_(std::move(inputs)) {
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (loop.is_invariant(i)) continue;
    if (inputs_[i].dtype() == DType::resource) {
      throw Unimplemented("gradients do not flow through a loop whose body replaces a resource, as input {} is", i);
    }
    changing_.push_back(i);
  }
}

Operands LoopReplay::first_state() const {
  Operands state;
  for (const size_t place : changing_) state.push_back(inputs_[place]);
  return state;
}

Operands LoopReplay::arguments(std::span<const AnyOperand> state) const {
  Operands all = inputs_;
  for (size_t i = 0; i < changing_.size(); ++i) all[changing_[i]] = state[i];
  return all;
}

Operands LoopReplay::test(std::span<const AnyOperand> state) const {
  return replay_.run(loop_.test(), arguments(state), loop_.test().results);
}

Operands LoopReplay::next_state(std::span<const AnyOperand> state) const {
  std::vector<Endpoint> results;
  results.reserve(changing_.size());
  for (const size_t place : changing_) results.push_back(loop_.body().results[place]);
  return replay_.run(loop_.body(), arguments(state), results);
}

AnyOperand hide_shape(const AnyOperand& value) {
  return apply_op("PlaceholderWithDefault", {value}, {{"shape", Shape::unknown_rank()}}).outputs[0];
}

}  // namespace runnel
