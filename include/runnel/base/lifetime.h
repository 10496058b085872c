#pragma once

#include <atomic>
#include <cstdint>

namespace runnel::detail {

/// Lets handles find out that its owner has been destroyed. Unlike with `std::weak_ptr`, copying a handle writes
/// nothing that threads share.
class Lifetime {
 public:
  /// Never freed. It serves one owner after another, and counts those that have ended.
  using Counter = std::atomic<uint64_t>;

  class Token {
   public:
    /// Of something that never ends.
    Token() = default;
    explicit Token(const Counter& counter) : counter_(&counter), count_(counter.load(std::memory_order_relaxed)) {}

    bool has_ended() const { return counter_ && counter_->load(std::memory_order_relaxed) != count_; }

   private:
    const Counter* counter_ = nullptr;
    uint64_t count_ = 0;
  };

  Lifetime();
  ~Lifetime();
  Lifetime(const Lifetime&) = delete;
  Lifetime& operator=(const Lifetime&) = delete;

  Token token() const { return Token(slot_->ended); }

 private:
  struct Slot {
    Counter ended{0};
    Slot* next_free = nullptr;
  };
  struct FreeSlots;

  Slot* slot_;
};

}  // namespace runnel::detail
