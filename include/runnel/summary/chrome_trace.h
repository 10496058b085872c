#pragma once

#include <string>

#include "runnel/runtime/profile.h"

namespace runnel::summary {

/// One run in Chrome's trace event format, which Perfetto opens.
std::string chrome_trace(const Profile& profile);

}  // namespace runnel::summary
