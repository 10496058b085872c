#pragma once

#include <span>
#include <vector>

#include "runnel/graph/registry.h"
#include "runnel/graph/value_info.h"

namespace runnel {

/// What can be known of a node's outputs while its graph is built: their shapes, and their values if they are small.
/// `attrs` are resolved. Throws what the shape rule throws.
std::vector<ValueInfo> infer_outputs(const Op& op, const Attrs& attrs, std::span<const ValueInfo* const> inputs);

}  // namespace runnel
