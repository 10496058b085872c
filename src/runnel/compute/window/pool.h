#pragma once

// Pooling that the `Pool` primitive cannot describe.

#include <array>
#include <span>
#include <vector>

#include "runnel/compute/product/partition.h"
#include "runnel/compute/step.h"

namespace runnel {

/// For each axis of a window, the inputs that each output covers. An axis with no list slides evenly, and
/// one that has a list gives its longest cell as its `size`.
using PoolCells = std::array<std::vector<Range>, 3>;

/// A cell may be empty only in a gradient. The arrays are those of the primitive, but an average may also be of int32
/// or int64.
void run_uneven_pool(const Pool& pool, const PoolCells& cells, std::span<const void* const> inputs, void* output,
                     ThreadPool& threads);

/// (x, dy, y) -> dx, in float32. Each input that is less than `tie_distance` from its window's maximum gets the whole
/// of that window's gradient.
void run_tied_max_gradient(const Pool& pool, float tie_distance, std::span<const void* const> inputs, void* output,
                           ThreadPool& threads);

}  // namespace runnel
