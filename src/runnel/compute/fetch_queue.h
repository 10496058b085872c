#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace runnel {

/// Some consecutive bytes of a block of memory.
struct Extent {
  size_t offset = 0;
  size_t bytes = 0;

  friend bool operator==(const Extent&, const Extent&) = default;
};

/// Memory that the thread's later steps will need, and that has left the caches. A product keeps the arithmetic units
/// busy and the memory idle, so while the queue lives, the thread's products fetch a little of it with each tile.
class FetchQueue {
 public:
  FetchQueue(const std::byte* block, std::span<const Extent> extents);
  ~FetchQueue();
  FetchQueue(const FetchQueue&) = delete;
  FetchQueue& operator=(const FetchQueue&) = delete;

  /// This thread's, or null.
  static FetchQueue* current();

  bool empty() const { return extents_.empty(); }
  /// Where the next `bytes` start. They may pass the end of their extent.
  uintptr_t take(size_t bytes) {
    const uintptr_t address = block_ + extents_.front().offset + taken_;
    taken_ += bytes;
    if (taken_ >= extents_.front().bytes) {
      extents_ = extents_.subspan(1);
      taken_ = 0;
    }
    return address;
  }

 private:
  uintptr_t block_;
  std::span<const Extent> extents_;
  size_t taken_ = 0;
  FetchQueue* outer_;
};

}  // namespace runnel
