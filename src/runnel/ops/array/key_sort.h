#pragma once

#include <cstdint>
#include <span>

namespace runnel {

/// Something to sort, by a number that stands for its value.
struct Keyed {
  uint64_t key;
  int64_t place;
};

/// Puts the smallest keys first, and keeps the order of equals, in linear time. `spare` is at least as long.
void sort_by_key(std::span<Keyed> items, std::span<Keyed> spare);

}  // namespace runnel
