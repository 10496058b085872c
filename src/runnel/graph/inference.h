#pragma once

#include <span>
#include <vector>

#include "runnel/graph/graph.h"

namespace runnel {

/// What can be known of a node's outputs while its graph is built: their shapes, and their values if they are small.
/// `attrs` are resolved. A call is followed into its function, if `library` has it. Throws what the shape rule throws.
std::vector<ValueInfo> infer_outputs(const Op& op, const Attrs& attrs, std::span<const ValueInfo* const> inputs,
                                     const Graph& library);

}  // namespace runnel
