#include "runnel/base/ranks.h"

#include <array>
#include <cstdlib>

#include "runnel/base/error.h"
#include "runnel/base/text.h"

namespace runnel {
namespace {

/// The environment variables in which a launcher tells a process its place.
struct Launcher {
  const char* rank;
  const char* count;
};

// `mpirun` may itself run under Slurm, so it comes first. A batch script has SLURM_NTASKS too, but only what `srun`
// starts has the count of a step.
constexpr std::array launchers = {Launcher{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
                                  Launcher{"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"}};

struct Place {
  int rank = 0;
  int count = 1;
};

Place place_in_job() {
  for (const Launcher& launcher : launchers) {
    // NOLINTBEGIN(concurrency-mt-unsafe): Runnel never changes the environment.
    const char* rank_text = std::getenv(launcher.rank);
    const char* count_text = std::getenv(launcher.count);
    // NOLINTEND(concurrency-mt-unsafe)
    if (!rank_text || !count_text) continue;
    const Place place{parse_integer<int>(rank_text).value_or(-1), parse_integer<int>(count_text).value_or(0)};
    if (place.rank < 0 || place.rank >= place.count) {
      throw InvalidArgument("{}='{}' and {}='{}' name no rank of a job. Unset them to run as a single process.",
                            launcher.rank, rank_text, launcher.count, count_text);
    }
    return place;
  }
  return {};
}

}  // namespace

int rank() { return place_in_job().rank; }

int rank_count() { return place_in_job().count; }

}  // namespace runnel
