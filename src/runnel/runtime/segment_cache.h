#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "runnel/runtime/segment_runner.h"
#include "runnel/runtime/specialising_budget.h"

namespace runnel {

/// What one run at a time remembers of a place where segments start.
struct SiteMemory {
  std::unique_ptr<SegmentRunner> runner;
  /// Runs of it since the cache was last asked.
  int64_t hits = 0;
};

/// The segments that start at one instruction, each for other shapes.
class SegmentCache {
 public:
  struct Outcome {
    bool ran = false;
    /// Where the segment ended or, if none ran, how far to go unspecialised.
    int end = 0;
  };

  /// Runs a segment that fits the slots, making one unless their shapes keep changing.
  Outcome run(const Stretch& stretch, std::span<Tensor> slots, SiteMemory& memory, const Run& run);

 private:
  /// What to do with shapes that no segment fits.
  struct Verdict {
    bool specialises = false;
    bool may_unroll = false;
    // These two are of the latest segment.
    bool used_device = false;
    /// Such as a rate that an op checks. Under a schedule, a device would compile a kernel at every step.
    bool pins_floats = false;
    /// How far to go unspecialised otherwise.
    int usual_end = 0;
  };

  std::vector<std::shared_ptr<SharedSegment>> candidates(std::span<const Tensor> slots, int64_t hits);
  Verdict judge(const Stretch& stretch, std::span<const Tensor> slots);
  void note_tracing(const Trace& trace, bool will_fuse);
  void note_use(const std::shared_ptr<SharedSegment>& segment);

  std::mutex mutex_;
  std::vector<std::shared_ptr<SharedSegment>> recent_;  // Most recently used first.
  size_t arrays_ = 0;
  SpecialisingBudget budget_;
};

}  // namespace runnel
