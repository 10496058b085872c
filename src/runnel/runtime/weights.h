#pragma once

// What segments derive from constants and from variables that they only read: packed filters, folded batch norms.

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "runnel/compiler/segment.h"

namespace runnel {

/// A segment's steady arrays, for one version of each of its steady variables.
struct SteadyArrays {
  std::vector<std::pair<const VariableState*, uint64_t>> versions;
  /// By array. Null for those that no step of a run reads.
  std::vector<std::shared_ptr<const Tensor>> arrays;

  bool are_current() const;
};

/// Lets all the plans of a session share each derived array, for as long as one of them holds it.
class WeightCache {
 public:
  /// Null if a step fails, or if a variable no longer has the type and shape that the segment was made for, or has
  /// since been trained on the segment's device.
  std::shared_ptr<const SteadyArrays> derive(const Segment& segment, ThreadPool& pool, Resources& resources);

 private:
  /// A fingerprint of how an array was made, down to the versions of the variables.
  using Key = std::pair<uint64_t, uint64_t>;

  static std::vector<Key> keys_of(const Segment& segment, std::vector<Key> keys);
  void fill(const Segment& segment, const std::vector<Key>& keys, SteadyArrays& weights, ThreadPool& pool,
            Resources& resources);

  std::mutex mutex_;
  std::map<Key, std::weak_ptr<const Tensor>> shared_;
  size_t next_sweep_ = 0;
};

}  // namespace runnel
