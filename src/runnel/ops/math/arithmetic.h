#pragma once

#include <cstdint>
#include <type_traits>

#include "runnel/tensor/dispatch.h"

namespace runnel {

/// The type that a kernel computes `T`s in. Integers wrap round, which in C++ only wide unsigned ones do.
template <class T>
using Arithmetic = std::conditional_t<std::is_integral_v<T>, uint64_t, Widened<T>>;

}  // namespace runnel
