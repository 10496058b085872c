#pragma once

#include <memory>
#include <span>
#include <string>

#include "runnel/compute/step.h"
#include "runnel/cuda/queue.h"

namespace runnel::cuda {

inline constexpr int block_threads = 256;

/// A file in RUNNEL_CACHE_DIR, or else in the user's cache folder. Empty if there is neither.
std::string cache_path(const std::string& source, int architecture);
/// Machine code for `source`, from the cache if it is there.
std::string compile(const std::string& source, int architecture);

/// A step that launches `run` of `source`, whose arguments are the step's inputs and then its outputs. The source may
/// use `prelude`, and must call its `start_kernel`. Only running the step needs a GPU. Launching a kernel takes longer
/// than many take to run, so one that `starts_early` is launched while the one before it runs.
Step kernel_step(const Queue& queue, const std::string& source, dim3 grid, int threads = block_threads,
                 bool starts_early = true);

/// The blocks that give one thread to each of `count` items.
dim3 grid_for(int64_t count);

/// Runs `step` on other arrays, and with the scratch memory from `scratch_offset` on.
void run_with(const Step& step, const StepArgs& args, std::span<const void* const> inputs,
              std::span<void* const> outputs, size_t scratch_offset);

}  // namespace runnel::cuda
