#pragma once

// A function's name may be used as an op. These give the call op that does the same, and its attributes.

#include "runnel/graph/registry.h"

namespace runnel {

const Op& call_op(const Signature& callee);
Attrs call_attrs(const Signature& callee, std::span<const ArgType> inputs, Attrs attrs);

}  // namespace runnel
