#pragma once

// Binary searches for many values.

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

namespace runnel {

/// Finds how many of the `sorted` entries come before each of `Count` values. The searches take the same steps, so they
/// overlap and have no branch to mispredict. They are safe on any order.
template <size_t Count, bool PassesEquals, class T>
void search_side_by_side(std::span<const T> sorted, const T* values, int64_t* places) {
  std::array<size_t, Count> firsts{};
  for (size_t count = sorted.size(); count > 0; count /= 2) {
    const size_t skipped = count - count / 2;
#pragma GCC unroll 8
    for (size_t i = 0; i < Count; ++i) {
      const T entry = sorted[firsts[i] + skipped - 1];
      const bool is_before = PassesEquals ? !(values[i] < entry) : entry < values[i];
      firsts[i] += skipped & -size_t{is_before};
    }
  }
  std::ranges::copy(firsts, places);
}

/// The same for any number of `values`. They go after the entries that equal them if `PassesEquals`.
template <bool PassesEquals, class T>
void search_sorted(std::span<const T> sorted, std::span<const T> values, int64_t* places) {
  constexpr size_t together = 8;
  size_t i = 0;
  for (; i + together <= values.size(); i += together) {
    search_side_by_side<together, PassesEquals>(sorted, &values[i], places + i);
  }
  for (; i < values.size(); ++i) search_side_by_side<1, PassesEquals>(sorted, &values[i], places + i);
}

}  // namespace runnel
