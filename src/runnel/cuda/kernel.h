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

struct Launch {
  dim3 grid;
  int threads = block_threads;
  /// Launching a kernel takes longer than many take to run, so it is launched while the one before it runs.
  bool starts_early = true;
  /// Sizes that would otherwise each need a kernel of their own. Each is an `i64`.
  Dims numbers;
};

/// A step that launches `run` of `source`, whose arguments are the step's inputs, its outputs and then the numbers. The
/// source may use `prelude`, and must call its `start_kernel`. Only running the step needs a GPU.
Step kernel_step(const Queue& queue, const std::string& source, const Launch& launch);

/// The blocks that give one thread to each of `count` items.
dim3 grid_for(int64_t count);

/// Runs `step` on other arrays, and with the scratch memory from `scratch_offset` on.
void run_with(const Step& step, const StepArgs& args, std::span<const void* const> inputs,
              std::span<void* const> outputs, size_t scratch_offset);

}  // namespace runnel::cuda
