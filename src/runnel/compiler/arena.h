#pragma once

#include <cstddef>
#include <map>

namespace runnel {

/// Lays out blocks in one range of memory, as they come and go. It takes the lowest gap that fits, so a run keeps
/// returning to the same few addresses, which are then in the cache.
class ArenaLayout {
 public:
  /// The offset of a new block, on a cache line.
  size_t allocate(size_t bytes);
  void release(size_t offset);
  /// The size that the range needs.
  size_t bytes() const { return end_; }

 private:
  std::map<size_t, size_t> blocks_;  // Offset to size.
  std::map<size_t, size_t> gaps_;
  size_t end_ = 0;
};

}  // namespace runnel
