#pragma once

// Rewrites of a trace, in the order that `optimize_for_cpu` runs them. Steady tasks are left alone: they rarely run.

#include "runnel/compiler/trace.h"

namespace runnel {

/// Weights that change between runs are packed once in each run if this many products read them.
inline constexpr int min_uses_to_pack = 3;

/// A rewrite may hold at once what an unrolled loop would make and use up a pass at a time, up to about this much.
inline constexpr size_t max_piled_bytes = size_t{256} << 20;

/// Makes one product out of thin ones that share their right side, or whose results are added up.
void merge_products(Trace& trace);

/// Puts scalar constants into the recipes of maps, and lets maps and products read through slices, transpositions,
/// broadcasts and padding. With `keeps_parts`, contiguous slices are left for `fuse_parts`.
void fuse_inputs(Trace& trace, bool keeps_parts);

/// Moves scale, bias, residual, activation and Relu's gradient into the store of the product before them.
void fuse_epilogues(Trace& trace);

/// Joins maps over one shape into one, with the reduction or the updates of variables that end them.
void fuse_maps(Trace& trace);

/// Cuts runs of tasks into bands that fit a core's cache, and deals those out to lanes.
void fuse_bands(Trace& trace, int threads);

/// Lets batches of products read and write through transpositions.
void fuse_spacing(Trace& trace);

/// Gives independent branches of small tasks lanes of their own.
void fork_branches(Trace& trace, int threads);

/// Makes contiguous slices, and the pieces of contiguous concatenations, parts of their wholes. No rewrite may follow,
/// since a whole then has several writers.
void fuse_parts(Trace& trace);

}  // namespace runnel
