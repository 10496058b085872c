#pragma once

#include "reliability/odd_call.h"

namespace runnel {

/// The calls of `op` in the GraphDefs OP.0.pb, OP.1.pb and so on in a folder, where the graphs hold their inputs.
std::vector<Call> example_calls(const std::string& folder, const Op& op);

}  // namespace runnel
