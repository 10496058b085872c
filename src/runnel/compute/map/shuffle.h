#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "runnel/compute/map/tiling.h"

namespace runnel::map {

/// Gathers a whole block of an input whose rows are too short to copy one by one, such as a column that is broadcast
/// along three channels. Every block has the same pattern, so each of its vectors is one load and one permutation.
class Shuffle {
 public:
  /// Gives nothing if the rows are long, or the elements of some vector lie further apart than a load reaches.
  static std::optional<Shuffle> plan(const Tiling& tiling, int input, int64_t width);

  /// Writes whole vectors.
  void operator()(void* to, const void* from) const { loop_(to, from, starts_.data(), lanes_.data(), starts_.size()); }

  /// It moves 32-bit words.
  using Loop = void (*)(void* to, const void* from, const int64_t* starts, const uint8_t* lanes, size_t vectors);

 private:
  Loop loop_ = nullptr;
  std::vector<int64_t> starts_;  // Where each vector is loaded from.
  std::vector<uint8_t> lanes_;   // Which of those words goes to each lane.
};

}  // namespace runnel::map
