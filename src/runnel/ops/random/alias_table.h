#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "runnel/ops/random/random_stream.h"

namespace runnel {

/// Draws classes by their weights, with Walker's method: each has an equal slot, which it shares with one heavy class.
class AliasTable {
 public:
  /// Throws `InvalidArgument`, which calls the weights `what`, unless it `accepts` them.
  AliasTable(std::span<const float> weights, std::string_view what);

  /// Whether no weight is negative, and their sum is finite and above zero.
  static bool accepts(std::span<const float> weights);

  uint32_t sample(RandomNumbers& random) const {
    const float level = random.uniform_float();
    const uint32_t id = random.below(slots_.size());
    return level < slots_[id].own_share ? id : slots_[id].alias;
  }

 private:
  struct Slot {
    float own_share = 1;
    uint32_t alias = 0;
  };

  void share_slots(std::span<const float> weights);

  std::vector<Slot> slots_;
};

}  // namespace runnel
