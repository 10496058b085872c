#pragma once

// Ops that can be built, imported and exported, but that need something which Runnel lacks in order to run.

#include <span>
#include <string>
#include <string_view>

#include "runnel/graph/registry.h"

namespace runnel {

/// "needs a TPU", "needs XLA" or "calls Python". Empty unless the signature is `build_only`.
std::string_view why_build_only(const Op& op);

/// For an error about ops with no kernel: "AllToAll, PyFunc. AllToAll needs a TPU. PyFunc calls Python."
std::string describe_missing_ops(std::span<const std::string> names);

}  // namespace runnel
