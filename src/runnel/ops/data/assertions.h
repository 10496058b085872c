#pragma once

#include "runnel/ops/data/dataset.h"

namespace runnel::datasets {

/// Throws `InvalidArgument` unless each `AssertNextDataset` of a whole pipeline is followed by what it names.
void check_next_assertions(const Dataset& pipeline);

}  // namespace runnel::datasets
