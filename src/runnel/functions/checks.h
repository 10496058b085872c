#pragma once

// Checks of the numbers that the library's options hold. Each throws `InvalidArgument`, which starts with `what`.

#include <cstdint>
#include <string_view>

#include "runnel/base/error.h"

namespace runnel {

/// Gives `value` back, for a constructor's initializers.
inline int64_t check_at_least(int64_t value, int64_t least, std::string_view what) {
  if (value < least) throw InvalidArgument("{} must be at least {}, not {}", what, least, value);
  return value;
}

inline void check_positive(double value, std::string_view what) {
  if (!(value > 0)) throw InvalidArgument("{} must be above 0, not {}", what, value);
}

inline void check_not_negative(double value, std::string_view what) {
  if (!(value >= 0)) throw InvalidArgument("{} must be at least 0, not {}", what, value);
}

inline void check_share(double value, std::string_view what) {
  if (!(value >= 0 && value <= 1)) throw InvalidArgument("{} must be from 0 to 1, not {}", what, value);
}

/// A share that may not be the whole, such as a decay.
inline void check_fraction(double value, std::string_view what) {
  if (!(value >= 0 && value < 1)) throw InvalidArgument("{} must be at least 0 and below 1, not {}", what, value);
}

}  // namespace runnel
