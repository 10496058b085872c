#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

namespace runnel {

/// Finds items that lie elsewhere, and are known by their numbers, by their hashes. It is one flat array, so a search
/// of a large one misses the cache once, where `std::unordered_map` follows a pointer for each item that it passes.
class HashIndex {
 public:
  /// An item with this hash of which `is_wanted` holds.
  template <class Test>
  std::optional<int> find(size_t hash, const Test& is_wanted) const {
    if (slots_.empty()) return std::nullopt;
    const uint32_t tag = tag_of(hash);
    for (size_t at = wrapped(tag); slots_[at].item != vacant; at = wrapped(at + 1)) {
      if (slots_[at].tag == tag && is_wanted(slots_[at].item)) return slots_[at].item;
    }
    return std::nullopt;
  }

  void insert(size_t hash, int item) {
    if (2 * ++count_ > slots_.size()) grow();
    place({tag_of(hash), item});
  }

 private:
  static constexpr int vacant = -1;
  static constexpr size_t min_slots = 16;

  struct Slot {
    uint32_t tag = 0;
    int item = vacant;
  };

  /// Some hashes are addresses or small numbers, whose low bits would crowd together.
  static uint32_t tag_of(size_t hash) { return static_cast<uint32_t>((hash * 0x9e3779b97f4a7c15) >> 32); }
  size_t wrapped(size_t at) const { return at & (slots_.size() - 1); }

  void place(Slot slot) {
    size_t at = wrapped(slot.tag);
    while (slots_[at].item != vacant) at = wrapped(at + 1);
    slots_[at] = slot;
  }

  void grow() {
    for (const Slot slot : std::exchange(slots_, std::vector<Slot>(std::max(2 * slots_.size(), min_slots)))) {
      if (slot.item != vacant) place(slot);
    }
  }

  std::vector<Slot> slots_;  // A power of two, of which at most half are taken.
  size_t count_ = 0;
};

}  // namespace runnel
