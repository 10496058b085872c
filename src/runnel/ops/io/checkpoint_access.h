#pragma once

#include <string>

#include "runnel/graph/kernel_context.h"

namespace runnel {

/// Throws `PermissionDenied` unless the session may read the V2 checkpoint at `prefix`, which input 0 holds.
void check_v2_files(const KernelContext& c, const std::string& prefix);

}  // namespace runnel
