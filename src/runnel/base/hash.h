#pragma once

#include <cstddef>

namespace runnel {

/// Folds `value` into a running hash, for hash tables.
constexpr size_t hash_combine(size_t seed, size_t value) {
  const size_t mixed = (seed ^ value) * 0x9e3779b97f4a7c15;
  return mixed ^ (mixed >> 32);
}

}  // namespace runnel
