#include "runnel/base/lifetime.h"

#include <mutex>
#include <utility>

namespace runnel::detail {

struct Lifetime::FreeSlots {
  static inline constinit std::mutex mutex;
  static inline constinit Slot* first = nullptr;
};

Lifetime::Lifetime() {
  const std::lock_guard lock(FreeSlots::mutex);
  slot_ = FreeSlots::first ? std::exchange(FreeSlots::first, FreeSlots::first->next_free) : new Slot;
}

Lifetime::~Lifetime() {
  slot_->ended.fetch_add(1, std::memory_order_relaxed);
  const std::lock_guard lock(FreeSlots::mutex);
  slot_->next_free = std::exchange(FreeSlots::first, slot_);
}

}  // namespace runnel::detail
