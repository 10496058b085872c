#include "runnel/graph/control_flow.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "runnel/graph/structure_nodes.h"

namespace runnel::detail {
namespace {

/// Null if ops run at once.
Graph* graph_for(Scope scope) { return dynamic_cast<Graph*>(&current_environment(scope.environment())); }

void check_scalar(const AnyOperand& operand, DType dtype, std::string_view what) {
  if (operand.dtype() != dtype || !operand.shape().compatible_with({})) {
    throw InvalidArgument("{} must be a scalar of {}, not {}{}", what, dtype, operand.dtype(), operand.shape());
  }
}

/// TensorFlow refuses a library with any other name in it.
void check_function_name(std::string_view name) {
  const auto is_allowed = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  if (name.empty() || !std::ranges::all_of(name, is_allowed)) {
    throw InvalidArgument("a function's name must be letters, digits and _, and '{}' is not", name);
  }
}

}  // namespace

Results flat_cond(const AnyOperand& predicate, const FlatFunction& if_true, const FlatFunction& if_false) {
  check_scalar(predicate, DType::boolean, "the predicate of cond");
  if (Graph* graph = graph_for(predicate.scope())) {
    return add_branches(*graph, Selector::truth, predicate, std::array{if_true, if_false});
  }
  return {.outputs = predicate.tensor().item<bool>() ? if_true({}) : if_false({})};
}

Results flat_switch_case(const AnyOperand& index, const std::vector<FlatFunction>& branches) {
  check_scalar(index, DType::int32, "the index of switch_case");
  if (Graph* graph = graph_for(index.scope())) return add_branches(*graph, Selector::index, index, branches);
  const int64_t picked = index.tensor().as_index();
  return {.outputs = picked >= 0 && picked < std::ssize(branches) ? branches[picked]({}) : branches.back()({})};
}

Results flat_while_loop(const Operands& state, const FlatFunction& test, const FlatFunction& body) {
  if (state.empty()) throw InvalidArgument("a loop needs at least one operand as its state");
  const FlatFunction checked_test = [&](std::span<const AnyOperand> current) {
    Operands verdict = test(current);
    if (verdict.size() != 1) throw InvalidArgument("a loop's test must give one operand, not {}", verdict.size());
    check_scalar(verdict[0], DType::boolean, "the result of a loop's test");
    return verdict;
  };
  if (Graph* graph = graph_for(state[0].scope())) return add_loop(*graph, state, checked_test, body);
  Operands current = state;
  while (checked_test(current)[0].tensor().item<bool>()) {
    current = body(current);
    check_next_state(state, current);
  }
  return {.outputs = std::move(current)};
}

Results flat_call(Scope scope, std::string_view name, const FlatFunction& function, const Operands& arguments) {
  check_function_name(name);
  if (Graph* graph = graph_for(scope)) return add_call(*graph, name, function, arguments);
  return {.outputs = function(arguments)};
}

}  // namespace runnel::detail
