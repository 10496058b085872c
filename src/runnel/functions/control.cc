#include "runnel/functions/control.h"

#include "runnel/functions/composing.h"
#include "runnel/graph/operators.h"

namespace runnel {
namespace {

using detail::FlatFunction;
using detail::Operands;

Operands within_invariants(Operands state, const std::vector<Shape>& invariants) {
  if (invariants.empty()) return state;
  if (invariants.size() != state.size()) {
    throw InvalidArgument("the loop has {} shape invariants for {} operands of state", invariants.size(), state.size());
  }
  for (size_t i = 0; i < state.size(); ++i) {
    if (!state[i].shape().compatible_with(invariants[i])) {
      throw InvalidArgument("operand {} of the loop's state has shape {}, which breaks its invariant, {}", i,
                            state[i].shape(), invariants[i]);
    }
    state[i] = with_shape(state[i], invariants[i]);
  }
  return state;
}

/// The count of passes rides last in the state.
Results limited_loop(Operands state, const FlatFunction& test, const FlatFunction& body, const SliceIndex& most) {
  const Scope scope = state[0].scope();
  const AnyOperand limit = most.operand().valid() ? most.operand() : constant(scope, most.value_or(0));
  state.push_back(operand_like(0, limit));
  const FlatFunction limited_test = [&](std::span<const AnyOperand> current) {
    Operands verdict = test(current.first(current.size() - 1));
    if (verdict.size() == 1 && verdict[0].dtype() == DType::boolean) verdict[0] = verdict[0] && current.back() < limit;
    return verdict;
  };
  const FlatFunction counted_body = [&](std::span<const AnyOperand> current) {
    Operands next = body(current.first(current.size() - 1));
    next.push_back(current.back() + 1);
    return next;
  };
  Results results = detail::flat_while_loop(state, limited_test, counted_body);
  results.outputs.pop_back();
  return results;
}

}  // namespace

Operation group(Scope scope, std::initializer_list<NodeRef> nodes) {
  return run_after(scope, std::span(nodes.begin(), nodes.size()));
}

Operation group(Scope scope, std::span<const Operation> operations) {
  return run_after(scope, std::vector<NodeRef>(operations.begin(), operations.end()));
}

Results detail::flat_after(std::span<const NodeRef> nodes, const Operands& values) {
  if (values.empty()) throw InvalidArgument("after needs at least one operand to give. Use group.");
  const ControlDependencies waiting(values[0].scope(), nodes);
  return apply_op("IdentityN", values);
}

Results detail::flat_while_loop(const Operands& state, const FlatFunction& test, const FlatFunction& body,
                                const LoopOptions& options) {
  const Operands first = within_invariants(state, options.shape_invariants);
  const FlatFunction checked_body = [&](std::span<const AnyOperand> current) {
    return within_invariants(body(current), options.shape_invariants);
  };
  Results results = options.maximum_iterations.is_given() && !first.empty()
                        ? limited_loop(first, test, checked_body, options.maximum_iterations)
                        : flat_while_loop(first, test, checked_body);
  if (options.differentiable) return results;
  for (AnyOperand& output : results.outputs) output = stop_gradient(output);
  return results;
}

AnyOperand detail::printed(const AnyOperand& x, const PrintOptions& options) {
  Operands inputs = options.data.empty() ? Operands{x} : options.data;
  inputs.insert(inputs.begin(), x);
  return apply_op("Print", inputs,
                  {{"message", options.message}, {"first_n", options.first_n}, {"summarize", options.summarize}})
      .outputs[0];
}

}  // namespace runnel
