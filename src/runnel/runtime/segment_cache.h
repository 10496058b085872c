#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "runnel/runtime/segment_runner.h"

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
  std::vector<std::shared_ptr<SharedSegment>> candidates(std::span<const Tensor> slots, int64_t hits);
  int usual_end(const Stretch& stretch);
  void note_use(const std::shared_ptr<SharedSegment>& segment);
  bool should_specialise(std::span<const Tensor> slots);
  void note_cost(int64_t runs);
  bool may_unroll();
  void note_unrolling();

  std::mutex mutex_;
  std::vector<std::shared_ptr<SharedSegment>> recent_;  // Most recently used first.
  size_t arrays_ = 0;
  /// What specialising has cost and hits have not yet paid back, in runs.
  int64_t debt_ = 0;
  int64_t unrolling_debt_ = 0;
  std::optional<int64_t> last_cost_;
  /// How often shapes with each hash have run unspecialised.
  std::unordered_map<size_t, int64_t> sightings_;
};

}  // namespace runnel
