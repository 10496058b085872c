#pragma once

// Lets collectives travel while other work goes on, as a bucket of gradients does during the rest of a backward pass.

#include <vector>

#include "runnel/compiler/program.h"

namespace runnel {

/// Whether it waits for the other members of a group.
bool is_collective(const Instruction& instruction);

/// A number for each instruction, such that a stable sort by it starts each collective before the work that only later
/// ones need. Whatever is not pure keeps its order. `needs` has the positions that each instruction depends on.
std::vector<int> overlap_phases(const Region& region, std::vector<std::vector<int>> needs);

}  // namespace runnel
