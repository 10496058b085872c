#pragma once

// Ordering ops, limiting loops, and printing.

#include <initializer_list>
#include <span>
#include <string>
#include <vector>

#include "runnel/functions/nested.h"
#include "runnel/graph/control_flow.h"
#include "runnel/graph/scope.h"
#include "runnel/graph/slicing.h"

namespace runnel {

/// Options of `while_loop`.
struct LoopOptions {
  /// The loop ends after this many passes, whatever its test says. It is an integer or a scalar operand.
  SliceIndex maximum_iterations;
  /// A shape for each operand of the state, which it must have before and after every pass. Without them a shape may
  /// change freely, and a graph forgets the sizes that it cannot prove to stay.
  std::vector<Shape> shape_invariants;
  /// Whether gradients flow through the loop.
  bool differentiable = true;
};

/// Options of `printed`.
struct PrintOptions {
  /// Goes first on the line.
  std::string message;
  /// What to print. Empty means the operand itself.
  std::vector<AnyOperand> data;
  /// Prints only this many times, unless it is negative.
  int64_t first_n = -1;
  /// How many elements of each operand to print.
  int64_t summarize = 3;
};

namespace detail {

Results flat_while_loop(const Operands& state, const FlatFunction& test, const FlatFunction& body,
                        const LoopOptions& options);
Results flat_after(std::span<const NodeRef> nodes, const Operands& values);
AnyOperand printed(const AnyOperand& x, const PrintOptions& options);

}  // namespace detail

/// One operation that runs all of these: `group(graph, {update, check, loss})`.
Operation group(Scope scope, std::initializer_list<NodeRef> nodes);
Operation group(Scope scope, std::span<const Operation> operations);

/// `values`, an operand or a structure of them, none of which is given until all of them and all of `nodes` have run:
/// `after({assert_positive(x)}, x)`.
template <class Values>
Values after(std::initializer_list<NodeRef> nodes, const Values& values) {
  using Parts = detail::PartsOf<Values>;
  return Parts::rebuild(detail::flat_after(std::span(nodes.begin(), nodes.size()), Parts::flatten(values)));
}

/// The `while_loop` of graph/control_flow.h, with options.
template <class State, class Test, class Body>
State while_loop(const State& state, const Test& test, const Body& body, const LoopOptions& options) {
  using Parts = detail::PartsOf<State>;
  return Parts::rebuild(detail::flat_while_loop(Parts::flatten(state), detail::flat_function<State>(test),
                                                detail::flat_function<State>(body), options));
}

/// `x`, which is printed to the log callback, or else the standard error, whenever the result is computed.
template <class T>
Operand<T> printed(const Operand<T>& x, const PrintOptions& options = {}) {
  return Operand<T>(detail::printed(x, options));
}

}  // namespace runnel
