#pragma once

#include <string>

#include "runnel/runtime/profile.h"

namespace runnel {

/// A binary `RunMetadata` with an entry in its `step_stats` for each call of a step.
std::string run_metadata_of(const Profile& profile);

}  // namespace runnel
