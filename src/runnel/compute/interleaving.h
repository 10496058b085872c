#pragma once

// Copies between pixels of a few channels and the planes of those channels, which are too few to transpose as squares.

#include "runnel/compute/strided_copy.h"

namespace runnel {

/// A loop that shuffles whole vectors, if the destination of `plane` is contiguous along its columns and either they
/// are a few cells apart in the source, or they are few and each is a contiguous plane there. Otherwise null.
StridedCopy::TileLoop interleaving_loop(const StridedCopy::Tile& plane);

}  // namespace runnel
