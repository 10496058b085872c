#pragma once

#include <optional>

namespace runnel::exchange {

/// Asks `mpirun` for a rank that has exited. It is for use while MPI starts, which waits for every rank and does not
/// notice one that has gone before. It names a rank only if that is certain.
std::optional<int> find_exited_rank(int own_rank);

}  // namespace runnel::exchange
