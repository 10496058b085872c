#pragma once

// Traces callables into the nodes that call functions. `graph` is the current environment, and nothing is checked
// about predicates, since the ops take more kinds than `cond` and `while_loop` do.

#include "runnel/graph/function_builder.h"

namespace runnel {

enum class Selector { truth, index };

/// An `If` of two branches, or a `Case`.
Results add_branches(Graph& graph, Selector kind, const AnyOperand& selector, std::span<const FlatFunction> branches);
/// Gives the final state, without what was captured.
Results add_loop(Graph& graph, const Operands& state, const FlatFunction& test, const FlatFunction& body);
/// How many loops this thread is tracing, one inside another.
int loops_being_traced();
Results add_call(Graph& graph, std::string_view name, const FlatFunction& function, const Operands& arguments);
/// Calls a function that the library has already. Only the types and shapes of `results` matter.
Results add_call_of(Environment& environment, const FunctionName& function, bool is_stateful, const Operands& inputs,
                    const Operands& results);

/// Throws `InvalidArgument` unless a loop's body has given as many operands as it took, of the same types.
void check_next_state(const Operands& state, const Operands& next);

}  // namespace runnel
