#pragma once

// The collective ops take an equal part from each rank, so ranks with fewer rows than others pad theirs.

#include "runnel/graph/operand.h"

namespace runnel::distributed {

/// `all_gather` where every rank's `x` has one shape, which saves telling each other the sizes.
AnyOperand gather_alike(const AnyOperand& x);

/// Where the real rows lie among parts of `width` rows, each of which begins with as many as `counts` says.
AnyOperand places_of_rows(const AnyOperand& counts, const AnyOperand& width);

}  // namespace runnel::distributed
