#include "runnel/compiler/arena.h"

#include <algorithm>

#include "runnel/base/error.h"
#include "runnel/base/memory.h"

namespace runnel {

size_t ArenaLayout::allocate(size_t bytes) {
  bytes = round_up(std::max<size_t>(bytes, 1), cache_line_bytes);
  // The last gap will do whatever its size if it reaches the end, which can move.
  const auto gap = std::ranges::find_if(
      gaps_, [&](const auto& entry) { return entry.second >= bytes || entry.first + entry.second == end_; });
  size_t offset = end_;
  if (gap != gaps_.end()) {
    offset = gap->first;
    if (gap->second > bytes) gaps_.emplace(offset + bytes, gap->second - bytes);
    gaps_.erase(gap);
  }
  if (bytes > SIZE_MAX / 2 - offset) throw ResourceExhausted("the run's values do not fit in memory");
  end_ = std::max(end_, offset + bytes);
  blocks_.emplace(offset, bytes);
  return offset;
}

void ArenaLayout::release(size_t offset) {
  auto gap = gaps_.insert(blocks_.extract(offset)).position;
  const auto join_next = [&](auto first) {
    const auto next = std::next(first);
    if (next == gaps_.end() || first->first + first->second != next->first) return;
    first->second += next->second;
    gaps_.erase(next);
  };
  join_next(gap);
  if (gap != gaps_.begin()) join_next(std::prev(gap));
}

}  // namespace runnel
