#pragma once

// The nodes that hold a model's state, and how that is read and written.

#include <span>
#include <string>
#include <vector>

#include "runnel/runtime/session.h"
#include "runnel/variables/saveable.h"

namespace runnel::train {

/// A resource variable, or one of TensorFlow 1.
bool is_variable(const Node& node);
bool is_table(const Node& node);
/// Whether it is a table that nothing changes once it is filled.
bool is_constant_table(const Node& node);

/// The variables and tables among `nodes`, as nodes of `graph` itself. Where a function names one, a node is added.
std::vector<const Node*> state_among(std::span<const Node* const> nodes, Graph& graph);
/// Whether two such nodes stand for one thing.
bool is_same_state(const Node& a, const Node& b);

/// How such a node's state is saved under `name`.
Saveable saveable_of(const Node& node, std::string name);
/// The tensors that `session` has for each of them.
std::vector<std::vector<Tensor>> read_state(Session& session, std::span<const Node* const> nodes);

/// The graph of an operand. Throws `InvalidArgument` for an eager or empty one.
Graph& graph_of(const AnyOperand& operand);
/// Throws `InvalidArgument` if one of the nodes can run only in this process.
void check_portable(std::span<const Node* const> nodes);

}  // namespace runnel::train
