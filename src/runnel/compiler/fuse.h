#pragma once

// Rewrites of a trace that save passes over memory. Steady tasks are left alone: they rarely run.

#include "runnel/compiler/trace.h"

namespace runnel {

/// Puts scalar constants into the recipes of maps, and lets maps and products read through slices, transpositions,
/// broadcasts and padding.
void fuse_inputs(Trace& trace);

/// Moves scale, bias, residual, activation and Relu's gradient into the store of the product before them.
void fuse_epilogues(Trace& trace);

/// Joins maps over one shape into one, with the reduction or the updates of variables that end them.
void fuse_maps(Trace& trace);

}  // namespace runnel
