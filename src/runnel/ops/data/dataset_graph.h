#pragma once

// A pipeline as a graph that makes it again.

#include <memory>

#include "runnel/ops/data/dataset.h"

namespace runnel::datasets {

/// Adds nodes that make an equal dataset, with copies of the tables and variables that it captures. A node that takes
/// functions keeps their library in an attribute. Throws `FailedPrecondition` for what a graph cannot hold.
Endpoint add_pipeline(Graph& graph, const Dataset& dataset);

/// Whether the attribute is a note of Runnel's or TensorFlow's own, and no part of its op.
inline bool is_private_attr(std::string_view name) { return name.starts_with('_'); }

/// The body of a function that is reached through `depth` others, or null if the name is not in the library.
/// Throws `ResourceExhausted` if they are too many for the stack.
std::shared_ptr<const Function> reached_function(const Graph& library, const FunctionName& name, int depth);

}  // namespace runnel::datasets
