#pragma once

#include <cstdint>

#include "runnel/ops/data/dataset.h"

namespace runnel::datasets {

/// A number that is the same for equal pipelines in any process, whatever their nodes and functions are called.
/// As in TensorFlow, captured tables and variables count by their contents, and the seeds of shuffles do not count.
/// It is not TensorFlow's number. Throws `FailedPrecondition` for a pipeline that cannot be written as a graph.
uint64_t fingerprint_of(const Dataset& dataset);

}  // namespace runnel::datasets
