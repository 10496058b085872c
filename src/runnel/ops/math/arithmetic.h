#pragma once

#include <cstdint>
#include <type_traits>

#include "runnel/tensor/dispatch.h"

namespace runnel {

/// The type that a kernel computes `T`s in. Integers wrap round, which in C++ only wide unsigned ones do.
template <class T>
using Arithmetic = std::conditional_t<std::is_integral_v<T>, uint64_t, Widened<T>>;

template <class T>
T wrapping_sum(T a, T b) {
  return static_cast<T>(static_cast<Arithmetic<T>>(a) + static_cast<Arithmetic<T>>(b));
}

}  // namespace runnel
