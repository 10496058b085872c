#pragma once

// The processes of a job that `mpirun` or Slurm's `srun` launched. docs/collectives.md says how they exchange tensors.

namespace runnel {

/// This process's number in its job, from 0. It is 0 if no launcher started the process.
int rank();

/// How many processes the job has. It is 1 if no launcher started this one, even inside a Slurm allocation. Neither
/// function loads MPI or waits for another process.
int rank_count();

}  // namespace runnel
