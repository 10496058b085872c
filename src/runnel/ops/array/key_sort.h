#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <span>
#include <type_traits>

namespace runnel {

/// Something to sort, by a number that stands for its value.
struct Keyed {
  uint64_t key;
  int64_t place;
};

/// The larger the value the smaller the key, and NaN has the smallest.
template <class T>
uint64_t descending_key(T value) {
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  constexpr Bits all_but_sign = ~Bits{0} >> 1;
  if constexpr (std::is_floating_point_v<T>) {
    const auto bits = std::bit_cast<Bits>(value + T{0});  // The sum turns -0 into +0.
    const Bits is_positive = ~bits >> (8 * sizeof(T) - 1);
    return std::isnan(value) ? 0 : bits ^ (-is_positive & all_but_sign);
  } else {
    return static_cast<Bits>(value) ^ (std::is_signed_v<T> ? all_but_sign : ~Bits{0});
  }
}

/// Puts the smallest keys first, and keeps the order of equals, in linear time. `spare` is at least as long.
void sort_by_key(std::span<Keyed> items, std::span<Keyed> spare);

}  // namespace runnel
