#pragma once

#include <chrono>

namespace runnel {

/// Clocks count nanoseconds in 63 bits, so a much longer time from now would overflow.
inline constexpr std::chrono::years longest_wait(100);

/// Whether a time-out can ever pass. Zero, or less, asks for none.
constexpr bool is_time_limit(std::chrono::milliseconds timeout) {
  return timeout.count() > 0 && timeout < std::chrono::milliseconds(longest_wait);
}

}  // namespace runnel
